"""Which version a name means, for one source under one filesystem's rule of freshness."""

from __future__ import annotations

from collections.abc import Iterable

from gcsblockfs._base.clock import RequestTime
from gcsblockfs._base.settings import Settings
from gcsblockfs._base.status import NotFoundError, not_found
from gcsblockfs._catalog.answers import CatalogEntry, Name
from gcsblockfs._catalog.changes import may_have_written
from gcsblockfs._catalog.freshness import Freshness, Trust, is_settled
from gcsblockfs._catalog.loops import unconfirmed_reads
from gcsblockfs._catalog.metadata import MetadataCache
from gcsblockfs._catalog.renewal import Renewal, Window
from gcsblockfs._catalog.stored import StoredAnswers
from gcsblockfs._gcs.api import Api
from gcsblockfs._sources.fetcher import ObjectVersion, Source
from gcsblockfs._sources.host.records import Records


class Versions:
    """Resolves names to versions, from the catalog if the call's trust allows, or else by asking.

    `api` is given if the source is GCS itself, whose listings and preconditions then apply.
    """

    def __init__(
        self, metadata: MetadataCache, source: Source, settings: Settings, api: Api | None
    ) -> None:
        self.metadata = metadata
        self.source = source
        self.scope = source.scope
        self.api = api
        self.now = metadata.now
        self._inflate = settings.inflate
        self.freshness = Freshness(
            metadata.clock, metadata.loops, settings.metadata_ttl, settings.immutable
        )
        self.renewal = Renewal(metadata, source, api, self.freshness)
        records: Records | None = getattr(source, "records", None)
        self.stored = StoredAnswers(records, metadata, self.scope) if records else None

    def trust_for(self, name: Name) -> Trust:
        """The trust of a call about this one name."""
        if name.generation is not None:
            return self.freshness.for_call()
        return self.freshness.for_name(name.path, self.scope)

    def inflates(self, version: ObjectVersion) -> bool:
        """Whether the version is read decompressed."""
        return version.content_encoding == "gzip" and self._inflate

    # Without a request

    def known(self, name: Name, trust: Trust) -> ObjectVersion | None:
        """The version, if it may be used without asking. Raises for an absence that may."""
        wider = self.freshness.widened(trust, name.path)
        if (entry := self._allowed(name, wider)) is None:
            return None
        if (version := entry.version) is None:
            # What an earlier listing lacks may be the very file that is being waited for.
            is_earlier_listing = entry.is_listed and entry.asked_at <= trust.began
            if is_earlier_listing or not trust.allows_unsettled(entry.asked_at):
                return None
            raise not_found(name.path)
        if version.is_growing or not (entry.is_settled or wider.allows_unsettled(entry.asked_at)):
            return None
        if wider is not trust and self.stored is not None and not entry.is_stored:
            self.stored.keep_listed(name.path, entry)
        return version

    def _allowed(self, name: Name, trust: Trust) -> CatalogEntry | None:
        """The latest answer if `trust` allows it, or else one from another process of this host."""
        entry = self.metadata.latest(self.scope, name)
        if self.stored is not None and trust.ttl and not trust.loop and not _serves(entry, trust):
            self.stored.load(name, trust)
            entry = self.metadata.latest(self.scope, name)
        return entry if _serves(entry, trust) else None

    def last_seen(self, name: Name) -> ObjectVersion | None:
        """The last version that was seen, however old, unless it is known to be gone."""
        entry = self.metadata.latest(self.scope, name)
        if entry is None or may_have_written(entry.asked_at, name.path):
            return None
        return entry.version

    def forget(self, name: Name) -> None:
        """Distrust what is known of a name, because its version turned out to be gone."""
        asked_at = self.now()
        self.metadata.invalidate(name.path)
        self.metadata.keep(self.scope, name, CatalogEntry(None, asked_at))

    def note_read(
        self, name: Name, version: ObjectVersion, trust: Trust, is_download: bool = False
    ) -> None:
        """Note whether `version` is read unasked, so that a later write carries a precondition."""
        if self.api is None or name.generation is not None:
            return
        if trust.loop is not None and not self.freshness.is_immutable(name.path):
            entry = self.metadata.latest(self.scope, name)
            if entry is None or entry.asked_at <= trust.began or entry.differs(version):
                unconfirmed_reads.add(self.api.endpoint, name.path, version.generation, is_download)
                return
        unconfirmed_reads.note_confirmed(name.path, is_download)

    # What other requests learn

    def is_current(self, asked_at: RequestTime, path: str, trust: Trust) -> bool:
        """Whether `trust` allows an answer of that time, and it is not known to be overtaken."""
        trust = self.freshness.widened(trust, path)
        return trust.allows(asked_at) and not self.metadata.has_changed(asked_at, path)

    def record(self, asked_at: RequestTime, name: Name, version: ObjectVersion | None) -> None:
        """Keep what a request learned: the version, or that none exists."""
        metadata, freshness = self.metadata, self.freshness
        seen_at = freshness.server_time_at(asked_at, self.source)
        is_fixed = name.generation is not None
        settled = version is not None and (is_fixed or is_settled(version.written_at, seen_at))
        entry = CatalogEntry(version, asked_at, settled)
        entry.first_seen = freshness.clock()
        older = metadata.latest(self.scope, name)
        if older is not None and not may_have_written(older.asked_at, name.path):
            is_valid = not older.is_overtaken
            lasting = freshness.lasting(name.path)
            entry.inherit(older, with_details=is_valid and lasting.allows(older.described))
            if is_valid and older.asked_at < asked_at and older.differs(version) and not is_fixed:
                metadata.invalidate_folders(name.path)
        if version is None:
            unconfirmed_reads.discard(name.path)
        elif not entry.is_settled:
            metadata.loops.note_recent(name.path, is_listed=False)
        metadata.keep(self.scope, name, entry)

    # With requests

    def get(self, name: Name, trust: Trust, with_details: bool = False) -> ObjectVersion:
        version = self._usable(name, trust, with_details)
        if version is None and (window := self._page_due(name, trust)) is not None:
            self.renewal.fetch(trust, window)
            version = self._usable(name, trust, with_details)
        return version or self._stat(name, trust)

    def shares_request(self, name: Name, trust: Trust) -> bool:
        """Whether `get` would take its answer from a request that serves other calls too."""
        is_being_asked = self.metadata.flights.can_join((self.scope, name), trust.allows)
        return is_being_asked or self._page_due(name, trust) is not None

    def _usable(self, name: Name, trust: Trust, with_details: bool) -> ObjectVersion | None:
        version = self.known(name, trust)
        if version is None or not with_details:
            return version
        entry = self.metadata.latest(self.scope, name)
        is_described = entry and self.freshness.widened(trust, name.path).allows(entry.described)
        return version if is_described and version.details is not None else None

    def _page_due(self, name: Name, trust: Trust) -> Window | None:
        """The listing page that would renew this name's answer, if only its age is wrong."""
        if not trust.ttl or name.generation is not None:
            return None
        entry = self.metadata.latest(self.scope, name)
        if entry is None or entry.version is None or not self._is_worth_renewing(entry, trust):
            return None
        is_fresh = _serves(entry, trust) and trust.allows(entry.described)
        return None if is_fresh else self.renewal.page_due(name.path, trust)

    def _is_worth_renewing(self, entry: CatalogEntry | None, trust: Trust) -> bool:
        """Whether a new answer would spare the reader from asking."""
        if entry is None or entry.version is None:
            return True
        if entry.version.is_growing:
            return False
        if entry.is_settled or not trust.is_careful:
            return True
        seen_at = self.source.server_time()
        return is_settled(entry.version.written_at, seen_at)

    def _stat(self, name: Name, trust: Trust) -> ObjectVersion:
        """Learn and record a version. Threads that ask for the same name share one request."""

        def ask_and_record(asked_at: RequestTime) -> ObjectVersion:
            try:
                version = self.source.stat(*name)
            except NotFoundError:
                self.record(asked_at, name, None)
                raise
            self.record(asked_at, name, version)
            return version

        def may_reuse(asked_at: RequestTime, version: ObjectVersion | None) -> bool:
            return (
                self.known(name, trust) == version if version else trust.allows_unsettled(asked_at)
            )

        return self.metadata.flights.share(
            (self.scope, name),
            ask_and_record,
            lambda asked_at: self.is_current(asked_at, name.path, trust),
            may_reuse,
        )

    def expired(self, paths: Iterable[str], trust: Trust) -> list[str]:
        """Those of the names that a new answer would make usable."""
        return [
            name.path
            for name in map(Name, paths)
            if self._allowed(name, trust) is None
            and self._is_worth_renewing(self.metadata.latest(self.scope, name), trust)
        ]


def _serves(entry: CatalogEntry | None, trust: Trust) -> bool:
    return entry is not None and not entry.is_overtaken and trust.allows(entry.asked_at)
