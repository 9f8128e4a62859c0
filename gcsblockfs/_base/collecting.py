"""Keeps the finalisers of other libraries off our threads.

Python collects garbage on whichever thread allocates. h5py's finalisers take its global lock, which
a reader holds while it waits for one of our threads. So during a collection on one of ours, all
that could be collected is kept alive, and a thread that nobody waits for then collects it.
`test_a_finaliser_may_need_the_lock_of_a_waiting_reader` hangs without this.
"""

from __future__ import annotations

import _thread
import contextlib
import gc
import operator
import threading
from typing import Any

_OLDEST = 2
# Collections of the youngest generation. By default Python's own turn comes after ten.
_WHEN_TO_COLLECT_THE_MIDDLE = (5, 8)


class _Hook(threading.local):
    """Runs no Python code on other threads, where a Ctrl-C inside a callback would be swallowed."""

    callback: Any = slice  # any function in C that takes two arguments
    __call__ = property(operator.attrgetter("callback"))


_hook: Any = _Hook()
_kept: list[list[object]] = []
gc.callbacks.append(_hook)


def _defer(phase: str, info: dict[str, int]) -> None:
    generation = info["generation"]
    if phase == "start":
        _kept.extend(map(gc.get_objects, range(generation + 1)))
        return
    _kept.clear()
    # What was kept has moved up a generation. The middle one is collected early, while its garbage
    # can still be freed without a look at the whole heap.
    if generation == _OLDEST or gc.get_count()[1] in _WHEN_TO_COLLECT_THE_MIDDLE:
        with contextlib.suppress(RuntimeError):  # the program is ending, or has too many threads
            _thread.start_new_thread(gc.collect, (max(generation, 1),))


def collect_elsewhere() -> None:
    """For the rest of this thread's life."""
    _hook.callback = _defer
