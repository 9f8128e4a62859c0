"""A timeline of requests and waits, as Chrome trace events."""

from __future__ import annotations

import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TextIO

# About 50 MB. The oldest events give way.
MOST_EVENTS = 100_000

# Called when the trace is written, for what is known only later.
Details = dict[str, Any] | Callable[[], dict[str, Any]]


class _Event(NamedTuple):
    category: str
    name: str
    began: float
    ended: float
    thread: int
    details: Details


class Tracer:
    def __init__(self, most_events: int = MOST_EVENTS) -> None:
        self._events: deque[_Event] = deque(maxlen=most_events)
        self._count = 0
        self._began = time.perf_counter()
        self._this_thread = threading.local()

    def add(self, category: str, name: str, began: float, details: Details) -> None:
        """Record what this thread has been doing since `began`, by `time.perf_counter`."""
        self._count += 1
        ended, thread = time.perf_counter(), threading.get_native_id()
        self._events.append(_Event(category, name, began, ended, thread, details))

    def give_reason(self, reason: str) -> None:
        """Why this thread makes its next request."""
        self._this_thread.reason = reason

    def note_hedge(self) -> None:
        """This thread is hedging its request."""
        self._this_thread.copied_at = time.perf_counter()

    def add_request(self, name: str, began: float, details: dict[str, Any]) -> None:
        reason = vars(self._this_thread).pop("reason", "demand")
        if (copied_at := vars(self._this_thread).pop("copied_at", None)) is not None:
            self.add("request", name, copied_at, {"reason": "second copy", **details})
        self.add("request", name, began, {"reason": reason, **details})

    def write(self, file: TextIO) -> None:
        events = self._events.copy()
        file.write(f'{{"droppedEvents": {max(0, self._count - len(events))}, "traceEvents": [')
        for position, event in enumerate(self._formatted(events)):
            file.write(("," if position else "") + "\n" + json.dumps(event))
        file.write("\n]}\n")

    def _formatted(self, events: deque[_Event]) -> Iterator[dict[str, Any]]:
        process = os.getpid()
        for number, event in enumerate(events):
            common = {"cat": event.category, "name": event.name, "pid": process}
            details = event.details() if callable(event.details) else event.details
            start, end = (round(1e6 * (at - self._began)) for at in (event.began, event.ended))
            if event.category == "wait":
                # A thread's coroutines wait at the same time, which only paired events can show.
                common.update(tid=event.thread, id=number)
                yield {**common, "ph": "b", "ts": start, "args": details}
                yield {**common, "ph": "e", "ts": end}
            else:
                timing = {"tid": event.thread, "ph": "X", "ts": start, "dur": end - start}
                yield {**common, **timing, "args": details}
