"""A listing as an answer: what was asked, when, and what that tells of a name."""

from __future__ import annotations

from typing import NamedTuple

from gcsblockfs._catalog.entries import CatalogEntry
from gcsblockfs._catalog.freshness import is_settled
from gcsblockfs._catalog.listing import Listing
from gcsblockfs._catalog.request_times import RequestTime


class Query(NamedTuple):
    prefix: str
    flat: bool
    all_versions: bool = False
    match_glob: str | None = None
    # For a single page from the middle: the path that it begins at.
    start: str | None = None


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
