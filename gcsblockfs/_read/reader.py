"""From a name to bytes, each call within one version."""

from __future__ import annotations

import bisect
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO, TypeVar

from gcsblockfs._base import locks
from gcsblockfs._base.clock import LATEST
from gcsblockfs._base.ranges import Slice, Span, blocks_of, merged, overlaps, slice_span, total
from gcsblockfs._base.waiting import Steps, block_on, gather
from gcsblockfs._cache.blocks import Block, join
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.freshness import Trust, is_bulk_step, is_settled
from gcsblockfs._objects.access import Access
from gcsblockfs._objects.first_fetch import Checked, FirstFetch, Request, covers, request_for
from gcsblockfs._objects.shared import file_key
from gcsblockfs._objects.sizing import EDGE_BYTES, LARGEST_REQUEST
from gcsblockfs._objects.stored import Stored
from gcsblockfs._prefetch.prefetcher import Prefetcher
from gcsblockfs._prefetch.visits import Visits
from gcsblockfs._read.cached_object import CachedObject
from gcsblockfs._read.inflated import InflatedObject, inflated_size
from gcsblockfs._scheduler.jobs import State
from gcsblockfs._scheduler.policy import WIDTH
from gcsblockfs._scheduler.scheduler import background
from gcsblockfs._sources.fetcher import ObjectVersion, VersionGoneError

T = TypeVar("T")

Content = CachedObject | InflatedObject
# A version, and those of its bytes that came with it but are not in the cache.
Resolved = tuple[ObjectVersion, list[Block]]

# An object that is overwritten all the time can go between the lookup and the read.
_VERSIONS_TRIED = 4
# After this many seconds, another call's request is not worth waiting for.
_STALLED = 1.0


