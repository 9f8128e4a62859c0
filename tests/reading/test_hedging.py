"""A second copy of a slow request."""

import queue
import threading

import pytest
from helpers import PATIENCE
from reading_tools import PATH

from gcsblockfs._sources.gcs.faults import TransientFault
from gcsblockfs._sources.gcs.hedging import HedgePolicy, hedged


def policy_after(*latencies):
    policy = HedgePolicy()
    for seconds in latencies:
        policy.record(seconds)
    return policy


class Eager(HedgePolicy):
    def delay(self):
        return 0.001


def test_delay_follows_the_median_of_recent_peers():
    assert policy_after().delay() is None
    assert 2 <= policy_after(1, 1, 60).delay() <= 5
    assert policy_after(*[60] * 100, *[1] * 40).delay() == policy_after(1).delay()
    assert policy_after(0.0001).delay() >= 0.05


def test_copies_are_a_few_percent_of_requests():
    policy, copies = HedgePolicy(), 0
    for _ in range(1000):
        policy.record(1)
        copies += policy.take_copy()
    assert 10 <= copies <= 50


@pytest.mark.parametrize("copy_fails", [False, True])
def test_first_success_wins_and_a_late_one_is_discarded(copy_fails):
    turns, release, discarded = iter(["slow", "copy"]), threading.Event(), queue.SimpleQueue()

    def attempt():
        if (turn := next(turns)) == "slow":
            assert release.wait(PATIENCE)
        elif copy_fails:
            release.set()
            raise TransientFault("reset")
        return turn

    assert hedged(Eager(), attempt, discarded.put, list) == ("slow" if copy_fails else "copy")
    release.set()
    assert copy_fails or discarded.get(timeout=PATIENCE) == "slow"


def test_stalled_request_is_answered_by_its_copy(server, make_fs):
    fs = make_fs(hedge=True, max_bytes=0)
    server.put(PATH, b"0123456789")
    before = fs.cat_file(PATH, 0, 1) and fs.stats()
    server.inject("stall", operation="read", after=None)
    assert fs.cat_file(PATH, 2, 5) == b"234"
    spent = fs.stats() - before
    assert (spent.hedges, spent.retries, spent.bytes_fetched) == (1, 0, 3)


@pytest.mark.parametrize("hedge", [True, False])
def test_hedge_false_never_considers_a_copy(server, make_fs, hedge):
    fs, asked = make_fs(hedge=hedge), []
    fs._session.connections.hedge_policy = policy = HedgePolicy()
    policy.delay = lambda: asked.append(True)
    server.put(PATH, b"data")
    assert fs.cat_file(PATH) == b"data"
    assert bool(asked) == hedge
