"""Sets of names that a loop may be working through, although no listing has shown them."""

from __future__ import annotations

import math
from collections import deque
from typing import NamedTuple

from gcsblockfs._catalog.table import Table
from gcsblockfs._prefetch.predictors.order import Numbered
from gcsblockfs._prefetch.predictors.siblings import Series
from gcsblockfs._sources.paths import common_start, folder_of

_RELATIVE_NAMES = 16
# So many calls in a row must have asked. Reads must also be in name order, which may be chance.
_LOOKUPS_IN_A_ROW = 4
_READS_IN_A_ROW = 6
_LONGEST_GAP_SECONDS = 1.0
# Names that lie deeper below their common folder are too small a part of what it holds.
_DEEPEST_LEVEL = 4


class Subfolders:
    """The names that a program uses in one subfolder of `prefix` after another.

    A relative name is what follows the subfolder's own: "/config.json", or "/" where the subfolder
    is listed, or "" where it is looked up.
    """

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        # For each relative name: the subfolder that it was first used in, and its uses since.
        self._used: Table[str, tuple[str, Series]] = Table()

    def split(self, path: str) -> tuple[str, str]:
        """The subfolder, with no final slash, and the relative name."""
        end = path.find("/", len(self._prefix))
        return (path, "") if end < 0 else (path[:end], path[end:])

    def series(self, path: str) -> Series:
        subfolder, relative = self.split(path)
        used = self._used.get(relative) or (subfolder, Series())
        self._used.put(relative, used)
        self._used.trim(_RELATIVE_NAMES)
        return used[1]

    def __contains__(self, path: str) -> bool:
        """Whether its relative name was used in another subfolder before."""
        subfolder, relative = self.split(path)
        used = self._used.get(relative)
        return used is not None and used[0] != subfolder and path.startswith(self._prefix)


class Neighbours(NamedTuple):
    """The names at one depth under a folder."""

    prefix: str
    slashes: int

    def __contains__(self, path: object) -> bool:
        is_under = isinstance(path, str) and path.startswith(self.prefix)
        return is_under and str(path).count("/") == self.slashes


class AskedNames:
    """Finds a run of calls that each had to ask the server, where one listing page would do."""

    def __init__(self) -> None:
        self.neighbours: Neighbours | None = None
        self.is_ascending = False
        self._recent: deque[str] = deque(maxlen=_READS_IN_A_ROW)
        self._count, self._asked_at = 0, -math.inf
        # Doubles with each page, so that pages which answer nothing soon stop.
        self.patience = 1

    def observe(self, path: str, is_lookup: bool, now: float) -> Neighbours | None:
        """The names that are worth a page now, if any."""
        recent = self._recent
        if path in recent:
            return None
        last = recent[-1] if recent else ""
        goes_on = now - self._asked_at < _LONGEST_GAP_SECONDS and path.count("/") == last.count("/")
        if not is_lookup:  # a page helps a read only by showing what comes next
            goes_on = goes_on and path > last and path not in (Numbered.of(last) or ())
        if not goes_on:
            recent.clear()
            self._count = 0
        recent.append(path)
        self._count, self._asked_at = self._count + 1, now
        if self._count < self.patience * (_LOOKUPS_IN_A_ROW if is_lookup else _READS_IN_A_ROW):
            return None
        prefix = folder_of(common_start(list(recent)))
        if not prefix or path.count("/") - prefix.count("/") > _DEEPEST_LEVEL:
            return None
        self.neighbours = Neighbours(prefix, path.count("/"))
        self.is_ascending = list(recent) == sorted(recent)
        self._count, self.patience = 0, 2 * self.patience
        return self.neighbours
