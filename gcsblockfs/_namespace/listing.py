"""One level of a directory, or all under it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from gcsblockfs._base.status import UsageError, invalid, not_found
from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.answers import Name
from gcsblockfs._gcs.listing import Listing
from gcsblockfs._gcs.pages import Page, Query
from gcsblockfs._gcs.resources import APPEND_PART
from gcsblockfs._namespace import made
from gcsblockfs._namespace.entries import (
    DIRECTORY,
    Entry,
    File,
    Found,
    Info,
    entry_info,
    size_of,
    with_details,
)
from gcsblockfs._namespace.paths import (
    check_depth,
    directory_name,
    glob_regex,
    is_bucket,
    is_marker,
    literal_start,
    prefix_of,
)
from gcsblockfs._namespace.stat import Namespace, directory, file_version

LISTINGS_AT_ONCE = 32
# A request for a directory of its own costs about as much as this many names in a page.
_NAMES_PER_REQUEST = 50
_SPECIAL = re.compile(r"(\[[^/]*\]|[*?[\]{},\\])+")


class Search(NamedTuple):
    """What is wanted of the names that start with the prefix `root` and then with `start`."""

    root: str
    start: str = ""
    depth: int | None = None
    # The parts of a pattern after `root`. They only save requests: more than matches may be found.
    parts: Sequence[str] = ()
    versions: bool = False
    with_markers: bool = False
    with_made: bool = True
    with_hidden: bool = False


class Level(NamedTuple):
    """What is wanted of one level of a directory."""

    start: str = ""
    versions: bool = False
    limit: int | None = None

    @classmethod
    def of(cls, start: str | None, versions: bool, limit: object) -> Level:
        if limit is not None and not (isinstance(limit, Integral) and int(limit) >= 1):
            raise invalid(f"max_results={limit!r}: expected a whole number of at least 1")
        return cls(start or "", bool(versions), None if limit is None else int(limit))


def buckets(ns: Namespace, start: str = "") -> list[Info]:
    return [
        {**resource, "name": f"{resource['name']}/", "size": 0, "type": "directory"}
        for resource in ns.api.list_buckets()
        if resource["name"].startswith(start)
    ]


def ls(ns: Namespace, name: Name, level: Level, detail: bool) -> list[Any]:
    if not name.path:
        found = buckets(ns, level.start)[: level.limit]
        return found if detail else [info["name"] for info in found]
    return [entry_info(*entry) if detail else entry[0] for entry in children(ns, name, level)]


def children(ns: Namespace, name: Name, level: Level) -> list[tuple[str, Entry]]:
    """Sorted. A name that is both an object and a directory is there twice."""
    start, versions, limit = level
    entries: list[tuple[str, Entry]] = []
    exists = False
    for prefix in (prefixes := [prefix_of(name.path) + start]):  # it grows meanwhile
        if limit is None:
            listing = ns.listings.under(prefix, flat=False, all_versions=versions)
            files, folders = [*_files(listing, versions)], {*listing.prefixes}
            exists |= not listing.is_empty
        else:
            files, folders, has_objects = _first_pages(ns, prefix, versions, limit)
            exists |= has_objects
        for folder in folders | made_children(ns, prefix, files):
            if folder.endswith("//"):  # it has no name of its own, so `a//b` shows in `a`
                prefixes.append(folder)
            else:
                entries.append((directory_name(folder), DIRECTORY))
        entries += files
    if not (entries or exists or start or is_bucket(name.path)):
        if name.path.endswith("//"):  # a root that ends in a slash, joined to an empty name
            return children(ns, Name(name.path[:-1]), level)
        entries += _lone_file(ns, name, versions)
        if not entries and directory(ns, name) is None:
            raise not_found(name.path)
    entries.sort(key=lambda entry: entry[0])
    return entries[:limit]


def made_children(ns: Namespace, prefix: str, files: Iterable[tuple[str, Entry]]) -> set[str]:
    """The directories that were made in one level, without those that an object has replaced."""
    found = set(made.children(endpoint := ns.api.endpoint, prefix))
    clashes = found.intersection(f"{name}/" for name, _ in files) if found else ()
    return found.difference(each for each in clashes if made.is_empty(endpoint, each))


def _first_pages(
    ns: Namespace, prefix: str, versions: bool, count: int
) -> tuple[list[tuple[str, File]], set[str], bool]:
    first = ns.api.list_first(prefix, count + 1, versions)  # one may be the directory's marker
    files: list[tuple[str, File]] = [
        (f"{path}#{version.generation}" if versions else path, version)
        for path, version in first.objects
        if not is_marker(path, version.size) and APPEND_PART not in path
    ]
    return files, set(first.prefixes), bool(first.objects)


def _files(listing: Listing, versions: bool, markers: bool = False) -> Iterator[tuple[str, File]]:
    for row, path in enumerate(listing.paths):
        if markers or path[-1] != "/" or listing.size(row):
            yield f"{path}#{listing.version(row).generation}" if versions else path, (listing, row)


def _lone_file(ns: Namespace, name: Name, versions: bool) -> list[tuple[str, File]]:
    if versions:
        listing = ns.listings.under(name.path, flat=False, all_versions=True)
        found = _files(listing, versions=True)
        return [entry for entry in found if entry[0].rpartition("#")[0] == name.path]
    try:
        version = file_version(ns, name, with_details=True)
    except PermissionError:
        if directory(ns, name) is None:
            raise
        return []
    path = name.path if name.generation is None else f"{name.path}#{name.generation}"
    return [(path, version)] if version else []


def root_of(name: Name) -> str:
    if not name.path:
        raise invalid("cannot search every bucket at once; name one")
    return prefix_of(name.path)


def find(
    ns: Namespace, name: Name, search: Search, with_directories: bool, detail: bool
) -> list[str] | dict[str, Info]:
    listings = _listings(ns, search)
    if (
        not (detail or with_directories or search.depth or search.versions)
        and (listing := listings[0]).paths
    ):
        # The commonest long listing, with nothing but the name held for each file.
        return [
            path for row, path in enumerate(listing.paths) if path[-1] != "/" or listing.size(row)
        ]
    found = _found(ns, name, search, listings, with_directories)
    if search.depth:
        note_shown(ns, found)
    return with_details(found) if detail else list(found)


def du(
    ns: Namespace, name: Name, search: Search, with_directories: bool, total: bool
) -> int | dict[str, int]:
    listings = _listings(ns, search)
    if total and not search.depth and listings[0].paths:
        return sum(listings[0].sizes)
    found = _found(ns, name, search, listings, with_directories)
    sizes = {each: size_of(entry) for each, entry in found.items()}
    return sum(sizes.values()) if total else sizes


def note_shown(ns: Namespace, found: Found) -> None:
    """Tell prediction which files the caller chose out of a listing."""
    ns.note_matches([name for name, entry in found.items() if entry is not DIRECTORY])


def gather(
    ns: Namespace,
    name: Name,
    search: Search,
    with_directories: bool,
    folders: set[str] | None = None,
) -> Found:
    """Sorted. `folders` receives each directory's prefix, also where an object hides its name."""
    return _found(ns, name, search, _listings(ns, search), with_directories, folders)


