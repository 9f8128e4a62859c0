"""`sync`: make one folder hold what another does."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import NamedTuple

from gcsblockfs._base.signals import is_from_system
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._fs.syncing.copier import Copier
from gcsblockfs._fs.syncing.places import Disk, File, Found, folders_above
from gcsblockfs._namespace.paths import prefix_of
from gcsblockfs._namespace.planning import CopyPlan, Pair

_CHECKSUMS_AT_ONCE = 8


class SyncResult(NamedTuple):
    """What `sync` did. Objects are named by their URLs."""

    # Each source with its destination.
    copied: list[tuple[str, str]]
    deleted: list[str]
    unchanged: int
    bytes_copied: int


def sync(copier: Copier, delete: bool, dry_run: bool = False) -> SyncResult:
    """Goes on past the files that fail, which are then among `copier.failures`."""
    wanted, copier.replaces_links = _list_source(copier), True
    if dry_run or not isinstance(copier.target, Disk) or sys.platform == "win32":
        return _sync(copier, wanted, delete, dry_run)
    import fcntl

    # Processes that download to one folder take turns, so that only the first one downloads.
    with contextlib.suppress(OSError):  # each copy will say why
        os.makedirs(copier.destination, exist_ok=True)
    with _locked(copier.destination, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_first:
        if is_first:
            return _sync(copier, wanted, delete, False)
    # The others usually find nothing left to do, which they can find out side by side.
    with _locked(copier.destination, fcntl.LOCK_SH):
        left = _sync(copier, wanted, delete, dry_run=True)
    if not (left.copied or left.deleted or copier.failures):
        return left
    copier.failures.clear()
    with _locked(copier.destination, fcntl.LOCK_EX):
        return _sync(copier, _list_source(copier), delete, False)


@contextlib.contextmanager
def _locked(folder: str, operation: int) -> Iterator[bool]:
    """Lock a folder for a `with` block.

    False if another process holds the lock. Where the disk has none, it goes without.
    """
    import fcntl

    with contextlib.ExitStack() as stack:
        try:
            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            fcntl.flock(descriptor, operation)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child has it too
            is_busy = False
        except OSError as error:
            if not is_from_system(error):
                raise
            is_busy = isinstance(error, BlockingIOError)
        yield not is_busy


def _sync(copier: Copier, wanted: Found, delete: bool, dry_run: bool) -> SyncResult:
    origin, target, present = copier.origin, copier.target, _list_destination(copier)
    plan, here, there = copier.plan(wanted, True), copier.sources[0], copier.destination
    if isinstance(target, Disk):  # where `a//b` and `a/./b` are `a/b`
        plan.files = [(name, os.path.normpath(path)) for name, path in plan.files]
    needed = {path for _, path in plan.files}
    unknown = {there + name[len(here) :] for name in wanted.skipped}
    extra = {
        path: file
        for path, file in sorted(present.files.items())
        if path not in needed and unknown.isdisjoint([path, *folders_above(path)])
    }
    obstacles = _obstacles(copier, plan, present, extra, delete)
    same, plan.files = _compare(copier, plan.files, wanted, present)

    if not dry_run:
        # Only what blocks a copy goes first: after a failure, nothing else is deleted.
        _delete(copier, obstacles, plan)
        done = copier.copy(plan)
        plan.files = [pair for pair in plan.files if pair in done]
    doomed = list(extra.values()) if delete and not copier.failures else obstacles
    if not dry_run:
        kept = _delete(copier, list(set(doomed).difference(obstacles)), plan)
        doomed = [file for file in doomed if file not in kept]
    return SyncResult(
        [(origin.label(name), target.label(path)) for name, path in plan.files],
        [target.label(file.path) for file in doomed],
        same,
        sum(wanted.files[name].size for name, _ in plan.files),
    )


def _list_source(copier: Copier) -> Found:
    here, there = prefix_of(copier.sources[0]), prefix_of(copier.destination)
    if isinstance(copier.target, Disk):
        # Only the disk knows where `link/..` leads.
        there = prefix_of((os.path.realpath if "/../" in there else os.path.normpath)(there))
    if copier.is_within_gcs and (here.startswith(there) or there.startswith(here)):
        raise invalid(f"{copier.origin.label(here)} and {copier.target.label(there)} overlap")
    copier.sources, copier.destination = [here], there
    wanted = Found()
    with contextlib.suppress(FileNotFoundError):
        wanted = copier.find_sources(True, is_literal=True)
    # A mistyped source must not pass for an empty one.
    if wanted.expansions.get(here, {}).get(here.rstrip("/") or "/") != "directory":
        raise StatusError(Code.NOT_FOUND, f"{copier.origin.label(here)}: no such directory")
    return wanted


def _list_destination(copier: Copier) -> Found:
    there, present = copier.destination, Found()
    try:
        present = copier.target.find(
            [there], True, is_literal=True, with_markers=copier.is_within_gcs
        )
    except FileNotFoundError:
        if not isinstance(copier.target, Disk):  # the bucket, at least, must exist
            copier.fs.ls(there.partition("/")[0], prefix=there.partition("/")[2], max_results=1)
    present.files.pop(there.rstrip("/"), None)  # a file of the folder's name is not in it
    for path in [path for path in present.files if copier.exclusions.cover(path, there)]:
        del present.files[path]
        present.skipped[path] = "excluded"
    for error in present.errors:
        if not copier.exclusions.cover(str(error.filename), there):
            copier.report(error)
    return present


def _obstacles(
    copier: Copier, plan: CopyPlan, present: Found, extra: dict[str, File], may_delete: bool
) -> list[File]:
    """The local files that must go first. A copy that stays blocked is taken out of `plan`."""
    if not isinstance(copier.target, Disk):
        return []
    needed = {path for _, path in plan.files}
    folders = {folder for path in needed for folder in folders_above(path)}
    folders.update(path.rstrip("/") for _, path in plan.folders)
    obstacles, blocked = [], {}
    for path in (*extra, *present.skipped):
        for place in (path, *folders_above(path)):
            if place in needed or (place == path and path in folders):
                if path in extra and may_delete and not copier.failures:
                    obstacles.append(extra[path])
                else:
                    what = present.skipped.get(path)
                    advice = f"it is {what}" if what else "--delete removes it"
                    blocked[place] = f"{path} is in the way; {advice}"

    def is_free(name: str, path: str) -> bool:
        causes = [blocked[each] for each in (path, *folders_above(path)) if each in blocked]
        if causes:
            copier.report(StatusError(Code.FAILED_PRECONDITION, f"{name}: {causes[0]}"))
        return not causes

    plan.files = [pair for pair in plan.files if is_free(*pair)]
    plan.folders = [pair for pair in plan.folders if is_free(*pair)]
    return obstacles


def _compare(
    copier: Copier, pairs: list[Pair], wanted: Found, present: Found
) -> tuple[int, list[Pair]]:
    """How many are the same on both sides, and those that differ."""
    origin, target, lock = copier.origin, copier.target, threading.Lock()

    def is_same(ours: File, theirs: File) -> bool:
        if copier.no_clobber:
            return True
        if ours.crc32c is not None and theirs.crc32c is not None:
            return _stored(ours) == _stored(theirs)
        if origin.content_size(ours) != target.content_size(theirs):
            return False
        return origin.content_crc32c(ours) == target.content_crc32c(theirs)

    def compare(pair: Pair) -> None:
        with copier.reporting(pair[0]):
            outcomes[pair] = is_same(wanted.files[pair[0]], present.files[pair[1]])
        with lock:
            callback.relative_update(1)

    outcomes = {pair: False for pair in pairs if pair[1] not in present.files}
    with copier.display.progress("comparing") as callback:
        callback.set_size(len(shared := [pair for pair in pairs if pair not in outcomes]))
        run_all(compare, shared, _CHECKSUMS_AT_ONCE)
    return sum(outcomes.values()), [pair for pair in pairs if outcomes.get(pair) is False]


def _stored(file: File) -> tuple[object, ...]:
    return file.size, file.crc32c, file.encoding


def _delete(copier: Copier, files: list[File], plan: CopyPlan) -> set[File]:
    """Delete files, and the folders that this leaves empty. Returns those that were kept."""
    if not files:
        return set()
    kept = copier.target.remove_unchanged(files)
    for file in kept:
        copier.display.warn(
            f"{copier.target.label(file.path)}: not deleted, since it was written meanwhile"
        )
    root, above = (
        copier.destination,
        {f"{up}/" for file in files for up in folders_above(file.path)},
    )
    above -= {root, *(prefix_of(path) for _, path in plan.folders)}
    copier.target.remove_empty_folders({each for each in above if each.startswith(root)}, [root])
    return set(kept)
