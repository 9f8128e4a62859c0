"""Removing objects, trees, directories and buckets."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Sequence
from functools import partial

from fsspec.callbacks import Callback

from gcsblockfs._base.ranges import split
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._base.workers import begin, run_all
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.changes import changing
from gcsblockfs._catalog.loops import unconfirmed_reads
from gcsblockfs._gcs.deletes import DELETES_PER_BATCH, Target
from gcsblockfs._gcs.resources import split_object_path
from gcsblockfs._namespace import made
from gcsblockfs._namespace.entries import DIRECTORY, version_of
from gcsblockfs._namespace.listing import LISTINGS_AT_ONCE, add_folders
from gcsblockfs._namespace.paths import directory_name, is_bucket, prefix_of
from gcsblockfs._namespace.patterns import Expanded, Expander, top_directories
from gcsblockfs._namespace.planning import Given
from gcsblockfs._namespace.stat import Namespace, file_version

# More would pass the thousand writes a second at which a bucket starts.
_BATCHES_AT_ONCE = 4


def remove_file(ns: Namespace, name: Name) -> None:
    with changing(name.path):
        ns.api.delete(name, _precondition(ns, name))
    made.forget_replaced(ns.api.endpoint, name.path)


def _precondition(ns: Namespace, name: Name) -> str | None:
    return None if name.generation else unconfirmed_reads.precondition(ns.api.endpoint, name.path)


def remove(
    ns: Namespace, given: Given, recursive: bool, maxdepth: int | None, callback: Callback
) -> None:
    paths = [given] if isinstance(given, str) else given
    if not paths:
        return
    wanted = dict.fromkeys(["with_markers", "with_made", "with_hidden", "needs_star"], True)
    found = Expander(ns, recursive, maxdepth, **wanted).expand(given)
    trees = top_directories(found) if recursive else []
    folders = begin(lambda: folders_under(ns, trees)) if trees else list
    for path in paths:
        if found.get(path) is DIRECTORY:  # an object may share the directory's name
            with contextlib.suppress(PermissionError):
                found[path] = None if file_version(ns, ns.parse(path)) else DIRECTORY
    targets = _targets(ns, found)
    missing = delete_all(ns, targets, callback)
    emptied = [each for each in folders() if not maxdepth or directory_name(each) in found]
    remove_folders(ns, emptied)
    was_made = [
        prefix_of(each.path) for each in missing if made.has(ns.api.endpoint, prefix_of(each.path))
    ]
    for prefix in trees + was_made:
        made.forget(ns.api.endpoint, prefix)
    for target in targets:
        made.forget_replaced(ns.api.endpoint, target.path)
    buckets = [name for name in found if is_bucket(name) and maxdepth is None]
    for bucket in buckets:
        remove_directory(ns, bucket)
    if not (buckets or was_made or any(found.values())) and len(missing) == len(targets):
        raise StatusError(Code.NOT_FOUND, f"{', '.join(map(repr, paths))}: no such object")


def empty_bucket(ns: Namespace, bucket: str) -> None:
    """Delete every object and folder, and leave the bucket."""
    found = Expander(ns, True, None, with_markers=True, with_hidden=True).expand(bucket)
    delete_all(ns, _targets(ns, found), Callback())
    remove_folders(ns, folders_under(ns, [prefix_of(bucket)]))
    made.forget(ns.api.endpoint, prefix_of(bucket))


def _targets(ns: Namespace, found: Expanded) -> list[Target]:
    targets = []
    for path, entry in found.items():
        if not isinstance(entry, str) and not is_bucket(path):
            if isinstance(entry, tuple):  # listed just now, and "a#1" may be all of its name
                targets.append(Target(path, None, version_of(entry).generation))
            else:
                targets.append(Target(*(name := ns.parse(path)), _precondition(ns, name)))
                split_object_path(targets[-1].path)
    return targets


def delete_all(ns: Namespace, targets: Sequence[Target], callback: Callback) -> list[Target]:
    """Try every one, raise the first failure, and return those that were missing or replaced."""

    def delete_batch(span: tuple[int, int]) -> dict[Target, StatusError]:
        batch = targets[span[0] : span[1]]
        with changing(*(target.path for target in batch), keeps_content=True):
            failures = ns.api.deletes.many(batch)
        unconfirmed_reads.discard(*(each.path for each in batch if each not in failures))
        with lock:
            callback.relative_update(len(batch))
        return failures

    lock = threading.Lock()
    callback.set_size(len(targets))
    spans = split(0, len(targets), DELETES_PER_BATCH)
    errors = {
        target: error
        for failures in run_all(delete_batch, spans, _BATCHES_AT_ONCE)
        for target, error in failures.items()
    }
    refusals = [
        error
        for target, error in errors.items()
        if error.code is not Code.NOT_FOUND and not _was_replaced(ns, target, error)
    ]
    if len(refusals) > 1:
        raise StatusError(refusals[0].code, f"{refusals[0].message} (and {len(refusals) - 1} more)")
    if refusals:
        raise refusals[0]
    return list(errors)


def _was_replaced(ns: Namespace, target: Target, error: StatusError) -> bool:
    """Then it is spared, as is any object written after the listing. A 412 has other causes too."""
    is_listed = target.if_generation_match not in (None, _precondition(ns, Name(target.path)))
    if error.code is not Code.FAILED_PRECONDITION or not is_listed:
        return False
    try:
        return ns.api.stat(target.path).generation != target.if_generation_match
    except StatusError as failure:
        return failure.code is Code.NOT_FOUND


def folders_under(ns: Namespace, prefixes: Sequence[str]) -> list[str]:
    """The folders under these prefixes.

    Those of hierarchical buckets. The first answer spares a flat bucket the other questions.
    """
    found = [ns.api.folders.under(each) for each in prefixes[:1]]
    found += run_all(ns.api.folders.under, prefixes[1:], LISTINGS_AT_ONCE)
    return [folder for folders in found for folder in folders or ()]


def remove_folders(ns: Namespace, prefixes: Sequence[str]) -> None:
    """Deepest first. One that holds something stays."""

    def depth(prefix: str) -> int:
        return prefix.count("/")

    with changing(*prefixes):
        for _, level in itertools.groupby(sorted(prefixes, key=depth, reverse=True), depth):
            run_all(ns.api.folders.delete, list(level), LISTINGS_AT_ONCE)


def remove_if_empty(ns: Namespace, prefixes: set[str], roots: Sequence[str]) -> None:
    """Remove the markers and folders of those with nothing else under them. Lists `roots`."""
    markers, occupied = [], set[str]()
    for listing in run_all(partial(ns.listings.under, flat=True), roots, LISTINGS_AT_ONCE):
        for row, path in enumerate(listing.paths):
            if path in prefixes and not listing.size(row):
                markers.append(Target(path, None, listing.version(row).generation))
            else:
                add_folders(occupied, [path], "")
    delete_all(ns, [each for each in markers if each.path not in occupied], Callback())
    remove_folders(ns, list(prefixes.intersection(folders_under(ns, roots)) - occupied))


def remove_directory(ns: Namespace, path: str) -> None:
    prefix = prefix_of(path)
    if is_bucket(path):
        with changing(prefix[:-1], below=True):
            ns.api.delete_bucket(prefix[:-1])
    else:
        first = ns.api.list_first(prefix, 2)
        if first.prefixes or any(name != prefix or found.size for name, found in first.objects):
            raise StatusError(Code.FAILED_PRECONDITION, f"{path!r}: the directory is not empty")
        for _, marker in first.objects:
            with changing(prefix):
                ns.api.delete(Name(prefix), marker.generation)
        remove_folders(ns, folders_under(ns, [prefix]))
    made.forget(ns.api.endpoint, prefix)
