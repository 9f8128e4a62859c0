"""Between a program's visits to names and the predictors of the next names.

What a loop does to one name, it is likely to do to the next: look it up, list it, or read the same
parts of it. The next name may be the next in a listing, the same name in the next folder, or the
next value of a counter.
"""

from __future__ import annotations

import bisect
import math
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from gcsblockfs._base import locks
from gcsblockfs._base.ranges import Span, clamp, limited, merged
from gcsblockfs._base.settings import MiB
from gcsblockfs._cache.account import LEAST_CHARGE, PAGE_CHARGE
from gcsblockfs._catalog.answers import Listed, Name
from gcsblockfs._catalog.freshness import Trust, is_bulk_step
from gcsblockfs._catalog.loops import LoopMembers, unconfirmed_reads
from gcsblockfs._gcs.listing import Listing, Members
from gcsblockfs._gcs.pages import Query
from gcsblockfs._objects.sizing import EDGE_BYTES, is_cold, whole_units
from gcsblockfs._objects.stored import Stored
from gcsblockfs._prefetch.predictors.events import Scale
from gcsblockfs._prefetch.predictors.names import Neighbours, Subfolders
from gcsblockfs._prefetch.predictors.openings import extension
from gcsblockfs._prefetch.predictors.order import Numbered, Place, Template
from gcsblockfs._prefetch.predictors.siblings import EPOCH, Proposal, Series, Visit
from gcsblockfs._prefetch.prefetcher import Prefetcher
from gcsblockfs._prefetch.replay.recording import OBJECT, Subject
from gcsblockfs._prefetch.replay.replay import RecordedReads, subject_of
from gcsblockfs._prefetch.shown import SAME_WORK_SECONDS
from gcsblockfs._prefetch.state import PredictorState
from gcsblockfs._sources.fetcher import ObjectVersion
from gcsblockfs._sources.paths import folders_above

# With this many calls waiting at once, a reader is limited by something other than latency.
_WIDE_READER = 48
_MEMORY_IN_CALLS = 300
# The share of the budget that a shuffled set may take. The rest absorbs what else is read.
_SHUFFLED_SHARE = 0.9
# Up to this length, a run in a listing may be a part of another order.
_SHORT_RUN = 3
# With less of the allowance left, the next object has to wait until more has been earned.
_USEFUL_PART = 2 * MiB
_FOLDER_LEVELS = 4


class Observation(NamedTuple):
    series: Series
    visit: Visit


class _Use(NamedTuple):
    """What one call did with a name. A lookup and a listing have no version and no spans."""

    path: str
    version: ObjectVersion | None = None
    spans: Iterable[Span] = ()
    columns: frozenset[int] = frozenset()


class _Names(NamedTuple):
    """A set of names in its order, and the place of the one that is being visited."""

    series: Series
    place: Place
    path_at: Callable[[Place], str | None]
    # If they were listed, or else if they are numbered.
    members: Members | None = None
    template: Template | None = None


