"""A second copy for a request that is much slower than its recent peers."""

from __future__ import annotations

import queue
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar

from gcsblockfs._base.workers import spawn
from gcsblockfs._sources.gcs.faults import TransientFault

T = TypeVar("T")

_TIMES_THE_MEDIAN = 3
# Below this, a late reply is as likely to be this process's own scheduling as the server.
_SHORTEST_DELAY_SECONDS = 0.1
_COPIES_PER_REQUEST = 0.03
_COPIES_IN_A_BURST = 3.0


class HedgePolicy:
    """When to send a copy. Has no lock: a lost update moves the budget by a single request."""

    def __init__(self) -> None:
        self._latencies: deque[float] = deque(maxlen=32)
        self._copies_allowed = _COPIES_IN_A_BURST

    def record(self, seconds: float) -> None:
        self._latencies.append(seconds)
        self._copies_allowed = min(_COPIES_IN_A_BURST, self._copies_allowed + _COPIES_PER_REQUEST)

    def delay(self) -> float | None:
        """How long to wait before sending a copy, or None if none may be sent."""
        if not self._latencies or self._copies_allowed < 1:
            return None
        median = statistics.median(self._latencies.copy())
        return max(_SHORTEST_DELAY_SECONDS, _TIMES_THE_MEDIAN * median)

    def take_copy(self) -> bool:
        if self._copies_allowed < 1:
            return False
        self._copies_allowed -= 1
        return True


def hedged(
    policy: HedgePolicy,
    attempt: Callable[[], T],
    discard: Callable[[T], None],
    on_copy: Callable[[], None],
) -> T:
    """The first result of `attempt`, which may run twice. A late result goes to `discard`."""

    def timed() -> T:
        began = time.monotonic()
        result = attempt()
        policy.record(time.monotonic() - began)
        return result

    delay = policy.delay()
    if delay is None:
        return timed()
    outcomes: queue.SimpleQueue[tuple[T] | Exception] = queue.SimpleQueue()
    decided = threading.Lock()

    def race() -> None:
        try:
            result = timed()
        except Exception as error:
            outcomes.put(error)
        else:
            if decided.acquire(blocking=False):
                outcomes.put((result,))
            else:
                discard(result)

    spawn(race)
    try:
        try:
            outcome = outcomes.get(timeout=delay)
        except queue.Empty:
            if has_copy := policy.take_copy():
                on_copy()
                spawn(race)
            outcome = outcomes.get()
            if has_copy and isinstance(outcome, TransientFault):
                outcome = outcomes.get()
    finally:
        decided.acquire(blocking=False)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome[0]
