"""Many-file calls: where each source lands, by fsspec's rules, and running them all at once."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from glob import has_magic
from typing import Any

from fsspec.callbacks import Callback
from fsspec.utils import isfilelike, other_paths, stringify_path

from gcsblockfs._base.status import invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._namespace.local_tree import absolute, check_distinct, check_inside, expand_local
from gcsblockfs._namespace.paths import Paths, as_given
from gcsblockfs._sources.gcs.slots import request_limit

logger = logging.getLogger("gcsblockfs")

FILES_AT_ONCE = 100

Pair = tuple[str, str]
# Names, each with "file" or "directory", or None if it was given rather than found.
Expansion = Mapping[str, str | None]
# One path stands for a file, a tree or a pattern; each path of a list lands under its last part.
Given = str | list[str]


def as_text(paths: Paths, clean: Callable[[str], str] = str) -> Given:
    def text(path: object) -> str:
        if not isinstance(path := stringify_path(path), str):
            raise invalid(f"{path!r}: expected a path")
        return as_given(clean(as_given(path)))

    return [*map(text, paths)] if isinstance(paths, list | tuple) else text(paths)


def paired(sources: list[str], destinations: list[str]) -> list[Pair]:
    if len(sources) != len(destinations):
        raise invalid(f"{len(sources)} sources for {len(destinations)} destinations")
    return list(zip(sources, destinations, strict=True))


def landings(
    source: Given,
    target: Given,
    found: Expansion,
    is_whole_tree: bool,
    target_is_directory: Callable[[str], bool],
) -> list[Pair]:
    """Pair each name that `source` was found to mean with its place at `target`."""
    names = sorted(found)
    if isinstance(source, str) and not is_whole_tree:
        names = [name for name in names if found[name] != "directory" and not name.endswith("/")]
    if not names:
        return []
    if isinstance(target, list):
        return paired(names, target)
    if isinstance(source, list):
        return paired(names, other_paths(names, target, flatten=True))
    own = source.rstrip("/")
    if has_magic(source) and not all(name == own or name.startswith(f"{own}/") for name in found):
        keeps_name = len(names) == 1
    else:
        keeps_name = source == own and (target.endswith("/") or target_is_directory(target))
    return paired(names, other_paths(names, target, exists=keeps_name))


def plan_put(
    local: Paths,
    remote: Given,
    recursive: bool,
    maxdepth: int | None,
    is_directory: Callable[[str], bool],
) -> list[Pair]:
    """Each local file with the object that it becomes."""
    source = as_text(local)
    if isinstance(source, list) and isinstance(remote, list):
        return paired(source, remote)
    paths = [source] if isinstance(source, str) else source
    if not (found := expand_local(paths, recursive, maxdepth)) and paths:
        raise FileNotFoundError(f"{source!r}: no local file matches")
    source = absolute(source) if isinstance(source, str) else source
    pairs = landings(source, remote, found, recursive and maxdepth is None, is_directory)
    return [pair for pair in pairs if found[pair[0]] == "file"]


def get_all(
    source: Given,
    local: Any,
    expand: Callable[[], Expansion],
    is_directory: Callable[[str], bool],
    is_whole_tree: bool,
    get_file: Callable[[str, Any, Callback], object],
    callback: Callback,
) -> None:
    """Download to a path, to a list of paths, or into an open file."""
    if isfilelike(local) and not isinstance(local, os.PathLike):
        files = [name for name, kind in expand().items() if kind != "directory"]
        if len(files) != 1:
            raise invalid(f"{source!r}: an open file takes one object, not {len(files)}")
        transfer_all(
            [(files[0], "")], lambda name, _, child: get_file(name, local, child), callback
        )
        return
    target = as_text(local)
    found: dict[str, str | None] = {}
    if isinstance(source, list) and isinstance(target, list):
        pairs = paired(source, target)
    else:
        found.update(expand())
        for name, kind in found.items():
            if kind == "file" and name.endswith("/"):
                logger.warning("%r is saved as a folder, without the marker's content", name)
                found[name] = "directory"
            elif kind is None and isinstance(source, str) and is_directory(name):
                found[name] = "directory"
        target = absolute(target) if isinstance(target, str) else target
        pairs = landings(source, target, found, is_whole_tree, os.path.isdir)
        if isinstance(target, str):
            check_inside(target, pairs)
    check_distinct(pair for pair in pairs if found.get(pair[0]) != "directory")

    def download(name: str, destination: str, child: Callback) -> None:
        if found.get(name) == "directory":
            os.makedirs(destination, exist_ok=True)
        else:
            get_file(name, destination, child)

    transfer_all([(name, os.path.abspath(path)) for name, path in pairs], download, callback)


def transfer_all(
    pairs: Sequence[Pair], transfer: Callable[[str, str, Callback], object], callback: Callback
) -> None:
    """Run the pairs at once. `callback` counts files, and each file gets a branch of it."""
    lock = threading.Lock()
    callback.set_size(len(pairs))

    def run(pair: Pair) -> None:
        with lock:
            branch = callback.branched(*pair)
        with branch as child:
            transfer(*pair, child)
        with lock:
            callback.relative_update(1)

    # Each may hold a local file open, also while it waits for a connection.
    run_all(run, pairs, min(FILES_AT_ONCE, request_limit()))
