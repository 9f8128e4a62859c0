"""Between one reader and the predictors: its reads go in, and their guesses become requests."""

from __future__ import annotations

from collections.abc import Hashable

from gcsblockfs._base.bookkeeping import books
from gcsblockfs._base.ranges import total
from gcsblockfs._objects import datasets
from gcsblockfs._objects.guessing import layout_of, place_guesses
from gcsblockfs._objects.shared import History, Lessons
from gcsblockfs._objects.stored import Claim, Stored
from gcsblockfs._prediction.credit import Advisor
from gcsblockfs._prediction.events import Prediction, Read
from gcsblockfs._prediction.parquet import Layout
from gcsblockfs._prediction.sizing import EDGE_BYTES
from gcsblockfs._scheduler.jobs import Job

# A reader has left a trail after this many misses elsewhere, and two more for each other trail.
_MISSES_TO_LEAVE = 2
# A scan gives up its share of the room once the others have moved this often, on average.
_TICKS_TO_LAPSE = 32


class _Trail:
    __slots__ = ("jobs", "misses_since")

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.misses_since = 0


class ReadAhead:
    """An object in a bulk call says nothing about which one is next: the call names them all."""

    __slots__ = ("_has_read", "_history", "_is_in_bulk", "_stored", "_trails")

    def __init__(self, stored: Stored, is_in_bulk: bool) -> None:
        self._stored = stored
        self._is_in_bulk = is_in_bulk
        self._has_read = False
        # Held, so that an open file keeps its patterns however many others there are.
        self._history: History | None = None
        self._trails: dict[Hashable, _Trail] = {}

    def note(self, start: int, end: int, claim: Claim) -> None:
        """Learn from a read whose own requests are under way, and guess what follows."""
        stored, layout = self._stored, None
        if self._has_read and not claim.first_uses:
            return
        self._has_read = True
        if claim.first_uses:
            stored.access.cache.reads_since_request = 0
        is_partial = end - start < stored.size and stored.size > EDGE_BYTES
        history = None
        if stored.access.may_guess and is_partial and claim.first_uses:
            history = self._history = self._history or stored.history()
            layout = layout_of(stored, history, end)
        used, columns = claim.first_uses or [(start, end)], range(0)
        if layout is not None and end <= layout.footer_start:
            used, columns = [], layout.columns_of(start, end)[1]
        seen = datasets.note(stored, used, columns, self._is_in_bulk)
        if history is not None:
            read = Read(start, end, max(end, claim.blocks[-1].end), total(claim.missing))
            self._predict(history, read, layout, seen)

    def note_direct(self, start: int, end: int) -> None:
        self._stored.access.cache.reads_since_request = 0
        datasets.note(self._stored, [(start, end)], (), self._is_in_bulk)

    def _predict(
        self, history: History, read: Read, layout: Layout | None, seen: datasets.Seen | None
    ) -> None:
        stored = self._stored
        access, lessons = stored.access, stored.access.cache.lessons
        with books.lock, lessons:
            advisor = history.advisor = history.advisor or Advisor()
            scale = access.scale(stored.version, max(1, len(lessons.scans)))
            advice = advisor.advise(read, scale, layout)
            left = self._move(advice[1].trail if advice else None, read.missed)
            if advice is not None and advice[1].behind is not None:
                self._note_scan(lessons, advice[1], is_finished=read.reach >= stored.size)
        if left:
            access.scheduler.cancel(left)
        if advice is not None and advice[1].ahead:
            account, prediction = advice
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

    def _note_scan(self, lessons: Lessons, prediction: Prediction, is_finished: bool) -> None:
        stored, scans = self._stored, lessons.scans
        lessons.ticks += 1
        scans.pop(prediction.trail, None)
        if not is_finished:
            scans[prediction.trail] = lessons.ticks
        while scans and lessons.ticks - next(iter(scans.values())) > _TICKS_TO_LAPSE * len(scans):
            scans.popitem(last=False)
        if stored.size > stored.store.max_bytes and prediction.behind is not None:
            with stored.store:
                stored.store.spend_locked(stored.file, *prediction.behind)

    def stop(self) -> None:
        """Drop this reader's guesses. Safe in a finaliser."""
        trails, self._trails = self._trails, {}
        if trails:
            access = self._stored.access
            access.scheduler.cancel([job for trail in list(trails.values()) for job in trail.jobs])
            if not access.scheduler.is_alone():
                with books.lock, access.cache.lessons:
                    for key in list(trails):
                        access.cache.lessons.scans.pop(key, None)
