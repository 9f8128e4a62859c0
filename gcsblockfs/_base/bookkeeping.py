"""The one lock of the cache, the scheduler and the predictors.

It is held for bookkeeping only: never during I/O, a wait or a caller's callback. One lock has no
order to get wrong, and it lets a call find out that it has interrupted another.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

from gcsblockfs._base.forking import call_after_fork


class _Books:
    def __init__(self) -> None:
        # Any: `_is_owned` has no public equivalent. The tests of signal handlers fail without it.
        self.lock: Any = threading.RLock()
        self._inherited: Any = None

    def after_fork(self) -> None:
        self._inherited, self.lock = self.lock, threading.RLock()

    def was_held_at_fork(self) -> bool:
        """For `after_fork` methods: whether what the lock guards may be half changed."""
        return any(not _is_free(lock) for lock in (self.lock, self._inherited) if lock)


def _is_free(lock: Any) -> bool:
    if lock._is_owned() or not lock.acquire(blocking=False):
        return False
    lock.release()
    return True


books = _Books()
call_after_fork(books.after_fork)


def is_alone() -> bool:
    """Whether this call must do without the lock and without other threads.

    A signal handler or a finaliser can run while its own thread holds the lock, and at exit other
    threads are stopped wherever they stand.
    """
    return bool(books.lock._is_owned()) or sys.is_finalizing()
