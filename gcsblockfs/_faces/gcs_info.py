"""`GCSBlockFileSystem`, what one name is: a file, a directory or nothing.

A directory is a prefix that something lies under. An empty object whose name ends in a slash is
a marker: it shows as its directory, never as a file.
"""

from __future__ import annotations

import contextlib
from datetime import datetime
from typing import Any

from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.versions import Name
from gcsblockfs._faces.bulk import FILES_AT_ONCE
from gcsblockfs._faces.caching_fs import Info, file_info
from gcsblockfs._faces.gcs_base import GCSBase
from gcsblockfs._sources.fetcher import ObjectVersion
from gcsblockfs._sources.gcs.resources import split_object_path


def prefix_of(path: str) -> str:
    return path if path.endswith("/") else f"{path}/"


def directory_name(prefix: str) -> str:
    # "a//" keeps both slashes: with one removed it would be read back as the directory "a".
    return prefix if prefix.endswith("//") else prefix[:-1]


def directory_info(prefix: str) -> Info:
    return {
        "bucket": prefix.partition("/")[0],
        "name": directory_name(prefix),
        "size": 0,
        "storageClass": "DIRECTORY",
        "type": "directory",
    }


def is_marker(path: str, version: ObjectVersion) -> bool:
    return version.size == 0 and path.endswith("/")


def is_bucket(path: str) -> bool:
    return not path.partition("/")[2]


class GCSInfo(GCSBase):
    def _file_version(self, name: Name, with_details: bool = False) -> ObjectVersion | None:
        """None if the name is no file. Never lists."""
        if is_bucket(name.path):
            return None
        split_object_path(name.path)
        try:
            version = self._reader.versions.get(name, with_details)
        except FileNotFoundError:
            return None
        return None if is_marker(name.path, version) else version

    def _directory(self, name: Name) -> Info | None:
        """For a name that is no file."""
        path = name.path
        if not path:
            return directory_info("/")
        with contextlib.suppress(FileNotFoundError):
            if is_bucket(path):
                return self._bucket_info(path.rstrip("/"))
            if name.generation is None:
                # Whoever may get objects but not list them learns from the object's 404 alone.
                with contextlib.suppress(PermissionError):
                    if self._listings.has_children(prefix_of(path)):
                        return directory_info(prefix_of(path))
        return None

    def _bucket_info(self, bucket: str) -> Info:
        try:
            resource = self._listings.bucket(bucket)
        except PermissionError:  # reading a bucket's own metadata is a right that few have
            self._listings.has_children(f"{bucket}/")
            resource = {}
        return {**resource, "name": bucket, "size": 0, "type": "directory"}

    def info(self, path: Any, generation: Any = None, **kwargs: Any) -> Info:
        name = self._split_generation(path, generation)
        if (version := self._file_version(name, with_details=True)) is not None:
            if version.content_encoding != "gzip":
                return file_info(name.path, version, version.size)
            content = self._reader.describe(name, with_details=True)
            return file_info(name.path, content.version, content.size)
        if (directory := self._directory(name)) is None:
            kind = "bucket" if is_bucket(name.path) else "object or directory"
            raise StatusError(Code.NOT_FOUND, f"{name.path}: no such {kind}")
        return directory

    def exists(self, path: Any, generation: Any = None, **kwargs: Any) -> bool:
        """Raises on a refusal or an outage, as `isfile` and `isdir` do."""
        name = self._split_generation(path, generation)
        return self._file_version(name) is not None or self._directory(name) is not None

    def isfile(self, path: Any) -> bool:
        return self._file_version(self._split_generation(path)) is not None

    def isdir(self, path: Any) -> bool:
        name = self._split_generation(path)
        return self._file_version(name) is None and self._directory(name) is not None

    def _lands_inside(self, path: str) -> bool:
        """Whether what is put, copied or moved to `path` goes under it."""
        with contextlib.suppress(PermissionError):
            return is_bucket(path) or self.isdir(path)
        return False

    def size(self, path: Any) -> int:
        name = self._split_generation(path)
        version = self._file_version(name)
        is_plain = version is not None and version.content_encoding != "gzip"
        return version.size if version and is_plain else int(self.info(path)["size"])

    def sizes(self, paths: list[Any]) -> list[int]:
        return run_all(self.size, list(paths), FILES_AT_ONCE)

    def _time(self, path: Any, key: str) -> datetime:
        name = self._split_generation(path)
        version = self._file_version(name, with_details=True)
        time = (version.details or {} if version else self.info(path)).get(key)
        if not isinstance(time, datetime):
            raise StatusError(Code.FAILED_PRECONDITION, f"{name.path}: it has no {key}")
        return time

    def modified(self, path: Any) -> datetime:
        return self._time(path, "mtime")

    def created(self, path: Any) -> datetime:
        return self._time(path, "ctime")

    def getxattr(self, path: Any, attr: str) -> str:
        """One value of the object's custom metadata."""
        return str(self.info(path).get("metadata", {})[attr])
