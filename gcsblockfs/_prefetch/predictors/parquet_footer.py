"""Where a Parquet file's column chunks lie, read from its footer in Thrift's compact encoding.

The bytes come from any object that ends like Parquet, so nothing in them is trusted. Every step
consumes a byte and no stated length is allocated, so the limit on size also bounds the work.
"""

from __future__ import annotations

from array import array
from dataclasses import dataclass

LARGEST_FOOTER = 4 << 20
MOST_CHUNKS = 1 << 17  # 2 MiB of offsets
DEEPEST_NESTING = 16  # real footers reach 7

# Thrift's types. A boolean field's value is its type, so it has no bytes of its own.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT = range(1, 13)

# The fields of parquet.thrift that matter here, by struct.
_FILE_ROW_GROUPS, _FILE_ENCRYPTION = 4, 8
_GROUP_COLUMNS = 1
_CHUNK_OTHER_FILE, _CHUNK_METADATA, _CHUNK_ENCRYPTION = 1, 3, 8
_COLUMN_STORED_SIZE, _COLUMN_DATA_PAGE, _COLUMN_DICTIONARY_PAGE = 7, 9, 11


@dataclass(frozen=True)
class Chunks:
    """The span of each chunk, at index `group * columns + column`.

    There is at least one, and `0 <= start <= end`. Beyond that they are as the footer states them:
    they may be out of order, or lie outside the file.
    """

    columns: int
    starts: array[int]
    ends: array[int]


def read_chunks(footer: bytes) -> Chunks | None:
    """Read a `FileMetaData`, without the file's 8-byte trailer.

    None if it is malformed, encrypted, ragged, empty, about other files, or over a limit.
    """
    if len(footer) > LARGEST_FOOTER:
        return None
    try:
        return _read_file(bytes(footer))
    except (IndexError, ValueError, OverflowError):
        return None


# Each function below takes the position of a value, and returns the position after it.


def _read_file(data: bytes) -> Chunks | None:
    chunks = None
    at = field = 0
    while data[at]:
        field, kind, at = _field_header(data, at, field)
        if field == _FILE_ROW_GROUPS and kind == _LIST and chunks is None:
            chunks, at = _read_row_groups(data, at)
        elif field == _FILE_ENCRYPTION:
            return None
        else:
            at = _skip(data, at, kind, 1)
    # Bytes after the struct are the signature of a file with encrypted columns.
    return chunks if at + 1 == len(data) else None


def _read_row_groups(data: bytes, at: int) -> tuple[Chunks, int]:
    starts, ends = array("q"), array("q")
    columns = 0
    groups, at = _list_of_structs(data, at)
    for group in range(groups):
        field = 0
        while data[at]:
            field, kind, at = _field_header(data, at, field)
            if field != _GROUP_COLUMNS or kind != _LIST:
                at = _skip(data, at, kind, 3)
                continue
            count, at = _list_of_structs(data, at)
            columns = columns or count
            if count != columns or groups * columns > MOST_CHUNKS or len(ends) != group * columns:
                raise ValueError("ragged, or too many chunks")
            for _ in range(count):
                start, size, at = _read_chunk(data, at)
                # A chunk with no pages has no offset.
                start = start or (ends[-1] if ends else 0)
                starts.append(start)
                ends.append(start + size)
        at += 1
    if not ends or len(ends) != groups * columns:
        raise ValueError("a row group has no columns")
    return Chunks(columns, starts, ends), at


