"""What a loop over many objects wants next: which of them, and which parts."""

from __future__ import annotations

import itertools
import math
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gcsblockfs._base.ranges import Span, limited, merged, total
from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._prefetch.predictors.events import Scale
from gcsblockfs._prefetch.predictors.order import Order, Place, Run, mirrored

# Offsets from the end are kept as this plus a negative number, so that they sort last.
_END = 1 << 62
_ALL = (0, _END)
_TAIL_BYTES = MiB
_NEARLY_ALL = 0.9
_SPANS_PER_VISIT = 64
# Reads of an object that is still among these count as one visit, whichever thread makes them.
_OPEN_VISITS = 12
_VISITS_COMPARED = 4
_DEEPEST = 256
# A listing has the price of this many lookups. It replaces them once a run is this long.
_NAMES_WORTH_A_LISTING = 12
# Threads that go forwards can seem to take this many steps back.
_OUT_OF_ORDER = 2
# What a prefetch costs at least, in requests and memory.
_LEAST_COST = 8 * KiB
# So much may be ahead of a run's reader, or as much as the run has read if that is more.
_FIRST_BYTES_AHEAD = 8 * MiB
# A set is read in no order once a quarter of it has been, or 16 members and a twentieth.
_SHUFFLED_MEMBERS = 16
_FEWEST_SHUFFLED = 4
_MOST_NUMBERED = 4096


EPOCH = "epoch"


