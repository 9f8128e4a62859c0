"""Running a piece of code in an interpreter of its own."""

import subprocess
import sys
import textwrap

from helpers import PATIENCE

_PRELUDE = """
import gc, os, pickle, random, signal, sys, threading, time
from gcsblockfs import Code, GCSBlockFileSystem, StatusError

def make_fs(**options):
    defaults = dict(endpoint_url=sys.argv[1], token="anon", hedge=False, skip_instance_cache=True)
    return GCSBlockFileSystem(**{**defaults, **options})

def random_bytes(size):
    return random.Random(0).randbytes(size)

def until(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)

def sockets():
    found = set()
    for name in os.listdir("/proc/self/fd"):
        try:
            found.add(os.readlink(f"/proc/self/fd/{name}"))
        except OSError:
            pass
    return {link for link in found if link.startswith("socket:")}

def in_child(function):
    if (child := os.fork()) == 0:
        signal.alarm(15)
        try:
            function()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
"""


def command(server, code):
    return [sys.executable, "-c", _PRELUDE + textwrap.dedent(code), server.url]


def run_script(server, code, stdin=b""):
    """Returns what it printed. Its `make_fs` builds filesystems on `server`."""
    done = subprocess.run(
        command(server, code), input=stdin, capture_output=True, timeout=2 * PATIENCE, check=False
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout
