"""Threads that have the same question share one request."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from gcsblockfs._base.clock import RequestTime
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.owners import POLL_SECONDS, CancelledError, Token, current_owner, owned_by
from gcsblockfs._base.status import StatusError, own_copy
from gcsblockfs._base.waiting import Latch

T = TypeVar("T")

# An asker that shows no activity for longer than a backoff may be suspended under a signal handler
# or a finalizer that is waiting for this thread.
_LONGEST_SILENCE_SECONDS = 11.0


class _Flight(Latch):
    def __init__(self, asked_at: RequestTime) -> None:
        super().__init__()
        self.asked_at = asked_at
        self.thread = threading.get_ident()
        self.token = Token()
        self.outcome: tuple[Any] | StatusError | None = None

    def join(self) -> bool:
        """Whether it has ended."""
        while self.thread != threading.get_ident() and not self.wait_for(POLL_SECONDS):
            current_owner().check()
            if time.monotonic() - self.token.active_at > _LONGEST_SILENCE_SECONDS:
                break
        return self.is_open


class Flights:
    def __init__(self) -> None:
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._flying: dict[Hashable, _Flight] = {}

    def can_join(self, key: Hashable, may_join: Callable[[RequestTime], bool]) -> bool:
        flight = self._flying.get(key)
        return flight is not None and may_join(flight.asked_at)

    def share(
        self,
        key: Hashable,
        request_time: Callable[[], RequestTime],
        ask: Callable[[RequestTime], T],
        may_join: Callable[[RequestTime], bool],
        may_reuse: Callable[[RequestTime, T | None], bool],
    ) -> T:
        """Call `ask`, or take the outcome of a call in progress.

        A call that began before this one is like a cached answer: it is waited for only if
        `may_join`, and its answer (None for NOT_FOUND) is taken only if `may_reuse`.
        """
        arrival = request_time().serial
        while True:
            mine, flying = _Flight(request_time()), self._flying
            try:
                theirs = flying.setdefault(key, mine)
                is_later = theirs.asked_at.serial > arrival
                if theirs is mine or not (
                    (is_later or may_join(theirs.asked_at)) and theirs.join()
                ):
                    with owned_by(mine.token):
                        answer = ask(mine.asked_at)
                    mine.outcome = (answer,)
                    return answer
            except StatusError as error:
                mine.outcome = None if isinstance(error, CancelledError) else own_copy(error)
                raise
            finally:
                if flying.get(key) is mine:
                    del flying[key]
                mine.open()
            outcome = theirs.outcome  # None if its asker was interrupted or cancelled
            if isinstance(outcome, StatusError):
                is_absence = isinstance(outcome, FileNotFoundError)
                if is_later or not is_absence or may_reuse(theirs.asked_at, None):
                    raise own_copy(outcome)
            elif outcome is not None and (is_later or may_reuse(theirs.asked_at, outcome[0])):
                return outcome[0]  # type: ignore[no-any-return]
