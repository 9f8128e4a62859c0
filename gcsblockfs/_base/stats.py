"""Counters, and the snapshots that users see."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple

from gcsblockfs._base.settings import MiB, format_size
from gcsblockfs._base.trace import Tracer

# Below these, no advice is given.
_FEW = 16
_LITTLE = 16 * MiB
_WORTH_ADVICE = 0.2
_MOST = 0.75


class Setting(NamedTuple):
    """The circumstances of a snapshot. The link's figures are None until they are measured."""

    latency: float | None
    bandwidth: float | None
    max_bytes: int
    allowance: int
    is_thrifty: bool
    is_worker_without_cache_dir: bool
    # Reads that waited only to learn that nothing had changed: how many, and the seconds under
    # each folder.
    confirmations: int
    confirming: Mapping[str, float]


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
    # What only the printed form shows. A sum or a difference takes it from the left.
    _setting: Setting | None = field(default=None, compare=False, repr=False, kw_only=True)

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
        setting = self._setting
        if setting and other._setting:
            ours, theirs = setting.confirming, other._setting.confirming
            setting = setting._replace(
                confirmations=setting.confirmations + sign * other._setting.confirmations,
                confirming={k: ours.get(k, 0) + sign * theirs.get(k, 0) for k in {*ours, *theirs}},
            )
        totals = {name: self[name] + sign * other[name] for name in self}
        return replace(self, _setting=setting, **totals)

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
        if (setting := self._setting) is not None:
            if setting.latency is not None:
                rate = f", {setting.bandwidth / 1e6:,.1f} MB/s" if setting.bandwidth else ""
                rows["link"] = f"{1000 * setting.latency:.1f} ms a request{rate}"
            rows["allowance"] = f"{size(setting.allowance)} more may be fetched unasked"
            if advice := self._advice(setting):
                rows["advice"] = advice
        return "\n".join(f"{label:<11}{text}" for label, text in rows.items())

    def _advice(self, setting: Setting) -> str | None:
        """The change that would spare the largest share of the work, if that is a fifth or more."""
        unused, shares = self.bytes_read_ahead_unused, {}
        if self.avoidable_misses >= _FEW:
            doubled = format_size(2 * setting.max_bytes)
            text = f"max_bytes of {doubled} would have avoided {self.avoidable_misses} misses"
            shares[text] = self.avoidable_misses / max(1, self.misses)
        if setting.confirmations >= _FEW and self.seconds_waiting > 0 and setting.confirming:
            # The deepest folder with most of it, so that a checkpoint beside the data stays out.
            enough = _MOST * max(setting.confirming.values())
            folder = max((k for k, v in setting.confirming.items() if v >= enough), key=len)
            seconds = setting.confirming[folder]
            text = (
                f"immutable={folder!r}, if its objects are never replaced: "
                f"reads waited {seconds:.2f} s to confirm them"
            )
            shares[text] = seconds / self.seconds_waiting
        if unused >= _LITTLE and not setting.is_thrifty:
            text = f'read_ahead="thrifty": {format_size(unused)} was fetched and not read'
            shares[text] = unused / max(1, self.bytes_fetched)
        if setting.is_worker_without_cache_dir and self.bytes_fetched >= _LITTLE:
            shares["cache_dir: this worker's cache is its own, and ends with it"] = _WORTH_ADVICE
        best = max(shares, key=shares.__getitem__, default=None)
        return best if best and shares[best] >= _WORTH_ADVICE else None


_COUNTERS = dict.fromkeys(each.name for each in fields(Stats) if not each.name.startswith("_"))


class Counters:
    """Running totals, named as the fields of `Stats`, and the trace that is being taken.

    Each thread has its own totals, so that counting never waits for a lock.
    """

    def __init__(self) -> None:
        self._by_thread: defaultdict[int, defaultdict[str, Any]] = defaultdict(
            partial(defaultdict, int)
        )
        self.tracer: Tracer | None = None

    def add(self, name: str, amount: float = 1) -> None:
        self._by_thread[get_ident()][name] += amount
        if (tracer := self.tracer) is not None:
            if name == "retries":
                tracer.give_reason("retry")
            elif name == "hedges":
                tracer.note_hedge()

    def totals(self) -> Counter[str]:
        totals: Counter[str] = Counter()
        for each in list(self._by_thread.values()):
            for name in list(each):
                totals[name] += each[name]
        return totals

    def snapshot(self) -> Stats:
        totals: dict[str, Any] = self.totals()
        return Stats(**{name: totals[name] for name in _COUNTERS if name in totals})
