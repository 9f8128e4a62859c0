"""What a loop does to one name is done ahead to the next, and nothing stale is served for it."""

import random

import pytest
from helpers import KiB, MiB, operations, random_bytes
from reading_tools import eventually

WORDS = sorted(random.Random(0).sample([a + b for a in "abcdefgh" for b in "stuvwxyz"], 30))


def idle(fs):
    eventually(lambda: fs._scheduler.is_idle)


def calls_that_asked(fs, server, items, call):
    """How many calls made a request of their own. Prefetches are held back meanwhile."""
    scheduler, count = fs._scheduler, 0
    add, held = scheduler.add_locked, []
    for item in items:
        idle(fs)
        scheduler.add_locked = lambda job: add(job) if job.is_demand else held.append(job)
        before = server.request_count
        call(item)
        count += server.request_count > before
        del scheduler.add_locked
        while held:
            scheduler.submit(held.pop(0))
    idle(fs)
    return count


@pytest.fixture
def runs(server):
    for word in WORDS:
        server.put_many("bucket", [f"runs/{word}/{n}" for n in ("a.json", "b.json")], word.encode())
        server.put(f"bucket/runs/{word}/weights.bin", bytes(MiB))
    return [f"bucket/runs/{word}" for word in WORDS]


@pytest.mark.parametrize("method", ["ls", "isdir"])
def test_the_next_folders_are_listed_ahead(server, fs, runs, method):
    expected = {each: getattr(fs, method)(each) for each in runs}
    fs.flush_caches(), fs.ls("bucket/runs"), (found := {})

    def call(folder):
        found[folder] = getattr(fs, method)(folder)

    assert calls_that_asked(fs, server, runs, call) <= 4
    assert found == expected


def test_a_folder_that_is_listed_again_or_is_being_written_is_asked_for(server, fs, runs):
    server.put(f"{runs[8]}/recent", b"", age=0)
    for folder in fs.ls("bucket/runs")[:7]:
        fs.ls(folder), idle(fs)
    server.put(f"{runs[6]}/new", b"")
    assert f"{runs[6]}/new" in fs.ls(runs[6])
    for folder in runs[9:14]:
        fs.ls(folder), idle(fs)
    server.put(f"{runs[8]}/new", b"")
    assert f"{runs[8]}/new" in fs.ls(runs[8])


def test_a_failed_listing_of_the_next_folder_fails_nobody(server, fs, runs):
    fs.ls("bucket/runs"), fs.ls(runs[0]), fs.ls(runs[1]), idle(fs)
    server.inject("status", operation="list", times=8)
    assert [len(fs.ls(folder)) for folder in runs[2:]] == [3] * 28


def test_the_same_names_in_the_next_folders_are_fetched_and_no_others(server, fs, runs):
    def read(folder):
        word = folder.rpartition("/")[2].encode()
        assert [fs.cat_file(f"{folder}/{name}") for name in ("b.json", "a.json")] == [word] * 2

    assert calls_that_asked(fs, server, fs.ls("bucket/runs"), read) <= 4
    assert server.bytes_sent < KiB


@pytest.mark.parametrize("order", [1, -1])
def test_lookups_under_one_folder_become_a_listing(server, fs, runs, order):
    paths = [f"{folder}/a.json" for folder in runs[::order]]
    assert [(fs.size(path), idle(fs))[0] for path in paths] == [2] * 30
    assert sorted(operations(server)) == ["list"] + ["stat"] * 4
    server.put(missing := f"{runs[3]}/c.json", b"new"), server.put(paths[-2], b"new")
    assert (fs.exists(missing), fs.size(paths[-2])) == (True, 3)


def test_pages_that_answer_nothing_become_rare(server, fs, runs):
    for number in range(128):
        assert not fs.isfile(f"bucket/runs/{random_bytes(4, number).hex()}x/a.json")
    idle(fs)
    assert operations(server).count("list") <= 5


def test_lookups_of_numbered_names_are_made_ahead_with_no_right_to_list(server, make_fs):
    server.put_many("bucket", names := [f"part-{number:03}" for number in range(30)], b"x")
    server.grant("reader", ["get"])
    fs = make_fs(token="reader")
    assert calls_that_asked(fs, server, [f"bucket/{name}" for name in names], fs.info) <= 3


@pytest.mark.parametrize("between", ["nothing", "a write"])
def test_a_loop_of_downloads_is_prefetched(server, fs, tmp_path, between):
    server.put_many("bucket", [f"in/{word}" for word in WORDS], data := random_bytes(300 * KiB))
    misses = 0
    for path in fs.ls("bucket/in"):
        before = fs.stats().misses
        fs.get_file(path, tmp_path / "file"), idle(fs)
        misses += fs.stats().misses > before
        assert (tmp_path / "file").read_bytes() == data
        if between == "a write":
            fs.pipe_file(f"{path}.out", b"")
    assert (misses, server.bytes_sent) == (2, 30 * len(data))


