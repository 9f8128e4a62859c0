"""The cache that all filesystems with the same cache settings share."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cachetools import LRUCache

from gcsblockfs._base.clock import Clock
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.ranges import blocks_of, join_blocks
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.settings import Settings
from gcsblockfs._base.workers import Lane
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._catalog.metadata import MetadataCache
from gcsblockfs._objects.read_ahead import Advisor, Windows
from gcsblockfs._sources.fetcher import ObjectVersion

# Reads never queue behind these: they have threads of their own.
_READ_AHEAD_REQUESTS = 32
_OBJECTS_PREDICTED = 128


def file_key(scope: str, path: str, version: ObjectVersion) -> str:
    """Names a version in the store. The size tells apart an object that grew in one generation."""
    return f"{scope}\0{version.generation}\0{version.size}\0{path}"


class SharedCache:
    def __init__(self, block_size: int, max_bytes: int, clock: Clock) -> None:
        self.store = BlockStore(block_size, max_bytes)
        self.metadata = MetadataCache(clock)
        self.windows = Windows(max_bytes)
        self.lane = Lane(_READ_AHEAD_REQUESTS)
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._forget_patterns()

    def _forget_patterns(self) -> None:
        self._advisors: LRUCache[str, Advisor] = LRUCache(_OBJECTS_PREDICTED)

    def advisor(self, file: str, size: int) -> Advisor:
        with self._lock:
            try:
                if (advisor := self._advisors.get(file)) is None:
                    peek = partial(_peek, self.store, file)
                    advisor = self._advisors[file] = Advisor(size, self.store.block_size, peek)
            except BaseException:  # Ctrl-C may have cut an update short
                self._forget_patterns()
                raise
            return advisor

    def flush(self) -> None:
        self.metadata.clear()
        self.store.drop()
        with self._lock:
            self._forget_patterns()

    def forget(self, path: str, below: bool) -> None:
        # Blocks go too: a filesystem with coarse timestamps may give new bytes the old version.
        for name, facts in self.metadata.invalidate(path, below).items():
            for kind, fact in facts.items():
                if isinstance(fact.value, ObjectVersion) and isinstance(kind, tuple):
                    self.store.drop(file_key(kind[0], name, fact.value))


def _peek(store: BlockStore, file: str, start: int, end: int) -> bytes | None:
    blocks = store.peek(file, blocks_of(start, end, store.block_size))
    return join_blocks(blocks, start % store.block_size, end - start) if blocks else None


_caches: Registry[SharedCache] = Registry()


def shared_cache(settings: Settings) -> SharedCache:
    key = (settings.cache_block_size, settings.max_bytes, settings.clock)
    return _caches.get(key, lambda: SharedCache(*key))


@contextmanager
def changing(*paths: str, below: bool = False) -> Iterator[None]:
    """Around a write to `paths`, or to all that start so, that the whole process must see.

    A write that fails may still have landed, so the name is forgotten either way.
    """
    try:
        yield
    finally:
        for cache in _caches.members():
            for path in paths:
                cache.forget(path, below)
