"""The answers that one cache keeps, for every scope, within a budget of bytes."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from gcsblockfs._base.clock import RequestTime, request_time
from gcsblockfs._base.flights import Flights
from gcsblockfs._base.memory_limit import memory_limit
from gcsblockfs._base.table import Table
from gcsblockfs._catalog.answers import CatalogEntry, Listed, Name
from gcsblockfs._catalog.changes import OWN_WRITES, Changes, may_have_written, tell_other_processes
from gcsblockfs._catalog.freshness import Trust
from gcsblockfs._catalog.loops import Loops
from gcsblockfs._gcs.pages import Query
from gcsblockfs._sources.paths import folder_of, folders_above

if TYPE_CHECKING:  # it needs POSIX
    from gcsblockfs._sources.host.shared import SharedFolder

T = TypeVar("T")

# For listings and packed names, at about 250 and 350 bytes a name: a million of either fit.
BUDGET_BYTES = 384 << 20
# In a control group, the budget is at most this part of its memory limit.
_PARTS_OF_LIMIT = 8
# The latest names are kept as objects, at up to 3 KiB with their details. Older ones are packed.
MAX_NAMES = 25_000
_LISTINGS_PER_FOLDER = 64
_MAX_NOTES = 25_000
# Longer than a backoff, during which a request shows no activity.
_PATIENCE_SECONDS = 11.0
# The headers of a key and a value, and their place in the table.
_BYTES_PER_PACKED_NAME = 190


class Note(NamedTuple):
    value: Any
    asked_at: RequestTime


def _packed_key(scope: str, path: str) -> str:
    return f"{hash(scope):x} {path}"


class MetadataCache:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.now = partial(request_time, clock)
        limit = memory_limit()
        self.budget = BUDGET_BYTES if limit is None else min(BUDGET_BYTES, limit // _PARTS_OF_LIMIT)
        self.flights = Flights(_PATIENCE_SECONDS, clock)
        self.loops = Loops(clock)
        # Those of its filesystems, which must be told of its invalidations.
        self.cache_dirs: WeakValueDictionary[int, SharedFolder] = WeakValueDictionary()
        # What a `cache_dir` holds from before this time is not to be used.
        self.cleared_ns = 0
        # The changes that are known to this cache alone.
        self._changes = Changes()
        self._entries: Table[tuple[str, Name], CatalogEntry] = Table()
        self._packed: Table[str, bytes] = Table(
            weigh=lambda key, packed: len(key) + len(packed) + _BYTES_PER_PACKED_NAME
        )
        self._listings: Table[tuple[str, str], tuple[Listed, ...]] = Table(
            weigh=lambda _, listings: sum(each.listing.memory for each in listings)
        )
        self._notes: Table[tuple[str, Hashable], Note] = Table(_MAX_NOTES)

    # Changes

    def has_changed(self, asked_at: RequestTime, path: str) -> bool:
        return max(OWN_WRITES.of_name(path), self._changes.of_name(path))[0] > asked_at.serial

    def has_changed_under(self, asked_at: RequestTime, prefix: str) -> bool:
        return max(OWN_WRITES.under(prefix), self._changes.under(prefix))[0] > asked_at.serial

    def invalidate(self, path: str, below: bool = False) -> None:
        """Have every scope ask again about `path`; with `below`, about all that starts with it."""
        tell_other_processes(self.cache_dirs, path, below)
        self._changes.note(path, below)

    def invalidate_folders(self, path: str) -> None:
        """Have the folders that hold `path` listed again."""
        self._changes.note_above(path)

    def expire(self, path: str) -> None:
        """Invalidate a file or a directory with all that is in it, or everything for ""."""
        if path := path.rstrip("/"):
            self.invalidate(path)
        self.invalidate(path and f"{path}/", below=True)

    def clear(self) -> None:
        self.cleared_ns = time.time_ns()
        self._changes.note("", below=True)
        for table in (self._entries, self._packed, self._listings, self._notes):
            table.clear()
        self.loops.clear()

    # Names

    def latest(self, scope: str, name: Name) -> CatalogEntry | None:
        """The newest answer about a name, however old, from a request for it or a listing."""
        epoch, path = (OWN_WRITES.epoch, self._changes.epoch), name.path
        entry = kept = self._entries.get((scope, name))
        if entry is not None and entry.checked == epoch:
            return entry
        if name.generation is None and entry is None and self._packed.weight:
            packed = self._packed.get(_packed_key(scope, path))
            entry = CatalogEntry.unpack(packed) if packed else None
        if name.generation is None and self._listings.weight:
            newest = None
            for listed in self.listings_above(scope, path):
                rival = newest or entry
                if (rival is None or listed.asked_at > rival.asked_at) and listed.covers(path):
                    newest = listed
            if newest is not None:
                older, entry = entry, newest.entry(path)
                if older is not None and not may_have_written(older.asked_at, path):
                    entry.inherit(older, with_details=False)
        if entry is None:
            return None
        if self.has_changed(entry.asked_at, path):
            entry.is_overtaken = True
        entry.checked = epoch
        if entry is not kept:
            self.keep(scope, name, entry)
        return entry

    def keep(self, scope: str, name: Name, entry: CatalogEntry) -> None:
        if (rival := self._entries.get((scope, name))) and rival.asked_at > entry.asked_at:
            return
        self._entries.put((scope, name), entry)
        while self._entries.weight > MAX_NAMES and (oldest := self._entries.pop_oldest()):
            self._pack(*oldest[0], oldest[1])

    def _pack(self, scope: str, name: Name, entry: CatalogEntry) -> None:
        if name.generation is None:
            key = _packed_key(scope, name.path)
            if not entry.is_listed and (packed := entry.pack()):
                self._packed.put(key, packed)
            else:
                self._packed.pop(key)
            self._trim()

    def _trim(self) -> None:
        while self._packed.weight + self._listings.weight > self.budget:
            is_packed_larger = self._packed.weight > self._listings.weight
            (self._packed if is_packed_larger else self._listings).pop_oldest()

    # Listings

    @property
    def has_listings(self) -> bool:
        return bool(self._listings.weight)

    def listings_above(self, scope: str, path: str) -> list[Listed]:
        """Those of every folder that holds `path`, however old."""
        if not self._listings.weight:
            return []
        get = self._listings.get
        return [each for folder in folders_above(path) for each in get((scope, folder), ())]

    def listed(self, scope: str, query: Query) -> Listed | None:
        """The last answer to exactly this query, however old."""
        kept = self._listings.get((scope, folder_of(query.prefix)), ())
        return next((each for each in kept if each.query == query), None)

    def keep_listing(self, scope: str, listed: Listed) -> None:
        if listed.listing.memory > self.budget:
            return
        key = (scope, folder_of(listed.query.prefix))
        kept = self._listings.get(key, ())
        if any(each.query == listed.query and each.asked_at > listed.asked_at for each in kept):
            return
        others = [each for each in kept if each.query != listed.query]
        others.sort(key=lambda each: (each.is_whole, each.asked_at))
        room = self.budget - listed.listing.memory
        while len(others) >= _LISTINGS_PER_FOLDER or sum(o.listing.memory for o in others) > room:
            del others[0]
        self._listings.put(key, (*others, listed))
        self._changes.epoch = object()  # it may overtake entries
        self._trim()

    # Other answers

    def note(self, path: str, kind: Hashable) -> Note | None:
        """The last answer of this kind, unless `path` or something in it has changed since."""
        note = self._notes.get((path, kind))
        return None if note is None or self._is_overtaken(note.asked_at, path) else note

    def _is_overtaken(self, asked_at: RequestTime, path: str) -> bool:
        has_changed = self.has_changed_under if path.endswith("/") else self.has_changed
        return has_changed(asked_at, path)

    def remembered(self, path: str, kind: Hashable, trust: Trust, ask: Callable[[], T]) -> T:
        """The answer of `ask`, from an earlier call if `trust` allows. False is an absence."""

        def is_current(asked_at: RequestTime) -> bool:
            return trust.allows(asked_at) and not self._is_overtaken(asked_at, path)

        def may_reuse(asked_at: RequestTime, answer: T | None) -> bool:
            return bool(answer) or trust.allows_unsettled(asked_at)

        def ask_and_note(asked_at: RequestTime) -> T:
            answer = ask()
            self._notes.put((path, kind), Note(answer, asked_at))
            return answer

        note = self._notes.get((path, kind))
        if note is not None and is_current(note.asked_at) and may_reuse(note.asked_at, note.value):
            return note.value  # type: ignore[no-any-return]
        return self.flights.share((path, kind), ask_and_note, is_current, may_reuse)
