"""After a cancellation no attempt starts, and nothing half done is stored."""

import asyncio
import gc
import threading

import pytest
from helpers import PATIENCE, MiB, operations, raises_code
from reading_tools import eventually
from scripts import run_script

from gcsblockfs import Code
from gcsblockfs._scheduler.scheduler import background

PATH = "bucket/o"


@pytest.fixture(autouse=True)
def old_object(server):
    server.put(PATH, b"old")


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.001)


async def cancelled_once(condition, call):
    task = asyncio.ensure_future(call)
    await until(condition)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


CALLS = {
    "pipe_file": lambda fs: fs._pipe_file(PATH, b"late"),
    "pipe": lambda fs: fs._pipe({PATH: b"late", "bucket/p": b"late"}),
    "rm": lambda fs: fs._rm_file(PATH),
    "copy": lambda fs: fs._cp_file(PATH, "bucket/p"),
    "ls": lambda fs: fs._ls("bucket"),
    "cat_file": lambda fs: fs._cat_file(PATH),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_call_that_is_cancelled_during_a_backoff_is_not_tried_again(make_fs, server, clock, call):
    is_cancelled, sleepers = threading.Event(), []
    clock.sleep = lambda _: (sleepers.append(1), is_cancelled.wait(PATIENCE))
    fs, count = make_fs(), 2 if call == "pipe" else 1
    server.inject("status", status=503, times=count)
    asyncio.run(cancelled_once(lambda: len(sleepers) == count, CALLS[call](fs)))
    is_cancelled.set()
    eventually(lambda: background.is_idle and fs._scheduler.is_idle)
    assert (server.request_count, server.names("bucket"), server.get(PATH)) == (
        count,
        ["o"],
        b"old",
    )


def test_an_interrupt_stops_the_retries_of_other_threads(server):
    server.inject("status", status=503, times=None)
    run_script(
        server,
        """
        fs, sent = make_fs(), lambda: fs.stats().requests
        signal.signal(2, signal.default_int_handler)
        interrupt = lambda: (until(lambda: sent() >= 4), signal.raise_signal(2))
        threading.Thread(target=interrupt).start()
        try:
            fs.pipe({f"bucket/{number}": b"late" for number in range(4)})
        except KeyboardInterrupt:
            until(lambda: threading.active_count() == 1)  # they would go on for two minutes
        """,
    )


def test_a_cancelled_upload_sends_no_further_chunk(fs, server):
    async def save():
        async with await fs.open_async(PATH, "wb", block_size=MiB) as file:
            for _ in range(8):
                await file.write(bytes(MiB))

    server.inject("stall", operation="upload_chunk", after=None)
    asyncio.run(cancelled_once(lambda: server.faults_injected, save()))
    server.clear_faults()
    eventually(lambda: background.is_idle and not server.open_uploads)
    assert (operations(server).count("upload_chunk"), server.get(PATH)) == (1, b"old")


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("turns", range(12))
def test_a_save_that_is_cancelled_at_any_point_stores_all_or_nothing(fs, server, turns):
    async def save(path):
        async with await fs.open_async(path, "wb") as file:
            await file.write(b"first,")
            await file.write(b"second")

    async def main():
        tasks = [asyncio.create_task(save(path)) for path in (PATH, "bucket/new")]
        for _ in range(turns):
            await asyncio.sleep(0.0001)
        while not all(task.done() for task in tasks):
            [task.cancel() for task in tasks], await asyncio.sleep(0)

    asyncio.run(main())
    eventually(lambda: background.is_idle), gc.collect()
    assert {server.get(f"bucket/{name}") for name in server.names("bucket")} <= {
        b"old",
        b"first,second",
    }


def test_the_programs_end_stores_no_half_of_a_suspended_task(server):
    run_script(
        server,
        """
        import asyncio
        async def save(is_written):
            async with await make_fs().open_async("bucket/o", "wb") as file:
                is_written.set_result(await file.write(b"half"))
                await asyncio.sleep(60)
        loop = asyncio.new_event_loop()
        task = loop.create_task(save(is_written := loop.create_future()))
        loop.run_until_complete(is_written)
        """,
    )
    assert server.get(PATH) == b"old"


def test_a_transaction_holds_the_writes_of_its_own_context(fs, server):
    async def main():
        async def stranger():
            await has_begun.wait()
            await fs._pipe_file("bucket/stranger", b"x")

        has_begun = asyncio.Event()
        other = asyncio.create_task(stranger())
        with fs.transaction:
            has_begun.set()
            await asyncio.gather(other, fs._pipe_file("bucket/child", b"x"))
            assert server.names("bucket") == ["o", "stranger"]

    asyncio.run(main())
    assert server.names("bucket") == ["child", "o", "stranger"]


@pytest.mark.parametrize("fails", [False, True])
def test_a_write_that_outlives_its_transaction_shares_its_fate(fs, server, fails):
    async def main():
        (transaction := fs.transaction).start()
        late = asyncio.create_task(fs._pipe_file("bucket/late", bytes(MiB)))
        await until(lambda: server.faults_injected)
        transaction.complete(commit=not fails)
        server.clear_faults()
        await late

    server.inject("delay", operation="start_upload", seconds=PATIENCE)
    if fails:
        with raises_code(Code.ABORTED, "transaction"):
            asyncio.run(main())
    else:
        asyncio.run(main())
    assert ("late" in server.names("bucket"), server.open_uploads) == (not fails, 0)


def test_an_async_file_has_awaitable_lines(fs, server):
    async def main():
        await (await fs._set_session()).close()
        async with await fs.open_async(PATH) as file:
            return [await file.readline(2), await file.readline(), *[line async for line in file]]

    server.put(PATH, b"".join(lines := [b"on", b"e\n", b"x" * 200_000 + b"\n", b"\n", b"last"]))
    assert asyncio.run(main()) == lines


def test_a_transactions_end_stores_no_half_of_a_task(fs, server):
    async def save(is_half_done, may_go_on):
        async with await fs.open_async(PATH, "wb") as file:
            is_half_done.set_result(await file.write(b"first,"))
            await may_go_on
            await file.write(b"second")

    async def main():
        is_half_done, may_go_on = asyncio.Future(), asyncio.Future()
        with fs.transaction:
            task = asyncio.create_task(save(is_half_done, may_go_on))
            await is_half_done
        assert server.get(PATH) == b"old"
        may_go_on.set_result(None), await task

    asyncio.run(main())
    assert server.get(PATH) == b"first,second"


def test_transactions_nest_and_may_be_ended_by_hand(fs, server):
    with pytest.raises(KeyError), fs.transaction:
        fs.pipe("bucket/outer", b"x")
        with fs.transaction:
            fs.pipe("bucket/inner", b"x"), fs.end_transaction()
        raise KeyError
    with fs.open("bucket/held", "wb", autocommit=False) as file:
        file.write(b"x")
    assert server.names("bucket") == ["inner", "o"]
    fs.transaction.complete()
    assert server.names("bucket") == ["held", "inner", "o"]
