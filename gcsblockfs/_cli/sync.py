"""`sync`: make one folder hold what another does."""

from __future__ import annotations

import contextlib
import os
import threading
from argparse import Namespace

from gcsblockfs._base.settings import format_size
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._cli.copier import Copier
from gcsblockfs._cli.output import show, warn
from gcsblockfs._cli.places import Disk, File, Found, folders_above
from gcsblockfs._cli.progress import progress
from gcsblockfs._namespace.paths import prefix_of
from gcsblockfs._namespace.planning import CopyPlan, Pair

_CHECKSUMS_AT_ONCE = 8


def sync(arguments: Namespace) -> None:
    copier = Copier(arguments, [arguments.source], arguments.destination)
    origin, target = copier.origin, copier.target
    wanted, present = _list_both(copier)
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
    obstacles = _obstacles(copier, plan, present, extra, arguments.delete)
    same, plan.files = _compare(copier, plan.files, wanted, present)

    if not arguments.dry_run:
        # Only what blocks a copy goes first: after a failure, nothing else is deleted.
        _delete(copier, obstacles, plan)
        done = copier.copy(plan)
        plan.files = [pair for pair in plan.files if pair in done]
    doomed = list(extra.values()) if arguments.delete and not copier.failures else obstacles
    if not arguments.dry_run:
        kept = _delete(copier, list(set(doomed).difference(obstacles)), plan)
        doomed = [file for file in doomed if file not in kept]

    for name, path in plan.files:
        show(f"copy {origin.label(name)} -> {target.label(path)}")
    for file in doomed:
        show(f"delete {target.label(file.path)}")
    size = format_size(sum(wanted.files[name].size for name, _ in plan.files))
    copied, deleted = ("to copy", "to delete") if arguments.dry_run else ("copied", "deleted")
    failed = f", {len(copier.failures)} failed" if copier.failures else ""
    show(f"{len(plan.files)} {copied} ({size}), {len(doomed)} {deleted}, {same} unchanged{failed}")
    copier.check()


def _list_both(copier: Copier) -> tuple[Found, Found]:
    here, there = prefix_of(copier.sources[0]), prefix_of(copier.destination)
    if isinstance(copier.target, Disk):
        there = prefix_of(os.path.normpath(there))
    if copier.is_within_gcs and (here.startswith(there) or there.startswith(here)):
        raise invalid(f"{copier.origin.label(here)} and {copier.target.label(there)} overlap")
    copier.sources, copier.destination = [here], there
    wanted, present = Found(), Found()
    with contextlib.suppress(FileNotFoundError):
        wanted = copier.find_sources(True, is_literal=True)
    # A mistyped source must not pass for an empty one.
    if wanted.expansions.get(here, {}).get(here.rstrip("/") or "/") != "directory":
        raise StatusError(Code.NOT_FOUND, f"{copier.origin.label(here)}: no such directory")
    try:
        present = copier.target.find(
            [there], True, is_literal=True, with_markers=copier.is_within_gcs
        )
    except FileNotFoundError:
        if not isinstance(copier.target, Disk):  # the bucket, at least, must exist
            copier.fs.ls(there.partition("/")[0], prefix=there.partition("/")[2], max_results=1)
    present.files.pop(there.rstrip("/"), None)  # a file of the folder's name is not in it
    for error in present.errors:
        copier.report(error)
    return wanted, present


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
                    advice = "--delete removes it" if path in extra else "it is no regular file"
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
    with progress("comparing") as callback:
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
        warn(f"{copier.target.label(file.path)}: not deleted, since it was written meanwhile")
    root, above = (
        copier.destination,
        {f"{up}/" for file in files for up in folders_above(file.path)},
    )
    above -= {root, *(prefix_of(path) for _, path in plan.folders)}
    copier.target.remove_empty_folders({each for each in above if each.startswith(root)}, [root])
    return set(kept)