class Reader:
    def __init__(self, access: Access) -> None:
        self.access = access
        self.cache = access.cache
        self.source = access.source
        self.versions = access.versions
        self._scheduler = access.scheduler
        self.prefetcher = Prefetcher(access)
        self.visits = Visits(self.prefetcher)

    def content(self, path: str, version: ObjectVersion) -> Content:
        """The readable content of a version. It blocks while a gzip-encoded object is measured."""
        stored = Stored(self.access, path, version)
        if not self.access.inflates(version):
            return CachedObject(stored, self.visits)
        measure = partial(inflated_size, CachedObject(stored, self.visits))
        metadata = self.cache.metadata
        for_ever = Trust(metadata.clock, LATEST, math.inf)
        size = metadata.remembered(path, ("inflated size", stored.file), for_ever, measure)
        return InflatedObject(CachedObject(stored, self.visits), size)

    def _open_reentrantly(self, name: Name) -> Content:
        """The gate for a call that has interrupted another: it asks, and joins no other request."""
        return self.content(name.path, self.source.stat(*name))

    async def _recovering(self, name: Name, attempt: Callable[[], Steps[T]]) -> T:
        """Run something that looks a name up and reads it, again if it met a stale version."""
        for _ in range(_VERSIONS_TRIED - 1):
            try:
                return await attempt()
            except VersionGoneError:
                self.versions.forget(name)
        return await attempt()

    def describe(self, name: Name, trust: Trust, with_details: bool = False) -> Content:
        async def attempt() -> Content:
            return self.content(name.path, self.versions.get(name, trust, with_details))

        return block_on(self._recovering(name, attempt))

    def open(self, name: Name) -> tuple[Content, bool]:
        """The object, and whether the server has just confirmed that its version is live."""
        return block_on(self.opening(name))

    async def opening(self, name: Name) -> tuple[Content, bool]:
        trust = self.visits.trust_for(name)
        if self._scheduler.is_reentrant():
            return self._open_reentrantly(name), True

        async def attempt() -> tuple[Content, bool]:
            known = self.versions.known(name, trust)
            if known is None:
                self.visits.note_request(name.path, is_lookup=False)
            version = known or (await self._resolve(name, None, trust))[0]
            self.versions.note_read(name, version, trust)
            if self.access.inflates(version):
                content = partial(self.content, name.path, version)
                return await background.call(content, name.path), not known
            stored = Stored(self.access, name.path, version)
            self.visits.note_read(stored, [], (), is_in_bulk=False)
            self.visits.note_answer(name)
            return CachedObject(stored, self.visits), not known

        return await self._recovering(name, attempt)

    async def cat(self, name: Name, slices: Sequence[Slice], bulk: Trust | None) -> list[bytes]:
        """Read slices of one version. `bulk` is the trust of the many-object call, if any."""
        trust, is_in_bulk = bulk or self.visits.trust_for(name), bulk is not None
        if slices == [(None, None)]:  # whoever asks for all of it again is looking for a change
            self.cache.metadata.loops.end_visit()
        if self._scheduler.is_reentrant():
            return _read_in_order(self._open_reentrantly(name), slices)

        async def attempt() -> list[bytes]:
            known = self.versions.known(name, trust)
            if known is None and not is_in_bulk:
                self.visits.note_request(name.path, is_lookup=False)
            version, held = (known, []) if known else await self._resolve(name, slices, trust)
            self.versions.note_read(name, version, trust)
            if self.access.inflates(version):
                return await background.call(
                    partial(self._inflate, name.path, version, slices), name.path
                )
            stored = Stored(self.access, name.path, version)
            spans = [slice_span(*each, version.size) for each in slices]
            if type(held) is Checked and held[-1].is_ready:
                return self._hand_over(stored, held, spans, is_in_bulk)
            content = CachedObject(stored, self.visits, False, is_in_bulk)
            content.has_waited = known is None
            content.held = [b for b in held if overlaps(merged(spans)[:1], b.start, b.end)]
            if len(spans) == 1:
                return [await content.reading(*spans[0])]
            return await content.reading_spans(spans)

        return await self._recovering(name, attempt)

    def _hand_over(
        self, stored: Stored, blocks: Checked, spans: list[Span], is_in_bulk: bool
    ) -> list[bytes]:
        """Serve a call from its own first fetch, with no second lookup or checksum."""
        store = stored.store
        with locks.global_lock, store:
            for block in blocks:
                if block.mark is not None:
                    store.use_locked(block)
        store.counters.add("bytes_served", count := total(spans))
        store.account.credit(count)
        self.prefetcher.state.recently_read.append(stored.file)
        self.visits.note_whole(stored, spans, is_in_bulk)
        return [join(blocks, *span) if span[0] < span[1] else b"" for span in spans]

    def _inflate(self, path: str, version: ObjectVersion, slices: Sequence[Slice]) -> list[bytes]:
        return _read_in_order(self.content(path, version), slices)

    async def _resolve(self, name: Name, slices: Sequence[Slice] | None, trust: Trust) -> Resolved:
        """Learn the version, with the bytes of the slices if they are not here. None is an open."""
        began = time.perf_counter()
        try:
            if (version := await self._from_another_call(name, slices, trust)) is not None:
                return version, []
            last = self.versions.last_seen(name)
            missing = slices if last is None else self._missing(name.path, last, slices)
            if last is None or missing != []:
                return await self._fetch_first(name, missing, slices, trust)
            version, held = await self._confirm(name, last, slices, trust)
            if version == last and is_settled(last.written_at, self.source.server_time()):
                self.access.note_confirmation(name.path, began)
            else:  # so that its folders are not advised as immutable
                self.access.store.counters.add_to_folder(name.path, "changed")
            return version, held
        finally:
            self.access.note_wait(name.path, began)

    async def _from_another_call(
        self, name: Name, slices: Sequence[Slice] | None, trust: Trust
    ) -> ObjectVersion | None:
        """The version, if another call's first fetch is bringing the same bytes."""
        other = self.cache.metadata.flights.flying.get(("first", self.access.scope, name))
        if other is None or self.versions.may_have_written(other.asked_at, name.path):
            return None
        if len(requests := self._requests(name.path, slices)) != 1 or not covers(
            other.request, requests[0]
        ):
            return None
        with locks.global_lock:
            self._scheduler.promote_locked(other)
            is_later = other.state is not State.STARTED
        if is_later or self.versions.is_current(other.asked_at, name.path, trust):
            await self._scheduler.wait((other,), (other.answered,))
            return (other.answered.value if is_later else None) or self.versions.known(name, trust)
        if other.unless is not None or self.cache.metadata.clock() - other.asked_at.time > _STALLED:
            return None
        # Its answer is too old for this call, but its bytes need not come twice.
        version = await self._look_up(name, trust)
        await self._scheduler.wait((other,), (other.answered,))
        return version

    def _missing(
        self, path: str, version: ObjectVersion, slices: Sequence[Slice] | None
    ) -> Sequence[Slice] | None:
        """Those parts of the slices that this host lacks of `version`. An open needs any part."""
        store, file = self.access.store, file_key(self.access.scope, path, version)
        if not slices or self.access.inflates(version):
            is_here = store.holds(file) or not self._absent(
                path, version, (0, min(1, version.size))
            )
            return [] if is_here else slices
        spans = merged(slice_span(*each, version.size) for each in slices)
        gaps = [gap for span in spans for gap in store.find(file, *span)[1]]
        gaps = [rest for gap in gaps for rest in self._absent(path, version, gap)]
        return slices if gaps and gaps == spans else gaps

    def _absent(self, path: str, version: ObjectVersion, span: Span) -> list[Span]:
        """A span from its first block that `cache_dir` lacks."""
        host, size = self.source.host_blocks(path, version), self.access.store.block_size
        for index in blocks_of(*span, size):
            if host is None or not host.has(index):
                return [(max(span[0], index * size), span[1])]
        return []

    async def _confirm(
        self, name: Name, last: ObjectVersion, slices: Sequence[Slice] | None, trust: Trust
    ) -> Resolved:
        """Ask whether `last` is live. If not, the same request brings the new version's bytes."""
        request = request_for(self.access, slices[0] if slices else None)
        # A generation alone tells neither whether an object has grown, nor if an old one is kept.
        is_plain = name.generation is None and last.generation and not last.is_growing
        # A `metadata_ttl` is renewed by a lookup, which renews the object's details too.
        is_plain = is_plain and self.versions.freshness.ttl is None
        if request is None or not is_plain or self.versions.shares_request(name, trust):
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
        return self._scheduler.call(partial(self.versions.get, name, trust), name.path)

    def _requests(self, path: str, slices: Sequence[Slice] | None) -> list[Request]:
        """Slices that name their own ends go out at once, rather than wait for the version."""
        access = self.access
        first = request_for(access, slices[0] if slices else self.prefetcher.opening_range(path))
        if not slices or len(slices) == 1 or not access.store.is_enabled:
            return [first] if first else []
        plain = [(a, b) for a, b in slices if a is not None and b is not None and 0 <= a < b]
        spans = merged(plain, access.request_cost())
        if not 0 < len(spans) <= 2 * WIDTH or total(spans) > access.room:
            return [first] if first else []  # how to join so many depends on the link
        wanted = (request_for(access, span, len(slices)) for span in spans[:WIDTH])
        return [*merged((each[0], each[1] or 0) for each in wanted if each)]

    async def _first_fetch(
        self, name: Name, request: Request, wanted: Slice, unless: ObjectVersion | None = None
    ) -> Resolved:
        while True:
            job = FirstFetch(self.access, name, request, None, wanted, unless).queue()
            await self._scheduler.wait((job,), (job.answered,))
            if (version := job.answered.result()) is not None:
                held, job.held = job.held, []
                return version, held

    def version_to_download(self, name: Name, trust: Trust) -> ObjectVersion:
        """The request that asks for the version also brings the object's start, or all of it."""
        if self._scheduler.is_reentrant():
            return self._open_reentrantly(name).version
        most = min(LARGEST_REQUEST // (1 + self._scheduler.waiting), self.access.room)
        if (version := self.versions.known(name, trust)) is None:
            if most < self.access.store.block_size or not self.access.store.is_enabled:
                return self.versions.get(name, trust, with_details=True)
            self.visits.note_request(name.path, is_lookup=False)
            version = block_on(self._resolve(name, [(0, max(EDGE_BYTES, most))], trust))[0]
        self.visits.note_whole(
            Stored(self.access, name.path, version), [(0, version.size)], is_bulk_step()
        )
        return version

    def download(
        self,
        name: Name,
        version: ObjectVersion,
        trust: Trust,
        file: BinaryIO,
        on_progress: Callable[[int, int], None],
    ) -> None:
        """Write a version, or the next if it is gone, to a seekable file.

        `on_progress` gets the bytes written and the total.
        """
        is_first = True

        async def attempt() -> None:
            nonlocal is_first
            live = version if is_first else self.versions.get(name, trust)
            self.versions.note_read(name, live, trust, is_download=True)
            content = self.content(name.path, live)
            is_first = False
            on_progress(0, content.size)
            try:
                content.download(file, lambda written: on_progress(written, content.size))
            except VersionGoneError:
                file.seek(0)
                file.truncate()
                raise

        block_on(self._recovering(name, attempt))


def _read_in_order(content: Content, slices: Sequence[Slice]) -> list[bytes]:
    """Overlapping slices are read as one, since going back in a gzip stream starts it anew."""
    spans = [slice_span(*each, content.size) for each in slices]
    starts = [start for start, _ in merged(spans)]
    pieces = [content.read(*span) for span in merged(spans)]
    at = [bisect.bisect(starts, start) - 1 for start, _ in spans]
    return [
        pieces[index][start - starts[index] : end - starts[index]] if start < end else b""
        for index, (start, end) in zip(at, spans, strict=True)
    ]
