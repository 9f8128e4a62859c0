"""Parquet's predictor: a column that is read in one row group is wanted in the next ones."""

from __future__ import annotations

import bisect
import logging
from collections.abc import Callable
from typing import Any

from gcsblockfs._base.ranges import Span
from gcsblockfs._base.settings import MiB
from gcsblockfs._prediction.predictors import Prediction

logger = logging.getLogger("gcsblockfs")

_TRAILER_BYTES = 8
# Parsed, a footer takes several times its size, outside the budget.
_LARGEST_FOOTER = 4 * MiB
_ROW_GROUPS_AHEAD = 32


class _Layout:
    """Where the column chunks lie. There can be millions, so each is looked up on demand."""

    def __init__(self, footer: bytes) -> None:
        import pyarrow
        import pyarrow.parquet

        self._metadata: Any = pyarrow.parquet.read_metadata(pyarrow.BufferReader(footer))
        # A signature after the metadata means encrypted columns, on which pyarrow may abort.
        if self._metadata.serialized_size != len(footer) - _TRAILER_BYTES:
            raise ValueError("the footer is signed")
        self.columns = range(self._metadata.num_columns)
        self.groups = range(self._metadata.num_row_groups)

    def chunk(self, group: int, column: int) -> Span:
        row_group = self._metadata.row_group(group)
        if row_group.num_columns != len(self.columns):
            raise ValueError("a row group lacks columns")
        chunk = row_group.column(column)
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        return start, start + chunk.total_compressed_size

    def locate(self, offset: int) -> tuple[int, int]:
        """The row group and column at `offset`, as writers lay them out: in order."""
        group = bisect.bisect(self.groups, offset, lo=1, key=lambda g: self.chunk(g, 0)[0]) - 1
        column = bisect.bisect(self.columns, offset, lo=1, key=lambda c: self.chunk(group, c)[0])
        return group, column - 1


class ParquetColumns:
    """`peek` gives a span's bytes if they are cached. The footer is never fetched for this."""

    def __init__(self, size: int, peek: Callable[[int, int], bytes | None]) -> None:
        self._size = size
        self._peek = peek
        self._layout: _Layout | None = None
        self._footer_start = size
        self._is_off = False
        self._columns_read: set[int] = set()
        self._latest: tuple[object, ...] = ()

    def observe(self, start: int, end: int, window: int) -> Prediction | None:
        if self._is_off:
            return None
        try:
            layout = self._layout = self._layout or self._read_footer()
            if layout is None:
                return None
            is_data = end <= self._footer_start
            return Prediction(self._predict(layout, start, end, window) if is_data else [])
        except Exception as error:  # no pyarrow, or a footer that it cannot read
            logger.debug("no Parquet prediction: %r", error)
            self._is_off, self._layout = True, None
            return None

    def _read_footer(self) -> _Layout | None:
        trailer = self._peek(self._size - _TRAILER_BYTES, self._size)
        if trailer is None:
            return None
        length = int.from_bytes(trailer[:4], "little") + _TRAILER_BYTES
        if trailer[4:] != b"PAR1" or length > min(self._size, _LARGEST_FOOTER):
            self._is_off = True
            return None
        self._footer_start = self._size - length
        footer = self._peek(self._footer_start, self._size)
        return None if footer is None else _Layout(footer)

    def _predict(self, layout: _Layout, start: int, end: int, window: int) -> list[Span]:
        (first_group, first), (group, last) = layout.locate(start), layout.locate(end - 1)
        columns = range(first, last + 1) if first_group == group else layout.columns
        if self._latest == (group, columns):
            return []
        self._latest = (group, columns)
        self._columns_read.update(columns)
        window = window * len(columns) // len(self._columns_read)
        ahead: list[Span] = []
        for later in layout.groups[group + 1 : group + 1 + _ROW_GROUPS_AHEAD]:
            span = layout.chunk(later, columns[0])[0], layout.chunk(later, columns[-1])[1]
            ahead.append((span[0], min(span[1], span[0] + window)))
            if (window := window - (span[1] - span[0])) <= 0:
                break
        return ahead
