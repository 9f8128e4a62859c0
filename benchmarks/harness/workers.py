"""Run a task in fresh processes, with their start-up and imports outside the timed span."""

import multiprocessing
import resource
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import psutil

from harness import MiB
from harness.case import Run
from harness.contenders import Store

#: Called as `task(store, *arguments)` to do what is not timed; returns the work to be timed.
Task = Callable[..., Callable[[], Any]]

WORKER_TIMEOUT_SECONDS = 1800


@dataclass(frozen=True)
class WorkerReport:
    value: Any
    cpu_seconds: float
    peak_growth_mib: float


def peak_resident_mib() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / MiB if sys.platform == "darwin" else peak / 1024


def resident_mib() -> float:
    return psutil.Process().memory_info().rss / MiB


def run_in_workers(
    run: Run, task: Task, arguments: Iterable[Sequence[Any]], *, timed: bool = True
) -> list[WorkerReport]:
    """Start a process for each of `arguments` and release them together."""
    # The fork server has only imported modules: its children inherit no cache, socket or peak.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["gcsfs", "google.cloud.storage", "psutil"])
    store = run.store.with_our_options()
    workers = []
    try:
        for each in arguments:
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(theirs, store, task, each), daemon=True)
            process.start()
            theirs.close()
            workers.append((process, ours))
        for _, pipe in workers:
            _receive(pipe)
        with run.timed() if timed else nullcontext():
            for _, pipe in workers:
                pipe.send("go")
            reports = [_receive(pipe) for _, pipe in workers]
        for process, pipe in workers:
            pipe.send("exit")
            process.join(timeout=10)
    finally:
        for process, pipe in workers:
            process.kill()
            process.join()
            pipe.close()
    if timed:
        run.figures["cpu_seconds"] = sum(report.cpu_seconds for report in reports)
    return reports


def _receive(pipe: Connection) -> Any:
    if not pipe.poll(WORKER_TIMEOUT_SECONDS):
        raise TimeoutError(f"a worker was silent for {WORKER_TIMEOUT_SECONDS} s")
    message = pipe.recv()
    if isinstance(message, Exception):
        raise message
    return message


def _work(pipe: Connection, store: Store, task: Task, arguments: Sequence[Any]) -> None:
    try:
        work = task(store.started(), *arguments)
        pipe.send("ready")
        pipe.recv()
        resident_before, cpu_start = resident_mib(), time.process_time()
        value = work()
        growth = peak_resident_mib() - resident_before
        pipe.send(WorkerReport(value, time.process_time() - cpu_start, growth))
    except Exception as error:
        traceback.print_exc()
        pipe.send(RuntimeError(f"in a worker: {error!r}"))
    pipe.recv()  # Exiting takes CPU, which the workers that are still timed need.
