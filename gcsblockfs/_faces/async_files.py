"""The files of `open_async`: the ordinary ones, with coroutines for whatever may wait."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar

from gcsblockfs._base.waiting import on_loop
from gcsblockfs._faces.read_file import ReadFile
from gcsblockfs._objects.inflated import InflatedObject
from gcsblockfs._scheduler.scheduler import background

T = TypeVar("T")


class _AsyncFile:
    def __init__(self, file: Any) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    async def __aenter__(self) -> Self:
        return self

    async def _in_background(self, function: Callable[[], T]) -> T:
        return await on_loop(background.call(function))


class AsyncReadFile(_AsyncFile):
    """One version of an object, read on the caller's event loop."""

    _file: ReadFile

    async def read(self, length: int | None = -1) -> bytes:
        """Up to `length` bytes, or all that are left. A cancelled read leaves the position."""
        file = self._file
        start = file.tell()
        end = sys.maxsize if length is None or length < 0 else start + operator.index(length)
        if isinstance(file._binding.content, InflatedObject):
            data = await self._in_background(partial(file._fetch_range, start, end))
        else:
            data = await on_loop(file._reading(start, end))
        file.seek(start + len(data))
        return data

    def seek(self, offset: int, whence: int = 0) -> int:
        """Move the position, with no request."""
        if whence == 2:
            offset, whence = self._file.size + offset, 0
        return self._file.seek(offset, whence)

    async def close(self) -> None:
        """Drop what was being fetched ahead for this file. Cached blocks stay."""
        self._file.close()

    async def __aexit__(self, *exception: object) -> None:
        self._file.close()


class AsyncWriteFile(_AsyncFile):
    """As with `open`, an exception or a cancellation inside `async with` leaves the old object."""

    async def write(self, data: bytes | bytearray | memoryview) -> int:
        """Take all of `data`, and return its length in bytes."""
        count: int = await self._in_background(partial(self._file.write, data))
        return count

    async def flush(self, force: bool = False) -> None:
        """Stores nothing: the object appears at `close`."""
        self._file.flush()

    async def close(self) -> None:
        """Store the object. Raises if that fails."""
        self._file._writer.is_failing()  # only this thread can see the caller's exception
        await self._in_background(self._file.close)

    async def __aexit__(self, *exception: object) -> None:
        await self._in_background(partial(self._file.__exit__, *exception))
