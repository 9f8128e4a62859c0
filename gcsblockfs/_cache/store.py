"""The block store: the package's one LRU and its budget.

It is passive. Whoever reserves a block fetches it and then settles or abandons it; the store
starts no thread, waits for nothing and calls nobody back.
"""

from __future__ import annotations

import bisect
import weakref
from collections import deque
from collections.abc import Iterable, Sequence
from operator import itemgetter

from gcsblockfs._base import locks
from gcsblockfs._base.counters import Counters
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.locks import is_reentrant
from gcsblockfs._base.ranges import Span, blocks_of, overlaps
from gcsblockfs._base.settings import MiB
from gcsblockfs._base.stats import Stats
from gcsblockfs._cache.account import PER_ROUND_TRIP_SAVED, PrefetchAccount
from gcsblockfs._cache.blocks import OPENED, PIECE_BYTES, SPENT, Block, Mark, join
from gcsblockfs._cache.memory import Pool
from gcsblockfs._cache.table import BlockTable

_HITS_PER_TALLY = 1024
_LONGEST_HIT = 2 * MiB


class BlockStore:
    """The cached blocks of all files, within one budget. It fetches nothing itself.

    Methods that end in `_locked` are called as `with locks.global_lock, store:`.
    """

    def __init__(self, block_size: int, max_bytes: int) -> None:
        self.block_size = block_size
        self.max_bytes = max_bytes
        self.is_enabled = 0 < block_size <= max_bytes
        self.counters = Counters()
        self.account = PrefetchAccount(max_bytes)
        self._counts = self.counters.of_store
        self._table = BlockTable(block_size, max_bytes, self._counts)
        self._files = self._table.files
        self.versions = self._table.versions
        self._pool = Pool(block_size, max_bytes)
        # Hits and arrivals take no lock, for which threads would queue while they wait for the GIL.
        # They are noted here, and reach the table before anything is evicted or counted.
        self._settled: deque[Block] = deque()
        self._hit_blocks: list[Block] = []
        self._hit_sizes: list[int] = []
        self._hits_on_unread: deque[tuple[Sequence[Block], int, int]] = deque()
        # Drops that came from a signal handler or a finaliser while the lock was held.
        self._late_drops: list[str | None] = []
        # How often everything was dropped.
        self.flushes = 0
        self._forget_readers()
        repair_after_fork(self)

    def _forget_readers(self) -> None:
        # Readers hold memory that eviction cannot free. Only atomic operations touch these.
        # The sizes of the large reads under way, and of what is being read from `cache_dir`.
        self.pinned: dict[object, int] = {}
        self.loading: dict[object, int] = {}
        # The open files that keep blocks: those that a checksum has taken in, or a scan's next.
        self.summing: weakref.WeakSet[object] = weakref.WeakSet()
        self.striders: weakref.WeakSet[object] = weakref.WeakSet()

    def after_fork(self) -> None:
        self._forget_readers()
        self.account.reset()
        if locks.was_held_at_fork():
            self._table.rebuild()
        for block in list(self._table.pending):
            self._end_locked(block)
            block.open()

    def __enter__(self) -> None:
        try:
            while self._settled:
                self._end_locked(self._settled.popleft())
            if self._late_drops:
                self._drop_late_locked()
        except BaseException:
            self._table.rebuild()
            raise

    def __exit__(self, kind: type | None, error: object, trace: object) -> None:
        if kind is not None:  # Ctrl-C may have landed in the middle of a change
            self._table.rebuild()
        if self._late_drops:
            self._drop_late_locked()
        self._pool.trim()

    def _drop_late_locked(self) -> None:
        while self._late_drops:
            self._drop_locked(self._late_drops.pop())

    def hit(self, file: str, start: int, end: int) -> bytes | None:
        """Bytes `start:end`, if a few ready blocks with no mark hold them."""
        try:
            parts = self._files[file][start // self.block_size]
        except KeyError:
            return None
        for block in parts:
            if end <= block.ready_to and block.start <= start and block.mark is None:
                shift = block.shift
                data = block.memory[start + shift : end + shift]
                self._hit_blocks.append(block)
                if block.unread:
                    self._hits_on_unread.append(((block,), start, end))
                break
        else:
            if not (blocks := self._run_from(parts[-1], start, end)):
                return None
            data = join(blocks, start, end)
            self._hit_blocks += blocks
            if blocks[0].unread or blocks[-1].unread:
                self._hits_on_unread.append((blocks, start, end))
        sizes = self._hit_sizes
        sizes.append(end - start)
        if len(sizes) > _HITS_PER_TALLY and not is_reentrant():
            with locks.global_lock, self:
                self._tally_locked()
        return data

    def _run_from(self, block: Block, start: int, end: int) -> list[Block] | None:
        if not block.start <= start < block.ready_to or block.mark is not None:
            return None
        if end - start > _LONGEST_HIT:
            return None
        blocks = [block]
        while block.ready_to < end:
            parts = self._table.parts(block.file, block.end // self.block_size)
            if not parts or parts[0].start != block.ready_to:
                return None
            if (block := parts[0]).ready_to <= block.start or block.mark is not None:
                return None
            blocks.append(block)
        return blocks

    def _tally_locked(self) -> None:
        blocks, sizes = self._hit_blocks[:], self._hit_sizes[:]
        del self._hit_blocks[: len(blocks)], self._hit_sizes[: len(sizes)]
        self._counts["hits"] += len(blocks)
        self._counts["bytes_served"] += (count := sum(sizes))
        self.account.credit(count)
        while self._hits_on_unread:
            self.note_read_locked(*self._hits_on_unread.popleft())
        for block in reversed(dict.fromkeys(reversed(blocks))):
            self._table.lru.get(block)

    def note_read_locked(
        self, blocks: Iterable[Block], start: int, end: int, is_hit: bool = True
    ) -> None:
        """Refund what a read takes of the bytes that came unasked, and the round trip saved."""
        count = 0
        for block in blocks:
            if block.unread and (pieces := block.unread & block.pieces(start, end)):
                # Small reads that follow one another within a block save one round trip in all.
                if not count and (before := (pieces & -pieces) >> 1) and not block.unread & before:
                    is_hit = False
                block.unread ^= pieces
                taken = min(end, block.end) - max(start, block.start)
                count += min(taken, pieces.bit_count() * PIECE_BYTES)
        if count:
            self.account.credit(count + PER_ROUND_TRIP_SAVED * is_hit)

    def charge_locked(self, blocks: Iterable[Block], wanted: Sequence[Span] = ()) -> None:
        """Charge the account for what pending blocks hold beyond the disjoint, ordered spans."""
        count = 0
        for block in blocks:
            block.unread = block.pieces(block.start, block.end)
            count += block.end - block.start
            first = bisect.bisect_right(wanted, block.start, key=itemgetter(1))
            for start, end in wanted[first : bisect.bisect_left(wanted, (block.end,))]:
                block.unread &= ~block.pieces(start, end)
                count -= min(end, block.end) - max(start, block.start)
        self.account.charge(count)

    def note_served(self, count: int) -> None:
        """Count bytes that a caller has been given other than by `hit`."""
        self.counters.add("bytes_served", count)
        self.account.credit(count)

    def find(self, file: str, start: int, end: int) -> tuple[list[Block], list[Span]]:
        """The blocks, ready or pending, that hold any of the span, and the gaps between them.

        It is no use of them, and without the lock the answer is only a hint.
        """
        found, gaps = [], []
        if blocks := self._files.get(file):
            indices: Iterable[int] = (wanted := blocks_of(start, end, self.block_size))
            if len(wanted) > len(blocks):
                indices = sorted(filter(wanted.__contains__, list(blocks)))
            for index in indices:
                for block in blocks.get(index, ()):
                    if block.start < end and block.end > start:
                        if block.start > start:
                            gaps.append((start, block.start))
                        found.append(block)
                        start = block.end
        if start < end:
            gaps.append((start, end))
        return found, gaps

    def ready_through(self, file: str, start: int, end: int) -> int:
        """Where the ready blocks that run on from `start` stop, or `end`. Only a hint."""
        for block in self.find(file, start, end)[0]:
            if not block.start <= start < block.ready_to:
                break
            start = block.ready_to
        return min(start, end)

    def peek(self, file: str, start: int, end: int) -> bytes | None:
        """The bytes if all are ready, without counting as a use."""
        blocks, gaps = self.find(file, start, end)
        is_whole = not gaps and all(block.is_ready for block in blocks)
        return join(blocks, start, end) if is_whole else None

    def holds(self, file: str) -> bool:
        return file in self._files

    def use_locked(self, block: Block, is_miss: bool = False) -> Mark | None:
        """Count a read of a block that was there already. Returns the mark that this removes."""
        if self._hit_blocks:
            self._tally_locked()
        self._table.lru.get(block)
        mark, length = block.mark, block.end - block.start
        if was_prefetched := block.is_prefetched:
            self._counts["bytes_read_ahead_unused"] -= length
            self._counts["bytes_read_ahead"] -= length if is_miss else 0
        elif mark is SPENT:
            self._table.spent.pop(block, None)
        block.mark = None
        if is_miss or mark is OPENED:
            self._count_miss(block)
        else:
            self._counts["hits"] += 1
            self._counts["avoidable_misses"] += was_prefetched and self._table.was_evicted(block)
        return None if mark is SPENT else mark

    def _count_miss(self, block: Block) -> None:
        self._counts["misses"] += 1
        self._counts["avoidable_misses"] += self._table.was_evicted(block)

    def room(self, for_prefetch: bool = False) -> int:
        """The bytes that can be reserved now. Prefetches leave half of the budget to reads."""
        if not self.is_enabled:
            return 0
        return self.max_bytes // (2 if for_prefetch else 1) - self._table.reserved

    def reserve_locked(
        self, file: str, gap: Span, mark: Mark, wanted: Sequence[Span] = (), pooled: bool = True
    ) -> list[Block]:
        """Add pending blocks for a gap, which must be within `room`.

        Those that hold any of `wanted` are misses, and the others get `mark`.
        """
        if self._hit_blocks:
            self._tally_locked()
        blocks, size, (start, end) = [], self.block_size, gap
        while start < end:
            block = Block(file, start, min(end, start - start % size + size), mark)
            if wanted and overlaps(wanted, start, block.end):
                block.mark = None
            self._table.add(block)
            length = block.end - start
            if pooled:
                self._lend_locked(block)
            if block.mark is None:
                self._count_miss(block)
            elif mark is not OPENED:
                self._counts["bytes_read_ahead"] += length
                self._counts["bytes_read_ahead_unused"] += length
            blocks.append(block)
            start = block.end
        return blocks

    def _lend_locked(self, block: Block) -> None:
        if block.end - block.start == self.block_size and self._pool.is_enabled:
            if not self._pool.has_spare:
                self._table.remove_a_copy()
            self._pool.lend(block)

    def blank(self, file: str, spans: Iterable[Span]) -> list[Block]:
        """Blocks that nobody else sees or waits for, to be filled and then given to `adopt`."""
        blocks = [Block(file, *span) for span in spans]
        with locks.global_lock, self:
            self._tally_locked()
            for block in blocks:
                self._lend_locked(block)
        return blocks

    def adopt(self, blocks: Iterable[Block]) -> None:
        """Count ready blocks as misses, and keep those that fit and whose place is free."""
        with locks.global_lock, self:
            for block in blocks:
                self._count_miss(block)
                is_new = not self._table.parts(block.file, block.start // self.block_size)
                if is_new and block.end - block.start <= self.room():
                    self._table.add(block)
                    self._table.settle(block)

    def settle(self, block: Block, data: bytes | None = None) -> None:
        """Make a reserved block ready, as by `Block.fill`, and wake its waiters."""
        if not block.is_open:
            block.fill(data)
            self._settled.append(block)
            block.open()
            block.fetch = None

    def abandon(self, blocks: Iterable[Block], error: BaseException | None = None) -> None:
        """Give up on those that are pending. Their waiters get `error`, or else try again."""
        with locks.global_lock, self:
            for block in blocks:
                if not block.is_open:
                    block.error = error
                    self._end_locked(block)

    def _end_locked(self, block: Block) -> None:
        if block in self._table.pending:
            if block.is_prefetched and not block.is_ready:
                self._counts["bytes_read_ahead"] -= block.end - block.start
                self._counts["bytes_read_ahead_unused"] -= block.end - block.start
            if block.unread and not block.is_ready:
                self.account.credit(
                    min(block.end - block.start, block.unread.bit_count() * PIECE_BYTES)
                )
            self._table.settle(block)
        if not block.is_ready:
            block.fetch = None
            block.open()

    def blocks_of(self, file: str) -> list[Block]:
        with locks.global_lock:
            return list(self._table.blocks_of(file))

    def spend_locked(self, file: str, start: int, end: int, has_copy: bool) -> None:
        """Make the blocks that end in the span the first to be evicted, unless read again.

        If they have a copy nearby, they also give up their memory before any fresh is touched.
        """
        for block in self.find(file, start, end)[0]:
            if block.end <= end:
                self._table.spend(block, has_copy)

    def drop(self, file: str | None = None, claimed_before: float | None = None) -> None:
        """Drop a file, or all, or only those with a block claimed before the given time.

        A load in flight still serves its waiters, but what it brings is not kept.
        """
        self.flushes += file is None and claimed_before is None
        if is_reentrant():
            self._late_drops += [file] if claimed_before is None else []
            return
        with locks.global_lock, self:
            self._drop_locked(file, claimed_before)
            if file is None and claimed_before is None:
                self.account.reset()
                self._table.forget_evicted()
                self._pool.trim(spare=0)

    def _drop_locked(self, file: str | None, claimed_before: float | None = None) -> None:
        self._tally_locked()
        for name in list(self._files) if file is None else [file]:
            oldest = next(iter(self._files.get(name, {}).values()), None)
            if oldest and (claimed_before is None or oldest[0].claimed_at < claimed_before):
                for block in self._table.blocks_of(name):
                    self._table.remove(block)

    def stats(self) -> Stats:
        if not is_reentrant():
            with locks.global_lock, self:
                self._tally_locked()
        cached, in_flight = int(self._table.lru.currsize), self._table.reserved
        return Stats.of(self.counters.totals(), bytes_cached=cached, bytes_in_flight=in_flight)
