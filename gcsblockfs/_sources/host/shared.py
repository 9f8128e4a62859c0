"""A `cache_dir` as one process sees it. Whatever goes wrong in it costs one warning."""

from __future__ import annotations

import fcntl
import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gcsblockfs._base.registry import Registry
from gcsblockfs._base.signals import is_from_system
from gcsblockfs._base.status import StatusError
from gcsblockfs._sources.host.change_times import ChangeTimes, note_change
from gcsblockfs._sources.host.folder import Folder, VectorRead, succeeds
from gcsblockfs._sources.host.ledger import Ledger

logger = logging.getLogger("gcsblockfs")

# Linux's numbers. Pythons that were built on an old system, as conda's are, lack the names.
_F_GET_SEALS = 1034
_RWF_NOWAIT = 8


def _read_from_memory(descriptor: int, buffers: Sequence[memoryview | bytearray]) -> int | None:
    """A whole file, if the kernel is known to have it in memory."""
    if sys.platform != "linux":
        return None
    # tmpfs never waits, but refuses to promise so. Only its files can be asked for their seals.
    if succeeds(fcntl.fcntl, descriptor, _F_GET_SEALS):
        return os.readv(descriptor, buffers)
    try:
        count = os.preadv(descriptor, buffers, 0, _RWF_NOWAIT)
    except NotImplementedError:
        return None
    except OSError as error:
        if is_from_system(error):
            return None
        raise
    return count if count == os.fstat(descriptor).st_size else None


class SharedFolder:
    """Opened again if it is deleted."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._has_warned = False
        # When a change last failed to be recorded. No earlier record may be used.
        self.incomplete_at_ns = 0
        self.folder: Folder | None = None
        self._ledger: Ledger | None = None
        try:
            self._open()
        except StatusError:
            raise  # not private: the user's to fix
        except OSError as error:
            self.warn(error)

    def _open(self) -> Ledger:
        self.folder = Folder(self._path)
        self._ledger = Ledger(self.folder)
        return self._ledger

    def ledger(self) -> Ledger | None:
        """The ledger, opened again if it was deleted. None if nothing can be stored."""
        with self.tolerating():
            if self._ledger is not None and not self._ledger.is_deleted:
                return self._ledger
            self.warn("it was deleted")
            return self._open()
        return None

    def has(self, name: str) -> bool:
        return self.folder is not None and self.folder.has(name)

    def read_into(self, name: str, view: memoryview, may_wait: bool) -> bool:
        read: VectorRead = os.readv if may_wait else _read_from_memory
        try:
            return self.folder is not None and self.folder.read_into(name, view, read)
        except OSError as error:
            self._tolerate(error)
            return False

    def change_times(self) -> ChangeTimes | None:
        with self.tolerating():
            return None if self.folder is None else ChangeTimes(self.folder)
        return None

    def note_change(self, path: str, below: bool) -> None:
        """Record a change, for every credential."""
        if not os.path.exists(self._path):
            return  # a write does not bring back a folder that its user is done with
        with self.tolerating():
            self.ledger()  # opens a folder that was made anew
            if self.folder is not None:
                note_change(self.folder, path, below)
                return
        self.incomplete_at_ns = time.time_ns()

    @contextmanager
    def tolerating(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._tolerate(error)

    def _tolerate(self, error: OSError) -> None:
        if not is_from_system(error):
            raise error
        self.warn(error)

    def warn(self, problem: object) -> None:
        level = logging.DEBUG if self._has_warned else logging.WARNING
        self._has_warned = True
        logger.log(level, "cache_dir %s: %s; fetching again instead", self._path, problem)


_folders: Registry[SharedFolder] = Registry()


def shared_folder(path: str) -> SharedFolder:
    return _folders.get(path, lambda: SharedFolder(path))
