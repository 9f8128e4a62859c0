"""Guesses across objects, and `prefetch` of many."""

import asyncio
import io
import os
import random
import threading

import pyarrow
import pyarrow.parquet
import pytest
from helpers import LAPTOP, PATIENCE, KiB, MiB, operations, random_bytes
from reading_tools import eventually, settled

from gcsblockfs._base import locks

SMALL = random_bytes(10 * KiB)


def put_all(server, pattern, count, data=SMALL, **resource):
    """Names with no digits where the pattern takes `word`, so that only a listing orders them."""
    words = (f"{chr(97 + index // 26)}{chr(97 + index % 26)}" for index in range(count))
    paths = [f"bucket/{pattern.format(index, word=word)}" for index, word in enumerate(words)]
    for path in paths:
        server.put(path, data, **resource)
    return paths


def quiet(fs):
    """The counters, once no job is queued or running."""
    scheduler = fs._scheduler

    def is_idle():
        with (
            locks.global_lock
        ):  # or a job could slip from the queue to a thread between the two looks
            return scheduler.is_idle

    eventually(is_idle)
    return fs.stats()


def misses(fs, paths, read=None):
    """How many of the objects had to wait for a request of their own."""
    count = 0
    for path in paths:
        before = quiet(fs)
        (read or fs.cat_file)(path)
        count += (fs.stats() - before).misses > 0
    quiet(fs)
    return count


def names_read(server):
    return {request.name for request in server.requests if request.operation == "read"}


def test_listing_order_is_followed_past_skipped_partitions_and_not_far_past_the_end(server, fs):
    put_all(server, "d/{word}", 300)
    paths = fs.find("bucket/d")
    assert misses(fs, paths[:20] + paths[150:180]) <= 5
    assert len(names_read(server)) <= 50 + 2 * 48


def test_a_counter_is_followed_with_no_listing_and_no_right_to_list(server, make_fs):
    paths = put_all(server, "train-{:05}.tar", 30)
    server.grant("reader", ["get"])
    fs = make_fs(token="reader")
    assert misses(fs, paths) == 2
    assert operations(server).count("list") <= 2  # refused, and not tried again


def test_a_long_counter_learns_its_names_from_listings(server, fs):
    paths = [f"bucket/c/{row}/{column}" for row in range(10) for column in range(30)]
    for path in paths:
        server.put(path, SMALL)
    assert misses(fs, paths) <= 4
    assert operations(server).count("stat") < 60


