"""The bytes of an upload, and their checksum."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gcsblockfs._base.ranges import split
from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._sources.crc32c import crc32c_of

Piece = bytes | memoryview

# Each send gives up the GIL, and a busy program keeps it for 5 ms: so sends are large, and the
# checksum goes in steps too small to give it up.
_SENT_AT_ONCE = MiB
_SUMMED_AT_ONCE = 256 * KiB


class Payload(NamedTuple):
    """Bytes that can be read again after a fault, by several threads, without being copied."""

    size: int
    read: Callable[[int, int], Piece]

    @classmethod
    def of(cls, data: bytes | bytearray | memoryview) -> Payload:
        view = memoryview(data)
        return cls(len(view), lambda start, end: view[start:end])

    @classmethod
    def joining(cls, pieces: Sequence[Piece]) -> Payload:
        offsets = [0, *itertools.accumulate(map(len, pieces))]

        def read(start: int, end: int) -> Piece:
            indices = range(bisect.bisect(offsets, start) - 1, bisect.bisect_left(offsets, end))
            views = [
                memoryview(pieces[i])[max(0, start - offsets[i]) : end - offsets[i]]
                for i in indices
            ]
            return views[0] if len(views) == 1 else b"".join(views)

        return cls(offsets[-1], read)

    def part(self, start: int, end: int) -> Payload:
        return Payload(end - start, lambda first, stop: self.read(start + first, start + stop))

    def copying(self) -> Payload:
        """Gives out no views, each of which would keep the owner from resizing its buffer."""
        return Payload(self.size, lambda start, end: bytes(self.read(start, end)))

    def pieces(self, start: int = 0) -> Iterator[Piece]:
        return (self.read(*span) for span in split(start, self.size, _SENT_AT_ONCE))

    def crc32c(self, of_earlier_bytes: int = 0) -> int:
        pieces = (self.read(*span) for span in split(0, self.size, _SUMMED_AT_ONCE))
        return crc32c_of(pieces, of_earlier_bytes)
