"""Threads that have the same question share one request. Nothing here takes a lock."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from gcsblockfs._base.clock import RequestTime, request_time
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.owners import (
    POLL_SECONDS,
    CancelledError,
    Token,
    cancelled,
    current_owner,
    owned_by,
)
from gcsblockfs._base.status import StatusError, own_copy
from gcsblockfs._base.waiting import Outcome

T = TypeVar("T")

# What an asker leaves if it was interrupted, or failed in a way that says nothing to others.
_NO_ANSWER = cancelled()


class _Flight(Outcome[Any]):
    def __init__(self, asked_at: RequestTime) -> None:
        super().__init__()
        self.asked_at = asked_at
        self.thread = threading.get_ident()
        self.token = Token()
        self.error = _NO_ANSWER

    def join(self, patience: float, least_wait: float) -> bool:
        """Wait for it while its asker shows activity, and say whether it has ended."""
        earliest = time.monotonic() + least_wait
        while self.thread != threading.get_ident() and not self.wait_for(POLL_SECONDS):
            current_owner().check()
            if time.monotonic() > max(earliest, self.token.active_at + patience):
                break
        return self.is_open


class Flights:
    """The questions that are being asked, by key.

    Sharing only saves work. An asker may be suspended under a signal handler or a finaliser that
    waits for another thread, so after `patience` seconds of silence that thread asks by itself.
    """

    def __init__(self, patience: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.patience = patience
        self._clock = clock
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        # A request that runs as a scheduler's job enters itself, and is joined by waiting for it.
        self.flying: dict[Hashable, Any] = {}

    def can_join(self, key: Hashable, may_join: Callable[[RequestTime], bool]) -> bool:
        flight = self.flying.get(key)
        return flight is not None and may_join(flight.asked_at)

    def end(self, key: Hashable, flight: object) -> None:
        if self.flying.get(key) is flight:
            self.flying.pop(key, None)

    def share(
        self,
        key: Hashable,
        ask: Callable[[RequestTime], T],
        may_join: Callable[[RequestTime], bool] = lambda _: True,
        may_reuse: Callable[[RequestTime, T | None], bool] = lambda *_: True,
        least_wait: float = 0,
    ) -> T:
        """Call `ask`, or take the outcome of a call in progress.

        A call that began before this one is like a cached answer: it is waited for only if
        `may_join`, and its answer (None for NOT_FOUND) is taken only if `may_reuse`. Give
        `least_wait` if `ask` shows no activity while it works.
        """
        arrival = request_time(self._clock).serial
        while True:
            mine = _Flight(request_time(self._clock))
            try:
                theirs = self.flying.setdefault(key, mine)
                is_later = theirs.asked_at.serial > arrival
                may_wait = theirs is not mine and (is_later or may_join(theirs.asked_at))
                if not (may_wait and theirs.join(self.patience, least_wait)):
                    with owned_by(mine.token):
                        answer = mine.value = ask(mine.asked_at)
                    mine.error = None
                    return answer
            except StatusError as error:
                mine.error = _NO_ANSWER if isinstance(error, CancelledError) else own_copy(error)
                raise
            finally:
                self.end(key, mine)
                mine.open()
            if (failure := theirs.error) is None:
                if is_later or may_reuse(theirs.asked_at, theirs.value):
                    return theirs.value  # type: ignore[no-any-return]
            elif failure is not _NO_ANSWER:
                is_absence = isinstance(failure, FileNotFoundError)
                if is_later or not is_absence or may_reuse(theirs.asked_at, None):
                    raise own_copy(failure)
