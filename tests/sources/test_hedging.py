"""A second copy of a slow request."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import PATIENCE, MiB
from raw_servers import Closing, RawServer, reply, session_on, silence

from gcsblockfs._http import hedging
from gcsblockfs._http.faults import Fault
from gcsblockfs._http.hedging import HedgePolicy

PATH = "bucket/key"


def policy_after(*latencies):
    policy = HedgePolicy()
    for seconds in latencies:
        policy.record(seconds)
    return policy


def paced_session(raw, **settings):
    session = session_on(raw.url, **{"timeout": PATIENCE, **settings})
    session.connections.hedge_policy = policy_after(*[0.001] * 32)
    return session


def get(session):
    return session.open("GET", session.url("/thing"), {}, hedge=session.hedge).read(100)


def assert_waited_out_with_no_copy(session):
    with pytest.raises(Fault, match="timed out"):
        get(session)
    assert session.counters.totals()["hedges"] == 0


def test_delay_follows_the_median_of_recent_peers():
    assert policy_after().delay() is None
    assert 2 <= policy_after(1, 1, 60).delay() <= 5
    assert policy_after(*[60] * 100, *[1] * 40).delay() == policy_after(1).delay()
    assert policy_after(0.0001).delay() >= 0.05


def test_copies_are_a_few_percent_of_requests():
    policy, copies = HedgePolicy(), 0
    for _ in range(1000):
        policy.record(1)
        copies += policy.take_hedge()
    assert 10 <= copies <= 50


def test_the_copy_wins_on_the_callers_thread_and_the_first_is_dropped():
    with RawServer(silence, reply(200, b"copy")) as raw:
        session, before = paced_session(raw), set(threading.enumerate())
        assert get(session) == b"copy"
        assert raw.hung_up.wait(PATIENCE)
        assert not [each for each in set(threading.enumerate()) - before if "gcs" in each.name]
        spent = session.counters.totals()
        assert (spent["requests"], spent["hedges"], spent["retries"]) == (2, 1, 0)


@pytest.mark.parametrize("failure", [Closing(b""), Closing(reply(503))], ids=["reset", "503"])
def test_a_copy_that_fails_leaves_the_first_to_answer(failure):
    def once_the_copy_is_given_up(peer):
        assert dropped.wait(PATIENCE)
        peer.sendall(reply(200, b"first"))

    def fail(peer):
        peer.sendall(failure.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
        peer.shutdown(1)
        silence(peer)
        dropped.set()

    dropped = threading.Event()
    with RawServer(once_the_copy_is_given_up, fail) as raw:
        assert get(paced_session(raw)) == b"first"


def test_two_silent_copies_time_out():
    with RawServer(silence) as raw, pytest.raises(Fault, match="timed out"):
        get(paced_session(raw, timeout=0.2))
    assert len(raw.heads) == 2


def test_hedge_false_sends_no_copy():
    with RawServer(silence) as raw:
        assert_waited_out_with_no_copy(paced_session(raw, hedge=False, timeout=0.3))


@pytest.mark.parametrize(("others", "body"), [(64, b""), (1, bytes(MiB))], ids=["many", "upload"])
def test_no_copy_behind_our_own_requests(others, body):
    arrived = threading.Semaphore(0)

    def hold(peer):
        arrived.release()
        silence(peer)

    with ThreadPoolExecutor(others) as pool, RawServer(hold) as raw:
        patient = paced_session(raw)
        for _ in range(others):
            pool.submit(patient.exchange, "PUT", patient.url("/other"), {}, body)
        assert all(arrived.acquire(timeout=PATIENCE) for _ in range(others))
        assert_waited_out_with_no_copy(paced_session(raw, timeout=0.3))


@pytest.fixture
def busy_link(monkeypatch):
    """To the policy, it is always the moment at which bytes last arrived."""

    class Time:
        monotonic = staticmethod(lambda: hedging.traffic.received_at)

    monkeypatch.setattr(hedging, "time", Time)


def test_no_copy_while_our_own_bytes_fill_the_link(busy_link):
    with RawServer(silence) as raw:
        assert_waited_out_with_no_copy(paced_session(raw, timeout=0.3))


def test_a_request_that_later_ones_overtake_gets_a_copy_on_a_busy_link(busy_link):
    held = threading.Event()
    with (
        ThreadPoolExecutor(1) as pool,
        RawServer(lambda peer: held.set() or silence(peer), reply(200, b"x")) as raw,
    ):
        session = paced_session(raw)
        late = pool.submit(get, session)
        assert held.wait(PATIENCE)
        while not late.done():
            session.exchange("GET", session.url("/later"), {}, None)
        assert late.result() == b"x"


def test_stalled_request_is_answered_by_its_copy(server, make_fs):
    fs = make_fs(hedge=True, max_bytes=0)
    server.put(PATH, b"0123456789", age=3600)
    before = fs.cat_file(PATH, 0, 1) and fs.stats()
    server.inject("stall", operation="read", after=None)
    assert fs.cat_file(PATH, 2, 5) == b"234"
    spent = fs.stats() - before
    assert (spent.hedges, spent.retries, spent.bytes_fetched) == (1, 0, 3)
