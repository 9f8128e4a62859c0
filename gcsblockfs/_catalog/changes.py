"""When names last changed. Noting a change and looking one up cost the depth of the path.

A write is noted once for the whole process, and each cache checks its answers against that.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from gcsblockfs._base.clock import RequestTime, serials
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._cache.store import BlockStore
from gcsblockfs._catalog.loops import distrust_loops, unconfirmed_reads
from gcsblockfs._sources.paths import folder_of, folders_above

if TYPE_CHECKING:  # it needs POSIX
    from gcsblockfs._sources.host.shared import SharedFolder

# One to two eras are remembered. Any answer from before them counts as overtaken.
NAMES_PER_ERA = 16_384

# As in `RequestTime`: a serial number, and the time that other processes share.
ChangeTime = tuple[int, int]
_NEVER = (0, 0)


def _mark(table: dict[str, ChangeTime], paths: Iterable[str]) -> None:
    """Give the paths the present time. No Python code runs meanwhile, so it is atomic."""
    table.update(zip(paths, zip(serials, iter(time.time_ns, None), strict=False), strict=False))


class _Era:
    def __init__(self, floor: ChangeTime) -> None:
        self.floor = floor
        self.names: dict[str, ChangeTime] = {}
        self.folders: dict[str, ChangeTime] = {}  # something beneath changed
        self.trees: dict[str, ChangeTime] = {}  # everything that starts so changed
        self.tree_lengths: set[int] = set()


class Changes:
    def __init__(self) -> None:
        self._eras = (_Era(_NEVER), _Era(_NEVER))
        # Replaced after each change, so that a check need not be repeated until then.
        self.epoch = object()
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._turning = threading.Lock()

    def note(self, path: str, below: bool = False) -> None:
        """Record that `path` changed; with `below`, all that starts with it."""
        era = self._eras[0]
        if below:
            era.tree_lengths.add(len(path))
        _mark(era.trees if below else era.names, [path])
        self.note_above(path)
        self.epoch = object()

    def note_above(self, path: str) -> None:
        """Record that the folders that hold `path` changed."""
        era = self._eras[0]
        _mark(era.folders, folders_above(path))
        is_full = max(len(era.names), len(era.trees), len(era.folders)) > NAMES_PER_ERA
        if is_full and self._turning.acquire(blocking=False):
            try:
                if era is self._eras[0]:
                    # Every note marks the root last.
                    floor = max(era.floor, self._eras[1].folders.get("", _NEVER))
                    self._eras = (_Era(floor), era)
            finally:
                self._turning.release()

    def of_name(self, path: str) -> ChangeTime:
        """The time of the latest change to `path`."""
        eras = self._eras
        latest = eras[0].floor
        for era in eras:
            latest = max(latest, era.names.get(path, _NEVER))
            for length in tuple(era.tree_lengths):
                latest = max(latest, era.trees.get(path[:length], _NEVER))
        return latest

    def under(self, prefix: str) -> ChangeTime:
        """A time since which no name that starts with `prefix` has changed."""
        folder = folder_of(prefix)
        return max(self.of_name(prefix), *(era.folders.get(folder, _NEVER) for era in self._eras))


OWN_WRITES = Changes()
# Each filesystem's block store and each `cache_dir` that is in use, by its id.
stores: WeakValueDictionary[int, BlockStore] = WeakValueDictionary()
cache_dirs: WeakValueDictionary[int, SharedFolder] = WeakValueDictionary()


def may_have_written(asked_at: RequestTime, path: str) -> bool:
    """Whether this process has changed `path` since a request began."""
    return OWN_WRITES.of_name(path)[0] > asked_at.serial


def tell_other_processes(
    folders: WeakValueDictionary[int, SharedFolder], path: str, below: bool
) -> None:
    for reference in folders.valuerefs():
        if (folder := reference()) is not None:
            folder.note_change(path, below)


def _drop_blocks(paths: tuple[str, ...], below: bool) -> None:
    """Drop what was replaced, since coarse timestamps may give new bytes the old generation."""
    is_replaced = _starts_with_any(paths) if below else None
    for reference in stores.valuerefs():
        if (store := reference()) is None:
            continue
        for path in filter(is_replaced, list(store.versions)) if below else paths:
            for file in list(store.versions.get(path, ())):
                store.drop(file)


def _starts_with_any(starts: tuple[str, ...]) -> Callable[[str], bool]:
    """A test like `str.startswith`, whose cost does not grow with the number of `starts`."""
    known, lengths = set(starts), set(map(len, starts))
    return lambda path: any(path[:length] in known for length in lengths)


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
        _drop_blocks(paths, below)
        for path in paths:
            OWN_WRITES.note(path, below)
            tell_other_processes(cache_dirs, path, below)
            distrust_loops(None if below else path)
