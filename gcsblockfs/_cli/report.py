"""The report of `run`: the totals of all of a job's processes, as JSON's types and as text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from gcsblockfs._base.advice import Setting, Totals, advice, by_folder
from gcsblockfs._base.counters import OPERATIONS, READ, Key
from gcsblockfs._base.settings import format_size

# These describe one process, so the largest stands for all.
_NOT_SUMMED = ("max_bytes", "distinct_bytes_evicted")
_PREFIXES_SHOWN = 5
_LEAST_SHARE_SHOWN = 0.1
_TITLES = dict(zip(OPERATIONS, ("reads", "writes", "lookups", "listings"), strict=True))
_NO_REQUEST = (
    "no request went through gcsblockfs. It must be installed in the Python that the command runs, "
    "and it serves only what opens gs:// through fsspec. These use a client of their own unless "
    "they are given a filesystem or a file: pyarrow (and so pandas' read_parquet), Polars, DuckDB, "
    "TensorFlow, TensorStore, GDAL and rasterio, obstore, google-cloud-storage, and gcsfs when it "
    "is called by name."
)


def summarize(processes: list[dict[Key, float]], seconds: float) -> dict[str, Any]:
    totals: defaultdict[Key, float] = defaultdict(float)
    for process in processes:
        for key, value in process.items():
            totals[key] = max(totals[key], value) if key in _NOT_SUMMED else totals[key] + value
    setting = Setting(
        int(totals["max_bytes"]),
        bool(totals["is_thrifty"]),
        bool(totals["is_worker"]) and not totals["has_cache_dir"],
    )
    is_used = totals["requests"] or totals["cache_dir_hits"]
    counts = ("requests", "hedges", "bytes_fetched", "bytes_served", "cache_dir_bytes_read")
    return {
        "seconds": seconds,
        "processes": len(processes),
        **{name: int(totals[name]) for name in (*counts, "bytes_replayed", "bytes_replayed_read")},
        "bytes_unread": max(0, int(totals["bytes_read_ahead_unused"])),
        "seconds_waiting": totals["seconds_waiting"],
        "operations": {each: _operation(totals, each) for each in OPERATIONS},
        "retries": _by_last_label(totals, "retries"),
        "prefixes": _costliest_prefixes(totals),
        "advice": advice(totals, setting) if is_used else _NO_REQUEST,
    }


def _by_last_label(totals: Totals, *start: str) -> dict[str, int]:
    return {key[-1]: int(count) for key, count in totals.items() if key[:-1] == start}


def _operation(totals: Totals, operation: str) -> dict[str, Any]:
    statuses, is_read = _by_last_label(totals, "requests", operation), operation == READ
    return {
        "requests": sum(statuses.values()) + is_read * int(totals["hedges"]),
        "bytes": int(totals["bytes_fetched" if is_read else ("bytes", operation)]),
        "seconds_waiting": totals["waiting", operation],
        "statuses": statuses,
    }


def _costliest_prefixes(totals: Totals) -> list[dict[str, Any]]:
    """The deepest folders that each account for a tenth of the waiting, beyond those inside."""
    waiting, requests, sizes = (by_folder(totals, n) for n in ("waiting", "requests", "bytes"))
    least, own = _LEAST_SHARE_SHOWN * totals["seconds_waiting"], dict[str, float]()
    for folder in sorted(waiting, key=len, reverse=True):
        rest = waiting[folder] - sum(own[each] for each in own if each.startswith(folder))
        if rest >= least:
            own[folder] = rest
    return [
        {
            "prefix": folder,
            "requests": int(requests.get(folder, 0)),
            "bytes": int(sizes.get(folder, 0)),
            "seconds_waiting": waiting[folder],
        }
        for folder in sorted(own, key=own.__getitem__, reverse=True)[:_PREFIXES_SHOWN]
    ]


def lines(summary: dict[str, Any]) -> Iterator[str]:
    if summary["advice"] is _NO_REQUEST:
        yield f"gcsblockfs: {_NO_REQUEST}"
        return

    def row(title: str, each: dict[str, Any]) -> str:
        figures = f"{each['requests']:>9}{format_size(each['bytes']):>12}"
        return f"{title:<11}{figures}{each['seconds_waiting']:>10.2f} s"

    def size(name: str) -> str:
        return format_size(summary[name])

    processes = f"{summary['processes']} process{'es' * (summary['processes'] != 1)}"
    yield f"gcsblockfs: {summary['requests']} requests by {processes} in {summary['seconds']:.1f} s"
    yield f"{'':<11}{'requests':>9}{'bytes':>12}{'waiting':>12}"
    for operation, each in summary["operations"].items():
        yield row(_TITLES[operation], each)
    for at, each in enumerate(summary["prefixes"]):
        yield f"{row('' if at else 'costliest', each)}  {each['prefix']}"
    yield f"{'unread':<11}{size('bytes_unread')} was fetched ahead and never read"
    if summary["cache_dir_bytes_read"]:
        yield f"{'cache_dir':<11}{size('cache_dir_bytes_read')} came from there"
    if summary["bytes_replayed"]:
        read = size("bytes_replayed_read")
        yield f"{'replay':<11}{size('bytes_replayed')} fetched, of which {read} was read"
    if causes := ", ".join(f"{count} {cause}" for cause, count in summary["retries"].items()):
        yield f"{'retries':<11}{causes}"
    if summary["advice"]:
        yield f"{'advice':<11}{summary['advice']}"
