"""An `ObjectFetcher` over any fsspec filesystem."""

from __future__ import annotations

import hashlib
import time
import uuid
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.core import OpenFile

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._http.wire import parse_http_date
from gcsblockfs._sources.fetcher import ObjectVersion, version_gone
from gcsblockfs._sources.fsspec_target import WrappedFileSystem, target_of

# `info` keys that change with the content, the strongest first. Filesystems spell them many ways.
_VERSION_KEYS = (
    "generation",
    "etag",
    "blob_id",
    "sha",
    "mtime",
    "lastmodified",
    "last_modified",
    "last-modified",
    "modify",
    "content-md5",
    "crc",
    "created",
)
_TIME_KEYS = ("mtime", "lastmodified", "last_modified", "last-modified")
# Two writes this close together can get the same time: in a kernel, and in whole seconds.
_TICK_SECONDS = 0.01
_COARSE_TICK_SECONDS = 2.0
# Begins a generation that no later answer shares.
_UNVERSIONED = "unversioned"


class UncacheableError(StatusError):
    """The target's ranges cannot be addressed, so the file is read straight from it."""


def _version_key(info: Mapping[str, Any]) -> tuple[str | None, Any]:
    known = {key.lower(): value for key, value in info.items() if value is not None}
    return next(((key, known[key]) for key in _VERSION_KEYS if key in known), (None, ""))


def _generation_of(info: Mapping[str, Any]) -> str:
    key, value = _version_key(info)
    # A file renamed into place can keep its time and size, but not its inode.
    return f"{value} {info.get('ino', '')} {info['size']}" if key else str(info["size"])


def _shows_next_change(info: Mapping[str, Any]) -> bool:
    """Whether a write from now on will change the generation. It may wait for one tick."""
    key, value = _version_key(info)
    if key not in _TIME_KEYS:
        return key is not None
    seconds = value.timestamp() if isinstance(value, datetime) else value
    seconds = parse_http_date(seconds) if isinstance(seconds, str) else seconds
    if not isinstance(seconds, int | float):
        return True
    age = time.time() - seconds
    if seconds == int(seconds):
        return abs(age) >= _COARSE_TICK_SECONDS
    if 0 <= age < _TICK_SECONDS:
        time.sleep(_TICK_SECONDS - age)
    return True


def _identity_of(target: WrappedFileSystem) -> str:
    """A key that is equal only for filesystems that serve the same files."""
    fs = target.fs
    described = repr((type(fs), fs.storage_args, sorted(fs.storage_options.items())))
    if isinstance(archive := getattr(fs, "of", None), OpenFile):
        # Another archive may take its path, with members of the same names, sizes and times.
        if not _shows_next_change(info := archive.fs.info(archive.path)):
            return target.unique_name
        described += f" {_identity_of(target_of(archive.fs))} {_generation_of(info)}"
    elif " at 0x" in described or "fo" in fs.storage_options or not fs.cachable:
        return target.unique_name  # it is made of objects or of a file, which no text tells apart
    return hashlib.sha256(described.encode()).hexdigest()


class FsspecFetcher:
    """fsspec cannot pin a read to a version, so the version is checked after each fetch."""

    def __init__(self, create_target: Callable[[], AbstractFileSystem]) -> None:
        self._create_target = create_target
        self._target: WrappedFileSystem | None = None
        self.identity = _identity_of(self.target)
        repair_after_fork(self)

    def after_fork(self) -> None:
        # An async target's event loop stays in the parent. Its finalisers must not run here.
        self._inherited, self._target = self._target, None

    @property
    def target(self) -> WrappedFileSystem:
        if self._target is None:
            self._target = target_of(self._create_target())
        return self._target

    def _info(self, path: str) -> dict[str, Any]:
        try:
            with (target := self.target).turn:
                target.fs.invalidate_cache(path)
                return dict(target.fs.info(path))
        except FileNotFoundError as error:
            # fsspec's HTTP filesystem reports every failure as a missing file.
            cause = error.__cause__
            status = getattr(cause, "status", None)
            is_http = "http" in target.fs.protocol
            if not is_http or status in (404, 410) or isinstance(cause, FileNotFoundError | None):
                raise
            code = Code.PERMISSION_DENIED if status in (401, 403) else Code.UNAVAILABLE
            raise StatusError(code, f"{path}: {cause!r}") from cause

    def stat(self, path: str) -> ObjectVersion:
        info = self._info(path)
        if info["type"] == "directory":
            raise IsADirectoryError(path)
        if info.get("size") is None or info.get("contentEncoding") == "gzip":
            raise UncacheableError(Code.UNIMPLEMENTED, f"{path}: its length is not known")
        generation = _generation_of(info)
        if not _shows_next_change(info):  # then blocks are trusted only as long as this answer is
            generation = f"{_UNVERSIONED} {uuid.uuid4().hex} {generation}"
        return ObjectVersion(generation, int(info["size"]), details=info)

    def fetch(self, path: str, generation: str, start: int, end: int) -> bytes:
        try:
            data = self.target.read(path, generation, start, end, int(generation.split()[-1]))
        finally:
            # Also after a failure, whose cause may be that a shorter file took this one's place.
            size = self._check_version(path, generation)
        is_range_ignored = len(data) == size
        return data[start:end] if is_range_ignored else data

    def _check_version(self, path: str, generation: str) -> int:
        info = self._info(path)
        told = generation.split(" ", 2)[2] if generation.startswith(_UNVERSIONED) else generation
        if told != _generation_of(info):
            raise version_gone(path, generation)
        return int(info["size"])
