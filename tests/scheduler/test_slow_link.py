"""Bytes follow the link, and guesses end with their reader."""

import random
import threading

import pytest
from helpers import LAPTOP, PATIENCE, KiB, MiB, operations, random_bytes
from reading_tools import PATH, MemoryFetcher, eventually, memory_fs, settled

DATA = random_bytes(MiB + 1) * 40
BLOCK = 256 * KiB


@pytest.fixture
def thin(server, make_fs):
    server.put(PATH, DATA)
    return make_fs(link=LAPTOP)


@pytest.mark.options(metadata_ttl=5)
def test_sparse_reads_fetch_parts_of_blocks_and_repeat_for_free(server, thin):
    starts = random.Random(0).sample(range(len(DATA) - 4096), 20)
    for expected in (30, 0):
        server.reset_counters()
        with thin.open(PATH) as file:
            for start in starts:
                file.seek(start)
                assert file.read(4096) == DATA[start : start + 4096]
        assert server.request_count <= expected
    assert settled(thin).bytes_fetched < 5 * BLOCK


@pytest.mark.options(metadata_ttl=5)
def test_many_ranges_fetch_little_more_than_they_name_and_wait_for_no_version(server, thin):
    starts = list(range(1000, len(DATA), len(DATA) // 30))
    together = threading.Barrier(len(starts), timeout=PATIENCE)
    server.inject("call", operation="read", times=len(starts), hook=lambda _: together.wait())
    for _ in range(2):
        found = thin.cat_ranges([PATH] * len(starts), starts, [at + 4096 for at in starts])
        assert found == [DATA[at : at + 4096] for at in starts]
    assert operations(server) == ["read"] * len(starts)
    assert settled(thin).bytes_fetched < 1.5 * 4096 * len(starts)


def test_ranges_that_meet_two_versions_return_one(server, thin):
    newer, starts = DATA[::-1], [0, 10 * MiB, 20 * MiB]
    first_is_served = threading.Event()

    def overwrite(request):
        eventually(lambda: thin.stats().bytes_fetched)
        server.put(PATH, newer)
        first_is_served.set()

    server.inject("call", operation="read", skip=2, hook=overwrite)
    found = thin.cat_ranges([PATH] * 3, starts, [at + 9 for at in starts])
    assert first_is_served.is_set()
    assert found in [[data[at : at + 9] for at in starts] for data in (DATA, newer)]


def test_a_read_across_cached_parts_fetches_only_the_gaps(thin):
    thin.info(PATH)
    for start in (5 * MiB + 40 * KiB, 5 * MiB + 200 * KiB):
        thin.cat_file(PATH, start, start + 10)
    assert thin.cat_file(PATH, 5 * MiB, 5 * MiB + BLOCK) == DATA[5 * MiB : 5 * MiB + BLOCK]
    assert settled(thin).bytes_fetched == BLOCK


def test_a_link_that_is_not_yet_measured_gets_a_miss_large_enough_to_time(server, make_fs):
    server.put(PATH, DATA)
    fs = make_fs(link=None)
    fs.info(PATH)
    assert "MB/s" not in str(fs.stats())
    fs.cat_file(PATH, 5 * MiB, 5 * MiB + 10)
    assert settled(fs).bytes_fetched == BLOCK
    eventually(lambda: "MB/s" in str(fs.stats()))


def stuck_fs():
    """Guesses beyond the second megabyte are held until the event is set."""
    fetcher, release = MemoryFetcher(DATA), threading.Event()
    fetcher.hook = lambda start, end: not 2 * MiB <= start < 20 * MiB or release.wait(PATIENCE)
    fs = memory_fs(fetcher)
    fs._scheduler.link.assume(*LAPTOP)
    file = fs.open(PATH)
    for _ in range(32):
        file.read(64 * KiB)
    eventually(lambda: max(fetcher.fetches)[0] > 3 * MiB)
    assert fs.stats().bytes_in_flight > 2 * MiB
    return fs, file, release


def test_closing_drops_the_guesses_that_have_not_begun():
    fs, file, release = stuck_fs()
    file.close()
    eventually(lambda: fs.stats().bytes_in_flight <= 7 * BLOCK)
    release.set()
    assert settled(fs).bytes_cached < 2 * MiB + BLOCK  # and those that had begun are cut off


def test_moving_on_drops_them_too():
    fs, file, release = stuck_fs()
    for start in (39, 21, 33, 24):
        file.seek(start * MiB), file.read(10)
    eventually(lambda: fs.stats().bytes_in_flight <= 7 * BLOCK)
    release.set()


def test_a_dropped_guess_is_fetched_for_another_reader():
    fs, file, release = stuck_fs()
    file.close()
    release.set()
    assert fs.cat_file(PATH, 0, 4 * MiB) == DATA[: 4 * MiB]


@pytest.mark.parametrize("objects", [1, 200])
def test_200_interleaved_scans_all_read_ahead(objects):
    fs = memory_fs(MemoryFetcher(bytes(200 * MiB if objects == 1 else MiB)), cache_block_size=4096)
    fs._scheduler.link.assume(0.04, 2e6)
    files = [fs.open(f"{PATH}-{chr(0x4E00 + index % objects)}") for index in range(200)]
    for index, file in enumerate(files):
        file.seek(300 * KiB + (index * MiB + index**2 * 8 if objects == 1 else 0))
    for _ in range(12):
        before = settled(fs)
        for file in files:
            file.read(4096)
    assert (fs.stats() - before).misses == 0


@pytest.mark.parametrize("how", ["option", "storage class", "requester pays"])
def test_thrifty_readers_waste_at_most_8_mib_more_than_they_use(server, make_fs, how):
    options = {"option": {"read_ahead": "thrifty"}, "requester pays": {"requester_pays": "p"}}
    fs = make_fs(**options.get(how, {}))
    for name in "wxyz":
        server.put(f"bucket/{name}", DATA, storageClass="NEARLINE" if " c" in how else "STANDARD")
        file = fs.open(f"bucket/{name}")
        for _ in range(4):
            file.read(BLOCK)
            stats = settled(fs)
    used = stats.bytes_read_ahead - stats.bytes_read_ahead_unused
    assert 0 < stats.bytes_read_ahead_unused <= used + 8 * MiB
