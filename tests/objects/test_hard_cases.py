"""Reads that are easy to get subtly wrong: early guesses, many ranges, evictions in mid-scan."""

import asyncio
import random
import threading

import fsspec
import pytest
from helpers import PATIENCE, KiB, MiB, raises_code, random_bytes
from reading_tools import PATH, eventually

from gcsblockfs import Code

DATA = random_bytes(3 * MiB)


def quiet(fs):
    scheduler = fs._scheduler
    for _ in range(3):  # a plan takes its next step just after a job ends
        eventually(lambda: scheduler.is_idle)
    return fs.stats()


def test_a_guess_that_came_early_does_not_make_an_object_missing(server, make_fs):
    fs = make_fs(metadata_ttl=float("inf"))
    fs.prefetch(["bucket/part-0", "bucket/part-1"], wait=True)
    for index in range(6):
        server.put(f"bucket/part-{index}", b"x")
        assert fs.cat_file(f"bucket/part-{index}") == b"x"
        quiet(fs)


@pytest.mark.parametrize("max_bytes", [0, MiB])
def test_neighbouring_ranges_share_requests_however_small_the_budget(server, make_fs, max_bytes):
    server.put(PATH, DATA)
    starts = list(range(0, len(DATA), 8 * KiB))
    found = make_fs(max_bytes=max_bytes).cat_ranges([PATH] * 384, starts, [s + 99 for s in starts])
    assert found == [DATA[start : start + 99] for start in starts]
    assert server.request_count <= 6


def test_ranges_that_add_up_to_the_object_are_checked(server, fs):
    server.put(PATH, DATA)
    server.inject("corrupt", operation="read", times=None)
    with raises_code(Code.DATA_LOSS):
        fs.cat_ranges([PATH] * 3, [0, MiB, 2 * MiB], [MiB, 2 * MiB, None], on_error="raise")


def test_a_scan_keeps_to_the_bytes_that_it_has_summed(server, make_fs):
    server.put(PATH, DATA)
    fs = make_fs(read_ahead=False)
    file = fs.open(PATH)
    first = file.read(1000)
    fs.flush_caches()
    server.inject("corrupt", operation="read")
    assert first + file.read(255 * KiB) == DATA[: 1000 + 255 * KiB]


def test_a_scan_notices_a_damaged_copy_of_a_block_that_it_has_summed(server, make_fs):
    server.put(PATH, DATA)
    fs = make_fs(read_ahead=False)
    (file := fs.open(PATH)).read(1000)
    fs.flush_caches()
    server.inject("corrupt", operation="read")
    fs.cat_file(PATH, 1, 256 * KiB)
    with raises_code(Code.DATA_LOSS):
        file.read(255 * KiB), file.read()


def test_a_plan_that_begins_with_a_tiny_object_keeps_to_the_budget(server, make_fs):
    fs, paths = make_fs(max_bytes=6 * MiB, read_ahead=False), ["bucket/index"]
    server.put(paths[0], b"x")
    for letter in "abcdefghijklmnop":
        server.put(f"bucket/{letter}", DATA[: 600 * KiB])
        paths.append(f"bucket/{letter}")
    fs.prefetch(paths, wait=True)
    assert fs.stats().bytes_fetched < 4 * MiB
    for path in paths:
        fs.cat_file(path)
        quiet(fs)
    assert fs.stats().bytes_fetched < 1.1 * 16 * 600 * KiB


def test_flush_caches_calls_a_plan_off(server, fs):
    paths = [f"bucket/{chr(0x4E00 + index)}" for index in range(100)]
    for path in paths:
        server.put(path, b"x")
    release = threading.Event()
    server.inject("call", times=None, hook=lambda _: release.wait(PATIENCE))
    fs.prefetch(paths)
    fs.flush_caches()
    release.set()
    assert quiet(fs).requests < 20


def test_chance_neighbours_in_a_shuffled_loop_are_no_run(server, make_fs):
    for index in range(100):
        server.put(f"bucket/{index:03}", b"x")
    fs = make_fs(read_ahead="thrifty")
    for path in random.Random(1).sample(fs.ls("bucket"), 30):
        fs.cat_file(path)
    assert quiet(fs).requests <= 40


def test_a_cancelled_download_stops_and_leaves_the_local_file(server, fs, tmp_path):
    server.put(PATH, DATA)
    (local := tmp_path / "copy").write_bytes(b"old")
    reached, release = threading.Event(), threading.Event()
    server.inject("call", operation="read", hook=lambda _: (reached.set(), release.wait(PATIENCE)))

    async def work():
        task = asyncio.ensure_future(fs._get_file(PATH, local))
        await asyncio.to_thread(reached.wait, PATIENCE)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(work())
    release.set()
    eventually(lambda: list(tmp_path.iterdir()) == [local])
    assert local.read_bytes() == b"old"


def test_a_guess_does_not_vouch_for_a_file_that_was_still_being_written(tmp_path):
    fs = fsspec.filesystem("ramcache", target_protocol="file", max_bytes=4 * MiB + 3)
    paths = [tmp_path / f"part-{index}" for index in range(6)]
    for path in paths:
        path.write_bytes(b"half")
    for path in paths:
        path.write_bytes(b"half and the rest")
        assert fs.cat_file(str(path)) == b"half and the rest"
        quiet(fs)


@pytest.mark.options(metadata_ttl=5)
def test_a_range_that_passes_the_end_by_far_is_cached(server, fs):
    server.put(PATH, b"small")
    assert [fs.cat_file(PATH, 0, 10**12) for _ in range(2)] == [b"small"] * 2
    assert server.request_count == 1
