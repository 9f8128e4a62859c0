"""The files of the status-coded API."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from gcsblockfs._base.settings import parse_count
from gcsblockfs._base.status import (
    ReadResult,
    StatusError,
    as_status_error,
    closed_file,
    out_of_range,
    read_result,
)
from gcsblockfs._fs.caching_fs import CachingFileSystem
from gcsblockfs._read.binding import Binding

if TYPE_CHECKING:
    from typing_extensions import Buffer


class _Closing:
    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self.close()


class RandomAccessFile(_Closing):
    """One version of an object. It has no position, so threads can share it."""

    def __init__(self, path: str, binding: Binding) -> None:
        self._path = path
        self._binding: Binding | None = binding

    def read(self, offset: int, n: int) -> bytes:
        """Exactly `n` bytes, or else `OutOfRangeError` with those that there are."""
        offset, n = parse_count(self._path, "offset", offset), parse_count(self._path, "n", n)
        if (binding := self._binding) is None:
            raise closed_file(self._path)
        data = binding.use(lambda content: content.read(offset, min(offset + n, content.size)))
        if len(data) < n:
            raise out_of_range(f"{self._path}: only {len(data)} of {n} bytes at {offset}", data)
        return data

    def read_into(self, offset: int, buffer: Buffer) -> ReadResult:
        """Fill `buffer`, and report instead of raising.

        The count is short with `OUT_OF_RANGE`, and -1, the buffer unchanged, with any other error.
        """
        return read_result(functools.partial(self.read, offset), buffer, self._path)

    def close(self) -> None:
        """Later reads fail with `FAILED_PRECONDITION`. Cached blocks stay."""
        binding, self._binding = self._binding, None
        if binding is not None:
            binding.close()


class WritableFile(_Closing):
    """A file that is written in order.

    Each `sync` stores what came before it; later bytes are appended to that object.
    """

    def __init__(self, fs: CachingFileSystem, path: str, mode: str) -> None:
        self._fs = fs
        self._path = path
        self._file: Any = fs.open(path, mode)
        self._position: int = self._file.tell()
        self._is_closed = False
        self._failure: StatusError | None = None

    def _check_usable(self) -> None:
        if self._is_closed:
            raise closed_file(self._path)
        if self._failure is not None:  # appending now would leave a hole
            raise StatusError(self._failure.code, self._failure.message)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        self._check_usable()
        try:
            yield
        except OSError as error:
            self._failure = as_status_error(error, self._path)
            raise self._failure  # noqa: B904 (it chains the cause)

    def append(self, data: Buffer) -> None:
        """Add bytes at the end. After a failure, every later call repeats it."""
        with self._writing():
            self._file = self._file or self._fs.open(self._path, "ab")
            self._position += self._file.write(data)

    def tell(self) -> int:
        """The file's length, with all that has been appended."""
        self._check_usable()
        return self._position

    def sync(self) -> None:
        """Make everything appended so far readable by others."""
        with self._writing():
            file, self._file = self._file, None
            if file is not None:
                file.close()

    flush = sync

    def close(self) -> None:
        """Store what no `sync` has. A second call does nothing."""
        if not self._is_closed:
            try:
                self.sync()
            finally:
                self._is_closed = True
                if self._file is not None:  # its upload has failed
                    self._file.discard()

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None:
            self.close()
        elif not self._is_closed:
            self._is_closed = True
            if self._file is not None:
                self._file.__exit__(kind, *exception)  # drops what no `sync` covered
