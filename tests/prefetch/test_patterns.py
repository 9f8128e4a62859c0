"""Each predictor of one object, as a pure policy."""

import io
import random

import pyarrow
import pyarrow.parquet
import pytest
from helpers import KiB, MiB

from gcsblockfs._objects.sizing import request_size, to_edge, unit_for, widened
from gcsblockfs._prefetch.predictors.events import Read, Scale
from gcsblockfs._prefetch.predictors.parquet import Layout, ParquetColumns
from gcsblockfs._prefetch.predictors.patterns import Crowded, Sequential, Strided

BLOCK = 256 * KiB
FAST = Scale(bdp=16 * MiB, unit=BLOCK, room=64 * MiB)
SLOW = Scale(bdp=750_000, unit=32 * KiB, room=64 * MiB)


def observe(predictor, starts, length=BLOCK, scale=FAST):
    return [predictor.observe(Read(at, at + length, at + length), scale) for at in starts]


def reach(predictions):
    return max(end for each in predictions if each for _, end in each.ahead)


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        ((10, 20), (0, 256 * KiB)),
        ((300 * KiB, 301 * KiB), (300 * KiB, MiB)),
        ((9 * MiB - 8, 9 * MiB), (9 * MiB - 256 * KiB, 9 * MiB)),
        ((4 * MiB, 4 * MiB + 8), (4 * MiB, 4 * MiB + 8)),
    ],
)
def test_only_reads_of_a_header_or_footer_are_widened(read, expected):
    assert to_edge(*read, 9 * MiB, FAST.bdp) == expected


def test_rounding_follows_the_link_and_is_shared_among_simultaneous_misses():
    assert unit_for(FAST.bdp, BLOCK) == BLOCK
    assert unit_for(SLOW.bdp, BLOCK) == 32 * KiB
    assert unit_for(SLOW.bdp, BLOCK, misses=1000) == 512


def test_a_gap_is_fetched_only_where_that_is_cheaper_than_a_request():
    missing = [(0, 1024), (100 * KiB, 101 * KiB)]
    assert widened(missing, MiB, FAST.bdp, 512) == [(0, 101 * KiB)]
    assert widened(missing, MiB, SLOW.bdp, 512) == missing


def test_guesses_are_short_requests_on_a_thin_link():
    assert request_size(128 * MiB, BLOCK, SLOW.bdp) == BLOCK
    assert request_size(128 * MiB, BLOCK, 64 * MiB) == request_size(128 * MiB, BLOCK) == 8 * MiB


def test_scan_window_grows_up_to_its_limit():
    found = observe(Sequential(), range(0, 100 * BLOCK, BLOCK))
    assert found[0] is None
    assert (found[1].ahead[0][0], found[1].behind) == (2 * BLOCK, (0, BLOCK))
    assert reach(found[:2]) < reach(found[:4]) < reach(found[:20])
    assert FAST.room < reach(found) <= 100 * BLOCK + FAST.room


def test_scan_window_on_a_thin_link_is_a_few_trips():
    found = observe(Sequential(), range(0, 2 * MiB, BLOCK), scale=SLOW)
    assert 2 * MiB + SLOW.bdp < reach(found) <= 2 * MiB + 4 * SLOW.bdp


@pytest.mark.parametrize(("scale", "reads"), [(FAST, 2), (SLOW, 3)])
def test_scan_in_the_middle_needs_more_evidence_where_a_guess_is_costly(scale, reads):
    found = observe(Sequential(), range(40 * BLOCK, 43 * BLOCK, BLOCK), scale=scale)
    assert found.count(None) == reads - 1


def test_seek_is_no_scan_but_interleaved_scans_are():
    found = observe(Sequential(), [BLOCK * i for i in (0, 1, 900, 2, 901, 3, 902, 500)])
    assert [each is not None for each in found] == [0, 1, 0, 1, 1, 1, 1, 0]


