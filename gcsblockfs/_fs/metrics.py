"""The counters of all of a process's caches, as OpenTelemetry metrics."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from gcsblockfs._base.counters import FOLDER, READ, Key, listeners
from gcsblockfs._base.forking import call_after_fork
from gcsblockfs._fs.caches import caches, publish_counters

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider, Observation

# By metric: the counter's name, its labels, the unit and the description.
_COUNTERS = {
    "requests": ("requests", ("operation", "status"), "{request}", "HTTP requests"),
    "transferred": ("bytes", ("operation",), "By", "Bytes sent by writes, and received by others"),
    "waiting": ("waiting", ("operation",), "s", "Time that callers waited, summed over threads"),
    "retries": ("retries", ("cause",), "{request}", "Requests that were repeated"),
    "hedges": ("hedges", (), "{request}", "Hedged requests"),
    "served": ("bytes_served", (), "By", "Bytes that callers have read"),
    "cache.hits": ("hits", (), "{block}", "Block lookups that needed no request"),
    "cache.misses": ("misses", (), "{block}", "Block lookups that needed a request"),
    "cache.evictions": ("evictions", (), "{block}", "Blocks evicted"),
}

# They outlive the caches, so that no counter ever falls.
_totals: defaultdict[Key, float] = defaultdict(int)
call_after_fork(_totals.clear)


def _add(key: Key, amount: float) -> None:
    if key[0] != FOLDER:
        _totals[("bytes", READ) if key == "bytes_fetched" else key] += amount


def export_metrics(meter_provider: MeterProvider | None = None) -> None:
    """Give the counters of this process to OpenTelemetry, by default to its global provider."""
    try:
        from opentelemetry.metrics import Observation, get_meter
    except ImportError as error:
        raise ImportError("export_metrics needs: pip install 'gcsblockfs[otel]'") from error

    def observe(name: str, labels: tuple[str, ...], options: object) -> Iterator[Observation]:
        publish_counters()
        if not labels:
            yield Observation(_totals[name])
        for key in list(_totals):
            if isinstance(key, tuple) and key[0] == name:
                yield Observation(_totals[key], dict(zip(labels, key[1:], strict=True)))

    def observe_cached(options: object) -> Iterator[Observation]:
        yield Observation(sum(cache.store.stats().bytes_cached for cache in caches()))

    if _add not in listeners:
        publish_counters()
        for counters in (cache.store.counters for cache in caches()):
            for key, amount in [*counters.totals().items(), *counters.labelled().items()]:
                _add(key, amount)
        listeners.append(_add)
    meter = get_meter("gcsblockfs", meter_provider=meter_provider)
    for metric, (name, labels, unit, description) in _COUNTERS.items():
        callbacks = [partial(observe, name, labels)]
        meter.create_observable_counter(f"gcsblockfs.{metric}", callbacks, unit, description)
    meter.create_observable_up_down_counter(
        "gcsblockfs.cache.size", [observe_cached], "By", "Bytes that are cached"
    )
    meter.create_observable_up_down_counter(
        "gcsblockfs.unread",
        [partial(observe, "bytes_read_ahead_unused", ())],
        "By",
        "Bytes that were fetched unasked, and not read so far",
    )
