"""One version of one object, read through the cache by one file or one call.

Threads may share it. Each way of reading is a coroutine of `_base.waiting`.
"""

from __future__ import annotations

import bisect
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import BinaryIO, TypeVar

from gcsblockfs._base import locks
from gcsblockfs._base.buffers import BytesToFill
from gcsblockfs._base.ranges import Span, merged, split, without
from gcsblockfs._base.status import Code, StatusError, own_copy
from gcsblockfs._base.waiting import Steps, block_on, gather
from gcsblockfs._cache.blocks import Block, join, views
from gcsblockfs._objects import from_host
from gcsblockfs._objects.integrity import CorruptError, ScanCheck
from gcsblockfs._objects.sizing import LARGEST_REQUEST, STREAMS
from gcsblockfs._objects.stored import Claim, Stored
from gcsblockfs._objects.transfers import to_buffer, to_file
from gcsblockfs._prefetch.read_ahead import ReadAhead
from gcsblockfs._prefetch.visits import Visits
from gcsblockfs._sources.crc32c import crc32c_of

T = TypeVar("T")

# Reads of up to this many blocks are too small to need counting against the budget.
_UNCOUNTED_BLOCKS = 2
_ATTEMPTS = 3
_COPIED_AT_ONCE = 8 << 20
_LEAST_SUMMING, _SUMMING_SHARE = 32, 8


