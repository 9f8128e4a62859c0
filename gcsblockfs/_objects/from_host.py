"""Misses that `cache_dir` can serve at once, read by the caller itself.

Handing such a read to another thread costs more than the read. What would wait, for a disk or for
the server, is left to the scheduler.
"""

from __future__ import annotations

import mmap

from gcsblockfs._base.buffers import BytesToFill
from gcsblockfs._base.ranges import Span, blocks_of, total
from gcsblockfs._base.settings import MiB
from gcsblockfs._cache.blocks import Block
from gcsblockfs._objects.stored import Stored
from gcsblockfs._sources.fetcher import HostBlocks

# A longer read gains more from several threads than it pays for them, and would hold up a loop.
_LONGEST_READ = 4 * MiB
# Over all threads. The store counts these blocks only once they are ready.
_MOST_LOADING = 16 * MiB


def load(stored: Stored, start: int, end: int) -> list[Block]:
    """Cache the missing blocks of a span, in order, until one is not at hand. Returns them."""
    store = stored.store
    if end - start > _LONGEST_READ or not (spans := _absent_blocks(stored, start, end)):
        return []
    host = stored.source.host_blocks(stored.path, stored.version)
    if host is None or not host.has(spans[0][0] // store.block_size):
        return []
    loading, token, loaded = store.loading, object(), []
    try:
        loading[token] = total(spans)
        if sum(list(loading.values())) > _MOST_LOADING + store.max_bytes // 8:
            return []
        for block in store.blank(stored.file, spans):
            if not _fill(host, block.start // store.block_size, block):
                break
            loaded.append(block)
        store.adopt(loaded)
    finally:
        loading.pop(token, None)
    return loaded


def _absent_blocks(stored: Stored, start: int, end: int) -> list[Span]:
    store, size = stored.store, stored.store.block_size
    wanted = blocks_of(start, min(end, stored.size), size)
    found = store.find(stored.file, wanted.start * size, wanted.stop * size)[0]
    present = {block.start // size for block in found}
    absent = [index * size for index in wanted if index not in present]
    most = _LONGEST_READ // min(size, stored.size)
    return [(first, min(first + size, stored.size)) for first in absent[:most]]


def _fill(host: HostBlocks, index: int, block: Block) -> bool:
    if isinstance(block.memory, mmap.mmap):
        if not host.read_at_once(index, block.view(block.start, block.end)):
            return False
        block.fill(None)
    else:
        own = BytesToFill(bytes(block.end - block.start))
        with own.getbuffer() as view:
            if not host.read_at_once(index, view):
                return False
        block.fill(own.getvalue())
    block.open()
    return True
