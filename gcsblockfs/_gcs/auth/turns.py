"""Slow work on credentials that one thread does for all, without ever blocking them for good."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.workers import begin

T = TypeVar("T")


class Turns:
    """Taking turns only saves repeated work, so a thread that has waited `patience` goes ahead.

    The thread ahead may itself be waiting for this one, in a finalizer that uses a filesystem.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def take(self, work: Callable[[], T]) -> T:
        def in_turn() -> T:
            lock = self._lock
            has_turn = lock.acquire(timeout=self._patience)
            try:
                return work()
            finally:
                if has_turn:
                    lock.release()

        # Signal handlers run on the main thread. google-auth would retype what they raise.
        is_main = threading.current_thread() is threading.main_thread()
        return begin(in_turn)() if is_main else in_turn()
