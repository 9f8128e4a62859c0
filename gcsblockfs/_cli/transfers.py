"""`cp` and `mv`."""

from __future__ import annotations

import os
import shutil
import sys
from argparse import Namespace
from collections.abc import Collection, Mapping
from glob import has_magic

from gcsblockfs._base.settings import MiB
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._cli.objects import filesystem, needs_recursive, write_out
from gcsblockfs._cli.output import warn
from gcsblockfs._cli.places import (
    Disk,
    File,
    Place,
    Tree,
    folders_above,
    is_url,
    place_of,
)
from gcsblockfs._cli.progress import byte_bar, progress
from gcsblockfs._faces.gcs_fs import GCSBlockFileSystem
from gcsblockfs._namespace.paths import prefix_of

_STREAM = "-"


def cp(arguments: Namespace) -> None:
    sources, destination = arguments.sources, arguments.destination
    origin, target = places(fs := filesystem(arguments), sources, destination)
    if destination == _STREAM:
        write_out(arguments, sources)
    elif _STREAM in sources:
        _store_input(fs, sources, destination)
    elif len(sources) == 1:
        _copy_one(fs, sources[0], destination, arguments.recursive)
    else:
        copy_files(fs, origin, target, _plan(arguments, origin, target, "copy")[0])


def mv(arguments: Namespace) -> None:
    sources, destination = arguments.sources, arguments.destination
    if _STREAM in (*sources, destination):
        raise invalid(f"mv cannot take {_STREAM!r}; use cp, or ./{_STREAM} for a file of that name")
    origin, target = places(fs := filesystem(arguments), sources, destination)
    is_within_gcs = is_url(sources[0]) and is_url(destination)
    if is_within_gcs and len(sources) == 1 and not has_magic(sources[0]):
        if None in origin.matches(sources[0]).values() and not arguments.recursive:
            raise needs_recursive(sources[0], "move")
        with progress("moving") as callback:
            fs.mv(sources[0], destination, recursive=arguments.recursive, callback=callback)
        return
    files, roots = _plan(arguments, origin, target, "move")
    if len(set(files.values())) < len(files):
        raise invalid("the sources overlap, so a file would be moved twice")
    if is_within_gcs:
        with progress("moving") as callback:
            fs.mv([file.path for file in files.values()], list(files), callback=callback)
    else:
        links = [root[:-1] for root in roots if os.path.islink(root[:-1])]
        if links and isinstance(origin, Disk):
            raise invalid(f"{links[0]}: is a link to a folder; name the folder itself")
        copy_files(fs, origin, target, files)
        if changed := origin.remove_unchanged(list(files.values()), roots):
            raise StatusError(
                Code.ABORTED, f"{origin.label(changed[0].path)}: changed while moving, and was kept"
            )
    for root in roots:
        origin.remove_empty_folders(root)


def places(fs: GCSBlockFileSystem, sources: list[str], destination: str) -> tuple[Place, Place]:
    """Where the sources are, and where the destination is."""
    if len(set(map(is_url, sources))) > 1:
        raise invalid("the sources must be all URLs or all local")
    if not (is_url(sources[0]) or is_url(destination)):
        raise invalid(
            f"neither {sources[0]!r} nor {destination!r} is a URL such as gs://bucket/name"
        )
    return place_of(fs, sources[0]), place_of(fs, destination)


def copy_files(
    fs: GCSBlockFileSystem, origin: Place, target: Place, files: Mapping[str, File]
) -> None:
    """Copy each file to the path that is its key."""
    if files:
        copy = fs.put if isinstance(origin, Disk) else fs.get if isinstance(target, Disk) else fs.cp
        with progress("copying") as callback:
            copy([file.path for file in files.values()], list(files), callback=callback)


def source_tree(origin: Place, path: str) -> Tree:
    tree = origin.tree(path)
    for name in sorted(tree.skipped):
        warn(f"{tree.root}{name}: skipped, since it is no regular file or folder")
    return tree


def check_local_names(root: str, names: Collection[str]) -> None:
    """Refuse names that would leave `root`, or that a disk cannot keep apart."""
    for name in names:
        if {"", ".", ".."} & set(name.replace(os.sep, "/").split("/")) or "\0" in name:
            raise invalid(f"{name!r} cannot be the name of a file under {root}")
        if clashes := [folder for folder in folders_above(name) if folder in names]:
            raise invalid(f"{root}{clashes[0]} would be both a file and a folder")


def _store_input(fs: GCSBlockFileSystem, sources: list[str], url: str) -> None:
    if len(sources) > 1:
        raise invalid(f"{_STREAM!r} must be the only source")
    if url.endswith("/"):
        raise invalid(f"{url}: standard input has no name, so give the object's whole name")
    with fs.open(url, "wb") as file, byte_bar(file) as counted:
        shutil.copyfileobj(sys.stdin.buffer, counted, MiB)


def _copy_one(fs: GCSBlockFileSystem, source: str, destination: str, recursive: bool) -> None:
    is_from_gcs = is_url(source)
    if (fs.isdir(source) if is_from_gcs else os.path.isdir(source)) and not recursive:
        raise needs_recursive(source, "copy")
    if not (is_from_gcs or has_magic(source)):
        os.stat(source)
    with progress("copying") as callback:
        if is_from_gcs:
            copy = fs.copy if is_url(destination) else fs.get
            copy(source, destination, recursive=recursive, callback=callback)
        elif has_magic(source) and os.path.isfile(source):
            # The shell has done the globbing, so this is the file's own name.
            is_into = destination.endswith("/") or fs.isdir(destination)
            inside = prefix_of(destination) + os.path.basename(source)
            fs.put([source], [inside if is_into else destination], callback=callback)
        else:
            fs.put(source, destination, recursive=recursive, callback=callback)


def _plan(
    arguments: Namespace, origin: Place, target: Place, verb: str
) -> tuple[dict[str, File], list[str]]:
    """Each file by where it goes, which follows fsspec's rules, and the folders that were read."""
    sources, destination = arguments.sources, target.path(arguments.destination)
    is_into = (
        len(sources) > 1 or arguments.destination.endswith("/") or target.is_folder(destination)
    )
    named: dict[str, File] = {}
    roots = []
    for source in sources:
        matches = origin.matches(source)
        is_pattern = has_magic(source) and origin.path(source).rstrip("/") not in matches
        if not arguments.recursive:
            matches = {path: file for path, file in matches.items() if file}
        if not matches:
            raise needs_recursive(source, verb)
        base = _common_parent(matches)
        for path, file in matches.items():
            if file and not (is_into or is_pattern):
                return {destination: file}, []
            if file:
                found = {path.removeprefix(base): file}
            else:
                roots.append((tree := source_tree(origin, path)).root)
                keeps_name = is_pattern or (is_into and not source.endswith("/"))
                start = tree.root.removeprefix(base) if keeps_name else ""
                found = {start + name: each for name, each in tree.files.items()}
            for name, each in found.items():
                if (other := named.setdefault(name, each)).path != each.path:
                    raise invalid(f"{other.path} and {each.path} would both be saved as {name!r}")
    if isinstance(target, Disk):
        check_local_names(prefix_of(destination), named)
    return {prefix_of(destination) + name: file for name, file in named.items()}, roots


def _common_parent(paths: Collection[str]) -> str:
    """The deepest folder that holds all the paths, with its slash."""
    first, last = min(paths), max(paths)
    return next((f"{up}/" for up in folders_above(first) if last.startswith(f"{up}/")), "/")
