"""How much to ask for. Rounding a read up is a prefetch too, and is paid in link time."""

from __future__ import annotations

from collections.abc import Iterable

from gcsblockfs._base.ranges import Slice, Span, aligned, clamp, merged, round_up
from gcsblockfs._base.settings import KiB, MiB, Settings
from gcsblockfs._cache.account import LARGEST_WINDOW, LEAST_CHARGE
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._scheduler.scheduler import Scheduler
from gcsblockfs._sources.fetcher import ObjectVersion

# A range that may pass the object's end, or a suffix: a negative start and no end.
Request = tuple[int, int | None]

# What an open fetches, what footers nearly always fit in, and enough to time the link by.
EDGE_BYTES = 256 * KiB
_HEADER_BYTES = MiB
# Rounding may lengthen a miss by this share of a round trip.
_ROUNDING_SHARE = 16
# Bounds the parts that one block can fall into.
_PARTS_PER_BLOCK = 512
# Among requests that run side by side, one more costs about this share of a round trip.
_REQUEST_SHARE = 64
# Large reads and read-ahead are split over about this many connections.
STREAMS = 16
# A smaller request saves less time than it costs in CPU; a larger one delays its last blocks.
_SMALLEST_REQUEST = MiB
LARGEST_REQUEST = 8 * MiB
# Reading these is billed by the byte.
_COLD_CLASSES = frozenset({"NEARLINE", "COLDLINE", "ARCHIVE"})
# Blocks must be read before the LRU reaches them, and should not displace much.
_SHARE_OF_BUDGET = 4
# A thrifty reader rounds its misses as if a round trip were worth no more than this.
_THRIFTY_BDP = 512 * KiB
# A miss grows by at most a quarter of a BDP.
_BDPS_PER_ALLOWANCE = 4
_EDGES_PER_ALLOWANCE = 8
_LEAST_OPENING = 32 * KiB


def is_cold(version: ObjectVersion) -> bool:
    return version.storage_class in _COLD_CLASSES


def unit_for(bdp: int, block_size: int, misses: int = 1) -> int:
    """What each of `misses` simultaneous misses is rounded to: the block, or a part of it."""
    affordable, unit = bdp // (_ROUNDING_SHARE * misses), block_size
    while unit > affordable and unit % 2 == 0 and unit * _PARTS_PER_BLOCK > block_size:
        unit //= 2
    return unit


def request_cost(bdp: int) -> int:
    """The widest gap that is cheaper to fetch than to skip."""
    return bdp // _REQUEST_SHARE


def widened(missing: list[Span], size: int, bdp: int, unit: int) -> list[Span]:
    """The spans to ask for: rounded, and joined where a gap costs less than a request."""
    rounded = (aligned(*span, unit) for span in missing)
    return merged(((start, min(end, size)) for start, end in rounded), request_cost(bdp))


