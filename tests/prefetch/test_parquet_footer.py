"""Our reader of Parquet footers agrees with pyarrow on real files, and survives any others."""

import io
import random
import tracemalloc
from decimal import Decimal

import duckdb
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gcsblockfs._prefetch.predictors.parquet_footer import (
    DEEPEST_NESTING,
    LARGEST_FOOTER,
    MOST_CHUNKS,
    read_chunks,
)

ROWS = range(6000)
TABLE = pa.table(
    {
        "id": list(ROWS),
        "ratio": [row / 7 for row in ROWS],
        "label": [f"kind {row % 5}" for row in ROWS],
        "long " * 40: [f"{row:0200}" if row % 3 else None for row in ROWS],
        "flag": [row % 2 == 0 for row in ROWS],
        "price": [Decimal(row) / 100 for row in ROWS],
        "nested": [{"a": [row, row], "b": str(row)} for row in ROWS],
    }
)


def from_pyarrow(table=TABLE, **options):
    sink = io.BytesIO()
    pq.write_table(table, sink, **{"row_group_size": 300, **options})
    return sink.getvalue()


def footer_of(data):
    return data[-8 - int.from_bytes(data[-8:-4], "little") : -8]


def spans(chunks):
    return list(zip(chunks.starts, chunks.ends, strict=True))


def assert_agrees_with_pyarrow(data):
    metadata = pq.read_metadata(io.BytesIO(data))
    assert metadata.num_row_groups > 1
    expected = []
    for group in range(metadata.num_row_groups):
        for column in range(metadata.num_columns):
            chunk = metadata.row_group(group).column(column)
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            expected.append((start, start + chunk.total_compressed_size))
    chunks = read_chunks(footer_of(data))
    assert (chunks.columns, spans(chunks)) == (metadata.num_columns, expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "write_statistics": False, "store_schema": False},
        {"write_page_index": True, "data_page_version": "2.0", "compression": "zstd"},
        {"sorting_columns": [pq.SortingColumn(0)], "version": "1.0"},
    ],
)
def test_files_of_pyarrow(options):
    assert_agrees_with_pyarrow(from_pyarrow(**options))


def test_files_of_duckdb(tmp_path):
    path = tmp_path / "t.parquet"
    duckdb.connect().from_arrow(TABLE).write_parquet(str(path), row_group_size=2048)
    assert_agrees_with_pyarrow(path.read_bytes())


def test_files_of_polars():
    sink = io.BytesIO()
    polars.from_arrow(TABLE).write_parquet(sink, row_group_size=1000, statistics="full")
    assert_agrees_with_pyarrow(sink.getvalue())


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_an_empty_row_group_keeps_its_place_in_the_order(use_dictionary):
    sink = io.BytesIO()
    with pq.ParquetWriter(sink, TABLE.schema, use_dictionary=use_dictionary) as writer:
        for rows in (5, 0, 5):
            writer.write_table(TABLE.slice(0, rows))
    chunks = read_chunks(footer_of(sink.getvalue()))
    assert len(chunks.starts) == 3 * chunks.columns
    assert chunks.starts[1:] == chunks.ends[:-1]


def test_a_summary_of_other_files_has_no_chunks():
    metadata = pq.read_metadata(io.BytesIO(from_pyarrow()))
    metadata.set_file_path("part-0.parquet")
    sink = io.BytesIO()
    metadata.write_metadata_file(sink)
    assert read_chunks(footer_of(sink.getvalue())) is None


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def chunk(start=4, size=10, more=b""):
    zigzag = [varint(2 * n if n >= 0 else -2 * n - 1) for n in (size, start)]
    return b"\x3c\x76" + zigzag[0] + b"\x26" + zigzag[1] + b"\0" + more + b"\0"


def structs(items):
    return b"\xfc" + varint(len(items)) + b"".join(items)


def footer(*groups, more=b""):
    return b"\x49" + structs([b"\x19" + structs(group) + b"\0" for group in groups]) + more + b"\0"


def nested(depth):
    return b"\x1c" * depth + b"\0" * depth


def padding(size):
    return b"\x28" + varint(size) + bytes(size)


@pytest.mark.parametrize(
    "more",
    [
        b"",
        nested(DEEPEST_NESTING),
        padding(LARGEST_FOOTER - 100),
        b"\x06\xc8\x01\x07",  # a field with a number of its own, not a difference
        b"\x19\x31\x01\x02\x01\x17" + bytes(8) + b"\x13\xff",  # booleans, a double, a byte
    ],
    ids=len,
)
def test_unknown_fields_are_skipped(more):
    assert spans(read_chunks(footer([chunk()], [chunk(14, 1)], more=more))) == [(4, 14), (14, 15)]


REFUSED = {
    "no bytes": b"",
    "no row groups": footer(),
    "no columns": footer([]),
    "no columns at first": footer([], [chunk()]),
    "ragged": footer([chunk()] * 2, [chunk()], [chunk()] * 3),
    "no metadata": footer([b"\0"]),
    "negative size": footer([chunk(size=-1)]),
    "negative start": footer([chunk(start=-4)]),
    "an end over 64 bits": footer([chunk(2**62, 2**62)]),
    "an endless number": b"\x15" + b"\xff" * 1_000_000,
    "encrypted": footer([chunk()], more=b"\x4c\0"),
    "an encrypted column": footer([chunk(more=b"\x5c\0")]),
    "signed": footer([chunk()]) + bytes(28),
    "too deep": footer([chunk()], more=nested(DEEPEST_NESTING + 1)),
    "lists too deep": b"\x19" * 100_000,
    "too large": footer([chunk()], more=padding(LARGEST_FOOTER)),
    "too many chunks": footer([chunk()] * (MOST_CHUNKS + 1)),
    "countless row groups": b"\x49\xfc" + varint(2**62) + bytes(100),
    **{
        f"a countless list of type {kind}": b"\x19" + bytes([0xF0 | kind]) + varint(2**62) + b"\0"
        for kind in range(16)
    },
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_used_gives_none(case):
    assert read_chunks(REFUSED[case]) is None


def test_memory_is_that_of_the_offsets():
    wide = footer(*[[chunk()] * 100] * 50)
    tracemalloc.start()
    try:
        chunks = read_chunks(wide)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(chunks.starts) == 5000
    assert peak < 5000 * 24


def test_damaged_footers_give_spans_or_none():
    sound = footer_of(from_pyarrow(TABLE.select([0, 2]).slice(0, 600), store_schema=False))
    assert all(read_chunks(sound[:length]) is None for length in range(len(sound)))
    generator = random.Random(0)
    accepted = 0
    for _ in range(5000):
        damaged = bytearray(sound)
        for _ in range(generator.randint(1, 3)):
            at, noise = generator.randrange(len(damaged)), generator.choice([0, 1, 1, 1, 9])
            damaged[at : at + 1] = generator.choice([generator.randbytes(noise), b"\xff" * noise])
        if (chunks := read_chunks(bytes(damaged))) is not None:
            accepted += 1
            assert len(chunks.starts) % chunks.columns == 0
            assert all(0 <= start <= end for start, end in spans(chunks))
    assert 500 < accepted < 4500
