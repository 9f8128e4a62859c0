"""GCS listings under `metadata_ttl`, and what they tell of each name in them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any

from gcsblockfs._catalog.metadata import MAX_NAMES
from gcsblockfs._catalog.versions import Versions
from gcsblockfs._sources.gcs.api import Api, Listing
from gcsblockfs._sources.gcs.resources import Resource


def _add_folders(found: set[str], page: Listing, prefix: str) -> None:
    """Add the prefixes longer than `prefix` that the page shows to hold something."""
    found.update(page.prefixes)
    for path, _ in page.objects:
        end = path.rfind("/") + 1
        while end > len(prefix) and path[:end] not in found:
            found.add(path[:end])
            end = path.rfind("/", 0, end - 1) + 1


class Listings:
    def __init__(self, versions: Versions, api: Api) -> None:
        self._versions = versions
        self._metadata = versions.metadata
        self._api = api
        self._scope = versions.source.scope
        self._folder_kind = ("is a folder", self._scope)

    def under(self, prefix: str, *, flat: bool, all_versions: bool = False) -> Listing:
        """Its `prefixes` are all folders, at any depth if `flat`. Callers must not change it."""
        kind = (self._scope, flat, all_versions)
        fact = self._metadata.get_listing(prefix, kind)
        if fact is not None and self._metadata.is_fresh(fact.time, self._versions.ttl):
            return fact.value  # type: ignore[no-any-return]
        ticket = self._metadata.ticket()
        listing, live = Listing(), self._versions.kind()
        folders: set[str] = set()
        for page in self._api.list_pages(prefix, flat=flat, versions=all_versions):
            if not all_versions and len(listing) < MAX_NAMES:
                facts = ((path, live, version) for path, version in page.objects)
                self._metadata.put(ticket, prefix, facts)
            listing.objects += page.objects
            _add_folders(folders, page, prefix)
        listing.prefixes = sorted(folders)
        self._metadata.put_listing(ticket, prefix, kind, listing)
        if not all_versions:
            self._metadata.put(ticket, prefix, list(self._folder_facts(listing, prefix)))
        return listing

    def _folder_facts(self, listing: Listing, prefix: str) -> Iterator[tuple[str, Hashable, Any]]:
        live = self._versions.kind()
        if prefix.endswith("/"):
            yield prefix, self._folder_kind, bool(listing)
        paths = {path for path, _ in listing.objects} if listing.prefixes else set()
        for folder in listing.prefixes:
            yield folder, self._folder_kind, True
            if folder[:-1] not in paths and not folder.endswith("//"):
                yield folder[:-1], live, None

    def has_children(self, prefix: str) -> bool:
        def probe() -> bool:
            return bool(self._api.list_first(prefix, 1))

        return bool(self._remembered(prefix, self._folder_kind, probe))

    def bucket(self, name: str) -> Resource:
        return dict(
            self._remembered(name, ("bucket", self._scope), lambda: self._api.get_bucket(name))
        )

    def _remembered(self, path: str, kind: Hashable, ask: Callable[[], Any]) -> Any:
        fact = self._metadata.get(path, kind)
        if fact is not None and self._metadata.is_fresh(fact.time, self._versions.ttl):
            return fact.value
        ticket = self._metadata.ticket()
        value = ask()
        self._metadata.put(ticket, path, [(path, kind, value)])
        return value
