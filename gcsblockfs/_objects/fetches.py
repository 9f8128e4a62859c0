"""The jobs that move an object's bytes: into blocks, into a buffer or into a file."""

from __future__ import annotations

import mmap
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from gcsblockfs._base.link import UNTIMED_BYTES
from gcsblockfs._base.owners import CancelledError, cancelled
from gcsblockfs._base.ranges import Span
from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._base.status import as_status_error
from gcsblockfs._cache.account import PredictorShare
from gcsblockfs._cache.blocks import Block, Mark, joint_view
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._objects.integrity import check_crc32c
from gcsblockfs._objects.sizing import EDGE_BYTES
from gcsblockfs._scheduler.jobs import Job
from gcsblockfs._scheduler.scheduler import Scheduler
from gcsblockfs._sources.crc32c import crc32c_of
from gcsblockfs._sources.fetcher import Body

if TYPE_CHECKING:
    from gcsblockfs._objects.stored import Stored

REPLAY = "replay"
# All that a stream holds in memory at a time, on its way to a place that is not ours.
_PIECE_BYTES = 256 * KiB
# Blocks are received together, up to this, since each call on a socket hands the GIL over.
_RUN_BYTES = 2 * MiB
# Dropping a request costs its connection, so one with less than this share of a BDP left goes on.
_FINISHING_SHARE = 8


class Prefetched(Mark):
    """The mark on the blocks of one request that no read asked for."""

    __slots__ = ("reason", "shares", "used")

    def __init__(self, reason: str, shares: tuple[PredictorShare, ...] = ()) -> None:
        self.reason = reason
        self.shares = shares
        self.used = 0

    def note_used(self, count: int) -> None:
        self.used += count
        for share in self.shares:
            share.note_read(count)

    def outcome(self) -> dict[str, Any]:
        return {"used": self.used > 0, "bytes_used": self.used}

    def refund(self, count: int) -> None:
        for share in self.shares:
            share.pay(-count)


class Fetch(Job):
    """A span of one version. `error` is what ended it early, unless that was a cancellation."""

    __slots__ = ("_scheduler", "_store", "path", "prefetched", "span", "stored")

    # A first fetch learns it from the reply. Every other is given it.
    stored: Stored

    def __init__(
        self,
        store: BlockStore,
        scheduler: Scheduler,
        path: str,
        span: Span,
        prefetched: Prefetched | None = None,
    ) -> None:
        super().__init__(span[1] - span[0], prefetched is None, path)
        self._store = store
        self._scheduler = scheduler
        self.path = path
        self.span = span
        self.prefetched = prefetched

    def run(self) -> None:
        # A prefetch is not retried, and its failure is nobody's: a read fetches those bytes again.
        is_demand, began = self.is_demand, time.perf_counter()
        reason = "demand" if is_demand or self.prefetched is None else self.prefetched.reason
        if tracer := self._store.counters.tracer:
            tracer.give_reason(reason)
        try:
            self._transfer(retry=is_demand)
        except CancelledError:
            pass
        except BaseException as error:
            self.error = error if is_demand else None
        finally:
            if self.prefetched is not None and self.prefetched.reason == REPLAY:
                count = self.span[1] - self.span[0] - self.remaining
                self._store.counters.add("bytes_replayed", count)
            if tracer:
                details = {"start": self.span[0], "end": self.span[1], "reason": reason}
                outcome = self.prefetched.outcome if self.prefetched else dict
                tracer.add("fetch", self.path, began, details, outcome)
            self.drop()

    def _transfer(self, retry: bool) -> None:
        stored = self.stored
        with stored.source.open_range(self.path, stored.version, *self.span, retry) as body:
            self._take(body)
            stored.learn_checksum(body.crc32c)

    def _take(self, body: Body) -> None:
        raise NotImplementedError

    def _receive(self, body: Body, view: memoryview) -> None:
        filled = 0
        while filled < len(view):
            self._go_on()
            filled += (count := body.readinto(view[filled:]))
            self.remaining -= count

    def _go_on(self) -> None:
        if self.is_cancelled and (
            self.prefetched is None or self.remaining > self._scheduler.link.bdp // _FINISHING_SHARE
        ):
            raise cancelled()
        self._scheduler.dispatch()  # what has arrived leaves room on the link


