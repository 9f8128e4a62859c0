"""A signal handler or a finaliser may run between any two lines of a read."""

import linecache
import os
import random
import sys
import threading

import pytest
from helpers import Clock, KiB, MiB, in_threads, random_bytes
from reading_tools import MemoryFetcher, eventually, memory_fs
from scripts import run_script

from gcsblockfs import RamFileBlockCache
from gcsblockfs._base import locks
from gcsblockfs._cache.blocks import OPENED
from gcsblockfs._fs.caches import Cache

DATA = random_bytes(MiB)
BLOCK = 64 * KiB
OURS = ("_cache", "_scheduler", "_objects", "_prefetch", "_read", "waiting.py", "cachetools")


def at_each_line(work, handler):
    """Run `work` again and again, each time with `handler` called at another of its lines."""
    done, is_armed = set(), False

    def trace(frame, event, _):
        nonlocal is_armed
        if not is_armed or not any(part in frame.f_code.co_filename for part in OURS):
            return None
        if event == "line" and (line := (frame.f_code, frame.f_lineno)) not in done:
            done.add(line)
            is_armed = False
            handler(frame)
        return trace

    while not is_armed:
        is_armed = True
        sys.settrace(trace)
        try:
            outcome = work()
        finally:
            sys.settrace(None)
        yield outcome


def reads(fs):
    fs.flush_caches()
    with fs.open("bucket/1") as file:
        found = [file.read(BLOCK) for _ in range(2)]
    return b"".join(found) == DATA[: 2 * BLOCK]


def small_fs():
    return memory_fs(MemoryFetcher(DATA), max_bytes=8 * BLOCK + 1, cache_block_size=BLOCK)


def test_a_handler_can_read_whatever_the_interrupted_read_was_doing():
    fs, found = small_fs(), []

    def handler(frame):
        found.append(fs.cat_file("bucket/1", 9, BLOCK + 9) == DATA[9 : BLOCK + 9])
        fs.stats()

    assert all(at_each_line(lambda: reads(fs), handler))
    assert len(found) > 500
    assert all(found)


def test_a_handler_can_use_the_bare_cache_while_it_fetches():
    cache, found = RamFileBlockCache(16, 64, 0, lambda _, at, n: DATA[at : at + n]), []

    def work():
        cache.flush()
        return cache.read("a", 3, 10) == DATA[3:13]

    assert all(at_each_line(work, lambda _: found.append(cache.read("a", 5, 20))))
    assert set(found) == {DATA[5:25]}


def is_with_statement(frame):
    """The interpreter takes no signal between the end of a `with` block and its exit."""
    return linecache.getline(frame.f_code.co_filename, frame.f_lineno).lstrip().startswith("with ")


def test_an_exception_at_any_line_arrives_as_itself_and_leaves_the_cache_sound():
    fs, raised = small_fs(), []

    def handler(frame):
        if not is_with_statement(frame) and frame.f_code.co_name != "__exit__":
            raised.append(TimeoutError())
            raise raised[-1]

    def work():
        try:
            return reads(fs)
        except TimeoutError as error:
            return error is raised[-1]

    for is_right in at_each_line(work, handler):
        assert is_right
        assert fs.cat_file("bucket/1", 0, 4 * BLOCK) == DATA[: 4 * BLOCK]
        eventually(lambda: fs.stats().bytes_in_flight == 0)
        assert fs.stats().bytes_cached <= 8 * BLOCK
    assert len(raised) > 500


def keep_a_block(cache, name):
    with locks.global_lock, cache.store:
        (block,) = cache.store.reserve_locked(name, (0, 16), OPENED)
    cache.store.settle(block, DATA[:16])


def keep_a_template(cache, name):
    with locks.global_lock, cache.predictors:
        cache.predictors.numbered[name] = None


def new_cache():
    return Cache(16, 32, Clock())


def is_sound(cache):
    """Whether it can turn over all that it holds, and then holds all that it may."""
    for name in map(str, range(70)):
        keep_a_block(cache, name), keep_a_template(cache, name)
    stats, kept = cache.store.stats(), cache.predictors.numbered
    blocks = stats.bytes_cached, stats.bytes_in_flight, sum(map(cache.store.holds, "abc"))
    return blocks == (32, 0, 0) and len(kept) == kept.currsize == kept.maxsize


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("keep", "inside"), [(keep_a_block, "table.py"), (keep_a_template, "cachetools")]
)
@pytest.mark.parametrize("cut_by", ["exception", "fork"])
def test_bookkeeping_that_is_cut_short_at_any_line_is_repaired(keep, inside, cut_by):
    caches, verdicts = [new_cache()], []

    def handler(frame):
        if not locks.global_lock._is_owned() or inside not in frame.f_code.co_filename:
            return
        if cut_by == "exception":
            raise TimeoutError
        if (child := os.fork()) == 0:
            try:
                os._exit(not is_sound(caches[-1]))
            finally:
                os._exit(1)
        verdicts.append(os.waitpid(child, 0)[1] == 0)

    def work():
        try:
            for name in "abc":
                keep(caches[-1], name)
        except TimeoutError:
            verdicts.append(is_sound(caches[-1]))

    for _ in at_each_line(work, handler):
        caches.append(new_cache())
    assert len(verdicts) > 10
    assert all(verdicts)


