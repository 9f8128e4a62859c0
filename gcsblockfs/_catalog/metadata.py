"""What is known about names: versions, absences, directories and listings.

An answer is dated from when its request began, and use never renews it. Each reader applies its
own TTL, and an expired version stays so that its blocks can be revalidated without data.

A request can be overtaken by one of our own writes: it starts, the write lands and invalidates,
and the old answer then arrives. So a `Ticket` is taken before asking, and an answer is kept only
if nothing that it covers was written since.
"""

from __future__ import annotations

import functools
import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sized
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from cachetools import LRUCache

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.status import StatusError, own_copy
from gcsblockfs._sources.fetcher import ObjectVersion

P = ParamSpec("P")
T = TypeVar("T")

# A name takes about 1 KiB, or 3 KiB with the whole resource that a listing gives.
MAX_NAMES = 25_000
_MAX_LISTINGS = 1024
# Some kinds of fact name a generation, so an object that is often overwritten has ever more.
_FACTS_PER_NAME = 64
_WRITES_REMEMBERED = 1024


class Ticket(NamedTuple):
    time: float
    writes: int


class Fact(NamedTuple):
    value: Any
    time: float


class _Question:
    """A request in progress, whose answer other threads may share."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket
        self.answer: tuple[Any] | StatusError | None = None
        self.lock = threading.Lock()
        self.lock.acquire()


def _locked(
    method: Callable[Concatenate[MetadataCache, P], T],
) -> Callable[Concatenate[MetadataCache, P], T]:
    @functools.wraps(method)
    def locked(self: MetadataCache, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._lock:
            try:
                return method(self, *args, **kwargs)
            except BaseException:  # Ctrl-C may have cut an update short
                self._reset()
                raise

    return locked


class MetadataCache:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self._lock = threading.Lock()
        self._questions: dict[Hashable, _Question] = {}
        self._writes = 0
        self._reset()
        repair_after_fork(self)

    def _reset(self) -> None:
        # By path, then by what was asked and with whose rights.
        self._facts: LRUCache[str, dict[Hashable, Fact]] = LRUCache(MAX_NAMES)
        self._listings: LRUCache[tuple[str, Hashable], Fact] = LRUCache(
            MAX_NAMES, getsizeof=lambda fact: max(len(fact.value), MAX_NAMES // _MAX_LISTINGS)
        )
        # Counting a write that is not remembered makes every earlier ticket void.
        # Each path comes with whether we wrote it, or only found that someone else had.
        self._written: deque[tuple[str, bool]] = deque(maxlen=_WRITES_REMEMBERED)
        self._writes += 1

    def after_fork(self) -> None:
        if self._lock.locked():
            self._reset()
        self._lock, self._questions = threading.Lock(), {}

    def ticket(self) -> Ticket:
        return Ticket(self.clock(), self._writes)

    def is_fresh(self, since: float, ttl: float) -> bool:
        return self.clock() - since < ttl

    def _is_overtaken_locked(self, ticket: Ticket, prefix: str) -> bool:
        count = self._writes - ticket.writes
        recent = itertools.islice(reversed(self._written), count)
        return count > len(self._written) or any(path.startswith(prefix) for path, _ in recent)

    @_locked
    def may_have_written(self, ticket: Ticket, path: str) -> bool:
        count = self._writes - ticket.writes
        recent = itertools.islice(reversed(self._written), count)
        return count > len(self._written) or (path, True) in recent

    @_locked
    def is_overtaken(self, ticket: Ticket, prefix: str) -> bool:
        return self._is_overtaken_locked(ticket, prefix)

    @_locked
    def get(self, path: str, kind: Hashable) -> Fact | None:
        return self._facts.get(path, {}).get(kind)

    @_locked
    def put(self, ticket: Ticket, prefix: str, facts: Iterable[tuple[str, Hashable, Any]]) -> None:
        """Record `(path, kind, value)` facts, all about paths that start with `prefix`."""
        if self._is_overtaken_locked(ticket, prefix):
            return
        for path, kind, value in itertools.islice(facts, MAX_NAMES):
            if path not in self._facts:
                self._facts[path] = {kind: Fact(value, ticket.time)}
            elif kind not in (known := self._facts[path]) or known[kind].time <= ticket.time:
                known.pop(kind, None)
                known[kind] = Fact(value, ticket.time)
                if len(known) > _FACTS_PER_NAME:
                    del known[next(iter(known))]

    @_locked
    def get_listing(self, prefix: str, kind: Hashable) -> Fact | None:
        return self._listings.get((prefix, kind))

    @_locked
    def put_listing(self, ticket: Ticket, prefix: str, kind: Hashable, listing: Sized) -> None:
        if len(listing) <= MAX_NAMES and not self._is_overtaken_locked(ticket, prefix):
            self._listings[prefix, kind] = Fact(listing, ticket.time)

    @_locked
    def invalidate(
        self, path: str, below: bool = False, is_write: bool = True
    ) -> dict[str, dict[Hashable, Fact]]:
        """Forget `path` and its parents for everyone; with `below`, all that starts with it too.

        Returns what was known, the parents aside.
        """
        names = [name for name in self._facts if name.startswith(path)] if below else [path]
        forgotten = {name: self._facts.pop(name, {}) for name in names}
        self._written.append((path, is_write))
        self._writes += 1
        parent = path
        while parent:
            parent = parent.rpartition("/")[0]
            self._facts.pop(parent, None)
            self._facts.pop(f"{parent}/", None)
        for key in list(self._listings):
            if path.startswith(key[0]) or (below and key[0].startswith(path)):
                del self._listings[key]
        if below:
            self._written.clear()  # voids every ticket
        return forgotten

    def forget_written(self, path: str, below: bool) -> list[tuple[str, str, ObjectVersion]]:
        """Invalidate after our own write. Returns the versions whose blocks must go."""
        return [
            (kind[0], name, fact.value)
            for name, facts in self.invalidate(path, below).items()
            for kind, fact in facts.items()
            if isinstance(fact.value, ObjectVersion) and isinstance(kind, tuple)
        ]

    def expire(self, prefix: str) -> None:
        """Like `invalidate`, but versions stay as last seen, so their blocks can be renewed."""
        forgotten = self.invalidate(prefix, below=True)
        facts = (
            (path, kind, fact.value)
            for path, known in forgotten.items()
            for kind, fact in known.items()
        )
        self.put(Ticket(-math.inf, self._writes), prefix, facts)

    @_locked
    def clear(self) -> None:
        self._reset()

    def ask_once(self, path: str, kind: Hashable, ttl: float, ask: Callable[[Ticket], T]) -> T:
        """Call `ask`, or share the outcome of a call in progress that would be fresh enough."""
        key = (path, kind)
        while True:
            mine = _Question(self.ticket())
            try:
                theirs = self._questions.setdefault(key, mine)
                is_stale = not self.is_fresh(theirs.ticket.time, ttl)
                if theirs is mine or is_stale or self.is_overtaken(theirs.ticket, path):
                    answer = ask(mine.ticket)
                    mine.answer = (answer,)
                    return answer
            except StatusError as error:
                mine.answer = own_copy(error)
                raise
            finally:
                if self._questions.get(key) is mine:
                    del self._questions[key]
                mine.lock.release()
            with theirs.lock:
                shared = theirs.answer
            if isinstance(shared, StatusError):
                raise own_copy(shared)
            if shared is not None:  # otherwise its asker was interrupted
                return shared[0]  # type: ignore[no-any-return]
