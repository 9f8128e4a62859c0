"""What a process does under `gcsblockfs run`: it counts, traces and replays into the job's folder.

A worker may be killed at any moment, so nothing is left to be written at its end.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import json
import mmap
import os
import weakref
from array import array
from collections.abc import Iterator
from pathlib import Path

from gcsblockfs._base.counters import FOLDER, Key, listeners
from gcsblockfs._base.forking import is_worker
from gcsblockfs._base.signals import is_from_system
from gcsblockfs._base.trace import StreamingTracer
from gcsblockfs._fs.caches import Cache, publish_counters
from gcsblockfs._objects.sizing import Sizing
from gcsblockfs._prefetch.replay import recording
from gcsblockfs._prefetch.replay.replay import Replay

# Names the job's folder, in which these lie. The last three are there only if they are wanted.
JOB_VARIABLE = "GCSBLOCKFS_JOB"
COUNTERS, TRACE, OLD_RECORDING, NEW_RECORDING = "counters", "trace", "recording", "sequences"

_SLOTS = 4096
# The rest is kept for the totals that are not by folder.
_SLOTS_FOR_FOLDERS = 3800


class _CounterFile:
    """One process's totals: an array in a mapped file, and beside it the key of each slot."""

    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, COUNTERS, f"{os.getpid()}-{os.urandom(4).hex()}")
        self._slots: dict[Key, int] = {}
        self._next_slots = itertools.count()
        with open(f"{self._path}.values", "x+b", buffering=0) as file:
            file.write(bytes(8 * _SLOTS))  # so that a full disk fails here, and not in a later add
            self._values = memoryview(mmap.mmap(file.fileno(), 8 * _SLOTS)).cast("d")

    def add(self, key: Key, amount: float) -> None:
        if (slot := self._slots.get(key)) is None:
            if key[0] == FOLDER and len(self._slots) >= _SLOTS_FOR_FOLDERS:
                return
            slot = self._slots[key] = next(self._next_slots)
            descriptor = os.open(f"{self._path}.keys", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            try:
                os.write(descriptor, f"{json.dumps([slot, key])}\n".encode())
            finally:
                os.close(descriptor)
        if slot < _SLOTS:
            self._values[slot] += amount


def totals_of_processes(folder: Path) -> Iterator[dict[Key, float]]:
    """The totals of each process that has used gcsblockfs, as far as it has got."""
    for path in (folder / COUNTERS).glob("*.keys"):
        values, totals = array("d", path.with_suffix(".values").read_bytes()), dict[Key, float]()
        for slot, key in map(json.loads, path.read_text().split("\n")[:-1]):
            key = key if isinstance(key, str) else tuple(key)
            if slot < _SLOTS:  # racing threads may each have given the key a slot
                totals[key] = totals.get(key, 0) + values[slot]
        yield totals


class _Process:
    """This process, as a part of the job."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        # By process, so that a forked child begins its own.
        self._files: dict[int, _CounterFile] = {}
        self._joined: weakref.WeakSet[Cache] = weakref.WeakSet()
        # What advice depends on, as totals.
        self._setting: dict[Key, float] = {}
        self._tracer = self._recording = None
        with contextlib.suppress(OSError):
            self._tracer = StreamingTracer(os.path.join(folder, TRACE))
        with contextlib.suppress(OSError):
            data = Path(folder, OLD_RECORDING).read_bytes()
            self._recording = recording.parse(data) if data else recording.Recording()
        listeners.append(self._count)
        atexit.register(publish_counters)

    def _count(self, key: Key, amount: float) -> None:
        try:
            if (file := self._files.get(process := os.getpid())) is None:
                file = self._files.setdefault(process, new := _CounterFile(self._folder))
                setting = {**self._setting, "is_worker": is_worker()}
                for name, value in setting.items() if file is new else ():
                    file.add(name, value)
            file.add(key, amount)
        except OSError as error:  # the job has ended, or the disk is full
            if not is_from_system(error):
                raise

    def join(self, cache: Cache, sizing: Sizing) -> None:
        if cache in self._joined:
            return
        self._joined.add(cache)
        self._setting = {
            "max_bytes": cache.store.max_bytes,
            "is_thrifty": sizing.is_sparing,
            "has_cache_dir": sizing.has_cache_dir,
        }
        cache.store.counters.tracer = self._tracer
        if self._recording is not None:
            folder = os.path.join(self._folder, NEW_RECORDING)
            recorder = recording.Recorder(folder, is_buffered=False)
            replay = Replay(self._recording, recorder, cache.metadata.now(), is_of_job=True)
            cache.predictors.replay = replay


_member = functools.cache(_Process)


def join_job(cache: Cache, sizing: Sizing) -> None:
    """Make a filesystem's cache a part of the job, if this process runs under one."""
    if folder := os.environ.get(JOB_VARIABLE):
        _member(folder).join(cache, sizing)
