"""Keeps the finalisers of other libraries off our threads.

Python collects garbage on whichever thread allocates. h5py's finalisers take its global lock, which
a reader holds while it waits for one of our threads. So for as long as those run, the collector's
threshold is raised, and a thread that nobody waits for makes the collections that fall due.
`test_a_finaliser_may_need_the_lock_of_a_waiting_reader` hangs without this.
"""

from __future__ import annotations

import atexit
import gc
import threading
import time
from collections.abc import Sized

from gcsblockfs._base.forking import call_after_fork, without_fork

# Not infinite, so that a program which saves it and puts it back later still has collections.
_RAISED_THRESHOLD = 200_003
_POLL_SECONDS = 0.05
_PATIENCE_WHEN_IDLE = 10
_LONGEST_WAIT_AT_EXIT = 10.0
# Python looks at the oldest generation only once it has grown by a quarter, which it tells nobody.
# Here each generation rests for this many times as long as its last collection took.
_RESTS = (4, 10, 40)


class _Collector:
    def __init__(self) -> None:
        # One entry for each of our threads. Only atomic operations touch it.
        self.threads: list[None] = []
        self.idle: Sized = ()
        self._is_running = threading.Lock()
        self._is_over = False
        self._may_end = threading.Lock()  # wakes the thread, so that it does not delay the exit
        self._may_end.acquire()
        self._threshold = 0
        self._rests_until = [0.0, 0.0, 0.0]

    def after_fork(self) -> None:
        self._restore()
        self.threads, self._is_running = [], threading.Lock()

    def stop(self) -> None:
        """Stop the collector's thread.

        At exit, a thread that is stopped inside a finaliser would keep its locks for good.
        """
        self._is_over = True
        self._may_end.release()
        self._is_running.acquire(timeout=_LONGEST_WAIT_AT_EXIT)

    def note_start(self) -> None:
        """Call it before one of our threads starts."""
        self.threads.append(None)
        self._start()

    def note_end(self) -> None:
        del self.threads[-1:]

    def _start(self) -> None:
        if not self._is_over and self._is_running.acquire(blocking=False):
            try:
                self._raise()
                threading.Thread(target=self._run, name="gcsblockfs-gc", daemon=True).start()
            except BaseException:
                self._restore()
                self._is_running = threading.Lock()
                raise

    def _raise(self) -> None:
        """Again whenever the program has set a threshold of its own."""
        if 0 < (threshold := gc.get_threshold()[0]) < _RAISED_THRESHOLD:
            self._threshold = threshold
            gc.set_threshold(_RAISED_THRESHOLD)

    def _restore(self) -> None:
        if gc.get_threshold()[0] == _RAISED_THRESHOLD and self._threshold:
            gc.set_threshold(self._threshold)

    def _run(self) -> None:
        is_running = self._is_running
        while self.threads and is_running is self._is_running and not self._is_over:
            self._may_end.acquire(timeout=_POLL_SECONDS)
            self._raise()
            # While it collects, the program's own `gc.collect()` does nothing. So it is in no hurry
            # unless a request is under way, when the program is likely to be waiting.
            is_busy = len(self.threads) > len(self.idle)
            due = self._threshold * (1 if is_busy else _PATIENCE_WHEN_IDLE)
            is_ours = gc.isenabled() and gc.get_threshold()[0] == _RAISED_THRESHOLD
            if is_ours and 0 < due < gc.get_count()[0]:
                without_fork(self._collect)
        self._restore()
        is_running.release()
        if self.threads:  # one has started just now
            self._start()

    def _collect(self) -> None:
        counts, thresholds, began = gc.get_count(), gc.get_threshold(), time.thread_time()
        for generation in (2, 1, 0):
            is_due = not generation or counts[generation] > thresholds[generation]
            if is_due and time.monotonic() >= self._rests_until[generation]:
                gc.collect(generation)
                rest = (time.thread_time() - began) * _RESTS[generation]
                self._rests_until[generation] = time.monotonic() + rest
                return


collector = _Collector()
call_after_fork(collector.after_fork)
atexit.register(collector.stop)
