"""From a name to bytes, each call within one version."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import BinaryIO, TypeVar

from gcsblockfs._base.ranges import Slice, blocks_of_spans, slice_span
from gcsblockfs._base.settings import Settings
from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.metadata import Ticket
from gcsblockfs._catalog.versions import Name, Versions
from gcsblockfs._objects.cached_object import CachedObject
from gcsblockfs._objects.first_fetch import FirstFetch
from gcsblockfs._objects.inflated import InflatedObject, inflated_size
from gcsblockfs._objects.shared import SharedCache
from gcsblockfs._prediction.predictors import STREAMS
from gcsblockfs._sources.fetcher import ObjectVersion, Source, VersionGoneError

T = TypeVar("T")

Content = CachedObject | InflatedObject

# An object that is overwritten all the time can go between the lookup and the read.
_VERSIONS_TRIED = 4


class Reader:
    def __init__(self, cache: SharedCache, source: Source, settings: Settings) -> None:
        self.cache = cache
        self.source = source
        self.versions = Versions(cache.metadata, source, settings.metadata_ttl)
        self._predict = settings.read_ahead
        self._store = cache.store
        self._metadata = cache.metadata

    def _first_fetch(self, name: Name, wanted: Slice | None) -> FirstFetch:
        return FirstFetch(self.versions, self._store, self.stored, name, wanted, self._predict)

    def stored(self, path: str, version: ObjectVersion) -> CachedObject:
        return CachedObject(self.cache, self.source, path, version, self._predict)

    def content(self, path: str, version: ObjectVersion) -> Content:
        stored = self.stored(path, version)
        if version.content_encoding != "gzip":
            return stored
        kind = ("inflated size", stored.file)
        if (fact := self._metadata.get(path, kind)) is not None:
            return InflatedObject(stored, fact.value)

        def measure(ticket: Ticket) -> int:
            size = inflated_size(stored)
            self._metadata.put(ticket, path, [(path, kind, size)])
            return size

        return InflatedObject(stored, self._metadata.ask_once(path, kind, float("inf"), measure))

    def recovering(self, name: Name, attempt: Callable[[], T]) -> T:
        """Run something that looks a name up and reads it, again if it met a stale version."""
        for _ in range(_VERSIONS_TRIED - 1):
            try:
                return attempt()
            except VersionGoneError:
                self.versions.forget(name)
        return attempt()

    def describe(self, name: Name, with_details: bool = False) -> Content:
        return self.recovering(
            name, lambda: self.content(name.path, self.versions.get(name, with_details))
        )

    def open(self, name: Name) -> tuple[Content, bool]:
        """The object, and whether the server has just confirmed that its version is live."""

        def attempt() -> tuple[Content, bool]:
            if (version := self.versions.known(name)) is not None:
                return self.content(name.path, version), False
            with self._first_fetch(name, None) as first:
                version = first.resolve()
                for flight in first.flights:
                    self._store.run(flight)
            return self.content(name.path, version), True

        return self.recovering(name, attempt)

    def cat(self, name: Name, start: int | None, end: int | None) -> bytes:
        def attempt() -> bytes:
            with self._first_fetch(name, (start, end)) as first:
                content = self.content(name.path, self.versions.known(name) or first.resolve())
                span = slice_span(start, end, content.size)
                if isinstance(content, CachedObject):
                    body, first.body = first.body, None
                    return content.read(*span, body)
                return content.read(*span)

        return self.recovering(name, attempt)

    def cat_slices(self, name: Name, slices: Sequence[Slice]) -> list[bytes]:
        if len(slices) == 1:
            return [self.cat(name, *slices[0])]

        def attempt() -> list[bytes]:
            with self._first_fetch(name, slices[0]) as first:
                version = self.versions.known(name) or first.resolve()
                content = self.content(name.path, version)
                spans = [slice_span(*each, content.size) for each in slices]
                if isinstance(content, InflatedObject):
                    return content.read_spans(spans)
                block_size = self._store.block_size
                if content.bypasses_cache(len(blocks_of_spans(spans, block_size)) * block_size):
                    return run_all(lambda span: content.read(*span), spans, 4 * STREAMS)
                return content.read_spans(spans)

        return self.recovering(name, attempt)

    def download(self, name: Name, file: BinaryIO, on_progress: Callable[[int, int], None]) -> None:
        """Write the object to a seekable file, reporting the bytes written and the total."""

        def attempt() -> None:
            content = self.describe(name, with_details=True)  # the details bring the checksum
            on_progress(0, content.size)
            try:
                content.download(file, lambda written: on_progress(written, content.size))
            except VersionGoneError:
                file.seek(0)
                file.truncate()
                raise

        self.recovering(name, attempt)

    def prefetch(self, name: Name, slices: Sequence[Slice], wait: bool) -> None:
        stored = self.stored(name.path, self.versions.get(name))
        # Offsets into inflated content say nothing of where the stored bytes lie.
        if stored.version.content_encoding == "gzip":
            slices = [(None, None)]
        wait_for_blocks = stored.prefetch([slice_span(*each, stored.size) for each in slices])
        if wait:
            wait_for_blocks()
