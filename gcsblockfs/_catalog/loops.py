"""Loops over many objects: the one exception to asking at every call.

A visit is the consecutive calls of one thread about one name. A loop is a run of visits, less than
a second apart, to different members of one set of names. It reads like one batch call: after its
first visits, an answer that was asked for since the loop began serves a visit. Without that, no
object could be prefetched while another is read.

Coming back to a name begins a new loop, so no answer ever serves two visits to a name.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import NamedTuple, Protocol
from weakref import WeakValueDictionary

from gcsblockfs._base.clock import EARLIEST, RequestTime
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.table import Table
from gcsblockfs._sources.paths import folders_above

# No answer that a loop uses is older than this.
LOOP_TTL = 5.0
# Between the calls of a loop, and from the first call of a visit to its last.
_LONGEST_GAP = 1.0
# A program that hands a few files to another is not in a loop.
_VISITS_THAT_ASK = 3
_LOOPS = 64
_THREADS = 1024
_NAMES = 25_000
# A write this soon after a read is taken to be computed from it.
_UPDATE_SECONDS = 60.0

# The thread that awaits a call, where another thread runs it.
awaiting_thread: ContextVar[int | None] = ContextVar("awaiting_thread", default=None)


class LoopMembers(Protocol):
    """The names that one predictor, or one `prefetch`, follows."""

    def __contains__(self, path: str, /) -> bool: ...

    def __hash__(self) -> int: ...


class Loop:
    __slots__ = ("began", "is_repeat", "is_trusted", "moved_at", "replaced", "visits")

    def __init__(self, began: RequestTime, is_repeat: bool) -> None:
        self.began = began
        self.is_repeat = is_repeat
        # The one member that was recently written when a page confirmed a further round.
        self.replaced: str | None = None
        self.moved_at = began.time
        self.visits = 0
        # False once a member is known to be changing.
        self.is_trusted = True


class _LatestVisit(NamedTuple):
    path: str
    loop: Loop
    began_at: float
    is_early: bool


class Loops:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.clear()
        repair_after_fork(self)

    def clear(self) -> None:
        self._loops: Table[tuple[str, LoopMembers], Loop] = Table(_LOOPS)
        self._visits: Table[int, _LatestVisit] = Table(_THREADS)
        # When each name was last called for. Any other name was not since `_forgotten`.
        self._called: Table[str, RequestTime] = Table()
        self._forgotten = EARLIEST

    after_fork = clear

    def running(self, scope: str, members: LoopMembers) -> Loop | None:
        loop = self._loops.get((scope, members))
        return loop if loop and self._clock() - loop.moved_at < _LONGEST_GAP else None

    def visit(
        self, scope: str, members: LoopMembers, path: str, now: RequestTime
    ) -> tuple[Loop, RequestTime]:
        """Note a call about a member. Returns its loop, and since when answers may serve it."""
        thread, loop = _caller(), self.running(scope, members)
        if loop is None and (loop := next(self._running_with(path, scope), None)) is not None:
            self._put(scope, members, loop)  # the set was listed again, and the loop goes on
        visit = self._visits.get(thread)
        if (
            visit is None
            or (visit.path, visit.loop) != (path, loop)
            or now.time - visit.began_at >= _LONGEST_GAP
        ):
            if loop is None or self._called.get(path, self._forgotten) >= loop.began:
                self._put(scope, members, loop := Loop(now, is_repeat=loop is not None))
            loop.visits += 1
            visit = _LatestVisit(path, loop, now.time, loop.visits <= _VISITS_THAT_ASK)
            self._visits.put(thread, visit)
        visit.loop.moved_at = now.time
        self._called.put(path, now)
        while self._called.weight > _NAMES and (oldest := self._called.pop_oldest()):
            self._forgotten = max(self._forgotten, oldest[1])
        return visit.loop, now if visit.is_early else visit.loop.began

    def begin(self, scope: str, members: LoopMembers, now: RequestTime, visited: list[str]) -> None:
        """Begin a loop whose first visits have just been made, and have asked."""
        for path in visited:
            self._called.put(path, now)
        self._put(scope, members, loop := Loop(now, is_repeat=False))
        loop.visits = _VISITS_THAT_ASK

    def _put(self, scope: str, members: LoopMembers, loop: Loop) -> None:
        self._loops.pop((scope, members))  # so that a snapshot shows it last
        self._loops.put((scope, members), loop)
        _with_loops[id(self)] = self

    def end_visit(self) -> None:
        """Make this thread's next call about the same name count as coming back to it."""
        if self._visits.weight:
            self._visits.pop(_caller())

    def distrust(self, path: str | None) -> None:
        # A loop over listings has folders as its members.
        for changed in [None] if path is None else [path, *folders_above(path)]:
            for loop in self._running_with(changed):
                loop.is_trusted = False
        if not self._loops.weight:
            _with_loops.pop(id(self), None)
            if self._loops.weight:  # one has begun just now
                _with_loops[id(self)] = self

    def note_recent(self, path: str, is_listed: bool) -> None:
        """Note that `path` was recently written, so a producer may be at work on its set.

        One member that the page of a further round shows as replaced is no sign of that. It is
        asked for at its own visit, as anything recently written is.
        """
        for loop in self._running_with(path):
            if is_listed and loop.is_repeat and loop.replaced is None:
                loop.replaced = path
            elif path != loop.replaced:
                loop.is_trusted = False

    def _running_with(self, path: str | None, scope: str | None = None) -> Iterator[Loop]:
        """The latest first."""
        for key in reversed(self._loops.snapshot()):
            if (loop := self.running(*key)) is None:
                self._loops.pop(key)
            elif scope in (None, key[0]) and (path is None or path in key[1]):
                yield loop


