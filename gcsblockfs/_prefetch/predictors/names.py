"""Sets of names that a loop may be working through, although no listing has shown them."""

from __future__ import annotations

from typing import NamedTuple

from gcsblockfs._base.clock import EARLIEST, RequestTime
from gcsblockfs._base.table import Table
from gcsblockfs._prefetch.predictors.order import Numbered
from gcsblockfs._prefetch.predictors.siblings import Series
from gcsblockfs._sources.paths import common_start, folder_of

_RELATIVE_NAMES = 16
# So many calls in a row must have asked. Reads must also be in name order, which may be chance.
_LOOKUPS_IN_A_ROW = 4
_READS_IN_A_ROW = 6
_LONGEST_GAP_SECONDS = 1.0
_ANSWERS_WORTH_A_PAGE = 12
_MOST_PATIENCE = 1024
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
        self._used: Table[str, tuple[str, Series]] = Table(_RELATIVE_NAMES)

    def split(self, path: str) -> tuple[str, str]:
        """The subfolder, with no final slash, and the relative name."""
        end = path.find("/", len(self._prefix))
        return (path, "") if end < 0 else (path[:end], path[end:])

    def series(self, path: str) -> Series:
        subfolder, relative = self.split(path)
        used = self._used.get(relative) or (subfolder, Series())
        self._used.put(relative, used)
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
        # The names of the run, and when its first and its last call began.
        self.run: list[str] = []
        self.began = self._latest = EARLIEST
        # Doubles with each page, until one has answered enough calls to be worth its price.
        self._patience, self._answers = 1, 0

    def note_answer(self) -> None:
        """A call about one of `neighbours` did not have to ask."""
        self._answers += 1
        if self._answers == _ANSWERS_WORTH_A_PAGE:
            self._patience = 1

    def observe(self, path: str, is_lookup: bool, now: RequestTime) -> list[str]:
        """The run that ends with `path`, if its `neighbours` are worth a page now."""
        if path in self.run[-_READS_IN_A_ROW:]:
            return []
        last = self.run[-1] if self.run else ""
        is_soon = now.time - self._latest.time < _LONGEST_GAP_SECONDS
        goes_on = is_soon and path.count("/") == last.count("/")
        if not is_lookup:  # a page helps a read only by showing what comes next
            goes_on = goes_on and path > last and path not in (Numbered.of(last) or ())
        if not goes_on:
            self.run, self.began = [], now
        self.run.append(path)
        self._latest = now
        if len(self.run) < self._patience * (_LOOKUPS_IN_A_ROW if is_lookup else _READS_IN_A_ROW):
            return []
        run, self.run = self.run, []
        prefix = folder_of(common_start(run[-_READS_IN_A_ROW:]))
        if not prefix or path.count("/") - prefix.count("/") > _DEEPEST_LEVEL:
            return []
        self.neighbours = Neighbours(prefix, path.count("/"))
        self._patience, self._answers = min(2 * self._patience, _MOST_PATIENCE), 0
        return run
