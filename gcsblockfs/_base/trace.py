"""A timeline of requests and waits, as Chrome trace events."""

from __future__ import annotations

import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TextIO

from gcsblockfs._base.signals import ignoring_system_errors

# About 50 MB. The oldest events give way.
MOST_EVENTS = 100_000
# Later events are left out.
_LARGEST_STREAM = 256 << 20

# Gives what is known only later, when the trace is written.
Outcome = Callable[[], dict[str, Any]]


class _Event(NamedTuple):
    number: int
    category: str
    name: str
    began: float
    ended: float
    thread: int
    details: dict[str, Any]
    outcome: Outcome


class Tracer:
    def __init__(self, most_events: int = MOST_EVENTS) -> None:
        self._events: deque[_Event] = deque(maxlen=most_events)
        self._count = 0
        self._began = time.perf_counter()
        self._this_thread = threading.local()

    def add(
        self,
        category: str,
        name: str,
        began: float,
        details: dict[str, Any],
        outcome: Outcome = dict,
    ) -> None:
        """Record what this thread has been doing since `began`, by `time.perf_counter`."""
        self._count += 1
        ended, thread = time.perf_counter(), threading.get_native_id()
        self._keep(_Event(self._count, category, name, began, ended, thread, details, outcome))

    def _keep(self, event: _Event) -> None:
        self._events.append(event)

    def give_reason(self, reason: str) -> None:
        """Why this thread makes its next request."""
        self._this_thread.reason = reason

    def note_hedge(self) -> None:
        """Note that this thread is hedging its request."""
        self._this_thread.copied_at = time.perf_counter()

    def add_request(self, name: str, began: float, details: dict[str, Any]) -> None:
        reason = vars(self._this_thread).pop("reason", "demand")
        if (copied_at := vars(self._this_thread).pop("copied_at", None)) is not None:
            self.add("request", name, copied_at, {"reason": "second copy", **details})
        self.add("request", name, began, {"reason": reason, **details})

    def write(self, file: TextIO) -> None:
        events = self._events.copy()
        lines = (line for event in events for line in self._lines(event, event.outcome()))
        write_events(file, lines, max(0, self._count - len(events)))

    def _lines(self, event: _Event, outcome: dict[str, Any]) -> list[str]:
        process, details = os.getpid(), event.details | outcome
        common = {"cat": event.category, "name": event.name, "pid": process, "tid": event.thread}
        start, end = (round(1e6 * (at - self._began)) for at in (event.began, event.ended))
        if event.category != "wait":
            timing = {"ph": "X", "ts": start, "dur": end - start}
            return [json.dumps({**common, **timing, "args": details})]
        # A thread's coroutines wait at the same time, which only paired events can show.
        common["id"] = f"{process:x}{event.number:010x}"
        pair = {"ph": "b", "ts": start, "args": details}, {"ph": "e", "ts": end}
        return [json.dumps({**common, **each}) for each in pair]


class StreamingTracer(Tracer):
    """Appends each event at once to a file that exists, which many processes may share."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._began = 0.0  # the processes of a host share the clock
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND)

    def _keep(self, event: _Event) -> None:
        data = "".join(f"{line}\n" for line in self._lines(event, {})).encode()
        with ignoring_system_errors():
            if os.fstat(self._descriptor).st_size < _LARGEST_STREAM:
                os.write(self._descriptor, data)


def write_events(file: TextIO, lines: Iterable[str], dropped: int = 0) -> None:
    """Write a trace whose events are these lines of JSON."""
    file.write(f'{{"droppedEvents": {dropped}, "traceEvents": [')
    for position, line in enumerate(lines):
        file.write(f"{',' if position else ''}\n{line}")
    file.write("\n]}\n")
