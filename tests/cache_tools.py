"""A fetcher and some waits for the tests of the bare cache."""

import threading
import time
from concurrent.futures import Future

from helpers import PATIENCE


class Files:
    """A block fetcher over bytes. `hook(name, offset)` runs after a call has taken its bytes."""

    def __init__(self, **contents):
        self.contents = contents
        self.calls = []
        self.hook = None

    def __call__(self, name, offset, n):
        self.calls.append((name, offset, n))
        data = self.contents[name][offset : offset + n]
        if self.hook:
            self.hook(name, offset)
        return data

    @property
    def offsets(self):
        return [offset for _, offset, _ in self.calls]


class Gate:
    """A hook that holds the first call until it is opened, then raises `error` if there is one."""

    def __init__(self, error=None):
        self.reached, self.opened, self.error = threading.Event(), threading.Event(), error

    def __call__(self, *arguments):
        if not self.reached.is_set():
            self.reached.set()
            assert self.opened.wait(PATIENCE)
            if self.error:
                raise self.error


def start(function, *arguments):
    outcome = Future()

    def run():
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.002)
