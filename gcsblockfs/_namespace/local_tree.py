"""The local side of `put` and `get`: which files a path means, and where names may land."""

from __future__ import annotations

import glob
import os
import re
import warnings
from collections.abc import Iterable, Iterator

from fsspec.implementations.local import LocalFileSystem, make_path_posix

from gcsblockfs._base.status import invalid
from gcsblockfs._namespace.paths import check_depth


def expand_local(
    paths: Iterable[str], recursive: bool, maxdepth: int | None
) -> dict[str, str | None]:
    """Absolute names, each with "file" or "directory". An existing name beats a pattern."""
    check_depth(maxdepth)
    found: dict[str, str | None] = {}
    links: set[str] = set()
    for path in paths:
        tops, depth = [absolute(path).rstrip("/") or "/"], maxdepth
        if glob.has_magic(path) and not os.path.lexists(tops[0]):
            matches = LocalFileSystem().glob(_as_pattern(absolute(path)), maxdepth=maxdepth)
            tops, depth = matches, maxdepth and maxdepth - 1
        for top in tops:
            is_folder = os.path.isdir(top)
            is_walked = depth is None and top in found and top not in links
            if is_folder and recursive and depth != 0 and not is_walked:
                links.discard(top)  # a link that is named itself is followed
                found.update(_tree(top, depth, links))
            found[top] = "directory" if is_folder else "file"
    for link in sorted(links):
        warnings.warn(f"{link!r} is a link to a folder, and is not uploaded", stacklevel=4)
    return found


def absolute(path: str) -> str:
    return str(make_path_posix(re.sub(r"\A(file|local):(//)?", "", path)))


def _as_pattern(path: str) -> str:
    """Escape the leading folders that exist as they are written, such as the working one."""
    folder = path
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return glob.escape(folder) + path[len(folder) :]


def _tree(folder: str, depth: int | None, links: set[str]) -> Iterator[tuple[str, str]]:
    """Unlike fsspec's walk, it raises for a folder that cannot be read."""
    with os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        path = f"{folder.rstrip('/')}/{entry.name}"
        yield path, "directory" if entry.is_dir() else "file"
        if entry.is_dir() and depth != 1:
            if entry.is_symlink():
                links.add(path)
            else:
                yield from _tree(path, depth and depth - 1, links)


def check_inside(folder: str, pairs: Iterable[tuple[str, str]]) -> None:
    """Refuse names that ".." would lead out of the target."""
    inside = os.path.join(os.path.abspath(folder), "")
    for source, destination in pairs:
        if not os.path.join(os.path.abspath(destination), "").startswith(inside):
            raise invalid(f"{source!r} would be saved outside the destination {folder!r}")


def check_distinct(files: Iterable[tuple[str, str]]) -> None:
    """Refuse names such as `a//b` and `a/b`, or `a` and `a/b`, that cannot both be saved."""
    owners: dict[str, tuple[str, str]] = {}
    for source, destination in files:
        other = owners.setdefault(os.path.abspath(destination), (source, destination))
        if other[1] != destination:
            raise invalid(f"{other[0]!r} and {source!r} would both be saved as {other[1]!r}")
    folders = {os.path.dirname(path) for path in owners}
    while folders:
        if clashes := folders & owners.keys():
            raise invalid(f"{owners[min(clashes)][0]!r} would be saved as both a file and a folder")
        folders = {os.path.dirname(folder) for folder in folders} - folders
