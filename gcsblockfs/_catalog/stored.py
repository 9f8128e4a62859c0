"""Takes answers from `cache_dir` into this process's cache, and puts listings there."""

from __future__ import annotations

from functools import partial

from gcsblockfs._base.clock import RequestTime
from gcsblockfs._catalog.answers import CatalogEntry, Listed, Name, Query
from gcsblockfs._catalog.freshness import Trust, is_settled
from gcsblockfs._catalog.listing import Listing
from gcsblockfs._catalog.metadata import OWN_WRITES, MetadataCache
from gcsblockfs._sources.host.records import Date, Records


class StoredAnswers:
    """Moves answers between this process and `cache_dir`.

    A change is recorded in the folder before it is in memory, and a load takes its serial before it
    reads the folder's change times. So every change overtakes a loaded answer in one or the other.
    """

    def __init__(self, records: Records, metadata: MetadataCache, scope: str) -> None:
        self._records = records
        self._metadata = metadata
        self._scope = scope
        metadata.folders[id(records)] = records

    def _asked_at(self, date: Date, trust: Trust) -> RequestTime | None:
        """The request time of a stored answer, or None if it is too old to use."""
        age, now = date.age(self._metadata.clock), self._metadata.now()
        if age is None or age >= trust.ttl or date.wall_ns <= self._metadata.cleared_ns:
            return None
        return RequestTime(now.time - age, now.serial, date.wall_ns)

    def load(self, name: Name, trust: Trust) -> None:
        path = name.path
        if name.generation is not None:
            return
        record = self._records.version(path)
        if record is not None and record.date is not None:
            asked_at = self._asked_at(record.date, trust)
            change_times = asked_at and self._records.change_times()
            changed = (
                max(change_times.of_name(path), OWN_WRITES.of_name(path)) if change_times else None
            )
            if asked_at is not None and changed is not None and changed < asked_at.wall_ns:
                settled = is_settled(record.version.written_at, record.date.server)
                self._metadata.keep(
                    self._scope, name, CatalogEntry(record.version, asked_at, settled)
                )
        self.load_listings(path, trust)

    def keep_listed(self, path: str, entry: CatalogEntry) -> None:
        """Record a version from a listing, so that a later process need not list."""
        entry.is_stored = True
        record = self._records.version(path)
        if record is None or record.date is None or record.date.wall_ns < entry.asked_at.wall_ns:
            date = Date(entry.asked_at.wall_ns, entry.asked_at.time, None)
            self._records.keep_version(path, entry.version, date)

    def load_listings(self, path: str, trust: Trust) -> None:
        """Those that could hold `path`, unless this process has them or later ones."""
        for prefix, flat, date in self._records.listings_above(path):
            query = Query(prefix, flat)
            if self._is_news(query, date) and self._asked_at(date, trust) is not None:
                load = partial(self._load_listing, query, date, trust)
                self._metadata.flights.share(("stored", self._scope, query), load)

    def _is_news(self, query: Query, date: Date) -> bool:
        kept = self._metadata.listings_above(self._scope, query.prefix)
        return not any(
            each.query == query and each.asked_at.wall_ns >= date.wall_ns for each in kept
        )

    def _load_listing(self, query: Query, date: Date, trust: Trust, _: RequestTime) -> None:
        asked_at, change_times = self._asked_at(date, trust), self._records.change_times()
        if asked_at is None or change_times is None or not self._is_news(query, date):
            return
        if max(change_times.under(query.prefix), OWN_WRITES.under(query.prefix)) >= date.wall_ns:
            return
        if (content := self._records.listing(query.prefix, query.flat, date)) is not None:
            listing, page_objects = Listing.load(content[0]), content[1]
            listed = Listed(query, listing, asked_at, date.server, page_objects)
            self._metadata.keep_listing(self._scope, listed)

    def keep_listing(self, listed: Listed) -> None:
        query, asked_at = listed.query, listed.asked_at
        is_plain = query == Query(query.prefix, query.flat)
        if is_plain and len(listed.listing):
            date = Date(asked_at.wall_ns, asked_at.time, listed.seen_at)
            content = listed.listing.dump(), listed.page_objects
            self._records.keep_listing(query.prefix, query.flat, date, content)