def test_a_download_is_one_request_and_a_large_one_is_few(server, fs, tmp_path):
    for name, size, most in [("small", 4 * MiB, 1), ("large", 40 * MiB, 3)]:
        server.put(f"bucket/{name}", data := random_bytes(size)), server.reset_counters()
        fs.get_file(f"bucket/{name}", tmp_path / name)
        assert (tmp_path / name).read_bytes() == data
        assert (server.request_count, server.bytes_sent) == (most, size)


def test_names_that_count_down_are_followed(server, fs):
    server.put_many("bucket", names := [f"c/{number}" for number in range(30)], b"x")
    assert calls_that_asked(fs, server, [f"bucket/{n}" for n in names[::-1]], fs.cat_file) <= 6


@pytest.mark.parametrize(("world_size", "most"), [("1", 16), ("8", 30)])
def test_shuffled_numbered_names_are_an_epoch_unless_there_are_ranks(
    server, fs, monkeypatch, world_size, most
):
    monkeypatch.setenv("WORLD_SIZE", world_size)
    server.put_many("bucket", names := [f"shard.{n:02}" for n in range(60)], bytes(10 * KiB))
    paths = [f"bucket/{name}" for name in random.Random(1).sample(names, 30)]
    asked = calls_that_asked(fs, server, paths, fs.cat_file)
    assert (asked <= most, asked > 20) == (True, world_size == "8")


@pytest.mark.parametrize("part", ["whole", "footer"])
def test_an_open_asks_for_what_the_last_files_of_its_type_needed(server, fs, part):
    for word in (words := WORDS[5::-2] + WORDS[20:21]):
        server.put(f"bucket/{word}.bin", random_bytes(MiB))
    for word in words:
        server.reset_counters()
        with fs.open(f"bucket/{word}.bin") as file:
            file.seek(0 if part == "whole" else MiB - 100)
            assert file.read() == random_bytes(MiB)[0 if part == "whole" else -100 :]
    assert server.request_count == 1


def test_files_that_are_read_in_turn_do_not_stop_each_other_s_read_ahead(server, fs):
    server.put_many("bucket", "abcd", bytes(4 * MiB))
    files = [fs.open(path) for path in random.Random(0).sample(fs.ls("bucket"), 4)]
    for file in files * 16:
        file.read(256 * KiB), idle(fs)
    assert fs.stats().misses <= 4 * 3


def test_a_walk_over_many_folders_takes_a_request_for_each_page(server, fs):
    server.page_size = 20
    server.put_many("bucket", [f"tree/{number:03}/file" for number in range(400)])
    assert len(list(fs.walk("bucket/tree"))) == 401
    assert server.request_count <= 2 * 400 // 20 + 2


def test_a_loop_that_writes_into_the_folders_that_it_lists_asks_for_each(server, fs, runs):
    for folder in fs.ls("bucket/runs")[:8]:
        fs.ls(folder), fs.pipe_file(f"{folder}/out", b""), idle(fs)
    server.put(theirs := f"{runs[8]}/theirs", b"")
    assert theirs in fs.ls(runs[8])


def test_a_folder_with_a_recent_object_ends_a_loop_s_trust(server, fs, runs):
    server.put(f"{runs[2]}/recent", b"", age=0)
    for folder in fs.ls("bucket/runs")[:8]:
        fs.ls(folder), idle(fs)
    server.put(theirs := f"{runs[8]}/theirs", b"")
    assert theirs in fs.ls(runs[8])


def test_a_listing_in_a_loop_is_no_older_than_a_search_before_it(server, fs, runs):
    for folder in fs.ls("bucket/runs")[:8]:
        fs.ls(folder), idle(fs)
    server.put(theirs := f"{runs[8]}/theirs", b"")
    assert (theirs in fs.find(runs[8]), theirs in fs.ls(runs[8])) == (True, True)


def test_the_names_that_began_a_run_of_lookups_are_asked_for_again(server, fs, runs):
    paths = [f"{folder}/a.json" for folder in runs]
    for path in paths[:8]:
        fs.size(path), idle(fs)
    server.delete(paths[0])
    assert not fs.exists(paths[0])


def test_a_consumer_that_deletes_what_it_finds_asks_for_each_name(server, fs, runs):
    paths = [f"{folder}/a.json" for folder in runs]
    for path in paths[:3]:
        fs.exists(path), fs.rm_file(path)
    fs.exists(paths[3]), idle(fs), server.delete(paths[4])
    assert not fs.exists(paths[4])


def test_a_loop_that_is_too_slow_to_use_listings_ahead_gets_none(server, fs, runs, clock):
    for folder in fs.ls("bucket/runs"):
        fs.ls(folder), idle(fs), clock.advance(1.1)
    assert server.request_count == 1 + 30


def test_sparse_lookups_soon_stop_being_listed(server, fs):
    server.page_size = 20
    names = sorted(random_bytes(6, seed).hex() + "x" for seed in range(1000))
    server.put_many("bucket", [f"d/{name}" for name in names])
    for name in names[::10]:
        fs.exists(f"bucket/d/{name}"), idle(fs)
    assert operations(server).count("list") <= 6
