"""From a name to bytes, each call within one version."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO, TypeVar

from gcsblockfs._base import locks
from gcsblockfs._base.clock import LATEST
from gcsblockfs._base.ranges import Slice, Span, merged, overlaps, slice_span, total
from gcsblockfs._base.waiting import Steps, block_on
from gcsblockfs._cache.blocks import join
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.freshness import Trust, is_bulk_step
from gcsblockfs._catalog.versions import Versions
from gcsblockfs._objects.first_fetch import Checked
from gcsblockfs._objects.stored import Locate, Stored
from gcsblockfs._prefetch.visits import Visits
from gcsblockfs._read.cached_object import CachedObject
from gcsblockfs._read.inflated import InflatedObject, inflated_size
from gcsblockfs._read.resolver import Resolver
from gcsblockfs._scheduler.scheduler import Scheduler, background
from gcsblockfs._sources.fetcher import ObjectVersion, VersionGoneError

T = TypeVar("T")

Content = CachedObject | InflatedObject

# An object that is overwritten all the time can go between the lookup and the read.
_VERSIONS_TRIED = 4


class Reader:
    def __init__(
        self,
        versions: Versions,
        scheduler: Scheduler,
        resolver: Resolver,
        visits: Visits,
        locate: Locate,
        cache: object,
    ) -> None:
        # An open file may outlive its filesystem, and its cache must stay the one that is shared.
        self._cache = cache
        self.versions = versions
        self._scheduler = scheduler
        self._resolver = resolver
        self._visits = visits
        self._locate = locate

    def content(self, path: str, version: ObjectVersion) -> Content:
        """The readable content of a version. It blocks while a gzip-encoded object is measured."""
        stored = self._locate(path, version)
        if not self.versions.inflates(version):
            return CachedObject(stored, self._visits)
        measure = partial(inflated_size, CachedObject(stored, self._visits))
        metadata = self.versions.metadata
        for_ever = Trust(metadata.clock, LATEST, math.inf)
        size = metadata.remembered(path, ("inflated size", stored.file), for_ever, measure)
        return InflatedObject(CachedObject(stored, self._visits), size)

    def _open_reentrantly(self, name: Name) -> Content:
        """The gate for a call that has interrupted another: it asks, and joins no other request."""
        return self.content(name.path, self.versions.source.stat(*name))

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
        trust = self._visits.trust_for(name)
        if self._scheduler.is_reentrant():
            return self._open_reentrantly(name), True

        async def attempt() -> tuple[Content, bool]:
            known = self.versions.known(name, trust)
            if known is None:
                self._visits.note_request(name.path, is_lookup=False)
            version = known or (await self._resolver.resolve(name, None, trust))[0]
            self.versions.note_read(name, version, trust)
            if self.versions.inflates(version):
                content = partial(self.content, name.path, version)
                return await background.call(content, name.path), not known
            stored = self._locate(name.path, version)
            self._visits.note_read(stored, [], (), is_in_bulk=False)
            self._visits.note_answer(name)
            return CachedObject(stored, self._visits), not known

        return await self._recovering(name, attempt)

    async def cat(self, name: Name, slices: Sequence[Slice], bulk: Trust | None) -> list[bytes]:
        """Read slices of one version. `bulk` is the trust of the many-object call, if any."""
        trust, is_in_bulk = bulk or self._visits.trust_for(name), bulk is not None
        if slices == [(None, None)]:  # whoever asks for all of it again is looking for a change
            self.versions.metadata.loops.end_visit()
        if self._scheduler.is_reentrant():
            return _read_in_order(self._open_reentrantly(name), slices)

        async def attempt() -> list[bytes]:
            known = self.versions.known(name, trust)
            if known is None and not is_in_bulk:
                self._visits.note_request(name.path, is_lookup=False)
            version, held = (
                (known, []) if known else await self._resolver.resolve(name, slices, trust)
            )
            self.versions.note_read(name, version, trust)
            if self.versions.inflates(version):
                return await background.call(
                    partial(self._inflate, name.path, version, slices), name.path
                )
            stored = self._locate(name.path, version)
            spans = [slice_span(*each, version.size) for each in slices]
            if type(held) is Checked and held[-1].is_ready:
                return self._hand_over(stored, held, spans, is_in_bulk)
            content = CachedObject(stored, self._visits, False, is_in_bulk)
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
        store.note_served(total(spans))
        self._visits.note_whole(stored, spans, is_in_bulk)
        return [join(blocks, *span) if span[0] < span[1] else b"" for span in spans]

    def _inflate(self, path: str, version: ObjectVersion, slices: Sequence[Slice]) -> list[bytes]:
        return _read_in_order(self.content(path, version), slices)

    def version_to_download(self, name: Name, trust: Trust) -> ObjectVersion:
        """The request that asks for the version also brings the object's start, or all of it."""
        if self._scheduler.is_reentrant():
            return self._open_reentrantly(name).version
        if (version := self.versions.known(name, trust)) is None:
            if (start := self._resolver.start_of_download()) is None:
                return self.versions.get(name, trust, with_details=True)
            self._visits.note_request(name.path, is_lookup=False)
            version = block_on(self._resolver.resolve(name, [start], trust))[0]
        self._visits.note_whole(
            self._locate(name.path, version), [(0, version.size)], is_bulk_step()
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
