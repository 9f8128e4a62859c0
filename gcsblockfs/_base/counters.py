"""One cache's running totals. Counting never waits for a lock."""

from __future__ import annotations

import itertools
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from gcsblockfs._base.owners import current_owner
from gcsblockfs._base.ranges import Span
from gcsblockfs._base.trace import Tracer

# The name of a total, or a name with its labels:
#
#   ("requests", operation, status)   ("bytes", operation)   ("waiting", operation)
#   ("retries", cause)                ("folder", what, folder)
Key = str | tuple[str, ...]
# Every change to the bucket counts as a write.
READ, WRITE, LOOKUP, LISTING = OPERATIONS = "read", "write", "lookup", "list"
FOLDER = "folder"

_MOST_FOLDERS = 1000

# Each is told of every change to the totals of any cache. It must take no lock.
listeners: list[Callable[[Key, float], None]] = []


class _ThisThread(threading.local):
    is_waiting = False


_this_thread = _ThisThread()


class Counters:
    def __init__(self) -> None:
        self._by_thread: defaultdict[int, defaultdict[str, Any]] = defaultdict(
            partial(defaultdict, int)
        )
        # Threads share these. Only a free-threaded Python can lose an update.
        self._labelled: defaultdict[Key, float] = defaultdict(int)
        self._folders: set[str] = set()
        # The block store changes these in place, under the global lock.
        self.of_store: defaultdict[str, int] = defaultdict(int)
        self._published: defaultdict[str, int] = defaultdict(int)
        self.replies = 0
        self.tracer: Tracer | None = None

    def add(self, name: str, amount: float = 1) -> None:
        self._by_thread[threading.get_ident()][name] += amount
        if listeners:
            self._tell(name, amount)
            self.publish()
        if (tracer := self.tracer) is not None and name == "hedges":
            tracer.note_hedge()

    def add_labelled(self, key: Key, amount: float = 1) -> None:
        self._labelled[key] += amount
        if listeners:
            self._tell(key, amount)

    def add_to_folder(self, path: str, what: str, amount: float = 1) -> None:
        """Count it for the folder of `path` or, once there are too many, for one above that."""
        folder, folders = path[: path.rfind("/") + 1], self._folders
        while folder not in folders and len(folders) >= _MOST_FOLDERS and folder:
            folder = folder[: folder.rfind("/", 0, -1) + 1]
        if folder not in folders:
            parts = folder.split("/")[:-1]
            folders.update(itertools.accumulate((f"{part}/" for part in parts), initial=""))
        self.add_labelled((FOLDER, what, folder), amount)

    def note_request(self, operation: str, status: str, path: str, size: int) -> None:
        """One attempt has its reply, or has failed. `size` is that of the object's bytes in it."""
        self.replies += 1
        self.add_labelled(("requests", operation, status))
        self.add_to_folder(path, "requests")
        if size:
            self.add_to_folder(path, "bytes", size)
        if operation == WRITE:
            self.add_labelled(("bytes", WRITE), size)

    def note_retry(self, cause: str) -> None:
        self.add("retries")
        self.add_labelled(("retries", cause))
        if (tracer := self.tracer) is not None:
            tracer.give_reason("retry")

    def note_wait(self, operation: str, path: str, seconds: float) -> None:
        """Count a caller's wait, unless it lies within a `Waiting` block, which counts it."""
        if not _this_thread.is_waiting:
            self.add("seconds_waiting", seconds)
            self.add_labelled(("waiting", operation), seconds)
            self.add_to_folder(path, "waiting", seconds)

    def note_read_wait(
        self, path: str, began: float, span: Span | None, is_serial_miss: bool
    ) -> None:
        """Count a wait for a span, or else for the version, that `began` by `time.perf_counter`."""
        self.note_wait(READ, path, seconds := time.perf_counter() - began)
        if is_serial_miss:
            self.add("serial_misses")
            self.add("seconds_in_serial_misses", seconds)
        if self.tracer is not None:
            details = {"start": span[0], "end": span[1]} if span else {"for": "version"}
            self.tracer.add("wait", path, began, details)

    def publish(self) -> None:
        """Tell the listeners how the store's totals have changed."""
        totals, published = self.of_store, self._published
        for name in list(totals):
            change, published[name] = (total := totals[name]) - published[name], total
            if change:
                self._tell(name, change)

    def _tell(self, key: Key, amount: float) -> None:
        for listener in listeners:
            listener(key, amount)

    def totals(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for each in [self.of_store, *self._by_thread.values()]:
            for name in list(each):
                totals[name] += each[name]
        return totals

    def labelled(self) -> dict[Key, float]:
        return {key: self._labelled[key] for key in list(self._labelled)}


class Waiting:
    """Counts the time of a `with` block as a wait, if a reply arrived meanwhile.

    Of nested blocks the outermost counts, so the listing inside an `rm` is a part of that write.
    """

    __slots__ = ("_began", "_counters", "_is_outermost", "_operation", "_path", "_replies")

    def __init__(self, counters: Counters, operation: str, path: str) -> None:
        self._counters, self._operation, self._path = counters, operation, path
        self._is_outermost = not _this_thread.is_waiting
        self._began, self._replies = time.perf_counter(), counters.replies

    def __enter__(self) -> None:
        _this_thread.is_waiting = True

    def __exit__(self, *exception: object) -> None:
        if self._is_outermost:
            _this_thread.is_waiting = False
            if self._counters.replies != self._replies and not current_owner().is_prefetch():
                seconds = time.perf_counter() - self._began
                self._counters.note_wait(self._operation, self._path, seconds)
