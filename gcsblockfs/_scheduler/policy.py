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

    def may_admit(self, bdp: int) -> bool:
        """Whether `admit` may find something to do. It needs no lock."""
        if self._small or self._large:
            return self._has_room(self._width)
        if not self._prefetches or len(self.running) >= _PREFETCH_WIDTH:
            return False
        return self._bytes_on_the_way() < _PREFETCH_BDPS * bdp

    def _has_room(self, width: int) -> bool:
        """A job that is waiting to retry makes way for another, but it does keep a thread."""
        if (count := len(self.running)) < width:
            return True
        if not self.has_backoffs or count >= 2 * self._width:
            return False
        backing_off = sum([job.is_backing_off for job in list(self.running)])
        self.has_backoffs = backing_off > 0
        return count - backing_off < width

    def _bytes_on_the_way(self) -> int:
        return sum([job.remaining for job in list(self.running) if not job.is_backing_off])

    def add(self, job: Job) -> None:
        """Queue a job, or queue again a prefetch that has become a demand."""
        if not job.is_demand:
            self._prefetches.append(job)
        else:
            is_small = job.remaining <= _SMALL_BYTES or self._width == 1  # then order matters more
            (self._small if is_small else self._large).append(job)

    def admit(self, bdp: int) -> int:
        """Move the jobs that may start now to `admitted`, and count them."""
        if not self.may_admit(bdp):
            return 0
        count = self._admit_from(self._small, self._width, None, 0)
        if not (self._large or self._prefetches):
            return count
        most = max(_LEAST_DEMAND_BYTES, _DEMAND_BDPS * bdp)
        count += self._admit_from(self._large, self._width, most, _LEAST_STREAMS)
        # Their limits are the tighter, so no prefetch starts while a demand is queued.
        if len(self.running) >= (width := min(self._width, _PREFETCH_WIDTH)):
            return count
        return count + self._admit_from(self._prefetches, width, _PREFETCH_BDPS * bdp, 0)

    def _admit_from(self, queue: deque[Job], width: int, most: int | None, least: int) -> int:
        count = 0
        if not queue or not self._has_room(width):
            return 0
        on_the_way = 0 if most is None else self._bytes_on_the_way()
        while queue and self._has_room(width):
            if (job := queue[0]).state is State.QUEUED:
                if (
                    most is not None
                    and on_the_way >= most
                    and not (least and self._has_room(least))
                ):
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