def test_a_handlers_write_is_seen_after_it_interrupted_the_cache(server, fs):
    server.put("bucket/a", b"old")
    fs.cat_file("bucket/a")
    with locks.global_lock:  # as if the signal had come in the middle of bookkeeping
        fs.pipe_file("bucket/a", b"new")
        assert fs.cat_file("bucket/a") == fs.open("bucket/a").read() == b"new"
    assert fs.cat_file("bucket/a") == b"new"
    assert fs.stats().bytes_cached == 3


def test_a_handler_that_interrupted_the_bookkeeping_changes_none_of_it(server, fs):
    server.put("bucket/1", DATA * 4)
    file = fs.open("bucket/1")
    for _ in range(9):
        file.read(BLOCK)
    eventually(lambda: fs.stats().bytes_in_flight == 0)
    changes = []

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_name in ("__enter__", "forget"):
            changes.append(type(frame.f_locals.get("self")).__name__)

    with locks.global_lock:
        sys.setprofile(note)
        try:
            for _ in range(1100):  # enough hits for a tally
                file.seek(0), file.read(1)
            assert fs.open("bucket/1").read() == fs.cat_file("bucket/1") == DATA * 4
            assert fs.cat_ranges(["bucket/1"] * 2, [0, 9], [1, 10]) == [DATA[:1], DATA[9:10]]
            fs.stats(), file.close(), fs.flush_caches()
        finally:
            sys.setprofile(None)
    assert not {"BlockStore", "Lessons"} & set(changes)
    eventually(lambda: fs.stats().bytes_cached == 0)  # the flush comes late


def test_a_finaliser_at_exit_can_read(server):
    server.put("bucket/key", DATA)
    code = """
        class Job:
            def __del__(self, fs=make_fs(), write=os.write):
                with fs.open("bucket/key") as file:
                    write(1, file.read(4) + fs.cat_file("bucket/key")[-4:])

        job = Job()
    """
    assert run_script(server, code) == DATA[:4] + DATA[-4:]


def test_a_fetcher_can_read_through_the_filesystem_that_it_serves():
    fetcher = MemoryFetcher(DATA)
    fs, inside = memory_fs(fetcher), threading.local()

    def read_the_same_bytes(start, end):
        if not vars(inside).setdefault("is_inside", False):
            inside.is_inside = True
            assert fs.cat_file("bucket/a", start, end) == DATA[start:end]

    fetcher.hook = read_the_same_bytes
    assert fs.cat_file("bucket/a") == DATA


@pytest.mark.parametrize("is_forked", [False, True])
def test_bytes_that_were_handed_out_never_change_while_eviction_reuses_memory(server, is_forked):
    server.put("bucket/key", random_bytes(4 * MiB))
    code = f"""
        data, fs = random_bytes(4 << 20), make_fs(max_bytes=1 << 19, cache_block_size=1 << 16)
        sys.setswitchinterval(1e-5)

        def race(seed):
            rng, file, kept = random.Random(seed), fs.open("bucket/key"), []
            for _ in range(60):
                file.seek(at := rng.randrange(len(data)))
                if rng.random() < 0.5:
                    kept.append((at, file.read(rng.randrange(200_000))))
                else:
                    buffer = bytearray(rng.randrange(200_000))
                    kept.append((at, memoryview(buffer)[: file.readinto(buffer)]))
            sound.append(all(piece == data[at : at + len(piece)] for at, piece in kept))

        def in_threads(first):
            threads = [threading.Thread(target=race, args=(first + n,)) for n in range(4)]
            [each.start() for each in threads], [each.join() for each in threads]
            assert sound == [True] * 4 and fs.stats().evictions > 100

        sound = []
        fs.cat_file("bucket/key", 1 << 20, (1 << 20) + 200_000)
        if {is_forked}:
            in_child(lambda: in_threads(10))
        assert fs.cat_file("bucket/key", 1 << 20, (1 << 20) + 200_000) == data[1 << 20 :][:200_000]
        in_threads(0)
    """
    run_script(server, code)


def test_a_cancelled_read_leaves_the_callers_buffer_alone(server, make_fs):
    server.put("bucket/a", DATA)
    fs, buffer = make_fs(max_bytes=0), bytearray(1000)
    content = fs._reader.describe(fs._name("bucket/a"), fs._freshness.for_call())
    server.inject("stall", operation="read", after=0)
    steps = content.reading_into(0, memoryview(buffer))
    steps.send(None)
    eventually(lambda: server.faults_injected)  # so the fetch is waiting on its socket
    steps.close()
    server.clear_faults()
    eventually(lambda: fs._scheduler.is_idle)
    assert buffer == bytes(1000)


def test_random_reads_of_every_kind_match_the_bytes_on_any_link_and_budget():
    def work(seed):
        rng = random.Random(seed)
        sizes = {"max_bytes": rng.choice([0, 70_000, 300_000, 4 * MiB]) + seed}
        fs = memory_fs(MemoryFetcher(DATA), cache_block_size=rng.choice([5000, BLOCK]), **sizes)
        file = fs.open("bucket/a")
        for _ in range(100):
            fs._scheduler.link.assume(0.04, rng.choice([1e6, 12e6, 1e9]))
            starts = [rng.randrange(MiB) for _ in range(rng.choice([1, 1, 9]))]
            ends = [start + rng.choice([1, 900, 70_000, 400_000]) for start in starts]
            expected = [DATA[start:end] for start, end in zip(starts, ends, strict=True)]
            assert fs.cat_ranges(["bucket/a"] * len(starts), starts, ends) == expected
            file.seek(at := rng.choice([starts[0], file.tell()]))
            assert file.read(count := ends[0] - starts[0]) == DATA[at : at + count]

    in_threads(work, range(12))