class Visits:
    def __init__(self, prefetcher: Prefetcher) -> None:
        self.prefetcher = prefetcher
        self._state = prefetcher.state
        self._sizing = prefetcher.sizing
        self._scheduler = prefetcher.scheduler
        self._versions = versions = prefetcher.versions
        self._scope = versions.scope
        self._metadata = versions.metadata
        # Only in GCS can a precondition guard a later write over what was read unasked.
        self._may_trust_replay = bool(versions.api) and versions.freshness.ttl is None
        if versions.api is not None:
            may_predict = self._sizing.may_prefetch_objects
            versions.freshness.members_with = partial(
                _loop_members, self._state, self._scope, may_predict
            )

    def trust_for(self, name: Name) -> Trust:
        """Which answers a call about this one name may use."""
        trust, replay = self._versions.trust_for(name), self._state.replay
        if (
            replay is None
            or not self._may_trust_replay
            or name.generation
            or name.path in unconfirmed_reads.open_writers
        ):
            return trust
        return replay.trust(self._subject(name), trust)

    def _subject(self, name: Name) -> Subject:
        version = self._versions.last_seen(name)
        return Subject(OBJECT, name.path, version.generation if version else "")

    # What calls report

    def note_answer(self, name: Name) -> None:
        """Note that a call has learned what a name is."""
        self._refund(name)
        if self._state.replay is not None and name.generation is None:
            self._state.replay.note(self.prefetcher, self._subject(name))

    def _refund(self, name: Name) -> None:
        """Credit the latest answer about a name, which is the one that has just served a call."""
        if self._state.unused.weight and (entry := self._metadata.latest(self._scope, name)):
            self.prefetcher.note_use(entry.asked_at)

    def note_query(self, query: Query, trust: Trust) -> Trust:
        """A call that changes nothing is about to list. Returns which answers it may use."""
        if (replay := self._state.replay) is None or is_bulk_step():
            return trust
        replay.note(self.prefetcher, subject := subject_of(query))
        return replay.trust(subject, trust) if self._may_trust_replay else trust

    def note_listed(self, query: Query, listing: Listing) -> None:
        """Note that a call has been given a listing."""
        if self._versions.api is not None:  # a fetcher's objects need not be those that are listed
            self._state.shown.add(self._scope, self._versions.now(), listing.members(), False)
            if (listed := self._metadata.listed(self._scope, query)) and listed.listing is listing:
                self.prefetcher.note_use(listed.asked_at)

    def note_matches(self, paths: list[str]) -> None:
        """Note that a call has chosen these files by a pattern."""
        if self._versions.api is not None:
            self._state.shown.add_matches(self._versions, paths)

    def note_request(self, path: str, is_lookup: bool) -> None:
        """Note that a call about one name has to ask, and list its neighbours if that pays."""
        self._state.calls_since_request = 0
        if self._state.replay is not None:
            self._state.replay.note_name(self.prefetcher, path)
        asked, freshness = self._state.asked, self._versions.freshness
        if self._versions.api is None or freshness.ttl == 0 or not self._is_worth_predicting():
            return
        if self._state.shown.siblings(self._scope, path) is not None:
            return
        now = self._versions.now()
        for listed in self._metadata.listings_above(self._scope, path):
            if listed.covers(path) and now.time - listed.asked_at.time < SAME_WORK_SECONDS:
                return
        run, neighbours = asked.observe(path, is_lookup, now), asked.neighbours
        if (
            run
            and neighbours
            and not self._metadata.has_changed_under(asked.began, neighbours.prefix)
        ):
            self._metadata.loops.begin(self._scope, neighbours, now, run)
            trust = freshness.for_prefetch(path, self._scope)
            start = path if run == sorted(run) else None
            self.prefetcher.start(partial(self._survey, neighbours, start, trust), path)

    def note_lookup(self, name: Name, trust: Trust) -> None:
        """Note that a call is about to ask what a name is."""
        if name.generation is None and self._sizing.may_prefetch_objects:
            if self.prefetcher.known(name, trust) is None:
                self.note_request(name.path, is_lookup=True)
            elif name.path in (self._state.asked.neighbours or ()):
                self._state.asked.note_answer()
            self._observe(_Use(name.path))

    def note_listing(self, prefix: str) -> None:
        """Note that a call is about to list one level."""
        self._state.calls_since_request = 0
        self._observe(_Use(prefix))

    def note_read(
        self, stored: Stored, spans: list[Span], columns: Iterable[int], is_in_bulk: bool
    ) -> Observation | None:
        """An object was opened, or these parts or Parquet columns of it were needed."""
        for plan in self._state.plans.copy() if self._state.plans else ():
            if plan.scope == self._scope:
                plan.note_read(stored.path)
        if is_in_bulk or is_cold(stored.version):
            return None
        self._refund(Name(stored.path))
        return self._observe(_Use(stored.path, stored.version, spans, frozenset(columns)))

    def note_whole(self, stored: Stored, wanted: list[Span], is_in_bulk: bool) -> None:
        """Note that all of an object is being fetched for one call, which wants these spans."""
        self._state.recently_read.append(stored.file)
        self.note_read(stored, [(0, stored.size)], (), is_in_bulk)
        if not is_in_bulk and (replay := self._state.replay) is not None:
            recorded = RecordedReads(replay, self.prefetcher, stored, is_file=False)
            for span in merged(wanted):
                recorded.note(*span)

    def extend(self, stored: Stored, seen: Observation, spans: list[Span]) -> None:
        """More of an object was needed, which says nothing new about the next ones."""
        unit = self.prefetcher.scale(stored.version).unit
        with locks.global_lock, self._state:
            for span in spans:
                seen.visit.add(*span, stored.size, unit)

    def _is_worth_predicting(self) -> bool:
        """Predicting costs CPU time, and gains nothing if all is cached or nobody waits."""
        state = self._state
        if self._scheduler.waiting >= _WIDE_READER:
            state.calls_since_wide = 0
        if (
            state.calls_since_request > _MEMORY_IN_CALLS
            or state.calls_since_wide < _MEMORY_IN_CALLS
        ):
            return False
        if state.is_replaying:
            return False
        return self._sizing.may_prefetch_objects and not (
            is_bulk_step() or self._scheduler.is_reentrant()
        )

    # The orders that a name may be a part of

    def _observe(self, call: _Use) -> Observation | None:
        state, path = self._state, call.path
        state.calls_since_request += 1
        state.calls_since_wide += 1
        if not self._is_worth_predicting():
            return None
        trust = self._versions.freshness.for_prefetch(path, self._scope)
        if trust.loop is not None and trust.loop.visits < 2:  # its visits may be too far apart
            trust = trust.without_loop()
        first = None
        for names in self._orders(path):
            seen = self._follow(names, call, trust, is_second=first is not None)
            if seen.visit.run.length > _SHORT_RUN:
                return seen
            first = first or seen
        return first

    def _orders(self, path: str) -> Iterator[_Names]:
        """The likeliest first."""
        state, scope = self._state, self._scope
        if (listed := state.shown.siblings(scope, path)) is not None:
            members, index = listed
            with locks.global_lock, state:
                series = state.listed.get(members) or state.listed.setdefault(members, Series())
            yield _Names(series, (index,), partial(_member_at, members, path), members)
        # Numbers without leading zeros are listed out of their order.
        if not path.endswith("/") and (parts := Template.split(path)) is not None:
            with locks.global_lock, state:
                if (numbered := state.numbered.get(key := (scope, parts[0]))) is None:
                    numbered = state.numbered[key] = Template(*parts), Series()
                template, series = numbered
                place = template.note(parts[1])
            yield _Names(series, place, template.name, template=template)
        for parent in _parents(path) if self._metadata.has_listings else ():
            if (level := self._level(parent)) is None or len(level.listing.prefixes) < 2:
                continue
            subfolders = state.subfolders.get((scope, parent)) or Subfolders(parent)
            folders, (subfolder, relative) = level.listing.prefixes, subfolders.split(path)
            index = bisect.bisect_left(folders, f"{subfolder}/")
            if folders[index : index + 1] == [f"{subfolder}/"]:
                state.subfolders.put((scope, parent), subfolders)
                path_at = partial(_in_subfolder_at, folders, relative)
                yield _Names(subfolders.series(path), (index,), path_at)

    def _level(self, prefix: str) -> Listed | None:
        return self._metadata.listed(self._scope, Query(prefix, flat=False))

    def _survey(self, neighbours: Neighbours, start: str | None, trust: Trust) -> None:
        """List names that are being asked for one by one, and follow them as if the caller had."""
        listed = self.prefetcher.survey(neighbours.prefix, None, trust)
        if start is not None and not (listed and listed.covers(start)):
            listed = self.prefetcher.survey(neighbours.prefix, start, trust)
        if listed is not None:
            paths = listed.listing.paths
            rows = [row for row, path in enumerate(paths) if path in neighbours and path[-1] != "/"]
            members = Members.of(listed.listing, rows)
            self._state.shown.add(self._scope, listed.asked_at, members, is_choice=False)

    # From a visit to proposals

    def _follow(self, names: _Names, call: _Use, trust: Trust, is_second: bool) -> Observation:
        series, scale = names.series, self.prefetcher.scale(call.version)
        size = call.version.size if call.version else 0
        # With no answer trusted, a small object costs its round trip whatever was prefetched.
        is_useful = bool(trust.ttl) or size > EDGE_BYTES
        with locks.global_lock, self._state:
            visit = series.visit(names.place)
            for span in call.spans:
                visit.add(*span, size, scale.unit)
            visit.columns |= call.columns
            # Neighbours in a listing often have neighbouring numbers too.
            least = series.order.least_length + (is_second and names.template is not None)
            proposal = series.in_order(visit, scale, least) if is_useful else None
            if is_useful and proposal is None and not (is_second and names.template is None):
                count = len(names.members) if names.members else None
                # Small objects show no bandwidth, so then the link is taken to be fast enough.
                bdp = scale.bdp if self._scheduler.link.has_bandwidth else math.inf
                proposal = series.shuffled(visit, count, self._room_for_epoch(names), bdp)
        if proposal is not None:
            self._propose(names, proposal, trust, scale, is_second)
        return Observation(series, visit)

    def _room_for_epoch(self, names: _Names) -> int:
        """How large a set may be, to be fetched whole for a reader that takes it in no order."""
        sizing, store, members = self._sizing, self.prefetcher.store, names.members
        # Each of many workers would download everything, unless they share what they fetch.
        is_worker = self._state.is_inherited if members is None else members.pid != os.getpid()
        is_one_of_many = is_worker or os.environ.get("WORLD_SIZE", "1").strip() not in ("", "1")
        if sizing.is_thrifty or (is_one_of_many and not sizing.has_cache_dir):
            return 0
        if sizing.has_cache_dir:  # what it already holds is as quick to read on demand
            totals = store.counters.totals()
            if totals["cache_dir_bytes_read"] > totals["bytes_fetched"]:
                return 0
        room = int(_SHUFFLED_SHARE * store.max_bytes)
        return room if members is None or members.total_bytes <= room else 0

    def _propose(
        self, names: _Names, proposal: Proposal, trust: Trust, scale: Scale, is_second: bool
    ) -> None:
        prefetcher, versions, series = self.prefetcher, self._versions, names.series
        promised = 0
        if proposal.predictor == EPOCH:
            # Nobody can say which member is needed soon, so only the account limits it. It takes
            # whole members, and leaves enough for the one that is opened next.
            scale, promised = (
                scale._replace(bdp=proposal.most, room=proposal.most),
                2 * proposal.cost,
            )
        on_version = partial(self._fetch, proposal, scale)
        template, shared = names.template, proposal.shared_numbers
        unknown: dict[str | None, list[str]] = {}
        places = iter(proposal.places)
        least = clamp(proposal.cost, LEAST_CHARGE, _USEFUL_PART)
        if not proposal.shape.spans:  # it may be a folder
            least = max(least, PAGE_CHARGE)
        while prefetcher.allowance(proposal.predictor, scale) - promised >= least:
            with locks.global_lock, self._state:
                if (place := next(places, None)) is None:
                    break
                is_repeat = series.note_proposed(place, proposal.shape)
            if (path := names.path_at(place)) is None:
                continue
            if path.endswith("/") or (not proposal.shape.spans and self._is_folder(path)):
                # The listing of its parent says what a folder is.
                folder = path if path.endswith("/") else _parents(path)[0]
                if not prefetcher.list_ahead(Query(folder, flat=False), trust):
                    break
                continue
            version = self.prefetcher.known(Name(path), trust)
            if seen := version or versions.last_seen(Name(path)):
                on_version(path, seen)
            if seen is None and (is_repeat or (is_second and template)):
                continue  # it is being looked up, or a listing has shown that it does not exist
            if seen is None or (version is None and trust.ttl and proposal.predictor != EPOCH):
                prefix = template.name(place[:shared]) if template and shared is not None else None
                unknown.setdefault(prefix, []).append(path)
                promised += 0 if seen else proposal.cost
        for prefix, paths in unknown.items():
            prefetcher.resolve(paths, trust, prefix, on_version)

    def _is_folder(self, path: str) -> bool:
        level = self._level(_parents(path)[0])
        return level is not None and level.listing.has_under(f"{path}/")

    def _fetch(self, proposal: Proposal, scale: Scale, path: str, version: ObjectVersion) -> None:
        prefetcher, shape = self.prefetcher, proposal.shape
        if not (shape.spans or shape.columns) or is_cold(version) or version.is_growing:
            return
        stored = prefetcher.locate(path, version)
        # The reader of a file that is being scanned may be far beyond what would be fetched.
        scanned = [file for _, file in list(self._state.scans.values())]
        if prefetcher.first_fetches.under_way(Name(path)) or stored.file in scanned:
            return
        spans = shape.within(stored.size, proposal.most)
        # A rounded tail would grow with each sibling, since each has its blocks elsewhere.
        is_tail = bool(spans) and spans[-1][1] == stored.size and not self._sizing.has_cache_dir
        rounded = whole_units(spans[:-1] if is_tail else spans, scale.unit)
        spans = merged([*rounded, spans[-1]] if is_tail else rounded)
        jobs = self.prefetcher.fetch(stored, spans, proposal.predictor, scale)
        if shape.columns and spans != [(0, stored.size)]:
            columns = partial(self._fetch_columns, stored, proposal, scale)
            start = partial(self.prefetcher.start, columns, path)
            jobs[-1].watch(start) if jobs else start()

    def _fetch_columns(self, stored: Stored, proposal: Proposal, scale: Scale) -> None:
        prefetcher = self.prefetcher
        if (layout := prefetcher.layout(stored, prefetcher.history(stored), 0)) is not None:
            chunks = layout.chunks(range(layout.groups), proposal.shape.columns)
            spans = self._sizing.joined(limited(chunks, proposal.most))
            prefetcher.fetch(stored, spans, proposal.predictor, scale)


