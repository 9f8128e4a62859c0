"""What one filesystem reads through, and how it sizes its requests."""

from __future__ import annotations

import sys
import time
from dataclasses import replace

from gcsblockfs._base.advice import Setting
from gcsblockfs._base.counters import READ
from gcsblockfs._base.ranges import Span
from gcsblockfs._base.settings import KiB, Settings
from gcsblockfs._base.stats import Details, Stats
from gcsblockfs._cache.account import LARGEST_WINDOW
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.freshness import Trust
from gcsblockfs._catalog.versions import Versions
from gcsblockfs._gcs.api import Api
from gcsblockfs._objects.shared import SharedCache
from gcsblockfs._objects.sizing import request_cost, unit_for
from gcsblockfs._scheduler.scheduler import scheduler_of
from gcsblockfs._sources.fetcher import ObjectVersion, Source

# Reading these is billed by the byte.
_COLD_CLASSES = frozenset({"NEARLINE", "COLDLINE", "ARCHIVE"})
# Blocks must be read before the LRU reaches them, and should not displace much.
_SHARE_OF_BUDGET = 4
# A thrifty reader rounds its misses as if a round trip were worth no more than this.
_THRIFTY_BDP = 512 * KiB
# A miss grows by at most a quarter of a BDP.
_BDPS_PER_ALLOWANCE = 4


def is_cold(version: ObjectVersion) -> bool:
    return version.storage_class in _COLD_CLASSES


def is_worker() -> bool:
    """Whether `multiprocessing` has started this process."""
    module = sys.modules.get("multiprocessing")
    return module is not None and module.parent_process() is not None


class Access:
    def __init__(
        self,
        cache: SharedCache,
        source: Source,
        settings: Settings,
        api: Api | None,
        is_billed: bool,
    ) -> None:
        self.cache = cache
        self.store = cache.store
        self.source = source
        self.scope = source.scope
        self.link = source.link
        self.scheduler = scheduler_of(source.link)
        self.versions = Versions(cache.metadata, source, settings, api)
        self._inflate = settings.inflate
        self.has_cache_dir = settings.cache_dir is not None
        self.may_prefetch = bool(settings.read_ahead) and cache.store.is_enabled
        self.may_prefetch_objects = self.may_prefetch and not is_billed
        self.is_thrifty = settings.read_ahead == "thrifty" or is_billed
        self.room = min(LARGEST_WINDOW, cache.store.max_bytes // _SHARE_OF_BUDGET)

    def setting(self) -> Setting:
        is_thrifty = self.is_thrifty or not self.may_prefetch
        return Setting(self.store.max_bytes, is_thrifty, is_worker() and not self.has_cache_dir)

    def stats(self) -> Stats:
        link, store, stats = self.link, self.store, self.store.stats()
        details = Details(
            link.latency if link.has_latency else None,
            link.bandwidth if link.has_bandwidth else None,
            store.account.allowance(),
            self.setting(),
            dict([*store.counters.totals().items(), *store.counters.labelled().items()]),
        )
        return replace(stats, _details=details)

    def inflates(self, version: ObjectVersion) -> bool:
        return version.content_encoding == "gzip" and self._inflate

    def known(self, name: Name, trust: Trust) -> ObjectVersion | None:
        """The version, if it needs no request. It never raises, as suits a prefetch."""
        try:
            return self.versions.known(name, trust)
        except FileNotFoundError:
            return None

    def is_being_opened(self, name: Name) -> bool:
        return ("first", self.scope, name) in self.cache.metadata.flights.flying

    def note_wait(
        self, path: str, began: float, span: Span | None = None, is_miss: bool = True
    ) -> None:
        """Count a wait for bytes or the version, which `began` by `time.perf_counter`."""
        counters, seconds = self.store.counters, time.perf_counter() - began
        counters.note_wait(READ, path, seconds)
        if is_miss and not self.scheduler.waiting:
            counters.add("serial_misses")
            counters.add("seconds_in_serial_misses", seconds)
        if counters.tracer is not None:
            details = {"start": span[0], "end": span[1]} if span else {"for": "version"}
            counters.tracer.add("wait", path, began, details)

    def note_confirmation(self, path: str, began: float) -> None:
        """Count a wait that only showed the cached bytes to be right."""
        self.store.counters.add("confirmations")
        self.store.counters.add_to_folder(path, "confirming", time.perf_counter() - began)

    def request_cost(self) -> int:
        return request_cost(self.affordable_bdp(self.is_thrifty))

    def is_thrifty_with(self, version: ObjectVersion) -> bool:
        return self.is_thrifty or is_cold(version)

    def rounding_bdp(self, is_thrifty: bool) -> int:
        return min(self.link.bdp, _THRIFTY_BDP) if is_thrifty else self.link.bdp

    def affordable_bdp(self, is_thrifty: bool) -> int:
        """The same for sizing a miss, which is rounded up less as the account runs low."""
        return min(
            self.rounding_bdp(is_thrifty), _BDPS_PER_ALLOWANCE * self.store.account.allowance()
        )

    def unit(self, bdp: int, misses: int = 1) -> int:
        block_size = self.store.block_size
        # The host tier keeps whole blocks, so a part costs as much.
        return block_size if self.has_cache_dir else unit_for(bdp, block_size, misses)

    def unit_for_miss(self, bdp: int, misses: int = 1) -> int:
        """What a miss is rounded to. On a slow link the other reads under way make it less."""
        unit, waiting = self.unit(bdp, misses), self.scheduler.waiting
        return (
            self.unit(bdp, misses + waiting) if waiting and unit < self.store.block_size else unit
        )
