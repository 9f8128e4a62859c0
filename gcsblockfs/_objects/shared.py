"""The cache that all filesystems with the same cache settings share."""

from __future__ import annotations

import sys
import weakref
from collections import OrderedDict, deque
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from cachetools import LRUCache

from gcsblockfs._base.bookkeeping import books, is_alone
from gcsblockfs._base.clock import Clock
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.settings import MiB, Settings
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._catalog.loops import unconfirmed_reads
from gcsblockfs._catalog.metadata import MetadataCache
from gcsblockfs._catalog.versions import Members
from gcsblockfs._objects.integrity import ScanCheck
from gcsblockfs._prediction.credit import Advisor, ThriftyAccount
from gcsblockfs._prediction.order import Template
from gcsblockfs._prediction.parquet import Layout
from gcsblockfs._prediction.siblings import Series
from gcsblockfs._sources.fetcher import ObjectVersion

if TYPE_CHECKING:
    from gcsblockfs._objects.first_fetch import FirstFetch
    from gcsblockfs._objects.plans import Plan

_OBJECTS_REMEMBERED = 512
_CHECKSUMS_REMEMBERED = 25_000
_TEMPLATES = 64
_LAYOUT_BYTES = 8 * MiB
_PLANS = 16
_RECENT_OBJECTS = 8


def file_key(scope: str, path: str, version: ObjectVersion) -> str:
    """Names a version in the store. The size tells apart an object that grew in one generation."""
    return f"{scope}\0{version.generation}\0{version.size}\0{path}"


class History:
    """What the reads of one version have shown, whichever file or call made them."""

    __slots__ = ("advisor", "has_had_layout", "may_be_parquet", "scan")

    def __init__(self) -> None:
        self.advisor: Advisor | None = None
        self.may_be_parquet, self.has_had_layout = True, False
        # For calls that have no file of their own to keep one in.
        self.scan = ScanCheck(is_shared=True)


class ActiveScan(NamedTuple):
    # In `Lessons.ticks`.
    moved_at: int
    file: str


class Lessons:
    """What reads have taught, in bounded memory. Use it as `with books.lock, lessons:`."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.histories: LRUCache[str, History] = LRUCache(_OBJECTS_REMEMBERED)
        self.layouts: LRUCache[str, Layout] = LRUCache(_LAYOUT_BYTES, attrgetter("memory"))
        # Of versions that came without one.
        self.checksums: LRUCache[str, int | None] = LRUCache(_CHECKSUMS_REMEMBERED)
        self.listed: weakref.WeakKeyDictionary[Members, Series] = weakref.WeakKeyDictionary()
        self.counted: LRUCache[Hashable, tuple[Template, Series]] = LRUCache(_TEMPLATES)
        # The scans that share the room for read-ahead.
        self.scans: OrderedDict[Hashable, ActiveScan] = OrderedDict()
        self.ticks = 0
        # Of the files that began with one sizeable read: how many in a row went on from there.
        self.files_gone_on = sys.maxsize
        self.thrift = ThriftyAccount("thrifty")

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: object, trace: object) -> None:
        if kind is not None:  # Ctrl-C may have cut an update short
            self.forget()


class SharedCache:
    def __init__(self, block_size: int, max_bytes: int, clock: Clock) -> None:
        self.store = BlockStore(block_size, max_bytes)
        self.metadata = MetadataCache(clock)
        self.lessons = Lessons()
        # In reads of objects: how long ago one needed the source, and many waited at once.
        self.reads_since_request, self.reads_since_wide = 0, sys.maxsize
        # A plan ends when this changes.
        self.flushes = 0
        # Under each folder, how long reads have waited to learn that nothing had changed.
        self.changed_folders: set[str] = set()
        self.seconds_confirming: dict[str, float] = {}
        self._forget_work()
        repair_after_fork(self)

    def _forget_work(self) -> None:
        # These are used only through atomic operations.
        self.first_fetches: dict[Hashable, FirstFetch] = {}
        # The sizes of the large reads under way, whose blocks stay in memory even if evicted.
        self.pinned: dict[object, int] = {}
        # The bytes that threads are reading from `cache_dir`, which the store does not count yet.
        self.loading: dict[object, int] = {}
        # The open files that hold on to a stride, even while they are idle.
        self.striders: weakref.WeakSet[object] = weakref.WeakSet()
        # Calls that come back to these for cached bytes tell nothing about which object is next.
        self.recently_read: deque[str] = deque(maxlen=_RECENT_OBJECTS)
        # Those that follow their reader, and so are told of each object that is read.
        self.plans: deque[Plan] = deque(maxlen=_PLANS)

    def after_fork(self) -> None:
        self._forget_work()
        if books.was_held_at_fork():
            self.lessons.forget()

    def flush(self) -> None:
        self.metadata.clear()
        self.plans.clear()
        self.flushes += 1
        self.store.drop()
        if not is_alone():
            with books.lock:
                self.lessons.forget()

    def forget(self, path: str, below: bool) -> None:
        # Blocks go too: a filesystem with coarse timestamps may give new bytes the old version.
        for scope, name, version in self.metadata.forget_written(path, below):
            self.store.drop(file_key(scope, name, version))


_caches: Registry[SharedCache] = Registry()


def shared_cache(settings: Settings) -> SharedCache:
    key = (settings.cache_block_size, settings.max_bytes, settings.clock)
    return _caches.get(key, lambda: SharedCache(*key))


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
        for cache in _caches.members():
            for path in paths:
                cache.forget(path, below)
