"""Which of one bucket's jobs starts next. It has no threads, locks or clocks.

Jobs are put into their new place before they leave the old one, and totals are never stored, so
an interrupt at any point leaves nothing to repair.
"""

from __future__ import annotations

from collections import deque

from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._scheduler.jobs import Job, State

WIDTH = 128
# Reads always find a place, however many prefetches are stuck.
_PREFETCH_WIDTH = 96
# One BDP's worth on its way fills the link; the second covers the requests that are starting.
_PREFETCH_BDPS = 2
# More than this only makes every large read slower, and holds more sockets.
_DEMAND_BDPS = 8
_LEAST_DEMAND_BYTES = 32 * MiB
_LEAST_STREAMS = 4
# Never waits for bytes, so that a lookup is not stuck behind a download.
_SMALL_BYTES = 256 * KiB


class Policy:
    def __init__(self, width: int = WIDTH) -> None:
        self._width = width
        self.running: set[Job] = set()
        # Whether counting the jobs that wait to retry may be worth the time.
        self.has_backoffs = False
        # Running, as far as the limits go, but not yet taken by a thread.
        self.admitted: deque[Job] = deque()
        self._small: deque[Job] = deque()
        self._large: deque[Job] = deque()
        self._prefetches: deque[Job] = deque()

    @property
    def has_queue(self) -> bool:
        return bool(self._small or self._large or self._prefetches)

    def open_queue(self, bdp: int) -> deque[Job] | None:
        """The queue whose first job may start now, if any. It needs no lock."""
        if self._small or self._large:  # no prefetch starts while a demand is queued
            if not self._has_room(self._width):
                return None
            if self._small or self._has_room(_LEAST_STREAMS):
                return self._small or self._large
            queue, most = self._large, max(_LEAST_DEMAND_BYTES, _DEMAND_BDPS * bdp)
        elif self._prefetches and len(self.running) < min(self._width, _PREFETCH_WIDTH):
            queue, most = self._prefetches, _PREFETCH_BDPS * bdp
        else:
            return None
        on_the_way = sum([job.remaining for job in list(self.running) if not job.is_backing_off])
        return queue if on_the_way < most else None

    def _has_room(self, width: int) -> bool:
        """A job that is waiting to retry makes way for another, but it does keep a thread."""
        if (count := len(self.running)) < width:
            return True
        if not self.has_backoffs or count >= 2 * self._width:
            return False
        backing_off = sum([job.is_backing_off for job in list(self.running)])
        self.has_backoffs = backing_off > 0
        return count - backing_off < width

    def add(self, job: Job) -> None:
        """Queue a job, or queue again a prefetch that has become a demand."""
        if not job.is_demand:
            self._prefetches.append(job)
        else:
            is_small = job.remaining <= _SMALL_BYTES or self._width == 1  # then order matters more
            (self._small if is_small else self._large).append(job)

    def admit(self, bdp: int) -> int:
        """Move the jobs that may start now to `admitted`, and count them."""
        count = 0
        while queue := self.open_queue(bdp):
            if (job := queue[0]).state is State.QUEUED:
                self.admitted.append(job)
                self.running.add(job)
                job.state = State.ADMITTED
                count += 1
            while queue and queue[0].state is not State.QUEUED:
                queue.popleft()
        return count

    def take(self) -> Job | None:
        while self.admitted:
            if (job := self.admitted.popleft()).state is not State.STARTED:
                job.state = State.STARTED
                return job
        return None
