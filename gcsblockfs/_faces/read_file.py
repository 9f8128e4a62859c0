"""The file object for reading: one version of an object, by Python's `io` rules."""

from __future__ import annotations

import io
import operator
import sys
from dataclasses import replace
from threading import get_ident
from typing import TYPE_CHECKING, Any

from gcsblockfs._base.status import closed_file, invalid
from gcsblockfs._catalog.versions import Name
from gcsblockfs._objects.binding import Binding
from gcsblockfs._objects.cached_object import CachedObject
from gcsblockfs._objects.reader import Content
from gcsblockfs._sources.fetcher import ObjectVersion

if TYPE_CHECKING:
    from gcsblockfs._faces.caching_fs import CachingFileSystem

_PEEK_BYTES = 8192


class ReadFile(io.BufferedIOBase):
    """Like any file, it has one position, so threads that share it must take turns.

    DuckDB's threads do not: each calls `seek` and then `read`, trusting the GIL to keep the pair
    together, which it does not. So once a native thread (one with no Python caller) has sought in
    a file, a read that follows a seek starts where that thread's own seek pointed.
    """

    __slots__ = (
        "_block_size",
        "_buffer",
        "_buffer_start",
        "_hit",
        "_is_raced",
        "_key",
        "_owner",
        "_owner_sought",
        "_position",
        "_size",
        "_sought",
        "closed",
    )

    mode = "rb"
    # fsspec's `blockcache::` puts its own cache here.
    cache: Any = None

    def __init__(
        self, fs: CachingFileSystem, name: Name, content: Content, is_final: bool, position: int = 0
    ) -> None:
        self.closed = False  # type: ignore[misc]
        self.fs = fs
        self.path = name.path
        self.blocksize = fs.blocksize
        self._name = name
        self._binding = Binding(fs._reader, name, content, is_final)
        store = fs._reader.cache.store
        self._hit, self._block_size = store.hit, store.block_size
        # The store's name for this file. While it is empty, every read takes the slow path.
        self._key = ""
        self._size = content.size
        self._position = position
        # The block that lines are cut from: the cache's own bytes, not a copy.
        self._buffer, self._buffer_start = b"", 0
        # Seeks that no read has followed yet. For speed, the first Python thread's has a slot.
        self._owner: int | None = None
        self._owner_sought: int | None = None
        self._sought: dict[int, int] = {}
        self._is_raced = False

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence or type(offset) is not int or offset < 0 or self.closed:
            offset = self._resolve_offset(offset, whence)
        if get_ident() == self._owner:
            self._owner_sought = offset
        elif self._is_raced or sys._getframe().f_back is None:
            self._is_raced = True
            self._sought[get_ident()] = offset
        elif self._owner is None:
            self._owner, self._owner_sought = get_ident(), offset
        self._position = offset
        return offset

    def _resolve_offset(self, offset: int, whence: int) -> int:
        self._check_open()
        position = operator.index(offset)
        if whence == io.SEEK_CUR:
            position += self._position
        elif whence == io.SEEK_END:
            self._binding.confirm()
            position += self.size
        elif whence != io.SEEK_SET:
            raise invalid(f"{self.path}: whence must be 0, 1 or 2, not {whence!r}")
        if position < 0:
            raise invalid(f"{self.path}: cannot seek to the negative offset {position}")
        return position

    def tell(self) -> int:
        self._check_open()
        return self._position

    def _start_of_read(self) -> int:
        position = self._position
        if self._is_raced:
            if get_ident() == self._owner:
                sought, self._owner_sought = self._owner_sought, None
            else:
                sought = self._sought.pop(get_ident(), None)
            if sought is not None:
                return sought
            self._sought.clear()  # this read goes on from whichever seek was last
        self._owner_sought = None
        return position

    def read(self, size: int | None = -1) -> bytes:
        position = self._position
        if self._is_raced:
            position = self._start_of_read()
        else:
            self._owner_sought = None
        # A read of the whole object takes the slow path, where its checksum is checked.
        if size is not None and 0 < size < self._size:
            index, skip = divmod(position, self._block_size)
            data = self._hit(self._key, index, skip, skip + size)
            if data is not None:
                self._position = position + len(data)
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
        return self._fetch_range(position, position + count)

    def _fetch_range(self, start: int, end: int) -> bytes:
        data = self._binding.use(lambda content: content.read(start, min(end, content.size)))
        content = self._binding.content
        self._size = content.size
        if isinstance(content, CachedObject) and not self.closed:
            self._key = content.file
        return data

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        if view.readonly:
            raise TypeError(f"{self.path}: readinto needs a writable buffer")
        if len(view) <= self._block_size or self.cache is not None:
            data = self.read(len(view))
            view[: len(data)] = data
            return len(data)
        self._check_open()
        position = self._start_of_read()

        def fill(content: Content) -> int:
            count = max(0, min(len(view), content.size - position))
            content.read_into(position, view[:count])
            return count

        count = self._binding.use(fill)
        self._position = position + count
        return count

    def _buffered(self, position: int) -> int:
        """Make the buffer hold `position`, unless that is past the end. Returns where it is."""
        if not 0 <= position - self._buffer_start < len(self._buffer):
            start = position - position % self._block_size
            self._buffer, self._buffer_start = self._read_at(start, self._block_size), start
        return position - self._buffer_start

    def read1(self, size: int | None = -1) -> bytes:
        if size is not None and size >= self._block_size:
            return self.read(size)
        position = self._start_of_read()
        offset = self._buffered(position)
        data = self._buffer[offset : None if size is None or size < 0 else offset + size]
        self._position = position + len(data)
        return data

    def peek(self, size: int = 0) -> bytes:
        offset = self._buffered(self._position)
        return self._buffer[offset : offset + max(size, _PEEK_BYTES)]

    def readline(self, size: int | None = -1) -> bytes:
        position = self._start_of_read()
        offset = position - self._buffer_start
        if size == -1 and offset >= 0 and (end := self._buffer.find(b"\n", offset) + 1):
            self._position = self._buffer_start + end
            return self._buffer[offset:end]
        self._check_open()
        limit = sys.maxsize if size is None or size < 0 else position + size
        pieces: list[bytes] = []
        while position < limit and not (pieces and pieces[-1].endswith(b"\n")):
            offset = self._buffered(position)
            end = self._buffer.find(b"\n", offset) + 1 or len(self._buffer)
            if offset >= end:
                break
            pieces.append(self._buffer[offset : min(end, offset + limit - position)])
            position += len(pieces[-1])
        self._position = position
        return b"".join(pieces)

    @property
    def size(self) -> int:
        self._binding.is_size_known = True
        return self._binding.content.size

    @property
    def generation(self) -> str:
        """The version that every byte of this file comes from."""
        return self._binding.settle().version.generation

    @property
    def full_name(self) -> str:
        return str(self.fs.unstrip_protocol(self.path))

    @property
    def details(self) -> dict[str, Any]:
        return self.fs._details_of(self._binding.settle())

    def info(self) -> dict[str, Any]:
        return self.details

    def readable(self) -> bool:
        self._check_open()
        return True

    def seekable(self) -> bool:
        self._check_open()
        return True

    def _check_open(self) -> None:
        if self.closed:
            raise closed_file(self.path)

    def close(self) -> None:
        self.closed = True  # type: ignore[misc]
        self._key, self._buffer = "", b""

    def __repr__(self) -> str:
        return f"<ReadFile {self.full_name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        self._check_open()
        version = replace(self._binding.settle().version, details=None)
        return _reopen, (self.fs, self._name, version, self._position)


def _reopen(fs: CachingFileSystem, name: Name, version: ObjectVersion, position: int) -> ReadFile:
    return ReadFile(fs, name, fs._reader.content(name.path, version), True, position)