def _loop_members(
    state: PredictorState, scope: str, may_predict: bool, path: str
) -> LoopMembers | None:
    """The names among which a `prefetch`, or else a predictor, follows the visitor of `path`."""
    for plan in reversed(state.plans.copy()) if state.plans else ():
        if plan.scope == scope and path in plan:
            return plan
    if not may_predict:
        return None
    if (listed := state.shown.siblings(scope, path)) is not None:
        return listed[0]
    for parent in _parents(path) if state.subfolders.weight else ():
        if (subfolders := state.subfolders.get((scope, parent))) and path in subfolders:
            return subfolders
    if (neighbours := state.asked.neighbours) is not None and path in neighbours:
        return neighbours
    return None if path.endswith("/") else Numbered.of(path)


def _parents(path: str) -> list[str]:
    """The nearest folders above a name or a folder. The last one is empty, if it is the root."""
    return folders_above(path.removesuffix("/"))[:_FOLDER_LEVELS]


def _member_at(members: Members, like: str, place: Place) -> str | None:
    """The member at a place, if it has the file type of `like`: notes do not predict weights."""
    path = members.path(place[0]) if place[0] < len(members) else None
    return path if path and extension(path) == extension(like) else None


def _in_subfolder_at(folders: list[str], relative: str, place: Place) -> str | None:
    return folders[place[0]][:-1] + relative if place[0] < len(folders) else None