class BlockFetch(Fetch):
    """Each block is settled as it lands, and let go of, so that eviction can free it."""

    __slots__ = ("_blocks",)

    @classmethod
    def of(
        cls, stored: Stored, blocks: list[Block], prefetched: Prefetched | None = None
    ) -> BlockFetch:
        span = blocks[0].start, blocks[-1].end
        job = cls(stored.store, stored.scheduler, stored.path, span, prefetched)
        job.stored = stored
        job._own(blocks)
        return job

    def _own(self, blocks: Iterable[Block]) -> None:
        self._blocks = deque(blocks)
        for block in self._blocks:
            block.fetch = self

    def _take(self, body: Body) -> None:
        stored, blocks = self.stored, self._blocks
        if stored.size <= EDGE_BYTES and sum([b.end - b.start for b in blocks]) == stored.size:
            # Checked before anyone sees it, in whatever pieces it is then read.
            received = [self._receive_block(body, block) for block in blocks]
            pieces = [
                block.view(0, stored.size) if data is None else data
                for block, data in zip(blocks, received, strict=True)
            ]
            stored.learn_checksum(body.crc32c)
            if (expected := stored.ask_checksum()) is not None:
                check_crc32c(stored.path, crc32c_of(pieces), expected)
            self._note_checked(list(blocks))
            for data in received:
                stored.store.settle(blocks.popleft(), data)
        while blocks:
            if body.position == blocks[0].start and (view := joint_view(blocks, _RUN_BYTES)):
                self._receive_run(body, view)
            else:
                self._settle_first(body, self._receive_block(body, blocks[0]))

    def _note_checked(self, blocks: list[Block]) -> None:
        """Note that these blocks hold the whole object, and have passed its checksum."""

    def _settle_first(self, body: Body, data: bytes | None = None) -> None:
        if len(self._blocks) == 1:
            self.stored.learn_checksum(body.crc32c)
        self.stored.store.settle(self._blocks.popleft(), data)

    def _receive_run(self, body: Body, view: memoryview) -> None:
        blocks = self._blocks
        while view:
            self._go_on()
            self.remaining -= (count := body.readinto(view))
            view = view[count:]
            while blocks and blocks[0].end <= body.position:
                self._settle_first(body)

    def _receive_block(self, body: Body, block: Block) -> bytes | None:
        while body.position < block.start:  # another request brings what lies between
            self.remaining -= len(body.read(min(block.start - body.position, _PIECE_BYTES)))
        if isinstance(block.memory, mmap.mmap):
            self._receive(body, block.view(block.start, block.end))
            return None
        if block.end - block.start > UNTIMED_BYTES or self.is_cancelled:
            self._go_on()
        data = body.read(block.end - block.start)
        self.remaining -= len(data)
        return data

    def drop(self) -> None:
        blocks, self._blocks = self._blocks, deque()
        if not blocks:
            return
        failure, self.error = self.error, None
        if isinstance(failure, Exception):
            failure = as_status_error(failure, self.path)
        if self.prefetched is not None and self.is_cancelled:
            self.prefetched.refund(sum(block.end - block.start for block in blocks))
        self._store.abandon(blocks, failure)


class BufferFetch(Fetch):
    """Fetches into a buffer, past the cache.

    Only one of our own is received into: a caller's must not
    change after an interrupt has given it back, and a socket cannot be stopped at once."""

    __slots__ = ("_is_own", "_view")

    def __init__(self, stored: Stored, start: int, view: memoryview, is_own: bool) -> None:
        super().__init__(stored.store, stored.scheduler, stored.path, (start, start + len(view)))
        self.stored = stored
        self._view = view
        self._is_own = is_own

    def _take(self, body: Body) -> None:
        view = self._view
        if self._is_own:
            self._receive(body, view)
            return
        scratch = memoryview(bytearray(min(len(view), _PIECE_BYTES)))
        for offset in range(0, len(view), len(scratch)):
            self._receive(body, piece := scratch[: len(view) - offset])
            if self.is_cancelled:
                return
            view[offset : offset + len(piece)] = piece

    def drop(self) -> None:
        self._view = memoryview(b"")


class FileFetch(Fetch):
    """Fetches to `write(offset, piece)`, past the cache, and keeps the bytes' checksum."""

    __slots__ = ("_write", "crc32c")

    def __init__(
        self, stored: Stored, span: Span, write: Callable[[int, memoryview], None]
    ) -> None:
        super().__init__(stored.store, stored.scheduler, stored.path, span)
        self.stored = stored
        self._write = write
        self.crc32c = 0

    def _take(self, body: Body) -> None:
        start, end = self.span
        scratch = memoryview(bytearray(min(end - start, 2 * _PIECE_BYTES)))
        for offset in range(start, end, len(scratch)):
            self._receive(body, piece := scratch[: end - offset])
            self.crc32c = crc32c_of([piece], self.crc32c)
            self._write(offset, piece)
