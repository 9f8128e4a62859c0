"""The bound on connections, forgotten ones, slow uploads, and signals during a wait."""

import functools
import queue
import select
import signal
import socket
import threading

import pytest
from helpers import PATIENCE, KiB, MiB, in_threads
from raw_servers import Nat, RawServer, reply, session_on, silence
from scripts import run_script

from gcsblockfs._base.clock import SYSTEM_CLOCK
from gcsblockfs._http import connections, sockets
from gcsblockfs._http.faults import Fault
from gcsblockfs._scheduler import admission as slots

OK = reply(200, b"ok")


def get(session):
    return session.call("GET", session.url("/thing"), {}).data


def put(session, body):
    return session.exchange("PUT", session.url("/thing"), {}, body).data


@pytest.fixture
def two_slots(monkeypatch):
    monkeypatch.setattr(slots, "MOST_REQUESTS", 2)
    monkeypatch.setattr(slots, "_SWEEP_SECONDS", 0.05)


def test_a_bucket_has_three_quarters_of_256_requests_in_flight_and_their_connections_are_kept(
    monkeypatch,
):
    if slots.open_file_limit() < 1024:
        pytest.skip("needs `ulimit -n 1024`")
    monkeypatch.setattr(slots, "_SWEEP_SECONDS", PATIENCE)
    full = threading.Barrier(192)

    def once_all_are_in(peer):
        full.wait(PATIENCE)
        peer.sendall(OK)
        return True

    with RawServer(once_all_are_in) as raw:
        session = session_on(raw.url)
        assert in_threads(get, [session] * 384) == [b"ok"] * 384
        assert len(raw.accepted) == 192


