"""What the scheduler runs."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any

from gcsblockfs._base.owners import Owner
from gcsblockfs._base.waiting import Outcome


class State(enum.Enum):
    QUEUED = enum.auto()
    ADMITTED = enum.auto()
    STARTED = enum.auto()


class Job(Outcome[Any], Owner):
    """One request and its retries. The latch opens once it has run or been dropped."""

    __slots__ = (
        "bucket",
        "is_backing_off",
        "is_cancelled",
        "is_demand",
        "on_backoff",
        "remaining",
        "state",
        "waiters",
    )

    def __init__(self, size: int, is_demand: bool, path: str = "") -> None:
        super().__init__()
        self.bucket = path[: path.find("/") + 1]
        # Then it takes no place among the running jobs, and none of the link.
        self.is_backing_off = False
        self.on_backoff: Callable[[], None] | None = None
        # The bytes that are still to come, as far as they are known.
        self.remaining = size
        self.is_demand = is_demand
        # Set from any thread. A running job looks at it between pieces.
        self.is_cancelled = False
        self.state = State.QUEUED
        self.waiters: set[object] = set()

    def is_wanted(self) -> bool:
        return not self.is_cancelled

    def is_prefetch(self) -> bool:
        return not (self.is_demand or self.waiters)

    def note_activity(self, is_backing_off: bool = False) -> None:
        self.is_backing_off = is_backing_off
        if is_backing_off and self.on_backoff is not None:
            self.on_backoff()

    def run(self) -> None:
        """Do the work. It must not raise."""
        raise NotImplementedError

    def drop(self) -> None:
        """Clean up, in place of `run`, after a cancellation that came before it began."""


class Call(Job):
    """A function that blocks, such as a request for metadata."""

    __slots__ = ("_function",)

    def __init__(
        self, function: Callable[[], object], is_demand: bool = True, path: str = ""
    ) -> None:
        super().__init__(0, is_demand, path)
        self._function = function

    def run(self) -> None:
        self.capture(self._function)
