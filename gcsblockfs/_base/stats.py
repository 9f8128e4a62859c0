"""The snapshots of a cache's counters that users see."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from gcsblockfs._base.advice import Setting, Totals, advice
from gcsblockfs._base.counters import FOLDER, OPERATIONS
from gcsblockfs._base.settings import format_size


class Details(NamedTuple):
    """What only the printed form shows. The link's figures are None until they are measured."""

    latency: float | None
    bandwidth: float | None
    allowance: int
    setting: Setting
    totals: Totals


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
    avoidable_misses: int = 0
    bytes_replayed: int = 0
    bytes_replayed_read: int = 0
    _details: Details | None = field(default=None, compare=False, repr=False, kw_only=True)

    @classmethod
    def of(cls, totals: Mapping[str, Any], **gauges: Any) -> Stats:
        """The snapshot of running totals, of which those that are no fields are left out."""
        given: dict[str, Any] = {name: totals[name] for name in _COUNTERS if name in totals}
        return cls(**{**given, **gauges})

    @property
    def hit_rate(self) -> float:
        lookups = self.hits + self.misses
        return self.hits / lookups if lookups else 0.0

    def __getitem__(self, name: str) -> Any:
        if name not in _COUNTERS:
            raise KeyError(name)
        return getattr(self, name)

    def __iter__(self) -> Iterator[str]:
        return iter(_COUNTERS)

    def __len__(self) -> int:
        return len(_COUNTERS)

    def __add__(self, other: Stats) -> Stats:
        if not isinstance(other, Stats):
            return NotImplemented
        return self._combined(other, 1)

    def __radd__(self, other: int) -> Stats:
        return self if other == 0 else NotImplemented  # where `sum` starts

    def __sub__(self, other: Stats) -> Stats:
        if not isinstance(other, Stats):
            return NotImplemented
        return self._combined(other, -1)

    def _combined(self, other: Stats, sign: int) -> Stats:
        if (details := self._details) and other._details:
            combined = dict(details.totals)
            for key, value in other._details.totals.items():
                if sign > 0 or key[:2] != (FOLDER, "changed"):  # such a folder may change again
                    combined[key] = combined.get(key, 0) + sign * value
            details = details._replace(totals=combined)
        totals = {name: self[name] + sign * other[name] for name in self}
        return replace(self, _details=details, **totals)

    def __str__(self) -> str:
        size = format_size
        rows = {
            "hit rate": f"{self.hit_rate:.1%} ({self.hits} hits, {self.misses} misses)",
            "requests": f"{self.requests} ({self.retries} retries, {self.hedges} hedged)",
            "bytes": f"{size(self.bytes_fetched)} fetched, {size(self.bytes_served)} served",
            "read-ahead": (
                f"{size(self.bytes_read_ahead)}, "
                f"of which {size(self.bytes_read_ahead_unused)} wasted so far"
            ),
            "cached": f"{size(self.bytes_cached)} ({self.evictions} evictions)",
            "waiting": f"{self.seconds_waiting:.2f} s",
        }
        if self.bytes_replayed:
            read = size(self.bytes_replayed_read)
            rows["replay"] = f"{size(self.bytes_replayed)} fetched, of which {read} was read"
        if self.cache_dir_hits:
            rows["cache_dir"] = f"{self.cache_dir_hits} hits, {size(self.cache_dir_bytes_read)}"
        if (details := self._details) is not None:
            waits = {each: details.totals.get(("waiting", each)) for each in OPERATIONS}
            if parts := [f"{each} {seconds:.2f} s" for each, seconds in waits.items() if seconds]:
                rows["waiting"] += f" ({', '.join(parts)})"
            if details.latency is not None:
                rate = f", {details.bandwidth / 1e6:,.1f} MB/s" if details.bandwidth else ""
                rows["link"] = f"{1000 * details.latency:.1f} ms a request{rate}"
            rows["allowance"] = f"{size(details.allowance)} more may be fetched unasked"
            if change := advice(details.totals, details.setting):
                rows["advice"] = change
        return "\n".join(f"{label:<11}{text}" for label, text in rows.items())


_COUNTERS = dict.fromkeys(each.name for each in fields(Stats) if not each.name.startswith("_"))
