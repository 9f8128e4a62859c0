"""One version's place in the cache: finding its blocks, and asking for those that are missing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from gcsblockfs._base import locks
from gcsblockfs._base.ranges import Span, aligned, merged, overlaps, split, total
from gcsblockfs._cache.account import LEAST_CHARGE
from gcsblockfs._cache.blocks import Block, Mark
from gcsblockfs._objects.access import Access
from gcsblockfs._objects.fetches import REPLAY, BlockFetch, Prefetched
from gcsblockfs._objects.integrity import ScanCheck
from gcsblockfs._objects.shared import file_key
from gcsblockfs._objects.sizing import EDGE_BYTES, request_size, to_edge, widened
from gcsblockfs._scheduler.jobs import Job
from gcsblockfs._sources.fetcher import ObjectVersion

# On the blocks that come with a miss although they hold none of it.
_ROUNDED = Mark()
_CHECKSUMS = 25_000
_SCAN_CHECKS = 512


@dataclass(slots=True)
class Claim:
    # Ready or pending. The claim pins them.
    blocks: list[Block] = field(default_factory=list)
    jobs: set[Job] = field(default_factory=set)
    # What was neither cached nor on its way.
    missing: list[Span] = field(default_factory=list)
    # The extents of the blocks that no read had used before.
    first_uses: list[Span] = field(default_factory=list)
    # How many of those replay had prefetched.
    replayed_uses: int = 0


class Stored:
    __slots__ = ("access", "file", "has_exact_reads", "path", "size", "store", "version")

    def __init__(self, access: Access, path: str, version: ObjectVersion) -> None:
        self.access = access
        self.store = access.store
        self.path = path
        self.version = version
        self.size = version.size
        self.file = file_key(access.scope, path, version)
        # Whether its reader knows the layout, and so will hardly want what lies beside a read.
        self.has_exact_reads = False

    def claim(
        self, spans: Sequence[Span], fetch_missing: bool = True, has_waited: bool = False
    ) -> Claim:
        """Use the blocks of disjoint, ordered spans, and queue requests for what is missing."""
        store, scheduler, claim = self.store, self.access.scheduler, Claim()
        promoted: set[Job] = set()
        taken: list[tuple[Span, list[Block]]] = []
        with locks.global_lock, store:
            for span in spans:
                found, gaps = store.find(self.file, *span)
                claim.missing += gaps
                taken.append((span, found))
                for block in found:
                    if claim.blocks and claim.blocks[-1] is block:
                        continue
                    claim.blocks.append(block)
                    if (job := block.fetch) is not None and not block.is_open:
                        claim.jobs.add(job)
                        if scheduler.promote_locked(job):
                            promoted.add(job)
                    if (mark := store.use_locked(block, job in promoted)) is not None:
                        claim.first_uses.append((block.start, block.end))
                        if isinstance(mark, Prefetched):
                            mark.note_used(block.end - block.start)
                            if mark.reason == REPLAY:
                                claim.replayed_uses += 1
                                store.counters.add("bytes_replayed_read", block.end - block.start)
            # A call saves at most one round trip, and none if it must wait for one.
            is_hit = not (has_waited or claim.missing or promoted)
            for span, found in taken:
                store.note_read_locked(found, *span, is_hit)
                is_hit = False
            if claim.missing and fetch_missing:
                self._fetch_missing_locked(claim, is_single=len(spans) == 1)
        return claim

    def _fetch_missing_locked(self, claim: Claim, is_single: bool) -> None:
        store, missing = self.store, claim.missing
        wide = self._widened(missing, is_single) if store.is_enabled else missing
        gaps = [gap for span in wide for gap in store.find(self.file, *span)[1]]
        gaps = [gap for gap in gaps if overlaps(missing, *gap)]
        is_charged = not self.access.has_cache_dir  # whose blocks must be whole
        if is_charged and total(gaps) - total(missing) > store.account.allowance():
            gaps = missing
        size = request_size(total(gaps), max(1, store.block_size))
        if total(gaps) <= store.room():
            runs = (store.reserve_locked(self.file, gap, _ROUNDED, missing) for gap in gaps)
        else:  # the read is served all the same, and nothing is kept
            joined = merged(missing, self.access.request_cost())
            runs = ([Block(self.file, *part) for part in split(*gap, size)] for gap in joined)
            store.counters.add("misses", len(joined))
        for blocks in (each for run in runs for each in _requests(run, size)):
            if is_charged:
                store.charge_locked(blocks, missing)
            self.access.scheduler.add_locked(job := BlockFetch.of(self, blocks))
            claim.jobs.add(job)
            claim.first_uses.append(job.span)
            claim.blocks += [b for b in blocks if b.mark is None]

    def _widened(self, missing: list[Span], is_single: bool) -> list[Span]:
        access = self.access
        is_thrifty = self.has_exact_reads or access.is_thrifty_with(self.version)
        bdp = access.affordable_bdp(is_thrifty)
        unit = access.unit_for_miss(bdp, 1 if is_single else len(missing))
        if not is_single:
            return widened(missing, self.size, bdp, unit)
        if unit < self.store.block_size and self.size >= EDGE_BYTES and access.link.wants_sample():
            unit, bdp = self.store.block_size, max(bdp, 4 * EDGE_BYTES)
        if access.may_prefetch and not is_thrifty:
            missing = [to_edge(*span, self.size, bdp) for span in missing]
            if missing[0][0] >= self.size - EDGE_BYTES and not access.has_cache_dir:
                return merged(missing)  # a footer is long enough as it is
        return widened(missing, self.size, bdp, unit)

    def rounded(self, spans: Iterable[Span], unit: int) -> list[Span]:
        """Proposed spans as whole units, joined with their neighbours but in their own order."""
        found: list[Span] = []
        for span in spans:
            start, end = aligned(*span, unit)
            if found and found[-1][0] <= start <= found[-1][1]:
                found[-1:] = merged([found[-1], (start, end)])
            elif span[0] < span[1]:
                found.append((start, end))
        return found

    def joined(self, spans: Iterable[Span]) -> list[Span]:
        """Proposed spans whose bounds are exact, with no more added than saves a request."""
        if self.access.has_cache_dir:
            return self.rounded(spans, self.store.block_size)
        return merged(spans, min(LEAST_CHARGE, self.access.request_cost()))

    def scan_check(self) -> ScanCheck:
        """The one that calls share, having no file of their own to keep it in."""
        checks = self.access.cache.scan_checks
        checks.put(self.file, check := checks.get(self.file) or ScanCheck(is_shared=True))
        checks.trim(_SCAN_CHECKS)
        return check

    @property
    def may_have_checksum(self) -> bool:
        version = self.version
        return version.crc32c is not None or (
            self.access.source.has_checksums and not version.is_growing
        )

    def known_checksum(self) -> tuple[int | None] | None:
        """The version's checksum in a tuple, or None if it would take a request to tell."""
        if self.version.crc32c is not None or not self.may_have_checksum:
            return (self.version.crc32c,)
        return self.access.cache.checksums.get(self.file)

    def ask_checksum(self) -> int | None:
        if (known := self.known_checksum()) is not None:
            return known[0]
        self._keep_checksum(crc32c := self.access.source.checksum(self.path, self.version))
        return crc32c

    def learn_checksum(self, crc32c: int | None) -> None:
        if crc32c is not None and self.version.crc32c is None:
            self._keep_checksum(crc32c)

    def _keep_checksum(self, crc32c: int | None) -> None:
        self.access.cache.checksums.put(self.file, (crc32c,))
        self.access.cache.checksums.trim(_CHECKSUMS)

    def discard(self) -> None:
        """Drop whatever is kept of bytes that turned out to be wrong."""
        self.store.drop(self.file)
        self.access.source.forget(self.path, self.version)


def _requests(blocks: list[Block], size: int) -> Iterator[list[Block]]:
    first = 0
    for position, block in enumerate(blocks):
        if block.end - blocks[first].start > size and position > first:
            yield blocks[first:position]
            first = position
    yield blocks[first:]
