"""Other processes: a new one for each run, and the workers that a run may start."""

import multiprocessing
import resource
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from multiprocessing.connection import Connection
from typing import Any

from harness import MiB
from harness.case import Run
from harness.contenders import Store

#: Called as `task(store, *arguments)` to do what is not timed; returns the work to be timed.
Task = Callable[..., Callable[[], Any]]

SILENCE_SECONDS = 1800
# What the contenders import, at once or on first use. Never gcsblockfs, whose tree a run chooses.
_COMMON_LIBRARIES = [
    "concurrent.futures.thread",
    "encodings.idna",
    "fsspec.implementations.asyn_wrapper",
    "fsspec.prefetcher",
    "gcsfs",
    "gcsfs.extended_gcsfs",
    "gcsfs.telemetry.schema",
    "google.cloud.storage",
    "numpy.random",
    "psutil",
    "tqdm",
]


class ChildError(Exception):
    """Another process failed, and has printed why."""


def peak_resident_mib() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / MiB if sys.platform == "darwin" else peak / 1024


def resident_mib() -> float:
    import psutil

    return psutil.Process().memory_info().rss / MiB


def preload(libraries: Iterable[str]) -> None:
    """Name what new processes find imported. They inherit no filesystem, cache or socket."""
    multiprocessing.set_forkserver_preload(sorted({*_COMMON_LIBRARIES, *libraries}))


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with _child("forkserver", _send_result, function, arguments) as pipe:
        return _receive(pipe)


def run_in_workers(
    run: Run, task: Task, arguments: Iterable[Sequence[Any]], *, timed: bool = True
) -> list[Any]:
    """Fork a process for each of `arguments` and release them together.

    The run's own process must not have made a request yet, or they would learn from it.
    """
    with ExitStack() as stack:
        pipes = [
            stack.enter_context(_child("fork", _work, run.store.with_our_options(), task, each))
            for each in arguments
        ]
        for pipe in pipes:
            _receive(pipe)
        with run.timed() if timed else nullcontext():
            for pipe in pipes:
                pipe.send("go")
            values, cpu_seconds = zip(*map(_receive, pipes), strict=True)
    if timed:
        run.figures["cpu_seconds"] = sum(cpu_seconds)
    return list(values)


@contextmanager
def _child(method: str, body: Callable[..., None], *arguments: Any) -> Iterator[Connection]:
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    process = context.Process(target=_live, args=(theirs, body, arguments))
    with ours:
        with theirs:
            process.start()
        try:
            yield ours
        finally:
            process.kill()
            process.join()


def _receive(pipe: Connection) -> Any:
    if not pipe.poll(SILENCE_SECONDS):
        raise ChildError(f"no answer for {SILENCE_SECONDS} s")
    try:
        message = pipe.recv()
    except EOFError:
        raise ChildError("the process died") from None
    if isinstance(message, ChildError):
        raise message
    return message


def _live(pipe: Connection, body: Callable[..., None], arguments: Sequence[Any]) -> None:
    try:
        body(pipe, *arguments)
    except Exception as error:
        traceback.print_exc()
        pipe.send(ChildError(f"{type(error).__name__}: {error}"))
    pipe.poll(SILENCE_SECONDS)  # Exiting takes CPU, which those that are still timed need.


def _send_result(pipe: Connection, function: Callable[..., Any], arguments: Sequence[Any]) -> None:
    pipe.send(function(*arguments))


def _work(pipe: Connection, store: Store, task: Task, arguments: Sequence[Any]) -> None:
    work = task(store.started(), *arguments)
    pipe.send("ready")
    pipe.recv()
    cpu_start = time.process_time()
    value = work()
    pipe.send((value, time.process_time() - cpu_start))
