"""The local side of a copy: which files a path means, and which names a disk can hold."""

from __future__ import annotations

import glob
import os
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fsspec.implementations.local import LocalFileSystem, make_path_posix

from gcsblockfs._base.status import invalid
from gcsblockfs._namespace.paths import QUICK_STARS, check_depth, has_many_stars, widened_glob

_Pair = tuple[str, str]


def absolute(path: str) -> str:
    """A path that ends in `.` or `..` gets a slash, so that it stands for the folder's contents."""
    path = str(make_path_posix(re.sub(r"\A(file|local):(//)?", "", path)))
    return f"{path}/" if path.endswith(("/.", "/..")) else path


@dataclass
class LocalSearch:
    """Finds files and folders. A path that is named itself is followed or read, whatever it is."""

    recursive: bool
    maxdepth: int | None = None
    is_literal: bool = False
    needs_star: bool = False
    # What was found but has no content to copy, each with what it is.
    skipped: dict[str, str] = field(default_factory=dict)
    # Of the folders that could not be read.
    errors: list[OSError] = field(default_factory=list)

    def each(self, paths: Iterable[str]) -> dict[str, dict[str, str]]:
        """What each absolute path means, by "file" or "directory". A name beats a pattern."""
        check_depth(self.maxdepth)
        expansions = {path: self._expand(path) for path in paths}
        if expansions and not any(expansions.values()) and not self.skipped:
            raise FileNotFoundError(f"{', '.join(map(repr, expansions))}: no local file matches")
        return expansions

    def _expand(self, path: str) -> dict[str, str]:
        top, found = path.rstrip("/") or "/", dict[str, str]()
        is_pattern = "*" in path if self.needs_star else glob.has_magic(path)
        if self.is_literal or not is_pattern or os.path.lexists(top):
            os.stat(top)
            self._add(found, top, os.path.isdir(top), self.maxdepth)
            return found
        find = widened_glob if has_many_stars(path, QUICK_STARS) else LocalFileSystem.glob
        for match in find(LocalFileSystem(), _as_pattern(path), maxdepth=self.maxdepth):
            if "**" in path and os.path.islink(match) and os.path.isdir(match):
                self.skipped[match] = "a link to a folder"
            elif self.maxdepth or match not in found:
                if os.path.isdir(match) or os.path.isfile(match):
                    self._add(
                        found, match, os.path.isdir(match), self.maxdepth and self.maxdepth - 1
                    )
                else:
                    self.skipped[match] = "no regular file or folder"
        return found

    def _add(self, found: dict[str, str], path: str, is_folder: bool, depth: int | None) -> None:
        found[path] = "directory" if is_folder else "file"
        self.skipped.pop(path, None)
        folders = [(path, depth)] if is_folder and self.recursive else []
        while folders:
            folder, depth = folders.pop()
            for entry in self._entries(folder) if depth != 0 else ():
                if entry.is_dir(follow_symlinks=False):
                    found[entry.path] = "directory"
                    folders.append((entry.path, depth and depth - 1))
                elif entry.is_file(follow_symlinks=False) or os.path.isfile(entry.path):
                    found[entry.path] = "file"
                elif os.path.isdir(entry.path):
                    self.skipped[entry.path] = "a link to a folder"
                else:
                    self.skipped[entry.path] = "no regular file or folder"

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(f"{folder.rstrip('/')}/") as scan:
                return list(scan)
        except OSError as error:
            self.errors.append(error)
            return []


def _as_pattern(path: str) -> str:
    """Escape the leading folders that exist as they are written, such as the working one."""
    if re.search(r"[*?[].*/\.\.?(/|\Z)", path[len(folder := _existing_folder(path)) :]):
        raise invalid(f"{path!r}: a pattern cannot hold '.' or '..' after a wildcard")
    return glob.escape(folder) + path[len(folder) :]


def _existing_folder(path: str) -> str:
    while not os.path.isdir(path) and path != os.path.dirname(path):
        path = os.path.dirname(path)
    return path


def unfit_names(
    target: str | None, files: Sequence[_Pair], folders: Sequence[_Pair]
) -> dict[_Pair, str]:
    """Why each pair that cannot be saved under `target` cannot. None stands for chosen paths."""
    causes, start = {}, len((target or "").rstrip("/"))
    for pair in (*files, *folders) if target is not None else ():
        if ".." in pair[1][start:].replace(os.sep, "/").split("/") or "\0" in pair[1]:
            causes[pair] = f"has no place inside the destination {target!r}"
    paths = {pair: os.path.abspath(pair[1]) for pair in (*files, *folders) if pair not in causes}
    folded = {pair: _folded(path) for pair, path in paths.items()}
    if len(set(folded.values())) < len(set(paths.values())) and _ignores_case(min(paths.values())):
        paths = folded
    owners: dict[str, str] = {}
    # Of `a/b` and `a//b`, the first is saved.
    for pair in sorted(paths.keys() & files, key=lambda pair: (len(pair[1]), pair)):
        if (other := owners.setdefault(paths[pair], pair[0])) != pair[0]:
            causes[pair] = f"and {other!r} would both be saved as {paths[pair]!r}"
    for pair, path in paths.items():
        above = path if owners.get(path, pair[0]) != pair[0] else os.path.dirname(path)
        while above not in owners and above != (above := os.path.dirname(above)):
            pass
        if above in owners:
            causes.setdefault(pair, f"needs a folder where {owners[above]!r} is saved as a file")
    return causes


def _folded(path: str) -> str:
    return unicodedata.normalize("NFD", path).casefold()


def _ignores_case(path: str) -> bool:
    folder = _existing_folder(path)
    with tempfile.NamedTemporaryFile(prefix=".gcsblockfs-", dir=folder) as probe:
        return os.path.exists(os.path.join(folder, os.path.basename(probe.name).upper()))
