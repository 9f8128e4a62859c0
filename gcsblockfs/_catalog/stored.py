"""Takes answers from `cache_dir` into this process's cache, and puts listings there."""

from __future__ import annotations

from functools import partial

from gcsblockfs._base.clock import RequestTime
from gcsblockfs._catalog.answers import CatalogEntry, Listed, Name
from gcsblockfs._catalog.changes import OWN_WRITES, cache_dirs
from gcsblockfs._catalog.freshness import Trust, is_settled
from gcsblockfs._catalog.metadata import MetadataCache
from gcsblockfs._gcs.listing import Listing
from gcsblockfs._gcs.pages import Query
from gcsblockfs._sources.fetcher import ObjectVersion
from gcsblockfs._sources.host.records import Date, Records


class StoredAnswers:
    """Moves answers between this process and `cache_dir`.

    A load takes its serial before it reads the change times of the folder and of our own writes,
    and an invalidation is in the folder before it has its serial. So no change is missed.
    """

    def __init__(self, records: Records, metadata: MetadataCache, scope: str) -> None:
        self._records = records
        self._metadata = metadata
        self._scope = scope
        self._folder = folder = records.shared
        cache_dirs[id(folder)] = metadata.cache_dirs[id(folder)] = folder

    def _asked_at(self, date: Date, trust: Trust, path: str, is_prefix: bool) -> RequestTime | None:
        """The request time of a stored answer, or None if it is too old, or overtaken."""
        age, now = date.age(self._metadata.clock), self._metadata.now()
        if age is None or age >= trust.ttl or (host := self._folder.change_times()) is None:
            return None
        changed_ns = max(
            self._metadata.cleared_ns,
            self._folder.incomplete_at_ns,
            host.under(path) if is_prefix else host.of_name(path),
            (OWN_WRITES.under(path) if is_prefix else OWN_WRITES.of_name(path))[1],
        )
        is_current = date.wall_ns > changed_ns
        return RequestTime(now.time - age, now.serial, date.wall_ns) if is_current else None

    def load(self, name: Name, trust: Trust) -> None:
        if name.generation is not None:
            return
        record = self._records.version(name.path)
        if record and record.date:
            version, date = record.version, record.date
            if at := self._asked_at(date, trust, name.path, is_prefix=False):
                entry = CatalogEntry(version, at, is_settled(version.written_at, date.server))
                self._metadata.keep(self._scope, name, entry)
        self.load_listings(name.path, trust)

    def last_seen(self, path: str) -> ObjectVersion | None:
        """The version that any process recorded last, however old."""
        return record.version if (record := self._records.version(path)) else None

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
            if self._is_news(query, date) and (at := self._asked_at(date, trust, prefix, True)):
                load = partial(self._load_listing, query, date, at)
                self._metadata.flights.share(("stored", self._scope, query), load)

    def _is_news(self, query: Query, date: Date) -> bool:
        kept = self._metadata.listings_above(self._scope, query.prefix)
        return not any(
            each.query == query and each.asked_at.wall_ns >= date.wall_ns for each in kept
        )

    def _load_listing(self, query: Query, date: Date, asked_at: RequestTime, _: object) -> None:
        if not self._is_news(query, date):
            return
        if content := self._records.listing(query.prefix, query.flat, date):
            dumped, page_objects = content
            listed = Listed(query, Listing.load(dumped), asked_at, date.server, page_objects)
            self._metadata.keep_listing(self._scope, listed)

    def keep_listing(self, listed: Listed) -> None:
        query, asked_at = listed.query, listed.asked_at
        is_plain = query == Query(query.prefix, query.flat)
        if is_plain and len(listed.listing):
            date = Date(asked_at.wall_ns, asked_at.time, listed.seen_at)
            content = listed.listing.dump(), listed.page_objects
            self._records.keep_listing(query.prefix, query.flat, date, content)
