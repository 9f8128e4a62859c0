"""One run under `replay`: its requests are recorded, and the last run's are proposed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from gcsblockfs._base import locks
from gcsblockfs._base.clock import LATEST, RequestTime
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.ranges import Span, aligned, clamp, limited
from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.freshness import Trust
from gcsblockfs._catalog.loops import LOOP_TTL, Loop
from gcsblockfs._gcs.pages import Query
from gcsblockfs._objects.fetches import REPLAY
from gcsblockfs._objects.sizing import is_cold, whole_units
from gcsblockfs._objects.stored import Stored
from gcsblockfs._prefetch.predictors.events import Scale
from gcsblockfs._prefetch.predictors.recorded import RecordedOrder
from gcsblockfs._prefetch.prefetcher import Prefetcher
from gcsblockfs._prefetch.replay.recording import LEVEL, OBJECT, TREE, Recorder, Recording, Subject
from gcsblockfs._sources.fetcher import ObjectVersion
from gcsblockfs._sources.paths import common_start, folder_of

# The link is not measured yet when a run begins.
_LEAST_BDP = 4 * MiB
# Reads that follow one another are recorded in steps that double up to this.
_LONGEST_STEP = 256 * KiB
_RENEWAL_SECONDS = 1.0
_LOOKUPS_WORTH_A_PAGE = 24
_DOUBT_TOLERATED, _MOST_DOUBT = 6, 32
# A file's reads are recorded in these units, and a hit within recorded ones is not news.
_PAGE = 4 * KiB
_PAGES_REMEMBERED = 1 << 17


class Replay:
    def __init__(
        self, recording: Recording, recorder: Recorder, began: RequestTime, is_of_job: bool = False
    ) -> None:
        self.recorder = recorder
        # That of `gcsblockfs run` gives way to the program's own, for the length of its block.
        self.is_of_job = is_of_job
        self._recording = recording
        self._order = RecordedOrder(recording)
        self._named = set(recording.subjects)
        self._began = began
        # As in a loop, a write over what was read unasked carries a precondition.
        self._loop = Loop(began, is_repeat=False)
        # The scopes and buckets that this run has used by itself.
        self._buckets: set[tuple[str, str]] = set()
        self._renewed = began.time, 0
        self._doubt = 0
        self._surveyed: set[str] = set()
        # By path: the spans that are due as soon as the version is known and the account allows.
        self._unresolved: dict[str, list[Span]] = {}
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._order.lose_place()

    @property
    def is_enough(self) -> bool:
        """Whether it serves the program's reads, so that no other predictor is needed."""
        return self._doubt <= _DOUBT_TOLERATED and self._order.is_matching

    def note_first_use(self, is_replayed: bool) -> None:
        """A call needed bytes or a version that none had needed before."""
        self._doubt = clamp(self._doubt + (-1 if is_replayed else 2), 0, _MOST_DOUBT)

    def trust(self, subject: Subject, trust: Trust) -> Trust:
        """What a call may use: for a recorded subject, this run's answers of the last seconds."""
        if subject not in self._named or trust.ttl > LOOP_TTL:
            return trust
        return Trust(trust.clock, trust.began, LOOP_TTL, self._began, self._loop)

    def note_name(self, prefetcher: Prefetcher, path: str) -> None:
        """Note that a call is about to ask the server about a name."""
        self.note_first_use(is_replayed=False)
        if self._order.place < 0:
            self._follow(prefetcher, path, partial(self._order.begin_at, path))

    def note(self, prefetcher: Prefetcher, subject: Subject, start: int = 0, end: int = 0) -> None:
        """Record a read, a lookup or a listing of the program's, and prefetch what follows it."""
        self.recorder.add(subject, start, end)
        if not self._recording:
            return
        path = subject.path
        self._follow(prefetcher, path, partial(self._order.observe, path, start, end))
        # The program's own request may have learned the version first.
        is_waiting = path in self._unresolved and not prefetcher.scheduler.is_reentrant()
        if is_waiting and (version := prefetcher.versions.last_seen(Name(path))):
            self._fetch(prefetcher, path, version)

    def _follow(self, prefetcher: Prefetcher, path: str, move: Callable[[], None]) -> None:
        order = self._order
        if not prefetcher.sizing.may_prefetch_objects or prefetcher.scheduler.is_reentrant():
            return
        self._buckets.add((prefetcher.versions.scope, path.partition("/")[0]))
        scale, now = _scale(prefetcher), prefetcher.versions.freshness.clock()
        with locks.global_lock:
            move()
            due = order.take_due(scale.window, prefetcher.allowance(REPLAY, scale))
            expiring = range(0)
            if order.is_matching and now - self._renewed[0] >= _RENEWAL_SECONDS:
                # As many as the program is likely to want in the next two such periods.
                stop = 3 * order.place - 2 * self._renewed[1] + 2
                expiring = range(order.place + 1, min(stop, order.fetched_to))
                self._renewed = now, order.place
        if due or expiring:
            self._propose(prefetcher, due, expiring)

    def _propose(self, prefetcher: Prefetcher, due: range, expiring: range) -> None:
        """Prefetch the requests that are due, and renew the answers of those that are expiring."""
        recording = self._recording
        subjects: dict[Subject, None] = {}
        for at in (*expiring, *due):
            subject = recording.subjects[at]
            is_ours = (prefetcher.versions.scope, subject.path.partition("/")[0]) in self._buckets
            if is_ours and not self._order.is_done(at):
                subjects[subject] = None
                if at in due and (span := (recording.starts[at], recording.ends[at]))[0] < span[1]:
                    self._unresolved.setdefault(subject.path, []).append(span)
        # An answer is renewed before it expires, so that it is still good when it is wanted.
        ttl = LOOP_TTL - 2 * _RENEWAL_SECONDS
        trust = Trust(prefetcher.versions.freshness.clock, LATEST, ttl, self._began, self._loop)
        unknown = []
        for kind, path, detail in subjects:
            if kind != OBJECT:
                prefetcher.list_ahead(Query(path, kind == TREE, match_glob=detail or None), trust)
            elif not detail:
                self._look_at_folder(prefetcher, path, trust)
            elif version := prefetcher.known(Name(path), trust):
                self._fetch(prefetcher, path, version)
            else:
                unknown.append(path)
        # One page may show them all. It is tried once, since the folder may hold far more.
        folder = folder_of(common_start(unknown)) if len(unknown) >= _LOOKUPS_WORTH_A_PAGE else ""
        prefix = folder if folder.count("/") > 1 and folder not in self._surveyed else None
        self._surveyed.add(folder)
        prefetcher.resolve(unknown, trust, prefix, partial(self._fetch, prefetcher))

    def _fetch(self, prefetcher: Prefetcher, path: str, version: ObjectVersion) -> None:
        versions, spans = prefetcher.versions, self._unresolved.pop(path, None)
        if spans and not (is_cold(version) or version.is_growing or versions.inflates(version)):
            stored, scale = prefetcher.locate(path, version), _scale(prefetcher)
            is_changed = Subject(OBJECT, path, version.generation) not in self._named
            wide = whole_units(spans, scale.unit) if is_changed else stored.sizing.joined(spans)
            prefetcher.fetch(stored, wide := limited(wide, scale.window), REPLAY, scale)
            inside = [(start, min(end, stored.size)) for start, end in wide if start < stored.size]
            if left := [gap for span in inside for gap in stored.store.find(stored.file, *span)[1]]:
                self._unresolved.setdefault(path, []).extend(left)

    def _look_at_folder(self, prefetcher: Prefetcher, path: str, trust: Trust) -> None:
        """A name that was no object is asked for again, unless its parent shows it as a folder."""
        if Subject(LEVEL, parent := folder_of(path), "") in self._named:
            prefetcher.list_ahead(Query(parent, flat=False), trust)


