"""Forks, exits, interrupts and pickles. Each runs in an interpreter of its own."""

import pickle
import signal
import subprocess
import sys
import threading
import time

import pytest
from helpers import PATIENCE, MiB, random_bytes
from scripts import command, run_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")

DATA = random_bytes(4 * MiB)


@pytest.fixture
def server(server_of_either_scheme):
    return server_of_either_scheme


@pytest.fixture(autouse=True)
def objects(server):
    server.put("bucket/key", DATA)
    server.put("bucket/slow", DATA)


def test_a_child_keeps_warm_blocks_and_handles_but_no_socket(server):
    run_script(
        server,
        """
        data, fs = random_bytes(4 << 20), make_fs(read_ahead=False, metadata_ttl=1e9, hedge=True)
        file = fs.open("bucket/key")
        assert file.read(100) == data[:100]
        assert (inherited := sockets())

        def child():
            assert not sockets() & inherited
            before = fs.stats().requests
            assert file.read(100) == data[100:200] == fs.cat_file("bucket/key", 100, 200)
            assert fs.stats().requests == before
            assert file.read() == data[200:]
            fs.pipe_file("bucket/new", b"from the child")

        in_child(child)
        assert file.read() == data[100:]
        assert fs.cat_file("bucket/new") == b"from the child"
        assert fs.stats().retries == 0 and inherited <= sockets()
    """,
    )


@pytest.mark.parametrize("after", [None, 300_000], ids=["awaiting headers", "in the body"])
def test_a_child_reads_what_another_thread_was_fetching(server, after):
    server.inject("stall", name="slow", after=after)
    server.inject("call", name="release", hook=lambda request: server.clear_faults())
    arrived = threading.Event()
    # The script learns from this object's reply that its other thread is being stalled.
    server.inject("call", name="key", hook=lambda request: wait_for_fault(server, 2, arrived))
    run_script(
        server,
        f"""
        data, fs, found = random_bytes(4 << 20), make_fs(timeout=3600), []
        read = lambda: found.append(fs.cat_file("bucket/slow"))
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        fs.size("bucket/key")
        until(lambda: {after is None} or fs.stats().bytes_cached)
        inherited = sockets()

        def child():
            assert not sockets() & inherited
            assert fs.cat_file("bucket/slow") == data
            assert fs.stats().bytes_in_flight == 0

        in_child(child)
        assert not found
        fs.isfile("bucket/release")
        reader.join(15)
        assert found == [data] and fs.stats().retries == 0
    """,
    )
    assert arrived.is_set()


def wait_for_fault(server, count, arrived):
    deadline = time.monotonic() + PATIENCE
    while server.faults_injected < count and time.monotonic() < deadline:
        time.sleep(0.01)
    if server.faults_injected >= count:
        arrived.set()


def test_a_child_is_not_stopped_by_locks_held_at_the_fork(server):
    run_script(
        server,
        """
        data, fs = random_bytes(4 << 20), make_fs(token="raw")
        file = fs.open("bucket/key")
        assert file.read(1 << 20) == data[: 1 << 20]
        fs.prefetch("bucket/key", wait=True)
        kinds = type(threading.Lock()), type(threading.RLock())
        locks = {
            value
            for owner in gc.get_objects()
            if str(type(owner).__module__).startswith("gcsblockfs")
            for value in getattr(owner, "__dict__", {}).values()
            if isinstance(value, kinds)
        }
        assert len(locks) > 3
        held = threading.Event()

        def hold():
            for lock in locks:
                lock.acquire(timeout=1)
            held.set()
            time.sleep(60)

        threading.Thread(target=hold, daemon=True).start()
        assert held.wait(15)

        def child():
            assert file.read() == data[1 << 20 :]
            other = make_fs(token="raw").open("bucket/slow")
            assert b"".join(iter(lambda: other.read(50_000), b"")) == data
            fs.flush_caches()

        in_child(child)
        os._exit(0)
    """,
    )


def test_a_first_read_imports_nothing_that_a_fork_could_catch_half_done(server):
    run_script(
        server,
        """
        fs = make_fs(hedge=True)
        before = set(sys.modules)
        fs.cat_file("bucket/key"), fs.open("bucket/slow").read()
        assert set(sys.modules) == before, set(sys.modules) - before
    """,
    )


def test_the_interpreter_exits_with_reads_in_flight(server):
    server.inject("stall", operation="read", times=None)
    run_script(
        server,
        """
        fs = make_fs(timeout=3600, hedge=True)
        fs.prefetch("bucket/key")
        threading.Thread(target=fs.cat_file, args=("bucket/slow",), daemon=True).start()
        until(lambda: fs.stats().bytes_fetched > 1 << 20)
    """,
    )


