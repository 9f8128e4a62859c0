"""Time as the package sees it, so that a test can supply its own."""

from __future__ import annotations

import time
from typing import Protocol


class Clock(Protocol):
    def __call__(self) -> float:
        """Seconds that never go back."""

    def __hash__(self) -> int: ...

    def sleep(self, seconds: float) -> None: ...


class _SystemClock:
    __call__ = staticmethod(time.monotonic)
    sleep = staticmethod(time.sleep)


SYSTEM_CLOCK: Clock = _SystemClock()
