"""What a loop over many objects wants next: which of them, and which parts."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from gcsblockfs._base.ranges import Span, limited, merged, total
from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._prediction.credit import Account
from gcsblockfs._prediction.events import Scale
from gcsblockfs._prediction.order import Order, Place, Run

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
# What a guess costs at least, in requests and memory.
LEAST_COST = 8 * KiB
_SHUFFLED_MEMBERS = 16
_SHUFFLED_SHARE = 0.05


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


class Visit:
    """What was read of one object in one go."""

    __slots__ = ("columns", "cost", "place", "run", "spans")

    def __init__(self, place: Place, run: Run) -> None:
        self.place = place
        self.run = run
        self.spans: list[Span] = []
        self.columns: frozenset[int] = frozenset()
        self.cost = 0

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
        self.spans = merged([*self.spans, (start, end)])[:_SPANS_PER_VISIT]
        if total(Shape(tuple(self.spans), self.columns).within(size, size)) >= _NEARLY_ALL * size:
            self.spans = [_ALL]


def _shared(newer: list[Span], older: list[Span], slack: int) -> Iterable[Span]:
    for (start, end), (first, last) in itertools.product(newer, older):
        yield max(start, first - slack), min(end, last + slack)


class Series:
    """The readers of one listing, or of the names that fit one template."""

    def __init__(self) -> None:
        self.account = Account("siblings")
        self.order = Order()
        self._visits: OrderedDict[Place, Visit] = OrderedDict()
        self._guessed: OrderedDict[Place, Shape] = OrderedDict()
        self._topped_up: tuple[Run, int, Shape] | None = None
        self._calls = 0
        self._shuffled: set[Place] | None = set()

    def visit(self, place: Place) -> Visit:
        if (visit := self._visits.get(place)) is None:
            visit = self._visits[place] = Visit(place, self.order.run_of(place))
            self._guessed.pop(place, None)
            if len(self._visits) > _OPEN_VISITS:
                self._visits.popitem(last=False)
        self._visits.move_to_end(place)
        return visit

    def next_places(self, visit: Visit, scale: Scale) -> tuple[list[Place], Shape, int]:
        """The places to guess now, what of each, and at most how many bytes."""
        run, recent = visit.run, [visit]
        for other in reversed(self._visits.values()):
            if other is not visit and other.cost and (other.run is run or run.length <= 3):
                recent.insert(0, other)
                if len(recent) == _VISITS_COMPARED:
                    break
        shape = _shape_of(recent, scale.unit)
        cost = max(LEAST_COST, *(each.cost for each in recent))
        most = max(scale.window // 4, LEAST_COST)
        depth = max(min(4 * (run.length - 1), 48), run.length // 3)
        depth = min(depth, _DEEPEST, max(1, scale.window // min(cost, most)))
        # Topping up in steps spares the reader's time.
        last, self._calls = self._topped_up, self._calls + 1
        if last and last[0] is run and last[2] == shape and self._calls - last[1] <= depth // 6:
            return [], shape, most
        self._topped_up = run, self._calls, shape
        ahead = run.ahead(visit.place, depth)
        return [place for place in ahead if self._guessed.get(place) != shape], shape, most

    def stop_of(self, visit: Visit, offset: int, scale: Scale) -> int | None:
        """Where the siblings' readers stopped, if they too read up to `offset` but not all."""
        others = (each for each in reversed(self._visits.values()) if each is not visit)
        stops = []
        for other in itertools.islice((each for each in others if each.cost), 2):
            stop = next((end for start, end in other.spans if start < offset <= end), _END)
            if stop > _END // 2 or other.cost > scale.window:
                return None
            stops.append(stop)
        return max(stops, default=None)

    def was_guessed(self, place: Place) -> bool:
        return place in self._guessed

    def note_guessed(self, place: Place, shape: Shape) -> None:
        self._guessed[place] = shape
        if len(self._guessed) > 4 * _DEEPEST:
            self._guessed.popitem(last=False)

    def is_shuffled(self, place: Place, visit: Visit, members: int) -> bool:
        """True once: when enough members were read whole, in no order, to call it an epoch."""
        if self._shuffled is None or not visit.is_whole or visit.run.length > 2:
            return False
        self._shuffled.add(place)
        if len(self._shuffled) < max(_SHUFFLED_MEMBERS, _SHUFFLED_SHARE * members):
            return False
        self._shuffled = None
        return True


def _shape_of(visits: list[Visit], slack: int) -> Shape:
    """What two visits in a row both needed. While there is only one to go by, all of that."""
    if all(visit.is_whole for visit in visits):
        return _WHOLE
    spans: list[Span] = list(visits[0].spans) if len(visits) == 2 else []
    for older, newer in itertools.pairwise(visits):
        spans += _shared(newer.spans, older.spans, slack)
    columns = frozenset[int]().union(*(visit.columns for visit in visits))
    return Shape(tuple(merged(spans)), columns)
