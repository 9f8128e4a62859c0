"""Takes answers from `cache_dir` into this process's cache, and puts listings there."""

from __future__ import annotations

from functools import partial

from gcsblockfs._catalog.facts import Fact, Name
from gcsblockfs._catalog.freshness import Freshness, Ticket, is_settled
from gcsblockfs._catalog.listed import Listed, Query
from gcsblockfs._catalog.listing import Listing
from gcsblockfs._catalog.metadata import OWN_WRITES, MetadataCache
from gcsblockfs._sources.host.records import Date, Records


class Stored:
    """A change is stamped in the folder before it is in memory, and a load takes its serial before
    it reads the folder's stamps. So every change overtakes a loaded answer in one or the other.
    """

    def __init__(
        self, records: Records, metadata: MetadataCache, scope: str, freshness: Freshness
    ) -> None:
        self._records = records
        self._metadata = metadata
        self._scope = scope
        self._freshness = freshness
        metadata.folders.setdefault(records.shared, records.stamp)

    def _ticket(self, date: Date) -> Ticket | None:
        """None if an answer of that date is too old to use."""
        age, now = date.age(self._freshness.clock), self._metadata.ticket()
        if age is None or age >= self._freshness.ttl or date.wall_ns <= self._metadata.cleared_ns:
            return None
        return Ticket(now.time - age, now.serial, date.wall_ns)

    def load(self, name: Name) -> None:
        path = name.path
        if name.generation is not None:
            return
        record = self._records.version(path)
        if record is not None and record.date is not None:
            ticket = self._ticket(record.date)
            stamps = ticket and self._records.stamps()
            changed = max(stamps.of_name(path), OWN_WRITES.of_name(path)) if stamps else None
            if ticket is not None and changed is not None and changed < ticket.wall_ns:
                settled = is_settled(record.version.written_at, record.date.server)
                self._metadata.keep(self._scope, name, Fact(record.version, ticket, settled))
        self.load_listings(path)

    def load_listings(self, path: str) -> None:
        """Those that could hold `path`, unless this process has them or later ones."""
        for prefix, flat, date in self._records.listings_above(path):
            query = Query(prefix, flat)
            if self._is_news(query, date) and self._ticket(date) is not None:
                self._metadata.flights.share(
                    ("stored", self._scope, query),
                    self._metadata.ticket,
                    partial(self._load_listing, query, date),
                    lambda _: True,
                    lambda _: True,
                )

    def _is_news(self, query: Query, date: Date) -> bool:
        kept = self._metadata.listings_above(self._scope, query.prefix)
        return not any(each.query == query and each.ticket.wall_ns >= date.wall_ns for each in kept)

    def _load_listing(self, query: Query, date: Date, _: Ticket) -> None:
        ticket, stamps = self._ticket(date), self._records.stamps()
        if ticket is None or stamps is None or not self._is_news(query, date):
            return
        if max(stamps.under(query.prefix), OWN_WRITES.under(query.prefix)) >= date.wall_ns:
            return
        if (content := self._records.listing(query.prefix, query.flat, date)) is not None:
            listing, page_objects = Listing.load(content[0]), content[1]
            listed = Listed(query, listing, ticket, date.server, page_objects)
            self._metadata.keep_listing(self._scope, listed)

    def keep_listing(self, listed: Listed) -> None:
        query, ticket = listed.query, listed.ticket
        is_plain = query == Query(query.prefix, query.flat)
        if is_plain and len(listed.listing) and self._freshness.allows(ticket.time):
            date = Date(ticket.wall_ns, ticket.time, listed.seen_at)
            content = listed.listing.dump(), listed.page_objects
            self._records.keep_listing(query.prefix, query.flat, date, content)
