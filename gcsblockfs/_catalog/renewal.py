"""Renewing many expired names with one page of the listing that they came from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from gcsblockfs._base.clock import EARLIEST, RequestTime
from gcsblockfs._base.status import StatusError
from gcsblockfs._catalog.answers import Listed
from gcsblockfs._catalog.freshness import Freshness, Trust, is_settled
from gcsblockfs._catalog.metadata import MetadataCache
from gcsblockfs._gcs.api import Api
from gcsblockfs._gcs.listing import Listing, Part
from gcsblockfs._gcs.pages import Query
from gcsblockfs._gcs.resources import written_at
from gcsblockfs._sources.fetcher import Source

# One after another, each name costs a round trip, as a whole page does.
_IN_A_ROW = 3
# Side by side they cost no time, but a page has the price of 12, and the bytes of all its names.
_NAMES_WORTH_A_PAGE = 12
_LISTED_PER_WANTED = 25


class Window(NamedTuple):
    """A page's worth of a listing."""

    query: Query
    objects: int

    def is_worth(self, names: int) -> bool:
        return names >= max(_IN_A_ROW, min(_NAMES_WORTH_A_PAGE, self.objects // _LISTED_PER_WANTED))


class Renewal:
    """A scope that turns out to lack the right to list has its names asked for one by one."""

    def __init__(
        self, metadata: MetadataCache, source: Source, api: Api | None, freshness: Freshness
    ) -> None:
        self._metadata = metadata
        self._source = source
        self._scope = source.scope
        self._freshness = freshness
        # None for a source that cannot list.
        self._api = api
        self._row: tuple[Window | None, frozenset[str], RequestTime] = (None, frozenset(), EARLIEST)

    def _window_of(self, path: str, trust: Trust) -> Window | None:
        if self._api is None or not trust.ttl:
            return None
        listings = self._metadata.listings_above(self._scope, path)
        for listed in sorted(listings, key=lambda each: each.asked_at, reverse=True):
            query, listing = listed.query, listed.listing
            is_whole = listed.is_finished and query.start in (None, query.prefix)
            index = listing.index(path) if is_whole and not query.all_versions else None
            if index is None:
                continue
            objects = listed.page_objects or len(listing)
            first = listing.path(index - index % objects)
            if any(self._has_just_begun(each, first, trust) for each in listings):
                # Names were added, and have pushed this one off its page.
                return Window(query._replace(start=path), objects)
            return Window(query._replace(start=first if index >= objects else query.start), objects)
        return None

    def _has_just_begun(self, listed: Listed, first: str, trust: Trust) -> bool:
        return (
            not listed.is_whole
            and trust.allows(listed.asked_at)
            and not self._metadata.has_changed(listed.asked_at, first)
            and listed.covers(first)
        )

    def page_due(self, path: str, trust: Trust) -> Window | None:
        """The page of an expired name, if that is on its way or its neighbours were just asked."""
        if (window := self._window_of(path, trust)) is None:
            return None
        last_window, paths, asked = self._row
        began = EARLIEST if trust.loop is None else trust.loop.began
        is_in_row = last_window == window and trust._replace(floor=began).allows(asked)
        paths = paths | {path} if is_in_row else frozenset([path])
        self._row = (window, paths, self._metadata.now())
        can_join = partial(self._metadata.flights.can_join, (self._scope, window))
        if can_join(trust._replace(floor=began).allows):  # a loop's first visits cannot use it
            return window if can_join(trust.allows) else None
        return window if len(paths) >= _IN_A_ROW else None

    def worth_fetching(self, paths: Iterable[str], trust: Trust) -> list[Window]:
        counts = Counter(self._window_of(path, trust) for path in paths)
        return [window for window, count in counts.items() if window and window.is_worth(count)]

    def fetch(self, trust: Trust, window: Window) -> Listed | None:
        """List the page. None if another call did, or if it failed and the names stay expired."""
        if (api := self._api) is None:
            return None
        listed = None
        query, metadata = window.query, self._metadata
        bucket = query.prefix.partition("/")[0]

        def ask(asked_at: RequestTime) -> None:
            nonlocal listed
            page = next(api.pages(query, query.start and query.start.partition("/")[2]))
            listing = Listing.of(query.prefix, [Part.of(bucket, page)])
            seen_at = self._freshness.server_time_at(asked_at, self._source)
            # A first page is told from the whole listing by its start.
            asked = query if page.is_last else query._replace(start=query.start or query.prefix)
            listed = Listed(asked, listing, asked_at, seen_at, is_finished=page.is_last)
            for item in page.items if trust.loop is not None else ():
                if not is_settled(written_at(item), seen_at):
                    metadata.loops.note_recent(f"{bucket}/{item['name']}", is_listed=True)
            metadata.keep_listing(self._scope, listed)

        try:
            metadata.flights.share((self._scope, window), ask, trust.allows)
        except PermissionError:
            self._api = None
        except StatusError:
            pass
        self._row = (None, frozenset(), EARLIEST)
        return listed
