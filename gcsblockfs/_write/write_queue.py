"""A streaming writer's bytes, which other threads send while the program goes on.

The writer's thread only appends and polls, and takes no lock that a sender needs. So a signal
handler may write to, or close, a writer whose `write` it has interrupted.
"""

from __future__ import annotations

import contextlib
import queue
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial

from gcsblockfs._base.forking import call_after_fork
from gcsblockfs._base.owners import current_owner
from gcsblockfs._base.ranges import clamp, split
from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._base.status import (
    Code,
    StatusError,
    as_status_error,
    closed_file,
    interrupted,
    own_copy,
)
from gcsblockfs._base.workers import spawn
from gcsblockfs._gcs.upload.payload import Payload, Piece
from gcsblockfs._gcs.upload.resumable import CHUNK_UNIT, Upload

# With the intake and what a send copies, this stays under the stated 64 MiB.
_MOST_HELD = 60 * MiB
_LEAST_HELD = 4 * MiB
_HELD_BY_ALL = 256 * MiB
# Small writes gather in the intake until they make a piece of this size.
_SMALLEST_PIECE = 64 * KiB
# A writer counts among those that share `_HELD_BY_ALL` from this size on, so idle logs do not.
_BUSY_FROM = MiB
# A signal handler's wait may take the wake-up that was meant for the wait below it.
_POLL_SECONDS = 0.25
_LONGEST_WAIT_FOR_BEGINNING = 1.0

_busy: weakref.WeakSet[object] = weakref.WeakSet()
call_after_fork(_busy.clear)


