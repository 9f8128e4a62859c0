"""What a search finds, and the `info` dicts that are made of it at the last moment."""

from __future__ import annotations

import copy
from typing import Any, Literal

from gcsblockfs._gcs.listing import Listing
from gcsblockfs._namespace.paths import bucket_of, directory_name, prefix_of
from gcsblockfs._sources.fetcher import ObjectVersion

Info = dict[str, Any]

DIRECTORY: Literal["directory"] = "directory"
# A listing can be long, so a file stays a row of it until its version is needed.
File = ObjectVersion | tuple[Listing, int]
Entry = File | Literal["directory"]
Found = dict[str, Entry]


def version_of(file: File) -> ObjectVersion:
    return file[0].version(file[1]) if isinstance(file, tuple) else file


def size_of(entry: Entry) -> int:
    if isinstance(entry, tuple):
        return entry[0].size(entry[1])
    return 0 if isinstance(entry, str) else entry.size


def file_info(path: str, version: ObjectVersion, size: int) -> Info:
    """A dict that the caller may change."""
    info = {"generation": version.generation, **(version.details or {})}
    if "metadata" in info:
        info["metadata"] = copy.copy(info["metadata"])
    info.update(name=path, size=size, type="file")
    return info


def directory_info(prefix: str) -> Info:
    return {
        "bucket": bucket_of(prefix),
        "name": directory_name(prefix),
        "size": 0,
        "storageClass": "DIRECTORY",
        "type": "directory",
    }


def entry_info(name: str, entry: Entry) -> Info:
    if isinstance(entry, str):
        return directory_info(prefix_of(name))
    version = version_of(entry)
    return file_info(name, version, version.size)


def with_details(found: Found) -> dict[str, Info]:
    return {name: entry_info(name, entry) for name, entry in found.items()}
