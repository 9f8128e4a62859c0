"""A tree, one directory at a time.

The top costs one listing of its level. What lies under it comes from a flat listing, if the caller
prunes nothing there and few enough pages cover it. That stays in the catalog, so a slow walk sees
this process's writes.
"""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from gcsblockfs._base.status import StatusError, invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.answers import Name
from gcsblockfs._gcs.listing import Listing
from gcsblockfs._gcs.pages import Page, Query
from gcsblockfs._namespace.entries import DIRECTORY, Entry, Found, with_details
from gcsblockfs._namespace.listing import LISTINGS_AT_ONCE, Level, buckets, children, made_children
from gcsblockfs._namespace.paths import check_depth, directory_name, prefix_of
from gcsblockfs._namespace.stat import Namespace

# With fewer directories in it, a page saves no requests.
_FOLDERS_PER_PAGE = 3
# A flat listing may take this many pages, or more if its folder has more subfolders to list.
_FLAT_PAGES = 5

# Each folder of a hierarchical bucket, under its parent. A flat listing lacks the empty ones.
_Folders = dict[str, list[str]]


def walk(
    ns: Namespace,
    name: Name,
    level: Level,
    depth: int | None,
    topdown: bool,
    on_error: str | Callable[[OSError], object],
    detail: bool,
) -> Iterator[tuple[str, Any, Any]]:
    check_depth(depth)
    if not callable(on_error) and on_error not in ("omit", "ignore", "raise", None):
        raise invalid(f"on_error={on_error!r}: expected 'omit', 'raise' or a function")
    path = name.path if name.generation is None else f"{name.path}#{name.generation}"
    return _flattened(_Walk(ns, topdown, on_error, detail, level).visit(path, depth))


def _flattened(top: Iterator[Any]) -> Iterator[tuple[str, Any, Any]]:
    """Run the visits that visits yield. A tree may be deeper than Python's stack."""
    visits = [top]
    while visits:
        if (found := next(visits[-1], None)) is None:
            visits.pop()
        elif isinstance(found, tuple):
            yield found
        else:
            visits.append(found)


@dataclass(frozen=True)
class _Walk:
    ns: Namespace
    topdown: bool
    on_error: str | Callable[[OSError], object]
    detail: bool
    level: Level

    def visit(self, path: str, depth: int | None, folders: _Folders | None = None) -> Iterator[Any]:
        """Yield a directory and the visits of its children.

        `folders` is given if a flat listing of a parent has been made.
        """
        root = prefix_of(path)
        flat = None if folders is None else self.ns.listings.cached(root, flat=True)
        try:
            if flat is None or folders is None:
                entries, folders = self._level(path), None
            else:
                entries = _level_of(self.ns, flat, root, folders.get(root, []))
        except OSError as error:
            if callable(self.on_error):
                self.on_error(error)
            elif self.on_error == "raise" or not isinstance(error, FileNotFoundError):
                raise
            return
        subfolders: Found = {name: entry for name, entry in entries if entry is DIRECTORY}
        objects: Found = {name: entry for name, entry in entries if entry is not DIRECTORY}
        directories, files = (
            _by_last_part(root, each, self.detail) for each in (subfolders, objects)
        )
        below = {_last_part(root, name): name for name in subfolders}
        if self.topdown:
            yield directory_name(root), directories, files
        if depth != 1 and directories:
            is_pruned = len(directories) < len(below)
            if folders is None and depth is None and not is_pruned and path and self._may_cache:
                folders = self._list_flat(root, max(_FLAT_PAGES, len(below) // _FOLDERS_PER_PAGE))
            paths = [below.get(child, root + child) for child in directories]
            for child in paths if folders is not None else self._listed_ahead(paths):
                yield self.visit(child, depth and depth - 1, folders)
        if not self.topdown:
            yield directory_name(root), directories, files

    @property
    def _may_cache(self) -> bool:
        return self.level == Level() and self.ns.reader.versions.freshness.ttl != 0

    def _level(self, path: str) -> list[tuple[str, Entry]]:
        if not path:
            return [(info["name"][:-1], DIRECTORY) for info in buckets(self.ns)]
        return children(self.ns, self.ns.parse(path), self.level)

    def _list_flat(self, root: str, pages: int) -> _Folders | None:
        def go_on(number: int, page: Page) -> bool:
            parents = {item["name"].rpartition("/")[0] for item in page.items}
            return number < pages and len(parents) >= _FOLDERS_PER_PAGE

        questions: list[Callable[[], Any]] = [
            partial(self.ns.listings.under_while, Query(root, flat=True), go_on),
            partial(self.ns.api.folders.under, root, pages),
        ]
        try:
            listing, prefixes = run_all(lambda ask: ask(), questions, len(questions))
        except StatusError:  # each directory will tell of its own failure
            return None
        if listing is None or prefixes is None:
            return None
        folders: _Folders = {}
        for prefix in prefixes:
            folders.setdefault(prefix[: prefix.rindex("/", 0, -1) + 1], []).append(prefix)
        return folders

    def _listed_ahead(self, paths: list[str]) -> Iterator[str]:
        """List folders ahead, in groups that double, so that stopping early wastes little."""

        def list_level(path: str) -> None:
            with contextlib.suppress(StatusError):
                self.ns.listings.under(prefix_of(path), flat=False)

        done = 0
        while group := paths[done : done + min(done + 1, LISTINGS_AT_ONCE)]:
            if len(group) > 1 and self._may_cache:
                run_all(list_level, group, LISTINGS_AT_ONCE)
            yield from group
            done += len(group)


def _last_part(root: str, name: str) -> str:
    return name[len(root) if root != "/" else 0 :].removesuffix("/")


def _by_last_part(root: str, found: Found, detail: bool) -> Any:
    if detail:
        return {_last_part(root, name): info for name, info in with_details(found).items()}
    return [_last_part(root, name) for name in found]


def _level_of(
    ns: Namespace, flat: Listing, root: str, more_folders: Collection[str]
) -> list[tuple[str, Entry]]:
    """What `ls` would give."""
    paths, folders, row = flat.paths, set(more_folders), 0
    files: list[tuple[str, Entry]] = []
    while row < len(paths):
        path = paths[row]
        if (end := path.find("/", len(path) - len(path[len(root) :].lstrip("/")))) >= 0:
            folders.add(path[: end + 1])
            row = bisect.bisect_left(paths, f"{path[:end]}0", row + 1)  # "0" follows "/"
            continue
        if path[-1] != "/" or flat.size(row):
            files.append((path, (flat, row)))
        row += 1
    folders.update(made_children(ns, root, files))
    return [*((name, DIRECTORY) for name in sorted(map(directory_name, folders))), *files]