def test_requests_that_wait_for_a_slow_server_keep_their_slots(monkeypatch, two_slots):
    monkeypatch.setattr(sockets, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(slots, "_SWEEP_SECONDS", 0.2)

    def slowly(peer):
        select.select([peer], [], [], 0.7)
        peer.sendall(OK)
        return True

    with RawServer(slowly, slowly, OK) as raw:
        assert in_threads(get, [session_on(raw.url)] * 5) == [b"ok"] * 5
        assert len(raw.accepted) == 2


def test_idle_connections_give_way_to_another_origin(two_slots):
    with RawServer(OK) as first, RawServer(OK) as second, RawServer(OK) as third:
        sessions = [session_on(each.url) for each in (first, second, third)]
        get(sessions[0]), get(sessions[1])
        held = sessions[2].open("GET", sessions[2].url("/thing"), {})
        assert sockets.sockets_open() <= 2
        assert held.read(2) == b"ok"


def test_replies_that_are_held_unread_stop_nobody(two_slots):
    with RawServer(OK) as raw:
        session = session_on(raw.url)
        held = [session.open("GET", session.url("/thing"), {}) for _ in range(5)]
        assert [each.read(2) for each in held] == [b"ok"] * 5


def test_a_signal_handler_may_wait_for_threads_while_it_holds_the_last_slot(
    monkeypatch, two_slots, on_signal
):
    monkeypatch.setattr(slots, "MOST_REQUESTS", 1)
    saved = queue.SimpleQueue()

    def once_the_handler_is_done(peer):
        interrupt()
        peer.sendall(reply(200, saved.get(timeout=PATIENCE)))

    with RawServer(once_the_handler_is_done, OK) as raw:
        session = session_on(raw.url)
        on_signal(lambda *_: saved.put(b"".join(in_threads(get, [session] * 2))))
        assert get(session) == b"okok"


def test_a_child_forked_while_every_slot_is_taken_has_its_own(server):
    run_script(
        server,
        """
        from gcsblockfs._scheduler import admission as slots
        slots._SWEEP_SECONDS = 3600
        while slots.Slot().try_take():
            pass
        in_child(lambda: make_fs().pipe_file("bucket/new", b"x"))
    """,
    )
    assert server.get("bucket/new") == b"x"


@pytest.mark.parametrize("spare", [200, 40, 1])
def test_many_readers_make_do_with_few_descriptors(server, spare):
    server.put("bucket/key", b"x")
    server.latency = spare / 1000
    run_script(
        server,
        f"""
        import resource
        from concurrent.futures import ThreadPoolExecutor
        fs = make_fs(metadata_ttl=0, retry_deadline=10)
        fs.cat_file("bucket/key")
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        held = [open(os.devnull) for _ in range(256 - {spare} - len(os.listdir("/proc/self/fd")))]
        with ThreadPoolExecutor(150) as pool:
            assert not any(pool.map(fs.isfile, [f"bucket/{{n}}" for n in range(150)]))
        assert len(sockets()) <= min(64, max(9, {spare} - 10))
        assert fs.stats().retries == 0
    """,
    )


def test_a_finalizer_at_exit_can_connect_and_read_an_error(server):
    code = """
        from gcsblockfs import GCSFetcher

        class Last:
            def __del__(self, write=os.write):
                try:
                    self.fetcher.stat("bucket/absent")
                except FileNotFoundError:
                    write(1, b"missing")

        last = Last()
        last.fetcher = GCSFetcher(endpoint_url=sys.argv[1], token="anon")
        last.fetcher._source.session.credential.resolve()
    """
    assert run_script(server, code) == b"missing"


def age_idle_connections(session, seconds=30):
    for connection in session.connections._idle:
        connection.idle_since -= seconds


CALLS = {
    "read": lambda fs: fs.cat_file("bucket/key") == b"x",
    "stat": lambda fs: fs.size("bucket/key") == 1,
    "write": lambda fs: fs.pipe_file("bucket/new", b"y") or True,
    "remove": lambda fs: fs.rm_file("bucket/key") or True,
}


@pytest.mark.parametrize("hedge", [False, True])
@pytest.mark.parametrize("resets", [True, False], ids=["reset", "ignored"])
@pytest.mark.parametrize("call", CALLS)
def test_forgotten_connections_cost_one_request_at_most(
    server, make_fs, monkeypatch, call, resets, hedge
):
    monkeypatch.setattr(connections, "_SUSPECT_SILENCE_SECONDS", 0.1)
    server.put("bucket/key", b"x")
    with Nat(server.url, resets) as nat:
        fs = make_fs(endpoint_url=nat.url, timeout=3600, retry_deadline=0, hedge=hedge)
        session = fill_pool(nat, 5)
        session.connections.hedge_policy.record(0.001)
        age_idle_connections(session)
        nat.forget()
        assert CALLS[call](fs)
        # No change is sent into the void, and later reads find no forgotten connection either.
        assert len(nat.lost) <= 1 and all(each.startswith(b"GET") for each in nat.lost)
        assert len(fill_pool(nat, 5).connections._idle) >= 5 and len(nat.lost) <= 1


def fill_pool(nat, count):
    session = session_on(nat.url, timeout=3600)
    held = [session.open("GET", session.url("/storage/v1/b/bucket"), {}) for _ in range(count)]
    for response in held:
        response.read_decoded()
    return session


def test_a_change_on_a_connection_forgotten_just_now_is_retried_once(server, make_fs):
    with Nat(server.url, resets=True) as nat:
        fs = make_fs(endpoint_url=nat.url)
        fill_pool(nat, 5)
        nat.forget()
        fs.pipe_file("bucket/new", b"y")
        assert (fs.stats().retries, server.get("bucket/new")) == (1, b"y")


def reads_slowly(size, step):
    def answer(peer):
        left = size
        while left and (data := peer.recv(min(step, left))):
            left -= len(data)
            select.select([], [], [], 0.01)
        peer.sendall(OK)

    return answer


def test_an_upload_that_drains_from_the_send_buffer_is_moving(monkeypatch):
    monkeypatch.setattr(sockets, "_LONGEST_GRACE_SECONDS", 0)
    with RawServer(reads_slowly(MiB, 8 * KiB)) as raw:
        raw.listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * KiB)
        assert put(session_on(raw.url, timeout=0.4), bytes(MiB)) == b"ok"


def test_uploads_that_a_peer_has_buffered_get_time_to_pass_on():
    def swallows_then_answers(peer):
        peer.settimeout(None)
        peer.recv(512 * KiB, socket.MSG_WAITALL)
        select.select([peer], [], [], 0.5)
        peer.sendall(OK)

    with RawServer(swallows_then_answers) as raw:
        session = session_on(raw.url, timeout=0.1)
        assert in_threads(lambda _: put(session, bytes(512 * KiB)), range(8)) == [b"ok"] * 8


