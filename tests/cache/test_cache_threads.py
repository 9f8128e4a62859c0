"""What the cache promises threads that meet in it."""

import random
import threading

import pytest
from cache_tools import Files, Gate, start, until
from helpers import PATIENCE, in_threads, random_bytes

from gcsblockfs import Code, RamFileBlockCache

DATA = random_bytes(1000)


def held_read(gate, waiters=0):
    """A cache with a fetch of block 0 held at `gate`, its read, and others that wait for it."""
    files = Files(a=DATA)
    files.hook = gate
    cache = RamFileBlockCache(16, 1024, 0, files)
    first = start(cache.read, "a", 0, 16)
    assert gate.reached.wait(PATIENCE)
    others = [start(cache.read, "a", 0, 16) for _ in range(waiters)]
    until(lambda: cache.stats().hits == waiters)
    return files, cache, first, others


def test_readers_of_one_block_share_one_fetch():
    files, _, first, others = held_read(gate := Gate(), waiters=4)
    gate.opened.set()
    assert {read.result(PATIENCE) for read in (first, *others)} == {DATA[:16]}
    assert len(files.calls) == 1


def test_every_waiter_gets_the_failure_and_the_next_read_tries_again():
    files, cache, first, others = held_read(gate := Gate(ConnectionError("down")), waiters=4)
    gate.opened.set()
    assert {read.exception(PATIENCE).code for read in (first, *others)} == {Code.UNAVAILABLE}
    assert len(files.calls) == 1
    assert cache.read("a", 0, 16) == DATA[:16]


def test_waiters_do_not_inherit_an_interrupt():
    files, _, first, others = held_read(gate := Gate(KeyboardInterrupt()), waiters=4)
    gate.opened.set()
    assert isinstance(first.exception(PATIENCE), KeyboardInterrupt)
    assert {read.result(PATIENCE) for read in others} == {DATA[:16]}
    assert len(files.calls) == 2


def test_interrupt_in_a_parallel_fetch_reaches_the_read_that_began_it():
    def fetch(name, offset, n):
        if offset:
            raise SystemExit
        return bytes(n)

    read = start(RamFileBlockCache(16, 64, 0, fetch).read, "a", 0, 32)
    assert isinstance(read.exception(PATIENCE), SystemExit)


def test_slow_fetch_holds_up_no_other_block():
    _, cache, first, _ = held_read(gate := Gate())
    assert start(cache.read, "a", 16, 40).result(PATIENCE) == DATA[16:56]
    assert not first.done()
    gate.opened.set()


def test_one_read_fetches_four_blocks_at_a_time():
    files, together = Files(a=DATA), threading.Barrier(4, timeout=PATIENCE)
    files.hook = lambda *_: together.wait()
    assert RamFileBlockCache(16, 1024, 0, files).read("a", 0, 64) == DATA[:64]


@pytest.mark.parametrize("drop", [RamFileBlockCache.flush, lambda cache: cache.remove_file("a")])
def test_fetch_that_finishes_after_a_drop_is_not_kept(drop):
    files, cache, first, _ = held_read(gate := Gate())
    files.contents["a"] = b"new" * 10
    drop(cache)
    assert cache.read("a", 0, 3) == b"new"
    gate.opened.set()
    assert first.result(PATIENCE) == DATA[:16]
    assert cache.read("a", 0, 3) == b"new"
    assert (cache.cache_size, cache.stats().bytes_in_flight, len(files.calls)) == (16, 0, 2)


def test_bytes_in_flight_count_against_the_budget():
    files, release = Files(a=DATA), threading.Event()
    cache = RamFileBlockCache(16, 32, 0, files)
    cache.read("a", 900, 20)
    files.calls.clear()
    files.hook = lambda *_: release.wait(PATIENCE)
    reads = [start(cache.read, "a", 16 * index, 16) for index in range(6)]
    until(lambda: len(files.calls) >= 2)
    assert (len(files.calls), cache.cache_size, cache.stats().bytes_in_flight) == (2, 0, 32)
    release.set()
    assert b"".join(read.result(PATIENCE) for read in reads) == DATA[:96]


def test_reads_racing_flush_and_remove_file_get_right_bytes_within_the_budget():
    files = Files(a=DATA, b=DATA[::-1])
    cache = RamFileBlockCache(16, 160, 0, files)

    def work(seed):
        rng = random.Random(seed)
        for _ in range(300):
            name, at, n = rng.choice("ab"), rng.randrange(800, 1000), rng.randrange(1, 80)
            assert cache.read(name, at, n) == files.contents[name][at : at + n]
            stats = cache.stats()
            assert 0 <= stats.bytes_cached <= 160 - stats.bytes_in_flight
            if seed < 2:
                cache.flush() if seed else cache.remove_file(name)

    in_threads(work, range(6))
    cache.flush()
    assert (cache.cache_size, cache.stats().bytes_in_flight) == (0, 0)
