"""When names last changed. Noting a change and looking one up cost the depth of the path."""

from __future__ import annotations

import threading
from collections.abc import Iterator

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._sources.paths import folder_of, folders_above

# One to two eras are remembered. Any answer from before them counts as overtaken.
NAMES_PER_ERA = 16_384


class _Era:
    def __init__(self, floor: int) -> None:
        self.floor = floor
        self.names: dict[str, int] = {}
        self.folders: dict[str, int] = {}  # something beneath changed
        self.trees: dict[str, int] = {}  # everything that starts so changed
        self.tree_lengths: set[int] = set()

    def of_trees(self, path: str) -> int:
        lengths = tuple(self.tree_lengths)
        return max((self.trees.get(path[:length], 0) for length in lengths), default=0)


class Changes:
    """Records changes. `change_times` grows and runs no Python code, so recording is atomic."""

    def __init__(self, change_times: Iterator[int]) -> None:
        self._change_times = change_times
        self._eras = (_Era(0), _Era(0))
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._turning = threading.Lock()

    def note(self, path: str, below: bool = False) -> None:
        """Record that `path` changed; with `below`, all that starts with it."""
        era = self._eras[0]
        if below:
            era.tree_lengths.add(len(path))
        (era.trees if below else era.names).update(zip((path,), self._change_times, strict=False))
        self.note_above(path)

    def note_above(self, path: str) -> None:
        """The folders that hold `path` changed."""
        era = self._eras[0]
        era.folders.update(zip(folders_above(path), self._change_times, strict=False))
        is_full = max(len(era.names), len(era.trees), len(era.folders)) > NAMES_PER_ERA
        if is_full and self._turning.acquire(blocking=False):
            try:
                if era is self._eras[0]:
                    dropped = self._eras[1]
                    # Every note marks the root last.
                    self._eras = (_Era(max(era.floor, dropped.folders.get("", 0))), era)
            finally:
                self._turning.release()

    def of_name(self, path: str) -> int:
        """The change time of the latest change to `path`, or 0."""
        new, old = self._eras
        latest = max(new.floor, new.names.get(path, 0), old.names.get(path, 0))
        if new.trees or old.trees:
            return max(latest, new.of_trees(path), old.of_trees(path))
        return latest

    def under(self, prefix: str) -> int:
        """A change time since which no name that starts with `prefix` has changed."""
        folder = folder_of(prefix)
        return max(self.of_name(prefix), *(era.folders.get(folder, 0) for era in self._eras))
