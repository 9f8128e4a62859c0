"""The listings that callers were shown, from which their next reads are predicted."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from gcsblockfs._base.clock import RequestTime
from gcsblockfs._base.table import Table
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.metadata import MAX_NAMES, MetadataCache
from gcsblockfs._catalog.versions import Versions
from gcsblockfs._gcs.listing import Members
from gcsblockfs._sources.paths import common_start, folder_of, folders_above

_PER_FOLDER = 4
# A wide listing this much older than a narrow one belongs to other work.
SAME_WORK_SECONDS = 60.0


class _Showing(NamedTuple):
    asked_at: RequestTime
    kind: Hashable
    members: Members
    is_choice: bool


def _memory(key: object, showings: tuple[_Showing, ...]) -> int:
    # A choice shares the memory of the listing that it was made from.
    return sum({each.members.memory for each in showings})


class Shown:
    def __init__(self, metadata: MetadataCache) -> None:
        self._metadata = metadata
        self._by_folder: Table[tuple[str, str], tuple[_Showing, ...]] = Table(
            metadata.budget, _memory
        )

    def clear(self) -> None:
        self._by_folder.clear()

    def add(self, scope: str, asked_at: RequestTime, members: Members, is_choice: bool) -> None:
        """Remember a listing that was shown. `is_choice` if the caller picked it by a pattern."""
        if len(members) < 2 or members.memory > self._metadata.budget:
            return
        key = (scope, folder_of(members.prefix))
        kind = (members.prefix, members.path(0), is_choice)
        others = [each for each in self._by_folder.get(key, ()) if each.kind != kind]
        showings = (_Showing(asked_at, kind, members, is_choice), *others[: _PER_FOLDER - 1])
        self._by_folder.put(key, showings)

    def add_matches(self, versions: Versions, paths: Sequence[str]) -> None:
        """Remember files that the caller was shown, out of what was just listed or looked up."""
        if len(paths) >= 2:
            self.add(versions.scope, versions.now(), _members_among(versions, paths), True)

    def siblings(self, scope: str, path: str) -> tuple[Members, int] | None:
        """The files that the caller was last shown with `path`, and its place among them."""
        if not self._by_folder.weight:
            return None
        found = [
            (showing, index)
            for folder in folders_above(path)
            for showing in self._by_folder.get((scope, folder), ())
            if (index := showing.members.index(path)) is not None
        ]
        if not found:
            return None
        found.sort(key=lambda each: each[0].asked_at, reverse=True)
        best, index = found[0]
        if not best.is_choice:
            earliest = best.asked_at.time - SAME_WORK_SECONDS
            recent = (each for each in found if each[0].asked_at.time >= earliest)
            best, index = min(recent, key=lambda each: len(each[0].members.prefix))
        return best.members, index


def _members_among(versions: Versions, paths: Sequence[str]) -> Members:
    folder = folder_of(common_start(paths))
    listings = versions.metadata.listings_above(versions.scope, folder)
    for listed in sorted(listings, key=lambda each: each.asked_at, reverse=True):
        listing = listed.listing
        if listed.covers(paths[0]) and listed.covers(paths[-1]):
            indices = {index for index in map(listing.index, paths) if index is not None}
            if len(indices) == len(paths):
                is_all = len(indices) == len(members := listing.members())
                return members if is_all else Members.of(listing, sorted(indices))
    seen = {path: versions.last_seen(Name(path)) for path in paths[:MAX_NAMES]}
    return Members.of_versions(folder, {path: each for path, each in seen.items() if each})
