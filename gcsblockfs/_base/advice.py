"""The one change that would spare a job the most work."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gcsblockfs._base.counters import FOLDER, Key
from gcsblockfs._base.settings import MiB, format_size

# Below these, no advice is given.
_FEW = 16
_LITTLE = 16 * MiB
_WORTH_ADVICE = 0.2
_MOST = 0.75
_SMALL_READ = MiB

Totals = Mapping[Key, float]


class Setting(NamedTuple):
    """How a cache is set up, as far as advice depends on it."""

    max_bytes: int
    is_thrifty: bool
    is_worker_without_cache_dir: bool


def by_folder(totals: Totals, what: str) -> dict[str, float]:
    """The total of each folder, with all that lies under it."""
    found: defaultdict[str, float] = defaultdict(float)
    for key in (key for key in totals if key[:2] == (FOLDER, what)):
        for folder in itertools.accumulate(f"{part}/" for part in key[2].split("/")[:-1]):
            found[folder] += totals[key]
    return found


def advice(totals: Totals, setting: Setting) -> str | None:
    """The change that would spare the largest share of the work, if that is a fifth or more."""
    share, text = max(_changes(totals, setting), key=lambda each: each[0], default=(0, None))
    return text if share >= _WORTH_ADVICE else None


def _changes(totals: Totals, setting: Setting) -> Iterator[tuple[float, str]]:
    """Each change that applies, with its share. Of equal shares, the first wins."""

    def total(name: str) -> float:
        return totals.get(name, 0)

    fetched, waiting = max(1, total("bytes_fetched")), total("seconds_waiting")
    avoidable, again = total("avoidable_misses"), total("bytes_fetched_again")
    if avoidable >= max(_FEW, _WORTH_ADVICE * total("misses")):
        text = f"max_bytes of {format_size(2 * setting.max_bytes)} would have avoided"
        yield avoidable / max(1, total("misses")), f"{text} {avoidable:.0f} misses"
    elif again >= setting.max_bytes > 0:
        needed = max(2 * setting.max_bytes, total("distinct_bytes_evicted"))
        text = f"max_bytes of about {format_size(needed)}, or a cache_dir"
        yield again / fetched, f"{text}: {format_size(again)} was evicted and fetched again"
    changed = by_folder(totals, "changed")
    confirming = {k: v for k, v in by_folder(totals, "confirming").items() if k not in changed}
    if total("confirmations") >= _FEW and waiting > 0 and confirming:
        # The deepest folder with most of it, so that a checkpoint beside the data stays out.
        enough = _MOST * max(confirming.values())
        folder = max((k for k, v in confirming.items() if v >= enough), key=len)
        text = f"immutable={folder!r}, if its objects are never replaced"
        seconds = confirming[folder]
        yield seconds / waiting, f"{text}: reads waited {seconds:.2f} s to confirm them"
    if (unused := total("bytes_read_ahead_unused")) >= _LITTLE and not setting.is_thrifty:
        text = f'read_ahead="thrifty": {format_size(unused)} was fetched and not read'
        yield unused / fetched, text
    if setting.is_worker_without_cache_dir and fetched >= _LITTLE:
        yield _WORTH_ADVICE, "cache_dir: a worker's cache is its own, and ends with it"
    # Any of the causes above also makes reads wait in turn, so this comes last.
    serial, seconds = total("serial_misses"), total("seconds_in_serial_misses")
    is_small = total("bytes_served") < serial * _SMALL_READ
    if serial >= _FEW and is_small and 2 * seconds >= waiting and not total("bytes_replayed"):
        text = f"{serial:.0f} small reads waited {seconds:.2f} s, one after another"
        yield _WORTH_ADVICE, f"replay if the job is run again, or else prefetch or threads: {text}"
