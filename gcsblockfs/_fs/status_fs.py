"""The operation table of TensorFlow's C filesystem API, over a gcsblockfs filesystem."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from gcsblockfs._base.status import (
    OK,
    Code,
    Status,
    StatusError,
    as_status_error,
    invalid,
)
from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.freshness import steps_of
from gcsblockfs._fs.caching_fs import CachingFileSystem
from gcsblockfs._fs.status_files import RandomAccessFile, WritableFile
from gcsblockfs._namespace.paths import as_given, literal_start
from gcsblockfs._namespace.transfers import FILES_AT_ONCE
from gcsblockfs._read.binding import Binding

P = ParamSpec("P")
S = TypeVar("S", bound="StatusFileSystem")
T = TypeVar("T")

_EPOCH = datetime.fromtimestamp(0, UTC)


class FileStatistics(NamedTuple):
    """Bytes, and nanoseconds since the epoch. Both are 0 for a directory."""

    length: int
    mtime_nsec: int
    is_directory: bool


def _coded(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Run an operation's steps as one call. What a `ramcache::` target raises gets a code."""

    @functools.wraps(method)
    def call(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            with steps_of(self._fs._freshness.start(), names_many=False):
                return method(self, *args, **kwargs)
        except (OSError, ValueError) as error:
            raise as_status_error(error, method.__name__)  # noqa: B904 (it chains the cause)

    return call


def _wrong_kind(path: str, problem: str) -> StatusError:
    return StatusError(Code.FAILED_PRECONDITION, f"{path}: {problem}")


class StatusFileSystem:
    """TensorFlow's filesystem operations, over a `GCSBlockFileSystem` or `RamCacheFileSystem`.

    Every failure is a `StatusError`; docs/status-api.md lists each operation's codes.
    """

    def __init__(self, fs: CachingFileSystem) -> None:
        if not isinstance(fs, CachingFileSystem):
            raise invalid(f"fs={fs!r}: expected a GCSBlockFileSystem or a RamCacheFileSystem")
        self._fs = fs

    def translate_name(self, uri: str) -> str:
        """The path without its protocol. Nothing else is cleaned: `a//b` is a name of its own."""
        return as_given(self._fs._strip_protocol(uri))

    def flush_caches(self) -> None:
        """Empty this process's cached blocks and metadata."""
        self._fs.flush_caches()

    def _refuse_directory(self, path: str) -> None:
        if self._fs.isdir(path):
            raise _wrong_kind(path, "is a directory")

    def _require_directory(self, path: str) -> None:
        if not self.is_directory(path):
            raise _wrong_kind(path, "is not a directory")

    @_coded
    def new_random_access_file(self, path: str) -> RandomAccessFile:
        """Open a file to read. `NOT_FOUND`, or `FAILED_PRECONDITION` for a directory."""
        if path.endswith("/") or "/" not in self.translate_name(path):
            self.get_file_size(path)
        name, reader = self._fs._name(path), self._fs._reader
        try:
            return RandomAccessFile(name.path, Binding(reader, name, *reader.open(name)))
        except FileNotFoundError:
            self._refuse_directory(path)
            raise

    @_coded
    def new_writable_file(self, path: str) -> WritableFile:
        """Open a file to replace. The old content stays until the first `sync` or `close`."""
        self._refuse_directory(path)
        return WritableFile(self._fs, path, "wb")

    @_coded
    def new_appendable_file(self, path: str) -> WritableFile:
        """Open a file to add to its end. A missing one is created at `sync` or `close`."""
        self._refuse_directory(path)
        return WritableFile(self._fs, path, "ab")

    @_coded
    def new_read_only_memory_region_from_file(self, path: str) -> memoryview:
        """The whole file, read into memory. `INVALID_ARGUMENT` if it is empty."""
        self._refuse_directory(path)
        if not (data := self._fs.cat_file(path)):
            raise invalid(f"{path}: an empty file has no memory region")
        return memoryview(data)

    @_coded
    def create_dir(self, path: str) -> None:
        """Create one directory. `ALREADY_EXISTS`, or `NOT_FOUND` if its parent is missing."""
        if self._fs.exists(self.translate_name(path).removesuffix("/")):
            raise StatusError(Code.ALREADY_EXISTS, f"{path}: it already exists")
        self._require_directory(self._fs._parent(path))
        self._fs._create_directory(self.translate_name(path))

    @_coded
    def recursively_create_dir(self, path: str) -> None:
        """Create a directory and its missing parents, but not a missing bucket above them.

        `FAILED_PRECONDITION` if a file is in the way.
        """
        lineage = [self.translate_name(path).rstrip("/")]
        if "/" in lineage[0]:
            self._fs._name(f"{lineage[0]}/")  # an impossible name is refused before any request
        while (parent := posixpath.dirname(lineage[0])).strip("/"):
            lineage.insert(0, parent)
        if "/" not in lineage[0] and len(lineage) > 1:
            self._require_directory(lineage[0])  # a mistyped bucket is not created
        for directory in lineage:
            if self._fs.isfile(directory):
                raise _wrong_kind(directory, "a file is in the way")
        for directory in [each for each in lineage if not self._is_stored(each)]:
            self._fs._create_directory(directory)

    def _is_stored(self, directory: str) -> bool:
        """Whether others see it too. On GCS, what `makedirs` made is known only to this process."""
        return bool(self._fs.isdir(directory)) and self._fs._lands_inside(directory)

    @_coded
    def delete_file(self, path: str) -> None:
        """Delete a file. `NOT_FOUND`, or `FAILED_PRECONDITION` for a directory."""
        self._refuse_directory(path)
        self._fs.rm_file(path)

    @_coded
    def delete_dir(self, path: str) -> None:
        """Delete an empty directory. `FAILED_PRECONDITION` for a file, or if it is not empty."""
        if self.get_children(path):
            raise _wrong_kind(path, "the directory is not empty")
        self._fs.rmdir(path)

    def delete_recursively(self, path: str) -> None:
        """Delete a file, or a directory and all under it. A bucket is only emptied.

        A failure carries `undeleted_files` and `undeleted_dirs`: counts of what is still there.
        """
        try:
            self._delete_tree(path)
        except StatusError as error:
            files, directories = self._count_left(path)
            vars(error).update(undeleted_files=files, undeleted_dirs=directories)
            raise

    @_coded
    def _delete_tree(self, path: str) -> None:
        if not self.is_directory(path):
            self._fs.rm_file(path)
        elif "/" in self.translate_name(path).rstrip("/"):
            self._fs.rm([path], recursive=True)
        elif self._fs.ls(path, detail=False):  # a bucket is emptied, not deleted
            self._fs._remove_contents(self.translate_name(path).rstrip("/"))

    def _count_left(self, path: str) -> tuple[int, int]:
        try:
            left = self._fs.find(path, withdirs=True, detail=True).values()
        except OSError:
            left = []
        directories = sum(info["type"] == "directory" for info in left)
        return (len(left) - directories, directories) if left else (0, 1)  # as TensorFlow counts

    @_coded
    def rename_file(self, src: str, dst: str) -> None:
        """Move a file, replacing `dst`. `FAILED_PRECONDITION` if either is a directory."""
        self._check_pair(src, dst)
        if self.translate_name(src) != self.translate_name(dst):
            self._fs.mv_file(src, dst)

    @_coded
    def copy_file(self, src: str, dst: str) -> None:
        """Copy a file, replacing `dst`. `FAILED_PRECONDITION` if either is a directory."""
        self._check_pair(src, dst)
        self._fs.cp_file(src, dst)

    def _check_pair(self, source: str, destination: str) -> None:
        if self.is_directory(source):
            raise _wrong_kind(source, "is a directory")
        self._refuse_directory(destination)

    @_coded
    def stat(self, path: str) -> FileStatistics:
        """The length, time and kind of a file or directory, or else `NOT_FOUND`."""
        info = self._fs.info(path)
        if info["type"] == "directory":
            return FileStatistics(0, 0, True)
        time = info.get("mtime") or info.get("LastModified") or 0
        if isinstance(time, datetime):
            nanoseconds = (time.astimezone(UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
        else:
            nanoseconds = int(time * 1e9)
        return FileStatistics(info["size"], nanoseconds, False)

    @_coded
    def is_directory(self, path: str) -> bool:
        """True for a directory, False for a file, and `NOT_FOUND` if there is neither."""
        return not self._fs.isfile(path) and self.stat(path).is_directory

    def get_file_size(self, path: str) -> int:
        """The length in bytes. `NOT_FOUND`, or `FAILED_PRECONDITION` for a directory."""
        statistics = self.stat(path)
        if statistics.is_directory:
            raise _wrong_kind(path, "is a directory")
        return statistics.length

    @_coded
    def get_children(self, path: str) -> list[str]:
        """The sorted names in a directory, relative to it. `FAILED_PRECONDITION` for a file."""
        self._require_directory(path)
        names = self._fs.ls(path, detail=False)
        return sorted({posixpath.basename(name.removesuffix("/")) for name in names})

    @_coded
    def get_matching_paths(self, pattern: str) -> list[str]:
        """The matches of a glob, with the pattern's protocol. A missing bucket is `NOT_FOUND`."""
        bare = self.translate_name(pattern)
        protocol = pattern.removesuffix(bare) if pattern.endswith(bare) else ""
        matches = self._fs.glob(pattern)
        if not matches and (bucket := literal_start(bare).rpartition("/")[0].partition("/")[0]):
            self.stat(bucket)
        return [protocol + name for name in matches]

    @_coded
    def path_exists(self, path: str) -> bool:
        """Whether a file or directory is there. A refusal or an outage raises."""
        return bool(self._fs.exists(path))

    def paths_exist(self, paths: Iterable[str]) -> list[Status]:
        """For each path, in order: `OK`, `NOT_FOUND`, or what kept it from being checked."""
        began = self._fs._freshness.start()

        def check(path: str) -> Status:
            try:
                with steps_of(began):
                    is_there = self.path_exists(path)
            except StatusError as error:
                return error.status
            return OK if is_there else Status(Code.NOT_FOUND, f"{path}: no such file or directory")

        return run_all(check, list(paths), FILES_AT_ONCE)