class Shape(NamedTuple):
    """The parts of an object that its siblings needed."""

    spans: tuple[Span, ...]
    # Parquet columns, wherever each object keeps them.
    columns: frozenset[int]

    def within(self, size: int, most: int) -> list[Span]:
        if self is _WHOLE:
            return [(0, min(size, most))]
        placed = (
            (start if start < _END // 2 else max(0, size + start - _END), _placed_end(end, size))
            for start, end in self.spans
        )
        return limited(merged(placed), most)


_WHOLE = Shape((_ALL,), frozenset())


def _placed_end(end: int, size: int) -> int:
    return min(end, size) if end < _END // 2 else size + end - _END


class Proposal(NamedTuple):
    predictor: str
    # The most urgent first. Take them under the lock.
    places: Iterable[Place]
    shape: Shape
    # The most of one object that is wanted, and how much that is likely to be.
    most: int
    cost: int
    # If most names are wanted that begin with the same so many numbers, a listing finds them.
    shared_numbers: int | None = None


class Visit:
    """What was read of one object in one go."""

    __slots__ = ("columns", "cost", "is_descending", "is_open", "place", "run", "spans")

    def __init__(self, place: Place, run: Run, is_descending: bool) -> None:
        self.is_descending = is_descending
        self.place = place
        self.run = run
        self.spans: list[Span] = []
        self.columns: frozenset[int] = frozenset()
        self.cost = 0
        # Whether a file is still reading it.
        self.is_open = False

    @property
    def is_whole(self) -> bool:
        return self.spans == [_ALL]

    def add(self, start: int, end: int, size: int, unit: int) -> None:
        if self.is_whole or start >= end:
            return
        self.cost += end - start
        if end - start >= _NEARLY_ALL * size:
            self.spans = [_ALL]
            return
        follows_head = any(first <= start <= last + unit for first, last in self.spans)
        if start >= max(size // 2, size - _TAIL_BYTES) and not follows_head:
            start, end = _END + start - size, _END + end - size
            if start >= _END - unit:  # each has its blocks elsewhere
                start, end = _END - unit, _END
        self.spans = merged([*self.spans, (start, end)])[:_SPANS_PER_VISIT]
        if total(Shape(tuple(self.spans), self.columns).within(size, size)) >= _NEARLY_ALL * size:
            self.spans = [_ALL]


def _shared(newer: list[Span], older: list[Span], slack: int) -> Iterable[Span]:
    for (start, end), (first, last) in itertools.product(newer, older):
        yield max(start, first - slack), min(end, last + slack)


class Series:
    """The readers of one listing, or of the names that fit one template."""

    def __init__(self) -> None:
        self.order, self._descending = Order(), Order()
        self._visits: OrderedDict[Place, Visit] = OrderedDict()
        self._proposed: OrderedDict[Place, Shape] = OrderedDict()
        self._topped_up: tuple[Run, int, Shape] | None = None
        self._calls = 0
        # The members that were read whole and in no order, their bytes, and the bounds of them all.
        self._shuffled: set[Place] = set()
        self._shuffled_bytes = 0
        self._bounds: list[range] = []
        self._rest: Iterator[Place] | None = None

    def visit(self, place: Place) -> Visit:
        if (visit := self._visits.get(place)) is None:
            run, is_descending = self.order.run_of(place), False
            if run.front != place or run.length == 1:
                other = self._descending.run_of(mirrored(place))
                if is_descending := other.advances > max(run.advances, _OUT_OF_ORDER):
                    run = other
            visit = self._visits[place] = Visit(place, run, is_descending)
            if self._proposed.pop(place, None) is None:
                self._topped_up = None
            if len(self._visits) > _OPEN_VISITS:
                self._visits.popitem(last=False)
        self._visits.move_to_end(place)
        return visit

    def in_order(self, visit: Visit, scale: Scale, least_length: int) -> Proposal | None:
        """The places that follow in the visit's run, if that is long enough to be believed."""
        if visit.run.length < least_length:
            return None
        run, recent = visit.run, [visit]
        for other in reversed(self._visits.values()):
            if (
                other is not visit
                and (other.cost or other.columns)
                and (other.run is run or run.length <= 3)
            ):
                recent.insert(0, other)
                if len(recent) == _VISITS_COMPARED:
                    break
        shape = _shape_of(recent, scale.unit)
        most = max(scale.window // 4, _LEAST_COST)
        cost = min(most, max(_LEAST_COST, *(each.cost for each in recent)))
        depth = max(min(4 * (run.length - 1), 48), run.length // 3)
        ahead = min(scale.window, max(_FIRST_BYTES_AHEAD, run.length * cost))
        depth = min(depth, _DEEPEST, max(1, ahead // cost))
        # Topping up in steps spares the reader's time.
        last, self._calls = self._topped_up, self._calls + 1
        if last and last[0] is run and last[2] == shape and self._calls - last[1] <= depth // 6:
            return Proposal("siblings", [], shape, most, cost)
        self._topped_up = run, self._calls, shape
        upcoming = run.upcoming(visit.place, depth)
        if visit.is_descending:
            upcoming = map(mirrored, run.upcoming(mirrored(visit.place), depth))
            upcoming = (place for place in upcoming if min(place) >= 0)
        places = [place for place in upcoming if self._proposed.get(place) != shape]
        is_long = run.length >= _NAMES_WORTH_A_LISTING
        shared = run.shared_numbers(_NAMES_WORTH_A_LISTING) if is_long else None
        return Proposal("siblings", places, shape, most, cost, shared)

    def stop_of(self, visit: Visit, offset: int, scale: Scale) -> int | None:
        """Where the siblings' readers stopped, if they too read up to `offset` but not all."""
        others = (each for each in reversed(self._visits.values()) if each is not visit)
        stops = []
        for other in itertools.islice(
            (each for each in others if each.cost and not each.is_open), 2
        ):
            stop = next((end for start, end in other.spans if start < offset <= end), _END)
            if stop > _END // 2 or other.cost > scale.window:
                return None
            stops.append(stop)
        return max(stops, default=None)

    def note_proposed(self, place: Place, shape: Shape) -> bool:
        """Note a proposal. Returns whether its place had been proposed before, with any shape."""
        is_repeat, self._proposed[place] = place in self._proposed, shape
        if len(self._proposed) > 4 * _DEEPEST:
            self._proposed.popitem(last=False)
        return is_repeat

    def shuffled(self, visit: Visit, count: int | None, room: int, bdp: float) -> Proposal | None:
        """The rest of a set that fits `room`, once enough of it was read whole and in no order.

        A listing has `count` members. Numbered names are taken to fill the bounds of those read.
        Fetching the rest slows the reader's misses, which is a loss if it stops early. So that
        begins only when the reader has waited as long as the rest will take on the link.
        """
        read, place = self._shuffled, visit.place
        if not room or not visit.is_whole or (count is None and len(read) > _MOST_NUMBERED):
            return None
        if place not in read and not (count and self._rest):
            read.add(place)
            self._shuffled_bytes += visit.cost
            bounds = [range(count)] if count else _widened(self._bounds, place)
            if bounds != self._bounds:
                self._bounds, self._rest = bounds, None
        cost = self._shuffled_bytes // len(read)
        if self._rest is None:
            size = math.prod(each.stop - each.start for each in self._bounds)
            enough = max(size // 20, min(_SHUFFLED_MEMBERS, max(_FEWEST_SHUFFLED, size // 4)))
            if len(read) < enough or not (count or size <= min(_MOST_NUMBERED, room // cost)):
                return None
            if len(read) * (bdp + cost) < (size - len(read)) * cost:
                return None
            rest = itertools.product(*self._bounds)
            self._rest = (each for each in rest if each not in read and each not in self._proposed)
        places = itertools.islice(self._rest, _DEEPEST)
        shared = next(at for at, each in enumerate(self._bounds) if each.stop - each.start > 1)
        return Proposal(EPOCH, places, _WHOLE, room, cost, shared)


def _widened(bounds: list[range], place: Place) -> list[range]:
    old = bounds or [range(number, number) for number in place]
    pairs = zip(old, place, strict=True)
    return [range(min(each.start, number), max(each.stop, number + 1)) for each, number in pairs]


def _shape_of(visits: list[Visit], slack: int) -> Shape:
    """What two visits in a row both needed. While there is only one to go by, all of that."""
    if all(visit.is_whole for visit in visits):
        return _WHOLE
    spans: list[Span] = list(visits[0].spans) if len(visits) == 2 else []
    for older, newer in itertools.pairwise(visits):
        spans += _shared(newer.spans, older.spans, slack)
    columns = frozenset[int]().union(*(visit.columns for visit in visits))
    return Shape(tuple(merged(spans)), columns)
