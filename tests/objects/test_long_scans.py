"""Deep in a scan, one read takes many blocks. The checks and the accounts must still hold."""

import io
import itertools
import random
from functools import partial

import google_crc32c
import pyarrow
import pyarrow.parquet
import pytest
from helpers import LAPTOP, KiB, MiB, raises_code, random_bytes
from reading_tools import PATH, MemoryFetcher, memory_fs, settled

from gcsblockfs import Code, ObjectVersion

DATA = random_bytes(MiB + 1) * 40
CRC32C = google_crc32c.value(DATA)
DEEP = 24 * MiB


class CheckedFetcher(MemoryFetcher):
    def stat(self, path):
        return ObjectVersion("1", len(DATA), crc32c=CRC32C)

    def damage(self, offset):
        self.data = DATA[:offset] + bytes([DATA[offset] ^ 1]) + DATA[offset + 1 :]


def loaded(fetcher, **options):
    fs = memory_fs(fetcher, **options)
    fs.prefetch(PATH, wait=True)
    return fs


def in_mid_stride(fs):
    """A file whose next megabyte is in its checksum already."""
    file = fs.open(PATH)
    while True:
        before = fs.stats().bytes_read_ahead_unused
        file.read(64 * KiB)
        if file.tell() > DEEP and before - fs.stats().bytes_read_ahead_unused > 2 * MiB:
            return file
        assert file.tell() < len(DATA), "no read took blocks beyond its own"


@pytest.mark.parametrize("size", [64 * KiB, 300_001, MiB, 3 * MiB])
@pytest.mark.parametrize("offset", [DEEP + 700 * KiB, len(DATA) - 1])
def test_a_damaged_byte_stops_a_scan(size, offset):
    (fetcher := CheckedFetcher(DATA)).damage(offset)
    with loaded(fetcher).open(PATH) as file, raises_code(Code.DATA_LOSS):
        while file.read(size):
            pass


@pytest.mark.parametrize("size", [64 * KiB, MiB, len(DATA)], ids=["small", "blocks", "direct"])
def test_evicted_blocks_that_were_summed_are_not_fetched_again(size):
    fs = loaded(fetcher := CheckedFetcher(DATA), max_bytes=100 * MiB)
    file = in_mid_stride(fs)
    start = file.tell()
    fs.flush_caches()
    fetcher.damage(start + MiB)
    if size == len(DATA):
        fs._shared.store.pinned["another reader"] = 50 * MiB
    try:
        assert b"".join(iter(lambda: file.read(size), b"")) == DATA[start:]
    finally:
        fs._shared.store.pinned.clear()


def test_a_damaged_copy_of_a_block_that_was_summed_is_noticed():
    fs = loaded(fetcher := CheckedFetcher(DATA))
    file = in_mid_stride(fs)
    fs.flush_caches()
    fetcher.damage(file.tell() + MiB)
    fs.cat_file(PATH, file.tell(), file.tell() + 2 * MiB)
    with raises_code(Code.DATA_LOSS):
        while file.read(64 * KiB):
            pass


@pytest.mark.parametrize("seed", range(4))
def test_scans_with_flushes_and_steps_back_give_the_right_bytes(seed):
    rng, fs = random.Random(seed), loaded(CheckedFetcher(DATA))
    with fs.open(PATH) as file:
        while (start := file.tell()) < len(DATA):
            buffer = bytearray(rng.choice([1, 4 * KiB, 256 * KiB, 700_001, 2 * MiB]))
            got = buffer[: file.readinto(buffer)] if rng.random() < 0.5 else file.read(len(buffer))
            assert got == DATA[start : start + len(buffer)]
            if rng.random() < 0.2:
                file.seek(max(0, file.tell() - rng.randrange(MiB)))
            if rng.random() < 0.05:
                fs.flush_caches()


def test_a_thrifty_reader_counts_only_what_it_has_read_as_used():
    fs = loaded(CheckedFetcher(DATA), read_ahead="thrifty")
    with fs.open(PATH) as file:
        while file.tell() < DEEP:
            file.read(256 * KiB)
            assert settled(fs).bytes_read_ahead_unused == len(DATA) - file.tell()


def test_a_cached_parquet_column_is_not_taken_for_one_that_was_read():
    rows, groups = MiB // 8, 3
    column = pyarrow.array(range(rows * groups), pyarrow.int64())
    table = pyarrow.table({f"c{index}": column for index in range(24)})
    plain = {"compression": "none", "use_dictionary": False}
    pyarrow.parquet.write_table(table, sink := io.BytesIO(), row_group_size=rows, **plain)
    layout = pyarrow.parquet.read_metadata(sink)

    def offset(group, column):
        return layout.row_group(group).column(column).data_page_offset

    fs = memory_fs(fetcher := MemoryFetcher(sink.getvalue()))
    fs.prefetch(PATH, ranges=[(0, offset(2, 0))], wait=True)
    with fs.open(PATH) as file:
        file.seek(-64 * KiB, 2), file.read()
        for group, column in itertools.product(range(2), range(10)):
            file.seek(offset(group, column))
            while left := offset(group, column + 1) - file.tell():
                file.read(min(100 * KiB, left))
        settled(fs)

    def was_fetched(at):
        return any(start <= at < end for start, end in fetcher.fetches)

    assert was_fetched(offset(2, 5))
    assert not was_fetched(offset(2, 10) + MiB // 2)


def guessed_by(fs, name, reads):
    before = settled(fs)
    with fs.open(f"bucket/{name}") as file:
        for _ in range(reads):
            file.read(MiB)
        return (settled(fs) - before).bytes_read_ahead


def test_a_first_read_is_taken_for_a_scan_unless_one_of_the_last_two_was_none(server, fs):
    reads = {"alpha": 2, "beta": 1, "gamma": 2, "delta": 1, "zeta": 2, "eta": 2, "theta": 1}
    for name in reads:
        server.put(f"bucket/a.{name}", DATA[: 4 * MiB])
    guessed = [guessed_by(fs, f"a.{name}", count) // MiB for name, count in reads.items()]
    assert guessed == [3, 3, 2, 0, 2, 2, 3]


def test_no_first_read_is_taken_for_a_scan_on_a_thin_link(server, make_fs):
    server.put("bucket/alpha", DATA[: 4 * MiB])
    assert guessed_by(make_fs(link=LAPTOP), "alpha", 1) == 0


def test_files_left_in_mid_scan_hold_on_to_a_small_share_of_the_budget():
    fs, files = loaded(CheckedFetcher(DATA), max_bytes=128 * MiB), []
    for _ in range(40):
        files.append(file := fs.open(PATH))
        while file.tell() <= DEEP:
            file.read(MiB // 2)
    held = sum(len(file._binding.content._summed) for file in files)
    assert 0 < held * 256 * KiB <= 128 * MiB // 8


def test_numbered_objects_that_are_scanned_side_by_side_are_not_guessed_again():
    size, count = 12 * MiB, 16
    fs = memory_fs(fetcher := MemoryFetcher(DATA[:size]), max_bytes=64 * MiB)
    fetcher.stat = partial(stat_of_the_first, count, fetcher.stat)
    files = [fs.open(f"bucket/{index:02}") for index in range(count)]
    for _ in range(size // MiB):
        for file in files:
            file.read(MiB)
            settled(fs)
    assert fetcher.bytes_fetched <= 1.1 * count * size


def stat_of_the_first(count, stat, path):
    if int(path[-2:]) >= count:
        raise FileNotFoundError(path)
    return stat(path)
