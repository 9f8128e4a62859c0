"""What a request has told, and when: about one name, or about all under a prefix."""

from __future__ import annotations

import dataclasses
import marshal
from typing import NamedTuple

from gcsblockfs._base.clock import RequestTime
from gcsblockfs._catalog.freshness import SETTLING_SECONDS, is_settled
from gcsblockfs._gcs.listing import Listing
from gcsblockfs._gcs.pages import Query
from gcsblockfs._sources.fetcher import ObjectVersion


class Name(NamedTuple):
    """A path, and a generation where the caller asked for one."""

    path: str
    generation: str | None = None


_PACKED_FIELDS = [each.name for each in dataclasses.fields(ObjectVersion) if each.name != "details"]


class CatalogEntry:
    __slots__ = (
        "asked_at",
        "checked",
        "described",
        "first_seen",
        "is_listed",
        "is_overtaken",
        "is_settled",
        "is_stored",
        "version",
    )

    def __init__(
        self,
        version: ObjectVersion | None,
        asked_at: RequestTime,
        is_settled: bool = False,
        is_listed: bool = False,
    ) -> None:
        self.version = version  # None for an absence
        self.asked_at = asked_at
        self.is_settled = is_settled
        self.is_listed = is_listed
        # Whether the name is known to have changed since.
        self.is_overtaken = False
        # Whether `cache_dir` has it too, as it has whatever a request for the name learned.
        self.is_stored = not is_listed
        # The details can be older than the version, which a data request also confirms.
        self.described = asked_at
        self.first_seen: float | None = None
        # The epochs of `Changes` in which it was last found to be the latest answer.
        self.checked: object = None

    def differs(self, version: ObjectVersion | None) -> bool:
        return (self.version and self.version.generation) != (version and version.generation)

    def inherit(self, older: CatalogEntry, with_details: bool) -> None:
        """Keep what an older answer about the same version told and this one does not."""
        new, old = self.version, older.version
        if new is None or old is None or (new.generation, new.size) != (old.generation, old.size):
            return
        if older.first_seen is not None:
            self.first_seen = older.first_seen
        # Where the server gives no dates, watching a version is the only way to learn its age.
        watched = 0.0 if self.first_seen is None else self.asked_at.time - self.first_seen
        self.is_settled = self.is_settled or older.is_settled or watched >= SETTLING_SECONDS
        if new.crc32c is None and old.crc32c is not None:
            self.version = new = dataclasses.replace(new, crc32c=old.crc32c)
        if with_details and new.details is None and old.details is not None:
            self.version = dataclasses.replace(new, details=old.details)
            self.described = older.described

    def pack(self) -> bytes | None:
        """The entry as bytes, without its details. None if there is nothing to keep."""
        if self.version is None:
            return None
        values = [getattr(self.version, name) for name in _PACKED_FIELDS]
        try:
            return marshal.dumps((values, tuple(self.asked_at), self.is_settled))
        except ValueError:  # a fetcher's own types
            return None

    @classmethod
    def unpack(cls, packed: bytes) -> CatalogEntry:
        values, asked_at, is_settled = marshal.loads(packed)
        version = ObjectVersion(**dict(zip(_PACKED_FIELDS, values, strict=True)))
        return cls(version, RequestTime(*asked_at), is_settled)


class Listed(NamedTuple):
    query: Query
    listing: Listing
    asked_at: RequestTime
    # The server's time at `asked_at`.
    seen_at: float | None
    # How many objects a page held, if there were several pages.
    page_objects: int | None = None
    # False for a page that stands alone, and so ends with its last object.
    is_finished: bool = True
    # Whether none of its objects was recently written.
    is_settled: bool = False

    @property
    def is_whole(self) -> bool:
        return self.is_finished and self.query.start is None

    def covers(self, path: str) -> bool:
        """Whether it would hold `path`, had there been such an object."""
        query, paths = self.query, self.listing.paths
        if query.all_versions or not path.startswith(query.prefix):
            return False
        if query.match_glob is not None:
            return self.listing.index(path) is not None
        return (
            (query.flat or path.find("/", len(query.prefix)) < 0)
            and (query.start is None or query.start <= path)
            and (self.is_finished or (bool(paths) and path <= paths[-1]))
        )

    def entry(self, path: str) -> CatalogEntry:
        """What it says of a path that it covers."""
        if (index := self.listing.index(path)) is None:
            return CatalogEntry(None, self.asked_at, is_listed=True)
        version = self.listing.version(index)
        settled = is_settled(version.written_at, self.seen_at)
        return CatalogEntry(version, self.asked_at, settled, is_listed=True)
