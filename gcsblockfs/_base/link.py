"""The latency and bandwidth of one endpoint, measured from the reads that are made anyway.

There is no lock: a lost update only adds noise to an estimate.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.settings import KiB, MiB

# Until there is evidence, the link is taken to be slow.
_FIRST_LATENCY = 0.05
_FIRST_BANDWIDTH = 10e6
# A request costs CPU time too, however near the server is.
_LEAST_LATENCY = 0.02
_LEAST_BDP = 64 * KiB
# The start of a body often arrives with its headers, and so says nothing about the rate.
UNTIMED_BYTES = 64 * KiB
_LEAST_SAMPLE_BYTES = 96 * KiB
# A sample ends when no body is arriving, or at one of these.
_SAMPLE_SECONDS = 0.025
_SAMPLE_BYTES = 4 * MiB
_CLOCK_ERROR_SECONDS = 0.0002
_SAMPLES = 32
# Reads that find this much waiting show how late this process is, not how fast the link is.
_BACKLOG_BYTES = 88 * KiB
_BACKLOG_GAIN = 8
_MOST_BY_BACKLOG = 400e6
_MOST_MISSES_BETWEEN_SAMPLES = 32


class Link:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.clock = clock
        self.latency = _FIRST_LATENCY
        self.bandwidth = _FIRST_BANDWIDTH
        # The bandwidth-delay product (BDP): the bytes that one round trip is worth.
        self.bdp = int(self.latency * self.bandwidth)
        self.has_latency = False
        # The source takes one request at a time, and is quickest if they come in order.
        self.is_serial = False
        self._is_fixed = False
        self._delivered = 0
        # Rates while bodies were arriving, and rates over whole requests, which are lower bounds.
        self._rates: deque[float] = deque(maxlen=_SAMPLES)
        self._floors: deque[float] = deque(maxlen=_SAMPLES)
        self._rate = _FIRST_BANDWIDTH
        self._misses_since_sample = self._samples_asked = 0
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._requests: set[Meter] = set()
        self._arriving: set[Meter] = set()
        self._begin_sample(0.0)

    def assume(self, latency: float, bandwidth: float) -> None:
        """Fix the estimate, for a source that cannot be measured."""
        self.latency, self.bandwidth, self._is_fixed = latency, bandwidth, True
        self.bdp = int(latency * bandwidth)

    @property
    def has_bandwidth(self) -> bool:
        return self._is_fixed or bool(self._rates)

    def wants_sample(self) -> bool:
        """Whether this miss should be large enough to time. Small ones would never show a rate."""
        self._misses_since_sample += 1
        interval = min(
            4 ** max(len(self._rates), self._samples_asked), _MOST_MISSES_BETWEEN_SAMPLES
        )
        if self._is_fixed or self._misses_since_sample < interval:
            return False
        self._misses_since_sample, self._samples_asked = 0, min(3, self._samples_asked + 1)
        return True

    def _end_sample(self, now: float) -> None:
        count = self._delivered - self._sample_delivered
        seconds = now - self._sample_began
        if count >= _LEAST_SAMPLE_BYTES or (count and seconds >= _SAMPLE_SECONDS):
            rate = count / (seconds + _CLOCK_ERROR_SECONDS)
            if count >= _BACKLOG_BYTES * self._sample_reads:
                rate = max(rate, min(_BACKLOG_GAIN * rate, _MOST_BY_BACKLOG))
            self._rates.append(rate)
            self._misses_since_sample = 0
            # A busy process reads late, which makes most errors too low.
            rates = sorted(self._rates.copy())
            self._rate = rates[len(rates) * 3 // 4]
            self._floors.append(0.0)  # so that old floors give way
            self._update()
        self._begin_sample(now)

    def _begin_sample(self, now: float) -> None:
        self._sample_began, self._sample_delivered, self._sample_reads = now, self._delivered, 0

    def _update(self) -> None:
        if not self._is_fixed:
            self.bandwidth = max(self._rate, *self._floors.copy(), 0.0)
            self.bdp = max(_LEAST_BDP, int(max(self.latency, _LEAST_LATENCY) * self.bandwidth))


class Meter:
    """Reports one request to its link, from sending to `close`."""

    __slots__ = ("_began", "_delivered_before", "_link", "_was_alone", "untimed")

    def __init__(self, link: Link) -> None:
        self._link = link
        self._began = link.clock()
        self._delivered_before = link._delivered
        self._was_alone = not link._requests
        # How much must still arrive before the body is timed. A read should stop there.
        self.untimed = 0
        link._requests.add(self)

    def replied(self, length: int | None) -> None:
        link = self._link
        if length is None or length >= UNTIMED_BYTES + _LEAST_SAMPLE_BYTES:
            self.untimed = UNTIMED_BYTES
        if link._is_fixed:
            return
        seconds = link.clock() - self._began
        if seconds < link.latency or not link.has_latency:
            link.latency, link.has_latency = seconds, True
        elif self._was_alone:  # otherwise it may have queued behind our own requests
            link.latency += (min(seconds, 2 * link.latency) - link.latency) / 8

    def received(self, count: int) -> None:
        link = self._link
        link._delivered += count
        if link._arriving:
            now, link._sample_reads = link.clock(), link._sample_reads + 1
            is_large = link._delivered - link._sample_delivered >= _SAMPLE_BYTES
            if is_large or now - link._sample_began >= _SAMPLE_SECONDS:
                link._end_sample(now)
        if self.untimed:
            self.untimed = max(0, self.untimed - count)
            if not self.untimed:
                if not link._arriving:
                    link._begin_sample(link.clock())
                link._arriving.add(self)

    def close(self) -> None:
        link = self._link
        if self not in link._requests:
            return
        link._requests.discard(self)
        now = link.clock()
        if self in link._arriving:
            link._arriving.discard(self)
            if not link._arriving:
                link._end_sample(now)
        seconds = now - self._began + _CLOCK_ERROR_SECONDS
        link._floors.append((link._delivered - self._delivered_before) / seconds)
        link._update()
