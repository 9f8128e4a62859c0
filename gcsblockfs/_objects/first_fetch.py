"""Learning an object's version from the reply that brings the first bytes wanted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Self

from gcsblockfs._base.ranges import Slice, blocks_of, round_up, slice_span
from gcsblockfs._cache.blocks import Flight
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._catalog.versions import Name, Versions
from gcsblockfs._objects.cached_object import LARGEST_REQUEST, CachedObject
from gcsblockfs._objects.shared import file_key
from gcsblockfs._prediction.predictors import EDGE_BYTES
from gcsblockfs._sources.fetcher import Body, ObjectVersion


class FirstFetch:
    """`wanted` is None for an open. Leaving the context hands over what no read has taken."""

    def __init__(
        self,
        versions: Versions,
        store: BlockStore,
        open_stored: Callable[[str, ObjectVersion], CachedObject],
        name: Name,
        wanted: Slice | None,
        predict: bool,
    ) -> None:
        self._versions = versions
        self._store = store
        self._open_stored = open_stored
        self._name = name
        self._wanted = wanted
        self._predict = predict
        self._stored: CachedObject | None = None
        # The bytes on their way: as blocks for the cache, or else as the start of a large read.
        self.flights: list[Flight] = []
        self.body: Body | None = None

    def resolve(self) -> ObjectVersion:
        request = self._request()
        if request is None or self._has_cached_bytes():
            return self._versions.get(self._name)
        return self._versions.ask(self._name, "fetch", lambda: self._fetch(*request))

    def _has_cached_bytes(self) -> bool:
        """Whether the version last seen has the wanted bytes here, so that it is worth renewing."""
        last = self._versions.last_seen(self._name)
        if last is None:
            return False
        file = file_key(self._versions.source.scope, self._name.path, last)
        if self._wanted is None or last.content_encoding == "gzip":
            return self._store.holds(file)
        indices = blocks_of(*slice_span(*self._wanted, last.size), self._store.block_size)
        return not indices or self._store.holds(file, indices[0])

    def _request(self) -> tuple[int, int | None] | None:
        """The range to ask for, a suffix if it has no end, or None if no bytes are worth it."""
        store = self._store
        unit = store.block_size if store.is_enabled else 1
        most = LARGEST_REQUEST
        if store.is_enabled:
            most = max(unit, min(most, store.max_bytes // 4))
        if self._wanted is None:
            return (0, round_up(min(EDGE_BYTES, most), unit)) if store.is_enabled else None
        start, end = self._wanted[0] or 0, self._wanted[1]
        if start < 0:
            # Where blocks begin is not known yet, so one more is needed to cover whole ones.
            footer = EDGE_BYTES if store.is_enabled and self._predict else 0
            return -max(min(-start, most) + unit - 1, min(footer, most)), None
        if end is not None and 0 <= end <= start:
            return None
        first = start - start % unit
        stop = first + most if end is None or end < 0 else min(end, first + most)
        return first, round_up(stop, unit)

    def _fetch(self, start: int, end: int | None) -> ObjectVersion:
        version, self.body = self._versions.source.open_first(*self._name, start, end)
        if self.body is not None and self._store.is_enabled:
            self._stored = self._open_stored(self._name.path, version)
            first, stop = slice_span(*(self._wanted or (0, 0)), version.size)
            if version.content_encoding == "gzip" or not self._stored.bypasses_cache(stop - first):
                # Before the version is published, so that nobody fetches these blocks again.
                self.flights, self.body = self._stored.adopt(self.body), None
        return version

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.body is not None:
            self.body.close()
        if self._stored is not None:
            self._stored.start(self.flights)
