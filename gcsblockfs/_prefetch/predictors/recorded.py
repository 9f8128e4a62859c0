"""Replay's predictor: it finds the program's place in a recording, and proposes what came next."""

from __future__ import annotations

import bisect
import itertools
from array import array
from collections.abc import Iterator

from gcsblockfs._base.ranges import clamp
from gcsblockfs._cache.account import LEAST_CHARGE, PAGE_CHARGE
from gcsblockfs._prefetch.replay.recording import OBJECT, Recording, Subject

# In requests: how far it goes ahead at first, after it had lost its place, and at most.
_FIRST_DEPTH, _LEAST_DEPTH, _DEEPEST = 64, 8, 512
# Less than a match earns, so that some allowance is left if the program then goes elsewhere.
_DEPTH_PER_MATCH = 3
# Two requests that lie this close in the recording show where the program has gone.
_NEAR = 16
# A request in its place adds one to the score, and any other takes two.
_BEST_SCORE = 8
_CANDIDATES = 2 * _DEEPEST
_POSITIONS = 1 << 32


def _key(path: str, start: int, end: int) -> int:
    return hash((path, start, start == end)) & 0x7FFF_FFFF


def _cost(subject: Subject, start: int, end: int) -> int:
    """About what the account is charged for prefetching one recorded request."""
    return clamp(end - start, LEAST_CHARGE, 1 << 30) if subject.kind == OBJECT else PAGE_CHARGE


class RecordedOrder:
    def __init__(self, recording: Recording) -> None:
        self._sequences = [*recording.sequences, len(recording)]
        paths = (subject.path for subject in recording.subjects)
        keys = map(_key, paths, recording.starts, recording.ends)
        # Each position under its key, as one sorted number.
        self._index = array("q", sorted(key * _POSITIONS + at for at, key in enumerate(keys)))
        costs = map(_cost, recording.subjects, recording.starts, recording.ends)
        self._cost_before = array("q", itertools.accumulate(costs, initial=0))
        self._is_done = bytearray(len(recording))
        self.lose_place()

    def lose_place(self) -> None:
        self.place = self._stray = -1
        # What lies before this position has been fetched, or is on its way.
        self.fetched_to = 0
        self._depth, self._score = _FIRST_DEPTH, 0

    @property
    def is_matching(self) -> bool:
        return self._score > 0

    def _positions(self, key: int, start: int) -> Iterator[int]:
        first = bisect.bisect_left(self._index, key * _POSITIONS + max(0, start))
        for at in range(first, min(first + _CANDIDATES, len(self._index))):
            if self._index[at] // _POSITIONS != key:
                return
            yield self._index[at] % _POSITIONS

    def _next_not_done(self, key: int, start: int) -> int | None:
        return next((at for at in self._positions(key, start) if not self._is_done[at]), None)

    def observe(self, path: str, start: int, end: int) -> None:
        """Move with a request of the program's. Threads may make theirs in another order."""
        key = _key(path, start, end)
        found = self._next_not_done(key, self.place - _DEEPEST)
        if (
            found is not None
            and self.place >= 0
            and found <= max(self.place, self.fetched_to) + _NEAR
        ):
            self.place, self._is_done[found] = max(self.place, found), True
            self._depth = min(self._depth + _DEPTH_PER_MATCH, _DEEPEST)
            self._score = min(self._score + 1, _BEST_SCORE)
            return
        found = self._next_not_done(key, self._stray - _NEAR)
        found = self._next_not_done(key, 0) if found is None else found
        if found is not None and (self.place < 0 or 0 < abs(found - self._stray) <= _NEAR):
            self._depth = _FIRST_DEPTH if self.place < 0 else _LEAST_DEPTH
            self.place, self.fetched_to, self._is_done[found] = found, found + 1, True
            self._score = min(self._score + 4, 1) if self._stray >= 0 else 1
        else:
            self._depth = max(self._depth // 2, _LEAST_DEPTH)
            self._score = max(self._score - 2, -_BEST_SCORE)
        self._stray = self._stray if found is None else found

    def begin_at(self, path: str) -> None:
        """Take a first place by a name alone, while the program's first request is under way."""
        keys = _key(path, 0, 0), _key(path, 0, 1)
        found = [at for key in keys if (at := self._next_not_done(key, 0)) is not None]
        if self.place < 0 and found:
            self.place, self.fetched_to, self._score = min(found), min(found) + 1, 1

    def take_due(self, window: int, allowance: int) -> range:
        """The positions to fetch now, to be at most `window` bytes ahead and spend `allowance`."""
        if not self.is_matching or allowance < 2 * LEAST_CHARGE:
            return range(0)
        first, before = max(self.place + 1, self.fetched_to), self._cost_before
        last = self._sequences[bisect.bisect_right(self._sequences, self.place)]
        reach = min(before[self.place + 1] + window, before[first] + allowance)
        # The program's very next request is fetched in part, if that is all there is room for.
        stop = max(bisect.bisect_right(before, reach) - 1, self.place + 2)
        stop = min(stop, self.place + 1 + self._depth, last)
        # Topping up in steps keeps requests large.
        if stop <= first or (stop < last and 4 * (stop - first) < stop - self.place - 1):
            return range(0)
        self.fetched_to = stop
        return range(first, stop)

    def is_done(self, position: int) -> bool:
        return bool(self._is_done[position])
