"""From a name to bytes, each call within one version."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO, TypeVar

from gcsblockfs._base.bookkeeping import books
from gcsblockfs._base.ranges import Slice, merged, slice_span, total
from gcsblockfs._base.waiting import Steps, block_on, gather
from gcsblockfs._cache.blocks import Block
from gcsblockfs._catalog.versions import Name
from gcsblockfs._objects import datasets
from gcsblockfs._objects.access import Access
from gcsblockfs._objects.cached_object import CachedObject
from gcsblockfs._objects.first_fetch import FirstFetch, Request, covers, request_for
from gcsblockfs._objects.inflated import InflatedObject, inflated_size
from gcsblockfs._objects.shared import file_key
from gcsblockfs._objects.stored import Stored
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


class Reader:
    def __init__(self, access: Access) -> None:
        self.access = access
        self.cache = access.cache
        self.source = access.source
        self.versions = access.versions
        self._scheduler = access.scheduler

    def content(self, path: str, version: ObjectVersion) -> Content:
        """For a file. It blocks while a gzip-encoded object is measured."""
        stored = Stored(self.access, path, version)
        if not self.access.inflates(version):
            return CachedObject(stored)
        measure = partial(inflated_size, CachedObject(stored))
        if self._scheduler.is_alone():
            return InflatedObject(CachedObject(stored), measure())
        size = self.cache.metadata.remembered(
            path, ("inflated size", stored.file), math.inf, measure
        )
        return InflatedObject(CachedObject(stored), size)

    async def _recovering(self, name: Name, attempt: Callable[[], Steps[T]]) -> T:
        """Run something that looks a name up and reads it, again if it met a stale version."""
        for _ in range(_VERSIONS_TRIED - 1):
            try:
                return await attempt()
            except VersionGoneError:
                self.versions.forget(name)
        return await attempt()

    def describe(self, name: Name, with_details: bool = False) -> Content:
        async def attempt() -> Content:
            return self.content(name.path, self.versions.get(name, with_details))

        return block_on(self._recovering(name, attempt))

    def open(self, name: Name) -> tuple[Content, bool]:
        """The object, and whether the server has just confirmed that its version is live."""
        return block_on(self.opening(name))

    async def opening(self, name: Name) -> tuple[Content, bool]:
        async def attempt() -> tuple[Content, bool]:
            known = self.versions.known(name)
            version = known or (await self._resolve(name, None))[0]
            if self.access.inflates(version):
                return await background.call(partial(self.content, name.path, version)), not known
            stored = Stored(self.access, name.path, version)
            if not self._scheduler.is_alone():
                datasets.note(stored, [], (), is_in_bulk=False)
            return CachedObject(stored), not known

        return await self._recovering(name, attempt)

    async def cat(self, name: Name, slices: Sequence[Slice], is_in_bulk: bool) -> list[bytes]:
        async def attempt() -> list[bytes]:
            known = self.versions.known(name)
            version, held = (known, []) if known else await self._resolve(name, slices)
            if self.access.inflates(version):
                return await background.call(partial(self._inflate, name.path, version, slices))
            content = CachedObject(Stored(self.access, name.path, version), False, is_in_bulk)
            spans = [slice_span(*each, version.size) for each in slices]
            wanted = merged(spans)
            content.held = [b for b in held if wanted and b.start <= wanted[0][0] < b.end]
            if len(spans) == 1:
                return [await content.reading(*spans[0])]
            return await content.reading_spans(spans)

        return await self._recovering(name, attempt)

    def _inflate(self, path: str, version: ObjectVersion, slices: Sequence[Slice]) -> list[bytes]:
        content = self.content(path, version)
        spans = [slice_span(*each, content.size) for each in slices]
        in_order = {span: content.read(*span) for span in sorted(spans)}
        return [in_order[span] for span in spans]

    async def _resolve(self, name: Name, slices: Sequence[Slice] | None) -> Resolved:
        """Learn the version, with the bytes of the slices if they are not here. None is an open."""
        if self._scheduler.is_alone():
            return self.source.stat(*name), []
        began, self.cache.reads_since_request = time.perf_counter(), 0
        try:
            requests = self._requests(slices)
            if len(requests) == 1 and (other := self._under_way(name, requests[0])):
                # An answer that began before this call may be too old for a young object.
                is_later = other.state is not State.STARTED
                await self._scheduler.wait((other,), (other.answered,))
                if known := (other.version if is_later else None) or self.versions.known(name):
                    return known, []
                if other.version is not None:  # ask at once, not behind another's question
                    confirmed = await self._scheduler.call(partial(self.access.look_up, name))
                    if confirmed is not None:
                        return confirmed, []
            if self._has_cached_bytes(name, slices):
                self.access.store.counters.add("renewals")
            elif requests:
                wanted = slices[0] if slices and len(requests) == 1 else (0, 0)
                fetches = (self._first_fetch(name, each, wanted) for each in requests)
                # Each is of whichever version was live. Bytes of another are simply not used.
                return (
                    await next(fetches) if len(requests) == 1 else (await gather(fetches, WIDTH))[0]
                )
            return await self._scheduler.call(partial(self.versions.get, name)), []
        finally:
            self.access.note_wait(name.path, began)

    def _requests(self, slices: Sequence[Slice] | None) -> list[Request]:
        """Slices that name their own ends go out at once, rather than wait for the version."""
        access = self.access
        first = request_for(access, slices[0] if slices else None)
        if not slices or len(slices) == 1 or not access.store.is_enabled:
            return [first] if first else []
        plain = [(a, b) for a, b in slices if a is not None and b is not None and 0 <= a < b]
        spans = merged(plain, access.request_cost())
        if not 0 < len(spans) <= 2 * WIDTH or total(spans) > access.room:
            return [first] if first else []  # how to join so many depends on the link
        wanted = (request_for(access, span, len(slices)) for span in spans[:WIDTH])
        return [*merged((each[0], each[1] or 0) for each in wanted if each)]

    def _has_cached_bytes(self, name: Name, slices: Sequence[Slice] | None) -> bool:
        """Whether the version last seen has the wanted bytes here, so that it is worth renewing."""
        last = self.versions.last_seen(name)
        if last is None:
            return False
        store, file = self.access.store, file_key(self.access.scope, name.path, last)
        if not slices or self.access.inflates(last):
            return store.holds(file)
        start, end = slice_span(*slices[0], last.size)
        return start == end or not store.find(file, start, start + 1)[1]

    def _under_way(self, name: Name, request: Request) -> FirstFetch | None:
        """A first fetch that brings the same bytes. It is a demand from now on."""
        other = self.cache.first_fetches.get((self.access.scope, name))
        if other is None or not covers(other.request, request):
            return None
        if not self.versions.is_current(other.ticket, name.path):
            return None
        with books.lock:
            self._scheduler.promote_locked(other)
        return other

    async def _first_fetch(self, name: Name, request: Request, wanted: Slice) -> Resolved:
        while True:
            job = FirstFetch(self.access, name, request, None, wanted).queue()
            await self._scheduler.wait((job,), (job.answered,))
            if job.version is not None:
                held, job.held = job.held, []
                return job.version, held
            if job.error is not None:
                try:
                    raise job.error
                finally:
                    job.error = None

    def download(
        self,
        name: Name,
        version: ObjectVersion,
        file: BinaryIO,
        on_progress: Callable[[int, int], None],
    ) -> None:
        """Write a version, or the next if it is gone, to a seekable file.

        `on_progress` gets the bytes written and the total.
        """
        is_first = True

        async def attempt() -> None:
            nonlocal is_first
            content = self.content(name.path, version if is_first else self.versions.get(name))
            is_first = False
            on_progress(0, content.size)
            try:
                content.download(file, lambda written: on_progress(written, content.size))
            except VersionGoneError:
                file.seek(0)
                file.truncate()
                raise

        block_on(self._recovering(name, attempt))
