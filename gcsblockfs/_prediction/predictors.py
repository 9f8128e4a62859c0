"""Guesses at what will be read next. They do no I/O and have no locks or clocks.

A predictor belongs to one object version. It sees only the reads that are the first to use some
block, so a run of small reads looks like one read per block.
"""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from gcsblockfs._base.ranges import Span, clamp, round_up
from gcsblockfs._base.settings import KiB, MiB

# What an open fetches, and what footers nearly always fit in.
EDGE_BYTES = 256 * KiB
_HEADER_BYTES = MiB
_LARGE_READ = 4 * MiB
# Large reads and read-ahead are split over about this many connections.
STREAMS = 16


class Prediction(NamedTuple):
    # The most urgent first. Parts may be cached already, or lie outside the object.
    ahead: list[Span]
    # What a scan has just left behind; None if this is no scan.
    behind: Span | None = None


class Predictor(Protocol):
    def observe(self, start: int, end: int, window: int) -> Prediction | None:
        """Learn from a read, and name up to `window` bytes. None if it fits no known pattern."""


def widen_to_edge(start: int, end: int, size: int) -> Span | None:
    """The header or footer that a read lies in, which comes in the same request."""
    if end <= EDGE_BYTES:
        return 0, min(size, EDGE_BYTES)
    if start >= size - EDGE_BYTES:
        return max(0, size - EDGE_BYTES), size
    return (start, min(size, _HEADER_BYTES)) if end <= _HEADER_BYTES else None


@dataclass
class _Scan:
    first: int
    latest: Span
    reads: int
    predicted_to: int = 0


class Sequential:
    """Reads that follow one another. The window is a multiple of the distance covered."""

    # A run from the very start is nearly always a scan. One in the middle is often a single
    # member or chunk, so it has to last longer and grows more slowly.
    _READS_AND_GROWTH_FROM_START = (2, 16)
    _READS_AND_GROWTH_ELSEWHERE = (3, 4)

    def __init__(self, block_size: int) -> None:
        self._block_size = block_size
        self._scans: deque[_Scan] = deque(maxlen=32)

    def observe(self, start: int, end: int, window: int) -> Prediction | None:
        block = self._block_size
        for scan in self._scans:
            last_start, last_end = scan.latest
            if last_start <= start < round_up(last_end, block) + block and end > last_end:
                break
        else:
            # A large first read from the start counts as the two that show a scan.
            is_large_from_start = start < block and end - start >= _LARGE_READ
            last_start, scan = start, _Scan(start, (start, end), reads=int(is_large_from_start))
            self._scans.appendleft(scan)
        if scan is not self._scans[0]:
            self._scans.remove(scan)
            self._scans.appendleft(scan)
        scan.latest, scan.reads = (start, end), scan.reads + 1
        reads, growth = (
            self._READS_AND_GROWTH_FROM_START
            if scan.first < block
            else self._READS_AND_GROWTH_ELSEWHERE
        )
        if scan.reads < reads:
            return None
        window = min(window, growth * (end - scan.first))
        behind = (last_start, start - start % block)
        # Topping up in steps keeps requests large.
        step = max(window // STREAMS, min(MiB, window // 2))
        if end + window - scan.predicted_to < step:
            return Prediction([], behind)
        scan.predicted_to = end + window
        return Prediction([(end, scan.predicted_to)], behind)


class _Step(NamedTuple):
    start: int
    # The run of evenly spaced reads that this one ends.
    stride: int = 0
    run_start: int = 0
    run_steps: int = 0


class Strided:
    """Reads a constant distance apart, as along an array's slow axis, among other reads."""

    _FIRST_DEPTH = 4

    def __init__(self, block_size: int) -> None:
        self._block_size = block_size
        self._recent: deque[_Step] = deque(maxlen=12)

    def observe(self, start: int, end: int, window: int) -> Prediction | None:
        step = self._continue_run(start) or self._begin_run(start)
        self._recent.appendleft(step or _Step(start))
        if step is None:
            return None
        # Headers and compression between the chunks make strides drift: follow their mean.
        stride = (start - step.run_start) / step.run_steps
        affordable = window // round_up(end - start, self._block_size)
        depth = clamp(self._FIRST_DEPTH ** min(step.run_steps - 1, 3), 0, affordable)
        starts = (start + round(stride * ahead) for ahead in range(1, depth + 1))
        return Prediction([(first, first + end - start) for first in starts])

    def _is_near(self, distance: int, stride: int) -> bool:
        return abs(distance - stride) <= min(abs(stride) // 16, self._block_size // 2)

    def _continue_run(self, start: int) -> _Step | None:
        for last in self._recent:
            if last.stride and self._is_near(start - last.start, last.stride):
                return _Step(start, start - last.start, last.run_start, last.run_steps + 1)
        return None

    def _begin_run(self, start: int) -> _Step | None:
        starts = [step.start for step in self._recent]
        for position, middle in enumerate(starts):
            if abs(stride := start - middle) >= self._block_size:
                for first in starts[position + 1 :]:
                    if self._is_near(middle - first, stride):
                        return _Step(start, stride, first, 2)
        return None


class Crowded:
    """Scattered reads that keep landing in one region, whose rest then costs about one miss."""

    _REGION_BYTES = 4 * MiB
    _READS = 4
    _REGIONS_TRACKED = 1024

    def __init__(self) -> None:
        self._reads: Counter[int] = Counter()

    def observe(self, start: int, end: int, window: int) -> Prediction | None:
        if len(self._reads) > self._REGIONS_TRACKED:
            self._reads.clear()
        region = start - start % self._REGION_BYTES
        self._reads[region] += 1
        if self._reads[region] < self._READS or window < self._REGION_BYTES:
            return None
        del self._reads[region]
        return Prediction([(region, region + self._REGION_BYTES)])
