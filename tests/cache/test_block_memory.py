"""The memory of whole blocks is reused, but never under a reader, and goes back when it is idle."""

import sys

import pytest
from helpers import KiB, MiB

from gcsblockfs._base import locks
from gcsblockfs._cache.blocks import OPENED, join
from gcsblockfs._cache.memory import SPARE_BYTES
from gcsblockfs._cache.store import BlockStore

BLOCK = 64 * KiB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's madvise")


def filled(store, file, byte, count=1):
    with locks.global_lock, store:
        blocks = store.reserve_locked(file, (0, count * BLOCK), OPENED)
    for block in blocks:
        block.view(block.start, block.end)[:] = byte * BLOCK
        store.settle(block)
    return blocks


def test_an_evicted_block_keeps_its_bytes_while_the_memory_of_others_is_reused():
    store = BlockStore(BLOCK, 2 * BLOCK)
    kept = filled(store, "kept", b"k")
    slabs = {filled(store, str(index), b"x")[0].memory for index in range(50)}
    assert not store.holds("kept")
    store.drop()
    assert join(kept, 0, BLOCK) == b"k" * BLOCK
    assert sum(map(len, slabs)) <= 4 * BLOCK


@pytest.mark.parametrize(("file", "spare"), [(None, 0), ("a", SPARE_BYTES)], ids=["flush", "drop"])
def test_idle_memory_goes_back_to_the_system(file, spare):
    store = BlockStore(BLOCK, 16 * MiB)
    slabs = {block.memory for block in filled(store, "a", b"x", 16 * MiB // BLOCK)}
    store.drop(file)
    # A page that was given back reads as zeros. The drop itself still refers to two blocks.
    assert spare <= sum(slab[:].count(b"x") for slab in slabs) <= spare + 2 * BLOCK