class CachedObject:
    """Reads one version through the cache. A file has its own scan check, and calls share one."""

    def __init__(
        self, stored: Stored, visits: Visits, is_file: bool = True, is_in_bulk: bool = False
    ) -> None:
        self.stored = stored
        self.path = stored.path
        self.version = stored.version
        self.size = stored.size
        self._store = stored.store
        self._scheduler = stored.scheduler
        self._scan = ScanCheck() if is_file else None
        self._is_scan_spoiled = False
        # The blocks in the scan's checksum that the reader has yet to take all of.
        self._summed: list[Block] = []
        self.read_ahead = ReadAhead(stored, visits, is_file, is_in_bulk)
        # Blocks that came with the version but are not in the cache, for the next read.
        self.held: list[Block] = []
        # Whether the call has just made a request for the version.
        self.has_waited = False

    @property
    def unchecked_from(self) -> int:
        """A read that includes this offset must not be served as a bare hit."""
        return self._scan.progress[0] if self._scan and self.stored.may_have_checksum else -1

    def read(self, start: int, end: int) -> bytes:
        return block_on(self.reading(start, end))

    async def reading_into(self, start: int, view: memoryview) -> None:
        if view:
            await self.retrying_bad_checksums(
                partial(self._read, start, start + len(view), view), start
            )

    def download(self, file: BinaryIO, on_progress: Callable[[int], None]) -> None:
        """Write the whole object to an empty, seekable file."""
        block_on(
            self.retrying_bad_checksums(
                partial(to_file, self.stored, self._start, file, on_progress), 0
            )
        )

    async def _start(self, end: int, write: Callable[[int, memoryview], None]) -> int:
        """Write the object's start from the cache, and return its checksum."""
        crc32c, store = 0, self._store
        for first, last in split(0, end, _COPIED_AT_ONCE):
            unread = [b for b in store.find(self.stored.file, first, last)[0] if b.mark is not None]
            blocks = await self._blocks([(first, last)], [])
            for piece in views(blocks, first, last):
                write(first, piece)
                first, crc32c = first + len(piece), crc32c_of([piece], crc32c)
            # What came only for a download displaces nothing further.
            with locks.global_lock, store:
                for block in unread:
                    store.spend_locked(block.file, block.start, block.end, has_copy=False)
        return crc32c

    def close(self) -> None:
        self._summed = []
        self._store.summing.discard(self)
        self.read_ahead.stop()

    async def reading(self, start: int, end: int) -> bytes:
        """Bytes `start:end`, which lie within the object."""
        if start >= end:
            return b""
        return await self.retrying_bad_checksums(partial(self._read, start, end, None), start)

    async def retrying_bad_checksums(self, attempt: Callable[[], Steps[T]], start: int) -> T:
        """Repeat a read from `start` while it finds corruption, and discard what is kept."""
        failures = 0
        while True:
            try:
                return await attempt()
            except CorruptError:
                self._summed = []
                self.stored.discard()
                failures += 1
                # A scan that fails at its end has handed out its earlier bytes already.
                if failures == _ATTEMPTS or (start and self._is_scan_spoiled):
                    raise

    async def _read(self, start: int, end: int, view: memoryview | None) -> bytes:
        """Read a span into `view`, or else return it."""
        count, store, token = end - start, self._store, object()
        pinned = store.pinned
        self._record([(start, end)])
        try:
            if count > _UNCOUNTED_BLOCKS * store.block_size:
                pinned[token] = count
                is_direct = sum(list(pinned.values())) > store.max_bytes // 2
            else:
                is_direct = False
            held = self._checked_blocks(start, end)
            if (
                (is_reentrant := self._scheduler.is_reentrant())
                or is_direct
                or not store.is_enabled
            ):
                pinned.pop(token, None)
                data = await self._read_directly(start, end, view, held, is_reentrant)
            else:
                taken, loaded = self._take_ahead(start, end)
                blocks = await self._blocks([(start, taken)], [*held, *loaded], loaded)
                # A file sums whole blocks at once, so that its further reads of them are bare hits.
                reach = blocks[-1].end if self._scan and self._may_keep_a_block() else end
                if await self._check(start, reach, taken, partial(views, blocks)):
                    self._summed = [block for block in blocks if end < block.end <= reach]
                    summing = self._store.summing
                    summing.add(self) if self._summed else summing.discard(self)
                data = join(blocks, start, end) if view is None else _copy(blocks, start, view)
        finally:
            pinned.pop(token, None)
        store.note_served(count)
        return data

    def _record(self, spans: Iterable[Span]) -> None:
        if (recorded := self.read_ahead.recorded) is not None:
            for span in spans:
                recorded.note(*span)

    def _may_keep_a_block(self) -> bool:
        """Whether this file is among the few that may. What they keep can outlive its eviction."""
        summing, store = self._store.summing, self._store
        most = max(_LEAST_SUMMING, store.max_bytes // store.block_size // _SUMMING_SHARE)
        return self in summing or len(summing) < most

    def _take_ahead(self, start: int, end: int) -> tuple[int, list[Block]]:
        """How far the read takes its blocks, and those of them that the host has just served."""
        stored, limit = self.stored, self.read_ahead.stride(start, end)
        loaded = from_host.load(stored, start, limit) if stored.sizing.has_cache_dir else []
        if limit > end:
            end = self._store.ready_through(stored.file, end, limit)
        return end, [block for block in loaded if block.start < end]

    def _checked_blocks(self, start: int, end: int) -> list[Block]:
        """Those that a scan has summed, if any was evicted: no other copy may take its place."""
        summed, file = self._summed, self.stored.file
        if not summed or not summed[0].start <= start <= summed[-1].end:
            return []
        self._summed = [block for block in summed if start < block.end]
        if self._store.find(file, summed[0].start, summed[-1].end)[0] == summed:
            return []
        for block in summed:
            for copy in self._store.find(file, block.start, block.end)[0]:
                span = max(copy.start, block.start), min(copy.end, block.end)
                if copy.is_ready and join([copy], *span) != join([block], *span):
                    self._summed, self._is_scan_spoiled = [], True
                    message = f"{self.path!r}: two fetches of {span} differ"
                    raise CorruptError(Code.DATA_LOSS, message)
        return [block for block in summed if start < block.end and block.start < end]

    async def _read_directly(
        self, start: int, end: int, given: memoryview | None, held: list[Block], is_reentrant: bool
    ) -> bytes:
        """Use what is cached, and fetch the rest straight into its place."""
        own = BytesToFill(bytes(0 if given is not None else end - start))
        view = own.getbuffer() if given is None else given
        held, self.held = [*held, *self.held], []
        left = without([(start, end)], [(block.start, block.end) for block in held])
        if is_reentrant:
            claim = Claim([], missing=left)
        else:
            claim = self.stored.claim(left, fetch_missing=False)
            self.read_ahead.note_direct(start, end)
        self._hold(claim, held)

        async def copy_blocks() -> None:
            await self._wait(claim, (start, end))
            for block in claim.blocks:
                first, last = max(start, block.start), min(end, block.end)
                if block.is_ready:
                    _copy([block], first, view[first - start : last - start])
                elif first < last:
                    await to_buffer(self.stored, [(first, last)], start, view, given is None)

        fetch = partial(to_buffer, self.stored, claim.missing, start, view, given is None)
        await gather((step() for step in (fetch, copy_blocks)), 2)
        await self._check(start, end, end, lambda first, _: [view[first - start :]])
        if given is None:
            view.release()
        return own.getvalue()

    async def _check(
        self, start: int, reach: int, end: int, pieces: Callable[[int, int], Iterable[memoryview]]
    ) -> bool:
        """Carry a scan's checksum on to `reach`, and compare it if that is the object's end.

        False if this read does not continue a scan.
        """
        stored = self.stored
        if not stored.may_have_checksum:
            return False
        is_whole = start == 0 and reach == self.size
        scan = self._scan
        if scan is None:
            scan = ScanCheck() if is_whole else stored.checksums.scan_of(stored.file)
        self._is_scan_spoiled = scan.failure is not None
        if (progress := scan.resume(start, end)) is None:
            return False
        actual = crc32c_of(pieces(progress[0], reach), progress[1])
        if reach < self.size:
            scan.progress = reach, actual
            return True
        expected = await stored.checksum()
        self._is_scan_spoiled = not is_whole
        scan.finish(self.path, actual, expected)
        self._is_scan_spoiled = False
        return True

    async def reading_spans(self, spans: Sequence[Span]) -> list[bytes]:
        """Several spans at once: each byte is fetched once, and neighbours share a request."""
        sizing, found = self.stored.sizing, dict.fromkeys(spans, b"")
        most = max(sizing.room, LARGEST_REQUEST)
        single = {span for span in found if span[1] - span[0] >= min(most, self.size)}
        shared = sorted(span for span in found if span[0] < span[1] and span not in single)
        self._record(shared)
        for batch in _batches(shared, sizing.widest_gap(), most):
            blocks = await self.retrying_bad_checksums(
                partial(self._checked, merged(batch)), batch[0][0]
            )
            ends = [block.end for block in blocks]
            for start, end in batch:
                among = slice(bisect.bisect_right(ends, start), bisect.bisect_left(ends, end) + 1)
                found[start, end] = join(blocks[among], start, end)
                self._store.note_served(end - start)
            del blocks
        found.update(
            zip(single, await gather((self.reading(*s) for s in single), STREAMS), strict=True)
        )
        return [found[span] for span in spans]

    async def _checked(self, spans: list[Span]) -> list[Block]:
        blocks = await self._blocks(spans, [])
        if len(spans) == 1:  # they may add up to the whole object, or continue a scan of it
            await self._check(spans[0][0], spans[0][1], spans[0][1], partial(views, blocks))
        return blocks

    async def _blocks(
        self, spans: list[Span], held: list[Block], loaded: list[Block] | None = None
    ) -> list[Block]:
        """Ready blocks that hold the spans, each ending after the one before.

        A read that predictors are to see gives `loaded`: those of `held` that the host served.
        """
        held, self.held = [*held, *self.held], []
        while spans:
            left = without(spans, merged((b.start, b.end) for b in held)) if held else spans
            claim = self.stored.claim(left, has_waited=self.has_waited)
            self._hold(claim, held)
            if len(claim.blocks) > 1:
                claim.blocks = _ordered(claim.blocks)
            try:
                if claim.jobs:
                    self._scheduler.dispatch()
                if loaded is not None:
                    self.read_ahead.note(*spans[0], claim, loaded)
                    loaded = None
            except BaseException:
                self._scheduler.cancel(claim.jobs)
                raise
            await self._wait(claim, (spans[0][0], spans[-1][1]))
            held = [block for block in claim.blocks if block.is_ready]
            if len(held) == len(claim.blocks):
                break
        return held

    def _hold(self, claim: Claim, held: list[Block]) -> None:
        claim.blocks += held
        claim.jobs.update(job for block in held if (job := block.fetch) is not None)

    async def _wait(self, claim: Claim, span: Span) -> None:
        if pending := [block for block in claim.blocks if not block.is_open]:
            began = time.perf_counter()
            try:
                await self._scheduler.wait(claim.jobs, pending)
            finally:
                is_serial_miss = bool(claim.missing) and not self._scheduler.waiting
                self._store.counters.note_read_wait(self.path, began, span, is_serial_miss)
        for block in claim.blocks:
            if (error := block.error) is not None:
                raise own_copy(error) if isinstance(error, StatusError) else error


def _batches(ordered: list[Span], gap: int, most: int) -> Iterator[list[Span]]:
    """Runs of spans that come to about `most` bytes, with the gaps that would be fetched too."""
    batch: list[Span] = []
    size = reach = 0
    for start, end in ordered:
        if size >= most:
            yield batch
            batch, size = [], 0
        size += max(0, end - (reach if batch and start <= reach + gap else start))
        reach = max(reach, end)
        batch.append((start, end))
    if batch:
        yield batch


def _ordered(blocks: list[Block]) -> list[Block]:
    ordered: list[Block] = []
    for block in sorted(blocks, key=attrgetter("start")):
        if not ordered or block.end > ordered[-1].end:
            ordered.append(block)
    return ordered


def _copy(blocks: list[Block], start: int, view: memoryview) -> bytes:
    filled = 0
    for piece in views(blocks, start, start + len(view)):
        view[filled : filled + len(piece)] = piece
        filled += len(piece)
    return b""