def to_edge(start: int, end: int, size: int, bdp: int) -> Span:
    """The span with the header or footer that it lies in, which is usually wanted next."""
    edge, header = min(EDGE_BYTES, bdp // 4), min(_HEADER_BYTES, bdp // 4)
    if end <= edge:
        return 0, min(size, edge)
    if start >= size - edge:
        return max(0, size - edge), size
    return (start, min(size, header)) if end <= header else (start, end)


def request_size(total: int, block_size: int, bdp: int | None = None) -> int:
    """How long each request for `total` bytes is. Prefetches give `bdp`, to stay short to drop."""
    size = clamp(total // STREAMS, _SMALLEST_REQUEST, LARGEST_REQUEST)
    size = size if bdp is None else min(size, max(EDGE_BYTES, bdp // 4))
    return max(block_size, size - size % block_size)


def whole_units(spans: Iterable[Span], unit: int) -> list[Span]:
    """Proposed spans as whole units, joined with their neighbours but in their own order."""
    found: list[Span] = []
    for span in spans:
        start, end = aligned(*span, unit)
        if found and found[-1][0] <= start <= found[-1][1]:
            found[-1:] = merged([found[-1], (start, end)])
        elif span[0] < span[1]:
            found.append((start, end))
    return found


class Sizing:
    """Sizes one filesystem's requests, by its options, the link and the account."""

    def __init__(
        self, store: BlockStore, scheduler: Scheduler, settings: Settings, is_billed: bool
    ) -> None:
        self._store = store
        self._scheduler = scheduler
        self._link = scheduler.link
        # Its blocks must be whole, so a part costs as much.
        self.has_cache_dir = settings.cache_dir is not None
        self.may_prefetch = bool(settings.read_ahead) and store.is_enabled
        self.may_prefetch_objects = self.may_prefetch and not is_billed
        self.is_thrifty = settings.read_ahead == "thrifty" or is_billed
        # Whether it already spares bytes, so that advice to do so is of no use.
        self.is_sparing = self.is_thrifty or not self.may_prefetch
        self.room = min(LARGEST_WINDOW, store.max_bytes // _SHARE_OF_BUDGET)

    def is_thrifty_with(self, version: ObjectVersion) -> bool:
        return self.is_thrifty or is_cold(version)

    def rounding_bdp(self, is_thrifty: bool) -> int:
        return min(self._link.bdp, _THRIFTY_BDP) if is_thrifty else self._link.bdp

    def _affordable_bdp(self, is_thrifty: bool) -> int:
        """The BDP that a miss is sized by, which shrinks as the account runs low."""
        allowance = self._store.account.allowance()
        return min(self.rounding_bdp(is_thrifty), _BDPS_PER_ALLOWANCE * allowance)

    def widest_gap(self) -> int:
        """How much is cheaper to fetch than to skip with a further request."""
        return request_cost(self._affordable_bdp(self.is_thrifty))

    def unit(self, bdp: int, misses: int = 1) -> int:
        block_size = self._store.block_size
        return block_size if self.has_cache_dir else unit_for(bdp, block_size, misses)

    def _unit_for_miss(self, bdp: int, misses: int) -> int:
        """What a miss is rounded to. On a slow link the other reads under way make it less."""
        unit = self.unit(bdp, misses)
        if unit < self._store.block_size and (waiting := self._scheduler.waiting):
            return self.unit(bdp, misses + waiting)
        return unit

    def first_request(self, wanted: Slice | None, misses: int = 1) -> Request | None:
        """What to ask for before the size is known, or None if no bytes are worth it.

        `wanted` is None for an open.
        """
        store, link = self._store, self._link
        if not store.is_enabled:
            if wanted is None:
                return None
            unit, edge, most = 1, 0, LARGEST_REQUEST
        else:
            bdp = self._affordable_bdp(self.is_thrifty)
            unit = self._unit_for_miss(bdp, misses)
            edge = clamp(bdp // 2, _LEAST_OPENING, EDGE_BYTES) if link.has_bandwidth else EDGE_BYTES
            edge = min(edge, store.account.allowance() // _EDGES_PER_ALLOWANCE)
            most = max(store.block_size, min(LARGEST_REQUEST, store.max_bytes // 4))
        if wanted is None:
            return 0, round_up(clamp(edge, 1, most), unit)
        start, end = wanted[0] or 0, wanted[1]
        if start < 0:
            footer = min(edge, most) if self.may_prefetch and not self.is_thrifty else 0
            # The host tier keeps whole blocks, and where they begin is not known yet.
            spare = unit - 1 if self.has_cache_dir else 0
            return -max(min(-start, most) + spare, footer), None
        if end is not None and 0 <= end <= start:
            return None
        stop = start - start % unit + most
        first, stop = aligned(start, stop if end is None or end < 0 else min(end, stop), unit)
        if (
            misses == 1
            and edge == EDGE_BYTES
            and stop - first < EDGE_BYTES
            and unit < store.block_size
        ):
            is_sample = not link.has_bandwidth and link.wants_sample()
            return first, first + min(most, EDGE_BYTES) if is_sample else stop
        return first, stop

    def for_misses(
        self, missing: list[Span], version: ObjectVersion, is_single: bool, is_exact: bool
    ) -> list[Span]:
        """What to ask for in place of the missing parts of one read, or of several.

        `is_exact` if the reader knows the layout, and so will hardly want what lies beside them.
        """
        size, block_size = version.size, self._store.block_size
        is_thrifty = is_exact or self.is_thrifty_with(version)
        bdp = self._affordable_bdp(is_thrifty)
        unit = self._unit_for_miss(bdp, 1 if is_single else len(missing))
        if not is_single:
            return widened(missing, size, bdp, unit)
        if unit < block_size and size >= EDGE_BYTES and self._link.wants_sample():
            unit, bdp = block_size, max(bdp, 4 * EDGE_BYTES)
        if self.may_prefetch and not is_thrifty:
            missing = [to_edge(*span, size, bdp) for span in missing]
            if missing[0][0] >= size - EDGE_BYTES and not self.has_cache_dir:
                return merged(missing)  # a footer is long enough as it is
        return widened(missing, size, bdp, unit)

    def joined(self, spans: Iterable[Span]) -> list[Span]:
        """Proposed spans whose bounds are exact, with no more added than saves a request."""
        if self.has_cache_dir:
            return whole_units(spans, self._store.block_size)
        return merged(spans, min(LEAST_CHARGE, self.widest_gap()))
