"""`fs.trace`, and the advice that ends `print(fs.stats())`."""

import io
import json
import time

import pytest
from helpers import KiB, MiB, random_bytes
from reading_tools import PATH, eventually, settled
from scripts import run_script

from gcsblockfs._base.trace import Tracer

DATA = random_bytes(MiB) * 12


def events(path, category):
    found = json.loads(path.read_text())["traceEvents"]
    return [event for event in found if event["cat"] == category and "args" in event]


def test_trace_tells_why_each_request_was_made_and_whether_it_paid(server, fs, tmp_path):
    server.put(PATH, DATA)
    server.inject("status", operation="read")
    with fs.trace(trace := tmp_path / "trace.json"), fs.open(PATH) as file:
        for _ in range(6):
            file.read(256 * KiB), settled(fs)
        settled(fs)
        eventually(lambda: fs._scheduler.is_idle)
    requests, fetches = events(trace, "request"), events(trace, "fetch")
    assert len(requests) == server.request_count
    assert all("object" in event["name"] and event["dur"] >= 0 for event in requests + fetches)
    assert {event["args"]["reason"] for event in requests} == {"demand", "retry", "sequential"}
    assert {event["args"].get("used") for event in fetches} == {None, True, False}
    assert events(trace, "wait")[0]["name"] == PATH


def test_trace_shows_a_second_copy(server, make_fs, tmp_path):
    server.put("bucket/a", b"x"), server.put("bucket/b", b"x")
    fs = make_fs(hedge=True)
    fs.cat_file("bucket/a")
    server.inject("stall", operation="read", after=None)
    with fs.trace(trace := tmp_path / "trace.json"):
        fs.cat_file("bucket/b")
    assert "second copy" in [event["args"]["reason"] for event in events(trace, "request")]


def test_trace_is_written_after_an_error_and_holds_no_upload_secret(server, fs, tmp_path):
    with pytest.raises(FileNotFoundError), fs.trace(trace := tmp_path / "trace.json"):
        with fs.open("bucket/new", "wb", block_size=MiB) as file:
            file.write(DATA)
        fs.cat_file(PATH)
    assert len(events(trace, "request")) > 2
    assert "upload_id" not in trace.read_text()


def test_trace_to_a_bad_path_fails_before_the_work(fs, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"), fs.trace(tmp_path / "nowhere" / "t"):
        pytest.fail("the block ran")


def test_trace_keeps_the_latest_events_and_counts_the_rest():
    tracer = Tracer(most_events=3)
    for number in range(10):
        tracer.add("request", str(number), time.perf_counter(), {})
    tracer.write(out := io.StringIO())
    written = json.loads(out.getvalue())
    assert [event["name"] for event in written["traceEvents"]] == ["7", "8", "9"]
    assert written["droppedEvents"] == 7


def last_line(fs):
    return str(settled(fs)).splitlines()[-1]


def two_epochs(server, fs, count, between=lambda: None):
    paths = [f"bucket/{chr(0x4E00 + index)}" for index in range(count)]
    for path in paths:
        server.put(path, DATA[: 64 * KiB])
    for _ in range(2):
        for path in paths:
            fs.cat_file(path)
        between()


@pytest.mark.parametrize(("count", "avoidable"), [(16, 0), (24, 24), (40, 0)])
@pytest.mark.options(metadata_ttl=5)
def test_more_memory_is_advised_where_twice_as_much_would_do(server, make_fs, count, avoidable):
    two_epochs(server, fs := make_fs(max_bytes=MiB), count)
    assert fs.stats().avoidable_misses == avoidable
    assert ("max_bytes of 2.0 MiB" in last_line(fs)) == bool(avoidable)
    assert ("max_bytes" in last_line(fs)) == (count > 16)


@pytest.mark.options(metadata_ttl=5)
def test_the_advice_for_a_far_larger_working_set_gives_its_size(server, make_fs):
    two_epochs(server, fs := make_fs(max_bytes=MiB), 64)
    assert "max_bytes of about 4.0 MiB, or a cache_dir" in last_line(fs)


def test_replay_is_advised_for_small_reads_that_wait_in_turn(server, make_fs):
    two_epochs(server, fs := make_fs(metadata_ttl=5, read_ahead=False), 40)
    assert "40 small reads" in last_line(fs) and "replay" in last_line(fs)


def test_immutable_is_advised_for_the_folder_whose_objects_reads_wait_to_confirm(server, make_fs):
    fs, paths = make_fs(), ["bucket/job/data/a/x", "bucket/job/data/b/y"] * 20
    for path in [*paths, "bucket/job/last.pt"]:
        server.put(path, b"data")
    for path in [*paths, "bucket/job/last.pt", "bucket/job/last.pt"]:
        fs.cat_file(path)
    assert "immutable='bucket/job/data/'" in last_line(fs)
    before = fs.stats()
    fs.cat_file("bucket/job/last.pt")
    assert "immutable" not in str(fs.stats() - before)


def test_thrift_is_advised_where_guesses_go_unread(server, fs):
    for name in "abc":
        server.put(f"bucket/{name}", DATA)
        file = fs.open(f"bucket/{name}")
        file.read(256 * KiB), file.read(256 * KiB), settled(fs)
    assert "thrifty" in last_line(fs)


def test_cache_dir_is_advised_to_a_worker_that_has_none(server, tmp_path):
    server.put(PATH, DATA + DATA[: 5 * MiB])
    code = f"""
        import multiprocessing

        def work(**options):
            (fs := make_fs(**options)).cat_file("{PATH}")
            print("advice     cache_dir" in str(fs.stats()), flush=True)

        for options in ({{}}, dict(cache_dir="{tmp_path}/cache")):
            worker = multiprocessing.get_context("fork").Process(target=work, kwargs=options)
            worker.start(), worker.join()
        work()
    """
    assert run_script(server, code).split() == [b"True", b"False", b"False"]