def _read_chunk(data: bytes, at: int) -> tuple[int, int, int]:
    """Parse a column chunk. Returns its start and size, and the position after it."""
    numbers: dict[int, int] = {}
    field = 0
    while data[at]:
        field, kind, at = _field_header(data, at, field)
        if field == _CHUNK_METADATA and kind == _STRUCT:
            at = _read_column(data, at, numbers)
        elif field == _CHUNK_ENCRYPTION or (field == _CHUNK_OTHER_FILE and data[at]):
            raise ValueError("the chunk is encrypted, or in another file")
        else:
            at = _skip(data, at, kind, 5)
    size, page = numbers.get(_COLUMN_STORED_SIZE, -1), numbers.get(_COLUMN_DATA_PAGE, -1)
    # Some writers give 0 for a page that is absent.
    dictionary = numbers.get(_COLUMN_DICTIONARY_PAGE, 0)
    if dictionary > 0 and (dictionary < page or page == 0):
        page = dictionary
    if size < 0 or page < 0 or (size and not page):
        raise ValueError("the chunk has no span")
    return page, size, at + 1


def _read_column(data: bytes, at: int, numbers: dict[int, int]) -> int:
    field = 0
    while header := data[at]:
        if header > 15:  # the usual form of `_field_header`, without the cost of a call
            field, kind, at = field + (header >> 4), header & 15, at + 1
        else:
            field, kind, at = _field_header(data, at, field)
        if kind != _I64 and kind != _I32:
            at = _skip(data, at, kind, 6)
        elif _COLUMN_STORED_SIZE <= field <= _COLUMN_DICTIONARY_PAGE:
            zigzag, at = _varint(data, at)
            numbers[field] = (zigzag >> 1) ^ -(zigzag & 1)
        else:
            while data[at] > 127:
                at += 1
            at += 1
    return at + 1


def _field_header(data: bytes, at: int, previous: int) -> tuple[int, int, int]:
    """Parse a field's header. Returns its number and type, and the position after it."""
    header = data[at]
    if header > 15:
        return previous + (header >> 4), header & 15, at + 1
    zigzag, at = _varint(data, at + 1)
    return (zigzag >> 1) ^ -(zigzag & 1), header, at


def _list_of_structs(data: bytes, at: int) -> tuple[int, int]:
    header = data[at]
    if header & 15 != _STRUCT:
        raise ValueError("not a list of structs")
    return (header >> 4, at + 1) if header < 0xF0 else _varint(data, at + 1)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value |= (byte & 127) << shift
        shift += 7
        at += 1
        if shift > 63:
            raise ValueError("a number is over 64 bits")
    return value | byte << shift, at + 1


def _skip(data: bytes, at: int, kind: int, depth: int) -> int:
    """The position after a value. It may lie past the end, where the next read fails."""
    if depth > DEEPEST_NESTING:
        raise ValueError("nested too deeply")
    if kind == _STRUCT:
        # Most of a footer is statistics, so their usual fields are skipped without a call.
        while header := data[at]:
            at = at + 1 if header > 15 else _varint(data, at + 1)[1]
            kind = header & 15
            if _I16 <= kind <= _I64:
                while data[at] > 127:
                    at += 1
                at += 1
            elif kind == _BINARY and data[at] < 128:
                at += data[at] + 1
            elif kind != _TRUE and kind != _FALSE:
                at = _skip(data, at, kind, depth + 1)
        return at + 1
    if kind in (_LIST, _SET):
        header = data[at]
        count, at = (header >> 4, at + 1) if header < 0xF0 else _varint(data, at + 1)
        kind = header & 15
        if _I16 <= kind <= _I64:
            for _ in range(count):
                while data[at] > 127:
                    at += 1
                at += 1
        elif kind <= _BYTE or kind == _DOUBLE:  # in a list, a boolean takes a byte
            at += count * (8 if kind == _DOUBLE else 1)
        else:
            for _ in range(count):
                at = _skip(data, at, kind, depth + 1)
        return at
    if kind == _BINARY:
        length, at = _varint(data, at)
        return at + length
    if _I16 <= kind <= _I64:
        return _varint(data, at)[1]
    if kind in (_TRUE, _FALSE):
        return at
    if kind in (_BYTE, _DOUBLE):
        return at + (8 if kind == _DOUBLE else 1)
    raise ValueError("a type that Parquet does not use")
