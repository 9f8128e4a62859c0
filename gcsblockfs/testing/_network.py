"""The simulated network: latency, the pace of each body, and the link that all bodies share."""

import math
import threading
import time
from dataclasses import dataclass, field

# Few enough system calls to cost little, yet fine enough to pace and count by.
SLICE_BYTES = 1024 * 1024
TURN_BYTES = 64 * 1024
# A thread that woke late may make up this much, so that a busy machine does not slow the link.
_CATCH_UP_SECONDS = 0.02
# A plain sleep costs less than a wait for an event, and one this short holds up no shutdown.
_SHORT_SLEEP_SECONDS = 0.05

SETTINGS = ("latency", "stream_rate", "link_rate", "connect_latency")


class Lane:
    """One direction of the link. A body books one turn at a time, so bodies alternate."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # guards _free_at
        self._free_at = -math.inf

    def book(self, earliest: float, seconds: float) -> float:
        """Take the next free turn of this length, and return when it ends."""
        with self._lock:
            self._free_at = max(self._free_at, earliest) + seconds
            return self._free_at


@dataclass
class Network:
    latency: float
    stream_rate: float | None
    link_rate: float | None
    connect_latency: float
    down: Lane = field(default_factory=Lane)
    up: Lane = field(default_factory=Lane)
    closing: threading.Event = field(default_factory=threading.Event)

    def open(self) -> None:
        self.down, self.up = Lane(), Lane()
        self.closing.clear()

    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        """Wait, but never hold up a shutdown."""
        if seconds > _SHORT_SLEEP_SECONDS:
            self.closing.wait(seconds)
        elif seconds > 0:
            time.sleep(seconds)


class Pacer:
    """Holds one body to both rates, by deadlines so that oversleeping does not add up."""

    def __init__(self, network: Network, lane: Lane) -> None:
        self._network = network
        self._lane = lane
        self._stream_rate, self._link_rate = network.stream_rate, network.link_rate
        self._stream_due = self._due = network.now()
        self.is_limited = bool(self._stream_rate or self._link_rate)
        self.slice_bytes = TURN_BYTES if self._link_rate else SLICE_BYTES
        self.byte_count = 0

    def wait_for(self, byte_count: int) -> None:
        """Return when this many more bytes are due."""
        self.byte_count += byte_count
        if not self.is_limited:
            return
        now = self._network.now()
        if self._stream_rate:
            self._stream_due += byte_count / self._stream_rate
        if self._link_rate:
            earliest = max(self._due, now - _CATCH_UP_SECONDS)
            self._due = self._lane.book(earliest, byte_count / self._link_rate)
            # Time spent waiting for the link earns the stream no burst.
            self._stream_due = max(self._stream_due, self._due - _CATCH_UP_SECONDS)
        self._due = max(self._due, self._stream_due)
        self._network.sleep(self._due - now)
