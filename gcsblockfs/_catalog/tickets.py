"""The order of requests and calls in time."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable
from typing import NamedTuple


class Ticket(NamedTuple):
    """Taken before a request. Of two answers, the one with the greater ticket is the newer."""

    time: float
    serial: int
    # The only measure that other processes share.
    wall_ns: int


EARLIEST = Ticket(-math.inf, 0, 0)
LATEST = Ticket(math.inf, 0, 0)

serials = itertools.count(1)


def take_ticket(clock: Callable[[], float]) -> Ticket:
    return Ticket(clock(), next(serials), time.time_ns())
