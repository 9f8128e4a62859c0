"""Counters, and the snapshots that users see."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.settings import format_size


@dataclass(frozen=True)
class Stats(Mapping[str, Any]):
    """A snapshot of a cache's counters. Snapshots add, subtract and convert with `dict()`."""

    hits: int = 0
    misses: int = 0
    evictions: int = 0
    requests: int = 0
    retries: int = 0
    hedges: int = 0
    bytes_fetched: int = 0
    bytes_served: int = 0
    bytes_cached: int = 0
    bytes_in_flight: int = 0
    bytes_read_ahead: int = 0
    bytes_read_ahead_unused: int = 0
    cache_dir_hits: int = 0
    cache_dir_bytes_read: int = 0
    seconds_waiting: float = 0.0

    @property
    def hit_rate(self) -> float:
        lookups = self.hits + self.misses
        return self.hits / lookups if lookups else 0.0

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self))

    def __len__(self) -> int:
        return len(fields(self))

    def __add__(self, other: Stats) -> Stats:
        if not isinstance(other, Stats):
            return NotImplemented
        return Stats(**{name: self[name] + other[name] for name in self})

    def __radd__(self, other: int) -> Stats:
        return self if other == 0 else NotImplemented  # where `sum` starts

    def __sub__(self, other: Stats) -> Stats:
        if not isinstance(other, Stats):
            return NotImplemented
        return Stats(**{name: self[name] - other[name] for name in self})

    def __str__(self) -> str:
        size = format_size
        rows = {
            "hit rate": f"{self.hit_rate:.1%} ({self.hits} hits, {self.misses} misses)",
            "requests": f"{self.requests} ({self.retries} retries, {self.hedges} second copies)",
            "bytes": f"{size(self.bytes_fetched)} fetched, {size(self.bytes_served)} served",
            "read-ahead": (
                f"{size(self.bytes_read_ahead)}, "
                f"of which {size(self.bytes_read_ahead_unused)} wasted so far"
            ),
            "cached": f"{size(self.bytes_cached)} ({self.evictions} evictions)",
            "waiting": f"{self.seconds_waiting:.2f} s",
        }
        if self.cache_dir_hits:
            rows["cache_dir"] = f"{self.cache_dir_hits} hits, {size(self.cache_dir_bytes_read)}"
        return "\n".join(f"{label:<11}{text}" for label, text in rows.items())


class Counters:
    """Thread-safe running totals, named as the fields of `Stats`."""

    def __init__(self) -> None:
        self._totals: defaultdict[str, Any] = defaultdict(int)
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def add(self, name: str, amount: float = 1) -> None:
        with self._lock:
            self._totals[name] += amount

    def snapshot(self) -> Stats:
        with self._lock:
            return Stats(**self._totals)
