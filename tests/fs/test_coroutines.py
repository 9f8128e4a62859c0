"""fsspec's async interface."""

import asyncio
import gzip
import inspect
import threading

import fsspec
import pytest
from fsspec.asyn import AsyncFileSystem, sync
from fsspec.callbacks import Callback
from fsspec.implementations.dirfs import DirFileSystem
from helpers import PATIENCE, MiB, operations, random_bytes
from reading_tools import PATH, eventually, settled

from gcsblockfs import GCSBlockFileSystem

DATA = random_bytes(3 * MiB)


def test_every_coroutine_of_fsspec_is_our_own():
    inherited = {
        name
        for name, method in vars(AsyncFileSystem).items()
        if inspect.iscoroutinefunction(method) and getattr(GCSBlockFileSystem, name) is method
    }
    assert inherited == {"_process_limits"}


@pytest.mark.parametrize("asynchronous", [None, True])
def test_coroutines_and_blocking_calls_work_on_any_loop(server, make_fs, asynchronous):
    fs = make_fs(asynchronous=asynchronous)

    async def work():
        await fs._pipe({"bucket/d/a": b"one", "bucket/d/e/b": b"two"})
        assert await fs._cat_file("bucket/d/a", 1) == fs.cat_file("bucket/d/a", 1) == b"ne"
        assert await fs._cat("bucket/d/*") == {"bucket/d/a": b"one"}
        good, bad = await fs._cat_ranges(["bucket/d/a", "bucket/none"], 0, 2)
        assert (good, type(bad).__mro__.count(FileNotFoundError)) == (b"on", 1)
        assert [files async for _, _, files in fs._walk("bucket/d")] == [["a"], ["b"]]
        assert (await fs._info("bucket/d/a"))["size"] == 3
        await fs._rm("bucket/d", recursive=True)
        assert await fs._find("bucket") == []

    asyncio.run(work())
    asyncio.run(work())
    if not asynchronous:
        assert sync(fs.loop, fs._exists, "bucket")


@pytest.mark.options(metadata_ttl=5)
def test_waiting_calls_hold_no_thread(server, fs):
    server.put(PATH, DATA)
    fs.info(PATH)
    release = threading.Event()
    server.inject("call", operation="read", hook=lambda _: release.wait(PATIENCE))

    async def work():
        before = threading.active_count()
        reads = [asyncio.ensure_future(fs._cat_file(PATH, at, at + 9)) for at in range(500)]
        await asyncio.sleep(0)
        assert threading.active_count() <= before + 8
        release.set()
        assert await asyncio.gather(*reads) == [DATA[at : at + 9] for at in range(500)]

    asyncio.run(work())


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.options(metadata_ttl=5)
def test_cancelling_drops_the_request_unless_another_task_waits(server, make_fs, is_shared):
    server.put(PATH, DATA)
    fs, release = make_fs(read_ahead=False), threading.Event()
    fs.info(PATH)
    server.inject("call", operation="read", hook=lambda _: release.wait(PATIENCE))

    async def work():
        reads = [asyncio.ensure_future(fs._cat_file(PATH, MiB, 2 * MiB)) for _ in range(2)]
        await asyncio.sleep(0)
        eventually(lambda: fs.stats().requests == 2)
        for read in reads[is_shared:]:
            read.cancel()
        await asyncio.wait(reads[is_shared:])
        release.set()
        return is_shared and await reads[0]

    assert asyncio.run(work()) == (is_shared and DATA[MiB : 2 * MiB])
    assert settled(fs).bytes_cached == is_shared * MiB
    assert operations(server) == ["stat", "read"]


@pytest.mark.parametrize("is_encoded", [False, True])
def test_open_async_reads(server, fs, is_encoded):
    server.put(
        PATH,
        *([gzip.compress(DATA, 1)] if is_encoded else [DATA]),
        **({"contentEncoding": "gzip"} if is_encoded else {}),
    )

    async def work():
        async with await fs.open_async(PATH) as file:
            assert (await file.read(5), file.tell()) == (DATA[:5], 5)
            file.seek(-MiB, 2)
            assert await file.read() == DATA[-MiB:]
        assert file.closed

    asyncio.run(work())


def test_open_async_stores_all_or_nothing(fs):
    async def write(data, error=None):
        async with await fs.open_async(PATH, "wb") as file:
            await file.write(data)
            if error:
                raise error

    asyncio.run(write(b"whole"))
    with pytest.raises(RuntimeError):
        asyncio.run(write(b"half", RuntimeError))
    assert fs.cat_file(PATH) == b"whole"


def test_threads_that_started_in_a_failed_transaction_lose_no_write_of_others(fs, server):
    def write():
        fs.pipe_file("bucket/a", b"x"), fs.pipe({"bucket/b": b"x", "bucket/c": b"x"})
        asyncio.run(fs._pipe_file("bucket/d", b"x"))

    with pytest.raises(KeyError), fs.transaction:
        asyncio.run(fs._pipe_file("bucket/awaited", b"x"))
        fs.pipe({"bucket/held": b"x", "bucket/held too": b"x"})
        (other := threading.Thread(target=write)).start()
        other.join()
        raise KeyError
    assert server.names("bucket") == ["a", "b", "c", "d"]


def test_a_transaction_holds_its_own_threads_coroutines(fs):
    with fs.transaction:
        asyncio.run(fs._pipe_file("bucket/held", b"x"))
        (other := threading.Thread(target=fs.pipe_file, args=("bucket/free", b"x"))).start()
        other.join()
        assert fs.ls("bucket") == ["bucket/free"]
    assert fs.exists("bucket/held")


@pytest.mark.parametrize("ours", [None, False, True])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_wrappers_take_us_in_either_mode(server, make_fs, ours, asynchronous):
    fs = make_fs(asynchronous=ours)
    assert fs.asynchronous == bool(ours)
    server.put(PATH, b"0123")
    references = fsspec.filesystem(
        "reference", fo={"a": [f"gcsblock://{PATH}", 1, 2]}, fs=fs, asynchronous=asynchronous
    )
    assert asyncio.run(references._cat_file("a")) == b"12"
    folder = DirFileSystem("bucket", fs, asynchronous=asynchronous)
    assert asyncio.run(folder._cat_file("object")) == b"0123"


def test_a_subclass_that_replaces_cat_file_is_obeyed(server):
    class Upper(GCSBlockFileSystem):
        def cat_file(self, path, *args, **kwargs):
            return super().cat_file(path, *args, **kwargs).upper()

    server.put(PATH, b"abc")
    fs = Upper(**server.storage_options, skip_instance_cache=True)
    assert asyncio.run(fs._cat_file(PATH)) == fs.cat([PATH])[PATH] == b"ABC"


def test_cat_reports_each_object_to_its_callback(server, fs):
    server.put("bucket/a", b"1"), server.put("bucket/b", b"2")
    fs.cat("bucket/*", callback=(progress := Callback()))
    assert (progress.size, progress.value) == (2, 2)
