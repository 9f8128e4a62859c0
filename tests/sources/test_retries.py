"""Faults that pass are retried, in one layer; those that last end in the right code."""

import gzip

import pytest
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from helpers import KiB, MiB, operations, raises_code, random_bytes
from zarr.storage import FsspecStore

from gcsblockfs import Code

DATA = random_bytes(MiB + 123)
PATH = "bucket/key"
CALLS = {
    "read": lambda fs: fs.cat_file(PATH) == DATA,
    "stat": lambda fs: fs.info(PATH)["size"] == len(DATA),
    "list": lambda fs: fs.find("bucket") == [PATH],
    "upload": lambda fs: fs.pipe_file("bucket/new", b"new") or True,
}


@pytest.fixture(autouse=True)
def generation(server):
    return str(server.put(PATH, DATA))


@pytest.mark.parametrize("operation", CALLS)
@pytest.mark.parametrize("fault", [408, 429, 500, 502, 503, 504, "reset", "cut", "lose_reply"])
def test_a_burst_costs_one_request_per_fault(server, fs, operation, fault):
    params = {"kind": "status", "status": fault} if isinstance(fault, int) else {"kind": fault}
    server.inject(operation=operation, times=3, **params, **{"after": 9} if fault == "cut" else {})
    assert CALLS[operation](fs)
    assert operations(server).count(operation) == 4
    assert fs.stats().retries == 3


@pytest.mark.parametrize("kind", ["cut", "stall"])
def test_a_broken_body_resumes_at_the_same_generation(server, make_fs, generation, kind):
    server.inject(kind, operation="read", after=600 * KiB)
    assert make_fs(timeout=1).cat_file(PATH) == DATA
    resumed = server.requests[1]
    assert resumed.query["generation"] == generation
    assert 0 < int(resumed.headers["range"][6:].partition("-")[0]) <= 600 * KiB


def test_a_slow_body_that_keeps_moving_is_not_a_stall(server, make_fs):
    server.inject("drip", pieces=30, seconds=0.05)
    assert make_fs(timeout=1, retry_deadline=0).cat_file(PATH, 0, 30_000) == DATA[:30_000]
    assert server.request_count == 1


@pytest.mark.parametrize("operation", CALLS)
def test_an_outage_ends_at_the_retry_deadline(server, make_fs, clock, operation):
    server.inject("status", operation=operation, times=None)
    fs = make_fs(retry_deadline=30)
    with raises_code(Code.UNAVAILABLE, match="503"):
        CALLS[operation](fs)
    assert clock.now == pytest.approx(30)
    assert operations(server).count(operation) == fs.stats().retries + 1


@pytest.mark.parametrize("operation", CALLS)
@pytest.mark.parametrize("after", [None, 5], ids=["headers", "body"])
def test_a_lasting_stall_is_a_timeout(server, make_fs, operation, after):
    server.inject("stall", operation=operation, times=None, after=after)
    with raises_code(Code.DEADLINE_EXCEEDED) as caught:
        CALLS[operation](make_fs(timeout=0.1, retry_deadline=0.01))
    assert isinstance(caught.value, TimeoutError)


@pytest.mark.parametrize("operation", CALLS)
def test_a_refusal_is_not_retried(server, fs, operation):
    server.inject("status", operation=operation, status=403, times=None)
    with pytest.raises(PermissionError):
        CALLS[operation](fs)
    assert operations(server).count(operation) == 1


def test_progress_renews_the_deadline(server, make_fs, clock):
    server.inject("cut", times=3, after=300 * KiB)
    server.inject("call", hook=lambda request: clock.advance(1000))
    assert make_fs(retry_deadline=5).cat_file(PATH) == DATA


def test_time_between_reads_does_not_count_against_the_deadline(server, fs, clock):
    text = random_bytes(2 * MiB)
    server.put(
        "bucket/z", gzip.compress(text, 1), contentEncoding="gzip", contentType="application/gzip"
    )
    with fs.open("bucket/z") as file:
        server.inject("cut", skip=1, after=256 * KiB)  # the inflated stream, after its first piece
        assert file.read(10) == text[:10]
        clock.advance(1000)
        assert file.read() == text[10:]
        assert fs.stats().retries == 1


def test_a_handle_works_after_a_failed_fetch(server, make_fs):
    with make_fs(read_ahead=False).open(PATH) as file:
        file.seek(600 * KiB)
        server.inject("status", times=None)
        with raises_code(Code.UNAVAILABLE):
            file.read(100)
        server.clear_faults()
        assert file.tell() == 600 * KiB
        assert file.read(100) == DATA[600 * KiB :][:100]


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.options(metadata_ttl=5)
def test_a_failed_prefetch_fails_no_read(server, fs, status):
    fs.info(PATH)
    server.inject("status", status=status, times=None)
    fs.prefetch(PATH, wait=True)
    assert server.faults_injected > 0
    assert fs.stats().retries == fs.stats().bytes_cached == 0
    server.clear_faults()
    assert fs.cat_file(PATH) == DATA


def test_a_scan_is_untouched_by_failures_beyond_where_it_stops(server, fs):
    data = random_bytes(16 * MiB)
    server.put(PATH, data)
    with fs.open(PATH) as file:
        fs.prefetch(PATH, [(0, 2 * MiB)], wait=True)
        server.inject("status", status=403, times=None)
        assert b"".join(file.read(64 * KiB) for _ in range(32)) == data[: 2 * MiB]
        with pytest.raises(PermissionError):
            file.read()


@pytest.mark.parametrize("fault", [{"kind": "status"}, {"kind": "reset"}])
def test_zarr_gets_an_error_in_an_outage_not_fill_values(server, make_fs, fault):
    fs = make_fs(retry_deadline=1)
    store = FsspecStore(AsyncFileSystemWrapper(fs, asynchronous=True), path="bucket/array")
    array = zarr.create_array(store, shape=(4,), chunks=(4,), dtype="i4", fill_value=-1)
    array[:] = 7
    server.inject(times=None, **fault)
    with raises_code(Code.UNAVAILABLE):
        array[:]
    server.clear_faults()
    assert list(array[:]) == [7] * 4


def test_a_second_copy_overtakes_a_stalled_request(server, make_fs):
    fs = make_fs(hedge=True, timeout=3600)
    server.put("bucket/first", b"sets the pace")
    fs.cat_file("bucket/first")
    server.inject("stall", after=None)
    assert fs.cat_file(PATH) == DATA
    assert (fs.stats().hedges, fs.stats().retries) == (1, 0)