# Those that may have a running loop, so that idle caches cost a write nothing.
_with_loops: WeakValueDictionary[int, Loops] = WeakValueDictionary()


def distrust_loops(path: str | None) -> None:
    """End the trust of the loops over `path`, which this process has changed. None means all."""
    for reference in _with_loops.valuerefs():
        if (loops := reference()) is not None:
            loops.distrust(path)


def _caller() -> int:
    return awaiting_thread.get() or threading.get_ident()


class _UnconfirmedRead(NamedTuple):
    endpoint: str
    generation: str
    time: float
    # A thread, or None for a download, whose file any thread may go on to use.
    reader: int | None
    # The other threads that have read the live version since.
    informed: set[int | None]


class UnconfirmedReads:
    """The generations that loops have just read without asking.

    One may have been stale, so a write over it must name it as a precondition.
    """

    def __init__(self) -> None:
        self._reads: Table[str, _UnconfirmedRead] = Table(_NAMES)
        # A writer's precondition is fixed when it is opened, so reads of its path must ask.
        self.open_writers: WeakValueDictionary[str, object] = WeakValueDictionary()

    def add(self, endpoint: str, path: str, generation: str, is_download: bool) -> None:
        reader = None if is_download else _caller()
        self._reads.put(
            path, _UnconfirmedRead(endpoint, generation, time.monotonic(), reader, set())
        )

    def note_confirmed(self, path: str, is_download: bool = False) -> None:
        """Note that this caller has been given what is live at `path`, or told that nothing is."""
        if (read := self._reads.get(path)) is not None:
            read.informed.add(None if is_download else _caller())
            if read.reader in read.informed:
                self._reads.pop(path)

    def discard(self, *paths: str) -> None:
        for path in paths:
            self._reads.pop(path)

    def precondition(self, endpoint: str, path: str) -> str | None:
        """The generation that a write or a delete of `path` must find, if any."""
        read = self._reads.get(path)
        if read is None or read.endpoint != endpoint or _caller() in read.informed:
            return None
        return read.generation if time.monotonic() - read.time < _UPDATE_SECONDS else None


# For the whole process, since the write may go through another filesystem.
unconfirmed_reads = UnconfirmedReads()
