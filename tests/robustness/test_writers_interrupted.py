"""Writers under a fork, a signal handler, the garbage collector and the interpreter's exit."""

import gzip
import os
import signal
import subprocess
import sys

import pytest
from helpers import PATIENCE, KiB

PRELUDE = """
import atexit, gc, os, signal, sys, threading, time
late = []
atexit.register(lambda: [call() for call in late])  # runs after the package's own handler
from gcsblockfs import GCSBlockFileSystem, StatusError
fs = GCSBlockFileSystem(endpoint_url=sys.argv[1], token="anon")
KiB, MiB = 1 << 10, 1 << 20
"""


@pytest.fixture
def server(server_of_either_scheme):
    return server_of_either_scheme


def run(server, program, *arguments):
    command = [sys.executable, "-c", PRELUDE + program, server.url, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def stored(server):
    return {
        name: (gzip.decompress if name.endswith(".gz") else bytes)(server.get(f"bucket/{name}"))
        for name in server.names("bucket")
    }


FORKS = """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)

def write(name, mode, size, child_ends_by):
    one = b"1" if "b" in mode else "1"
    with fs.open(f"bucket/{name}", mode, block_size=256 * KiB, compression="infer") as file:
        file.write(one * size)
        file.write(one)
        if not (child := os.fork()):
            try:
                file.write(one)
                print("the child could write", flush=True)
            except StatusError as error:
                assert "parent process" in str(error)
            if child_ends_by == "exception":
                sys.exit()
        else:
            assert os.waitpid(child, 0)[1] == 0
            assert not fs.exists(f"bucket/{name}")
            file.write(one)
    if not child:
        sys.exit()

for ending in ("exception", "leaving"):
    write(f"{ending}-binary", "wb", MiB, ending)
    write(f"{ending}-text.gz", "w", MiB, ending)
write("spooled", "w+b", 31 * MiB, "leaving")

file = fs.open("bucket/dropped", "w")
with fs.transaction:
    fs.pipe("bucket/deferred", b"parent")
    if not (child := os.fork()):
        del file
        fs.pipe("bucket/child", b"child")
        sys.exit()
    os.waitpid(child, 0)
assert not fs.exists("bucket/dropped")
file.discard()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_its_parents_writers_alone(server):
    assert run(server, FORKS) == ""
    found = stored(server)
    assert (found.pop("deferred"), found.pop("child")) == (b"parent", b"child")
    assert found.pop("spooled") == b"1" * (31 * KiB * KiB + 2)
    assert list(found.values()) == [b"1" * (KiB * KiB + 2)] * 4


AT_EXIT = """
if sys.argv[2] == "no threads":
    threading.stack_size(1 << 60)

def save(name, fs=fs):
    with fs.open(f"bucket/{name}", "wb", block_size=1 << 18) as file:
        for _ in range(4):
            file.write(b"x" * (1 << 18))
    with fs.open(f"bucket/{name}", "ab") as file:
        file.write(b"!")

class Job:
    def __init__(self):
        self.save, self.log = save, fs.open("bucket/log", "w")
        self.log.write("running,")
    def __del__(self):
        self.save("finalizer")
        self.log.write("finalizer")
        self.log.close()

job = Job()
save("main")
late += [lambda: save("handler"), lambda: job.log.write("handler,"), late.clear]
"""


@pytest.mark.parametrize("threads", ["threads", "no threads"])
def test_exit_handlers_and_finalizers_can_write(server, threads):
    run(server, AT_EXIT, threads)
    saved = b"x" * (KiB * KiB) + b"!"
    expected = dict.fromkeys(["main", "handler", "finalizer"], saved)
    expected["log"] = b"running,handler,finalizer"
    assert stored(server) == expected


HALF_DONE = """
written = threading.Event()
def save():
    with fs.open("bucket/x", "wb", block_size=256 * KiB) as file:
        file.write(bytes(MiB))
        written.set()
        threading.Event().wait()
threading.Thread(target=save, daemon=True).start()
written.wait()
"""


def test_a_daemon_threads_unfinished_block_stores_nothing(server):
    command = [sys.executable, "-c", PRELUDE + HALF_DONE, server.url]
    done = subprocess.run(command, capture_output=True, timeout=PATIENCE, check=True)
    assert (server.names("bucket"), b"is not stored" in done.stderr) == ([], True)


COLLECTED_BY_ITS_SENDER = """
import logging
gc.disable()
dropped = threading.Event()

def collect(record):  # the first request is logged on the thread that sends it
    if threading.current_thread() is not threading.main_thread():
        dropped.wait()
        gc.collect()

logger = logging.getLogger("gcsblockfs")
logger.addFilter(collect)
logger.setLevel(logging.DEBUG)
closed = threading.Event()

class Job:
    def __init__(self):
        self.cycle, self.file = self, fs.open("bucket/x", sys.argv[2], block_size=256 * KiB)
        self.file.write((b"x" if "b" in sys.argv[2] else "x") * 400 * KiB)
    def __del__(self):
        self.file.close()
        closed.set()

Job()
dropped.set()
closed.wait()
"""


@pytest.mark.parametrize("mode", ["wb", "w"])
def test_a_writer_that_is_collected_on_its_own_senders_thread(server, mode):
    run(server, COLLECTED_BY_ITS_SENDER, mode)
    assert stored(server) == {"x": b"x" * 400 * KiB}


SIGNALLED = """
print(os.getpid(), file=(own := fs.open("bucket/pid", "w")))
own.close()
file = fs.open("bucket/log", "wb", block_size=256 * KiB)

def on_signal(*_):
    with fs.open("bucket/checkpoint", "wb", block_size=256 * KiB) as checkpoint:
        checkpoint.write(b"c" * MiB)
    file.write(b"end")
    file.close()
    os._exit(0)

signal.signal(signal.SIGTERM, on_signal)
file.write(b"x" * MiB)
raise AssertionError("the write should have been waiting")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_signal_handler_saves_and_closes_while_a_write_waits(server):
    def terminate(_):
        os.kill(int(server.get("bucket/pid")), signal.SIGTERM)

    server.inject("call", operation="upload_chunk", name="log", hook=terminate)
    run(server, SIGNALLED)
    found = stored(server)
    assert found["checkpoint"] == b"c" * KiB * KiB
    assert found["log"].lstrip(b"x") == b"end"


FIRST_USE_AT_EXIT = """
class Job:
    def __del__(self, fs=fs, local=sys.argv[2]):
        fs.pipe({"bucket/piped": b"data", "bucket/piped too": b"data"})
        fs.put_file(local, "bucket/put")
        fs.open("bucket/dropped.gz", "w", compression="gzip").write("data")
        with fs.open("bucket/seekable", "w+b") as file:
            file.write(b"data")

job = Job()
"""


def test_a_finalizer_at_exit_may_be_the_first_to_write(server, tmp_path):
    (tmp_path / "x.txt").write_bytes(b"data")
    run(server, FIRST_USE_AT_EXIT, str(tmp_path / "x.txt"))
    names = ["piped", "piped too", "put", "dropped.gz", "seekable"]
    assert stored(server) == dict.fromkeys(names, b"data")
