"""What one name is: a file, a directory or nothing.

A directory is a prefix that something lies under, a folder of a hierarchical bucket, or one that
this process made. Where a name is both an object and a directory, the object wins.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._base.workers import begin
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.freshness import Trust
from gcsblockfs._catalog.listings import Listings
from gcsblockfs._gcs.api import Api
from gcsblockfs._gcs.resources import split_object_path
from gcsblockfs._namespace import made
from gcsblockfs._namespace.entries import Info, directory_info, file_info
from gcsblockfs._namespace.paths import is_bucket, is_marker, prefix_of
from gcsblockfs._read.reader import Reader
from gcsblockfs._sources.fetcher import ObjectVersion


class Namespace(NamedTuple):
    """What the functions of this layer work with, for one call."""

    reader: Reader
    listings: Listings
    api: Api
    # Tells a path from the generation that it may end in.
    parse: Callable[[str], Name]
    # For the versions of names. `listings` has its own.
    trust: Trust
    # The same for a step that must see every change up to now.
    anew: Callable[[], Namespace]
    # The same for a question that a `metadata_ttl` may answer.
    for_call: Callable[[], Namespace]
    # Tells prediction which files the caller chose out of a listing.
    note_matches: Callable[[list[str]], None]


def file_version(ns: Namespace, name: Name, with_details: bool = False) -> ObjectVersion | None:
    """The version of a name, or None if it is no file. It never lists."""
    if is_bucket(name.path):
        return None
    split_object_path(name.path)
    try:
        version = ns.reader.versions.get(name, ns.trust, with_details)
    except FileNotFoundError:
        return None
    return None if is_marker(name.path, version.size) else version


def directory(ns: Namespace, name: Name, with_made: bool = True) -> Info | None:
    """The directory that a name means, if any, given that it is no file."""
    path = name.path
    if not path:
        return directory_info("/")
    with contextlib.suppress(FileNotFoundError):
        if is_bucket(path):
            return _bucket_info(ns, path.rstrip("/"))
        if name.generation is None:
            prefix = prefix_of(path)
            # Whoever may get objects but not list them learns from the object's 404 alone.
            with contextlib.suppress(PermissionError):
                if ns.listings.has_children(prefix):
                    return directory_info(prefix)
            if with_made and made.has(ns.api.endpoint, prefix):
                return directory_info(prefix)
    return None


def _bucket_info(ns: Namespace, bucket: str) -> Info:
    try:
        resource = ns.listings.bucket(bucket)
    except PermissionError:  # few may read a bucket's own metadata
        ns.listings.has_children(f"{bucket}/")
        resource = {}
    return {**resource, "name": bucket, "size": 0, "type": "directory"}


def look_up(
    ns: Namespace, name: Name, with_details: bool = False, with_made: bool = True
) -> ObjectVersion | Info | None:
    """A file's version, a directory's `info`, or None."""
    try:
        if _is_known_folder(ns, name, ns.trust):
            return directory_info(prefix_of(name.path))
        if _is_plain(name) and ns.listings.was_no_file(name.path):
            as_directory = begin(lambda: directory(ns, name, with_made))  # in the same round trip
            return file_version(ns, name, with_details) or as_directory()
        return file_version(ns, name, with_details) or directory(ns, name, with_made)
    except PermissionError:
        # Permissions on the prefix "team/" do not cover the name "team".
        if is_bucket(name.path) or (found := directory(ns, name, with_made)) is None:
            raise
        return found


def _is_plain(name: Name) -> bool:
    return name.generation is None and not is_bucket(name.path)


def _is_known_folder(ns: Namespace, name: Name, trust: Trust) -> bool:
    return _is_plain(name) and ns.listings.is_known_folder(name.path, trust)


def is_file(ns: Namespace, name: Name) -> bool:
    try:
        # That it is no file is an absence, which a loop always asks for.
        is_folder = _is_known_folder(ns, name, ns.trust.without_loop())
        return not is_folder and file_version(ns, name) is not None
    except PermissionError:
        if directory(ns, name) is None:
            raise
        return False


def is_directory(ns: Namespace, name: Name, with_made: bool = True) -> bool:
    return isinstance(look_up(ns, name, with_made=with_made), dict)


def lands_inside(ns: Namespace, path: str) -> bool:
    """Whether what is put, copied or moved to `path` goes under it.

    Only what is stored counts, so that every process would choose the same place.
    """
    with contextlib.suppress(PermissionError):  # writing there may be allowed all the same
        return is_bucket(path) or is_directory(ns, ns.parse(path), with_made=False)
    return False


def _existing(ns: Namespace, name: Name, with_details: bool) -> ObjectVersion | Info:
    if (found := look_up(ns, name, with_details)) is None:
        kind = "bucket" if is_bucket(name.path) else "object or directory"
        raise StatusError(Code.NOT_FOUND, f"{name.path!r}: no such {kind}")
    return found


def info(ns: Namespace, name: Name) -> Info:
    if isinstance(found := _existing(ns, name, with_details=True), dict):
        return found
    if found.content_encoding != "gzip":
        return file_info(name.path, found, found.size)
    content = ns.reader.describe(name, ns.trust, with_details=True)
    return file_info(name.path, content.version, content.size)


def size(ns: Namespace, name: Name) -> int:
    if isinstance(found := _existing(ns, name, with_details=False), dict):
        return 0
    is_encoded = found.content_encoding == "gzip"
    return ns.reader.describe(name, ns.trust).size if is_encoded else found.size


def time(ns: Namespace, name: Name, key: str) -> datetime:
    found = _existing(ns, name, with_details=True)
    value = (found if isinstance(found, dict) else found.details or {}).get(key)
    if not isinstance(value, datetime):
        raise StatusError(Code.FAILED_PRECONDITION, f"{name.path!r}: it has no {key}")
    return value