@pytest.mark.parametrize("stride", [3 * MiB + 17, -3 * MiB])
def test_stride_is_found_among_other_reads(stride):
    base = 500 * MiB
    found = observe(Strided(), [base, 77, base + stride, 91 * MiB, base + 2 * stride], 100)
    assert found[:4] == [None] * 4
    assert found[4].ahead[:2] == [(base + n * stride, base + n * stride + 100) for n in (3, 4)]


def test_drifting_stride_deepens_within_the_window():
    starts = [n * 3 * MiB + n % 2 * 900 for n in range(6)]
    found = observe(Strided(), starts, 100, FAST._replace(room=10 * BLOCK))
    assert len(found[2].ahead) < len(found[5].ahead) == 10
    assert abs(found[5].ahead[0][0] - 18 * MiB) < 2000


def test_crowded_region_is_fetched_if_the_link_and_the_room_allow():
    starts = [9 * MiB, 8 * MiB, 50 * MiB, 11 * MiB, 10 * MiB]
    found = observe(Crowded(), starts, 100)
    assert (found[:4], found[4].ahead) == ([None] * 4, [(8 * MiB, 12 * MiB)])
    assert observe(Crowded(), starts, 100, FAST._replace(room=MiB)) == [None] * 5
    assert observe(Crowded(), starts, 100, SLOW) == [None] * 5


@pytest.mark.parametrize("kind", [Sequential, Strided, Crowded])
def test_scattered_reads_predict_next_to_nothing(kind):
    starts = random.Random(0).sample(range(1 << 36), 300)
    assert sum(each is not None for each in observe(kind(), starts, 100)) <= 3


@pytest.fixture(scope="module")
def parquet():
    """A file's bytes, and the span of each column in each row group."""
    table = pyarrow.table({name: list(range(1200)) for name in "abcde"})
    pyarrow.parquet.write_table(table, file := io.BytesIO(), row_group_size=100)
    metadata = pyarrow.parquet.read_metadata(file)
    chunks = [[metadata.row_group(g).column(c) for c in range(5)] for g in range(12)]
    return file.getvalue(), [
        [
            (c.dictionary_page_offset, c.dictionary_page_offset + c.total_compressed_size)
            for c in group
        ]
        for group in chunks
    ]


def ahead_of(data, spans):
    predictor = ParquetColumns()
    predictor.layout = Layout.read(len(data), lambda start, end: data[start:end], 0)
    return [predictor.observe(Read(*span, span[1]), FAST).ahead for span in spans]


def test_parquet_column_of_the_first_row_group_is_wanted_in_later_ones(parquet):
    data, spans = parquet
    footer, column = ahead_of(data, [(len(data) - 8, len(data)), spans[0][1]])
    assert (footer, column) == ([], [group[1] for group in spans[1:]])


def test_parquet_reader_that_skips_row_groups_must_show_that_it_wants_more(parquet):
    data, spans = parquet
    found = ahead_of(data, [spans[g][1] for g in (2, 7, 8, 9)])
    assert found == [[], [], [spans[9][1], spans[10][1]], [spans[10][1], spans[11][1]]]


def test_parquet_reader_that_steps_back_wants_the_row_groups_around(parquet):
    data, spans = parquet
    assert ahead_of(data, [spans[7][1], spans[3][1]]) == [[], [group[1] for group in spans]]


def test_parquet_footer_is_parsed_only_once_it_is_cached_and_data_is_read(parquet):
    data, _ = parquet
    assert Layout.read(len(data), lambda start, end: None, 0) is True
    assert Layout.read(len(data), lambda start, end: data[start:end], len(data)) is True


@pytest.mark.parametrize("tail", [b"PAR2", b"\xff\xff\xff\x7fPAR1", b"\xff" * 40 + b"(\0\0\0PAR1"])
def test_unreadable_footer_only_turns_prediction_off(parquet, tail):
    data = parquet[0][: -len(tail)] + tail
    assert Layout.read(len(data), lambda start, end: data[start:end], 0) is False
