"""What reads and guesses that are still on their way may cost one another."""

import asyncio
import threading

import pytest
from helpers import LAPTOP, PATIENCE, KiB, MiB, random_bytes
from reading_tools import PATH, MemoryFetcher, eventually, memory_fs, settled

from gcsblockfs._prefetch.predictors.events import Scale

DATA = random_bytes(8 * MiB)


@pytest.fixture
def release():
    yield (event := threading.Event())
    event.set()


@pytest.fixture
def fetcher(release):
    """Its fetches are held until `release` is set."""
    fetcher = MemoryFetcher(DATA)
    fetcher.hook = lambda *_: release.wait(PATIENCE)
    return fetcher


async def begun(fs, start, end):
    task = asyncio.ensure_future(fs._cat_file(PATH, start, end))
    await asyncio.sleep(0)
    return task


def test_a_read_that_was_waiting_for_a_guess_outlives_its_failure(fetcher, release):
    async def work():
        read = await begun(fs, 0, 9)
        fetcher.hook = None
        release.set()
        return await read

    fs, has_begun = memory_fs(fetcher, read_ahead=False), threading.Event()
    fetcher.hook = lambda *_: (has_begun.set(), release.wait(PATIENCE), 1 / 0)
    fs.prefetch(PATH, [(0, 9)])
    assert has_begun.wait(PATIENCE)
    assert asyncio.run(work()) == DATA[:9]
    assert len(fetcher.fetches) == 2


def test_guesses_that_are_dropped_cost_no_credit(fetcher, release):
    fs = memory_fs(fetcher)
    stored = fs._reader.describe(fs._name(PATH), fs._freshness.for_call()).stored
    stored.scheduler.link.assume(*LAPTOP)
    jobs = fs._prefetcher.fetch(stored, [(0, len(DATA))], "test", Scale(*[len(DATA)] * 3))
    account = stored.store.account.shares["test"]
    assert account.balance == -len(DATA)
    stored.scheduler.cancel(jobs)
    release.set()
    assert settled(fs).bytes_cached == -account.balance < len(DATA) / 2


def test_a_dropped_guess_goes_on_if_a_read_comes_to_want_it(fetcher, release):
    async def work():
        read = await begun(fs, 0, MiB)
        release.set()
        return await read

    fs = memory_fs(fetcher, read_ahead=False)
    stored = fs._reader.describe(fs._name(PATH), fs._freshness.for_call()).stored
    stored.scheduler.link.assume(*LAPTOP)
    jobs = fs._prefetcher.fetch(stored, [(0, MiB)], "test")
    eventually(lambda: len(fetcher.fetches) == len(jobs))
    stored.scheduler.cancel(jobs)
    assert asyncio.run(work()) == DATA[:MiB]
    assert fetcher.bytes_fetched == MiB


def test_guesses_of_many_readers_leave_half_of_the_budget_to_reads(fetcher):
    fs = memory_fs(fetcher, max_bytes=4 * MiB)
    for name in "abc":
        stored = fs._reader.describe(fs._name(f"bucket/{name}"), fs._freshness.for_call()).stored
        fs._prefetcher.fetch(stored, [(0, MiB)], "test")
    assert fs.stats().bytes_in_flight == 2 * MiB


def test_large_reads_together_pin_at_most_half_of_the_budget(fetcher, release):
    fs, size = memory_fs(fetcher, max_bytes=4 * MiB + 5, read_ahead=False), 768 * KiB
    starts = range(0, 5 * MiB, MiB)

    async def work():
        reads = [await begun(fs, at, at + size) for at in starts]
        assert fs.stats().bytes_in_flight == 2 * size
        release.set()
        return await asyncio.gather(*reads)

    fs.info(PATH)
    assert asyncio.run(work()) == [DATA[at : at + size] for at in starts]
    fs.cat_file(PATH, 7 * MiB, 7 * MiB + size)  # they have given their share back
    assert settled(fs).bytes_cached == 3 * size
