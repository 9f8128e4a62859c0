"""Parquet's predictor: a column that is read in one row group is wanted in the next ones."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable

from gcsblockfs._base.ranges import Span, limited
from gcsblockfs._base.settings import MiB
from gcsblockfs._prefetch.predictors.events import Prediction, Read, Scale
from gcsblockfs._prefetch.predictors.parquet_footer import Chunks, read_chunks

TRAILER_BYTES = 8
# Reading a footer is done in Python, and a longer one would take longer than it could save.
_LARGEST_FOOTER = 2 * MiB
_ROW_GROUPS_AHEAD = 32
# Before a second row group is read, the query may want only one.
_UNPROVEN_BYTES = 4 * MiB


def footer_span(trailer: bytes, size: int) -> Span | None:
    """Where the footer lies, if the object's last bytes are those of a Parquet file."""
    start = size - TRAILER_BYTES - int.from_bytes(trailer[:4], "little")
    is_usable = trailer[4:] == b"PAR1" and start >= 0 and size - start <= _LARGEST_FOOTER
    return (start, size - TRAILER_BYTES) if is_usable else None


class Layout:
    """Where the column chunks lie."""

    def __init__(self, chunks: Chunks, footer_start: int) -> None:
        self.width, self._starts, self._ends = chunks.columns, chunks.starts, chunks.ends
        self.groups = len(self._starts) // self.width
        self.footer_start = footer_start
        self.memory = 1024 + 16 * len(self._starts)

    @classmethod
    def read(cls, size: int, peek: Callable[[int, int], bytes | None], at: int) -> Layout | bool:
        """Parse the layout from a cached footer.

        For a read that ends `at`, if that is in the data. `peek` gives cached bytes.

        False means never, and True that it may be worth trying again.
        """
        if size <= TRAILER_BYTES or (trailer := peek(size - TRAILER_BYTES, size)) is None:
            return size > TRAILER_BYTES
        if (span := footer_span(trailer, size)) is None:
            return False
        if at > span[0] or (footer := peek(*span)) is None:
            return True
        chunks = read_chunks(footer)
        return cls(chunks, span[0]) if chunks else False

    def locate(self, offset: int) -> tuple[int, int]:
        """The row group and column at `offset`, as writers lay them out: in order."""
        return divmod(bisect.bisect(self._starts, offset, lo=1) - 1, self.width)

    def columns_of(self, start: int, end: int) -> tuple[int, range]:
        """The last row group that the span touches, and its columns."""
        (first_group, first), (group, last) = self.locate(start), self.locate(end - 1)
        return group, range(first, last + 1) if first_group == group else range(self.width)

    def chunks(self, groups: range, columns: Iterable[int]) -> Iterable[Span]:
        wanted = sorted(column for column in columns if column < self.width)
        for group in groups:
            for column in wanted:
                index = group * self.width + column
                yield self._starts[index], self._ends[index]


class ParquetColumns:
    name = "parquet"

    def __init__(self) -> None:
        # Lent for each read, so that closed files keep none. It is never fetched for this.
        self.layout: Layout | None = None
        # For each column: the row group last read, and how many were read in a row.
        self._runs: dict[int, tuple[int, int]] = {}

    def observe(self, read: Read, scale: Scale) -> Prediction | None:
        if (layout := self.layout) is None:
            return None
        if read.end > layout.footer_start:
            return Prediction([])
        group, columns = layout.columns_of(read.start, read.end)
        last, length = self._runs.get(columns[0], (-1, 0))
        if group != last:
            # Threads take row groups slightly out of order. A longer jump is a filter at work.
            length = length + 1 if -1 <= group - last <= 2 and (last >= 0 or group == 0) else 0
        is_repeat = group == last
        self._runs.update(dict.fromkeys(columns, (group, length)))
        if 2 * len(self._runs) > layout.width > 1 and len(columns) < layout.width:
            return None  # most columns are read, so this is as good as a scan
        window = min(scale.window // 8, _UNPROVEN_BYTES)
        if group < last - 1:  # no filter goes back: they come in the order that threads win a lock
            first = max(0, group - _ROW_GROUPS_AHEAD // 2)
            around = range(first, min(layout.groups, first + _ROW_GROUPS_AHEAD))
            return Prediction(limited(layout.chunks(around, columns), window), self)
        if is_repeat or not length:
            return Prediction([], self)
        if last >= 0:
            window = max(scale.window, 2 * (read.end - read.start))
            window = min(window, scale.room) * len(columns) // len(self._runs)
        depth = _ROW_GROUPS_AHEAD if length > 1 or last < 0 else 2
        later = range(group + 1, min(layout.groups, group + 1 + depth))
        return Prediction(limited(layout.chunks(later, columns), window), self)