def _found(
    ns: Namespace,
    name: Name,
    search: Search,
    listings: list[Listing],
    with_directories: bool,
    folders: set[str] | None = None,
) -> Found:
    root, exists = search.root, not all(listing.is_empty for listing in listings)
    found: Found = {}
    lone: list[tuple[str, File]] = []
    is_itself_wanted = not (search.start or is_bucket(root))
    if is_itself_wanted and not exists and not search.parts:
        lone = _lone_file(ns, name, search.versions)
        exists = with_directories and not lone and bool(directory(ns, name, search.with_made))
    if with_directories:
        folders = set() if folders is None else folders
        for listing in listings:
            folders.update(listing.prefixes)
            add_folders(folders, listing.paths, root + search.start)
        if search.with_made:
            folders.update(made.under(ns.api.endpoint, root + search.start))
        if is_itself_wanted and exists:
            folders.add(root)
        named = (each for each in folders if each == root or not each.endswith("//"))
        found.update((directory_name(each), DIRECTORY) for each in named)
    found.update(lone)
    for listing in listings:
        found.update(_files(listing, search.versions, search.with_markers))
        found.update(listing.hidden if search.with_hidden else {})
    names: Iterable[str] = found
    if search.depth is not None:
        too_deep = root.count("/") + search.depth
        names = (each for each in found if each.removesuffix("/").count("/") < too_deep)
    return {each: found[each] for each in sorted(names)}


