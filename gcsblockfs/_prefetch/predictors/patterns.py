"""Patterns in the offsets that are read of one object version."""

from __future__ import annotations

from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple

from gcsblockfs._base.ranges import round_up
from gcsblockfs._base.settings import MiB
from gcsblockfs._objects.sizing import EDGE_BYTES, STREAMS
from gcsblockfs._prefetch.predictors.events import Prediction, Read, Scale

_LARGE_READ = 4 * MiB
# A shorter stride may as well be a scan.
_SHORT_STRIDE = MiB
# A prefetch below this share of a BDP pays even if it is seldom right.
_CHEAP_SHARE = 8


@dataclass(eq=False, slots=True)
class _ScanProgress:
    first: int
    latest: Read
    reads: int
    predicted_to: int = 0


class _Growth(NamedTuple):
    reads: int
    # Multiples of the distance covered: `fast` up to a share of a BDP, and `slow` beyond it,
    # where a wrong prefetch holds the link for longer than a right one saves.
    fast: int
    bdp_share: int
    slow: int


class Sequential:
    """Reads that follow one another. The window is a multiple of the distance covered."""

    name = "sequential"
    # A run from the very start is nearly always a scan. One in the middle is often a single
    # member or chunk, so it has to last longer and grows more slowly.
    _FROM_START = _Growth(reads=2, fast=16, bdp_share=1, slow=2)
    _ELSEWHERE = _Growth(reads=3, fast=4, bdp_share=2, slow=1)

    def __init__(self) -> None:
        self._scans: deque[_ScanProgress] = deque(maxlen=512)

    def observe(self, read: Read, scale: Scale) -> Prediction | None:
        start, end = read.start, read.end
        scan = self._scan_of(read, scale.unit)
        behind = (scan.latest.start, start)
        scan.latest, scan.reads = read, scan.reads + 1
        growth = self._FROM_START if scan.first < EDGE_BYTES else self._ELSEWHERE
        covered = read.reach - scan.first
        is_cheap = scan.reads > 1 and growth.fast * covered <= scale.bdp // _CHEAP_SHARE
        if scan.reads < growth.reads and not is_cheap:
            return None
        earned = min(growth.fast * covered, scale.bdp // growth.bdp_share)
        # Beyond what fills the link, a window only serves a reader that pauses between reads.
        useful = max(scale.window, covered // 4, 2 * (end - start))
        window = min(scale.room, useful, max(earned, growth.slow * covered))
        # Topping up in steps keeps requests large.
        step = max(window // STREAMS, min(MiB, window // 4))
        was_foreseen = start < scan.predicted_to
        is_ahead = read.reach < scan.predicted_to and not read.missed
        is_tentative = growth is self._ELSEWHERE and scan.reads <= growth.reads + 1
        if is_ahead and end + window - scan.predicted_to < step:
            return Prediction([], scan, behind, was_foreseen, is_tentative)
        scan.predicted_to = end + window
        return Prediction([(end, scan.predicted_to)], scan, behind, was_foreseen, is_tentative)

    def _scan_of(self, read: Read, unit: int) -> _ScanProgress:
        start, end = read.start, read.end
        for scan in self._scans:
            last = scan.latest
            if last.start <= start < last.reach + unit and end > last.end:
                self._scans.remove(scan)
                break
        else:
            # A large first read from the start counts as the two that show a scan.
            is_large = start < EDGE_BYTES and end - start >= _LARGE_READ
            scan = _ScanProgress(start, read, reads=int(is_large or read.begins_scan))
        self._scans.appendleft(scan)
        return scan


class _StridedRead(NamedTuple):
    start: int
    # The run of evenly spaced reads that this one ends.
    stride: int = 0
    run_start: int = 0
    run_steps: int = 0


class Strided:
    """Reads a constant distance apart, as along an array's slow axis, among other reads."""

    name = "strided"
    _FIRST_DEPTH = 4

    def __init__(self) -> None:
        self._recent: deque[_StridedRead] = deque(maxlen=12)

    def observe(self, read: Read, scale: Scale) -> Prediction | None:
        start, end = read.start, read.end
        step = self._continue_run(start, scale.unit) or self._begin_run(start, scale.unit)
        self._recent.appendleft(step or _StridedRead(start))
        if step is None:
            return None
        # Headers and compression between the chunks make strides drift: follow their mean.
        stride = (start - step.run_start) / step.run_steps
        affordable = max(scale.window, min(scale.room, 2 * (end - start)))
        affordable //= round_up(end - start, scale.unit)
        depth = min(self._FIRST_DEPTH ** min(step.run_steps - 1, 3), affordable)
        starts = (start + round(stride * ahead) for ahead in range(1, depth + 1))
        ahead = [(at, at + end - start) for at in starts]
        return Prediction(
            ahead, (self.name, step.run_start), is_tentative=0 < stride <= _SHORT_STRIDE
        )

    def _continue_run(self, start: int, unit: int) -> _StridedRead | None:
        for last in self._recent:
            if last.stride and _is_near(start - last.start, last.stride, unit):
                return _StridedRead(start, start - last.start, last.run_start, last.run_steps + 1)
        return None

    def _begin_run(self, start: int, unit: int) -> _StridedRead | None:
        starts = [step.start for step in self._recent]
        for position, middle in enumerate(starts):
            if abs(stride := start - middle) >= unit:
                for first in starts[position + 1 :]:
                    if _is_near(middle - first, stride, unit):
                        return _StridedRead(start, stride, first, 2)
        return None


def _is_near(distance: int, stride: int, unit: int) -> bool:
    return abs(distance - stride) <= min(abs(stride) // 16, unit // 2)


class Crowded:
    """Scattered reads that keep landing in one region, whose rest then costs about one miss."""

    name = "crowded"
    _LARGEST_REGION = 4 * MiB
    _UNITS_PER_REGION = 16
    _READS = 4
    _REGIONS_TRACKED = 1024

    def __init__(self) -> None:
        self._reads: Counter[int] = Counter()

    def observe(self, read: Read, scale: Scale) -> Prediction | None:
        if len(self._reads) > self._REGIONS_TRACKED:
            self._reads.clear()
        size = min(self._LARGEST_REGION, self._UNITS_PER_REGION * scale.unit)
        region = read.start - read.start % size
        self._reads[region] += 1
        if self._reads[region] < self._READS or scale.room < size:
            return None
        del self._reads[region]
        # No stream: the region is wanted by whoever opens the object next, too.
        return Prediction([(region, region + size)])
