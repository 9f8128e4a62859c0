"""Whatever a job does, the bytes that it never reads stay within the documented bound."""

import random
import types

import pytest
from helpers import KiB, MiB
from reading_tools import eventually

from gcsblockfs._cache import account
from gcsblockfs._cache.account import PredictorShare, PrefetchAccount, ThriftyShare

SIZE = 48 * MiB
PATHS = [f"bucket/set/{number:02}" for number in range(12)]


@pytest.fixture(autouse=True)
def still_time(monkeypatch, clock):
    monkeypatch.setattr(account, "time", types.SimpleNamespace(monotonic=clock))


def fetched(fs, server):
    eventually(lambda: fs._scheduler.is_idle)
    return server.bytes_sent


def reads(generator):
    """Runs that look like scans, strides and loops over objects, and end before they pay."""
    while True:
        index, start = generator.randrange(8), generator.choice([0, generator.randrange(SIZE // 2)])
        size = generator.choice([100, 4 * KiB, 300 * KiB])
        step, skip = generator.choice([(size, 0), (MiB, 0), (0, 1)])
        for number in range(generator.choice([1, 3, 4])):
            yield PATHS[index + number * skip], start + number * step, size


@pytest.mark.parametrize("read_ahead", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_unread_bytes_stay_within_the_bound(make_fs, server, seed, read_ahead):
    server.put_many("bucket", [path.partition("/")[2] for path in PATHS], bytes(SIZE))
    fs = make_fs(read_ahead=read_ahead, metadata_ttl=60)
    fs.ls("bucket/set")
    read, saved, seen = 0, 0, set()
    for _, (path, start, size) in zip(range(300), reads(random.Random(seed)), strict=False):
        before = fs.stats().misses
        assert len(fs.cat_file(path, start, start + size)) == size
        saved += fs.stats().misses == before and (path, start, size) not in seen
        read += size
        seen.add((path, start, size))
        assert fetched(fs, server) - read <= 16 * MiB + read + 512 * KiB * saved


def test_scattered_reads_stop_being_rounded_up(make_fs, server):
    server.put_many("bucket", ["a", "b", "c", "d"], bytes(128 * MiB))
    fs, generator = make_fs(max_bytes=64 * MiB), random.Random(0)
    for _ in range(400):
        start = generator.randrange(128 * MiB - 4 * KiB)
        fs.cat_file(f"bucket/{generator.choice('abcd')}", start, start + 4 * KiB)
    assert fetched(fs, server) < 32 * MiB  # a block for each would be 100 MiB


def test_a_wrong_prediction_is_not_paid_for_again_in_each_folder(fs, server):
    for number in range(10):
        server.put_many("bucket", [f"m{number}x/{name}" for name in ("README", "config")], b"x")
    server.put_many("bucket", [f"m{number}x/weights" for number in range(10)], bytes(SIZE))
    for number in range(10):
        [fs.cat_file(path) for path in fs.ls(f"bucket/m{number}x")[:2]]
    assert fetched(fs, server) <= 16 * MiB
    fs.flush_caches()
    assert "allowance  16.0 MiB" in str(fs.stats())


def test_an_explicit_prefetch_is_outside_the_account(fs, server):
    server.put(PATHS[0], bytes(SIZE))
    fs.prefetch(PATHS[0], wait=True)
    assert (server.bytes_sent, "allowance  16.0 MiB" in str(fs.stats())) == (SIZE, True)


def test_the_allowance_is_capped_and_comes_back_over_a_minute(clock):
    own = PrefetchAccount(64 * MiB)
    own.credit(1000 * MiB)
    assert own.allowance() == 64 * MiB
    own.charge(64 * MiB), clock.advance(30)
    assert own.allowance() == 8 * MiB
    clock.advance(3000)
    assert own.allowance() == 16 * MiB


def test_a_share_runs_out_unless_its_prefetches_are_read():
    share = PredictorShare()
    share.pay(loan := share.available(3 * MiB))
    assert (loan, share.available(3 * MiB)) == (3 * MiB, 0)
    share.note_read(MiB)
    assert share.available(3 * MiB) == 4 * MiB


def test_a_thrifty_share_is_what_was_read_less_what_was_not_plus_8_mib():
    share = ThriftyShare()
    share.pay(5 * MiB)
    share.note_read(2 * MiB)
    assert share.available(64 * MiB) == 8 * MiB + 2 * MiB - 3 * MiB


def test_a_predicted_block_that_was_passed_by_is_evicted_before_one_that_was_read(make_fs, server):
    server.put_many("bucket", ["hot", "left", "other"], bytes(SIZE))
    fs = make_fs(max_bytes=16 * MiB, metadata_ttl=60)
    fs.cat_file("bucket/hot", 20 * MiB, 21 * MiB)
    for start in range(0, 3 * 256 * KiB, 256 * KiB):
        fs.cat_file("bucket/left", start, start + 256 * KiB)
    fetched(fs, server)
    assert fs.stats().bytes_read_ahead_unused >= 3 * MiB
    for start in (30, 10):
        fs.cat_file("bucket/other", start * MiB, (start + 6) * MiB)
    before = fetched(fs, server)
    fs.cat_file("bucket/hot", 20 * MiB, 21 * MiB)
    assert (fs.stats().evictions > 0, fetched(fs, server)) == (True, before)


def test_first_fetches_that_run_side_by_side_share_the_allowance(fs, server):
    server.put_many("bucket", names := [f"many/{number}x" for number in range(400)], bytes(MiB))
    server.latency = 0.1
    fs.cat_ranges([f"bucket/{name}" for name in names], -100, None, on_error="raise")
    assert fetched(fs, server) <= 17 * MiB


def test_small_reads_in_a_row_save_one_round_trip_for_each_block(fs, server):
    server.put(PATHS[0], bytes(2 * MiB))
    with fs.open(PATHS[0]) as file:
        while file.read(8 * KiB):
            pass
    fs.stats()
    assert 16 * MiB < fs._shared.store.account.allowance() <= (16 + 2 + 4 + 2) * MiB
