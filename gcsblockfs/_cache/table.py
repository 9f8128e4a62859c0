"""The store's bookkeeping: which blocks exist, what they are charged, and who is evicted next.

Every call needs the global lock, though `files` may be read without it. Between calls:

- `files` holds every block that a new read may use, pending or ready, and no empty file. The
  parts of one block are disjoint and in order;
- `versions` has the names of `files` under their paths, and may be read without the lock too;
- `lru` holds exactly the ready blocks of `files`, each charged the length of its data;
- `reserved` is the sum of the lengths of `pending`, which also holds blocks whose file was
  dropped while they were loading;
- `lru.currsize + reserved <= max_bytes`.
"""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from operator import attrgetter

from cachetools import FIFOCache, LRUCache

from gcsblockfs._cache.blocks import SPENT, Block

# A block's bookkeeping is under 1 KiB. Allowing one block per 4 KiB of budget bounds it when
# objects are tiny, while each is still charged its real size.
_BUDGET_PER_BLOCK = 4096
_BLOCKS_ALWAYS_ALLOWED = 4096
_LARGEST_SAMPLE = 2048


def _path_of(file: str) -> str:
    """A file's name may begin with three fields that tell the versions of one path apart."""
    return file.split("\0", 3)[-1]


class BlockTable:
    def __init__(self, block_size: int, max_bytes: int, counts: defaultdict[str, int]) -> None:
        self.block_size = block_size
        self.max_bytes = max_bytes
        self._least_charge = max(1, min(block_size, _BUDGET_PER_BLOCK))
        self._max_blocks = max(_BLOCKS_ALWAYS_ALLOWED, max_bytes // self._least_charge)
        self.files: dict[str, dict[int, tuple[Block, ...]]] = {}
        self.versions: dict[str, dict[str, None]] = {}
        self._counts = counts
        self._empty()

    def _empty(self) -> None:
        self.lru: LRUCache[Block, int] = LRUCache(self.max_bytes, getsizeof=int)
        self.pending: set[Block] = set()
        # With whether each has a copy nearby, so that it is not worth fresh memory.
        self.spent: OrderedDict[Block, bool] = OrderedDict()
        # Predicted blocks, oldest first, each with what `_bytes_settled` was when it came.
        self._predicted: OrderedDict[Block, int] = OrderedDict()
        self.reserved = self._bytes_settled = 0
        self.forget_evicted()

    def forget_evicted(self) -> None:
        # The keys of what a second budget would still hold.
        self._evicted: FIFOCache[int, int] = FIFOCache(self.max_bytes, getsizeof=int)
        # The keys of all evicted blocks, or of one in `_sampling`, to size the working set.
        self._sample: dict[int, int] = {}
        self._sampling = 1
        self._counts["distinct_bytes_evicted"] = 0

    def _note_evicted(self, key: int, length: int) -> None:
        self._evicted[key] = max(length, self._least_charge)
        if key % self._sampling == 0 and key not in self._sample:
            self._sample[key] = length
            self._counts["distinct_bytes_evicted"] += length * self._sampling
            if len(self._sample) > _LARGEST_SAMPLE:
                self._sampling *= 2
                self._sample = {k: v for k, v in self._sample.items() if k % self._sampling == 0}

    def was_evicted(self, block: Block) -> bool:
        """Whether twice the budget would have kept it. True once for each eviction."""
        return self._evicted.pop(hash((block.file, block.start)), None) is not None

    def parts(self, file: str, index: int) -> tuple[Block, ...]:
        blocks = self.files.get(file)
        return blocks.get(index, ()) if blocks else ()

    def blocks_of(self, file: str) -> Iterator[Block]:
        for parts in list(self.files.get(file, {}).values()):
            yield from parts

    def add(self, block: Block) -> None:
        """Reserve a pending block's length, which must fit beside the other reservations."""
        length = block.end - block.start
        room = self.max_bytes - self.reserved - length
        while self.lru.currsize > room or (
            self.lru and len(self.lru) + len(self.pending) >= self._max_blocks
        ):
            self._evict()
        if self._sample and hash((block.file, block.start)) in self._sample:
            self._counts["bytes_fetched_again"] += length * self._sampling
        self.pending.add(block)
        self.reserved += length
        if block.file not in self.files:
            self.versions.setdefault(_path_of(block.file), {})[block.file] = None
        blocks, index = self.files.setdefault(block.file, {}), block.start // self.block_size
        parts = blocks.get(index)
        blocks[index] = (*sorted((*parts, block), key=attrgetter("start")),) if parts else (block,)

    def _evict(self) -> None:
        block = self._passed_by() or next(iter(self.spent), None) or self.lru.popitem()[0]
        self.remove(block)
        self._counts["evictions"] += 1
        if not block.is_prefetched:
            self._note_evicted(hash((block.file, block.start)), block.end - block.start)

    def _passed_by(self) -> Block | None:
        """A predicted block that is still unread, though half the budget has come since."""
        while self._predicted:
            block, came_at = next(iter(self._predicted.items()))
            if block.is_prefetched:
                return block if self._bytes_settled - came_at > self.max_bytes // 2 else None
            del self._predicted[block]
        return None

    def settle(self, block: Block) -> None:
        """Return a block's reservation, and keep it if it is ready."""
        self.pending.remove(block)
        self.reserved -= block.end - block.start
        if not block.is_ready:
            self.remove(block)
        elif block in self.parts(block.file, block.start // self.block_size):
            self.lru[block] = block.ready_to - block.start
            self._bytes_settled += block.ready_to - block.start
            if block.unread and block.is_prefetched:
                self._predicted[block] = self._bytes_settled

    def remove(self, block: Block) -> None:
        index = block.start // self.block_size
        if block not in (parts := self.parts(block.file, index)):
            return
        blocks = self.files[block.file]
        if len(parts) > 1:
            blocks[index] = tuple(part for part in parts if part is not block)
        else:
            del blocks[index]
        if not blocks:
            del self.files[block.file]
            del self.versions[path := _path_of(block.file)][block.file]
            if not self.versions[path]:
                del self.versions[path]
        self.lru.pop(block, None)
        self.spent.pop(block, None)
        self._predicted.pop(block, None)

    def spend(self, block: Block, has_copy: bool) -> None:
        if block.is_ready and block.mark is None:
            block.mark = SPENT
            self.spent[block] = has_copy

    def remove_a_copy(self) -> None:
        block, has_copy = next(iter(self.spent.items()), (None, False))
        if block is not None and has_copy:
            self.remove(block)

    def rebuild(self) -> None:
        """Restore the invariants after an update that was cut short, keeping the ready blocks."""
        blocks = [block for file in self.files for block in self.blocks_of(file)]
        for block in (*self.pending, *blocks):
            block.fetch = None
            block.open()
        self.files.clear()
        self.versions.clear()
        self._empty()
        for block in blocks:
            if block.is_ready:
                self.add(block)
                self.settle(block)
