"""The bound on the requests that the whole process has in flight.

There is no lock here, only atomic operations, because a signal handler or a `__del__` may make a
request between any two lines. Nor can waiting for a slot deadlock: a holder that is not at work on
its socket, whatever the reason, soon stops counting.
"""

from __future__ import annotations

import contextlib
import queue
import sys
import time
from collections import deque

from gcsblockfs._base.forking import call_after_fork

if sys.platform != "win32":
    import resource

MOST_REQUESTS = 256
# A holder at work says so at least this often.
HEARTBEAT_SECONDS = 0.2
_SWEEP_SECONDS = 0.5
_SHORTAGE_SECONDS = 10.0

_taken: set[Slot] = set()
_waiting: deque[Slot] = deque()
call_after_fork(_taken.clear)
call_after_fork(_waiting.clear)
_swept_at = 0.0
_open_files = sys.maxsize
# A lowered limit, and until when it holds.
_shortage = (MOST_REQUESTS, 0.0)


def open_file_limit() -> int:
    """Asks the system, since a program may change it."""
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


class Slot:
    """The right to one connection. Its holder clears `is_quiet` whenever it uses the socket."""

    __slots__ = ("_admitted", "is_quiet")

    def __init__(self) -> None:
        self.is_quiet = False
        self._admitted: queue.SimpleQueue[None] | None = None  # set while it waits

    def try_take(self) -> bool:
        return not _waiting and self._enter()

    def take(self) -> None:
        """Wait for a turn: first come, first served."""
        if self.try_take():
            return
        admitted = self._admitted = queue.SimpleQueue[None]()
        _waiting.append(self)
        try:
            while True:
                _admit()
                with contextlib.suppress(queue.Empty):
                    admitted.get(timeout=_SWEEP_SECONDS)
                    return
                _sweep()
                if self not in _waiting.copy():  # a fork or an interrupt has lost its place
                    _waiting.appendleft(self)
        finally:
            self._admitted = None

    def leave(self) -> None:
        _taken.discard(self)
        if _waiting:
            _admit()

    def _enter(self) -> bool:
        # Counting after adding means that racing threads cannot both get the last slot.
        _taken.add(self)
        if len(_taken) <= known_request_limit():
            return True
        _taken.discard(self)
        return False


def _admit() -> None:
    while len(_taken) < request_limit():
        try:
            slot = _waiting.popleft()
        except IndexError:
            return
        if (admitted := slot._admitted) is None:
            continue
        if slot._enter():
            admitted.put(None)
        else:
            _waiting.appendleft(slot)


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
            _taken.discard(slot)
        slot.is_quiet = True


open_file_limit()
