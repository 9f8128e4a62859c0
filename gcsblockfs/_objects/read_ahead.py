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
from gcsblockfs._objects.shared import ActiveScan, History, Lessons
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
# A stride stays a small share of what its scan has read, and of its share of the room.
_LONGEST_STRIDE = 4 * MiB
_STRIDE_SHARE = 8
# A first read is worth a bet while it is at most this share of a trip.
_BET_SHARE = 4
_DEEP_IN_A_SCAN = 4 * MiB
# How much of a scan stays in memory although `cache_dir` has it too.
_KEPT_BESIDE_A_COPY = 16 * MiB


class _Trail:
    __slots__ = ("jobs", "misses_since")

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.misses_since = 0


class ReadAhead:
    """An object in a bulk call says nothing about which one is next: the call names them all."""

    __slots__ = (
        "_first_end",
        "_has_read",
        "_history",
        "_is_file",
        "_is_in_bulk",
        "_run",
        "_seen",
        "_stored",
        "_trails",
    )

    def __init__(self, stored: Stored, is_file: bool, is_in_bulk: bool) -> None:
        self._stored = stored
        self._is_file = is_file
        self._is_in_bulk = is_in_bulk
        self._has_read = False
        # Where the reads that follow one another began, and how far their blocks were taken.
        self._run = (0, 0)
        self._first_end: int | None = None
        self._seen: datasets.Seen | None = None
        # Held, so that an open file keeps its patterns however many others there are.
        self._history: History | None = None
        self._trails: dict[Hashable, _Trail] = {}

    def stride(self, start: int, end: int) -> int:
        """How far a read may take blocks that need no wait. Deep in a scan, that is past its end.

        The reads that follow are then bare hits, and one pass of bookkeeping serves them all.
        """
        stored, (first, taken), history = self._stored, self._run, self._history
        most, access = (start - first) // _STRIDE_SHARE, stored.access
        if not start <= taken < end or most < stored.store.block_size:
            return end
        if not access.may_guess or access.is_thrifty_with(stored.version):
            return end
        if history is not None and history.has_had_layout:
            return end  # in Parquet, what lies beyond a read is a column that it does not want
        room = access.room // max(1, len(access.cache.lessons.scans))
        return max(end, start + min(most, room // _STRIDE_SHARE, _LONGEST_STRIDE))

    def note(self, start: int, end: int, claim: Claim, from_host: list[Block]) -> None:
        """Learn from a read whose own requests are under way, and guess what follows.

        While the host serves every miss at once, guesses would only cost time.
        """
        stored, layout, (first, taken) = self._stored, None, self._run
        reach = max(end, claim.blocks[-1].end)
        self._run = (first, max(taken, reach)) if first <= start <= taken else (start, reach)
        first_uses = [*claim.first_uses, *((block.start, block.end) for block in from_host)]
        recent = stored.access.cache.recently_read
        if not first_uses and (self._has_read or stored.file in recent):
            return
        self._has_read = True
        if stored.file not in recent:
            recent.append(stored.file)
        if first_uses:
            stored.access.cache.reads_since_request = 0 if claim.first_uses else sys.maxsize
        is_partial = end - start < stored.size and stored.size > EDGE_BYTES
        history = None
        if stored.access.may_guess and is_partial and first_uses:
            history = self._history = self._history or stored.history()
            layout = layout_of(stored, history, end)
        used, columns = first_uses or [(start, end)], range(0)
        if layout is not None and end <= layout.footer_start:
            used, columns = [], layout.columns_of(start, end)[1]
        is_mid_scan = start - self._run[0] >= _DEEP_IN_A_SCAN and reach < stored.size
        if (seen := self._seen) is not None and is_mid_scan and layout is None:
            datasets.extend(stored, seen, merged(used))
        else:
            seen = self._seen = datasets.note(stored, used, columns, self._is_in_bulk)
        if history is not None:
            read = Read(start, end, reach, total(claim.missing), self._begins_scan(start, end))
            self._predict(history, read, layout, seen, may_guess=bool(claim.first_uses))

    def _begins_scan(self, start: int, end: int) -> bool:
        """A bet on a file's first read, which saves a scan one round trip.

        It is made only where the guess costs little link time, and not again once it is lost.
        """
        access = self._stored.access
        lessons, is_cheap = access.cache.lessons, end <= access.link.trip // _BET_SHARE
        if self._first_end is not None and 0 < start <= self._first_end < end:
            lessons.do_files_go_on = True
        self._first_end = None
        if start or end <= EDGE_BYTES or not self._is_file or not is_cheap:
            return False
        is_likely, lessons.do_files_go_on, self._first_end = lessons.do_files_go_on, False, end
        return is_likely

    def note_direct(self, start: int, end: int) -> None:
        self._stored.access.cache.reads_since_request = 0
        datasets.note(self._stored, [(start, end)], (), self._is_in_bulk)

    def _predict(
        self,
        history: History,
        read: Read,
        layout: Layout | None,
        seen: datasets.Seen | None,
        may_guess: bool,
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
        if advice is not None and advice[1].behind is not None:
            self._spend(*advice[1].behind)
        if advice is not None and advice[1].ahead and may_guess:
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
        scans = lessons.scans
        lessons.ticks += 1
        scans.pop(prediction.trail, None)
        if not is_finished:
            scans[prediction.trail] = ActiveScan(
                lessons.ticks, self._stored.file, self._stored.size
            )
        while scans and (
            lessons.ticks - next(iter(scans.values())).moved_at > _TICKS_TO_LAPSE * len(scans)
        ):
            scans.popitem(last=False)

    def _spend(self, start: int, end: int) -> None:
        """What a scan has passed goes first if the objects cannot fit, or the host has a copy."""
        stored, store = self._stored, self._stored.store
        has_copy = False
        if stored.access.has_cache_dir and start - self._run[0] >= _KEPT_BESIDE_A_COPY:
            host = stored.access.source.host_blocks(stored.path, stored.version)
            index = start // store.block_size
            has_copy = host is not None and host.has_room_for(store.max_bytes) and host.has(index)
        if has_copy or self._is_crowded_out():
            with books.lock, store:
                store.spend_locked(stored.file, start, end, has_copy)

    def _is_crowded_out(self) -> bool:
        """Whether this object and the others that are being scanned exceed the budget.

        By age alone, what a quick reader has passed would push out what a slow one reads next.
        """
        stored, most = self._stored, self._stored.store.max_bytes
        scans = stored.access.cache.lessons.scans
        if stored.size * max(1, len(scans)) <= most:
            return False
        with books.lock:
            sizes = {each.file: each.size for each in scans.values()}
        return sum({**sizes, stored.file: stored.size}.values()) > most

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
