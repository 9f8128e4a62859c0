"""`sync`: make one folder hold what another does."""

from __future__ import annotations

import threading
from argparse import Namespace

from gcsblockfs._base.settings import format_size
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._cli.objects import filesystem
from gcsblockfs._cli.output import show, warn
from gcsblockfs._cli.places import GCS, Disk, File, Place, Tree, folders_above
from gcsblockfs._cli.progress import progress
from gcsblockfs._cli.transfers import check_local_names, copy_files, places, source_tree
from gcsblockfs._namespace.paths import prefix_of

_CHECKSUMS_AT_ONCE = 8


def sync(arguments: Namespace) -> None:
    fs = filesystem(arguments)
    origin, target = places(fs, [arguments.source], arguments.destination)
    wanted, present = _list_both(origin, arguments.source, target, arguments.destination)
    extra = [
        name
        for name in sorted(present.files.keys() - wanted.files.keys())
        if wanted.skipped.isdisjoint([name, *folders_above(name)])
    ]
    obstacles = _obstacles(wanted, present, extra) if isinstance(target, Disk) else set()
    if obstacles and not arguments.delete:
        raise _in_the_way(present.root + min(obstacles), "--delete removes it")
    doomed = {name: present.files[name] for name in extra if arguments.delete}
    copies = {
        present.root + name: wanted.files[name]
        for name in _differing(origin, wanted, target, present)
    }

    kept: list[File] = []
    if not arguments.dry_run:
        # Only what blocks a copy goes first: after a failed copy, nothing else is deleted.
        target.remove_unchanged([doomed[name] for name in obstacles], [present.root])
        copy_files(fs, origin, target, copies)
        last = [file for name, file in doomed.items() if name not in obstacles]
        kept = target.remove_unchanged(last, [present.root])

    for path, file in copies.items():
        show(f"copy {origin.label(file.path)} -> {target.label(path)}")
    for file in kept:
        warn(f"{target.label(file.path)}: not deleted, since it was written meanwhile")
        del doomed[file.path.removeprefix(present.root)]
    for file in doomed.values():
        show(f"delete {target.label(file.path)}")
    size = format_size(sum(file.size for file in copies.values()))
    copied, deleted = ("to copy", "to delete") if arguments.dry_run else ("copied", "deleted")
    same = len(wanted.files) - len(copies)
    show(f"{len(copies)} {copied} ({size}), {len(doomed)} {deleted}, {same} unchanged")


def _list_both(origin: Place, source: str, target: Place, destination: str) -> tuple[Tree, Tree]:
    here, there = prefix_of(origin.path(source)), prefix_of(target.path(destination))
    is_within_gcs = isinstance(origin, GCS) and isinstance(target, GCS)
    if is_within_gcs and (here.startswith(there) or there.startswith(here)):
        raise invalid(f"{source} and {destination} overlap")
    wanted = source_tree(origin, here)
    # A mistyped source must not pass for an empty one.
    if not wanted.files and not origin.is_folder(here):
        raise StatusError(Code.NOT_FOUND, f"{source}: no such directory")
    return wanted, target.tree(there)


def _in_the_way(path: str, advice: str) -> StatusError:
    return StatusError(Code.FAILED_PRECONDITION, f"{path}: is in the way; {advice}")


def _obstacles(wanted: Tree, present: Tree, extra: list[str]) -> set[str]:
    """The extra local files that are where a folder must go, or under where a file must."""
    check_local_names(present.root, wanted.files)
    folders = {folder for name in wanted.files for folder in folders_above(name)}
    for name in sorted(present.skipped):
        if name in folders or name in wanted.files:
            raise _in_the_way(present.root + name, "it is no regular file or folder")
    return {
        name
        for name in extra
        if name in folders or any(folder in wanted.files for folder in folders_above(name))
    }


def _differing(origin: Place, wanted: Tree, target: Place, present: Tree) -> list[str]:
    def is_same(name: str) -> bool:
        ours, theirs = wanted.files[name], present.files[name]
        if ours.crc32c is not None and theirs.crc32c is not None:
            return _stored(ours) == _stored(theirs)
        if origin.content_size(ours) != target.content_size(theirs):
            return False
        return origin.content_crc32c(ours) == target.content_crc32c(theirs)

    def compare(name: str) -> str | None:
        found = name if is_same(name) else None
        with lock:
            callback.relative_update(1)
        return found

    lock = threading.Lock()
    shared = [name for name in wanted.files if name in present.files]
    with progress("comparing") as callback:
        callback.set_size(len(shared))
        same = set(run_all(compare, shared, _CHECKSUMS_AT_ONCE))
    return sorted(wanted.files.keys() - same)


def _stored(file: File) -> tuple[object, ...]:
    return file.size, file.crc32c, file.encoding
