"""Runs the jobs of one link on background threads, as its policy admits them.

Callers only wait, so an exception from a signal handler finds them in no request. A job never
waits for another job.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from gcsblockfs._base import locks
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.link import Link
from gcsblockfs._base.locks import is_reentrant
from gcsblockfs._base.owners import owned_by
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.waiting import Latch
from gcsblockfs._base.workers import spawn
from gcsblockfs._scheduler.admission import request_limit
from gcsblockfs._scheduler.jobs import Call, Job, State
from gcsblockfs._scheduler.policy import WIDTH, Policy

T = TypeVar("T")

# Further buckets that are busy at the same time share one queue, which bounds the threads.
_BUCKETS = 8


class Scheduler:
    """Runs jobs on threads. Each bucket has its own queue, so a failing one holds up no other."""

    def __init__(self, link: Link, width: Callable[[], int] = lambda: WIDTH) -> None:
        self.link = link
        self._width = width
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._policies: dict[str, Policy] = {}
        self._threads: set[int] = set()
        self._waiters: set[object] = set()
        self._dispatching: set[int] = set()
        self._cancelled: list[Job] = []

    def is_reentrant(self) -> bool:
        """Whether this call must run its jobs itself, and leave the cache as it is."""
        return is_reentrant() or threading.get_ident() in self._threads

    @property
    def waiting(self) -> int:
        """How many calls are waiting for jobs."""
        return len(self._waiters)

    @property
    def is_idle(self) -> bool:
        """Whether no job is queued or running."""
        return not self._policies

    def add_locked(self, job: Job) -> None:
        """Queue a job. `dispatch` must follow, once the lock is released."""
        policies, is_serial = self._policies, self.link.is_serial
        if is_serial or (job.bucket not in policies and len(policies) >= _BUCKETS):
            job.bucket = ""
        if job.bucket not in policies:
            policies[job.bucket] = Policy(1 if is_serial else self._width())
        policies[job.bucket].add(job)

    def submit(self, job: Job) -> None:
        """Queue a prefetch, and start it if it may start."""
        with locks.global_lock:
            self.add_locked(job)
        self.dispatch()

    def promote_locked(self, job: Job) -> bool:
        """Make a prefetch that is still queued a demand, and say whether it was."""
        if job.is_demand or job.state is not State.QUEUED:
            return False
        job.is_demand = True
        self.add_locked(job)
        return True

    def dispatch(self) -> None:
        """Start what may start. Jobs call it as their bytes arrive."""
        for policy in list(self._policies.values()):
            if policy.open_queue(self.link.bdp) and not is_reentrant():
                break
        else:
            return
        thread = threading.get_ident()
        try:
            self._dispatching.add(thread)
            with locks.global_lock:
                count = self._admit_locked()
            for _ in range(count):
                spawn(self._work)
        except BaseException:  # Ctrl-C may have left admitted jobs without a thread
            spawn(self._work)
            raise
        finally:
            self._dispatching.discard(thread)

    def _admit_locked(self) -> int:
        count = 0
        for policy in self._policies.values():
            count += policy.admit(self.link.bdp)
        return count

    def _take_locked(self) -> Job | None:
        for bucket, policy in list(self._policies.items()):
            if (job := policy.take()) is not None:
                return job
            if not (policy.running or policy.has_queue):
                del self._policies[bucket]
        return None

    def _end_locked(self, job: Job) -> None:
        if (policy := self._policies.get(job.bucket)) is not None:
            policy.running.discard(job)

    def _note_backoff(self) -> None:
        for policy in list(self._policies.values()):
            policy.has_backoffs = True
        self.dispatch()

    def cancel(self, jobs: Iterable[Job]) -> None:
        """Drop those that nobody waits for. Safe in a finaliser."""
        for job in jobs:
            if not job.waiters and not job.is_open:
                job.is_cancelled = True
                if job.state is not State.STARTED:
                    self._cancelled.append(job)
        if self._cancelled and not is_reentrant():
            spawn(self._work)

    async def wait(self, jobs: Collection[Job], latches: Sequence[Latch]) -> None:
        """Wait for latches that the jobs open. Leaving early cancels what nobody else wants."""
        waiter = object()
        try:
            self._waiters.add(waiter)
            for job in jobs:
                job.waiters.add(waiter)
                job.is_cancelled = False
            if self._dispatching and threading.get_ident() in self._dispatching:
                spawn(self._work)  # this is a signal handler, and the jobs may have no thread yet
            self.dispatch()
            for latch in reversed(latches):  # the last is usually the latest: one wake-up
                await latch
        except BaseException:
            for job in jobs:
                job.waiters.discard(waiter)
            self.cancel(jobs)
            raise
        finally:
            self._waiters.discard(waiter)
        for job in jobs:
            job.waiters.discard(waiter)

    async def finish(self, job: Job) -> None:
        """Run a new demand to its end."""
        if self.is_reentrant():
            _run(job)
            return
        with locks.global_lock:
            self.add_locked(job)
        await self.wait((job,), (job,))

    async def call(self, function: Callable[[], T], path: str = "") -> T:
        """Run a function whose requests are for the bucket of `path`."""
        await self.finish(job := Call(function, True, path))
        return job.result()  # type: ignore[no-any-return]

    def _work(self) -> None:
        thread, job = threading.get_ident(), None
        is_nested = thread in self._threads  # `spawn` found no thread to start
        self._threads.add(thread)
        try:
            while True:
                with locks.global_lock:
                    if job is not None:
                        self._end_locked(job)
                    dropped = self._take_cancelled_locked() if self._cancelled else ()
                    # A new thread was started for a job that has been admitted already.
                    others = self._admit_locked() - (job is not None)
                    job = self._take_locked()
                for each in dropped:
                    _drop(each)
                for _ in range(others):
                    spawn(self._work)
                if job is None:
                    return
                job.on_backoff = self._note_backoff
                with owned_by(job):
                    _drop(job) if job.is_cancelled and not job.waiters else _run(job)
        finally:
            if not is_nested:
                self._threads.discard(thread)

    def _take_cancelled_locked(self) -> list[Job]:
        taken = []
        while self._cancelled:
            job = self._cancelled.pop()
            if job.is_cancelled and job.state is not State.STARTED:
                job.state = State.STARTED
                self._end_locked(job)
                taken.append(job)
        return taken


def _run(job: Job) -> None:
    try:
        job.run()
    finally:
        job.remaining = 0
        job.open()


def _drop(job: Job) -> None:
    job.drop()
    job.open()


_schedulers: Registry[Scheduler] = Registry()


def scheduler_of(link: Link) -> Scheduler:
    return _schedulers.get(id(link), lambda: Scheduler(link))


# For blocking calls that make requests of their own, which may wait for a link's scheduler.
# Each may hold a local file open.
background = Scheduler(Link(), lambda: min(WIDTH, request_limit()))
