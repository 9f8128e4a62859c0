"""The global lock, which guards the cache, the scheduler and the predictors.

It is never held during I/O, a wait or a caller's callback. One lock has no order to get wrong, and
it lets a call find out that it has interrupted another. A forked child gets a new one, so always
name it as `locks.global_lock`.
"""

from __future__ import annotations

import sys
import threading
from typing import Any

from gcsblockfs._base.forking import call_after_fork

# Any: `_is_owned` has no public equivalent. The tests of signal handlers fail without it.
global_lock: Any = threading.RLock()
_inherited: Any = None


def _replace() -> None:
    global global_lock, _inherited
    _inherited, global_lock = global_lock, threading.RLock()


call_after_fork(_replace)


def was_held_at_fork() -> bool:
    """Whether what the lock guards may be half changed. For `after_fork` methods."""
    return any(not _is_free(lock) for lock in (global_lock, _inherited) if lock)


def _is_free(lock: Any) -> bool:
    if lock._is_owned() or not lock.acquire(blocking=False):
        return False
    lock.release()
    return True


def is_reentrant() -> bool:
    """Whether this call must do without the lock and without other threads.

    A signal handler or a finaliser can run while its own thread holds the lock, and at exit other
    threads are stopped wherever they stand.
    """
    return bool(global_lock._is_owned()) or sys.is_finalizing()
