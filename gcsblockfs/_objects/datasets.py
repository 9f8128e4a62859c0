"""Guesses across objects: the next members of a listing, or the next names of a counter.

A guess raises nothing. It only brings blocks, which belong to one generation, and answers that the
catalog dates like any other, so it cannot make a read stale.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from gcsblockfs._base.bookkeeping import books
from gcsblockfs._base.ranges import Span, limited, merged
from gcsblockfs._catalog.freshness import Trust
from gcsblockfs._catalog.versions import Members, Name
from gcsblockfs._objects.access import Access, is_cold
from gcsblockfs._objects.guessing import layout_of, place_guesses
from gcsblockfs._objects.plans import Plan
from gcsblockfs._objects.scans import is_being_scanned
from gcsblockfs._objects.stored import Stored
from gcsblockfs._prediction.events import Scale
from gcsblockfs._prediction.order import Place, Template
from gcsblockfs._prediction.siblings import LEAST_COST, Series, Shape, Visit
from gcsblockfs._prediction.sizing import EDGE_BYTES
from gcsblockfs._scheduler.jobs import Call
from gcsblockfs._sources.fetcher import ObjectVersion

# With this many calls waiting at once, a reader is limited by something other than latency.
_WIDE_READER = 48
_MEMORY_IN_READS = 300
# The share of the budget that a shuffled set may take. The rest absorbs what else is read.
_SHUFFLED_SHARE = 0.9
# Columns take two requests in a row. Below this share of a trip, the whole file is quicker.
_WHOLE_SHARE = 8
# A listing has the price of this many lookups. It replaces them once a run is this long.
_NAMES_WORTH_A_LISTING = 12


class Seen(NamedTuple):
    series: Series
    visit: Visit


def note(
    stored: Stored, spans: list[Span], columns: Iterable[int], is_in_bulk: bool
) -> Seen | None:
    """An object was opened, or these parts or Parquet columns of it were needed."""
    access, cache = stored.access, stored.access.cache
    for plan in cache.plans.copy() if cache.plans else ():
        if not plan.note_read(access.scope, stored.path):
            with contextlib.suppress(ValueError):
                cache.plans.remove(plan)
    if is_in_bulk or not access.may_guess_objects or is_cold(stored.version):
        return None
    # Guessing costs the reader CPU time, and gains nothing if all is cached or it never waits.
    cache.reads_since_request += 1
    cache.reads_since_wide = (
        0 if access.scheduler.waiting >= _WIDE_READER else cache.reads_since_wide + 1
    )
    if cache.reads_since_request > _MEMORY_IN_READS or cache.reads_since_wide < _MEMORY_IN_READS:
        return None
    # With no metadata trusted, a small object costs its round trip whatever was guessed.
    trust = access.versions.freshness.for_prefetch(stored.path, access.scope)
    if not trust.ttl and stored.size <= EDGE_BYTES:
        return None
    listed = access.versions.siblings(stored.path)
    sighting = _Sighting(stored, spans, frozenset(columns), trust)
    if listed is None:
        return sighting.follow_counter(is_listed=False)
    seen = sighting.follow_listing(*listed)
    if seen.visit.run.length <= 2:  # numbers without leading zeros are listed out of their order
        sighting.follow_counter(is_listed=True)
    return seen


def extend(stored: Stored, seen: Seen, spans: list[Span]) -> None:
    """More of an object was needed, which says nothing new about the next ones."""
    access = stored.access
    unit = access.scale(stored.version).unit
    with books.lock, access.cache.lessons:
        for span in spans:
            seen.visit.add(*span, stored.size, unit)


class _Sighting:
    def __init__(
        self, stored: Stored, spans: list[Span], columns: frozenset[int], trust: Trust
    ) -> None:
        self._trust = trust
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
        if self._columns:
            visit.columns |= self._columns
            visit.cost = max(visit.cost, LEAST_COST)
        return visit

    def _next_locked(self, series: Series, visit: Visit) -> tuple[list[Place], _Guesser]:
        places, shape, most = series.next_places(visit, self._scale)
        return places, _Guesser(self._access, series, shape, most, self._scale, self._trust)

    def follow_listing(self, members: Members, index: int) -> Seen:
        access, lessons = self._access, self._lessons
        with books.lock, lessons:
            if (series := lessons.listed.get(members)) is None:
                series = lessons.listed[members] = Series()
            visit = self._visit_locked(series, (index,))
            is_shuffled = series.is_shuffled((index,), visit, len(members))
            if is_in_order := visit.run.length >= series.order.least_length:
                places, guesser = self._next_locked(series, visit)
        if is_shuffled:
            self._fetch_epoch(members)
        if not is_in_order:
            return Seen(series, visit)
        expired = []
        for place in places:
            if place[0] >= len(members) or not guesser.take(place):
                break
            name = Name(members.path(place[0]))
            if (version := access.known(name, self._trust)) is None:
                expired.append(name.path)
            guesser.guess(name.path, version or members.version(place[0]))
        if expired:
            renew = partial(access.versions.renew, expired, self._trust)
            access.scheduler.submit(Call(renew, False, expired[0]))
        access.scheduler.dispatch()
        return Seen(series, visit)

    def _fetch_epoch(self, members: Members) -> None:
        access = self._access
        # Each of many workers would download everything, unless they share what they fetch.
        is_ours = members.pid == os.getpid() or access.has_cache_dir
        fits = members.total_bytes <= _SHUFFLED_SHARE * access.store.max_bytes
        totals = access.store.counters.totals()
        # What the host already holds is as quick to read on demand, and each worker wants a share.
        is_on_host = totals["cache_dir_bytes_read"] > totals["bytes_fetched"]
        if is_ours and fits and not is_on_host and not access.is_thrifty:
            Plan.of_epoch(access, members).start()

    def follow_counter(self, is_listed: bool) -> Seen | None:
        access, lessons = self._access, self._lessons
        if (parts := Template.split(self._stored.path)) is None:
            return None
        key = access.scope, parts[0]
        with books.lock, lessons:
            if (known := lessons.counted.get(key)) is None:
                known = lessons.counted[key] = Template(*parts), Series()
            template, series = known
            visit = self._visit_locked(series, template.note(parts[1]))
            if visit.run.length < series.order.least_length + is_listed:
                return Seen(series, visit)
            places, guesser = self._next_locked(series, visit)
            is_long = places and visit.run.length >= _NAMES_WORTH_A_LISTING
            shared = visit.run.shared_numbers(_NAMES_WORTH_A_LISTING) if is_long else None
        unknown: dict[str | None, list[str]] = {}
        for place in places:
            name = Name(template.name(place))
            if (version := access.known(name, self._trust)) is None and series.was_guessed(place):
                continue  # it is being looked up, or does not exist
            if not guesser.take(place):
                break
            if version is not None:
                guesser.guess(name.path, version)
            elif not is_listed or access.versions.last_seen(name):
                prefix = None if shared is None else template.name(place[:shared])
                unknown.setdefault(prefix, []).append(name.path)
        for prefix, paths in unknown.items():
            guesser.look_up(prefix, paths)
        access.scheduler.dispatch()
        return Seen(series, visit)


class _Guesser:
    """Guesses one shape of other objects, out of their series' credit."""

    def __init__(
        self, access: Access, series: Series, shape: Shape, most: int, scale: Scale, trust: Trust
    ) -> None:
        self._trust = trust
        self._access = access
        self._series = series
        self._shape = shape
        self._most = most
        self._scale = scale

    def take(self, place: Place) -> bool:
        with books.lock, self._access.cache.lessons:
            if min(self._series.account.credit(self._scale), self._access.allowance()) < LEAST_COST:
                return False
            self._series.note_guessed(place, self._shape)
            return True

    def look_up(self, prefix: str | None, paths: list[str]) -> None:
        """Metadata comes first, since only it shows whether an object is cheap to read.

        Names that turn out not to exist keep what they cost.
        """
        self._series.account.pay(LEAST_COST * len(paths))
        if prefix is None:
            for path in paths:
                self._access.scheduler.submit(Call(partial(self._stat, path), False, path))
        else:
            self._access.scheduler.submit(Call(partial(self._list, prefix, paths), False, prefix))

    def _list(self, prefix: str, paths: list[str]) -> None:
        access = self._access
        doubtful = set(access.versions.survey(prefix, paths, self._trust))
        for path in paths:
            if path in doubtful:
                access.scheduler.submit(Call(partial(self._stat, path), False, path))
            elif (version := access.versions.last_seen(Name(path))) is not None:
                self._found(path, version)

    def _stat(self, path: str) -> None:
        if self._access.is_being_opened(Name(path)):
            self._series.account.pay(-LEAST_COST)
        elif version := self._access.look_up(Name(path), self._trust, is_unasked=True):
            self._found(path, version)

    def _found(self, path: str, version: ObjectVersion) -> None:
        self._series.account.pay(-LEAST_COST)
        self.guess(path, version)

    def guess(self, path: str, version: ObjectVersion) -> None:
        if is_cold(version) or version.is_growing or self._access.is_being_opened(Name(path)):
            return
        stored, shape = Stored(self._access, path, version), self._shape
        if is_being_scanned(stored):
            return  # its reader may be far beyond what would be guessed
        spans = shape.within(stored.size, self._most)
        is_small = stored.size <= self._scale.trip // _WHOLE_SHARE
        if shape.columns and is_small and not self._access.is_thrifty:
            spans = [(0, stored.size)]
        # A rounded tail would grow with each sibling, since each has its blocks elsewhere.
        is_tail = bool(spans) and spans[-1][1] == stored.size and not self._access.has_cache_dir
        rounded = stored.rounded(spans[:-1] if is_tail else spans, self._scale.unit)
        spans = merged([*rounded, spans[-1]] if is_tail else rounded)
        jobs = place_guesses(stored, spans, self._series.account, self._scale)
        if shape.columns and spans != [(0, stored.size)]:
            columns = Call(partial(self._guess_columns, stored), False, path)
            start = partial(self._access.scheduler.submit, columns)
            jobs[-1].watch(start) if jobs else start()

    def _guess_columns(self, stored: Stored) -> None:
        if (layout := layout_of(stored, stored.history(), 0)) is not None:
            chunks = limited(layout.chunks(range(layout.groups), self._shape.columns), self._most)
            spans = stored.rounded(chunks, self._scale.unit)
            place_guesses(stored, spans, self._series.account, self._scale)
