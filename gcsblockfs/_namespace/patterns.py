"""Which names a pattern or a recursive call means."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from glob import escape, has_magic

from gcsblockfs._base.status import Code, StatusError, UsageError
from gcsblockfs._base.workers import begin, run_all
from gcsblockfs._catalog.answers import Name
from gcsblockfs._namespace import stat
from gcsblockfs._namespace.entries import DIRECTORY, Entry, Found, Info, with_details
from gcsblockfs._namespace.listing import Search, buckets, gather, note_shown, root_of
from gcsblockfs._namespace.paths import (
    check_depth,
    directory_name,
    glob_regex,
    is_bucket,
    literal_start,
    prefix_of,
)
from gcsblockfs._namespace.planning import Given
from gcsblockfs._namespace.stat import Namespace
from gcsblockfs._namespace.transfers import FILES_AT_ONCE, as_list

# None stands for a name that was given rather than found.
Expanded = dict[str, Entry | None]


def is_pattern(ns: Namespace, path: str) -> bool:
    return has_magic(path) and ns.parse(path).generation is None


def glob(
    ns: Namespace, pattern: str, maxdepth: int | None, withdirs: bool, detail: bool
) -> list[str] | dict[str, Info]:
    check_depth(maxdepth)
    with contextlib.suppress(FileNotFoundError):
        if is_pattern(ns, pattern):
            found = _matches(ns, pattern, maxdepth, withdirs)
            note_shown(ns, found)
            return with_details(found) if detail else list(found)
        if detail:
            return {pattern: stat.info(ns, ns.parse(pattern))}
        if stat.look_up(ns, ns.parse(pattern)) is not None:
            return [pattern]
    return {} if detail else []


def _matches(
    ns: Namespace,
    pattern: str,
    maxdepth: int | None,
    withdirs: bool,
    with_made: bool = True,
    folders: set[str] | None = None,
) -> Found:
    regex = glob_regex(pattern)
    root, _, start = literal_start(pattern).rpartition("/")
    if not root:
        of_buckets, _, rest = pattern.partition("/")
        found: Found = {}
        for bucket in (info["name"][:-1] for info in buckets(ns)):
            if glob_regex(of_buckets).match(bucket):
                inside = f"{bucket}/{rest}"
                found |= (
                    _matches(ns, inside, maxdepth, withdirs, with_made, folders)
                    if rest
                    else {bucket: DIRECTORY}
                )
        return found
    parts = pattern[len(root) + 1 :].removesuffix("/").split("/")
    depth = (maxdepth and parts.index("**") + maxdepth) if "**" in parts else len(parts)
    search = Search(f"{root}/", start, depth, parts, with_made=with_made)
    suffix = "/" if pattern.endswith(("/", "/**")) else ""
    return {
        name: entry
        for name, entry in gather(ns, Name(search.root), search, withdirs, folders).items()
        if regex.match(name + suffix if entry is DIRECTORY else name)
    }


@dataclass(frozen=True)
class Expander:
    ns: Namespace
    recursive: bool
    maxdepth: int | None
    with_markers: bool = False
    with_made: bool = False
    # The empty folders of a hierarchical bucket, at any depth.
    with_folders: bool = False
    # The temporary objects of appends.
    with_hidden: bool = False
    is_literal: bool = False
    # For calls that delete, or whose result must be of the very name: `run[1]` is then no pattern.
    needs_star: bool = False

    def each(self, given: Given) -> dict[str, Expanded]:
        """What each path means. Raises if all come to nothing."""
        check_depth(self.maxdepth)
        paths = as_list(given)
        searches = [path for path in paths if self.recursive or self._may_be_pattern(path)]
        parts = run_all(lambda path: self._one(path, paths is given), searches, FILES_AT_ONCE)
        searched = dict(zip(searches, parts, strict=True))
        each = {path: dict(searched.get(path, {path: None})) for path in paths}
        if not any(each.values()):
            names = ", ".join(map(repr, paths))
            raise StatusError(Code.NOT_FOUND, f"{names}: no such object or directory")
        return each

    def expand(self, given: Given) -> Expanded:
        return {name: entry for one in self.each(given).values() for name, entry in one.items()}

    def _may_be_pattern(self, path: str) -> bool:
        return not self.is_literal and ("*" in path if self.needs_star else has_magic(path))

    def _one(self, path: str, is_in_list: bool) -> Mapping[str, Entry | None]:
        if self._may_be_pattern(path) and is_pattern(self.ns, path):
            # An existing name beats a pattern, but only in a list if it has a star: an object
            # named "logs/*" is mostly an accident, and a list mostly comes from a listing.
            is_name = (is_in_list or "*" not in path) and self._exists(path, self.recursive)
            if not is_name and (matches := self._pattern(path)):
                return matches
            if not is_name and not self._exists(path, True):
                return {}
        if not self.recursive:
            return {path: None}
        if self.with_folders and not (is_in_list or self.maxdepth):  # in the same round trip
            folders = begin(partial(self.ns.api.folders.under, root_of(self.ns.parse(path))))
            return self._tree(path, None, folders)
        return self._tree(path, self.maxdepth)

    def _exists(self, path: str, may_be_directory: bool) -> bool:
        name = self.ns.parse(path)
        with contextlib.suppress(PermissionError, UsageError):  # it may be fine as a pattern
            if may_be_directory:
                return stat.look_up(self.ns, name, with_made=self.with_made) is not None
            return stat.file_version(self.ns, name) is not None
        return False

    def _tree(
        self, path: str, depth: int | None, asked: Callable[[], list[str] | None] | None = None
    ) -> Found:
        name = self.ns.parse(path)
        search = Search(
            root_of(name),
            depth=depth,
            with_markers=self.with_markers,
            with_made=self.with_made,
            with_hidden=self.with_hidden,
        )
        found = gather(self.ns, name, search, True)
        if is_bucket(path):
            found = {path.rstrip("/"): DIRECTORY, **found}
        if self.with_folders and not depth and found.get(path.rstrip("/")) is DIRECTORY:
            folders = (asked() if asked else self.ns.api.folders.under(search.root)) or ()
            return {**dict.fromkeys(map(directory_name, folders), DIRECTORY), **found}
        return found

    def _pattern(self, pattern: str) -> Found:
        folders: set[str] = set()
        # A directory that exists is taken as it is, so `run[1]/*` never matches in `run1`.
        above = pattern.partition("*")[0].rpartition("/")[0]
        if "*" in pattern and has_magic(above) and self._exists(above, True):
            pattern = escape(above) + pattern[len(above) :]
        try:
            matches = _matches(self.ns, pattern, self.maxdepth, True, self.with_made, folders)
        except FileNotFoundError:
            return {}
        if not self.recursive or self.maxdepth == 1:
            return matches
        tops = [
            name
            for name, entry in matches.items()
            if (entry is DIRECTORY or f"{name}/" in folders)
            and (self.maxdepth or name.rstrip("/").rpartition("/")[0] not in matches)
        ]
        depth = self.maxdepth and self.maxdepth - 1
        found = dict(matches)
        for tree in run_all(lambda top: self._tree(top, depth), tops, FILES_AT_ONCE):
            found |= tree
        return found | {name: matches[name] for name in tops}


def kinds(expanded: Expanded) -> dict[str, str | None]:
    return {
        name: entry if entry is None or isinstance(entry, str) else "file"
        for name, entry in expanded.items()
    }


def top_directories(expanded: Expanded) -> list[str]:
    """The prefixes of the directories that lie in no other."""
    prefixes = {prefix_of(name) for name, entry in expanded.items() if entry is DIRECTORY}
    return sorted(each for each in prefixes if each[: each.rfind("/", 0, -1) + 1] not in prefixes)
