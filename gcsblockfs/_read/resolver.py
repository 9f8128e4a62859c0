"""From a name to its version, with as many of the wanted bytes as the same round trip can bring."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial

from gcsblockfs._base import locks
from gcsblockfs._base.ranges import Slice, merged, slice_span, total
from gcsblockfs._base.waiting import Steps, gather
from gcsblockfs._cache.blocks import Block
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.changes import may_have_written
from gcsblockfs._catalog.freshness import Trust, is_settled
from gcsblockfs._catalog.versions import Versions
from gcsblockfs._objects.first_fetch import FirstFetches
from gcsblockfs._objects.sizing import EDGE_BYTES, LARGEST_REQUEST, Request, Sizing
from gcsblockfs._objects.stored import Locate
from gcsblockfs._scheduler.jobs import State
from gcsblockfs._scheduler.policy import WIDTH
from gcsblockfs._scheduler.scheduler import Scheduler
from gcsblockfs._sources.fetcher import ObjectVersion

# A version, and those of its bytes that came with it but are not in the cache.
Resolved = tuple[ObjectVersion, list[Block]]

# After this many seconds, another call's request is not worth waiting for.
_STALLED = 1.0


class Resolver:
    """Asks for a version that the catalog may not give. `opening_range` is what an open wants."""

    def __init__(
        self,
        versions: Versions,
        store: BlockStore,
        scheduler: Scheduler,
        sizing: Sizing,
        first_fetches: FirstFetches,
        locate: Locate,
        opening_range: Callable[[str], Slice | None],
    ) -> None:
        self._versions = versions
        self._store = store
        self._scheduler = scheduler
        self._sizing = sizing
        self._first_fetches = first_fetches
        self._locate = locate
        self._opening_range = opening_range

    def start_of_download(self) -> Slice | None:
        """What the request for a download's version should bring, if any bytes are worth it."""
        most = min(LARGEST_REQUEST // (1 + self._scheduler.waiting), self._sizing.room)
        is_worth = self._store.is_enabled and most >= self._store.block_size
        return (0, max(EDGE_BYTES, most)) if is_worth else None

    async def resolve(self, name: Name, slices: Sequence[Slice] | None, trust: Trust) -> Resolved:
        """Learn the version, with the bytes of the slices if they are not here. None is an open."""
        began, counters = time.perf_counter(), self._store.counters
        try:
            if (version := await self._from_another_call(name, slices, trust)) is not None:
                return version, []
            last = self._versions.last_seen(name)
            missing = slices if last is None else self._missing(name.path, last, slices)
            if last is None or missing != []:
                return await self._fetch_first(name, missing, slices, trust)
            version, held = await self._confirm(name, last, slices, trust)
            if version == last and is_settled(last.written_at, self._versions.source.server_time()):
                counters.add("confirmations")
                counters.add_to_folder(name.path, "confirming", time.perf_counter() - began)
            else:  # so that its folders are not advised as immutable
                counters.add_to_folder(name.path, "changed")
            return version, held
        finally:
            counters.note_read_wait(name.path, began, None, not self._scheduler.waiting)

    async def _from_another_call(
        self, name: Name, slices: Sequence[Slice] | None, trust: Trust
    ) -> ObjectVersion | None:
        """The version, if another call's first fetch is bringing the same bytes."""
        other = self._first_fetches.under_way(name)
        if other is None or may_have_written(other.asked_at, name.path):
            return None
        requests = self._requests(name.path, slices)
        if len(requests) != 1 or not _covers(other.request, requests[0]):
            return None
        with locks.global_lock:
            self._scheduler.promote_locked(other)
            is_later = other.state is not State.STARTED
        if is_later or self._versions.is_current(other.asked_at, name.path, trust):
            await self._scheduler.wait((other,), (other.answered,))
            return (other.answered.value if is_later else None) or self._versions.known(name, trust)
        if other.unless is not None or self._versions.now().time - other.asked_at.time > _STALLED:
            return None
        # Its answer is too old for this call, but its bytes need not come twice.
        version = await self._look_up(name, trust)
        await self._scheduler.wait((other,), (other.answered,))
        return version

    def _missing(
        self, path: str, version: ObjectVersion, slices: Sequence[Slice] | None
    ) -> Sequence[Slice] | None:
        """Those parts of the slices that this host lacks of `version`. An open needs any part."""
        store, stored = self._store, self._locate(path, version)
        if not slices or self._versions.inflates(version):
            is_here = store.holds(stored.file) or not stored.absent((0, min(1, version.size)))
            return [] if is_here else slices
        spans = merged(slice_span(*each, version.size) for each in slices)
        gaps = [gap for span in spans for gap in store.find(stored.file, *span)[1]]
        gaps = [rest for gap in gaps for rest in stored.absent(gap)]
        return slices if gaps and gaps == spans else gaps

    async def _confirm(
        self, name: Name, last: ObjectVersion, slices: Sequence[Slice] | None, trust: Trust
    ) -> Resolved:
        """Ask whether `last` is live. If not, the same request brings the new version's bytes."""
        request = self._sizing.first_request(slices[0] if slices else None)
        # A generation alone tells neither whether an object has grown, nor if an old one is kept.
        is_plain = name.generation is None and last.generation and not last.is_growing
        # A `metadata_ttl` is renewed by a lookup, which renews the object's details too.
        is_plain = is_plain and self._versions.freshness.ttl is None
        if request is None or not is_plain or self._versions.shares_request(name, trust):
            return await self._look_up(name, trust), []
        return await self._first_fetch(name, request, slices[0] if slices else (0, 0), last)

    async def _fetch_first(
        self,
        name: Name,
        missing: Sequence[Slice] | None,
        slices: Sequence[Slice] | None,
        trust: Trust,
    ) -> Resolved:
        if not (requests := self._requests(name.path, missing)):
            return await self._look_up(name, trust), []
        if len(requests) == 1:
            return await self._first_fetch(name, requests[0], slices[0] if slices else (0, 0))
        # Each is of whichever version was live. Bytes of another are simply not used.
        return (await gather((self._first_fetch(name, r, (0, 0)) for r in requests), WIDTH))[0]

    def _look_up(self, name: Name, trust: Trust) -> Steps[ObjectVersion]:
        return self._scheduler.call(partial(self._versions.get, name, trust), name.path)

    def _requests(self, path: str, slices: Sequence[Slice] | None) -> list[Request]:
        """Slices that name their own ends go out at once, rather than wait for the version."""
        sizing = self._sizing
        first = sizing.first_request(slices[0] if slices else self._opening_range(path))
        if not slices or len(slices) == 1 or not self._store.is_enabled:
            return [first] if first else []
        plain = [(a, b) for a, b in slices if a is not None and b is not None and 0 <= a < b]
        spans = merged(plain, sizing.widest_gap())
        if not 0 < len(spans) <= 2 * WIDTH or total(spans) > sizing.room:
            return [first] if first else []  # how to join so many depends on the link
        wanted = (sizing.first_request(span, len(slices)) for span in spans[:WIDTH])
        return [*merged((each[0], each[1] or 0) for each in wanted if each)]

    async def _first_fetch(
        self, name: Name, request: Request, wanted: Slice, unless: ObjectVersion | None = None
    ) -> Resolved:
        while True:
            job = self._first_fetches.queue(name, request, None, wanted, unless)
            await self._scheduler.wait((job,), (job.answered,))
            if (version := job.answered.result()) is not None:
                held, job.held = job.held, []
                return version, held


def _covers(request: Request, other: Request) -> bool:
    if request[1] is None or other[1] is None:
        return request[1] is other[1] and request[0] <= other[0]
    return request[0] <= other[0] and other[1] <= request[1]
