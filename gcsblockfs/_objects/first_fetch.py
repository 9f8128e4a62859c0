"""Learning an object's version from the reply that brings the first bytes wanted."""

from __future__ import annotations

from dataclasses import dataclass

from gcsblockfs._base import locks
from gcsblockfs._base.ranges import Slice, slice_span, total
from gcsblockfs._base.settings import KiB
from gcsblockfs._base.status import NotFoundError
from gcsblockfs._base.waiting import Outcome
from gcsblockfs._cache.blocks import OPENED, Block
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.versions import Versions
from gcsblockfs._objects.fetches import BlockFetch, Prefetched
from gcsblockfs._objects.sizing import EDGE_BYTES, Request
from gcsblockfs._objects.stored import Locate
from gcsblockfs._scheduler.scheduler import Scheduler
from gcsblockfs._sources.fetcher import ObjectVersion

# What a reply is taken to weigh until its headers say.
_LIKELY_BYTES = 64 * KiB
_ANY_SIZE = 1 << 60


class Checked(list[Block]):
    """Blocks that hold a whole object, and have passed its checksum."""


@dataclass
class FirstFetches:
    """Starts one filesystem's first fetches, and finds those of any with its cache and scope."""

    versions: Versions
    store: BlockStore
    scheduler: Scheduler
    locate: Locate
    has_cache_dir: bool

    def queue(
        self,
        name: Name,
        request: Request,
        prefetched: Prefetched | None = None,
        wanted: Slice = (0, 0),
        unless: ObjectVersion | None = None,
    ) -> FirstFetch:
        """Queue one, which `dispatch` must follow. Others see it only once it is sure to run."""
        job = FirstFetch(self, name, request, prefetched, wanted, unless)
        with locks.global_lock:
            self.scheduler.add_locked(job)
            self.versions.metadata.flights.flying[FirstFetch, self.versions.scope, name] = job
        return job

    def under_way(self, name: Name) -> FirstFetch | None:
        return self.versions.metadata.flights.flying.get((FirstFetch, self.versions.scope, name))


class FirstFetch(BlockFetch):
    """A request that names no generation, and brings the version with the first bytes.

    `answered` opens with the version or an error, or with neither if the request was dropped.

    If `wanted` turns out too large to cache, or there is no room, the bytes go to `held`, as does
    all of a small object. If the version is still `unless`, whose bytes are cached, none need come.
    """

    __slots__ = (
        "_deposit",
        "_is_charged",
        "_locate",
        "_name",
        "_versions",
        "_wanted",
        "answered",
        "asked_at",
        "held",
        "request",
        "unless",
    )

    def __init__(
        self,
        group: FirstFetches,
        name: Name,
        request: Request,
        prefetched: Prefetched | None,
        wanted: Slice,
        unless: ObjectVersion | None,
    ) -> None:
        start, end = request
        super().__init__(group.store, group.scheduler, name.path, (start, end or 0), prefetched)
        self._versions, self._locate = group.versions, group.locate
        self.remaining = 0 if unless else min(_LIKELY_BYTES, self.remaining)
        self.unless = unless
        self._own([])
        self._name, self._wanted, self.request = name, wanted, request
        # Until the size is known, the account holds back all that may come unasked.
        (first, last), (low, high) = slice_span(*request, _ANY_SIZE), slice_span(*wanted, _ANY_SIZE)
        unasked = (last - first) - (high - low)
        self._is_charged = prefetched is None and not group.has_cache_dir
        is_deposited = self._is_charged and unasked > 0
        self._deposit = group.store.account.charge(unasked) if is_deposited else 0
        self.asked_at = group.versions.now()
        self.answered: Outcome[ObjectVersion | None] = Outcome()
        self.held: list[Block] = []

    def _transfer(self, retry: bool) -> None:
        versions, name = self._versions, self._name
        try:
            version, body = versions.source.open_first(*name, *self.request, retry, self.unless)
        except NotFoundError:
            if self.is_demand:  # a prefetch comes early, and the object may exist when it is wanted
                versions.record(self.asked_at, name, None)
            raise
        if body is None:
            self._publish(version)
            return
        with body:
            self.stored = self._locate(name.path, version)
            self.span, self.remaining = (body.position, body.end), body.end - body.position
            # Reserved before the version is known, so that nobody fetches these blocks again.
            self._reserve()
            self._publish(version)
            if self.remaining > EDGE_BYTES:  # otherwise, one wake-up will do
                self._answer()
            if self._blocks:
                self._take(body)

    def _reserve(self) -> None:
        store, file = self._store, self.stored.file
        wanted = slice_span(*self._wanted, self.stored.size)
        self._return_deposit()
        with locks.global_lock, store:
            gaps = store.find(file, *self.span)[1]
            is_large = wanted[1] - wanted[0] > store.max_bytes // 2
            if not is_large and total(gaps) <= store.room(for_prefetch=not self.is_demand):
                mark = self.prefetched or OPENED
                self._own([b for gap in gaps for b in store.reserve_locked(file, gap, mark)])
            elif self.prefetched is None:
                self.held = [Block(file, *self.span)]
                self._own(self.held)
                store.counters.add("misses")
            if self._is_charged:
                store.charge_locked(self._blocks, [wanted])

    def _return_deposit(self) -> None:
        if deposit := self._deposit:
            self._deposit = 0
            self._store.account.credit(deposit)

    def _note_checked(self, blocks: list[Block]) -> None:
        if self.is_demand and not self.answered.is_open:
            self.held = Checked(blocks)

    def _publish(self, version: ObjectVersion) -> None:
        self._versions.record(self.asked_at, self._name, version)
        self.answered.value = version

    def _answer(self) -> None:
        self._versions.metadata.flights.end((FirstFetch, self._versions.scope, self._name), self)
        self.answered.open()

    def drop(self) -> None:
        self._return_deposit()
        if self.answered.value is None:
            self.answered.error, self.error = self.error, None
        super().drop()
        self._answer()
