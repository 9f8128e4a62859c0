"""Which version a name means, for one source and one `metadata_ttl`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from gcsblockfs._base.status import NotFoundError, not_found
from gcsblockfs._catalog.metadata import MetadataCache, Ticket
from gcsblockfs._sources.fetcher import ObjectVersion, Source


class Name(NamedTuple):
    """A path, and a generation where the caller asked for one."""

    path: str
    generation: str | None = None


class Versions:
    def __init__(self, metadata: MetadataCache, source: Source, ttl: float) -> None:
        self.metadata = metadata
        self.source = source
        self.ttl = ttl

    def kind(self, generation: str | None = None) -> tuple[str, str | None]:
        """The kind of fact whose value is a version, or None for an absent object."""
        return self.source.scope, generation

    def last_seen(self, name: Name) -> ObjectVersion | None:
        fact = self.metadata.get(name.path, self.kind(name.generation))
        return fact.value if fact else None

    def known(self, name: Name) -> ObjectVersion | None:
        """The version, if cached metadata can be trusted for it. Raises for a known absence."""
        fact = self.metadata.get(name.path, self.kind(name.generation))
        if fact is None or not self.metadata.is_fresh(fact.time, self.ttl):
            return None
        if fact.value is None:
            raise not_found(name.path)
        version: ObjectVersion = fact.value
        return None if version.is_growing else version

    def get(self, name: Name, with_details: bool = False) -> ObjectVersion:
        known = self.known(name)
        if known is not None and not (with_details and known.details is None):
            return known
        return self.ask(name, "stat", lambda: self.source.stat(*name))

    def ask(self, name: Name, how: str, ask: Callable[[], ObjectVersion]) -> ObjectVersion:
        """Learn and record a version. Threads that ask in the same way share one request."""
        path, kind = name.path, self.kind(name.generation)

        def ask_and_record(ticket: Ticket) -> ObjectVersion:
            try:
                version = ask()
            except NotFoundError:
                self.metadata.put(ticket, path, [(path, kind, None)])
                raise
            self.metadata.put(ticket, path, [(path, kind, version)])
            return version

        return self.metadata.ask_once(path, (kind, how), self.ttl, ask_and_record)

    def forget(self, name: Name) -> None:
        """Distrust what is known of a name, because its version turned out to be gone."""
        self.metadata.invalidate(name.path, is_write=False)

    def ticket(self) -> Ticket:
        return self.metadata.ticket()

    def record(self, ticket: Ticket, name: Name, version: ObjectVersion | None) -> None:
        self.metadata.put(ticket, name.path, [(name.path, self.kind(name.generation), version)])

    def is_current(self, ticket: Ticket, path: str) -> bool:
        is_fresh = self.metadata.is_fresh(ticket.time, self.ttl)
        return is_fresh and not self.metadata.is_overtaken(ticket, path)

    def may_have_written(self, ticket: Ticket, path: str) -> bool:
        return self.metadata.may_have_written(ticket, path)

    def siblings(self, path: str) -> tuple[Any, int] | None:
        return None

    def renew(self, paths: Iterable[str]) -> None:
        for path in paths:
            with contextlib.suppress(Exception):
                self.get(Name(path))
