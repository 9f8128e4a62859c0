"""`GCSBlockFileSystem`, patterns: which names a glob or a recursive call means."""

from __future__ import annotations

import contextlib
import re
from glob import has_magic
from typing import Any

from fsspec.utils import glob_translate

from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._faces.bulk import FILES_AT_ONCE, literal_start
from gcsblockfs._faces.caching_fs import Info
from gcsblockfs._faces.gcs_info import is_bucket
from gcsblockfs._faces.gcs_listing import GCSListing, check_depth, entry_info


class GCSPatterns(GCSListing):
    def glob(
        self, path: Any, maxdepth: int | None = None, detail: bool = False, **kwargs: Any
    ) -> Any:
        """The matches of a pattern, from one paged listing under its literal start."""
        check_depth(maxdepth)
        pattern, found = self._strip_protocol(path), {}
        with contextlib.suppress(FileNotFoundError):
            if self._is_pattern(pattern):
                found = self._matches(pattern, maxdepth, kwargs.get("withdirs", True))
            elif self.exists(pattern):
                found = {pattern: self.info(pattern) if detail else {}}
        return found if detail else list(found)

    def _is_pattern(self, path: str) -> bool:
        return has_magic(path) and self._split_generation(path).generation is None

    def _matches(
        self, pattern: str, maxdepth: int | None, withdirs: bool, folders: set[str] | None = None
    ) -> dict[str, Info]:
        try:
            regex = re.compile(glob_translate(pattern))
        except ValueError as error:
            raise invalid(f"{pattern}: {error}") from None
        root, _, start = literal_start(pattern).rpartition("/")
        if not root:
            return self._matches_in_buckets(pattern, maxdepth, withdirs)
        rest = pattern[len(root) + 1 :].removesuffix("/")
        depth: int | None = rest.count("/") + 1
        if "**" in rest:
            depth = maxdepth and rest.partition("**")[0].count("/") + maxdepth
        suffix = "/" if pattern.endswith(("/", "/**")) else ""
        return {
            name: entry_info(name, version)
            for name, version in self._find(f"{root}/", depth, withdirs, start, folders).items()
            if regex.match(name if version else name + suffix)
        }

    def _matches_in_buckets(
        self, pattern: str, maxdepth: int | None, withdirs: bool
    ) -> dict[str, Info]:
        of_buckets, _, rest = pattern.partition("/")
        found: dict[str, Info] = {}
        for bucket in self.buckets:
            if re.match(glob_translate(of_buckets), bucket[:-1]):
                inside = f"{bucket}{rest}" if rest else bucket[:-1]
                found.update(self.glob(inside, maxdepth, detail=True, withdirs=withdirs))
        return found

    def expand_path(
        self, path: Any, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> list[str]:
        return sorted(self._expand(path, recursive, maxdepth))

    def _expand(
        self, path: Any, recursive: bool, maxdepth: int | None, markers: bool = False
    ) -> dict[str, str | None]:
        check_depth(maxdepth)
        is_list = isinstance(path, list | tuple)

        is_named = self.exists if recursive else self.isfile

        def expand(given: str) -> dict[str, str | None]:
            # A list often comes from a listing, so there an existing name beats a pattern.
            if self._is_pattern(given) and not (is_list and is_named(given)):
                if matches := self._expand_pattern(given, recursive, maxdepth, markers):
                    return matches
                if not self.exists(given):
                    return {}
            return self._expand_tree(given, maxdepth, markers) if recursive else {given: None}

        paths = self._strip_protocol(list(path) if is_list else [path])
        needs_requests = recursive or any(map(has_magic, paths))
        parts = run_all(expand, paths, FILES_AT_ONCE) if needs_requests else map(expand, paths)
        expansion = {name: kind for part in parts for name, kind in part.items()}
        if not expansion:
            raise StatusError(Code.NOT_FOUND, f"{', '.join(paths)}: no such object or directory")
        return expansion

    def _expand_tree(self, path: str, maxdepth: int | None, markers: bool) -> dict[str, str | None]:
        found = self._find(path, maxdepth, withdirs=True, markers=markers)
        bucket = {path.rstrip("/"): "directory"} if is_bucket(path) else {}
        return {**bucket, **{name: "file" if found[name] else "directory" for name in found}}

    def _expand_pattern(
        self, pattern: str, recursive: bool, maxdepth: int | None, markers: bool
    ) -> dict[str, str | None]:
        folders: set[str] = set()
        try:
            matches = self._matches(pattern, maxdepth, True, folders)
        except FileNotFoundError:
            return {}
        expansion: dict[str, str | None] = {name: info["type"] for name, info in matches.items()}
        if recursive and maxdepth != 1:
            tops = [
                name
                for name, kind in expansion.items()
                if (kind == "directory" or name in folders)
                and (maxdepth or self._parent(name) not in expansion)
            ]
            depth = maxdepth and maxdepth - 1
            for tree in run_all(
                lambda top: self._expand_tree(top, depth, markers), tops, FILES_AT_ONCE
            ):
                expansion.update(tree)
            expansion.update({name: "file" for name in tops if matches[name]["type"] == "file"})
        return expansion
