"""The prefetcher: it turns proposals into requests, as far as the account allows.

A prefetch raises nothing. It only brings blocks, which belong to one generation, and answers that
the catalog dates like any other, so it cannot make a read stale.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable
from functools import partial

from gcsblockfs._base import locks
from gcsblockfs._base.clock import RequestTime
from gcsblockfs._base.ranges import Slice, Span, total
from gcsblockfs._base.status import StatusError
from gcsblockfs._cache.account import KEPT_FOR_ROUNDING, LEAST_CHARGE, PAGE_CHARGE, PredictorShare
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._catalog.answers import Listed, Name
from gcsblockfs._catalog.freshness import Trust, is_settled
from gcsblockfs._catalog.listings import Listings
from gcsblockfs._catalog.renewal import Window
from gcsblockfs._catalog.versions import Versions
from gcsblockfs._gcs.pages import Query
from gcsblockfs._objects.fetches import BlockFetch, Prefetched
from gcsblockfs._objects.first_fetch import FirstFetches
from gcsblockfs._objects.sizing import EDGE_BYTES, Sizing, request_size
from gcsblockfs._objects.stored import Locate, Stored
from gcsblockfs._prefetch.predictors.events import Scale
from gcsblockfs._prefetch.predictors.parquet import Layout
from gcsblockfs._prefetch.state import History, PredictorState
from gcsblockfs._scheduler.jobs import Call
from gcsblockfs._scheduler.scheduler import Scheduler
from gcsblockfs._sources.fetcher import ObjectVersion

# The reason of what the program has asked for with `prefetch`, which is outside the account.
EXPLICIT = "prefetch"
_PAGES_AHEAD = 8
# One open may take only this part of the allowance.
_OPENS_AT_ONCE = 4

OnVersion = Callable[[str, ObjectVersion], object]


class Prefetcher:
    """One filesystem's. The account and the predictors' state are those of its shared cache."""

    def __init__(
        self,
        versions: Versions,
        store: BlockStore,
        scheduler: Scheduler,
        sizing: Sizing,
        first_fetches: FirstFetches,
        locate: Locate,
        state: PredictorState,
    ) -> None:
        self.versions = versions
        self.store = store
        self.scheduler = scheduler
        self.sizing = sizing
        self.first_fetches = first_fetches
        self.locate = locate
        self.state = state
        self._account = store.account
        self._link = scheduler.link

    # What predictors go by

    def scale(self, version: ObjectVersion | None, readers: int = 1) -> Scale:
        sizing = self.sizing
        is_thrifty = sizing.is_thrifty if version is None else sizing.is_thrifty_with(version)
        unit = sizing.unit(sizing.rounding_bdp(is_thrifty))
        return Scale(self._link.bdp, unit, max(sizing.room // readers, min(sizing.room, unit)))

    def known(self, name: Name, trust: Trust) -> ObjectVersion | None:
        """The version, if it needs no request. Unlike the catalog, it raises for no absence."""
        try:
            return self.versions.known(name, trust)
        except FileNotFoundError:
            return None

    def history(self, stored: Stored) -> History:
        with locks.global_lock, self.state:
            if (history := self.state.histories.get(stored.file)) is None:
                history = self.state.histories[stored.file] = History()
        return history

    def layout(self, stored: Stored, history: History, at: int) -> Layout | None:
        """The Parquet layout, if the footer is cached and a read that ends `at` lies before it."""
        if not history.may_be_parquet:
            return None
        if history.has_had_layout:
            with locks.global_lock, self.state:
                if (known := self.state.layouts.get(stored.file)) is not None:
                    return known
        layout = Layout.read(stored.size, partial(stored.store.peek, stored.file), at)
        if isinstance(layout, bool):
            history.may_be_parquet = layout
            return None
        with locks.global_lock, self.state:
            self.state.layouts[stored.file], history.has_had_layout = layout, True
        return layout

    # The account

    def _shares(self, predictor: str, is_thrifty: bool) -> tuple[PredictorShare, ...]:
        share = self._account.shares[predictor]
        return (share, self._account.thrifty_share) if is_thrifty else (share,)

    def allowance(self, predictor: str, scale: Scale, is_thrifty: bool = False) -> int:
        """How many bytes the predictor may have fetched now."""
        shares = self._shares(predictor, is_thrifty or self.sizing.is_thrifty)
        return min(self._left(), *(share.available(scale.window) for share in shares))

    def _left(self) -> int:
        return self._account.allowance() - KEPT_FOR_ROUNDING

    def _await_use(self, asked_at: RequestTime, charge: int) -> None:
        """Refund a request once its answer serves a call, and count it as read."""
        self.state.unused.put(asked_at.serial, 2 * charge)

    def note_use(self, asked_at: RequestTime) -> None:
        """Note that the answer to a request has served a call."""
        self._account.credit(self.state.unused.pop(asked_at.serial) or 0)

    # Bytes

    def opening_range(self, path: str) -> Slice | None:
        """What the request that opens a file should bring, if not the usual start."""
        sizing = self.sizing
        if self.state.is_replaying:
            return 0, 1
        if not sizing.may_prefetch or sizing.is_thrifty:
            return None
        wanted = self.state.openings.first_range(path)
        if wanted is None or wanted[1] is None:
            return wanted
        most = min(wanted[1], self._link.bdp, self._left() // _OPENS_AT_ONCE)
        return (0, most) if most > EDGE_BYTES else None

    def fetch(
        self,
        stored: Stored,
        spans: Iterable[Span],
        predictor: str,
        scale: Scale | None = None,
    ) -> list[BlockFetch]:
        """Start requests for the missing parts of the spans. `scale` is None for `EXPLICIT`."""
        sizing, store, jobs = self.sizing, stored.store, []
        inside = [(max(0, start), min(stored.size, end)) for start, end in spans]
        size = request_size(total(inside), store.block_size, self._link.bdp)
        is_thrifty = sizing.is_thrifty_with(stored.version)
        shares = () if scale is None else self._shares(predictor, is_thrifty)
        with locks.global_lock, store:
            most = store.room(for_prefetch=True)
            if scale is not None:
                most = min(most, self.allowance(predictor, scale, is_thrifty))
            for start, end in (gap for span in inside for gap in store.find(stored.file, *span)[1]):
                if end - start > most:  # a part of a block would leave a hole to fill later
                    end = (start + most) - (start + most) % sizing.unit(self._link.bdp)
                if start >= end:
                    break
                most -= max(end - start, LEAST_CHARGE if shares else 0)
                while start < end:
                    stop = start - start % store.block_size + size
                    stop = end if end - stop < size // 2 else stop  # no request for a sliver
                    mark = Prefetched(predictor, shares)
                    mark.refund(start - stop)
                    blocks = store.reserve_locked(stored.file, (start, stop), mark)
                    if shares:
                        store.charge_locked(blocks)
                        self._account.charge(max(0, LEAST_CHARGE - (stop - start)))
                    jobs.append(BlockFetch.of(stored, blocks, mark))
                    self.scheduler.add_locked(jobs[-1])
                    start = stop
        self.scheduler.dispatch()
        return jobs

    # Versions and listings

    def start(self, function: Callable[[], object], path: str) -> Call:
        """Run `function` in the background, with a prefetch's priority in the bucket of `path`."""
        self.scheduler.submit(job := Call(function, False, path))
        return job

    def resolve(
        self,
        paths: list[str],
        trust: Trust,
        prefix: str | None = None,
        on_version: OnVersion = lambda *_: None,
        is_charged: bool = True,
    ) -> None:
        """Learn the versions of names: by the page where that is cheaper, and else side by side.

        `prefix` is given if most of the names under it are wanted, although none was listed.
        """
        versions = self.versions

        def look_up(path: str) -> None:
            asked_at, version = self.look_up(Name(path), trust, is_unasked=is_charged)
            if is_charged and asked_at is None:
                self._account.credit(LEAST_CHARGE)
            elif is_charged and asked_at is not None:
                self._await_use(asked_at, LEAST_CHARGE)
            if version is not None:
                on_version(path, version)

        def run() -> None:
            if trust.ttl:
                for window in versions.renewal.worth_fetching(
                    versions.expired(paths, trust), trust
                ):
                    self.list_page(window, trust, is_charged)
                for from_the_first in (False, True) if prefix is not None else ():
                    if prefix is not None and (left := versions.expired(paths, trust)):
                        self.survey(prefix, min(left) if from_the_first else None, trust)
            expired = set(versions.expired(paths, trust))
            for path in paths:
                if path not in expired:
                    name = Name(path)
                    if version := self.known(name, trust) or versions.last_seen(name):
                        on_version(path, version)
                elif not is_charged or self._left() >= LEAST_CHARGE:
                    self._account.charge(LEAST_CHARGE * is_charged)
                    self.start(partial(look_up, path), path)

        if paths:
            self.start(run, paths[0])

    def look_up(
        self, name: Name, trust: Trust, is_unasked: bool = False
    ) -> tuple[RequestTime | None, ObjectVersion | None]:
        """The request, if one was made, and the version, if there is one.

        An absence is not kept: the object may exist by the time it is wanted. Nor is the version
        of an object that nobody asked for trusted, if it may still be changing.
        """
        versions, source = self.versions, self.versions.source
        if (known := self.known(name, trust)) or (
            is_unasked and self.first_fetches.under_way(name)
        ):
            return None, known
        asked_at = versions.now()
        try:
            version = source.stat(*name)
        except StatusError:
            return asked_at, None
        if is_unasked and not is_settled(version.written_at or math.inf, source.server_time()):
            asked_at = asked_at._replace(time=-math.inf)
        versions.record(asked_at, name, version)
        return asked_at, version

    def survey(self, prefix: str, start: str | None, trust: Trust) -> Listed | None:
        """List one page of all that lies under `prefix`: from `start`, or else the first.

        The first is not asked for if it is known not to be the only one.
        """
        listings = self.versions.metadata.listings_above(self.versions.scope, prefix)
        is_long = any(each.query.prefix == prefix and not each.is_finished for each in listings)
        if is_long and start is None:
            return None
        # With a start, it never passes for the answer to the caller's own listing.
        return self.list_page(Window(Query(prefix, flat=True, start=start or prefix), 0), trust)

    def list_page(self, window: Window, trust: Trust, is_charged: bool = True) -> Listed | None:
        """Fetch one listing page. None if it was refused, or another call was asking for it."""
        if is_charged and self._left() < PAGE_CHARGE:
            return None
        if (listed := self.versions.renewal.fetch(trust, window)) is not None and is_charged:
            self._await_use(listed.asked_at, self._account.charge(PAGE_CHARGE))
        return listed

    def list_ahead(self, query: Query, trust: Trust) -> bool:
        """Start a listing, unless `trust` allows the last one. False if it may not."""
        if (api := self.versions.api) is None or self._left() < PAGE_CHARGE:
            return False
        listings, charged = Listings(self.versions, api, trust), 0

        def pay(pages: int = 0, *_: object) -> bool:
            nonlocal charged
            if is_paid := pages < _PAGES_AHEAD and self._left() >= PAGE_CHARGE:
                charged += self._account.charge(PAGE_CHARGE)
            return is_paid

        def run() -> None:
            with contextlib.suppress(StatusError):
                listings.prefetch(query, pay, lambda asked_at: self._await_use(asked_at, charged))

        if not listings.is_cached_or_coming(query) and pay():
            self.start(run, query.prefix)
        return True
