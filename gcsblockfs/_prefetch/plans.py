"""Objects fetched in a known order, as far ahead of their reader as the budget allows."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from gcsblockfs._base import locks
from gcsblockfs._base.ranges import Slice, Span, clamp, limited, merged, slice_span, total
from gcsblockfs._base.settings import KiB
from gcsblockfs._base.waiting import Latch
from gcsblockfs._base.workers import spawn
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.freshness import Trust
from gcsblockfs._objects.fetches import Prefetched
from gcsblockfs._objects.sizing import LARGEST_REQUEST, whole_units
from gcsblockfs._objects.stored import Stored, file_key
from gcsblockfs._prefetch.prefetcher import EXPLICIT, Prefetcher
from gcsblockfs._scheduler.jobs import Call, Job
from gcsblockfs._scheduler.scheduler import background
from gcsblockfs._sources.fetcher import ObjectVersion

_OBJECTS_AT_ONCE = 96
_LEAST_SIZE = 64 * KiB
# Unread blocks are older than those just read, so with more ahead the LRU would evict them.
_SHARE_OF_BUDGET = 3
# So many of the names ahead of the reader are confirmed, again whenever half have been read.
_CONFIRMED_AHEAD = 64

Item = tuple[Name, ObjectVersion | None]


class _Member:
    """One object of a plan, from its first request until the reader has passed it."""

    __slots__ = ("item", "needs", "position", "size")

    def __init__(self, position: int) -> None:
        self.position = position
        # What it is charged, and what it will be once there is room.
        self.size = self.needs = 0
        self.item: Item | None = None


class Plan:
    def __init__(
        self,
        prefetcher: Prefetcher,
        count: int,
        item: Callable[[int], Item | None],
        slices: Sequence[Slice],
        most_ahead: int,
    ) -> None:
        self._prefetcher = prefetcher
        self._versions = prefetcher.versions
        self._store = prefetcher.store
        self._sizing = prefetcher.sizing
        self.scope = prefetcher.versions.scope
        self._count = count
        self._item = item
        self._slices = slices
        self._most_ahead = most_ahead
        # Opens when nothing is under way, and nothing more may start until the reader moves.
        self.is_filled = Latch()
        # The lock guards the rest.
        self._next = self._passed = self._bytes_ahead = 0
        self._ahead: deque[_Member] = deque()
        self._running: set[_Member] = set()
        # Found to be too large for now, by position.
        self._put_off: dict[int, _Member] = {}
        # Until its size is known, an object counts as somewhat more than the largest so far.
        self._largest, self._likely_size = 0, LARGEST_REQUEST
        self._flushes = self._store.flushes
        self._is_pumping = False
        self._positions: dict[str, list[int]] = {}
        self._paths: Sequence[str] = ()
        self._confirm_at = 0

    def __contains__(self, path: str) -> bool:
        return path in self._positions

    def follow(self, paths: Sequence[str]) -> None:
        """Move on as these are read."""
        for position in reversed(range(len(paths))):
            self._positions.setdefault(paths[position], []).append(position)
        self._paths = paths
        self._prefetcher.state.plans.append(self)

    def note_read(self, path: str) -> None:
        """Move on past `path`."""
        if not (positions := self._positions.get(path)):
            return
        with locks.global_lock:
            # A name may come again in the plan, and a file is noted more than once.
            while positions and positions[-1] < self._passed - 1:
                positions.pop()
            if not positions or positions[-1] < self._passed:
                return
            self._passed = positions[-1] + 1
            self._next = max(self._next, self._passed)
            while self._ahead and self._ahead[0].position < self._passed:
                self._bytes_ahead -= self._ahead.popleft().size
        if self._passed == self._count:
            with contextlib.suppress(ValueError):
                self._prefetcher.state.plans.remove(self)
        self._confirm_ahead(path)
        self.start()

    def _confirm_ahead(self, path: str) -> None:
        """Renew the next names, whose answers may be too old for the reader to use."""
        if (passed := self._passed) >= self._confirm_at:
            versions = self._versions
            self._confirm_at = passed + _CONFIRMED_AHEAD // 2
            ahead = self._paths[passed : passed + _CONFIRMED_AHEAD]
            paths = [each for each in ahead if versions.last_seen(Name(each))]
            if (trust := versions.freshness.for_prefetch(path, self.scope)).ttl:
                self._prefetcher.resolve(paths, trust, is_charged=False)

    def start(self) -> None:
        """Start whatever may start now. It never waits."""
        with locks.global_lock:
            if self._is_pumping:
                return
            self._is_pumping = True
        try:
            for _ in range(2 * _OBJECTS_AT_ONCE):
                if (step := self._take_step()) is None:
                    break
                self._begin(step)
            else:  # steps end as fast as they begin, which could keep the caller here for long
                self._is_pumping = False
                spawn(self.start)
        except BaseException:
            self._is_pumping = False
            raise
        finally:
            self._prefetcher.scheduler.dispatch()

    def _take_step(self) -> _Member | None:
        with locks.global_lock:
            if self._flushes != self._store.flushes:
                self._next, self._put_off = self._count, {}
            for position in [at for at in self._put_off if at < self._passed]:
                del self._put_off[position]
            if self._put_off:
                step = self._put_off[min(self._put_off)]
                if self._fits_locked(step, step.needs) and self._has_turn_locked(step.needs):
                    self._running.add(self._put_off.pop(step.position))
                    return step
            elif self._next < self._count:
                step = _Member(self._next)
                size = min(self._likely_size, self._most_ahead)
                if self._fits_locked(step, size) and self._has_turn_locked(size):
                    self._next += 1
                    self._charge_locked(step, size)
                    self._ahead.append(step)
                    self._running.add(step)
                    return step
            self._is_pumping = False
            if not self._running:
                self.is_filled.open()
            return None

    def _fits_locked(self, step: _Member, size: int) -> bool:
        is_next = not self._ahead or step.position <= self._ahead[0].position
        return is_next or self._bytes_ahead - step.size + size <= self._most_ahead

    def _has_turn_locked(self, size: int) -> bool:
        in_flight = size + sum([step.size for step in self._running])
        has_room = len(self._running) < _OBJECTS_AT_ONCE and in_flight <= self._sizing.room
        return has_room or not self._running

    def _charge_locked(self, step: _Member, size: int) -> None:
        if step.position >= self._passed:
            self._bytes_ahead += size - step.size
        step.size = size

    def _begin(self, step: _Member) -> None:
        versions, item = self._versions, step.item or self._item(step.position)
        if item is None or item[1] is not None:
            self._fetch(step, item)
            return
        name = item[0]
        request = self._sizing.first_request(self._slices[0]) if self._slices else None
        if request is not None and request[1] is not None:  # no more than it was charged
            request = request[0], min(request[1], request[0] + max(step.size, _LEAST_SIZE))
        job: Job
        last = versions.last_seen(name)
        if request is None or (last and self._store.holds(file_key(self.scope, name.path, last))):
            trust = versions.freshness.lasting(name.path)
            job = self._prefetcher.start(partial(self._prefetcher.look_up, name, trust), name.path)
        else:
            job = self._prefetcher.first_fetches.queue(name, request, Prefetched(EXPLICIT))
        job.watch(lambda: self._fetch(step, (name, versions.last_seen(name))))

    def _fetch(self, step: _Member, item: Item | None) -> None:
        spans: list[Span] = []
        jobs: set[Job] = set()
        stored = item and item[1] and self._prefetcher.locate(item[0].path, item[1])
        if stored and self._flushes == self._store.flushes:
            spans = self._spans(stored)
        with locks.global_lock:
            self._largest = max(self._largest, size := total(spans))
            self._likely_size = clamp(2 * self._largest, _LEAST_SIZE, LARGEST_REQUEST)
            if self._fits_locked(step, size):
                self._charge_locked(step, size)
            else:
                step.item, step.needs, spans = item, size, []
        if stored and spans:
            self._prefetcher.fetch(stored, spans, EXPLICIT)
            blocks = (block for span in spans for block in stored.store.find(stored.file, *span)[0])
            jobs = {job for block in blocks if (job := block.fetch) is not None}
        is_put_off = bool(size) and not spans
        finished = itertools.count()

        def note_finished() -> None:
            if next(finished) == len(jobs):
                with locks.global_lock:
                    self._running.discard(step)
                    if is_put_off:
                        self._put_off[step.position] = step
                self.start()

        for job in jobs:
            job.watch(note_finished)
        note_finished()

    def _spans(self, stored: Stored) -> list[Span]:
        # Offsets into inflated content say nothing of where the stored bytes lie.
        slices = [(None, None)] if self._versions.inflates(stored.version) else self._slices
        spans = merged(slice_span(*each, stored.size) for each in slices)
        unit = self._sizing.unit(stored.scheduler.link.bdp, max(1, len(spans)))
        rounded = ((start, min(end, stored.size)) for start, end in whole_units(spans, unit))
        return limited(rounded, min(self._most_ahead, stored.store.max_bytes // 2))


def prefetch_many(
    prefetcher: Prefetcher, names: Sequence[Name], slices: Sequence[Slice], wait: bool, trust: Trust
) -> None:

    def item(position: int) -> Item:
        return names[position], prefetcher.known(names[position], trust)

    most = prefetcher.store.max_bytes // (2 if len(names) == 1 else _SHARE_OF_BUDGET)
    plan = Plan(prefetcher, len(names), item, slices, most)
    if len(names) > 1:
        plan.follow([name.path for name in names])
    _run(prefetcher, plan, wait)


def prefetch_one(
    prefetcher: Prefetcher,
    name: Name | None,
    expand: Callable[[], list[Name]],
    slices: Sequence[Slice],
    wait: bool,
    trust: Trust,
) -> None:
    """An object if there is one of that name, and otherwise what `expand` finds."""

    def look_up() -> None:
        try:
            version = name and (
                prefetcher.versions.get(name, trust) if wait else prefetcher.look_up(name, trust)[1]
            )
        except FileNotFoundError:
            version = None
        if name is None or version is None:
            prefetch_many(prefetcher, expand(), slices, wait, trust)
            return
        most = prefetcher.store.max_bytes // 2
        _run(prefetcher, Plan(prefetcher, 1, lambda _: (name, version), slices, most), wait)

    if wait or (name is not None and prefetcher.known(name, trust)):
        look_up()
    elif not prefetcher.scheduler.is_reentrant():
        background.submit(Call(look_up, False, name.path if name else ""))


def _run(prefetcher: Prefetcher, plan: Plan, wait: bool) -> None:
    if prefetcher.store.is_enabled and not prefetcher.scheduler.is_reentrant():
        plan.start()
        if wait:
            plan.is_filled.wait()
