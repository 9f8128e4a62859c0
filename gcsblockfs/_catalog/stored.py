"""Takes answers from `cache_dir` into this process's cache, and puts listings there."""

from __future__ import annotations

from functools import partial

from gcsblockfs._catalog.facts import Fact, Name
from gcsblockfs._catalog.freshness import Trust, is_settled
from gcsblockfs._catalog.listed import Listed, Query
from gcsblockfs._catalog.listing import Listing
from gcsblockfs._catalog.metadata import OWN_WRITES, MetadataCache
from gcsblockfs._catalog.tickets import Ticket
from gcsblockfs._sources.host.records import Date, Records


class Stored:
    """A change is stamped in the folder before it is in memory, and a load takes its serial before
    it reads the folder's stamps. So every change overtakes a loaded answer in one or the other.
    """

    def __init__(self, records: Records, metadata: MetadataCache, scope: str) -> None:
        self._records = records
        self._metadata = metadata
        self._scope = scope
        metadata.folders.setdefault(records.shared, records.stamp)

    def _ticket(self, date: Date, trust: Trust) -> Ticket | None:
        """None if an answer of that date is too old to use."""
        age, now = date.age(self._metadata.clock), self._metadata.ticket()
        if age is None or age >= trust.ttl or date.wall_ns <= self._metadata.cleared_ns:
            return None
        return Ticket(now.time - age, now.serial, date.wall_ns)

    def load(self, name: Name, trust: Trust) -> None:
        path = name.path
        if name.generation is not None:
            return
        record = self._records.version(path)
        if record is not None and record.date is not None:
            ticket = self._ticket(record.date, trust)
            stamps = ticket and self._records.stamps()
            changed = max(stamps.of_name(path), OWN_WRITES.of_name(path)) if stamps else None
            if ticket is not None and changed is not None and changed < ticket.wall_ns:
                settled = is_settled(record.version.written_at, record.date.server)
                self._metadata.keep(self._scope, name, Fact(record.version, ticket, settled))
        self.load_listings(path, trust)

    def keep_listed(self, path: str, fact: Fact) -> None:
        """Record a version from a listing, so that a later process need not list."""
        fact.is_stored = True
        record = self._records.version(path)
        if record is None or record.date is None or record.date.wall_ns < fact.ticket.wall_ns:
            date = Date(fact.ticket.wall_ns, fact.ticket.time, None)
            self._records.keep_version(path, fact.version, date)

    def load_listings(self, path: str, trust: Trust) -> None:
        """Those that could hold `path`, unless this process has them or later ones."""
        for prefix, flat, date in self._records.listings_above(path):
            query = Query(prefix, flat)
            if self._is_news(query, date) and self._ticket(date, trust) is not None:
                self._metadata.flights.share(
                    ("stored", self._scope, query),
                    self._metadata.ticket,
                    partial(self._load_listing, query, date, trust),
                    lambda _: True,
                    lambda *_: True,
                )

    def _is_news(self, query: Query, date: Date) -> bool:
        kept = self._metadata.listings_above(self._scope, query.prefix)
        return not any(each.query == query and each.ticket.wall_ns >= date.wall_ns for each in kept)

    def _load_listing(self, query: Query, date: Date, trust: Trust, _: Ticket) -> None:
        ticket, stamps = self._ticket(date, trust), self._records.stamps()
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
        if is_plain and len(listed.listing):
            date = Date(ticket.wall_ns, ticket.time, listed.seen_at)
            content = listed.listing.dump(), listed.page_objects
            self._records.keep_listing(query.prefix, query.flat, date, content)