@pytest.mark.parametrize("is_read", [True, False], ids=["never answered", "never read"])
def test_a_dead_upload_times_out(monkeypatch, is_read):
    monkeypatch.setattr(sockets, "_LONGEST_GRACE_SECONDS", 0.1)
    done = threading.Event()
    with RawServer(silence if is_read else lambda _: done.wait(PATIENCE)) as raw:
        with pytest.raises(Fault, match="timed out"):
            put(session_on(raw.url, timeout=0.1), bytes(32 * MiB))
        done.set()


@pytest.fixture
def on_signal():
    yield functools.partial(signal.signal, signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)


def raising(error):
    def handler(number, frame):
        del number, frame
        raise error

    return handler


def raising_once(error):
    def handler(*_):
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        raise error

    return handler


ERRORS = [TimeoutError, OSError, ConnectionResetError, BrokenPipeError, ValueError]
BEFORE_THE_SIGNAL = {
    "head": b"",
    "body": OK[:-1],
    "error body": reply(503, b"no")[:-1],
    "chunk": reply(200, b"1", length=False, Transfer_Encoding="chunked"),
    "send": b"",
    "handshake": b"",
}


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.parametrize("wait", BEFORE_THE_SIGNAL)
def test_a_handlers_exception_arrives_as_itself_from_any_wait(on_signal, wait, kind):
    error, done = kind("the caller's own"), threading.Event()

    def answer(peer):
        peer.sendall(BEFORE_THE_SIGNAL[wait])
        select.select([], [], [], 0.01)
        interrupt()
        done.wait(PATIENCE)

    on_signal(raising(error))
    with RawServer(answer) as raw, pytest.raises(kind) as caught:
        if wait == "handshake":
            raw._serve = lambda peer: peer.recv(1) and answer(peer)
        session = session_on(raw.url.replace("http", "https") if wait == "handshake" else raw.url)
        session.call("PUT", session.url("/thing"), {}, bytes(32 * MiB * (wait == "send")))
    done.set()
    assert caught.value is error
    assert session.counters.totals()["retries"] == 0


@pytest.mark.parametrize("handler", [raising, raising_once])
@pytest.mark.parametrize("call", ["getaddrinfo", "connect_ex", "send", "recv"])
def test_a_handlers_exception_arrives_as_itself_from_within_a_socket_call(
    on_signal, monkeypatch, call, handler
):
    error, owner = TimeoutError(), socket if call == "getaddrinfo" else socket.socket
    real, find = getattr(owner, call), socket.getaddrinfo

    def interrupted(*arguments, **options):
        if threading.current_thread() is threading.main_thread():
            monkeypatch.setattr(owner, call, real)
            signal.raise_signal(signal.SIGUSR1)
        return real(*arguments, **options)

    on_signal(handler(error))
    with RawServer(OK) as raw, pytest.raises(TimeoutError) as caught:
        # With two addresses, the second must not hide what happened at the first.
        monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: find(*a, **k) * 2)
        monkeypatch.setattr(owner, call, interrupted)
        get(session_on(raw.url))
    assert caught.value is error


def test_a_handlers_exception_ends_a_backoff(on_signal):
    error = TimeoutError()

    class Clock:
        __call__ = staticmethod(SYSTEM_CLOCK)

        def sleep(self, seconds):
            signal.raise_signal(signal.SIGUSR1)

    on_signal(raising(error))
    with RawServer(reply(503)) as raw, pytest.raises(TimeoutError) as caught:
        get(session_on(raw.url, clock=Clock()))
    assert caught.value is error and len(raw.heads) == 1


def test_an_interrupted_wait_for_a_slot_gives_up_its_place(on_signal, monkeypatch, two_slots):
    error, taken = TimeoutError(), [slots.Slot(), slots.Slot()]
    assert all(each.try_take() for each in taken)
    on_signal(raising(error))
    monkeypatch.setattr(slots, "_sweep", interrupt)
    with RawServer(OK) as raw, pytest.raises(TimeoutError) as caught:
        get(session_on(raw.url))
    for each in taken:
        each.leave()
    assert caught.value is error and slots.slots_taken() == 0