def add_folders(folders: set[str], paths: Iterable[str], prefix: str) -> None:
    """Add the prefixes, longer than `prefix`, that `paths` lie under."""
    for path in paths:
        end = path.rfind("/") + 1
        while end > len(prefix) and path[:end] not in folders:
            folders.add(path[:end])
            end = path.rfind("/", 0, end - 1) + 1


def _listings(ns: Namespace, search: Search) -> list[Listing]:
    """Listings that together hold all that is wanted."""
    check_depth(search.depth)
    prefix = search.root + search.start
    if search.depth == 1 and "/" not in search.start:
        return [ns.listings.under(prefix, flat=False, all_versions=search.versions)]
    if not search.versions and (cached := ns.listings.cached(prefix, flat=True)) is not None:
        return [cached]
    can_descend = search.depth and not (
        search.versions or "/" in search.start or "**" in search.parts
    )

    def go_on(number: int, page: Page) -> bool:
        return number > 1 or not _is_mostly_unwanted(search, page)

    def flat(match_glob: str | None) -> list[Listing]:
        query = Query(prefix, True, search.versions, match_glob)
        listing = ns.listings.under_while(query, go_on if can_descend else None)
        return _level_by_level(ns, search) if listing is None else [listing]

    if match_glob := _server_glob(search):
        with contextlib.suppress(UsageError, NotImplementedError):  # the endpoint has no globs
            return flat(match_glob)
    return flat(None)


def _server_glob(search: Search) -> str | None:
    """A glob for the server that lets pass each match, and all that lies under one.

    It has only stars, on which fsspec and GCS agree.
    """
    rest = "/".join(part if part == "**" else _SPECIAL.sub("*", part) for part in search.parts)
    if not rest.removeprefix(search.start).strip("*/"):
        return None
    start = _SPECIAL.sub("*", search.root.partition("/")[2])
    glob = re.sub(r"\*\*+", "**", f"{start}{rest}**".replace("**/", "**"))
    return glob if len(glob.encode()) <= 1024 else None


def _is_mostly_unwanted(search: Search, page: Page) -> bool:
    """Whether a page is filled by a few directories that would be cheaper to ask one by one."""
    depth, skipped = search.depth or 0, len(search.root.partition("/")[2])
    names = [item["name"][skipped:] for item in page.items]
    pattern = glob_regex("/".join(search.parts) or "**")
    wanted = sum(name.count("/") < depth and bool(pattern.match(name)) for name in names)
    parents = {tuple(name.split("/")[:-1][: depth - 1]) for name in names}
    return 2 * wanted < len(names) and len(parents) <= max(3, len(names) // _NAMES_PER_REQUEST)


def _level_by_level(ns: Namespace, search: Search) -> list[Listing]:
    listings: list[Listing] = []
    folders = [search.root]
    for level in range(search.depth or 0):
        part = search.parts[level] if search.parts else None
        start = literal_start(part or "") if level else search.start
        prefixes = [folder + start for folder in folders]
        found = run_all(
            lambda each: ns.listings.under(each, flat=False), prefixes, LISTINGS_AT_ONCE
        )
        listings += found
        folders = [each for listing in found for each in listing.prefixes]
        if part is not None:
            pattern = glob_regex(part)
            folders = [each for each in folders if pattern.match(each.rsplit("/", 2)[1])]
    return listings
