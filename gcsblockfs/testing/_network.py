"""The simulated network: latency and the pace of bodies."""

import threading
import time
from dataclasses import dataclass, field

# Few enough system calls to cost little, yet fine enough to pace and count by.
SLICE_BYTES = 1024 * 1024


@dataclass
class Network:
    latency: float
    stream_rate: float | None
    closing: threading.Event = field(default_factory=threading.Event)

    def sleep(self, seconds: float) -> None:
        """Wait, but never hold up a shutdown."""
        if seconds > 0:
            self.closing.wait(seconds)


class Pacer:
    """Holds one body to the stream rate, by deadlines so that oversleeping does not add up."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._rate = network.stream_rate
        self._deadline = time.monotonic()

    def wait_for(self, byte_count: int) -> None:
        """Return when this many more bytes are due."""
        if self._rate:
            self._deadline += byte_count / self._rate
            self._network.sleep(self._deadline - time.monotonic())
