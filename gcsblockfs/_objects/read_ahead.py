"""Between one reader and the predictors: its reads go in, and their guesses become requests."""

from __future__ import annotations

import sys
from collections.abc import Hashable

from gcsblockfs._base.bookkeeping import books
from gcsblockfs._base.ranges import merged, total
from gcsblockfs._base.settings import MiB
from gcsblockfs._cache.blocks import Block
from gcsblockfs._objects import datasets
from gcsblockfs._objects.guessing import layout_of, place_guesses
from gcsblockfs._objects.scans import Course
from gcsblockfs._objects.shared import History
from gcsblockfs._objects.stored import Claim, Stored
from gcsblockfs._prediction.credit import Advisor
from gcsblockfs._prediction.events import Prediction, Read
from gcsblockfs._prediction.parquet import Layout
from gcsblockfs._prediction.sizing import EDGE_BYTES
from gcsblockfs._scheduler.jobs import Job

# A reader has left a trail after this many misses elsewhere, and two more for each other trail.
_MISSES_TO_LEAVE = 2
_DEEP_IN_A_SCAN = 4 * MiB


class _Trail:
    __slots__ = ("jobs", "misses_since")

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.misses_since = 0


class ReadAhead:
    """An object in a bulk call says nothing about which one is next: the call names them all."""

    __slots__ = (
        "_course",
        "_has_read",
        "_history",
        "_is_file",
        "_is_in_bulk",
        "_seen",
        "_stored",
        "_trails",
    )

    def __init__(self, stored: Stored, is_file: bool, is_in_bulk: bool) -> None:
        self._stored = stored
        self._is_file = is_file
        self._is_in_bulk = is_in_bulk
        self._has_read = False
        self._course = Course(stored)
        self._seen: datasets.Seen | None = None
        # Held, so that an open file keeps its patterns however many others there are.
        self._history: History | None = None
        self._trails: dict[Hashable, _Trail] = {}

    def stride(self, start: int, end: int) -> int:
        if not self._is_file:
            return end
        if self._history is not None and self._history.has_had_layout:
            return end  # in Parquet, what lies beyond a read is a column that it does not want
        return self._course.stride(start, end)

    def note(self, start: int, end: int, claim: Claim, from_host: list[Block]) -> None:
        """Learn from a read whose own requests are under way, and guess what follows.

        While the host serves every miss at once, guesses would only cost time.
        """
        stored, cache, layout = self._stored, self._stored.access.cache, None
        self._course.follow(start, reach := max(end, claim.blocks[-1].end))
        first_uses = [*claim.first_uses, *((block.start, block.end) for block in from_host)]
        is_recent = stored.file in cache.recently_read
        if not first_uses and (self._has_read or is_recent):
            return
        self._has_read = True
        if not is_recent:
            cache.recently_read.append(stored.file)
        if first_uses:
            cache.reads_since_request = 0 if claim.first_uses else sys.maxsize
        is_partial = end - start < stored.size and stored.size > EDGE_BYTES
        history = None
        if stored.access.may_guess and is_partial and first_uses:
            history = self._history = self._history or stored.history()
            layout = layout_of(stored, history, end)
        used, columns = first_uses or [(start, end)], range(0)
        if layout is not None and end <= layout.footer_start:
            used, columns = [], layout.columns_of(start, end)[1]
        is_mid_scan = self._course.covered_by(start) >= _DEEP_IN_A_SCAN and reach < stored.size
        if self._seen is not None and is_mid_scan and layout is None:
            datasets.extend(stored, self._seen, merged(used))
        else:
            self._seen = datasets.note(stored, used, columns, self._is_in_bulk)
        if history is not None:
            begins_scan = self._is_file and self._course.begins_scan(start, end)
            read = Read(start, end, reach, total(claim.missing), begins_scan)
            self._predict(history, read, layout, may_guess=bool(claim.first_uses))

    def note_direct(self, start: int, end: int) -> None:
        self._stored.access.cache.reads_since_request = 0
        datasets.note(self._stored, [(start, end)], (), self._is_in_bulk)

    def _predict(
        self, history: History, read: Read, layout: Layout | None, may_guess: bool
    ) -> None:
        stored, seen = self._stored, self._seen
        access, lessons = stored.access, stored.access.cache.lessons
        with books.lock, lessons:
            advisor = history.advisor = history.advisor or Advisor()
            scale = access.scale(stored.version, max(1, len(lessons.scans)))
            account, prediction = advisor.advise(read, scale, layout) or (None, Prediction([]))
            left = self._move(prediction.trail, read.missed)
            if prediction.behind is not None:
                self._course.take_share_locked(prediction.trail, read.reach)
        if left:
            access.scheduler.cancel(left)
        if prediction.behind is not None:
            self._course.leave_behind(*prediction.behind)
        if account is not None and prediction.ahead and may_guess:
            ahead = prediction.ahead
            if seen is not None and prediction.behind is not None:
                with books.lock, lessons:
                    stop = seen.series.stop_of(seen.visit, read.end, scale)
                ahead = [(first, min(last, stop or last)) for first, last in ahead]
            ahead = stored.rounded(ahead, scale.unit)
            jobs = place_guesses(stored, ahead, account, scale)
            if (trail := self._trails.get(prediction.trail)) is not None:
                trail.jobs = [job for job in (*trail.jobs, *jobs) if not job.is_open]
            access.scheduler.dispatch()

    def _move(self, current: Hashable | None, missed: int) -> list[Job]:
        """Note the trail that the reader is on. Returns the guesses of those that it has left."""
        trails, left = self._trails, []
        if current is not None:
            trails.setdefault(current, _Trail()).misses_since = 0
        for key in list(trails) if missed else ():
            trail = trails[key]
            trail.misses_since += key != current
            if trail.misses_since > _MISSES_TO_LEAVE * len(trails):
                trails.pop(key, None)
                left += trail.jobs
        return left

    def stop(self) -> None:
        """Drop this reader's guesses. Safe in a finaliser."""
        self._course.end()
        trails, self._trails = self._trails, {}
        if trails:
            access = self._stored.access
            access.scheduler.cancel([job for trail in list(trails.values()) for job in trail.jobs])
            if not access.scheduler.is_alone():
                with books.lock, access.cache.lessons:
                    for key in list(trails):
                        access.cache.lessons.scans.pop(key, None)
