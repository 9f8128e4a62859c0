"""Many-file calls: `put` and `get`, and running a plan's transfers all at once."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from fsspec.callbacks import Callback
from fsspec.utils import isfilelike, stringify_path

from gcsblockfs._base.status import invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._namespace.local_tree import LocalSearch, absolute
from gcsblockfs._namespace.paths import Paths, as_given
from gcsblockfs._namespace.planning import (
    Expansions,
    Given,
    Pair,
    fit_to_disk,
    merged,
    plan_copy,
    without_dots,
)
from gcsblockfs._scheduler.admission import request_limit

FILES_AT_ONCE = 100


def as_text(paths: Paths, clean: Callable[[str], str] = str) -> Given:
    def text(path: object) -> str:
        if not isinstance(path := stringify_path(path), str):
            raise invalid(f"{path!r}: expected a path")
        return as_given(clean(as_given(path)))

    return [*map(text, paths)] if isinstance(paths, list | tuple) else text(paths)


def as_list(given: Given) -> list[str]:
    return [given] if isinstance(given, str) else given


def plan_put(
    local: Paths,
    remote: Given,
    recursive: bool,
    maxdepth: int | None,
    is_directory: Callable[[str], bool],
) -> list[Pair]:
    """Each local file with the object that it becomes."""
    source, search = as_text(local, absolute), LocalSearch(recursive, maxdepth)
    is_whole = recursive and maxdepth is None
    remote = without_dots(remote) if isinstance(remote, str) else remote
    plan = plan_copy(source, remote, lambda: search.each(as_list(source)), is_whole, is_directory)
    if search.errors:
        raise search.errors[0]
    for name, what in sorted(search.skipped.items()):
        warnings.warn(f"{name!r} is {what}, and is not uploaded", stacklevel=3)
    return plan.files


def get_all(
    source: Given,
    local: Any,
    expand: Callable[[], Expansions],
    is_directory: Callable[[str], bool],
    is_whole_tree: bool,
    get_file: Callable[[str, Any, Callback], object],
    callback: Callback,
) -> None:
    """Download to a path, to a list of paths, or into an open file."""
    if isfilelike(local) and not isinstance(local, os.PathLike):
        files = [name for name, kind in merged(expand()).items() if kind != "directory"]
        if len(files) != 1:
            raise invalid(f"{source!r}: an open file takes one object, not {len(files)}")
        transfer_all(
            [(files[0], "")], lambda name, _, child: get_file(name, local, child), callback
        )
        return

    def expand_known() -> Expansions:
        found = expand()
        if isinstance(source, str) and found[source] == {source: None} and is_directory(source):
            return {source: {source: "directory"}}
        return found

    target = as_text(local, absolute)
    plan = plan_copy(source, target, expand_known, is_whole_tree, os.path.isdir)
    plan = fit_to_disk(plan, target).whole()
    folders = {name for name, _ in plan.folders}

    def download(name: str, destination: str, child: Callback) -> None:
        if name in folders:
            os.makedirs(destination, exist_ok=True)
        else:
            get_file(name, destination, child)

    pairs = sorted(plan.folders + plan.files) if folders else plan.files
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
