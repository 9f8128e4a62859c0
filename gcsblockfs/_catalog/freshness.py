"""The one rule for when an answer may be used without asking again.

By default a call sees every change that ended before it began, so it uses only answers that were
asked for since then. Three things let it use older ones: a number for `metadata_ttl`, an
`immutable` prefix, and being part of a loop (see `loops.py`).
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from gcsblockfs._base.clock import EARLIEST, LATEST, RequestTime, request_time
from gcsblockfs._catalog.loops import LOOP_TTL, Loop, LoopMembers, Loops, unconfirmed_reads
from gcsblockfs._sources.fetcher import Source

# Up to this `metadata_ttl`, absences and recently written versions are asked for at each use.
_CAREFUL_TTL = 5.0
# A version younger than this is likely to be replaced again, as a checkpoint is.
SETTLING_SECONDS = 10.0


class Trust(NamedTuple):
    """Which answers one call may use."""

    clock: Callable[[], float]
    # An answer that was asked for after this is as good as the call's own.
    began: RequestTime
    # An earlier one serves for this many seconds, if it was asked for after `floor`.
    ttl: float = 0.0
    floor: RequestTime = EARLIEST
    loop: Loop | None = None

    def allows(self, asked_at: RequestTime) -> bool:
        return asked_at > self.began or (
            asked_at > self.floor and self.clock() - asked_at.time < self.ttl
        )

    def allows_unsettled(self, asked_at: RequestTime) -> bool:
        """Whether an answer of that time may report an absence, or a version just written."""
        return asked_at > self.began or (not self.is_careful and self.allows(asked_at))

    def without_loop(self) -> Trust:
        return self if self.loop is None else Trust(self.clock, self.began)

    @property
    def is_careful(self) -> bool:
        return self.ttl <= _CAREFUL_TTL


class _OuterCall(NamedTuple):
    began: RequestTime
    names_many: bool


_outer_call: ContextVar[_OuterCall | None] = ContextVar("outer_call", default=None)


@contextmanager
def steps_of(began: RequestTime | None, names_many: bool = True) -> Iterator[None]:
    """Make the public calls in the block steps of a call that `began` earlier, or with None not.

    The outermost such block counts. The steps of a call that names many objects are no visits of
    a loop.
    """
    outer = None if began is None else _outer_call.get() or _OuterCall(began, names_many)
    token = _outer_call.set(outer)
    try:
        yield
    finally:
        _outer_call.reset(token)


def is_bulk_step() -> bool:
    """Whether the present call is a step of one that names many objects."""
    return (outer := _outer_call.get()) is not None and outer.names_many


class Freshness:
    """Gives each call of one filesystem its `Trust`."""

    def __init__(
        self, clock: Callable[[], float], loops: Loops, ttl: float | None, immutable: Sequence[str]
    ) -> None:
        self.clock = clock
        self.ttl = ttl
        self._loops = loops
        self._immutable = tuple(immutable)
        # How the predictors say what a loop is: the set of names that a path is followed in.
        self.members_with: Callable[[str], LoopMembers | None] = lambda path: None

    def start(self) -> RequestTime:
        """When the present call began: now, unless it is a step of another."""
        outer = _outer_call.get()
        return request_time(self.clock) if outer is None else outer.began

    def for_call(self) -> Trust:
        """The trust of a call that lists, or names many objects."""
        if self.ttl is not None:
            return Trust(self.clock, LATEST, self.ttl)
        self._loops.end_visit()
        return Trust(self.clock, self.start())

    def for_change(self) -> Trust:
        """The trust of a call that copies, moves or removes, which a stale answer would mislead."""
        self._loops.end_visit()
        return Trust(self.clock, request_time(self.clock))

    def for_name(self, path: str, scope: str) -> Trust:
        """The trust of a call about one name, which may be part of a loop."""
        if self.ttl is not None or is_bulk_step():
            return self.for_call()
        if (members := self.members_with(path)) is None or path in unconfirmed_reads.open_writers:
            return self.for_call()
        began = self.start()
        loop, floor = self._loops.visit(scope, members, path, began)
        if not loop.is_trusted:
            return Trust(self.clock, began)
        return Trust(self.clock, began, LOOP_TTL, floor, loop)

    def lasting(self, path: str) -> Trust:
        """What holds for the version of `path` in every call, whenever that began."""
        return self.widened(Trust(self.clock, LATEST, self.ttl or 0.0), path)

    def for_prefetch(self, path: str, scope: str) -> Trust:
        """What the calls about the names after `path` are likely to be given."""
        if self.ttl is not None or self.is_immutable(path):
            return self.lasting(path)
        members = self.members_with(path)
        loop = None if members is None else self._loops.running(scope, members)
        if loop is None or not loop.is_trusted:
            return Trust(self.clock, LATEST)
        return Trust(self.clock, LATEST, LOOP_TTL, loop.began, loop)

    def is_immutable(self, path: str) -> bool:
        return bool(self._immutable) and f"{path}/".startswith(self._immutable)

    def widened(self, trust: Trust, path: str) -> Trust:
        """`trust`, extended if `path` is immutable. It holds for a version, not for an absence."""
        return Trust(self.clock, trust.began, math.inf) if self.is_immutable(path) else trust

    def server_time_at(self, asked_at: RequestTime, source: Source) -> float | None:
        """What the server's clock had reached when a request, now answered, began."""
        now = source.server_time()
        return None if now is None else now - (self.clock() - asked_at.time)


def is_settled(written_at: float | None, seen_at: float | None) -> bool:
    """Whether a version was seen to be old. `seen_at` is None if the source has no clock."""
    if written_at is None:
        # A source with no notion of time, such as most fetchers, has `metadata_ttl` alone.
        return seen_at is None
    return (time.time() if seen_at is None else seen_at) - written_at >= SETTLING_SECONDS
