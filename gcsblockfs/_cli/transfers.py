"""`cp`, `mv` and `sync`."""

from __future__ import annotations

import os
import shutil
import sys
from argparse import Namespace

from gcsblockfs._base.settings import MiB, format_size
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._cli.objects import filesystem, needs_recursive, write_out
from gcsblockfs._cli.output import ReportedError, show
from gcsblockfs._cli.progress import Terminal, byte_bar
from gcsblockfs._fs.gcs_fs import GCSBlockFileSystem
from gcsblockfs._fs.syncing import sync as syncing
from gcsblockfs._fs.syncing.copier import Copier
from gcsblockfs._fs.syncing.places import Disk, Found, folders_above
from gcsblockfs._namespace import copying
from gcsblockfs._namespace.paths import prefix_of

_STREAM = "-"
_OVERLAP = "the sources overlap, so a file would be moved twice"


def _copier(arguments: Namespace, sources: list[str]) -> Copier:
    fs, destination = filesystem(arguments), arguments.destination
    return Copier(fs, sources, destination, Terminal(), arguments.exclude, arguments.no_clobber)


def _check(copier: Copier) -> None:
    """End the command if anything has failed."""
    if copier.failures:
        raise ReportedError


def sync(arguments: Namespace) -> None:
    copier = _copier(arguments, [arguments.source])
    done = syncing.sync(copier, arguments.delete, arguments.dry_run)
    for source, destination in done.copied:
        show(f"copy {source} -> {destination}")
    for label in done.deleted:
        show(f"delete {label}")
    copied, deleted = ("to copy", "to delete") if arguments.dry_run else ("copied", "deleted")
    failed = f", {len(copier.failures)} failed" if copier.failures else ""
    show(
        f"{len(done.copied)} {copied} ({format_size(done.bytes_copied)}), "
        f"{len(done.deleted)} {deleted}, {done.unchanged} unchanged{failed}"
    )
    _check(copier)


def cp(arguments: Namespace) -> None:
    sources, destination = arguments.sources, arguments.destination
    copier = _copier(arguments, sources)
    if arguments.exclude and _STREAM in (*sources, destination):
        raise invalid(f"--exclude cannot be used with {_STREAM!r}")
    if destination == _STREAM:
        write_out(arguments, sources)
    elif _STREAM in sources:
        _store_input(copier.fs, sources, copier.destination, arguments.no_clobber)
    else:
        copier.copy(copier.plan(_find(copier, arguments.recursive, "copy"), arguments.recursive))
        _check(copier)


def mv(arguments: Namespace) -> None:
    sources, destination, recursive = arguments.sources, arguments.destination, arguments.recursive
    if _STREAM in (*sources, destination):
        raise invalid(f"mv cannot take {_STREAM!r}; use cp, or ./{_STREAM} for a file of that name")
    copier = _copier(arguments, sources)
    fs, origin, named = copier.fs, copier.origin, {path.rstrip("/") for path in copier.sources}
    if any(not named.isdisjoint(folders_above(path)) for path in named):
        raise invalid(_OVERLAP)
    takes_all = not (arguments.exclude or arguments.no_clobber)
    is_one_tree = copier.is_within_gcs and recursive and len(sources) == 1 and takes_all
    if is_one_tree and copying.rename_folder(
        fs._for_change(), copier.sources[0], copier.destination
    ):
        return
    found = _find(copier, recursive, "move")
    plan = copier.plan(found, recursive)
    if len(dict(plan.files)) < len(plan.files):
        raise invalid(_OVERLAP)
    roots = [root for root, _ in copying.top_folders(plan.folders)]
    folders = {prefix_of(name) for name, _ in plan.folders}
    if copier.is_within_gcs:
        copier.move_within_gcs(plan)
        _check(copier)
        if takes_all:
            copying.move_folders(fs._for_change(), plan.folders)
        else:
            copying.copy_folders(fs._for_change(), plan.folders)
            origin.remove_empty_folders(folders, roots)
        return
    for name, _ in plan.folders if isinstance(origin, Disk) else ():
        if os.path.islink(path := os.path.normpath(name)):
            raise invalid(f"{path}: is a link to a folder; name the folder itself")
    copied = copier.copy(plan)
    _check(copier)
    for file in origin.remove_unchanged([found.files[name] for name, _ in sorted(copied)]):
        cause = "changed while moving, and was kept"
        copier.report(StatusError(Code.ABORTED, f"{origin.label(file.path)}: {cause}"))
    origin.remove_empty_folders(folders, roots)
    _check(copier)


def _find(copier: Copier, recursive: bool, verb: str) -> Found:
    found = copier.find_sources(recursive, needs_star=verb == "move")
    for path, expansion in found.expansions.items():
        if not recursive and set(expansion.values()) == {"directory"}:
            raise needs_recursive(copier.origin.label(path), verb)
    return found


def _store_input(fs: GCSBlockFileSystem, sources: list[str], url: str, no_clobber: bool) -> None:
    if len(sources) > 1:
        raise invalid(f"{_STREAM!r} must be the only source")
    if url.endswith("/"):
        raise invalid(f"{url}: standard input has no name, so give the object's whole name")
    # Input that is not stored is lost, so here an existing object is an error.
    with fs.open(url, "xb" if no_clobber else "wb") as file, byte_bar(file) as counted:
        shutil.copyfileobj(sys.stdin.buffer, counted, MiB)
