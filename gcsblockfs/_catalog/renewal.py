"""Renewing many expired names with one page of the listing that they came from."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from gcsblockfs._base.status import StatusError
from gcsblockfs._catalog.freshness import Freshness, Ticket
from gcsblockfs._catalog.listed import Listed, Query
from gcsblockfs._catalog.listing import Listing, Part
from gcsblockfs._catalog.metadata import MetadataCache
from gcsblockfs._catalog.paging import pages_of
from gcsblockfs._sources.fetcher import Source
from gcsblockfs._sources.gcs.api import Api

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

    def __init__(self, metadata: MetadataCache, source: Source, freshness: Freshness) -> None:
        self._metadata = metadata
        self._source = source
        self._scope = source.scope
        self._freshness = freshness
        # None for a source that cannot list.
        self.api: Api | None = None
        self._row: tuple[Window | None, frozenset[str], float] = (None, frozenset(), -math.inf)

    def window_of(self, path: str) -> Window | None:
        if self.api is None or not self._freshness.ttl:
            return None
        listings = self._metadata.listings_above(self._scope, path)
        for listed in sorted(listings, key=lambda each: each.ticket, reverse=True):
            query, listing = listed.query, listed.listing
            index = listing.index(path) if listed.is_whole and not query.all_versions else None
            if index is None:
                continue
            objects = listed.page_objects or len(listing)
            first = listing.path(index - index % objects)
            if any(self._has_just_begun(each, first) for each in listings):
                # Names were added, and have pushed this one off its page.
                return Window(query._replace(start=path), objects)
            return Window(query._replace(start=first if index >= objects else None), objects)
        return None

    def _has_just_begun(self, listed: Listed, first: str) -> bool:
        return (
            not listed.is_whole and self._is_current(listed.ticket, first) and listed.covers(first)
        )

    def _is_current(self, ticket: Ticket, path: str) -> bool:
        return self._freshness.allows(ticket.time) and not self._metadata.has_changed(ticket, path)

    def before_asking(self, path: str) -> bool:
        """Fetch the page of an expired name if its neighbours were just asked for. True if so."""
        if (window := self.window_of(path)) is None:
            return False
        last_window, paths, time = self._row
        is_in_row = last_window == window and self._freshness.allows(time)
        paths = paths | {path} if is_in_row else frozenset([path])
        self._row = (window, paths, self._freshness.clock())
        if len(paths) < _IN_A_ROW:
            return False
        self.fetch(window)
        self._row = (None, frozenset(), -math.inf)
        return True

    def worth_fetching(self, paths: Iterable[str]) -> list[Window]:
        counts: dict[Window, int] = {}
        for window in filter(None, map(self.window_of, paths)):
            counts[window] = counts.get(window, 0) + 1
        return [window for window, count in counts.items() if window.is_worth(count)]

    def fetch(self, window: Window) -> None:
        """If it fails, the names stay expired and are asked for one by one."""
        if (api := self.api) is None:
            return
        query, metadata = window.query, self._metadata
        bucket = query.prefix.partition("/")[0]

        def ask(ticket: Ticket) -> None:
            page = next(pages_of(api, query, query.start and query.start.partition("/")[2]))
            listing = Listing.of(query.prefix, [Part.of(bucket, page)])
            seen_at = self._freshness.server_time_at(ticket, self._source)
            # A first page is told from the whole listing by its start.
            asked = query if page.is_last else query._replace(start=query.start or query.prefix)
            listed = Listed(asked, listing, ticket, seen_at, is_finished=page.is_last)
            metadata.keep_listing(self._scope, listed)

        try:
            key = (self._scope, window)
            metadata.flights.share(key, metadata.ticket, ask, lambda _: True, lambda _: True)
        except PermissionError:
            self.api = None
        except StatusError:
            pass
