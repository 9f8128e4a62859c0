"""What all filesystems with the same cache settings share."""

from __future__ import annotations

from functools import partial

from gcsblockfs._base.clock import Clock
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.settings import Settings
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._catalog.metadata import MetadataCache
from gcsblockfs._objects.integrity import Checksums
from gcsblockfs._objects.stored import file_key
from gcsblockfs._prefetch.state import PredictorState
from gcsblockfs._sources.fetcher import ObjectVersion


class Cache:
    """Keeps the shared parts alive. No lower layer sees it: each is given the parts it needs."""

    def __init__(self, block_size: int, max_bytes: int, clock: Clock) -> None:
        self.store = BlockStore(block_size, max_bytes)
        self.metadata = MetadataCache(clock, partial(_drop, self.store))
        self.checksums = Checksums()
        self.predictors = PredictorState(self.metadata)

    def flush(self) -> None:
        """Empty it, and forget what its reads have shown."""
        self.metadata.clear()
        self.store.drop()
        self.checksums.clear()
        self.predictors.flush()


def _drop(store: BlockStore, scope: str, path: str, version: ObjectVersion) -> None:
    """Drop a replaced version, since coarse timestamps may give new bytes the old one's name."""
    store.drop(file_key(scope, path, version))


_caches: Registry[Cache] = Registry()


def shared_cache(settings: Settings) -> Cache:
    key = (settings.cache_block_size, settings.max_bytes, settings.clock)
    return _caches.get(key, lambda: Cache(*key))


def caches() -> list[Cache]:
    return _caches.members()


def publish_counters() -> None:
    """Bring the counters' listeners up to date with the latest hits, which are counted late."""
    for cache in caches():
        cache.store.stats()
        cache.store.counters.publish()
