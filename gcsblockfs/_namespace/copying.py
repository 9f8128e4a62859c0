"""Copies and moves, which happen on the server."""

from __future__ import annotations

import contextlib
import warnings
from functools import partial

from fsspec.callbacks import Callback

from gcsblockfs._base.status import Code, StatusError, UsageError, invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.loops import unconfirmed_reads
from gcsblockfs._catalog.versions import Name
from gcsblockfs._namespace import made, stat
from gcsblockfs._namespace.entries import DIRECTORY
from gcsblockfs._namespace.listing import LISTINGS_AT_ONCE
from gcsblockfs._namespace.paths import bucket_of, is_bucket, prefix_of
from gcsblockfs._namespace.patterns import Expanded, Expander, is_pattern, kinds, top_directories
from gcsblockfs._namespace.removing import folders_under, remove_folders
from gcsblockfs._namespace.stat import Namespace
from gcsblockfs._namespace.transfers import Given, Pair, landings, paired, transfer_all
from gcsblockfs._objects.shared import changing
from gcsblockfs._sources.fetcher import ObjectVersion
from gcsblockfs._sources.gcs.resources import kms_key_of, split_object_path


def _ends(ns: Namespace, source: str, destination: str) -> tuple[Name, str]:
    origin, target = ns.parse(source), ns.parse(destination)
    split_object_path(origin.path)
    split_object_path(target.path)
    if target.generation is not None:
        raise invalid(f"{target.path!r}: cannot write to generation {target.generation}")
    return origin, target.path


def copy_file(ns: Namespace, origin: Name, target: str) -> None:
    required = unconfirmed_reads.precondition(ns.api.endpoint, target)
    # Only metadata tells the source's key, and what is cached counts if its version is still live.
    known = ns.reader.versions.last_seen(origin)
    if known is not None and "bucket" in (known.details or {}):
        try:
            return _rewrite(
                ns, origin, target, known, required, ifSourceGenerationMatch=known.generation
            )
        except StatusError as error:
            if error.code is not Code.FAILED_PRECONDITION:
                raise
    return _rewrite(ns, origin, target, ns.api.stat(*origin), required)


def _rewrite(
    ns: Namespace,
    source: Name,
    target: str,
    version: ObjectVersion,
    required: str | None,
    **query: str | None,
) -> None:
    """`required` is the generation that `target` must have."""
    query["ifGenerationMatch"] = required
    key = kms_key_of(version.details or {})
    with changing(target):
        try:
            ns.api.copy(source, target, destinationKmsKeyName=key, **query)
        except UsageError as error:  # a key serves only buckets in its own location
            if key is None or bucket_of(source.path) == bucket_of(target):
                raise
            ns.api.copy(source, target, **query)
            message = f"{target!r} has its bucket's default key, not {key!r}: {error.message}"
            warnings.warn(message, stacklevel=2)


def move_file(ns: Namespace, origin: Name, target: str) -> None:
    _move_object(ns, origin, target)
    made.forget_replaced(ns.api.endpoint, origin.path)


def _move_object(ns: Namespace, origin: Name, target: str) -> None:
    bucket, required = bucket_of(target), unconfirmed_reads.precondition(ns.api.endpoint, target)
    is_rename = origin.generation is None and bucket_of(origin.path) == bucket
    is_rename = is_rename and origin.path != target and bucket not in ns.api.buckets_without_move
    if is_rename:
        with changing(origin.path, target):
            if ns.api.move(origin.path, target, required):
                return
    # Copy, then delete the very generation that was copied. A failure keeps the source.
    version = ns.api.stat(*origin)
    if origin.path != target:
        _rewrite(ns, Name(origin.path, version.generation), target, version, required)
        with changing(origin.path), contextlib.suppress(FileNotFoundError):
            ns.api.delete(origin, if_generation_match=version.generation)
        if is_rename:
            ns.api.buckets_without_move.add(bucket)


def _plan(
    ns: Namespace, source: Given, target: Given, recursive: bool, maxdepth: int | None
) -> tuple[list[Pair], list[Pair], Expanded]:
    """Where the objects land, where the directories do, and what `source` means."""
    found: Expanded = {}
    if isinstance(source, list) and isinstance(target, list):
        pairs = paired(source, target)
    else:
        found = Expander(ns, recursive, maxdepth, with_markers=True).expand(source)
        for name in found if isinstance(source, str) else ():
            if found[name] is None and stat.is_directory(ns, ns.parse(name), with_made=False):
                found[name] = DIRECTORY
        is_whole = recursive and maxdepth is None
        pairs = landings(source, target, kinds(found), is_whole, partial(stat.lands_inside, ns))
    # A directory's own marker has no counterpart at the top of a bucket.
    pairs = [(a, b) for a, b in pairs if a != b and not (a.endswith("/") and is_bucket(b))]
    objects = [pair for pair in pairs if found.get(pair[0]) is not DIRECTORY]
    if overlap := {origin for origin, _ in objects} & {destination for _, destination in objects}:
        raise invalid(f"{min(overlap)!r}: is both a source and a destination")
    return objects, [pair for pair in pairs if found.get(pair[0]) is DIRECTORY], found


