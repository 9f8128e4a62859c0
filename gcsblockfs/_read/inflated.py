"""An object stored with `Content-Encoding: gzip`, read as its decompressed content.

Only the stored bytes are cached. They are inflated as a stream, so memory stays bounded and a
backward seek starts again from the beginning.
"""

from __future__ import annotations

import gzip
import io
import threading
import zlib
from collections.abc import Callable, Generator
from contextlib import closing
from typing import BinaryIO

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.ranges import clamp
from gcsblockfs._base.settings import GiB, KiB, format_size
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._base.waiting import block_on
from gcsblockfs._objects.integrity import CorruptError
from gcsblockfs._read.cached_object import CachedObject
from gcsblockfs._sources.fetcher import TranscodedError

# A megabyte can inflate to a gigabyte, so the stored size gives a caller no warning.
LARGEST_INFLATED_READ = GiB
# Pieces grow, so that an open file that has read only a header holds little.
_FIRST_PIECE_BYTES, _PIECE_BYTES = 8 * KiB, 256 * KiB


class _StoredBytes(io.BufferedIOBase):
    """The compressed bytes, as a stream that takes them from the cache in growing pieces."""

    def __init__(self, raw: CachedObject) -> None:
        self._raw = raw
        self._piece, self._taken = io.BytesIO(), 0

    def read(self, size: int | None = -1) -> bytes:
        data = self._piece.read(size)
        if size and len(data) < size and self._taken < self._raw.size:
            count = max(size, clamp(self._taken, _FIRST_PIECE_BYTES, _PIECE_BYTES))
            start, end = self._taken, min(self._taken + count, self._raw.size)
            self._piece, self._taken = io.BytesIO(self._raw.read(start, end)), end
            data += self._piece.read(size - len(data))
        return data


def _inflate(raw: CachedObject) -> Generator[bytes, None, None]:
    has_begun, size = False, _FIRST_PIECE_BYTES
    try:
        with gzip.GzipFile(fileobj=_StoredBytes(raw)) as file:
            while piece := file.read(size):
                has_begun, size = True, min(2 * size, _PIECE_BYTES)
                yield piece
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raw.stored.discard()
        cause = f"{raw.path!r}: its Content-Encoding is gzip, but it does not inflate: {error}"
        raise CorruptError(Code.DATA_LOSS, cause) from None
    except TranscodedError:
        if has_begun:
            raise
        with raw.stored.source.open_inflated(raw.path, raw.version) as body:
            while piece := body.read(_PIECE_BYTES):
                yield piece


def inflated_size(raw: CachedObject) -> int:
    """A whole pass: gzip's trailer has the size of one member only, and modulo 4 GiB."""

    async def measure() -> int:
        return sum(map(len, _inflate(raw)))

    return block_on(raw.retrying_bad_checksums(measure, 0))


class InflatedObject:
    def __init__(self, raw: CachedObject, size: int) -> None:
        self.path = raw.path
        self.version = raw.version
        self.size = size
        self._raw = raw
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        self._rewind()

    def _rewind(self) -> None:
        self._pieces = _inflate(self._raw)
        self._piece, self._piece_start = b"", 0

    def check_length(self, count: int) -> None:
        """Refuse to return more than the limit at once."""
        if count > LARGEST_INFLATED_READ:
            raise StatusError(
                Code.RESOURCE_EXHAUSTED,
                f"{self.path!r}: it inflates to {format_size(self.size)}, and one read returns at "
                f"most {format_size(LARGEST_INFLATED_READ)}; read it in pieces or use get_file",
            )

    def read(self, start: int, end: int) -> bytes:
        if start >= end:
            return b""
        self.check_length(end - start)
        found = io.BytesIO()
        self._copy(start, end, found.write)
        return found.getvalue()

    async def reading(self, start: int, end: int) -> bytes:
        """Read a span. It blocks, so an event loop must run it in the background."""
        return self.read(start, end)

    async def reading_into(self, start: int, view: memoryview) -> None:
        view[:] = await self.reading(start, start + len(view))

    def close(self) -> None:
        self._raw.close()

    def download(self, file: BinaryIO, on_progress: Callable[[int], None]) -> None:
        with closing(_inflate(self._raw)) as pieces:
            for piece in pieces:
                file.write(piece)
                on_progress(file.tell())

    def _copy(self, start: int, end: int, write: Callable[[bytes], object]) -> None:
        with self._lock:
            try:
                if start < self._piece_start:
                    self._rewind()
                while start < end:
                    if piece := self._piece[start - self._piece_start : end - self._piece_start]:
                        write(piece)
                        start += len(piece)
                    else:
                        self._advance()
                if end == self.size > 0 and self._piece:
                    next(self._pieces, None)  # reaches gzip's checksum
            except BaseException:
                self._rewind()
                raise

    def _advance(self) -> None:
        self._piece_start += len(self._piece)
        self._piece = next(self._pieces, b"")
        if not self._piece:
            raise StatusError(
                Code.DATA_LOSS, f"{self.path!r}: it inflated to fewer bytes than before"
            )
