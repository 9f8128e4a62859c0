"""The file object for reading: one version of an object, by Python's `io` rules."""

from __future__ import annotations

import io
import operator
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from gcsblockfs._base.status import closed_file, invalid
from gcsblockfs._base.waiting import Steps, block_on
from gcsblockfs._catalog.answers import Name
from gcsblockfs._fs.compat.native_threads import RacedFile
from gcsblockfs._read.binding import Binding
from gcsblockfs._read.cached_object import CachedObject
from gcsblockfs._read.inflated import InflatedObject
from gcsblockfs._read.reader import Content
from gcsblockfs._sources.fetcher import ObjectVersion

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

    from gcsblockfs._fs.caching_fs import CachingFileSystem

T = TypeVar("T")

_PEEK_BYTES = 8192
# Up to this, a second copy costs `readinto` less than the slow path would.
_COPIED_TWICE_BYTES = 128 * 1024


class ReadFile(RacedFile):
    """One version of an object, as a file. It has one position, so threads must take turns."""

    __slots__ = ("_block_size", "_buffer", "_buffer_start", "_hit", "_key", "_unchecked")

    mode = "rb"
    # fsspec's `blockcache::` puts its own cache here.
    cache: Any = None

    def __init__(
        self, fs: CachingFileSystem, name: Name, content: Content, is_final: bool, position: int = 0
    ) -> None:
        super().__init__(position)
        self.fs = fs
        self.path = name.path
        self.blocksize = fs.blocksize
        self._name = name
        self._binding = Binding(fs._reader, name, content, is_final)
        store = fs._shared.store
        self._hit: Callable[[str, int, int], bytes | None] = store.hit
        self._block_size = store.block_size or _PEEK_BYTES
        # The store's name for this file. While it is empty, every read takes the slow path.
        self._key = ""
        # A read that includes this offset carries a scan's checksum on, on the slow path.
        self._unchecked = 0
        # The block that lines are cut from.
        self._buffer, self._buffer_start = b"", 0

    def _resolve_offset(self, offset: int, whence: int) -> int:
        self._check_open()
        position = operator.index(offset)
        if whence == io.SEEK_CUR:
            position += self._position
        elif whence == io.SEEK_END:
            if position < 0:
                self._binding.confirm(position)
            position += self.size
        elif whence != io.SEEK_SET:
            raise invalid(f"{self.path!r}: whence must be 0, 1 or 2, not {whence!r}")
        if position < 0:
            raise invalid(f"{self.path!r}: cannot seek to the negative offset {position}")
        return position

    def tell(self) -> int:
        """The position."""
        self._check_open()
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        """Up to `size` bytes, or all that are left. Fewer come only at the end."""
        if self._native_moves:
            return self._raced(partial(self._read_at, size=size), len)
        position = self._position
        if type(size) is int and size > 0:
            end = position + size
            if (self._unchecked < position or self._unchecked >= end) and (
                data := self._hit(self._key, position, end)
            ):
                self._position = end
                return data
        data = self._read_at(position, size)
        self._position = position + len(data)
        return data

    def _read_at(self, position: int, size: int | None) -> bytes:
        self._check_open()
        count = sys.maxsize if size is None or size < 0 else operator.index(size)
        if count == 0:
            return b""
        if self.cache is not None:
            return bytes(self.cache._fetch(position, min(self.size, position + count)))
        if not position <= self._unchecked < position + count and (
            data := self._hit(self._key, position, position + count)
        ):
            return data
        return self._fetch_range(position, position + count)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return block_on(self._reading(start, end))

    async def _reading(self, start: int, end: int) -> bytes:
        return await self._using(lambda content: content.reading(start, min(end, content.size)))

    async def _using(self, read: Callable[[Content], Steps[T]]) -> T:
        try:
            found = await self._binding.using(read)
        except BaseException:
            self._key = ""
            raise
        content = self._binding.content
        if isinstance(content, CachedObject) and not self.closed and self.cache is None:
            recorded = content.read_ahead.recorded
            self._hit = recorded.hit if recorded else content.stored.store.hit
            self._key, self._unchecked = content.stored.file, content.unchecked_from
        return found

    def readinto(self, buffer: WriteableBuffer) -> int:
        """Fill a writable buffer, and return the count. It is short only at the end."""
        view = memoryview(buffer).cast("B")
        if view.readonly:
            raise TypeError(f"{self.path!r}: readinto needs a writable buffer")
        if self._native_moves:
            return self._raced(partial(self._read_into, view=view), int)
        position = self._position
        count = self._read_into(position, view)
        self._position = position + count
        return count

    def _read_into(self, position: int, view: memoryview) -> int:
        if len(view) <= _COPIED_TWICE_BYTES or self.cache is not None:
            data = self._read_at(position, len(view))
            view[: len(data)] = data
            return len(data)
        self._check_open()

        async def fill(content: Content) -> int:
            count = max(0, min(len(view), content.size - position))
            await content.reading_into(position, view[:count])
            return count

        return block_on(self._using(fill))

    def _buffered(self, position: int) -> int:
        """Make the buffer hold `position`, unless that is past the end. Returns where it is."""
        if not 0 <= position - self._buffer_start < len(self._buffer):
            # Lines that follow one another earn longer pieces, as one line elsewhere does not.
            is_next = position == self._buffer_start + len(self._buffer)
            size = min(self._block_size, max(_PEEK_BYTES, 4 * len(self._buffer) * is_next))
            self._buffer = self._read_at(position, size - position % size)
            self._buffer_start = position
        return position - self._buffer_start

    def read1(self, size: int | None = -1) -> bytes:
        """At least one byte unless at the end, and at most `size`."""
        position = self._position
        if size is not None and size >= self._block_size:
            data = self._read_at(position, size)
        else:
            offset = self._buffered(position)
            data = self._buffer[offset : None if size is None or size < 0 else offset + size]
        self._position = position + len(data)
        return data

    def peek(self, size: int = 0) -> bytes:
        """Some of the next bytes, without moving the position."""
        offset = self._buffered(self._position)
        return self._buffer[offset : offset + max(size, _PEEK_BYTES)]

    def readline(self, size: int | None = -1) -> bytes:
        """The next line with its newline, or at most `size` bytes of it."""
        offset = self._position - self._buffer_start
        if size == -1 and offset >= 0 and (end := self._buffer.find(b"\n", offset) + 1):
            self._position = self._buffer_start + end
            return self._buffer[offset:end]
        return self._read_through(b"\n", sys.maxsize if size is None or size < 0 else size)

    def readuntil(self, char: bytes = b"\n", blocks: int | None = None) -> bytes:
        """Read up to and including the next `char`, or to the end. `blocks` has no effect."""
        return self._read_through(char, sys.maxsize)

    def _read_through(self, mark: bytes, most: int) -> bytes:
        self._check_open()
        found, start = bytearray(), self._position
        while len(found) < most:
            offset, searched = self._buffered(start + len(found)), len(found) - len(mark) + 1
            if offset >= len(self._buffer):
                break
            end = self._buffer.find(mark, offset)
            found += self._buffer[offset : None if end < 0 else end + len(mark)]
            if (end := found.find(mark, max(0, searched))) >= 0:
                del found[end + len(mark) :]
                break
            if isinstance(content := self._binding.content, InflatedObject):
                content.check_length(min(most, len(found)))
        del found[most:]
        self._position = start + len(found)
        return bytes(found)

    @property
    def loc(self) -> int:
        """The position, under fsspec's name."""
        return self._position

    @loc.setter
    def loc(self, position: int) -> None:
        self.seek(position)

    @property
    def bucket(self) -> str:
        """The name of the object's bucket."""
        return self.path.partition("/")[0]

    @property
    def key(self) -> str:
        """The object's name within its bucket."""
        return self.path.partition("/")[2]

    @property
    def metadata(self) -> dict[str, str]:
        """The object's custom metadata."""
        return dict(self.details.get("metadata") or {})

    @property
    def content_type(self) -> str | None:
        """The object's `Content-Type`, if it has one."""
        return self.details.get("contentType")

    def url(self) -> str:
        """The download URL of this version, which carries no credentials."""
        return str(self.fs.url(self.path, generation=self.generation))

    @property
    def size(self) -> int:
        """How many bytes a read of the whole file gives."""
        self._binding.is_size_known = True
        return self._binding.content.size

    @property
    def generation(self) -> str:
        """The version that every byte of this file comes from."""
        return self._binding.settle().version.generation

    @property
    def full_name(self) -> str:
        """The path with its protocol."""
        return str(self.fs.unstrip_protocol(self.path))

    @property
    def details(self) -> dict[str, Any]:
        """The `info` of the version that this file reads."""
        return self.fs._details_of(self._binding.settle())

    def info(self) -> dict[str, Any]:
        """The same as `details`."""
        return self.details

    def readable(self) -> bool:
        """True. Raises if the file is closed."""
        self._check_open()
        return True

    def seekable(self) -> bool:
        """True. Raises if the file is closed."""
        self._check_open()
        return True

    def _check_open(self) -> None:
        if self.closed:
            raise closed_file(self.path)

    def close(self) -> None:
        """Drop what was being fetched ahead for this file. Cached blocks stay."""
        if not self.closed:
            self.closed = True  # type: ignore[misc]
            self._key, self._buffer = "", b""
            self._binding.close()

    def __repr__(self) -> str:
        return f"<ReadFile {self.full_name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # A closed file is opened again: xarray keeps one for its workers beyond its `with` block.
        version = replace(self._binding.settle().version, details=None)
        return reopen_file, (self.fs, tuple(self._name), version, self._position)


def reopen_file(
    fs: CachingFileSystem, name: tuple[str, str | None], version: ObjectVersion, position: int
) -> ReadFile:
    """What the pickle of an open file calls."""
    return ReadFile(fs, Name(*name), fs._reader.content(name[0], version), True, position)
