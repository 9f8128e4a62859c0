"""Which version a name means, for one source and one `metadata_ttl`."""

from __future__ import annotations

import contextlib
import logging
import math
from collections.abc import Iterable

from gcsblockfs._base.status import NotFoundError, StatusError, not_found
from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.facts import Fact, Name
from gcsblockfs._catalog.freshness import Freshness, Ticket, is_settled
from gcsblockfs._catalog.listed import Query
from gcsblockfs._catalog.listing import Members
from gcsblockfs._catalog.metadata import MetadataCache
from gcsblockfs._catalog.renewal import Renewal, Window
from gcsblockfs._catalog.stored import Stored
from gcsblockfs._sources.fetcher import ObjectVersion, Source
from gcsblockfs._sources.host.records import Records

__all__ = ["Members", "Name", "Versions"]

logger = logging.getLogger("gcsblockfs")

_RENEWALS_AT_ONCE = 16


class Versions:
    def __init__(self, metadata: MetadataCache, source: Source, ttl: float) -> None:
        self.metadata = metadata
        self.source = source
        self.scope = source.scope
        self.ttl = ttl
        self.freshness = Freshness(metadata.clock, ttl)
        self.renewal = Renewal(metadata, source, self.freshness)
        records: Records | None = getattr(source, "records", None)
        self.stored = Stored(records, metadata, self.scope, self.freshness) if records else None

    # Without a request

    def known(self, name: Name) -> ObjectVersion | None:
        """The version, if it may be used without asking. Raises for an absence that may."""
        metadata = self.metadata
        by_scope = metadata.facts.get(name)
        fact = by_scope.get(self.scope) if by_scope else None
        if fact is None or fact.checked is not metadata.epoch:
            fact = metadata.latest(self.scope, name)
        if fact is None or not metadata.clock() - fact.since < self.ttl:
            fact = self._load(name) if self.stored else None
        if fact is None:
            return None
        if (version := fact.version) is None:
            # What a listing lacks is asked for: it may be the very file that is being waited for.
            if self.freshness.is_careful or fact.is_listed:
                return None
            raise not_found(name.path)
        if version.is_growing or (not fact.is_settled and self.freshness.is_careful):
            return None
        return version

    def _load(self, name: Name) -> Fact | None:
        """A fresh answer that another process of this host has left."""
        if self.stored is not None and self.ttl:
            self.stored.load(name)
        fact = self.metadata.latest(self.scope, name)
        return fact if fact is not None and self.freshness.allows(fact.since) else None

    def last_seen(self, name: Name) -> ObjectVersion | None:
        """However old, unless it is known to be gone."""
        fact = self.metadata.latest(self.scope, name)
        if fact is None or self.metadata.may_have_written(fact.ticket, name.path):
            return None
        return fact.version

    def siblings(self, path: str) -> tuple[Members, int] | None:
        """The files that the caller was last shown with `path`, and its place among them."""
        return self.metadata.shown.siblings(self.scope, path)

    def forget(self, name: Name) -> None:
        """Distrust what is known of a name, because its version turned out to be gone."""
        ticket = self.ticket()
        self.metadata.doubt(name.path)
        self.metadata.keep(self.scope, name, Fact(None, ticket))

    # What other requests learn

    def ticket(self) -> Ticket:
        return self.metadata.ticket()

    def is_current(self, ticket: Ticket, path: str) -> bool:
        """Whether an answer begun at `ticket` is within the TTL and not known to be overtaken."""
        return self.freshness.allows(ticket.time) and not self.metadata.has_changed(ticket, path)

    def may_have_written(self, ticket: Ticket, path: str) -> bool:
        return self.metadata.may_have_written(ticket, path)

    def record(self, ticket: Ticket, name: Name, version: ObjectVersion | None) -> None:
        """Keep what a request that began at `ticket` learned: the version, or that none exists."""
        metadata, freshness = self.metadata, self.freshness
        seen_at = freshness.server_time_at(ticket, self.source)
        is_fixed = name.generation is not None
        settled = version is not None and (is_fixed or is_settled(version.written_at, seen_at))
        fact = Fact(version, ticket, settled)
        fact.first_seen = freshness.clock()
        older = metadata.latest(self.scope, name)
        if older is not None and not metadata.may_have_written(older.ticket, name.path):
            is_valid = older.since > -math.inf
            fact.inherit(older, with_details=is_valid and freshness.allows(older.described))
            if is_valid and older.ticket < ticket and older.differs(version) and not is_fixed:
                metadata.doubt_folders(name.path)
        metadata.keep(self.scope, name, fact)

    # With requests

    def get(self, name: Name, with_details: bool = False) -> ObjectVersion:
        version = self._usable(name, with_details)
        if version is None and self._has_expired(name) and self.renewal.before_asking(name.path):
            version = self._usable(name, with_details)
        return version or self._stat(name)

    def _usable(self, name: Name, with_details: bool) -> ObjectVersion | None:
        version = self.known(name)
        if version is None or not with_details:
            return version
        fact = self.metadata.latest(self.scope, name)
        is_described = fact is not None and self.freshness.allows(fact.described)
        return version if is_described and version.details is not None else None

    def _has_expired(self, name: Name) -> bool:
        """Whether a listing would make the name usable, because age is all that is wrong."""
        fact = self.metadata.latest(self.scope, name)
        if name.generation is not None or fact is None or fact.version is None:
            return False
        is_fresh = self.freshness.allows(min(fact.since, fact.described))
        return not is_fresh and self._is_worth_renewing(fact)

    def _is_worth_renewing(self, fact: Fact | None) -> bool:
        """False where the reader would have to ask again all the same."""
        if fact is None or fact.version is None:
            return True
        if fact.version.is_growing:
            return False
        if fact.is_settled or not self.freshness.is_careful:
            return True
        seen_at = self.source.server_time()
        return is_settled(fact.version.written_at, seen_at)

    def _stat(self, name: Name) -> ObjectVersion:
        """Learn and record a version. Threads that ask for the same name share one request."""

        def ask_and_record(ticket: Ticket) -> ObjectVersion:
            try:
                version = self.source.stat(*name)
            except NotFoundError:
                self.record(ticket, name, None)
                raise
            self.record(ticket, name, version)
            return version

        def may_reuse(version: ObjectVersion | None) -> bool:
            return self.known(name) == version if version else not self.freshness.is_careful

        return self.metadata.flights.share(
            (self.scope, name),
            self.ticket,
            ask_and_record,
            lambda ticket: self.is_current(ticket, name.path),
            may_reuse,
        )

    def renew(self, paths: Iterable[str]) -> None:
        """Bring expired names up to date, by the page or side by side. Never raises."""

        def renew_one(path: str) -> None:
            with contextlib.suppress(StatusError):
                self._stat(Name(path))

        try:
            expired = [*filter(self._needs_renewal, paths)] if self.ttl else []
            run_all(self.renewal.fetch, self.renewal.worth_fetching(expired), _RENEWALS_AT_ONCE)
            run_all(renew_one, [*filter(self._needs_renewal, expired)], _RENEWALS_AT_ONCE)
        except Exception:
            logger.debug("renewing names failed", exc_info=True)

    def survey(self, prefix: str, paths: list[str]) -> list[str]:
        """Learn of names under `prefix` by a listing. Returns those that it left in doubt.

        It never raises, and a caller who may not list gets them all back.
        """
        for from_the_first in (False, True):
            paths = [*filter(self._needs_renewal, paths)]
            if not paths or not self.ttl:
                break
            if from_the_first or not self._is_known_to_be_long(prefix):
                # With a start, it never passes for the answer to the caller's own listing.
                start = min(paths) if from_the_first else prefix
                self.renewal.fetch(Window(Query(prefix, flat=True, start=start), len(paths)))
        return [*filter(self._needs_renewal, paths)]

    def _is_known_to_be_long(self, prefix: str) -> bool:
        listings = self.metadata.listings_above(self.scope, prefix)
        return any(each.query.prefix == prefix and not each.is_finished for each in listings)

    def _needs_renewal(self, path: str) -> bool:
        fact = self.metadata.latest(self.scope, name := Name(path))
        if fact is not None and self.freshness.allows(fact.since):
            return False
        return self._is_worth_renewing(fact) and self._load(name) is None
