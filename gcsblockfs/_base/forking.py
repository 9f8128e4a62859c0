"""Repair in a forked child.

A child inherits locks that threads of its parent held, and work that they will never finish.
Each owner repairs itself. The locks of OpenSSL and of imports cannot be repaired, so a fork waits
briefly until no other thread is in such a call.
"""

from __future__ import annotations

import os
import random
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

# The other thread may be waiting for the one that forks, so neither waits for longer than this.
_LONGEST_WAIT_SECONDS = 2.0


class ForkAware(Protocol):
    def after_fork(self) -> None:
        """Repair what the child has inherited. It runs while the child has a single thread."""


_owners: weakref.WeakValueDictionary[int, ForkAware] = weakref.WeakValueDictionary()


def repair_after_fork(owner: ForkAware) -> None:
    """Call `owner.after_fork()` in every child, for as long as `owner` lives."""
    _owners[id(owner)] = owner


def call_after_fork(function: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def is_worker() -> bool:
    """Whether `multiprocessing` has started this process."""
    module = sys.modules.get("multiprocessing")
    return module is not None and module.parent_process() is not None


def _repair_owners() -> None:
    for reference in _owners.valuerefs():
        if (owner := reference()) is not None:
            owner.after_fork()


call_after_fork(_repair_owners)

# Asking the system each time would hand the GIL to another thread.
_random = random.Random()
call_after_fork(_random.seed)


def nonce() -> str:
    """Sixteen hexadecimal digits that no other call gives, in this process or in its children."""
    return f"{_random.getrandbits(64):016x}"


# Threads, once for each call that they are in. Only atomic operations touch these.
_unforkable: list[int] = []
_forking: list[int] = []


def without_fork(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in the middle of which no other thread may fork."""
    thread = threading.get_ident()
    _unforkable.append(thread)
    try:
        while _forking and thread not in _forking and _unforkable.count(thread) == 1:
            _unforkable.remove(thread)
            try:
                has_ended = _wait_until_only(thread, _forking)
            finally:
                _unforkable.append(thread)
            if not has_ended:
                break
        return function(*arguments)
    finally:
        _unforkable.remove(thread)


def _wait_until_only(thread: int, threads: list[int]) -> bool:
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while set(threads) - {thread}:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.0005)
    return True


def _before_fork() -> None:
    _forking.append(thread := threading.get_ident())
    _wait_until_only(thread, _unforkable)


def _after_fork_in_child() -> None:
    _forking.clear()
    _unforkable[:] = [each for each in _unforkable if each == threading.get_ident()]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _forking.remove(threading.get_ident()),
        after_in_child=_after_fork_in_child,
    )
