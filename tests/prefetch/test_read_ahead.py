"""Prediction and `prefetch` at work in a filesystem."""

import io
import threading

import pyarrow
import pyarrow.parquet
import pytest
from helpers import PATIENCE, KiB, MiB, raises_code, random_bytes
from reading_tools import PATH, MemoryFetcher, eventually, memory_fs, settled

from gcsblockfs import Code

BLOCK = 256 * KiB
DATA = random_bytes(MiB + 1) * 48


@pytest.fixture
def fetcher():
    return MemoryFetcher(DATA)


def read_at(fs, starts, length=100):
    """Read and check, letting each read's predictions land before the next."""
    with fs.open(PATH) as file:
        for start in starts:
            file.seek(start)
            assert file.read(length) == DATA[start : start + length]
            settled(fs)
    return fs.stats()


def test_scan_misses_only_at_first_and_wastes_nothing(fetcher):
    stats = read_at(memory_fs(fetcher), range(0, len(DATA), 64 * KiB), 64 * KiB)
    assert stats.misses <= 4
    assert (stats.bytes_fetched, stats.bytes_read_ahead_unused) == (len(DATA), 0)
    assert len(fetcher.fetches) <= len(DATA) // MiB + 2


def test_abandoned_scan_shows_as_unused_bytes_and_a_seek_predicts_nothing(fetcher):
    fs = memory_fs(fetcher)
    scan = read_at(fs, [0, BLOCK, 2 * BLOCK], BLOCK)
    assert scan.bytes_read_ahead_unused == scan.bytes_fetched - 3 * BLOCK > 0
    assert (read_at(fs, [40 * MiB]) - scan).bytes_fetched == BLOCK


def test_strided_reads_stop_missing(fetcher):
    stats = read_at(memory_fs(fetcher), range(2 * MiB, 47 * MiB, 3 * MiB))
    assert (stats.misses, stats.hits) == (3, 12)
    assert stats.bytes_fetched <= 17 * BLOCK


@pytest.mark.parametrize("step", [BLOCK, 3 * MiB])
def test_read_ahead_false_fetches_only_what_is_read(fetcher, step):
    stats = read_at(memory_fs(fetcher, read_ahead=False), range(0, 12 * step, step))
    assert (stats.bytes_fetched, stats.bytes_read_ahead) == (12 * BLOCK, 0)


def test_prediction_that_never_pays_backs_away():
    class Zeros(MemoryFetcher):
        def stat(self, path):
            return type(super().stat(path))("1", 1 << 40)

        def fetch(self, path, generation, start, end):
            return bytes(end - start)

    fs = memory_fs(Zeros(b""), max_bytes=64 * MiB)
    file, totals = fs.open(PATH), []
    for run in range(1, 61):  # each looks like the start of a scan, and ends at once
        file.seek(run**3 * 4 * MiB)
        for _ in range(3):
            file.read(BLOCK)
        totals.append(settled(fs).bytes_read_ahead_unused)
    # From 3 MiB a run, on the first loan, to what its misses earn.
    assert totals[-1] - totals[-21] < totals[19] / 2


def test_parquet_column_is_fetched_ahead_and_the_others_are_not():
    columns = {
        name: pyarrow.array([random_bytes(64 * KiB, seed * 8 + n) for n in range(8)])
        for seed, name in enumerate("abcdefgh")
    }
    table = pyarrow.table(columns)
    pyarrow.parquet.write_table(
        table, out := io.BytesIO(), row_group_size=1, write_statistics=False
    )
    fs = memory_fs(MemoryFetcher(out.getvalue()), cache_block_size=16 * KiB)
    file = pyarrow.parquet.ParquetFile(fs.open(PATH), pre_buffer=False)
    file.read_row_groups([0, 1], ["c"], use_threads=False)
    before = settled(fs)
    assert file.read_row_groups(range(2, 8), ["c"], use_threads=False) == table.select(["c"])[2:]
    assert (settled(fs) - before).misses == 0
    assert fs.stats().bytes_fetched < len(out.getvalue()) / 3


def test_reads_go_before_read_ahead_that_is_stuck(fetcher):
    fs, release = memory_fs(fetcher, cache_block_size=4096), threading.Event()
    stuck = [(at, at + 1) for at in range(2 * MiB, 3 * MiB, 8192)]
    queued, elsewhere = stuck[-1][0], 40 * MiB
    fetcher.hook = lambda start, end: start in (queued, elsewhere) or release.wait(PATIENCE)
    try:
        fs.prefetch(PATH, stuck)
        eventually(lambda: len(fetcher.fetches) >= 8)
        for at in (queued, elsewhere):
            assert fs.cat_file(PATH, at, at + 9) == DATA[at : at + 9]
        assert fs.stats().bytes_fetched == 2 * 4096
    finally:
        release.set()
    assert settled(fs).bytes_fetched == (len(stuck) + 1) * 4096


def test_failed_read_ahead_fails_no_read(fetcher):
    fs = memory_fs(fetcher)
    fetcher.hook = lambda start, end: 1 / 0
    fs.prefetch(PATH, [(0, MiB)], wait=True)
    assert settled(fs).bytes_read_ahead == 0
    fetcher.hook = None
    assert fs.cat_file(PATH, 0, MiB) == DATA[:MiB]


def test_scan_larger_than_the_cache_keeps_the_budget_and_the_hot_set(fetcher):
    fs, held = memory_fs(fetcher, max_bytes=16 * MiB), []
    fetcher.hook = lambda *_: held.append((s := fs.stats()).bytes_cached + s.bytes_in_flight)
    fs.cat_file("bucket/hot", 0, 4 * MiB - 1)
    settled(fs)
    before = read_at(fs, range(0, len(DATA), BLOCK), BLOCK)
    assert before.evictions > 100
    fs.cat_file("bucket/hot", 0, 4 * MiB - 1)
    assert (fs.stats() - before).misses <= 4
    assert max(held) <= 16 * MiB


@pytest.mark.parametrize("ranges", [None, [(MiB, 2 * MiB), (-10, None), (9, 3), (1 << 40, None)]])
@pytest.mark.options(metadata_ttl=5)
def test_prefetched_ranges_are_read_without_a_request(server, make_fs, ranges):
    data, fs = DATA[: 4 * MiB], make_fs(read_ahead=False)
    server.put(PATH, data)
    fs.prefetch(PATH, ranges, wait=True)
    assert fs.stats().bytes_fetched == (MiB + BLOCK if ranges else len(data))
    server.reset_counters()
    for start, end in ranges or [(None, None)]:
        assert fs.cat_file(PATH, start, end) == data[start:end]
    assert server.request_count == 0


@pytest.mark.parametrize("max_bytes", [0, 4 * MiB])
def test_prefetch_takes_at_most_half_of_the_budget(fetcher, max_bytes):
    memory_fs(fetcher, max_bytes=max_bytes).prefetch(PATH, wait=True)
    assert fetcher.bytes_fetched == max_bytes // 2


def test_prefetch_reports_bad_input(fs):
    with pytest.raises(FileNotFoundError):
        fs.prefetch(PATH, wait=True)
    for ranges in ((0, 10), [(0, 1, 2)], [("a", "b")]):
        with raises_code(Code.INVALID_ARGUMENT, PATH):
            fs.prefetch(PATH, ranges)