def copy(
    ns: Namespace,
    source: Given,
    target: Given,
    recursive: bool,
    maxdepth: int | None,
    on_error: str | None,
    callback: Callback,
) -> None:
    if on_error not in (None, "raise", "ignore"):
        raise invalid(f"on_error={on_error!r}: expected 'raise' or 'ignore'")

    def copy_one(origin: str, destination: str, child: Callback) -> None:
        try:
            copy_file(ns, *_ends(ns, origin, destination))
        except FileNotFoundError:
            # A source may vanish after the listing; a missing destination bucket never passes.
            may_skip = on_error == "ignore" or (on_error is None and recursive)
            if not may_skip or stat.look_up(ns.anew(), ns.parse(origin), with_made=False):
                raise

    transfer_all(_plan(ns, source, target, recursive, maxdepth)[0], copy_one, callback)


def move(
    ns: Namespace,
    source: Given,
    target: Given,
    recursive: bool,
    maxdepth: int | None,
    callback: Callback,
) -> None:
    if source == target or source == []:
        return
    is_whole = recursive and maxdepth is None
    if is_whole and _move_without_listing(ns, source, target):
        callback.set_size(1)
        callback.relative_update(1)
        return
    pairs, directories, found = _plan(ns, source, target, recursive, maxdepth)
    if len({destination for _, destination in pairs}) < len(pairs):
        raise invalid(f"{target!r}: several sources would be moved to one name")
    if not recursive and isinstance(source, str) and found.get(source) is DIRECTORY:
        raise StatusError(Code.FAILED_PRECONDITION, f"{source!r}: a directory needs recursive=True")
    transfer_all(pairs, lambda a, b, child: move_file(ns, *_ends(ns, a, b)), callback)
    if is_whole:
        tops = set(top_directories(found))
        moved = [(prefix_of(a), prefix_of(b)) for a, b in directories if prefix_of(a) in tops]
        _move_directories(ns, moved)


def _move_without_listing(ns: Namespace, source: Given, target: Given) -> bool:
    """Rename a folder of a hierarchical bucket, or a directory that was only made."""
    if not isinstance(source, str) or not isinstance(target, str) or is_pattern(ns, source):
        return False
    origin = prefix_of(source)
    if is_bucket(source) or bucket_of(source) != bucket_of(target):
        return False
    is_folder = ns.api.folders.exists(origin)
    if not is_folder and not made.has(ns.api.endpoint, origin):
        return False
    if not is_folder and stat.look_up(ns, Name(source), with_made=False):
        return False
    destination = prefix_of(target)
    if source != origin and (target == destination or stat.lands_inside(ns, target)):
        destination += f"{source.rpartition('/')[2]}/"
    if is_bucket(destination) or destination.startswith(origin):
        return False
    if is_folder:
        if ns.api.folders.exists(destination):
            return False
        with changing(source, destination[:-1], below=True):
            if not ns.api.folders.rename(origin, destination):
                return False
    _move_made(ns, origin, destination)
    return True


def _move_directories(ns: Namespace, trees: list[Pair]) -> None:
    """Make the empty folders anew, and take away those that the objects have left."""
    left = set(folders_under(ns, [origin for origin, _ in trees]))
    for origin, destination in trees:
        wanted = {destination + each[len(origin) :] for each in left if each.startswith(origin)}
        present = ns.api.folders.under(destination) if wanted else None
        if present is not None and bucket_of(destination) not in ns.api.folders.flat_buckets:
            missing = [each for each in wanted.difference(present) if not is_bucket(each)]
            with changing(*missing):
                run_all(ns.api.folders.create, missing, LISTINGS_AT_ONCE)
        left -= wanted  # a tree may move into its own parent
        _move_made(ns, origin, destination)
    remove_folders(ns, list(left))


def _move_made(ns: Namespace, origin: str, destination: str) -> None:
    inside = made.under(ns.api.endpoint, origin)
    made.forget(ns.api.endpoint, origin)
    for each in inside:
        made.remember(ns.api.endpoint, destination + each[len(origin) :])
