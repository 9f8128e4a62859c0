"""Which job starts next. It has no threads, locks or clocks.

Jobs are put into their new place before they leave the old one, and totals are never stored, so
an interrupt at any point leaves nothing to repair.
"""

from __future__ import annotations

from collections import deque

from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._scheduler.jobs import Job, State

WIDTH = 128
# Reads always find a place, however many guesses are stuck.
_GUESS_WIDTH = 96
# One trip's worth on its way fills the link; the second covers the requests that are starting.
_GUESS_TRIPS = 2
# More than this only makes every large read slower, and holds more sockets.
_DEMAND_TRIPS = 8
_LEAST_DEMAND_BYTES = 32 * MiB
_LEAST_STREAMS = 4
# Never waits for bytes, so that a lookup is not stuck behind a download.
_SMALL_BYTES = 256 * KiB


class Policy:
    def __init__(self, is_serial: bool = False) -> None:
        self._is_serial = is_serial
        self.running: set[Job] = set()
        # Running, as far as the limits go, but not yet taken by a thread.
        self.admitted: deque[Job] = deque()
        self._small: deque[Job] = deque()
        self._large: deque[Job] = deque()
        self._guesses: deque[Job] = deque()

    @property
    def has_queue(self) -> bool:
        return bool(self._small or self._large or self._guesses)

    def may_admit(self, trip: int) -> bool:
        """False if `admit` would find nothing to do. It needs no lock."""
        if self._small or self._large:
            return len(self.running) < WIDTH
        if not self._guesses or len(self.running) >= _GUESS_WIDTH:
            return False
        return sum([job.remaining for job in list(self.running)]) < _GUESS_TRIPS * trip

    def add(self, job: Job) -> None:
        """Queue a job, or queue again a guess that has become a demand."""
        if not job.is_demand:
            self._guesses.append(job)
        else:
            is_small = job.remaining <= _SMALL_BYTES or self._is_serial
            (self._small if is_small else self._large).append(job)

    def admit(self, trip: int) -> int:
        """Move the jobs that may start now to `admitted`, and count them."""
        if not self.may_admit(trip):
            return 0
        count = self._admit_from(self._small, WIDTH, None, 0)
        most = max(_LEAST_DEMAND_BYTES, _DEMAND_TRIPS * trip)
        count += self._admit_from(self._large, WIDTH, most, _LEAST_STREAMS)
        # Their limits are the tighter, so no guess starts while a demand is queued.
        return count + self._admit_from(self._guesses, _GUESS_WIDTH, _GUESS_TRIPS * trip, 0)

    def _admit_from(self, queue: deque[Job], width: int, most: int | None, least: int) -> int:
        count, running, width = 0, self.running, 1 if self._is_serial else width
        if not queue or len(running) >= width:
            return 0
        on_the_way = 0 if most is None else sum([job.remaining for job in running])
        while queue and len(running) < width:
            if (job := queue[0]).state is State.QUEUED:
                if most is not None and on_the_way >= most and len(running) >= least:
                    break
                on_the_way += job.remaining
                self.admit_now(job)
                count += 1
            queue.popleft()
        return count

    def admit_now(self, job: Job) -> None:
        self.admitted.append(job)
        self.running.add(job)
        job.state = State.ADMITTED

    def take(self) -> Job | None:
        while self.admitted:
            if (job := self.admitted.popleft()).state is not State.STARTED:
                job.state = State.STARTED
                return job
        return None
