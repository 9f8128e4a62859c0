"""Reads that meet at an object whose version is not known yet."""

import asyncio
import threading

import pytest
from helpers import PATIENCE, MiB, in_threads, operations, random_bytes
from reading_tools import PATH, eventually
from scripts import run_script

from gcsblockfs._scheduler.policy import WIDTH


async def begun(fs):
    task = asyncio.ensure_future(fs._cat_file(PATH))
    await asyncio.sleep(0)
    return task


async def answered_but_held(server, fs):
    """A read whose reply the server has chosen, and sends at `clear_faults`."""
    server.inject("stall", operation="read", after=None)
    task = await begun(fs)
    eventually(lambda: server.requests and server.requests[0].status)
    return task


@pytest.mark.options(metadata_ttl=5)
def test_reads_of_the_same_bytes_share_the_first_request(server, fs):
    async def work():
        reads = await answered_but_held(server, fs), await begun(fs)
        server.clear_faults()
        return await asyncio.gather(*reads)

    server.put(PATH, b"old")
    assert asyncio.run(work()) == [b"old", b"old"]
    assert operations(server) == ["read"]


@pytest.mark.parametrize("was", ["young", "absent"])
def test_a_shared_answer_that_is_not_to_be_trusted_is_asked_for_again(server, fs, was):
    async def work():
        early = await answered_but_held(server, fs)
        server.put(PATH, b"new", age=0)
        late = await begun(fs)
        server.clear_faults()
        return await asyncio.gather(early, late, return_exceptions=True)

    if was == "young":
        server.put(PATH, b"old", age=0)
    early, late = asyncio.run(work())
    assert early == b"old" if was == "young" else isinstance(early, FileNotFoundError)
    assert late == b"new"


@pytest.mark.parametrize("why", ["own write", "expired"])
def test_a_read_does_not_wait_for_an_answer_that_is_out_of_date(server, fs, clock, why):
    async def work():
        early = await answered_but_held(server, fs)
        if why == "own write":
            fs.pipe_file(PATH, b"new")
        else:
            server.put(PATH, b"new")
            clock.advance(6)
        assert await asyncio.wait_for(fs._cat_file(PATH), PATIENCE) == b"new"
        assert not early.done()
        server.clear_faults()
        await early

    server.put(PATH, b"old")
    asyncio.run(work())
    assert fs.cat_file(PATH) == b"new"


def test_first_reads_of_different_parts_go_out_together(server, make_fs):
    server.put(PATH, data := random_bytes(8 * MiB))
    fs, starts = make_fs(read_ahead=False), range(0, len(data), MiB)
    together = threading.Barrier(len(starts), timeout=PATIENCE)
    server.inject("call", times=len(starts), hook=lambda _: together.wait())
    found = in_threads(lambda at: fs.cat_file(PATH, at, at + 9), starts)
    assert found == [data[at : at + 9] for at in starts]
    assert not together.broken
    assert operations(server) == ["read"] * len(starts)


@pytest.mark.parametrize("open_files", [256, 1024])
def test_ranges_of_50_files_stay_within_the_bound_on_connections(server, open_files):
    server.put_many("bucket", map(str, range(50)), random_bytes(8 * MiB))
    server.latency, seen = 0.2, []  # so that requests pile up if nothing bounds them
    server.inject("call", times=None, hook=lambda _: seen.append(server.open_connections))
    code = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, ({open_files}, {open_files}))
        fs, data = make_fs(), random_bytes(8 << 20)
        paths = [f"bucket/{{index // 8}}" for index in range(400)]
        starts = [index % 8 << 20 for index in range(400)]
        found = fs.cat_ranges(paths, starts, [at + 9 for at in starts], on_error="raise")
        assert found == [data[at : at + 9] for at in starts] and fs.stats().retries == 0
    """
    run_script(server, code)
    # The server may be slow to notice a connection that has been replaced.
    assert max(seen) <= 1.25 * min(WIDTH, open_files // 4)
