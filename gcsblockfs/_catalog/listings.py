"""GCS's listings, folders and buckets, as one call may see them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from gcsblockfs._base.clock import RequestTime
from gcsblockfs._base.counters import LISTING, Waiting
from gcsblockfs._catalog.answers import Listed, Name
from gcsblockfs._catalog.freshness import Trust, is_settled
from gcsblockfs._catalog.versions import Versions
from gcsblockfs._gcs.api import Api
from gcsblockfs._gcs.listing import Listing
from gcsblockfs._gcs.pages import Query
from gcsblockfs._gcs.paging import GoOn, list_parts
from gcsblockfs._gcs.resources import Resource, written_at


class Observer(NamedTuple):
    """Is told of the listings that a caller asks for, but for those of old versions."""

    # Before. It may allow older answers.
    trust_for: Callable[[Query, Trust], Trust]
    on_listed: Callable[[Query, Listing], None]


class Listings:
    def __init__(
        self, versions: Versions, api: Api, trust: Trust, observer: Observer | None = None
    ) -> None:
        self._observer = observer
        self._versions = versions
        self._metadata = versions.metadata
        self._trust = trust
        self._scope = versions.scope
        self._api = api
        self._folder_kind = ("is a folder", self._scope)

    # Listings

    def under(self, prefix: str, *, flat: bool, all_versions: bool = False) -> Listing:
        """List everything whose path starts with `prefix`; one level of it unless `flat`."""
        listing = self.under_while(Query(prefix, flat, all_versions), None)
        assert listing is not None
        return listing

    def under_while(self, query: Query, go_on: GoOn | None) -> Listing | None:
        """List as `under` does, but give None if `go_on(number from 1, page)` declines a page."""
        if (observer := self._observer) is not None and not query.all_versions:
            trust = observer.trust_for(query, self._trust)
            listing = Listings(self._versions, self._api, trust).under_while(query, go_on)
            if listing is not None:
                observer.on_listed(query, listing)
            return listing
        if (listing := self._cached(query)) is None:
            with Waiting(self._api.counters, LISTING, query.prefix):
                if go_on is not None:
                    return self._list(query, self._metadata.now(), go_on)
                # The request that is joined may be a prefetch, which gives up on a long listing.
                while listing is None:
                    listing = self._share(query, partial(self._list, query))
        return listing

    def _share(self, query: Query, ask: Callable[[RequestTime], Listing | None]) -> Listing | None:
        def may_reuse(asked_at: RequestTime, listing: Listing | None) -> bool:
            if self._trust.loop is not None:
                return self._in_memory(query) is listing
            return self._may_reuse(asked_at, listing)

        may_join = partial(self._is_current, prefix=query.prefix)
        return self._metadata.flights.share((self._scope, query), ask, may_join, may_reuse)

    def is_cached_or_coming(self, query: Query) -> bool:
        """Whether `under` needs no request of its own."""
        may_join = partial(self._is_current, prefix=query.prefix)
        is_coming = self._metadata.flights.can_join((self._scope, query), may_join)
        return is_coming or self._in_memory(query) is not None

    def prefetch(self, query: Query, go_on: GoOn, on_listed: Callable[[RequestTime], None]) -> None:
        """List for a later `under`, as long as `go_on` allows further pages."""

        def ask(asked_at: RequestTime) -> Listing | None:
            listing = self._list(query, asked_at, go_on)
            on_listed(asked_at)
            return listing

        self._share(query, ask)

    def cached(self, prefix: str, *, flat: bool) -> Listing | None:
        """What `under` gives, if that takes no request."""
        return self._cached(Query(prefix, flat))

    def _is_current(self, asked_at: RequestTime, prefix: str) -> bool:
        return self._trust.allows(asked_at) and not self._metadata.has_changed_under(
            asked_at, prefix
        )

    def _may_reuse(self, asked_at: RequestTime, listing: Listing | None) -> bool:
        """An empty listing reports a name as missing."""
        return not (listing is None or listing.is_empty) or self._trust.allows_unsettled(asked_at)

    def _cached(self, query: Query) -> Listing | None:
        listing, stored = self._in_memory(query), self._versions.stored
        if listing is not None or stored is None or not self._trust.ttl:
            return listing
        stored.load_listings(query.prefix, self._trust)
        return self._in_memory(query)

    def _in_memory(self, query: Query) -> Listing | None:
        def answers(listed: Listed) -> bool:
            if listed.query == query:
                return True
            is_wider = query.prefix.startswith(listed.query.prefix)
            both_flat = query == Query(query.prefix, True) and listed.query[1:] == query[1:]
            return is_wider and both_flat

        found = [
            listed
            for listed in self._metadata.listings_above(self._scope, query.prefix)
            if answers(listed) and self._is_current(listed.asked_at, query.prefix)
        ]
        if not found:
            return None
        newest = max(found, key=lambda listed: listed.asked_at)
        if self._trust.loop is not None and (not newest.is_settled or self._is_overtaken(newest)):
            return None
        if newest.query == query:
            return newest.listing if self._may_reuse(newest.asked_at, newest.listing) else None
        part = newest.listing.cut(query.prefix)
        return None if part.is_empty and newest.asked_at <= self._trust.began else part

    def _is_overtaken(self, listed: Listed) -> bool:
        """Whether another question about its folder was answered later, perhaps otherwise."""
        prefix = listed.query.prefix
        others = self._metadata.listings_above(self._scope, prefix)
        times = [each.asked_at for each in others if each.query == Query(prefix, flat=True)]
        times += [note.asked_at] if (note := self._metadata.note(prefix, self._folder_kind)) else []
        return max(times, default=listed.asked_at) > listed.asked_at

    def _list(
        self, query: Query, asked_at: RequestTime, go_on: GoOn | None = None
    ) -> Listing | None:
        if (parts := list_parts(self._api, query, go_on)) is None:
            return None
        listing = Listing.of(query.prefix, parts)
        seen_at = self._versions.freshness.server_time_at(asked_at, self._versions.source)
        page_objects = max(len(part.paths) for part in parts) if len(parts) > 1 else None
        newest = max(part.newest for part in parts)
        settled = not newest or is_settled(written_at({"timeCreated": newest}), seen_at)
        listed = Listed(query, listing, asked_at, seen_at, page_objects, is_settled=settled)
        if not settled and not query.flat:
            self._metadata.loops.note_recent(query.prefix, is_listed=False)
        self._metadata.keep_listing(self._scope, listed)
        if self._versions.stored is not None and self._versions.freshness.ttl:
            self._versions.stored.keep_listing(listed)
        return listing

    # Folders and buckets

    def _is_seen_folder(self, prefix: str) -> bool:
        note = self._metadata.note(prefix, self._folder_kind)
        if note is not None and self._trust.allows(note.asked_at) and note.value:
            return True
        return any(
            not listed.query.all_versions
            and listed.listing.has_under(prefix)
            and self._is_current(listed.asked_at, prefix)
            and (note is None or listed.asked_at > note.asked_at)
            for listed in self._metadata.listings_above(self._scope, prefix)
        )

    def has_children(self, prefix: str) -> bool:
        """Whether `prefix`, which ends in a slash, is a folder."""
        return self._is_seen_folder(prefix) or self._metadata.remembered(
            prefix, self._folder_kind, self._trust, lambda: self._api.is_directory(prefix)
        )

    def was_no_file(self, path: str) -> bool:
        """Whether `path` was last seen as a folder, or a listing lacked it, however long ago."""
        prefix = path if path.endswith("/") else f"{path}/"
        if (note := self._metadata.note(prefix, self._folder_kind)) is not None:
            return bool(note.value)
        return any(
            each.listing.has_under(prefix) or (each.covers(path) and path not in each.listing)
            for each in self._metadata.listings_above(self._scope, prefix)
        )

    def is_known_folder(self, path: str, trust: Trust) -> bool:
        """Whether `path` may be taken for a folder, and no file, without a request."""
        entry = self._metadata.latest(self._scope, Name(path))
        if entry is None or entry.is_overtaken or not trust.allows(entry.asked_at):
            return False
        is_file = entry.version is not None and (entry.version.size or not path.endswith("/"))
        listings = Listings(self._versions, self._api, trust)
        return not is_file and listings._is_seen_folder(path if path.endswith("/") else f"{path}/")

    def bucket(self, name: str) -> Resource:
        kind, ask = ("bucket", self._scope), partial(self._api.get_bucket, name)
        return dict(self._metadata.remembered(name, kind, self._trust, ask))
