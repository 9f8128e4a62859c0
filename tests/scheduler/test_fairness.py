"""A bucket that fails or stalls holds up no other, and overload slows prefetches first."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import PATIENCE, MiB, in_threads, operations
from reading_tools import eventually
from scripts import run_script

from gcsblockfs import RamFileBlockCache
from gcsblockfs._catalog import metadata
from gcsblockfs._scheduler.admission import MOST_REQUESTS, Share

NAMES = [f"sick/n{number}x" for number in range(300)]


@pytest.mark.parametrize("trouble", ["503", "stall"])
@pytest.mark.parametrize("is_upload", [False, True])
def test_a_sick_bucket_holds_up_no_other(make_fs, server, clock, trouble, is_upload):
    async def main():
        calls = (fs._pipe_file(name, b"x") if is_upload else fs._cat_file(name) for name in NAMES)
        sick = asyncio.gather(*calls)
        await asyncio.to_thread(eventually, lambda: server.faults_injected >= 128)
        async with asyncio.timeout(PATIENCE / 2):
            await fs._pipe_file("bucket/healthy", b"data")
            assert await fs._cat_file("bucket/healthy") == b"data"
        server.clear_faults(), is_over.set()
        await sick

    is_over = threading.Event()
    clock.sleep = lambda _: is_over.wait(PATIENCE)
    fs = make_fs()
    for name in NAMES:
        server.put(name, b"x")
        fault = {"kind": "stall", "after": None} if trouble == "stall" else {"kind": "status"}
        server.inject(**fault, name=name.partition("/")[2])
    asyncio.run(main())


def test_a_window_shrinks_with_refusals_and_grows_back():
    share = Share()
    for _ in range(100):
        share.note_reply(429)
    assert share.window() < 16
    for _ in range(400):
        share.note_reply(200)
    assert share.window() == MOST_REQUESTS


def test_a_throttled_prefetch_is_dropped_and_never_retried(fs, server):
    server.put_many("bucket", names := [f"d/{number}" for number in range(2000)], b"x")
    server.inject("status", status=429, times=None)
    fs.prefetch([f"bucket/{name}" for name in names], wait=True)
    fs.prefetch("bucket/d/0")
    assert (server.request_count < 500, fs.stats().retries) == (True, 0)


def test_many_prefetch_calls_take_few_threads(fs, server):
    server.inject("stall", after=None, times=None)
    for number in range(1000):
        fs.prefetch(f"bucket/{number}")
    assert sum(thread.name == "gcsblockfs" for thread in threading.enumerate()) < 400
    server.clear_faults()


def test_a_large_gather_leaves_the_loop_its_turns(make_fs, server):
    async def main():
        reads, counts = [asyncio.create_task(fs._cat_file("bucket/x")) for _ in range(2000)], [0]
        while counts[-1] < len(reads):
            await asyncio.sleep(0)
            counts.append(sum(read.done() for read in reads))
        return max(after - before for before, after in zip(counts, counts[1:], strict=False))  # noqa: RUF007

    server.put("bucket/x", b"x")
    (fs := make_fs(immutable="bucket")).cat_file("bucket/x")
    assert asyncio.run(main()) <= 256


def test_gathered_uploads_fit_a_low_limit_on_open_files(server, tmp_path):
    (tmp_path / "f").write_bytes(b"x")
    server.latency = 0.02
    run_script(
        server,
        f"""
        import asyncio, resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        async def main(fs):
            await asyncio.gather(*(fs._put_file({str(tmp_path / "f")!r}, f"bucket/{{n}}") for n in
            range(400)))
        asyncio.run(main(make_fs()))
        """,
    )
    assert len(server.names("bucket")) == 400


def test_a_slow_listing_stays_shared_and_outlasts_the_timeout(make_fs, server, monkeypatch):
    monkeypatch.setattr(metadata, "_PATIENCE_SECONDS", 0.7)
    server.put("bucket/d/x", b"x")
    server.inject("delay", operation="list", seconds=1.5)
    fs = make_fs(metadata_ttl=60, timeout=1)
    assert in_threads(fs.ls, ["bucket/d"] * 8) == [["bucket/d/x"]] * 8
    assert operations(server) == ["list"]


def test_a_silent_first_address_is_passed_over(make_fs, server, monkeypatch):
    server.put("bucket/x", b"x")
    port = int(server.url.rpartition(":")[2])
    # Once its backlog is full, a listener that never accepts answers nobody.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        found = [(socket.AF_INET, 0, 0, "", at) for at in (full.getsockname(), ("127.0.0.1", port))]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: list(found))
        with ThreadPoolExecutor() as pool:
            assert pool.submit(make_fs(timeout=PATIENCE).cat_file, "bucket/x").result(5) == b"x"


def test_a_fetcher_may_read_through_its_own_cache():
    def fetch(name, offset, n):
        return cache.read("archive", offset + 1, n) if name == "member" else bytes(n)

    cache = RamFileBlockCache(MiB, 8 * MiB, 0, fetch)
    assert (
        in_threads(lambda at: len(cache.read("member", at, 8 * MiB)), [0, 16 * MiB])
        == [8 * MiB] * 2
    )


def test_a_read_does_not_wait_for_a_strangers_stalled_fetch():
    def fetch(name, offset, n):
        if name == "stalled":
            has_begun.set(), is_over.wait(PATIENCE)
        return bytes(n)

    has_begun, is_over = threading.Event(), threading.Event()
    cache = RamFileBlockCache(4, 4, 0, fetch)
    with ThreadPoolExecutor() as pool:
        pool.submit(cache.read, "stalled", 0, 4), has_begun.wait(PATIENCE)
        try:
            assert pool.submit(cache.read, "other", 0, 4).result(PATIENCE / 2) == bytes(4)
        finally:
            is_over.set()