class WriteQueue:
    """Holds at most two requests' worth: one on its way, and one being filled.

    Offsets count from the first byte written: `_sent <= _taken <= _queued`.
    """

    # From then on another thread could be stopped in mid-request, so `write` itself sends.
    is_program_ending = False

    def __init__(self, upload: Upload, largest_request: int) -> None:
        self._upload = upload
        self._path = upload.destination.path
        self._largest_request = largest_request
        self.failure: StatusError | None = None
        # `rest` drops the bytes beyond this offset, unless some of them have left already.
        self.end = sys.maxsize
        # Changed by the writer's thread.
        self._intake = bytearray()
        self._pieces: deque[Piece] = deque()
        self._queued = 0
        self._lent_until = 0
        self._is_queueing = False
        self._is_complete = False
        self._is_ending = False
        # Changed by senders, under their lock.
        self._senders_lock = threading.Lock()
        self._taken = 0
        self._sent = 0
        self._running = 0
        self._has_begun = False
        self._has_stopped = False  # for good, so that further failures mean nothing
        self._senders: list[int] = []  # their threads
        self._left_to_senders: list[Callable[[], None]] = []
        self._wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def tell(self) -> int:
        return self._queued + len(self._intake)

    size = property(tell)

    @property
    def is_changed(self) -> bool:
        return bool(self.tell())

    def write(self, view: memoryview) -> None:
        if len(self._intake) + len(view) < _SMALLEST_PIECE or self._is_queueing:
            self._intake += view
            return
        try:
            self._write_large(view)
        except BaseException:
            if self.failure is None and not self._is_ending:  # part of it may be in the queue
                self.failure = interrupted(self._path)
                self.abandon()
            raise

    def _write_large(self, view: memoryview) -> None:
        limit = self._limit(len(view))
        if len(view) > limit and not self._upload.part_size:
            # It has to be waited for anyway, so it goes from where it is, in one request.
            lent = len(view) - limit // 2
            lent += -(self.tell() + lent) % CHUNK_UNIT
            self._queue([view[:lent]], is_lent=True)
            self._wait(lambda: self._sent >= self._lent_until)
            view = view[lent:]
        while view:
            count = min(len(view), self._upload.part_size or limit // 2)
            self._wait(partial(self._has_room_for, count))
            self._queue(_own_pieces(view[:count]))
            view = view[count:]

    def _limit(self, coming: int = 0) -> int:
        share = _MOST_HELD
        if self._queued + coming >= _BUSY_FROM:
            _busy.add(self)
            share = clamp(_HELD_BY_ALL // max(1, len(_busy)), _LEAST_HELD, _MOST_HELD)
        if part_size := self._upload.part_size:
            return max(share, 2 * part_size)
        return 2 * min(self._largest_request, share // 2 // CHUNK_UNIT * CHUNK_UNIT)

    def _has_room_for(self, count: int) -> bool:
        is_stuck = not self._running and self._next_size() is None
        return self._queued + count - self._sent <= self._limit() or is_stuck

    def _queue(self, pieces: list[Piece], is_lent: bool = False) -> None:
        if self._is_ending:  # by a signal handler
            raise closed_file(self._path)
        self._is_queueing = True
        try:
            gathered = bytes(self._intake)
            del self._intake[: len(gathered)]
            self._pieces.extend(filter(None, [gathered, *pieces]))
            self._queued += len(gathered) + sum(map(len, pieces))
            if is_lent:
                self._lent_until = self._queued - self._queued % CHUNK_UNIT
        finally:
            self._is_queueing = False
        self._call_sender()

    def _wait(self, is_over: Callable[[], bool]) -> None:
        if not is_over():
            with self._upload.waiting():
                while self.failure is None and not is_over():
                    if self._is_ending:  # by a signal handler
                        raise closed_file(self._path)
                    current_owner().check()
                    self._call_sender()
                    if not is_over():
                        self._pause(_POLL_SECONDS)
        if self.failure is not None:
            raise own_copy(self.failure)

    def _pause(self, seconds: float) -> None:
        if sys.is_finalizing() and self._senders:
            raise StatusError(
                Code.ABORTED, f"{self._path!r}: the interpreter stopped its upload's threads"
            )
        with contextlib.suppress(queue.Empty):
            self._wake_ups.get(timeout=seconds)

    def postpones(self, ending: Callable[[], None]) -> bool:
        """Whether `ending` has to wait. If so, it runs once this thread has stopped sending.

        The garbage collector may close a writer on any thread, its own sender's included.
        """
        if self._is_queueing:
            cause = "cannot be closed from inside its own write; nothing was lost, try again"
            raise StatusError(Code.FAILED_PRECONDITION, f"{self._path!r}: {cause}")
        if threading.get_ident() not in self._senders:
            return False
        self._left_to_senders.append(ending)
        return True

    def rest(self) -> Payload:
        """Stop sending in the background, and give the bytes for the last request."""
        if self._upload.part_size and self._has_begun and not self._is_ending:
            # The last parts go beside those that are on their way, not after them.
            self._queue([])
            self._is_complete = True
            self._wait(lambda: self._taken == self._queued)
        self._is_ending = True
        while self._senders and self.failure is None:
            current_owner().check()
            self._pause(_POLL_SECONDS)
        if self.failure is not None:
            raise own_copy(self.failure)
        rest = Payload.joining([*self._pieces, bytes(self._intake)])
        if 0 <= self.end - self._taken < rest.size:
            rest = rest.part(0, self.end - self._taken)
        while rest.size > self._largest_request and not self._upload.part_size:
            if not self._has_begun:
                self._upload.begin()
                self._has_begun = True
            self._upload.prepare(rest.part(0, self._largest_request))()
            rest = rest.part(self._largest_request, rest.size)
        return rest

    def abandon(self) -> None:
        self._is_ending = self._has_stopped = True
        self._upload.cancel()
        # Only the sender that is opening the upload can cancel it.
        may_wait = threading.get_ident() not in self._senders and not sys.is_finalizing()
        for _ in range(round(_LONGEST_WAIT_FOR_BEGINNING / _POLL_SECONDS)):
            if may_wait and self._senders and not self._has_begun:
                self._pause(_POLL_SECONDS)
        self.release()

    def release(self) -> None:
        self._is_ending = True
        self._pieces = deque()
        self._queued, self._intake = self.tell(), bytearray()
        _busy.discard(self)

    def _next_size(self) -> int | None:
        """How many bytes a sender should take now; 0 to open the upload, and None for nothing."""
        upload, waiting = self._upload, self._queued - self._taken
        if self._is_ending or self._has_stopped or self._running >= upload.width:
            return None
        half = self._limit() // 2
        lent = self._lent_until - self._taken
        if not self._has_begun:
            is_due = lent > 0 or waiting > min(half, upload.small_size)
            return 0 if is_due and not self._running else None
        if upload.part_size:
            is_due = waiting >= upload.part_size or (self._is_complete and waiting > 0)
            return min(waiting, upload.part_size) if is_due else None
        # Taking all that waits makes requests grow until their round trips no longer hold it up.
        count = max(lent, min(waiting, half) // CHUNK_UNIT * CHUNK_UNIT)
        return count if lent > 0 or count >= min(half, Upload.small_size) else None

    def _call_sender(self) -> None:
        if self._next_size() is None:
            return
        if not WriteQueue.is_program_ending and not sys.is_finalizing():
            spawn(self._send)
        elif threading.get_ident() not in self._senders:
            self._send()

    def _send(self) -> None:
        self._senders.append(thread := threading.get_ident())
        try:
            while self._send_next():
                self._wake_ups.put(None)
        except BaseException as error:
            self._fail(error)
            if not isinstance(error, StatusError):
                raise  # where no thread could start, it may be the program's own interrupt
        finally:
            self._senders.remove(thread)
            self._wake_ups.put(None)
            with contextlib.suppress(IndexError):
                while True:
                    self._left_to_senders.pop(0)()

    def _send_next(self) -> bool:
        with self._senders_lock:
            if (count := self._next_size()) is None:
                return False
            self._running += 1
            is_lent = self._taken < self._lent_until
            payload = Payload.joining(pieces := self._take(count))
            payload = payload.copying() if is_lent else payload
            send = self._upload.prepare(payload) if count else self._upload.begin
        self._call_sender()
        try:
            send()
        finally:
            pieces.clear()  # the traceback of a retried fault keeps `payload` until it is collected
        with self._senders_lock:
            self._has_begun = True
            self._sent += count
            self._running -= 1
        return True

    def _take(self, count: int) -> list[Piece]:
        self._taken += count
        pieces, taken = self._pieces, []
        while count:
            piece = pieces.popleft()
            if len(piece) > count:
                pieces.appendleft(memoryview(piece)[count:])
                piece = memoryview(piece)[:count]
            taken.append(piece)
            count -= len(piece)
        return taken

    def _fail(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            failure = own_copy(as_status_error(error, self._path))
        else:
            failure = interrupted(self._path)
        with self._senders_lock:
            is_first, self._has_stopped = not self._has_stopped, True
        if is_first:
            try:
                self._upload.cancel()  # first, so that whoever hears of it finds nothing left
            finally:
                self.failure = self.failure or failure


def _own_pieces(view: memoryview) -> list[Piece]:
    """Pieces that the caller cannot change, small so that each is freed once it is sent."""
    if type(view.obj) is bytes and len(view.obj) == len(view) <= 2 * MiB:
        return [view.obj]
    return [bytes(view[start:end]) for start, end in split(0, len(view), MiB)]