@pytest.mark.parametrize(
    ("options", "read"),
    [
        ("", "fs.cat_file(path)"),
        ("", "fs.open(path).read()"),
        ("max_bytes='4MiB'", "fs.cat_file(path)"),
    ],
    ids=["cat_file", "handle", "large read"],
)
def test_ctrl_c_interrupts_a_read_and_leaves_the_filesystem_usable(server, options, read):
    server.inject("stall", operation="read", times=None, after=1000)
    code = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        fs, path = make_fs(timeout=3600, {options}), "bucket/key"
        try:
            {read}
        except KeyboardInterrupt:
            fs.isfile("bucket/release")
            print({read} == random_bytes(4 << 20))
    """
    server.inject("call", name="release", hook=lambda request: server.clear_faults())
    with subprocess.Popen(command(server, code), stdout=subprocess.PIPE) as process:
        try:
            stalled = threading.Event()
            wait_for_fault(server, 2 if options else 1, stalled)
            assert stalled.is_set()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=PATIENCE)[0] == b"True\n"
        finally:
            process.kill()


def test_a_dropped_filesystem_leaves_no_thread_or_socket(server):
    run_script(
        server,
        """
        before, fs = sockets(), make_fs(hedge=True)
        with fs.open("bucket/key") as file:
            for _ in range(20):
                file.read(50_000)
        fs.cat(["bucket/key", "bucket/slow"]), fs.ls("bucket")
        assert sockets() > before
        del fs, file
        until(lambda: threading.active_count() == 1)
        gc.collect()
        assert sockets() == before
    """,
    )


def test_a_pickled_handle_keeps_its_position_and_generation_in_another_process(server, fs):
    server.create_bucket("bucket", versioning=True)
    file = fs.open("bucket/key")
    file.read(2 * MiB)
    server.put("bucket/key", b"newer")
    pickled = pickle.dumps((fs, file))
    assert len(pickled) < 10_000
    code = """
        fs, file = pickle.load(sys.stdin.buffer)
        sys.stdout.buffer.write(fs.cat_file("bucket/key") + file.read(100))
    """
    assert run_script(server, code, pickled) == b"newer" + DATA[2 * MiB :][:100]


def test_a_fork_waits_until_no_thread_is_inside_openssl(server):
    run_script(
        server,
        """
        import ssl
        is_inside, real = [], ssl.SSLSocket.do_handshake

        def slow_handshake(self):
            is_inside.append(True), time.sleep(0.1)
            try:
                return real(self)
            finally:
                is_inside.pop()

        def child():
            assert not is_inside and fs.cat_file("bucket/key", 0, 9) == random_bytes(4 << 20)[:9]

        ssl.SSLSocket.do_handshake, fs = slow_handshake, make_fs()
        (thread := threading.Thread(target=fs.size, args=["bucket/slow"])).start()
        until(lambda: is_inside or not thread.is_alive())
        in_child(child)
        """,
    )


def test_greenlets_read_and_write(server):
    pytest.importorskip("gevent")
    program = """
from gevent import monkey; monkey.patch_all()
import gevent, sys, fsspec
fs = fsspec.filesystem("gcsblock", endpoint_url=sys.argv[1], token="anon")
def job(number):
    fs.pipe_file(f"bucket/g{number}", data := fs.cat_file("bucket/key", number))
    return fs.cat_file(f"bucket/g{number}") == data and len(data)
print(*(each.get() for each in [gevent.spawn(job, number) for number in range(4)]))
"""
    said = subprocess.check_output([sys.executable, "-c", program, server.url], timeout=PATIENCE)
    assert [int(each) for each in said.split()] == [4 * MiB - number for number in range(4)]


def test_a_finaliser_may_need_the_lock_of_a_waiting_reader(server):
    """As h5py's do."""
    server.put_many("bucket", [f"small/{number}x" for number in range(150)], b"x")
    run_script(
        server,
        """
        lock, fs, freed = threading.RLock(), make_fs(read_ahead=False), []

        class Sample:
            def __init__(self):
                self.cycle = self

            def __del__(self):
                with lock:
                    freed.append(True)

        gc.set_threshold(20)
        for number in range(150):
            with lock:
                Sample()
                assert fs.cat_file(f"bucket/small/{number}x") == b"x"
        until(lambda: gc.get_threshold()[0] == 20)
        assert freed
        """,
    )
