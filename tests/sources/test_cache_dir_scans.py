"""What `cache_dir` has in memory is read by the caller, and a scan of it is not kept twice."""

import errno
import os
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import PATIENCE, KiB, MiB, random_bytes
from reading_tools import PATH, eventually, settled

from gcsblockfs._sources.host.blocks import Blocks

BLOCK = 256 * KiB
DATA = random_bytes(MiB + 1) * 48
on_tmpfs = pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs Linux's tmpfs")


@pytest.fixture
def folder(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm" if not on_tmpfs.args[0] else tmp_path) as path:
        yield Path(path)


@pytest.fixture
def tiered(server, make_fs, folder):
    server.put(PATH, DATA)
    defaults = {"cache_dir": folder, "cache_dir_max_bytes": "2GiB"}
    return lambda **options: make_fs(**{**defaults, **options})


@pytest.fixture
def readers(monkeypatch):
    """The threads that have read a block from the folder."""
    threads, read = set(), Blocks.read

    def noting(*arguments, **options):
        if found := read(*arguments, **options):
            threads.add(threading.current_thread())
        return found

    monkeypatch.setattr(Blocks, "read", noting)
    return threads


def stored(fs, start=None, end=None):
    fs.cat_file(PATH, start, end)
    settled(fs)
    fs.flush_caches()
    return fs


def scan(fs, size=MiB):
    before = fs.stats()
    with fs.open(PATH) as file:
        assert b"".join(iter(lambda: file.read(size), b"")) == DATA
    return settled(fs) - before


@on_tmpfs
@pytest.mark.parametrize("size", [10_000, MiB])
def test_a_scan_of_stored_blocks_takes_no_other_thread(tiered, readers, size):
    spent = scan(stored(tiered()), size)
    assert (spent.cache_dir_bytes_read, spent.bytes_fetched) == (len(DATA), 0)
    assert (spent.misses, spent.bytes_read_ahead) == (len(DATA) // BLOCK + 1, 0)
    assert readers == {threading.current_thread()}


@on_tmpfs
def test_stored_objects_in_order_take_no_other_thread_and_are_then_in_memory(
    server, tiered, readers
):
    for index in range(20):
        server.put(f"bucket/set/{index:02}", DATA[index : index + 1000])
    (fs := tiered()).cat(fs.ls("bucket/set"))
    fs.flush_caches()
    for _ in range(2):
        for index, path in enumerate(fs.ls("bucket/set")):
            assert fs.open(path).read() == DATA[index : index + 1000]
    assert (settled(fs).cache_dir_hits, readers) == (20, {threading.current_thread()})


@on_tmpfs
def test_a_scan_that_runs_out_of_stored_blocks_reads_ahead_at_once(tiered):
    fs = tiered()
    stored(tiered(read_ahead=False), 0, 20 * MiB)
    with fs.open(PATH) as file:
        assert b"".join(file.read(MiB) for _ in range(21)) == DATA[: 21 * MiB]
        assert settled(fs).bytes_read_ahead_unused >= 16 * MiB


@pytest.mark.parametrize("outcome", [errno.EAGAIN, errno.EOPNOTSUPP, 4096])
def test_blocks_that_must_come_from_a_disk_are_read_ahead(
    tiered, readers, monkeypatch, caplog, outcome
):
    def read_without_waiting(*_):
        if outcome == 4096:
            return outcome
        raise OSError(outcome, os.strerror(outcome))

    fs = stored(tiered())
    monkeypatch.setattr("gcsblockfs._sources.host.shared._F_GET_SEALS", -1)
    monkeypatch.setattr(os, "preadv", read_without_waiting, raising=False)
    spent = scan(fs)
    assert (spent.cache_dir_bytes_read, spent.bytes_fetched) == (len(DATA), 0)
    assert spent.bytes_read_ahead > len(DATA) // 2
    assert threading.current_thread() not in readers
    assert not caplog.records


@on_tmpfs
def test_a_damaged_block_in_a_scan_costs_its_download(tiered, folder):
    fs = stored(tiered())
    whole = [each for each in sorted(folder.rglob("*.blk")) if each.stat().st_size > BLOCK]
    whole[0].write_bytes(bytes(BLOCK + 4))
    whole[1].write_bytes(b"short")
    assert scan(fs).bytes_fetched == 2 * BLOCK


@on_tmpfs
def test_a_scan_reuses_the_memory_of_blocks_that_the_folder_keeps(tiered):
    scan(fs := stored(tiered()))
    assert fs.stats().bytes_cached <= 26 * MiB
    assert scan(fs).bytes_fetched == 0


def test_a_scan_stays_in_memory_unless_the_folder_is_much_larger(tiered):
    scan(fs := tiered(cache_dir_max_bytes="150MiB", max_bytes=49 * MiB))
    assert fs.stats().bytes_cached == len(DATA)


@on_tmpfs
def test_blocks_too_large_for_each_caller_to_load_are_read_on_other_threads(tiered, readers):
    fs = stored(tiered(cache_block_size=8 * MiB))
    assert fs.cat_file(PATH, 5, 9) == DATA[5:9]
    assert readers and threading.current_thread() not in readers


@on_tmpfs
def test_callers_load_only_so_much_at_once(tiered, monkeypatch):
    fs, callers = stored(tiered(cache_block_size=4 * MiB, max_bytes=32 * MiB)), 12
    fs.info(PATH)
    release, loading, read = threading.Event(), [], Blocks.read_at_once

    def held_up(*arguments):
        loading.append(None)
        release.wait(PATIENCE)
        return read(*arguments)

    monkeypatch.setattr(Blocks, "read_at_once", held_up)
    with ThreadPoolExecutor(callers) as pool:
        reads = []
        for _ in range(callers):
            reads.append(pool.submit(fs.cat_file, PATH, 5, 9))
            eventually(lambda: len(loading) + sum(each.done() for each in reads) == len(reads))
        release.set()
    assert {each.result() for each in reads} == {DATA[5:9]}
    assert len(loading) == 5


@on_tmpfs
def test_an_interrupt_in_the_folder_does_not_spoil_the_next_scan(tiered, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    file = (fs := stored(tiered())).open(PATH)
    while file.tell() < 20 * MiB + 64 * KiB:
        file.read(64 * KiB)
    fs.flush_caches()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Blocks, "read_at_once", interrupted)
        file.read(64 * KiB)
    file.seek(0)
    assert b"".join(iter(lambda: file.read(64 * KiB), b"")) == DATA
