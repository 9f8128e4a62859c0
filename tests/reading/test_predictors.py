"""Each predictor as a pure policy."""

import io
import random

import pyarrow
import pyarrow.parquet
import pytest
from helpers import KiB, MiB

from gcsblockfs._objects.read_ahead import Windows
from gcsblockfs._prediction.parquet import ParquetColumns
from gcsblockfs._prediction.predictors import Crowded, Sequential, Strided, widen_to_edge

BLOCK = 256 * KiB
WINDOW = 64 * MiB


def observe(predictor, starts, length=BLOCK, window=WINDOW):
    return [predictor.observe(start, start + length, window) for start in starts]


def reach(predictions):
    return max(end for each in predictions if each for _, end in each.ahead)


@pytest.mark.parametrize(
    ("read", "widened"),
    [
        ((10, 20), (0, 256 * KiB)),
        ((300 * KiB, 301 * KiB), (300 * KiB, MiB)),
        ((9 * MiB - 8, 9 * MiB), (9 * MiB - 256 * KiB, 9 * MiB)),
        ((4 * MiB, 4 * MiB + 8), None),
    ],
)
def test_only_reads_of_a_header_or_footer_are_widened(read, widened):
    assert widen_to_edge(*read, 9 * MiB) == widened


def test_scan_window_grows_up_to_its_limit():
    found = observe(Sequential(BLOCK), range(0, 100 * BLOCK, BLOCK))
    assert found[0] is None
    assert (found[1].ahead[0][0], found[1].behind) == (2 * BLOCK, (0, BLOCK))
    assert reach(found[:2]) < reach(found[:4]) < reach(found[:20])
    assert WINDOW < reach(found) <= 100 * BLOCK + WINDOW


def test_scan_in_the_middle_needs_more_evidence():
    found = observe(Sequential(BLOCK), range(40 * BLOCK, 43 * BLOCK, BLOCK))
    assert [each is not None for each in found] == [False, False, True]


def test_seek_is_no_scan_but_interleaved_scans_are():
    found = observe(Sequential(BLOCK), [BLOCK * i for i in (0, 1, 900, 2, 901, 3, 902, 500)])
    assert [each is not None for each in found] == [0, 1, 0, 1, 0, 1, 1, 0]


@pytest.mark.parametrize("stride", [3 * MiB + 17, -3 * MiB])
def test_stride_is_found_among_other_reads(stride):
    base = 500 * MiB
    found = observe(Strided(BLOCK), [base, 77, base + stride, 91 * MiB, base + 2 * stride], 100)
    assert found[:4] == [None] * 4
    assert found[4].ahead[:2] == [(base + n * stride, base + n * stride + 100) for n in (3, 4)]


def test_drifting_stride_deepens_within_the_window():
    starts = [n * 3 * MiB + n % 2 * 900 for n in range(6)]
    found = observe(Strided(BLOCK), starts, 100, window=10 * BLOCK)
    assert len(found[2].ahead) < len(found[5].ahead) == 10
    assert abs(found[5].ahead[0][0] - 18 * MiB) < 2000


def test_crowded_region_is_fetched_if_the_window_allows():
    starts = [9 * MiB, 8 * MiB, 50 * MiB, 11 * MiB, 10 * MiB]
    found = observe(Crowded(), starts, 100)
    assert (found[:4], found[4].ahead) == ([None] * 4, [(8 * MiB, 12 * MiB)])
    assert observe(Crowded(), starts, 100, window=MiB) == [None] * 5


@pytest.mark.parametrize("predictor", [Sequential(BLOCK), Strided(BLOCK), Crowded()], ids=type)
def test_scattered_reads_predict_next_to_nothing(predictor):
    starts = random.Random(0).sample(range(1 << 36), 300)
    assert sum(each is not None for each in observe(predictor, starts, 100)) <= 3


def test_scans_share_the_room_for_read_ahead(monkeypatch):
    monkeypatch.setattr("gcsblockfs._objects.read_ahead._SCAN_IDLE_SECONDS", 1e9)
    windows = Windows(64 * MiB)
    alone = windows.size()
    windows.note_scan("a", False), windows.note_scan("b", False)
    assert 2 * windows.size() == alone <= 32 * MiB
    windows.note_scan("b", True)
    assert windows.size() == alone


@pytest.fixture(scope="module")
def parquet():
    """A file's bytes, and the span of each column in each row group."""
    table = pyarrow.table({name: list(range(400)) for name in "abc"})
    pyarrow.parquet.write_table(table, file := io.BytesIO(), row_group_size=100)
    metadata = pyarrow.parquet.read_metadata(file)
    chunks = [[metadata.row_group(g).column(c) for c in range(3)] for g in range(4)]
    return file.getvalue(), [
        [
            (c.dictionary_page_offset, c.dictionary_page_offset + c.total_compressed_size)
            for c in group
        ]
        for group in chunks
    ]


def columns_of(data):
    return ParquetColumns(len(data), lambda start, end: data[start:end])


def test_parquet_column_is_wanted_in_later_row_groups(parquet):
    data, spans = parquet
    predictor = columns_of(data)
    assert predictor.observe(len(data) - 8, len(data), WINDOW).ahead == []
    assert predictor.observe(*spans[1][1], WINDOW).ahead == [spans[2][1], spans[3][1]]
    assert predictor.observe(*spans[3][2], WINDOW).ahead == []
    start = spans[1][0][0]
    assert columns_of(data).observe(*spans[0][0], 50).ahead == [(start, start + 50)]


def test_parquet_prediction_waits_for_the_footer_to_be_cached(parquet):
    data, spans = parquet
    cached = []
    predictor = ParquetColumns(len(data), lambda start, end: data[start:end] if cached else None)
    assert predictor.observe(*spans[0][0], WINDOW) is None
    cached.append(True)
    assert predictor.observe(*spans[2][0], WINDOW).ahead == [spans[3][0]]


@pytest.mark.parametrize("tail", [b"PAR2", b"\xff\xff\xff\x7fPAR1", b"\xff" * 40 + b"(\0\0\0PAR1"])
def test_unreadable_footer_only_turns_prediction_off(parquet, tail):
    data, spans = parquet
    assert columns_of(data[: -len(tail)] + tail).observe(*spans[0][0], WINDOW) is None
