"""The files of `open_async`: the ordinary ones, with coroutines for whatever may wait."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from gcsblockfs._base.failures import is_failure
from gcsblockfs._base.waiting import Latch, on_loop
from gcsblockfs._base.workers import spawn
from gcsblockfs._fs.read_file import ReadFile
from gcsblockfs._fs.write_file import WriteFile
from gcsblockfs._read.inflated import InflatedObject
from gcsblockfs._scheduler.scheduler import background

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

T = TypeVar("T")

_LINE_PIECE_BYTES = 64 << 10


class _AsyncFile:
    def __init__(self, file: Any) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    async def __aenter__(self) -> Self:
        return self

    async def _in_background(self, function: Callable[[], T]) -> T:
        return await on_loop(background.call(function, self._file.path))


class AsyncReadFile(_AsyncFile):
    """One version of an object, read on the caller's event loop.

    A cancelled call leaves the position as it was.
    """

    _file: ReadFile
    # The piece that lines are cut from, and its offset.
    _piece, _piece_start = b"", 0

    async def _bytes(self, start: int, end: int) -> bytes:
        if isinstance(self._file._binding.content, InflatedObject):
            return await self._in_background(partial(self._file._fetch_range, start, end))
        return await on_loop(self._file._reading(start, end))

    async def read(self, length: int | None = -1) -> bytes:
        """Up to `length` bytes, or all that are left."""
        start = self._file.tell()
        end = sys.maxsize if length is None or length < 0 else start + operator.index(length)
        data = await self._bytes(start, end)
        self._file.seek(start + len(data))
        return data

    read1 = read

    async def readinto(self, buffer: WriteableBuffer) -> int:
        """Fill a writable buffer, and return the count. It is short only at the end."""
        data = await self.read(len(view := memoryview(buffer).cast("B")))
        view[: len(data)] = data
        return len(data)

    async def readline(self, size: int | None = -1) -> bytes:
        """The next line with its newline, or at most `size` bytes of it."""
        start, line = self._file.tell(), bytearray()
        most = sys.maxsize if size is None or size < 0 else size
        while len(line) < most and not line.endswith(b"\n"):
            if not 0 <= (offset := start + len(line) - self._piece_start) < len(self._piece):
                at, offset = start + len(line), 0
                self._piece, self._piece_start = await self._bytes(at, at + _LINE_PIECE_BYTES), at
                if not self._piece:
                    break
            line += self._piece[offset : self._piece.find(b"\n", offset) + 1 or None]
            if isinstance(content := self._file._binding.content, InflatedObject):
                content.check_length(min(most, len(line)))
        del line[most:]
        self._file.seek(start + len(line))
        return bytes(line)

    async def readlines(self) -> list[bytes]:
        """All the lines that are left."""
        return [line async for line in self]

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if line := await self.readline():
            return line
        raise StopAsyncIteration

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
    """An exception or a cancellation, inside `async with` or in any call, leaves the old object."""

    _file: WriteFile

    async def _in_background(self, function: Callable[[], T]) -> T:
        try:
            return await super()._in_background(function)
        except Exception:
            raise
        except BaseException as cancellation:
            self._file._writer.note_failure(cancellation)
            self._file._writer.upload.is_cancelled = True  # its sender is at work meanwhile
            spawn(self._file.discard)
            raise

    async def write(self, data: bytes | bytearray | memoryview) -> int:
        """Take all of `data`, and return its length in bytes."""
        return await self._in_background(partial(self._file.write, data))

    async def writelines(self, lines: Iterable[bytes]) -> None:
        """Write each in turn."""
        await self._in_background(partial(self._file.writelines, lines))

    async def flush(self, force: bool = False) -> None:
        """Do nothing: the object appears at `close`."""
        self._file.flush()

    async def close(self) -> None:
        """Store the object. Raises if that fails."""
        if self._file._writer.is_failing():  # only this thread can see the caller's exception
            await on_loop(self._closing_regardless())
        else:
            await self._in_background(self._file.close)

    async def _closing_regardless(self) -> None:
        """Close the file even if the task is cancelled again, so that no upload stays open."""

        def close() -> None:
            try:
                self._file.close()
            finally:
                is_closed.open()

        is_closed = Latch()
        spawn(close)
        await is_closed

    async def __aenter__(self) -> Self:
        self._file._writer.must_be_closed = True  # the program may end with this task suspended
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: Any) -> None:
        if isinstance(error, GeneratorExit):
            if not trace.tb_frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR:
                return  # the task was destroyed in mid-work, and can await nothing more
        elif error is not None and is_failure(error):
            self._file._writer.note_failure(error)
        await self.close()
