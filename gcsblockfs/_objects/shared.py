"""The cache that all filesystems with the same cache settings share."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gcsblockfs._base.clock import Clock
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.settings import Settings
from gcsblockfs._base.table import Table
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._catalog.loops import unconfirmed_reads
from gcsblockfs._catalog.metadata import OWN_WRITES, MetadataCache
from gcsblockfs._objects.integrity import ScanCheck
from gcsblockfs._sources.fetcher import ObjectVersion

if TYPE_CHECKING:
    pass


def file_key(scope: str, path: str, version: ObjectVersion) -> str:
    """Names a version in the store. The size tells apart an object that grew in one generation."""
    return f"{scope}\0{version.generation}\0{version.size}\0{path}"


class SharedCache:
    def __init__(self, block_size: int, max_bytes: int, clock: Clock) -> None:
        self.store = BlockStore(block_size, max_bytes)
        self.metadata = MetadataCache(clock)
        # By file: the checksums of versions that came without one, and the scans that calls make.
        self.checksums: Table[str, tuple[int | None]] = Table()
        self.scan_checks: Table[str, ScanCheck] = Table()
        # A plan ends when this changes.
        self.flushes = 0
        self._forget_work()
        repair_after_fork(self)

    def _forget_work(self) -> None:
        # These are used only through atomic operations.
        # The sizes of the large reads under way, whose blocks stay in memory even if evicted.
        self.pinned: dict[object, int] = {}
        # The open files that keep a block until they have read all that they have summed of it.
        self.summing: weakref.WeakSet[object] = weakref.WeakSet()
        # The bytes that threads are reading from `cache_dir`, which the store does not count yet.
        self.loading: dict[object, int] = {}

    def after_fork(self) -> None:
        self._forget_work()

    def flush(self) -> None:
        self.metadata.clear()
        self.flushes += 1
        self.store.drop()
        self.checksums.clear()
        self.scan_checks.clear()

    def forget(self, paths: Sequence[str], below: bool) -> None:
        # Blocks go too: a filesystem with coarse timestamps may give new bytes the old version.
        for scope, name, version in self.metadata.forget_written(paths, below):
            self.store.drop(file_key(scope, name, version))


_caches: Registry[SharedCache] = Registry()


def shared_cache(settings: Settings) -> SharedCache:
    key = (settings.cache_block_size, settings.max_bytes, settings.clock)
    return _caches.get(key, lambda: SharedCache(*key))


def caches() -> list[SharedCache]:
    return _caches.members()


def publish_counters() -> None:
    """Bring the counters' listeners up to date with the latest hits, which are counted late."""
    for cache in caches():
        cache.store.stats()
        cache.store.counters.publish()


@contextmanager
def changing(*paths: str, below: bool = False, keeps_content: bool = False) -> Iterator[None]:
    """Around a write to `paths`, or to all that start so, that the whole process must see.

    A write that fails may still have landed, so the name is forgotten either way.
    """
    try:
        yield
        if not keeps_content:
            unconfirmed_reads.discard(*paths)
    finally:
        for path in paths:
            OWN_WRITES.note(path, below)
        for cache in _caches.members():
            cache.forget(paths, below)
