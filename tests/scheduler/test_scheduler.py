"""The scheduler's threads: no job is stranded, and none runs inside an interrupted call."""

import threading

import pytest
from helpers import PATIENCE
from reading_tools import eventually

from gcsblockfs._base import locks
from gcsblockfs._base.link import Link
from gcsblockfs._base.waiting import block_on
from gcsblockfs._base.workers import begin, spawn
from gcsblockfs._scheduler import scheduler as scheduler_module
from gcsblockfs._scheduler.jobs import Call
from gcsblockfs._scheduler.scheduler import Scheduler


@pytest.fixture
def scheduler():
    return Scheduler(Link())


def queued(scheduler):
    """A guess that gives the thread that it ran on."""
    with locks.global_lock:
        scheduler.add_locked(job := Call(threading.get_ident, is_demand=False))
    return job


def before_the_first_thread(monkeypatch, handler):
    """As if a signal came after jobs were admitted, and before they were given a thread."""

    def interrupted(task):
        monkeypatch.undo()
        handler()
        spawn(task)

    monkeypatch.setattr(scheduler_module, "spawn", interrupted)


def test_an_interrupt_strands_no_admitted_job(scheduler, monkeypatch):
    jobs = [queued(scheduler) for _ in range(3)]
    before_the_first_thread(monkeypatch, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        scheduler.dispatch()
    eventually(lambda: all(job.is_open for job in jobs))


@pytest.mark.timeout(PATIENCE)
def test_a_handler_can_wait_for_a_job_that_has_no_thread_yet(scheduler, monkeypatch):
    job = queued(scheduler)
    before_the_first_thread(monkeypatch, lambda: block_on(scheduler.wait([job], [job])))
    scheduler.dispatch()
    assert job.result() != threading.get_ident()


def test_a_call_that_interrupted_the_bookkeeping_does_its_own_work(scheduler):
    with locks.global_lock:
        assert begin(threading.get_ident)() == threading.get_ident()
        assert block_on(scheduler.call(threading.get_ident)) == threading.get_ident()


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_call_that_interrupted_the_bookkeeping_leaves_the_queue_alone(scheduler, is_cancelled):
    job = queued(scheduler)
    with locks.global_lock:
        scheduler.cancel([job]) if is_cancelled else scheduler.dispatch()
        assert not job.is_open
    scheduler.dispatch()
    eventually(lambda: job.is_open)


def test_a_job_does_not_wait_for_another(scheduler):
    def outer():
        return threading.get_ident(), block_on(scheduler.call(threading.get_ident))

    own, inner = block_on(scheduler.call(outer))
    assert own == inner != threading.get_ident()
