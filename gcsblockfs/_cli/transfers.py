"""`cp` and `mv`."""

from __future__ import annotations

import os
import shutil
import sys
from argparse import Namespace

from gcsblockfs._base.settings import MiB
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._cli.copier import Copier
from gcsblockfs._cli.objects import needs_recursive, write_out
from gcsblockfs._cli.places import Disk, Found, folders_above
from gcsblockfs._cli.progress import byte_bar
from gcsblockfs._fs.gcs_fs import GCSBlockFileSystem
from gcsblockfs._namespace import copying
from gcsblockfs._namespace.paths import prefix_of

_STREAM = "-"
_OVERLAP = "the sources overlap, so a file would be moved twice"


def cp(arguments: Namespace) -> None:
    sources, destination = arguments.sources, arguments.destination
    copier = Copier(arguments, sources, destination)
    if destination == _STREAM:
        write_out(arguments, sources)
    elif _STREAM in sources:
        _store_input(copier.fs, sources, copier.destination)
    else:
        copier.copy(copier.plan(_find(copier, arguments.recursive, "copy"), arguments.recursive))
        copier.check()


def mv(arguments: Namespace) -> None:
    sources, destination, recursive = arguments.sources, arguments.destination, arguments.recursive
    if _STREAM in (*sources, destination):
        raise invalid(f"mv cannot take {_STREAM!r}; use cp, or ./{_STREAM} for a file of that name")
    copier = Copier(arguments, sources, destination)
    fs, origin, named = copier.fs, copier.origin, {path.rstrip("/") for path in copier.sources}
    if any(not named.isdisjoint(folders_above(path)) for path in named):
        raise invalid(_OVERLAP)
    is_one_tree = copier.is_within_gcs and recursive and len(sources) == 1
    if is_one_tree and copying.rename_folder(
        fs._for_change(), copier.sources[0], copier.destination
    ):
        return
    found = _find(copier, recursive, "move")
    plan = copier.plan(found, recursive)
    if len(dict(plan.files)) < len(plan.files):
        raise invalid(_OVERLAP)
    if copier.is_within_gcs:
        copier.run("moving", plan.files, lambda a, b, callback: fs.mv_file(a, b))
        copier.check()
        copying.move_folders(fs._for_change(), plan.folders)
        return
    roots = [root for root, _ in copying.top_folders(plan.folders)]
    for name, _ in plan.folders if isinstance(origin, Disk) else ():
        if os.path.islink(path := os.path.normpath(name)):
            raise invalid(f"{path}: is a link to a folder; name the folder itself")
    copier.copy(plan)
    copier.check()
    for file in origin.remove_unchanged([found.files[name] for name, _ in plan.files]):
        cause = "changed while moving, and was kept"
        copier.report(StatusError(Code.ABORTED, f"{origin.label(file.path)}: {cause}"))
    origin.remove_empty_folders({prefix_of(name) for name, _ in plan.folders}, roots)
    copier.check()


def _find(copier: Copier, recursive: bool, verb: str) -> Found:
    found = copier.find_sources(recursive, needs_star=verb == "move")
    for path, expansion in found.expansions.items():
        if not recursive and set(expansion.values()) == {"directory"}:
            raise needs_recursive(copier.origin.label(path), verb)
    return found


def _store_input(fs: GCSBlockFileSystem, sources: list[str], url: str) -> None:
    if len(sources) > 1:
        raise invalid(f"{_STREAM!r} must be the only source")
    if url.endswith("/"):
        raise invalid(f"{url}: standard input has no name, so give the object's whole name")
    with fs.open(url, "wb") as file, byte_bar(file) as counted:
        shutil.copyfileobj(sys.stdin.buffer, counted, MiB)
