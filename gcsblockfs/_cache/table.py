"""The store's bookkeeping: which blocks exist, what they are charged, and who is evicted next.

Not thread-safe: every call needs the store's lock. Between calls:

- `files` holds every block that a new read may use, pending or ready, and no empty file;
- `lru` holds exactly the ready blocks of `files`, each charged the length of its data;
- `reserved` is the sum of the charges of `pending`, which also holds blocks whose file was
  dropped while they were loading;
- `lru.currsize + reserved <= max_bytes`.
"""

from __future__ import annotations

import contextlib
from collections import OrderedDict

from cachetools import LRUCache

from gcsblockfs._cache.blocks import SPENT, Block

# A block's bookkeeping is under 1 KiB. Allowing one block per 4 KiB of budget bounds it when
# objects are tiny, while each is still charged its real size.
_BUDGET_PER_BLOCK = 4096
_BLOCKS_ALWAYS_ALLOWED = 4096


class BlockTable:
    def __init__(self, block_size: int, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._max_blocks = max(
            _BLOCKS_ALWAYS_ALLOWED, max_bytes // max(1, min(block_size, _BUDGET_PER_BLOCK))
        )
        self.files: dict[str, dict[int, Block]] = {}
        self.lru: LRUCache[Block, bytes] = LRUCache(max_bytes, getsizeof=len)
        self.pending: set[Block] = set()
        self.spent: OrderedDict[Block, None] = OrderedDict()
        self.reserved = 0
        self.evictions = 0

    def find(self, file: str, index: int) -> Block | None:
        blocks = self.files.get(file)
        return blocks.get(index) if blocks else None

    def add(self, block: Block) -> None:
        """Reserve a pending block's charge, which must fit beside the other reservations."""
        room = self.max_bytes - self.reserved - block.charge
        while self.lru.currsize > room or len(self.lru) >= self._max_blocks:
            self.remove(next(iter(self.spent)) if self.spent else self.lru.popitem()[0])
            self.evictions += 1
        self.pending.add(block)
        self.reserved += block.charge
        self.files.setdefault(block.file, {})[block.index] = block

    def settle(self, block: Block, data: bytes | None) -> None:
        """End a block's wait: return its reservation, keep its data if any, wake its waiters."""
        block.data = data
        block.flight = None
        block.lock.release()
        self.pending.remove(block)
        self.reserved -= block.charge
        if data is None:
            self.remove(block)
        elif self.find(block.file, block.index) is block:
            self.lru[block] = data

    def remove(self, block: Block) -> None:
        if self.find(block.file, block.index) is not block:
            return
        blocks = self.files[block.file]
        del blocks[block.index]
        if not blocks:
            del self.files[block.file]
        self.lru.pop(block, None)
        self.spent.pop(block, None)

    def remove_file(self, file: str) -> None:
        for block in list(self.files.get(file, {}).values()):
            self.remove(block)

    def spend(self, block: Block) -> None:
        if block.data is not None and block.mark is None:
            block.mark = SPENT
            self.spent[block] = None

    def abandon_pending(self) -> None:
        for block in list(self.pending):
            self.settle(block, None)

    def rebuild(self) -> None:
        """Restore the invariants after an update that was cut short, keeping the ready blocks."""
        for block in self.pending:
            block.flight = None
            with contextlib.suppress(RuntimeError):  # already released
                block.lock.release()
        ready = [
            (block, block.data)
            for blocks in self.files.values()
            for block in blocks.values()
            if block.data is not None
        ]
        self.files, self.pending, self.spent, self.reserved = {}, set(), OrderedDict(), 0
        self.lru = LRUCache(self.max_bytes, getsizeof=len)
        for block, data in ready:
            self.files.setdefault(block.file, {})[block.index] = block
            self.lru[block] = data
