"""What all filesystems with the same cache settings share."""

from __future__ import annotations

from gcsblockfs._base.clock import Clock
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.settings import Settings
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._catalog.changes import stores
from gcsblockfs._catalog.metadata import MetadataCache
from gcsblockfs._objects.integrity import Checksums
from gcsblockfs._prefetch.state import PredictorState


class Cache:
    """Keeps the shared parts alive. No lower layer sees it: each is given the parts it needs."""

    def __init__(self, block_size: int, max_bytes: int, clock: Clock) -> None:
        self.store = BlockStore(block_size, max_bytes)
        stores[id(self.store)] = self.store
        self.metadata = MetadataCache(clock)
        self.checksums = Checksums()
        self.predictors = PredictorState(self.metadata)

    def flush(self) -> None:
        """Empty it, and forget what its reads have shown."""
        self.metadata.clear()
        self.store.drop()
        self.checksums.clear()
        self.predictors.flush()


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
