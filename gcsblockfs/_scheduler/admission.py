"""The one place where a request is admitted to the network.

The process has a bound on its requests in flight, and each bucket has a share of it. There is no
lock here, only atomic operations, because a signal handler or a `__del__` may make a request
between any two lines. Nor can waiting for a slot deadlock: a holder that is not at work on its
socket, whatever the reason, soon stops counting.
"""

from __future__ import annotations

import contextlib
import math
import queue
import sys
import time
from collections import deque

from gcsblockfs._base.forking import call_after_fork
from gcsblockfs._base.owners import cancelled, current_owner

if sys.platform != "win32":
    import resource

MOST_REQUESTS = 256
_SWEEP_SECONDS = 0.5
_SHORTAGE_SECONDS = 10.0
# A bucket may hold this many times the slots that are free, so stalled ones always leave some.
_TIMES_THE_FREE = 3
# A window holds steady if about one reply in six is a refusal.
_AFTER_REFUSAL, _AFTER_SUCCESS = 0.95, 1.01
_DOUBLING_SECONDS = 1.0
_LEAST_WINDOW = 8
_LEAST_WINDOW_FOR_PREFETCH = 64

_taken: set[Slot] = set()
# The shares that have requests waiting.
_contended: set[Share] = set()
_swept_at = 0.0
_open_files = sys.maxsize
# A lowered limit, and until when it holds.
_shortage = (MOST_REQUESTS, 0.0)
call_after_fork(_taken.clear)
call_after_fork(_contended.clear)


def open_file_limit() -> int:
    """The limit on descriptors, asked of the system, since a program may change it."""
    global _open_files
    if sys.platform != "win32":
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        _open_files = sys.maxsize if limit == resource.RLIM_INFINITY else limit
    return _open_files


def request_limit() -> int:
    """How many connections the process may have. Leaves room for a local file beside each."""
    open_file_limit()
    return known_request_limit()


def known_request_limit() -> int:
    """`request_limit` with no system call: as of the last new connection or wait for a slot."""
    lowered, until = _shortage
    most = lowered if time.monotonic() < until else MOST_REQUESTS
    return min(most, _open_files // 4) or 1


def lower_limit(count: int) -> None:
    """Make do with `count` connections for a while."""
    global _shortage
    _shortage = (min(count, request_limit()), time.monotonic() + _SHORTAGE_SECONDS)


def slots_taken() -> int:
    return len(_taken)


class Share:
    """One bucket's requests. Its window shrinks with each 429 or 503, and then grows back."""

    def __init__(self) -> None:
        self.taken: set[Slot] = set()
        self.waiting: deque[Slot] = deque()
        self._window, self._refused_at = float(MOST_REQUESTS), -math.inf

    def window(self) -> float:
        if self._window >= MOST_REQUESTS:
            return MOST_REQUESTS
        doublings = min(10.0, (time.monotonic() - self._refused_at) / _DOUBLING_SECONDS)
        return min(MOST_REQUESTS, self._window * math.exp2(doublings))

    def note_reply(self, status: int) -> None:
        if status in (429, 503):
            self._window = max(_LEAST_WINDOW, self.window() * _AFTER_REFUSAL)
            self._refused_at = time.monotonic()
        elif self._window < MOST_REQUESTS:
            self._window *= _AFTER_SUCCESS


class Slot:
    """The right to one connection. Its holder clears `is_quiet` whenever it uses the socket."""

    __slots__ = ("_admitted", "is_quiet", "share")

    def __init__(self, share: Share | None = None) -> None:
        self.share = share or Share()
        self.is_quiet = False
        self._admitted: queue.SimpleQueue[None] | None = None  # set while it waits

    def try_take(self) -> bool:
        return not self.share.waiting and self._enter()

    def take(self) -> None:
        """Wait for a turn: within a bucket, first come, first served."""
        owner, share = current_owner(), self.share
        owner.check()
        if share.window() < _LEAST_WINDOW_FOR_PREFETCH and owner.is_prefetch():
            raise cancelled()
        if self.try_take():
            return
        admitted = self._admitted = queue.SimpleQueue[None]()
        share.waiting.append(self)
        try:
            while True:
                _contended.add(share)
                _admit()
                with contextlib.suppress(queue.Empty):
                    admitted.get(timeout=_SWEEP_SECONDS)
                    owner.check()
                    return
                owner.check()
                owner.note_activity()
                _sweep()
                if self not in share.waiting.copy():  # a fork or an interrupt has lost its place
                    share.waiting.appendleft(self)
        except BaseException:
            self._admitted = None
            self.leave()
            raise
        finally:
            self._admitted = None

    def leave(self) -> None:
        self._drop()
        if _contended:
            _admit()

    def _drop(self) -> None:
        _taken.discard(self)
        self.share.taken.discard(self)

    def _enter(self) -> bool:
        # Counting after adding means that racing threads cannot both get the last slot.
        share = self.share
        _taken.add(self)
        share.taken.add(self)
        free = known_request_limit() - len(_taken) + 1
        if len(share.taken) - 1 < min(share.window(), _TIMES_THE_FREE * free):
            return True
        self._drop()
        return False


def _admit() -> None:
    open_file_limit()
    for share in sorted(_contended.copy(), key=lambda each: len(each.taken)):
        while True:
            try:
                slot = share.waiting.popleft()
            except IndexError:
                _contended.discard(share)
                if share.waiting:  # one has just come
                    _contended.add(share)
                break
            if (admitted := slot._admitted) is None:
                continue
            if not slot._enter():
                share.waiting.appendleft(slot)
                break
            admitted.put(None)


def _sweep() -> None:
    """Stop counting the holders that have not touched their sockets since the last sweep.

    Such a holder has left a reply unread, or is beneath a signal handler or a callback, and may
    well be waiting for the very request that waits here.
    """
    global _swept_at
    if (now := time.monotonic()) - _swept_at < _SWEEP_SECONDS:
        return
    _swept_at = now
    for slot in _taken.copy():
        if slot.is_quiet:
            slot._drop()
        slot.is_quiet = True


open_file_limit()
