"""The clock, which a test can replace, and the order of requests in time."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol


class Clock(Protocol):
    def __call__(self) -> float:
        """Seconds that never go back."""

    def __hash__(self) -> int: ...

    def sleep(self, seconds: float) -> None: ...


class _SystemClock:
    __call__ = staticmethod(time.monotonic)
    sleep = staticmethod(time.sleep)


SYSTEM_CLOCK: Clock = _SystemClock()


class RequestTime(NamedTuple):
    """Taken before a request. Of two answers, the one with the greater time is the newer."""

    time: float
    serial: int
    # The only measure that other processes share.
    wall_ns: int


EARLIEST = RequestTime(-math.inf, 0, 0)
LATEST = RequestTime(math.inf, 0, 0)

serials = itertools.count(1)


def request_time(clock: Callable[[], float]) -> RequestTime:
    return RequestTime(clock(), next(serials), time.time_ns())
