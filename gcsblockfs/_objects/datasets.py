"""Guesses across objects: the next members of a listing, or the next names of a counter.

A guess raises nothing. It only brings blocks, which belong to one generation, and answers that the
catalog dates like any other, so it cannot make a read stale.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from functools import partial

from gcsblockfs._base.bookkeeping import books
from gcsblockfs._base.ranges import Span, limited
from gcsblockfs._base.status import StatusError
from gcsblockfs._catalog.versions import Members, Name
from gcsblockfs._objects.access import Access, is_cold
from gcsblockfs._objects.guessing import layout_of, place_guesses
from gcsblockfs._objects.plans import Plan
from gcsblockfs._objects.stored import Stored
from gcsblockfs._prediction.events import Scale
from gcsblockfs._prediction.order import Place, Template
from gcsblockfs._prediction.siblings import LEAST_COST, Series, Shape, Visit
from gcsblockfs._prediction.sizing import EDGE_BYTES
from gcsblockfs._scheduler.jobs import Call
from gcsblockfs._sources.fetcher import ObjectVersion

# A reader with this many requests of its own under way is limited by something other than latency.
_WIDE_READER = 48
# The share of the budget that a shuffled set may take. The rest absorbs what else is read.
_SHUFFLED_SHARE = 0.9
# Columns take two requests in a row. Below this share of a trip, the whole file is quicker.
_WHOLE_SHARE = 8


def note(stored: Stored, spans: list[Span], columns: Iterable[int], is_in_bulk: bool) -> None:
    """An object was opened, or these parts or Parquet columns of it were needed."""
    access = stored.access
    for plan in access.cache.plans.copy() if access.cache.plans else ():
        if not plan(access.scope, stored.path):
            with contextlib.suppress(ValueError):
                access.cache.plans.remove(plan)
    if is_in_bulk or not access.may_guess_objects or is_cold(stored.version):
        return
    # With no metadata trusted, a small object costs its round trip whatever was guessed.
    if not access.versions.ttl and stored.size <= EDGE_BYTES:
        return
    sighting = _Sighting(stored, spans, frozenset(columns))
    listed = access.versions.siblings(stored.path)
    if not (listed and sighting.follow_listing(*listed)):
        sighting.follow_counter(least_run=3 if listed else 2)


class _Sighting:
    def __init__(self, stored: Stored, spans: list[Span], columns: frozenset[int]) -> None:
        self._stored = stored
        self._access = stored.access
        self._lessons = stored.access.cache.lessons
        self._spans = spans
        self._columns = columns
        self._scale = stored.access.scale(stored.version)

    def _visit_locked(self, series: Series, place: Place) -> Visit:
        visit = series.visit(place)
        for span in self._spans:
            visit.add(*span, self._stored.size, self._scale.unit)
        visit.columns |= self._columns
        return visit

    def _next_locked(self, series: Series, visit: Visit) -> tuple[list[Place], _Guesser]:
        places, shape, most = series.next_places(visit, self._scale)
        if places and self._access.scheduler.demands_running() >= _WIDE_READER:
            places = []
        return places, _Guesser(self._access, series, shape, most, self._scale)

    def follow_listing(self, members: Members, index: int) -> bool:
        """Whether the listing explains the reader's order."""
        access, lessons = self._access, self._lessons
        with books.lock, lessons:
            if (series := lessons.listed.get(members)) is None:
                series = lessons.listed[members] = Series()
            visit = self._visit_locked(series, (index,))
            is_shuffled = series.is_shuffled((index,), visit, len(members))
            if visit.run.length > 1:
                places, guesser = self._next_locked(series, visit)
        if is_shuffled:
            self._fetch_epoch(members)
        if visit.run.length == 1:
            return False
        expired = []
        for place in places:
            if place[0] >= len(members) or not guesser.take(place):
                break
            name = Name(members.path(place[0]))
            if (version := access.known(name)) is None:
                expired.append(name.path)
            guesser.guess(name.path, version or members.version(place[0]))
        if expired:
            access.scheduler.submit(Call(partial(access.versions.renew, expired), is_demand=False))
        access.scheduler.dispatch()
        return visit.run.length > 2

    def _fetch_epoch(self, members: Members) -> None:
        access = self._access
        # Each of many workers would download everything, unless they share what they fetch.
        is_ours = members.pid == os.getpid() or access.has_cache_dir
        fits = members.total_bytes <= _SHUFFLED_SHARE * access.store.max_bytes
        if is_ours and fits and not access.is_thrifty:
            Plan.of_epoch(access, members).start()

    def follow_counter(self, least_run: int) -> None:
        access, lessons = self._access, self._lessons
        if (parts := Template.split(self._stored.path)) is None:
            return
        key = access.scope, parts[0]
        with books.lock, lessons:
            if (known := lessons.counted.get(key)) is None:
                known = lessons.counted[key] = Template(*parts), Series()
            template, series = known
            visit = self._visit_locked(series, template.note(parts[1]))
            if visit.run.length < least_run:
                return
            places, guesser = self._next_locked(series, visit)
        for place in places:
            if not guesser.take(place):
                break
            name = Name(template.name(place))
            if (version := access.known(name)) is not None:
                guesser.guess(name.path, version)
            else:
                series.account.pay(LEAST_COST)
                with books.lock:
                    access.scheduler.add_locked(Call(partial(guesser.look_up, name), False))
        access.scheduler.dispatch()


class _Guesser:
    """Guesses one shape of other objects, out of their series' credit."""

    def __init__(
        self, access: Access, series: Series, shape: Shape, most: int, scale: Scale
    ) -> None:
        self._access = access
        self._series = series
        self._shape = shape
        self._most = most
        self._scale = scale

    def take(self, place: Place) -> bool:
        with books.lock, self._access.cache.lessons:
            if self._series.account.credit(self._scale) < LEAST_COST:
                return False
            self._series.note_guessed(place, self._shape)
            return True

    def look_up(self, name: Name) -> None:
        """Metadata comes first, since only it shows whether the object is cheap to read."""
        access = self._access
        with contextlib.suppress(StatusError):
            if not access.is_being_opened(name):
                version = access.versions.get(name)
                if not access.is_being_opened(name):
                    self.guess(name.path, version)
            self._series.account.pay(-LEAST_COST)

    def guess(self, path: str, version: ObjectVersion) -> None:
        if is_cold(version) or version.is_growing:
            return
        stored, shape = Stored(self._access, path, version), self._shape
        spans = shape.within(stored.size, self._most)
        is_small = stored.size <= self._scale.trip // _WHOLE_SHARE
        if shape.columns and is_small and not self._access.is_thrifty:
            spans = [(0, stored.size)]
        if self._access.has_cache_dir:
            spans = stored.rounded(spans, self._scale.unit)
        jobs = place_guesses(stored, spans, self._series.account, self._scale)
        if shape.columns and spans != [(0, stored.size)]:
            columns = Call(partial(self._guess_columns, stored), is_demand=False)
            start = partial(self._access.scheduler.submit, columns)
            jobs[-1].watch(start) if jobs else start()

    def _guess_columns(self, stored: Stored) -> None:
        if (layout := layout_of(stored, stored.history(), 0)) is not None:
            chunks = limited(layout.chunks(range(layout.groups), self._shape.columns), self._most)
            spans = stored.rounded(chunks, self._scale.unit)
            place_guesses(stored, spans, self._series.account, self._scale)
