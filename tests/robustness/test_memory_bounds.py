"""The budget and the bookkeeping, as far as counters show them. The benchmark measures RSS."""

import gzip

import pytest
from helpers import KiB, MiB, in_threads, raises_code, random_bytes

from gcsblockfs import Code, ObjectVersion
from gcsblockfs._read import inflated


@pytest.mark.parametrize(("budget", "threads"), [(16 * MiB, 2), (16 * MiB, 8), (768 * KiB, 8)])
def test_scans_stay_within_the_budget(server, make_fs, budget, threads):
    data = random_bytes(12 * MiB if budget > MiB else 2 * MiB)
    fs, held = make_fs(max_bytes=budget), []

    def note(request=None):
        stats = fs.stats()
        held.append(stats.bytes_cached + stats.bytes_in_flight)

    def scan(index):
        with fs.open(f"bucket/{index}") as file:
            for offset in range(0, len(data), 100_000):
                assert file.read(100_000) == data[offset : offset + 100_000]
                note()

    for index in range(threads):
        server.put(f"bucket/{index}", data)
    server.inject("call", hook=note, times=None)
    in_threads(scan, range(threads))
    assert budget / 2 < max(held) <= budget
    if threads == 2:
        assert server.bytes_sent <= 1.1 * threads * len(data)


@pytest.mark.parametrize("blocks", [0.5, 1, 2, 3])
def test_a_budget_of_a_few_blocks_serves_every_kind_of_read(server, make_fs, blocks):
    data, path = random_bytes(300 * KiB), "bucket/key"
    server.put(path, data)
    fs = make_fs(max_bytes=int(blocks * 64 * KiB), cache_block_size=64 * KiB)

    def read(index):
        starts = range(index * 1000, len(data), 65_000)
        ends = [start + 20_000 for start in starts]
        expected = [data[start : start + 20_000] for start in starts]
        assert fs.cat_ranges([path] * len(starts), starts, ends) == expected
        assert fs.cat_file(path) == b"".join(fs.open(path)) == data

    in_threads(read, range(4))


def test_many_distinct_objects_leave_bounded_bookkeeping(make_fs):
    class OneByteEach:
        def stat(self, path):
            return ObjectVersion("1", 1)

        def fetch(self, path, generation, start, end):
            return b"x"

    fs = make_fs(fetcher=OneByteEach(), max_bytes=MiB + 77)
    for index in range(6000):
        assert fs.cat_file(f"bucket/{index}") == b"x"
    cache = fs._shared
    assert len(cache.store._table.files) <= 4096
    assert not cache.metadata.flights.flying
    assert not cache.store.pinned


def test_an_object_that_inflates_enormously_is_streamed_or_refused(server, fs, monkeypatch):
    monkeypatch.setattr(inflated, "LARGEST_INFLATED_READ", 8 * MiB)
    stored = gzip.compress(bytes(MiB)) * 32
    server.put("bucket/zeros", stored, contentEncoding="gzip")
    with raises_code(Code.RESOURCE_EXHAUSTED, match="8.0 MiB"):
        fs.cat_file("bucket/zeros")
    with fs.open("bucket/zeros") as file:
        assert [piece.count(0) for piece in iter(lambda: file.read(MiB), b"")] == [MiB] * 32
    assert fs.stats().bytes_cached == len(stored)
