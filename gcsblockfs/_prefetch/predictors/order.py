"""Which object comes next, from the places of those that were read.

A place is a tuple of numbers: an index in a listing, or the counters in a name.
"""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

Place = tuple[int, ...]

_NUMBER = re.compile(r"([0-9]{1,18})")
_MOST_NUMBERS = 8
_RUNS = 16
_LONGEST_JUMP = 32
_PROVEN_LENGTH = 4
_BATCH_LENGTH = 8
# After this many places that followed nothing, neighbours are probably chance.
_STRAYS = 4
# Each step of a call asks about its name again, and many calls may be under way.
_NAMES_PARSED = 256


def mirrored(place: Place) -> Place:
    """Turns a descending run into an ascending one, and back."""
    return tuple([-number for number in place])


class Template:
    """A name with its numbers taken out: `train-00017.tar`, `c/3/9`."""

    def __init__(self, texts: tuple[str, ...], numbers: list[str]) -> None:
        self._texts = texts
        self._widths = [0] * len(numbers)
        self.note(numbers)

    @staticmethod
    @lru_cache(maxsize=_NAMES_PARSED)
    def split(path: str) -> tuple[tuple[str, ...], list[str]] | None:
        bucket, _, name = path.partition("/")
        pieces = _NUMBER.split(name)
        if not 1 < len(pieces) <= 2 * _MOST_NUMBERS + 1:
            return None
        return (f"{bucket}/{pieces[0]}", *pieces[2::2]), pieces[1::2]

    def note(self, numbers: list[str]) -> Place:
        for position, number in enumerate(numbers):
            if number[0] == "0":
                self._widths[position] = len(number)
        return tuple(map(int, numbers))

    def name(self, place: Place) -> str:
        """The name at a place. With fewer numbers, what all that begin with them have in common."""
        rest = zip(place, self._widths, self._texts[1:], strict=False)
        return self._texts[0] + "".join([f"{n:0{width}}{text}" for n, width, text in rest])


class Numbered(NamedTuple):
    """All the names that fit one template."""

    texts: tuple[str, ...]

    @staticmethod
    @lru_cache(maxsize=_NAMES_PARSED)
    def of(path: str) -> Numbered | None:
        parts = Template.split(path)
        return parts and Numbered(parts[0])

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and path.startswith(self.texts[0]) and self.of(path) == self


class Run:
    """Places that follow one another, like the readings of an odometer.

    The range of each wheel is what has been seen of it, and only the highest that has turned may
    go beyond that. So a row's length is learned when the reader first moves to the next row.
    """

    def __init__(self, place: Place, stride: int = 1, length: int = 1) -> None:
        self.first = self.front = self._lowest = self._highest = place
        self.length = length
        # How many of its places lay beyond all earlier ones.
        self.advances = length - 1
        # Where a reader takes batches: the first place of the last and of this one, and its length.
        self.repeats: tuple[Place, Place, int] | None = None
        self._stride = self._last_step = stride

    def take(self, place: Place, is_strict: bool = False) -> bool:
        """Extend the run if `place` is near its front. Threads arrive a little out of order."""
        lowest = tuple(map(min, self._lowest, place))
        highest = tuple(map(max, self._highest, place))
        step = 0
        for new, old, low, high in zip(place, self.front, lowest, highest, strict=True):
            step = step * (high - low + 1) + new - old
        slack = self._stride * min(2 + self.length, _LONGEST_JUMP)
        if abs(step) > slack or (step <= 0 and self.length == 1):
            return False
        if is_strict and step != self._stride and self.length < _PROVEN_LENGTH:
            return False
        self._lowest, self._highest = lowest, highest
        self._stride = step if step == self._last_step > 0 else 1
        self._last_step = step
        self.length += 1
        if step > 0:
            self.front, self.advances = place, self.advances + 1
        return True

    def _wheels(self) -> list[int]:
        """The positions that have turned, the fastest first."""
        return [at for at, low in enumerate(self._lowest) if low != self._highest[at]][::-1]

    def ahead(self, start: Place, count: int) -> Iterator[Place]:
        lowest, highest, place, wheels = self._lowest, self._highest, list(start), self._wheels()
        for _ in range(count if wheels else 0):
            carry = self._stride
            for at in wheels[:-1]:
                carry, turn = divmod(place[at] - lowest[at] + carry, highest[at] - lowest[at] + 1)
                place[at] = lowest[at] + turn
            place[wheels[-1]] += carry
            yield tuple(place)

    def upcoming(self, start: Place, count: int) -> Iterator[Place]:
        """The next places.

        A run that repeats another stops where that did, and then repeats too.
        """
        if self.repeats is None or self.length > self.repeats[2]:
            yield from self.ahead(start, count)
            return
        earlier, first, length = self.repeats
        yield from self.ahead(start, left := min(count, length - self.length))
        if left < count:
            yield (following := tuple(2 * a - b for a, b in zip(first, earlier, strict=True)))
            yield from self.ahead(following, min(count - left, length) - 1)

    def shared_numbers(self, least: int) -> int | None:
        """How many leading numbers stay the same for at least `least` places on end.

        None if the run skips places, so that most of their neighbours are not wanted.
        """
        places, wheels = 1, self._wheels()
        for at in wheels[:-1]:
            if (places := places * (self._highest[at] - self._lowest[at] + 1)) >= least:
                return at if self._stride == 1 else None
        return wheels[-1] if wheels and self._stride == 1 else None


class Order:
    """The runs of the readers of one set of objects."""

    def __init__(self) -> None:
        self._runs: deque[Run] = deque(maxlen=_RUNS)
        self._strays = 0

    @property
    def least_length(self) -> int:
        """How long a run must be to be believed."""
        return 2 if self._strays < _STRAYS else 3

    def run_of(self, place: Place) -> Run:
        for run in self._runs:
            if run.take(place, is_strict=self._strays >= _STRAYS):
                self._runs.remove(run)
                break
        else:
            run = self._strided_run(place) or Run(place)
            last = self._runs[0] if self._runs else run
            if last.length >= _BATCH_LENGTH and last.front < place:
                run.repeats = last.first, place, last.length
        self._runs.appendleft(run)
        if run.length == 1:
            self._strays = min(self._strays + 1, 2 * _STRAYS)
        elif run.length >= _PROVEN_LENGTH:
            self._strays = max(0, self._strays - 1)
        return run

    def _strided_run(self, place: Place) -> Run | None:
        """The last three were evenly spaced, as when each of many ranks takes every nth shard."""
        if len(self._runs) < 2:
            return None
        middle, first = self._runs[0].front, self._runs[1].front
        steps = [new - old for new, old in zip(place, middle, strict=True)]
        is_even = steps == [new - old for new, old in zip(middle, first, strict=True)]
        if not is_even or sum(map(bool, steps)) != 1 or sum(steps) < 0:
            return None
        run = Run(middle, stride=sum(steps), length=2)
        return run if run.take(place) else None
