"""Between one reader and the predictors: its reads go in, and their proposals are fetched."""

from __future__ import annotations

import sys
from collections.abc import Hashable

from gcsblockfs._base import locks
from gcsblockfs._base.ranges import merged, total
from gcsblockfs._base.settings import MiB
from gcsblockfs._cache.blocks import Block
from gcsblockfs._objects.sizing import EDGE_BYTES, whole_units
from gcsblockfs._objects.stored import Claim, Stored
from gcsblockfs._prefetch.predictors.events import Read
from gcsblockfs._prefetch.predictors.openings import Opening
from gcsblockfs._prefetch.predictors.parquet import Layout, ParquetColumns
from gcsblockfs._prefetch.replay.replay import RecordedReads
from gcsblockfs._prefetch.scans import Scan
from gcsblockfs._prefetch.state import History
from gcsblockfs._prefetch.visits import Observation, Visits
from gcsblockfs._scheduler.jobs import Job

# A reader has left a stream after this many misses elsewhere, and two more for each other stream.
_MISSES_TO_LEAVE = 2
_DEEP_IN_A_SCAN = 4 * MiB


class _Stream:
    """The prefetches that follow one pattern of one reader, and are dropped together."""

    __slots__ = ("jobs", "misses_since")

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.misses_since = 0


class ReadAhead:
    """Tells the predictors of one reader's reads, and prefetches what they propose."""

    def __init__(self, stored: Stored, visits: Visits, is_file: bool, is_in_bulk: bool) -> None:
        self._stored = stored
        self._visits = visits
        self._prefetcher = visits.prefetcher
        self._state = visits.prefetcher.state
        self._is_file = is_file
        self._is_in_bulk = is_in_bulk
        self._has_read = False
        self._scan = Scan(stored, self._state)
        self._seen: Observation | None = None
        self._opening: Opening | None = None
        # Held, so that an open file keeps its patterns however many others there are.
        self._history: History | None = None
        self._recorded: RecordedReads | None = None
        self._streams: dict[Hashable, _Stream] = {}

    @property
    def recorded(self) -> RecordedReads | None:
        """What is told of every read, while a replay is under way."""
        if (replay := self._state.replay) is None or self._is_in_bulk:
            return None
        if self._recorded is None or self._recorded.replay is not replay:
            self._recorded = RecordedReads(replay, self._prefetcher, self._stored, self._is_file)
        return self._recorded

    def stride(self, start: int, end: int) -> int:
        if not self._is_file:
            return end
        if self._history is not None and self._history.has_had_layout:
            return end  # in Parquet, what lies beyond a read is a column that it does not want
        return self._scan.stride(start, end)

    def note(self, start: int, end: int, claim: Claim, from_host: list[Block]) -> None:
        """Learn from a read whose own requests are under way, and prefetch what follows.

        While `cache_dir` serves every miss at once, prefetches would only cost time.
        """
        stored, state, layout = self._stored, self._state, None
        self._scan.follow(start, reach := max(end, claim.blocks[-1].end))
        if self._is_file and stored.size > EDGE_BYTES:
            if self._opening is None:
                self._opening = state.openings.add(stored.path, stored.size, start)
            self._opening.head = max(self._opening.head, self._scan.head)
        first_uses = [*claim.first_uses, *((block.start, block.end) for block in from_host)]
        is_recent = stored.file in state.recently_read
        if not first_uses and (self._has_read or is_recent):
            return
        self._has_read = True
        if not is_recent:
            state.recently_read.append(stored.file)
        if first_uses:
            state.calls_since_request = 0 if claim.first_uses else sys.maxsize
        if claim.first_uses and state.replay is not None:
            state.replay.note_first_use(claim.replayed_uses == len(claim.first_uses))
        is_partial = end - start < stored.size and stored.size > EDGE_BYTES
        history = None
        if stored.sizing.may_prefetch and is_partial and first_uses:
            history = self._history = self._history or self._prefetcher.history(stored)
            layout = self._prefetcher.layout(stored, history, end)
            stored.has_exact_reads = layout is not None
        used, columns = first_uses or [(start, end)], range(0)
        if layout is not None and end <= layout.footer_start:
            used, columns = [], layout.columns_of(start, end)[1]
        is_mid_scan = self._scan.covered_by(start) >= _DEEP_IN_A_SCAN and reach < stored.size
        if self._seen is not None and is_mid_scan and layout is None:
            self._visits.extend(stored, self._seen, merged(used))
        else:
            self._seen = self._visits.note_read(stored, used, columns, self._is_in_bulk)
        if self._seen is not None:
            self._seen.visit.is_open = self._is_file
        if history is not None:
            begins_scan = self._is_file and self._scan.begins_scan(start, end)
            read = Read(start, end, reach, total(claim.missing), begins_scan)
            self._predict(history, read, layout, may_prefetch=bool(claim.first_uses))

    def note_direct(self, start: int, end: int) -> None:
        self._state.calls_since_request = 0
        self._visits.note_read(self._stored, [(start, end)], (), self._is_in_bulk)

    def _predict(
        self, history: History, read: Read, layout: Layout | None, may_prefetch: bool
    ) -> None:
        stored, seen, state = self._stored, self._seen, self._state
        with locks.global_lock, state:
            scale = self._prefetcher.scale(stored.version, max(1, len(state.scans)))
            predictor, prediction = history.predictors.observe(read, scale, layout)
            left, stop = self._move(prediction.stream, read.missed), None
            if prediction.behind is not None:
                self._scan.take_share_locked(prediction.stream, read.reach)
                stop = (
                    seen and prediction.ahead and seen.series.stop_of(seen.visit, read.end, scale)
                )
        if predictor and read.missed:
            (share := stored.store.account.shares[predictor]).note_miss(scale.bdp)
            share.note_read(read.missed * prediction.was_foreseen)
        if left:
            stored.scheduler.cancel(left)
        if prediction.behind is not None:
            self._scan.leave_behind(*prediction.behind)
        if prediction.ahead and may_prefetch and not state.is_replaying:
            ahead = [(first, min(last, stop or last)) for first, last in prediction.ahead]
            is_exact = predictor == ParquetColumns.name
            ahead = stored.sizing.joined(ahead) if is_exact else whole_units(ahead, scale.unit)
            jobs = self._prefetcher.fetch(stored, ahead, predictor, scale)
            if (stream := self._streams.get(prediction.stream)) is not None:
                stream.jobs = [job for job in (*stream.jobs, *jobs) if not job.is_open]

    def _move(self, current: Hashable | None, missed: int) -> list[Job]:
        """Note the stream that the reader is on. Returns the jobs of those that it has left."""
        streams, left = self._streams, []
        if current is not None:
            streams.setdefault(current, _Stream()).misses_since = 0
        for key in list(streams) if missed else ():
            stream = streams[key]
            stream.misses_since += key != current
            if stream.misses_since > _MISSES_TO_LEAVE * len(streams):
                streams.pop(key, None)
                left += stream.jobs
        return left

    def stop(self) -> None:
        """Drop this reader's prefetches. Safe in a finaliser."""
        self._scan.end()
        if self._is_file and self._opening is None and self._stored.size > EDGE_BYTES:
            self._opening = self._state.openings.add(self._stored.path, self._stored.size, 0)
        if self._seen is not None:
            self._seen.visit.is_open = False
        streams, self._streams = self._streams, {}
        for key, stream in list(streams.items()):
            self._stored.scheduler.cancel(stream.jobs)
            self._state.scans.pop(key, None)
