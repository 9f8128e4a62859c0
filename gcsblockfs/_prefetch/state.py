"""What the predictors of one shared cache remember, in bounded memory."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Hashable
from operator import attrgetter
from typing import TYPE_CHECKING, Protocol

from cachetools import LRUCache

from gcsblockfs._base import locks
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.settings import MiB
from gcsblockfs._base.table import Table
from gcsblockfs._catalog.metadata import MetadataCache
from gcsblockfs._gcs.listing import Members
from gcsblockfs._prefetch.predictors.names import AskedNames, Subfolders
from gcsblockfs._prefetch.predictors.offsets import OffsetPredictors
from gcsblockfs._prefetch.predictors.openings import Openings
from gcsblockfs._prefetch.predictors.order import Template
from gcsblockfs._prefetch.predictors.parquet import Layout
from gcsblockfs._prefetch.predictors.siblings import Series
from gcsblockfs._prefetch.shown import Shown

if TYPE_CHECKING:
    from gcsblockfs._prefetch.replay.replay import Replay

_OBJECTS = 512
_TEMPLATES = 64
_LAYOUT_BYTES = 8 * MiB
_PLANS = 16
_FOLDERS = 64
_UNUSED_ANSWERS = 4096
_RECENT_OBJECTS = 8


class History:
    """What the reads of one version have shown, whichever file or call made them."""

    __slots__ = ("has_had_layout", "may_be_parquet", "predictors")

    def __init__(self) -> None:
        self.predictors = OffsetPredictors()
        self.may_be_parquet, self.has_had_layout = True, False


class Follower(Protocol):
    """A known order of names, which is told of each object that is read."""

    scope: str

    def __contains__(self, path: str, /) -> bool: ...

    def __hash__(self) -> int: ...

    def note_read(self, path: str) -> None: ...


class PredictorState:
    """Change it as `with locks.global_lock, state:`, unless a comment says otherwise."""

    def __init__(self, metadata: MetadataCache) -> None:
        self.is_inherited = False
        # These two need no lock.
        self.shown = Shown(metadata)
        # By the serial number of a prefetched answer's request: the credit for its first use.
        self.unused: Table[int, int] = Table(_UNUSED_ANSWERS)
        self.replay: Replay | None = None
        self.forget()
        self._forget_work()
        repair_after_fork(self)

    def forget(self) -> None:
        self.histories: LRUCache[str, History] = LRUCache(_OBJECTS)
        self.layouts: LRUCache[str, Layout] = LRUCache(_LAYOUT_BYTES, attrgetter("memory"))
        self.listed: weakref.WeakKeyDictionary[Members, Series] = weakref.WeakKeyDictionary()
        self.numbered: LRUCache[Hashable, tuple[Template, Series]] = LRUCache(_TEMPLATES)
        # Of the files that began with one sizeable read: how many in a row went on from there.
        self.files_gone_on = sys.maxsize
        self.ticks = 0
        # The rest needs no lock.
        self.subfolders: Table[tuple[str, str], Subfolders] = Table(_FOLDERS)
        self.asked = AskedNames()
        self.openings = Openings()
        # The scans that share the room for read-ahead: the tick at which each moved, and its file.
        self.scans: dict[Hashable, tuple[int, str]] = {}
        # In calls: how long ago one needed the source, and many waited at once.
        self.calls_since_request, self.calls_since_wide = 0, sys.maxsize

    def flush(self) -> None:
        for each in (self.shown, self.unused, self.plans):
            each.clear()
        if not locks.is_reentrant():
            with locks.global_lock:
                self.forget()

    @property
    def is_replaying(self) -> bool:
        """Whether a recording says what comes next, so that the other predictors rest."""
        return self.replay is not None and self.replay.is_enough

    def _forget_work(self) -> None:
        # These are used only through atomic operations.
        self.plans: deque[Follower] = deque(maxlen=_PLANS)
        # Calls that come back to these for cached bytes tell nothing about which object is next.
        self.recently_read: deque[str] = deque(maxlen=_RECENT_OBJECTS)

    def after_fork(self) -> None:
        self.is_inherited = True
        self._forget_work()
        if locks.was_held_at_fork():
            self.forget()

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: object, trace: object) -> None:
        if kind is not None:  # Ctrl-C may have cut an update short
            self.forget()
