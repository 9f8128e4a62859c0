"""One version's place in the cache: finding its blocks, and asking for those that are missing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from gcsblockfs._base import locks
from gcsblockfs._base.ranges import Span, blocks_of, merged, overlaps, split, total
from gcsblockfs._cache.blocks import Block, Mark
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._objects.fetches import REPLAY, BlockFetch, Prefetched
from gcsblockfs._objects.integrity import Checksums
from gcsblockfs._objects.sizing import Sizing, request_size
from gcsblockfs._scheduler.jobs import Job
from gcsblockfs._scheduler.scheduler import Scheduler
from gcsblockfs._sources.fetcher import ObjectVersion, Source

# On the blocks that come with a miss although they hold none of it.
_ROUNDED = Mark()


def file_key(scope: str, path: str, version: ObjectVersion) -> str:
    """Names a version in the store. The size tells apart an object that grew in one generation."""
    return f"{scope}\0{version.generation}\0{version.size}\0{path}"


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
    """One version of one source's object, as it lies in the store."""

    __slots__ = (
        "checksums",
        "file",
        "has_exact_reads",
        "path",
        "scheduler",
        "size",
        "sizing",
        "source",
        "store",
        "version",
    )

    def __init__(
        self,
        source: Source,
        store: BlockStore,
        scheduler: Scheduler,
        sizing: Sizing,
        checksums: Checksums,
        path: str,
        version: ObjectVersion,
    ) -> None:
        self.source = source
        self.store = store
        self.scheduler = scheduler
        self.sizing = sizing
        self.checksums = checksums
        self.path = path
        self.version = version
        self.size = version.size
        self.file = file_key(source.scope, path, version)
        # Whether its reader knows the layout, and so will hardly want what lies beside a read.
        self.has_exact_reads = False

    def claim(
        self, spans: Sequence[Span], fetch_missing: bool = True, has_waited: bool = False
    ) -> Claim:
        """Use the blocks of disjoint, ordered spans, and queue requests for what is missing."""
        store, scheduler, claim = self.store, self.scheduler, Claim()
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
        wide = missing
        if store.is_enabled:
            wide = self.sizing.for_misses(missing, self.version, is_single, self.has_exact_reads)
        gaps = [gap for span in wide for gap in store.find(self.file, *span)[1]]
        gaps = [gap for gap in gaps if overlaps(missing, *gap)]
        is_charged = not self.sizing.has_cache_dir  # whose blocks must be whole
        if is_charged and total(gaps) - total(missing) > store.account.allowance():
            gaps = missing
        size = request_size(total(gaps), max(1, store.block_size))
        if total(gaps) <= store.room():
            runs = (store.reserve_locked(self.file, gap, _ROUNDED, missing) for gap in gaps)
        else:  # the read is served all the same, and nothing is kept
            joined = merged(missing, self.sizing.widest_gap())
            runs = ([Block(self.file, *part) for part in split(*gap, size)] for gap in joined)
            store.counters.add("misses", len(joined))
        for blocks in (each for run in runs for each in _requests(run, size)):
            if is_charged:
                store.charge_locked(blocks, missing)
            self.scheduler.add_locked(job := BlockFetch.of(self, blocks))
            claim.jobs.add(job)
            claim.first_uses.append(job.span)
            claim.blocks += [b for b in blocks if b.mark is None]

    def absent(self, span: Span) -> list[Span]:
        """A span from its first block that `cache_dir` lacks."""
        host, size = self.source.host_blocks(self.path, self.version), self.store.block_size
        for index in blocks_of(*span, size):
            if host is None or not host.has(index):
                return [(max(span[0], index * size), span[1])]
        return []

    @property
    def may_have_checksum(self) -> bool:
        version = self.version
        return version.crc32c is not None or (self.source.has_checksums and not version.is_growing)

    def known_checksum(self) -> tuple[int | None] | None:
        """The version's checksum in a tuple, or None if it would take a request to tell."""
        if self.version.crc32c is not None or not self.may_have_checksum:
            return (self.version.crc32c,)
        return self.checksums.get(self.file)

    def ask_checksum(self) -> int | None:
        if (known := self.known_checksum()) is not None:
            return known[0]
        self.checksums.keep(self.file, crc32c := self.source.checksum(self.path, self.version))
        return crc32c

    async def checksum(self) -> int | None:
        known = self.known_checksum()
        return known[0] if known else await self.scheduler.call(self.ask_checksum, self.path)

    def learn_checksum(self, crc32c: int | None) -> None:
        if crc32c is not None and self.version.crc32c is None:
            self.checksums.keep(self.file, crc32c)

    def discard(self) -> None:
        """Drop whatever is kept of bytes that turned out to be wrong."""
        self.store.drop(self.file)
        self.source.forget(self.path, self.version)


# `Stored`, with all that is the same for every object of one filesystem filled in.
Locate = Callable[[str, ObjectVersion], Stored]


def _requests(blocks: list[Block], size: int) -> Iterator[list[Block]]:
    first = 0
    for position, block in enumerate(blocks):
        if block.end - blocks[first].start > size and position > first:
            yield blocks[first:position]
            first = position
    yield blocks[first:]
