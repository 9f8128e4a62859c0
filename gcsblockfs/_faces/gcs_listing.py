"""`GCSBlockFileSystem`, listings: a tree of directories over GCS's flat names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from gcsblockfs._base.status import invalid, not_found
from gcsblockfs._catalog.versions import Name
from gcsblockfs._faces.caching_fs import Info, file_info
from gcsblockfs._faces.gcs_info import (
    GCSInfo,
    directory_info,
    directory_name,
    is_bucket,
    is_marker,
    prefix_of,
)
from gcsblockfs._sources.fetcher import ObjectVersion

# A name, with its version if it is a file's. A listing can be long, so `info` dicts come last.
Entry = tuple[str, ObjectVersion | None]


def entry_info(name: str, version: ObjectVersion | None) -> Info:
    return file_info(name, version, version.size) if version else directory_info(prefix_of(name))


def _directory_entry(prefix: str) -> Entry:
    return directory_name(prefix), None


def check_depth(maxdepth: int | None) -> None:
    if maxdepth is not None and maxdepth < 1:
        raise invalid(f"maxdepth={maxdepth}: must be at least 1")


class GCSListing(GCSInfo):
    @property
    def buckets(self) -> list[str]:
        return [f"{resource['name']}/" for resource in self._api.list_buckets()]

    def _entries(
        self, prefix: str, *, flat: bool, versions: bool = False, markers: bool = False
    ) -> tuple[list[Entry], list[Entry], bool]:
        """The files and directories that start with `prefix`, and whether anything does."""
        listing = self._listings.under(prefix, flat=flat, all_versions=versions)
        found = [entry for entry in listing.objects if markers or not is_marker(*entry)]
        files: list[Entry] = (
            [(f"{path}#{each.generation}", each) for path, each in found] if versions else [*found]
        )
        return files, [*map(_directory_entry, listing.prefixes)], bool(listing)

    def _lone_file(self, name: Name, versions: bool) -> list[Entry]:
        if versions:
            found = self._entries(name.path, flat=False, versions=True)[0]
            return [entry for entry in found if entry[0].rpartition("#")[0] == name.path]
        version = self._file_version(name, with_details=True)
        path = name.path if name.generation is None else f"{name.path}#{name.generation}"
        return [(path, version)] if version else []

    def ls(
        self,
        path: Any,
        detail: bool = False,
        prefix: str = "",
        versions: bool = False,
        refresh: bool = False,
        **kwargs: Any,
    ) -> list[Any]:
        """One level. Sizes are the stored ones, also for gzip-encoded objects."""
        name = self._split_generation(path)
        if refresh:
            self.invalidate_cache(name.path)
        if not name.path:
            buckets = [
                {**resource, "name": f"{resource['name']}/", "size": 0, "type": "directory"}
                for resource in self._api.list_buckets()
            ]
            return buckets if detail else [info["name"] for info in buckets]
        start = prefix_of(name.path) + prefix
        files, directories, exists = self._entries(start, flat=False, versions=versions)
        entries = directories + files
        may_be_file = not (exists or prefix or is_bucket(name.path))
        if may_be_file and not (entries := self._lone_file(name, versions)):
            raise not_found(name.path)
        entries.sort(key=lambda entry: entry[0])
        return [entry_info(*entry) if detail else entry[0] for entry in entries]

    def _find(
        self,
        path: str,
        maxdepth: int | None,
        withdirs: bool,
        prefix: str = "",
        folders: set[str] | None = None,
        **options: bool,
    ) -> dict[str, ObjectVersion | None]:
        """`folders` receives every directory's name, also where an object of that name hides it."""
        check_depth(maxdepth)
        name = self._split_generation(path)
        if not name.path:
            raise invalid("cannot search every bucket at once; name one")
        root = prefix_of(name.path)
        is_flat = maxdepth != 1 or "/" in prefix
        files, directories, exists = self._entries(root + prefix, flat=is_flat, **options)
        if not (exists or prefix or is_bucket(root)):
            files = self._lone_file(name, options.get("versions", False))
        elif exists and not prefix and not is_bucket(root):
            directories.append(_directory_entry(root))
        if folders is not None:
            folders.update(directory for directory, _ in directories)
        # Where a name is both, the object wins.
        found = dict((directories if withdirs else []) + files)
        if maxdepth is not None:
            too_deep = root.count("/") + maxdepth
            found = {k: v for k, v in found.items() if k.removesuffix("/").count("/") < too_deep}
        return {name: found[name] for name in sorted(found)}

    def find(
        self,
        path: Any,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        prefix: str = "",
        versions: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Everything under `path`, from one paged listing."""
        found = self._find(path, maxdepth, withdirs, prefix, versions=versions)
        return {name: entry_info(name, found[name]) for name in found} if detail else list(found)

    def walk(
        self,
        path: Any,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: str | Callable[[OSError], object] = "omit",
        detail: bool = False,
        **kwargs: Any,
    ) -> Iterator[tuple[str, Any, Any]]:
        """As fsspec's, but "omit" passes over only what is missing, not refusals or outages."""
        check_depth(maxdepth)
        root = prefix_of(self._strip_protocol(path))
        try:
            entries = self.ls(path, detail=True, **kwargs)
        except OSError as error:
            if callable(on_error):
                on_error(error)
            elif on_error == "raise" or not isinstance(error, FileNotFoundError):
                raise
            return
        start = len(root) if root != "/" else 0
        found: dict[str, dict[str, Info]] = {"directory": {}, "file": {}}
        for info in entries:
            found[info["type"]][info["name"][start:].removesuffix("/")] = info
        directories, files = (each if detail else list(each) for each in found.values())
        if topdown:
            yield directory_name(root), directories, files
        if maxdepth != 1:
            for child in directories:  # the caller may have pruned them
                below = found["directory"][child]["name"]
                depth = maxdepth and maxdepth - 1
                yield from self.walk(below, depth, topdown, on_error, detail, **kwargs)
        if not topdown:
            yield directory_name(root), directories, files

    def du(
        self,
        path: Any,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Stored sizes, from one paged listing."""
        found = self.find(path, maxdepth, withdirs, detail=True, **kwargs)
        sizes = {name: info["size"] for name, info in found.items()}
        return sum(sizes.values()) if total else sizes
