"""Copies and moves, which happen on the server."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from fsspec.callbacks import Callback

from gcsblockfs._base.status import Code, StatusError, UsageError, invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.changes import changing
from gcsblockfs._catalog.loops import unconfirmed_reads
from gcsblockfs._gcs.resources import kms_key_of, split_object_path
from gcsblockfs._namespace import made, stat
from gcsblockfs._namespace.listing import LISTINGS_AT_ONCE
from gcsblockfs._namespace.paths import bucket_of, is_bucket, prefix_of
from gcsblockfs._namespace.patterns import Expander, kinds
from gcsblockfs._namespace.planning import CopyPlan, Expansions, Given, Pair, plan_copy, with_trees
from gcsblockfs._namespace.removing import folders_under, remove_folders
from gcsblockfs._namespace.stat import Namespace
from gcsblockfs._namespace.transfers import FILES_AT_ONCE, transfer_all
from gcsblockfs._sources.fetcher import ObjectVersion
from gcsblockfs._sources.paths import folders_above


def _ends(ns: Namespace, source: str, destination: str) -> tuple[Name, str]:
    origin, target = ns.parse(source), ns.parse(destination)
    split_object_path(origin.path)
    split_object_path(target.path)
    if target.generation is not None:
        raise invalid(f"{target.path!r}: cannot write to generation {target.generation}")
    return origin, target.path


def _required_generation(ns: Namespace, target: str, must_be_new: bool) -> str | None:
    return "0" if must_be_new else unconfirmed_reads.precondition(ns.api.endpoint, target)


def copy_file(ns: Namespace, origin: Name, target: str, must_be_new: bool = False) -> None:
    required = _required_generation(ns, target, must_be_new)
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
    """Copy one object on the server. `required` is the generation that `target` must have."""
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


def move_file(ns: Namespace, origin: Name, target: str, must_be_new: bool = False) -> None:
    _move_object(ns, origin, target, _required_generation(ns, target, must_be_new))
    made.forget_replaced(ns.api.endpoint, origin.path)


def _move_object(ns: Namespace, origin: Name, target: str, required: str | None) -> None:
    is_rename = origin.generation is None and bucket_of(origin.path) == bucket_of(target)
    is_rename = is_rename and origin.path != target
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


def _plan(expander: Expander, source: Given, target: Given, is_move: bool) -> CopyPlan:
    ns = expander.ns.for_call()  # a `metadata_ttl` covers where things land, not what they are

    def expand() -> Expansions:
        each = {path: kinds(found) for path, found in expander.each(source).items()}
        is_unknown = isinstance(source, str) and each[source] == {source: None}
        if is_unknown and stat.is_directory(ns, ns.parse(str(source)), with_made=False):
            if is_move:
                raise _needs_recursive(source)
            return {}
        return each

    is_whole = expander.recursive and expander.maxdepth is None
    plan = plan_copy(source, target, expand, is_whole, partial(stat.lands_inside, ns))
    if expander.recursive and isinstance(source, list) and isinstance(target, list):
        answers = run_all(lambda path: stat.is_directory(ns, ns.parse(path)), source, FILES_AT_ONCE)
        if directories := list(itertools.compress(source, answers)):
            trees = replace(expander, is_literal=True).each(directories)
            plan = with_trees(plan.files, {path: kinds(found) for path, found in trees.items()})
    return within_gcs(plan)


def within_gcs(plan: CopyPlan) -> CopyPlan:
    """The plan without the pairs that need no request. Raises if it would destroy a source."""
    # A directory's own marker has no counterpart at the top of a bucket.
    files = [(a, b) for a, b in plan.files if a != b and not (a.endswith("/") and is_bucket(b))]
    if overlap := {origin for origin, _ in files} & {destination for _, destination in files}:
        raise invalid(f"{min(overlap)!r}: is both a source and a destination")
    return CopyPlan(files, [(a, b) for a, b in plan.folders if a != b])


def _run(
    ns: Namespace,
    source: Given,
    plan: CopyPlan,
    act: Callable[[Name, str], None],
    callback: Callback,
) -> None:
    """Act on each file. As among a pattern's matches, a list's directories are passed over."""
    listed, directories = set(source if isinstance(source, list) else ()), []
    parents = {folder for path in listed for folder in folders_above(path.rstrip("/"))}

    def act_on(origin: str, destination: str, child: Callback) -> None:
        try:
            act(*_ends(ns, origin, destination))
        except FileNotFoundError:
            if origin not in listed or not (
                prefix_of(origin) in parents or stat.is_directory(ns, ns.parse(origin))
            ):
                raise
            directories.append(origin)

    transfer_all(plan.files, act_on, callback)
    if directories and len(directories) == len(plan.files):
        raise _needs_recursive(directories[0])


def _needs_recursive(path: object) -> StatusError:
    return StatusError(Code.FAILED_PRECONDITION, f"{path!r}: a directory needs recursive=True")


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

    def copy_one(origin: Name, destination: str) -> None:
        try:
            copy_file(ns, origin, destination)
        except FileNotFoundError:
            # A source may vanish after the listing; a missing destination bucket never passes.
            may_skip = on_error == "ignore" or (on_error is None and recursive)
            if not may_skip or stat.look_up(ns.anew(), origin, with_made=False):
                raise

    expander = Expander(ns, recursive, maxdepth, with_markers=True)
    plan = _plan(expander, source, target, is_move=False)
    _run(ns, source, plan, copy_one, callback)
    copy_folders(ns, plan.folders)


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
    if recursive and maxdepth is None and rename_folder(ns, source, target):
        callback.set_size(1)
        callback.relative_update(1)
        return
    expander = Expander(ns, recursive, maxdepth, with_markers=True, needs_star=True)
    plan = _plan(expander, source, target, is_move=True)
    _run(ns, source, plan, partial(move_file, ns), callback)
    move_folders(ns, plan.folders)


def rename_folder(ns: Namespace, source: Given, target: Given) -> bool:
    """Rename a folder of a hierarchical bucket, or a directory that was only made."""
    if not isinstance(source, str) or not isinstance(target, str) or "*" in source:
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


def top_folders(folders: list[Pair]) -> list[Pair]:
    """The pairs whose source lies in no other, as prefixes."""
    pairs = {prefix_of(origin): prefix_of(destination) for origin, destination in folders}
    return [pair for pair in pairs.items() if pairs.keys().isdisjoint(folders_above(pair[0][:-1]))]


def copy_folders(ns: Namespace, folders: list[Pair]) -> list[str]:
    """Make a hierarchical bucket's empty folders anew. Returns those that are sources alone."""
    trees = top_folders(folders)
    left = set(folders_under(ns, [origin for origin, _ in trees]))
    for origin, destination in trees:
        wanted = {destination + each[len(origin) :] for each in left if each.startswith(origin)}
        present = ns.api.folders.under(destination) if wanted else None
        if present is not None and bucket_of(destination) not in ns.api.folders.flat_buckets:
            missing = [each for each in wanted.difference(present) if not is_bucket(each)]
            with changing(*missing):
                run_all(ns.api.folders.create, missing, LISTINGS_AT_ONCE)
        left -= wanted  # a tree may move into its own parent
    return list(left)


def move_folders(ns: Namespace, folders: list[Pair]) -> None:
    """Move the folders themselves, once the objects have left them."""
    remove_folders(ns, copy_folders(ns, folders))
    for pair in top_folders(folders):
        _move_made(ns, *pair)


def _move_made(ns: Namespace, origin: str, destination: str) -> None:
    inside = made.under(ns.api.endpoint, origin)
    made.forget(ns.api.endpoint, origin)
    for each in inside:
        made.remember(ns.api.endpoint, destination + each[len(origin) :])
