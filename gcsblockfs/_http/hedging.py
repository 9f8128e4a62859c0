"""When a request is so much slower than its recent peers that it deserves a hedged request."""

from __future__ import annotations

import time
from collections import deque

from gcsblockfs._base.settings import KiB
from gcsblockfs._http.sockets import traffic

_TIMES_THE_MEDIAN = 3
# Below this, a late reply is as likely to be this process's own scheduling as the server.
_SHORTEST_DELAY_SECONDS = 0.1
_HEDGES_PER_REQUEST = 0.03
_HEDGES_IN_A_BURST = 3.0
# Among more, some replies are always late, and a copy only lengthens the queue.
_MOST_UNANSWERED = 64
_BULKY_UPLOAD_BYTES = 256 * KiB


class HedgePolicy:
    """Decides when a read is hedged. It has no lock: a lost update costs a single request."""

    def __init__(self) -> None:
        self._latencies: deque[float] = deque(maxlen=32)
        self._hedges_allowed = _HEDGES_IN_A_BURST
        # When the newest request that has been answered was sent.
        self.newest_answered = 0.0

    def record(self, seconds: float) -> None:
        self._latencies.append(seconds)
        self._hedges_allowed = min(_HEDGES_IN_A_BURST, self._hedges_allowed + _HEDGES_PER_REQUEST)

    def delay(self) -> float | None:
        """After how long a reply is late; None until one has been timed."""
        if not (latencies := sorted(self._latencies.copy())):
            return None
        return max(_SHORTEST_DELAY_SECONDS, _TIMES_THE_MEDIAN * latencies[len(latencies) // 2])

    def is_queued(self, sent_at: float, delay: float) -> bool:
        """Whether a late reply may just be waiting behind our own bytes.

        Not if the link has fallen quiet, nor if a request sent well after it has overtaken it.
        """
        is_link_busy = (
            time.monotonic() - traffic.received_at < delay / 2
            or traffic.bytes_unanswered() >= _BULKY_UPLOAD_BYTES
        )
        return is_link_busy and self.newest_answered < sent_at + delay / 2

    def take_hedge(self) -> bool:
        if self._hedges_allowed < 1 or len(traffic.unanswered) > _MOST_UNANSWERED:
            return False
        self._hedges_allowed -= 1
        return True
