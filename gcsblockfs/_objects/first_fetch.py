"""Learning an object's version from the reply that brings the first bytes wanted."""

from __future__ import annotations

from typing import Self

from gcsblockfs._base import locks
from gcsblockfs._base.ranges import Slice, aligned, clamp, round_up, slice_span, total
from gcsblockfs._base.settings import KiB
from gcsblockfs._base.status import NotFoundError
from gcsblockfs._base.waiting import Outcome
from gcsblockfs._cache.blocks import OPENED, Block
from gcsblockfs._catalog.answers import Name
from gcsblockfs._objects.access import Access
from gcsblockfs._objects.fetches import BlockFetch, Prefetched
from gcsblockfs._objects.sizing import EDGE_BYTES, LARGEST_REQUEST
from gcsblockfs._objects.stored import Stored
from gcsblockfs._sources.fetcher import ObjectVersion

# A range that may pass the object's end, or a suffix: a negative start and no end.
Request = tuple[int, int | None]

_EDGES_PER_ALLOWANCE = 8
_LEAST_OPENING = 32 * KiB
# What a reply is taken to weigh until its headers say.
_LIKELY_BYTES = 64 * KiB
_ANY_SIZE = 1 << 60


def request_for(access: Access, wanted: Slice | None, misses: int = 1) -> Request | None:
    """What to ask for before the size is known, or None if no bytes are worth it.

    `wanted` is None for an open.
    """
    store, link = access.store, access.link
    if not store.is_enabled:
        if wanted is None:
            return None
        unit, edge, most = 1, 0, LARGEST_REQUEST
    else:
        bdp = access.affordable_bdp(access.is_thrifty)
        unit = access.unit_for_miss(bdp, misses)
        edge = clamp(bdp // 2, _LEAST_OPENING, EDGE_BYTES) if link.has_bandwidth else EDGE_BYTES
        edge = min(edge, store.account.allowance() // _EDGES_PER_ALLOWANCE)
        most = max(store.block_size, min(LARGEST_REQUEST, store.max_bytes // 4))
    if wanted is None:
        return 0, round_up(clamp(edge, 1, most), unit)
    start, end = wanted[0] or 0, wanted[1]
    if start < 0:
        footer = min(edge, most) if access.may_prefetch and not access.is_thrifty else 0
        # The host tier keeps whole blocks, and where they begin is not known yet.
        spare = unit - 1 if access.has_cache_dir else 0
        return -max(min(-start, most) + spare, footer), None
    if end is not None and 0 <= end <= start:
        return None
    stop = start - start % unit + most
    first, stop = aligned(start, stop if end is None or end < 0 else min(end, stop), unit)
    if misses == 1 and edge == EDGE_BYTES and stop - first < EDGE_BYTES and unit < store.block_size:
        is_sample = not link.has_bandwidth and link.wants_sample()
        return first, first + min(most, EDGE_BYTES) if is_sample else stop
    return first, stop


def covers(request: Request, other: Request) -> bool:
    if request[1] is None or other[1] is None:
        return request[1] is other[1] and request[0] <= other[0]
    return request[0] <= other[0] and other[1] <= request[1]


class Checked(list[Block]):
    """Blocks that hold a whole object, and have passed its checksum."""


class FirstFetch(BlockFetch):
    """A request that names no generation, and brings the version with the first bytes.

    `answered` opens with the version or an error, or with neither if the request was dropped.

    If `wanted` turns out too large to cache, or there is no room, the bytes go to `held`, as does
    all of a small object. If the version is still `unless`, whose bytes are cached, none need come.
    """

    __slots__ = (
        "_deposit",
        "_name",
        "_wanted",
        "answered",
        "asked_at",
        "held",
        "request",
        "unless",
    )

    def __init__(
        self,
        access: Access,
        name: Name,
        request: Request,
        prefetched: Prefetched | None = None,
        wanted: Slice = (0, 0),
        unless: ObjectVersion | None = None,
    ) -> None:
        start, end = request
        super().__init__(access, name.path, (start, end or 0), prefetched)
        self.remaining = 0 if unless else min(_LIKELY_BYTES, self.remaining)
        self.unless = unless
        self._own([])
        self._name, self._wanted, self.request = name, wanted, request
        # Until the size is known, the account holds back all that may come unasked.
        unasked = total([slice_span(start, end, _ANY_SIZE)]) - total(
            [slice_span(*wanted, _ANY_SIZE)]
        )
        is_charged = unasked > 0 and prefetched is None and not access.has_cache_dir
        self._deposit = access.store.account.charge(unasked) if is_charged else 0
        self.asked_at = access.versions.now()
        self.answered: Outcome[ObjectVersion | None] = Outcome()
        self.held: list[Block] = []

    def queue(self) -> Self:
        """Queue it, and let other calls join it.

        `dispatch` must follow. Others can join it only once it is sure to run.
        """
        access = self.access
        with locks.global_lock:
            access.scheduler.add_locked(self)
            access.versions.metadata.flights.flying["first", access.scope, self._name] = self
        return self

    def _transfer(self, retry: bool) -> None:
        access, name = self.access, self._name
        try:
            version, body = access.source.open_first(*name, *self.request, retry, self.unless)
        except NotFoundError:
            if self.is_demand:  # a prefetch comes early, and the object may exist when it is wanted
                access.versions.record(self.asked_at, name, None)
            raise
        if body is None:
            self._publish(version)
            return
        with body:
            self.stored = Stored(access, name.path, version)
            self.span, self.remaining = (body.position, body.end), body.end - body.position
            # Reserved before the version is known, so that nobody fetches these blocks again.
            self._reserve()
            self._publish(version)
            if self.remaining > EDGE_BYTES:  # otherwise, one wake-up will do
                self._answer()
            if self._blocks:
                self._take(body)

    def _reserve(self) -> None:
        store, file = self.stored.store, self.stored.file
        self._return_deposit()
        with locks.global_lock, store:
            gaps = store.find(file, *self.span)[1]
            is_large = total([slice_span(*self._wanted, self.stored.size)]) > store.max_bytes // 2
            if not is_large and total(gaps) <= store.room(for_prefetch=not self.is_demand):
                mark = self.prefetched or OPENED
                self._own(b for gap in gaps for b in store.reserve_locked(file, gap, mark))
            elif self.prefetched is None:
                self.held = [Block(file, *self.span)]
                self._own(self.held)
                store.counters.add("misses")
            if self.prefetched is None and not self.access.has_cache_dir:
                store.charge_locked(self._blocks, [slice_span(*self._wanted, self.stored.size)])

    def _return_deposit(self) -> None:
        if deposit := self._deposit:
            self._deposit = 0
            self.access.store.account.credit(deposit)

    def _note_checked(self, blocks: list[Block]) -> None:
        if self.is_demand and not self.answered.is_open:
            self.held = Checked(blocks)

    def _publish(self, version: ObjectVersion) -> None:
        self.access.versions.record(self.asked_at, self._name, version)
        self.answered.value = version

    def _answer(self) -> None:
        self.access.versions.metadata.flights.end(("first", self.access.scope, self._name), self)
        self.answered.open()

    def drop(self) -> None:
        self._return_deposit()
        if self.answered.value is None:
            self.answered.error, self.error = self.error, None
        super().drop()
        self._answer()