def _scale(prefetcher: Prefetcher) -> Scale:
    scale = prefetcher.scale(None)
    return scale._replace(bdp=max(scale.bdp, _LEAST_BDP))


def subject_of(query: Query) -> Subject:
    return Subject(TREE if query.flat else LEVEL, query.prefix, query.match_glob or "")


class RecordedReads:
    """Turns the reads of one file or call into few requests of the recording."""

    def __init__(
        self, replay: Replay, prefetcher: Prefetcher, stored: Stored, is_file: bool
    ) -> None:
        self.replay = replay
        self._prefetcher = prefetcher
        self._subject = Subject(OBJECT, stored.path, stored.version.generation)
        self._store, self._size, self._unit = stored.store, stored.size, _PAGE if is_file else 1
        self._pages: set[int] = set()
        # Where the latest run of reads began, and how far it is recorded.
        self._run = (0, 0)

    def hit(self, file: str, start: int, end: int) -> bytes | None:
        """Serve a read as `BlockStore.hit` does, and record it."""
        data, pages = self._store.hit(file, start, end), self._pages
        if data and not (start // _PAGE in pages and (end - 1) // _PAGE in pages):
            if len(pages) > _PAGES_REMEMBERED:
                pages.clear()
            pages.update(range(start // _PAGE, (end - 1) // _PAGE + 1))
            self.note(start, end)
        return data

    def note(self, start: int, end: int) -> None:
        (first, recorded), (start, end) = self._run, aligned(start, end, self._unit)
        if self._prefetcher.state.replay is not self.replay:  # the file has outlived the block
            return
        if first <= start and min(end, self._size) <= recorded:
            return
        if first <= start <= recorded > 0:
            start, end = recorded, end + min(recorded - first, _LONGEST_STEP)
        else:
            first = start
        self._run = first, (end := min(end, self._size))
        self.replay.note(self._prefetcher, self._subject, start, end)
