"""The order of requests and calls in time."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable
from typing import NamedTuple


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