@pytest.mark.options(metadata_ttl=5)
def test_a_name_that_does_not_exist_is_looked_up_once(server, fs):
    paths = put_all(server, "{}", 3, bytes(4 * MiB))
    for offset in range(0, 4 * MiB, MiB // 2):
        misses(fs, paths, lambda path, at=offset: fs.cat_file(path, at, at + 9))
    asked = [request.name for request in server.requests if request.operation == "stat"]
    assert len(asked) == len(set(asked)) > 0


def test_files_that_are_all_opened_before_any_is_read_are_guessed(server, fs):
    put_all(server, "{word}", 8, bytes(3 * MiB))
    files = {path: fs.open(path) for path in fs.ls("bucket")}
    assert misses(fs, files, lambda path: (files[path].seek(2 * MiB), files[path].read(9))) <= 2


def test_siblings_that_were_left_early_stop_the_next_scan_there(server, fs):
    def first_megabyte(path):
        with fs.open(path) as file:
            for _ in range(16):
                file.read(64 * KiB)

    put_all(server, "{word}", 10, bytes(12 * MiB))
    misses(fs, fs.ls("bucket"), first_megabyte)
    assert fs.stats().bytes_fetched <= (12 + 9) * MiB


def test_a_name_that_a_guess_found_missing_is_asked_for_again(server, fs):
    misses(fs, put_all(server, "{}", 3))
    server.put("bucket/3", b"late")
    assert fs.cat_file("bucket/3") == b"late"


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_guess_serves_nothing_stale(server, fs, clock, is_listed):
    paths = put_all(server, "{}", 6)
    if is_listed:
        fs.ls("bucket")
    misses(fs, paths[:3])
    server.put(paths[4], b"new")
    clock.advance(6)
    assert fs.cat_file(paths[4]) == b"new"


def test_failed_guesses_fail_nobody_and_are_not_retried(server, fs):
    paths = put_all(server, "d/{word}", 6)
    fs.ls("bucket/d")
    for path in paths[2:]:
        server.inject("status", operation="read", name=path.partition("/")[2])
    misses(fs, paths[:2])
    assert (fs.stats().retries, len(names_read(server))) == (0, 6)
    assert [fs.cat_file(path) for path in paths] == [SMALL] * 6


@pytest.mark.parametrize("is_listed", [False, True])
@pytest.mark.parametrize("why", ["cold", "cold siblings", "requester pays", "read_ahead"])
def test_objects_that_cost_money_or_are_not_wanted_are_never_guessed(
    server, make_fs, why, is_listed
):
    options = {"requester pays": {"requester_pays": "p"}, "read_ahead": {"read_ahead": False}}
    fs = make_fs(**options.get(why, {}))
    paths = put_all(server, "{:02}", 12, storageClass="ARCHIVE" if "cold" in why else "STANDARD")
    if why == "cold siblings":
        put_all(server, "{:02}", 4)
    if is_listed:
        fs.ls("bucket")
    misses(fs, paths[:4])
    assert names_read(server) == {"00", "01", "02", "03"}


def test_a_reader_with_many_calls_waiting_gets_no_guesses_until_it_narrows(server, fs):
    put_all(server, "d/{word}", 20)
    server.put("bucket/slow", SMALL)
    paths = fs.ls("bucket/d")
    server.inject("stall", name="slow", after=None)

    async def read_widely():
        waiting = [asyncio.ensure_future(fs._cat_file("bucket/slow")) for _ in range(60)]
        await asyncio.sleep(0)
        for path in paths[:4]:
            fs.cat_file(path)
        server.clear_faults()
        await asyncio.gather(*waiting)

    asyncio.run(read_widely())
    quiet(fs)
    assert len(names_read(server)) == 1 + 4
    for _ in range(300):
        fs.open(paths[0]).close()
    assert misses(fs, paths[4:]) <= 3


def test_a_reader_that_finds_everything_cached_gets_no_guesses_until_it_misses(server, fs):
    put_all(server, "d/{word}", 440, b"x")
    paths = fs.ls("bucket/d")
    fs.cat(paths[:400])
    assert misses(fs, paths[:400]) == 0
    assert len(names_read(server)) == 400
    assert misses(fs, paths[400:]) <= 3


def test_bulk_calls_guess_nothing(server, fs):
    paths = put_all(server, "{}", 12)
    fs.cat(paths[:4])
    quiet(fs)
    assert len(names_read(server)) == 4


@pytest.mark.parametrize(("start", "end"), [(0, MiB), (-1000, None)], ids=["head", "tail"])
def test_only_the_part_that_siblings_needed_is_guessed(server, fs, start, end):
    for index in range(8):
        server.put(f"bucket/{index}", bytes(6 * MiB + index * 70_000))
    paths = fs.ls("bucket")
    assert misses(fs, paths, lambda path: fs.cat_file(path, start, end)) == 2
    assert fs.stats().bytes_fetched <= 8 * (MiB if end else MiB // 2)


def test_the_same_parquet_columns_are_guessed_wherever_each_file_keeps_them(server, make_fs):
    fs, sizes = make_fs(link=LAPTOP), 0
    for index in range(8):
        columns = {name: [random_bytes((200 + 30 * index) * KiB)] for name in "abcdef"}
        table, out = pyarrow.table(columns), io.BytesIO()
        pyarrow.parquet.write_table(table, out, write_statistics=False)
        server.put(f"bucket/{index}.parquet", out.getvalue())
        sizes += out.tell()

    def read(path):
        pyarrow.parquet.ParquetFile(fs.open(path), pre_buffer=False).read(["c"], use_threads=False)

    assert misses(fs, fs.ls("bucket"), read) <= 3
    assert fs.stats().bytes_fetched < sizes / 2


def test_expired_names_are_renewed_ahead_of_the_reader(server, fs, clock):
    put_all(server, "d/{word}", 40)
    paths = fs.ls("bucket/d")
    fs.cat(paths)
    clock.advance(6)
    server.reset_counters()
    misses(fs, paths)
    assert server.request_count <= 6


@pytest.mark.parametrize("fits", [True, False])
def test_a_shuffled_epoch_fetches_the_rest_if_it_fits(server, make_fs, fits):
    fs = make_fs(max_bytes=4 * MiB if fits else MiB)
    put_all(server, "d/{word}", 200)
    paths = random.Random(0).sample(fs.ls("bucket/d"), 200)
    misses(fs, paths[:15])
    assert len(names_read(server)) < 40
    misses(fs, paths[15:24])
    eventually(lambda: (len(names_read(server)) == 200) == fits)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("has_cache_dir", [False, True])
def test_a_forked_worker_fetches_the_rest_only_with_cache_dir(
    server, make_fs, tmp_path, has_cache_dir
):
    fs = make_fs(cache_dir=tmp_path / "cache" if has_cache_dir else None)
    put_all(server, "d/{word}", 200)
    paths = random.Random(0).sample(fs.ls("bucket/d"), 24)
    if (child := os.fork()) == 0:
        try:
            misses(fs, paths)
            eventually(lambda: not has_cache_dir or fs.stats().bytes_cached == 200 * len(SMALL))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert (len(names_read(server)) == 200) == has_cache_dir


@pytest.mark.parametrize("what", ["list", "bucket/d/*", "bucket/d", "bucket/d/", "bucket"])
@pytest.mark.options(metadata_ttl=5)
def test_prefetch_takes_many_objects(server, make_fs, what):
    fs, paths = make_fs(read_ahead=False), put_all(server, "d/{word}", 120)
    fs.prefetch([*paths, "bucket/missing"] if what == "list" else what, wait=True)
    assert operations(server).count("read") <= 121
    server.reset_counters()
    assert [fs.cat_file(path) for path in paths] == [SMALL] * 120
    assert server.request_count == 0


@pytest.mark.parametrize("what", [["bucket/aa", "bucket/ab"], "bucket/aa", "bucket/a*", "bucket"])
def test_prefetch_without_wait_never_blocks(server, fs, what):
    put_all(server, "{word}", 2)
    release = threading.Event()
    server.inject("call", times=None, hook=lambda _: release.wait(PATIENCE))
    fs.prefetch(what)
    assert fs.stats().bytes_fetched == 0
    release.set()
    eventually(lambda: fs.stats().bytes_cached >= len(SMALL))


@pytest.mark.options(metadata_ttl=5)
def test_a_plan_longer_than_the_budget_keeps_ahead_of_its_reader(server, make_fs):
    fs, data = make_fs(max_bytes=2 * MiB, read_ahead=False), random_bytes(100 * KiB)
    paths = random.Random(0).sample(put_all(server, "{word}", 60, data), 60) * 2
    fs.prefetch(paths, wait=True)
    assert 3 * len(data) < fs.stats().bytes_fetched <= MiB
    for path in paths:
        eventually(lambda: quiet(fs) and fs._versions.last_seen(fs._name(path)))  # noqa: B023
        assert fs.cat_file(path) == data
    assert settled(fs).bytes_fetched <= 120 * len(data)
    assert fs.stats().misses < 10


def test_prefetch_of_a_terabyte_costs_no_more_than_the_budget(make_fs):
    from gcsblockfs import ObjectVersion

    class Zeros:
        def stat(self, path):
            return ObjectVersion("1", 1 << 50)

        def fetch(self, path, generation, start, end):
            return bytes(end - start)

    fs = make_fs(fetcher=Zeros(), max_bytes=8 * MiB)
    fs.prefetch("bucket/huge", wait=True)
    assert fs.stats().bytes_fetched == 4 * MiB


def test_an_epoch_that_the_host_already_holds_is_not_loaded_whole(server, make_fs, tmp_path):
    paths = put_all(server, "d/{word}", 200)
    make_fs(cache_dir=tmp_path / "cache").cat(paths)
    fs = make_fs(cache_dir=tmp_path / "cache", max_bytes=8 * MiB)
    misses(fs, random.Random(0).sample(fs.ls("bucket/d"), 30))
    assert fs.stats().bytes_cached < 60 * len(SMALL)
