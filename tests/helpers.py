"""Small tools for the tests."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from gcsblockfs import StatusError

KiB = 1 << 10
MiB = 1 << 20
# For every wait, so that a deadlock fails instead of hanging.
PATIENCE = 20

# Latency and bandwidth.
REGION = (0.04, 800e6)
LAPTOP = (0.06, 12.5e6)


class Clock:
    """Time that moves only when told to."""

    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds

    sleep = advance


def random_bytes(size, seed=0):
    return random.Random(seed).randbytes(size)


def operations(server):
    return [request.operation for request in server.requests]


def in_threads(function, items):
    """`function` of each item, all at once."""
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(function, items, timeout=3 * PATIENCE))


@contextmanager
def raises_code(code, match=None):
    with pytest.raises(StatusError, match=match) as caught:
        yield caught
    assert caught.value.code is code, caught.value
