"""When a process of this host last changed a name, or found it changed.

One small file holds three hashed tables of times. It needs no lock and never grows. Names that
share a slot only cost one another a request.

After the tables comes the time since which they are complete. A file that is too short to have it
may have lost change times, so every name counts as changed when that file was last modified.
"""

from __future__ import annotations

import contextlib
import os
import struct
import time
import zlib

from gcsblockfs._sources.host.folder import CHANGE_TIMES, Folder
from gcsblockfs._sources.paths import folder_of, folders_above

_SLOTS = 2048
_CHANGE_TIME = struct.Struct("<q")
# The name itself; something under the folder; everything under the folder.
_NAME, _SOME, _ALL = range(3)
_TABLES_BYTES = 3 * _SLOTS * _CHANGE_TIME.size
# A file's time can lag behind the clock by a tick of the kernel.
_TICK_NS = 10_000_000


def _offset(table: int, path: str) -> int:
    slot = zlib.crc32(path.encode(errors="surrogatepass")) % _SLOTS
    return (table * _SLOTS + slot) * _CHANGE_TIME.size


def note_change(folder: Folder, path: str, below: bool) -> None:
    """Record that `path` changed just now; with `below`, all that starts with it."""
    offsets = [_offset(_ALL, folder_of(path)) if below else _offset(_NAME, path)]
    offsets += [_offset(_SOME, each) for each in folders_above(path)]
    try:
        _write(folder, offsets)
    except OSError:
        # Neither step needs free space. Blocks stay, and are used again once they are confirmed.
        with contextlib.suppress(OSError):
            os.close(folder.open(CHANGE_TIMES, os.O_WRONLY | os.O_TRUNC))
        folder.remove_names()
        raise


def _write(folder: Folder, offsets: list[int]) -> None:
    is_new = not folder.has(CHANGE_TIMES)
    descriptor = folder.create(CHANGE_TIMES, os.O_WRONLY)
    try:
        times = dict.fromkeys(offsets, time.time_ns())
        if (status := os.fstat(descriptor)).st_size < _TABLES_BYTES + _CHANGE_TIME.size:
            times = {_TABLES_BYTES: 0 if is_new else status.st_mtime_ns + _TICK_NS, **times}
        for offset, value in times.items():
            os.pwrite(descriptor, _CHANGE_TIME.pack(value), offset)
    finally:
        os.close(descriptor)


class ChangeTimes:
    """The tables as they were when they were read. Times are nanoseconds since 1970."""

    def __init__(self, folder: Folder) -> None:
        tables = folder.read_all(CHANGE_TIMES)
        self._tables, self._complete_since = tables or b"", 0
        if len(self._tables) >= _TABLES_BYTES + _CHANGE_TIME.size:
            self._complete_since = _CHANGE_TIME.unpack_from(self._tables, _TABLES_BYTES)[0]
        elif tables is not None:
            self._complete_since = (
                os.stat(CHANGE_TIMES, dir_fd=folder.descriptor).st_mtime_ns + _TICK_NS
            )

    def _get(self, table: int, path: str) -> int:
        offset = _offset(table, path)
        return int.from_bytes(
            self._tables[offset : offset + _CHANGE_TIME.size], "little", signed=True
        )

    def _of_trees(self, path: str) -> int:
        return max(self._complete_since, *(self._get(_ALL, each) for each in folders_above(path)))

    def of_name(self, path: str) -> int:
        # A change times both slots, so many writes elsewhere leave one of them alone.
        own = min(self._get(_NAME, path), self._get(_SOME, folder_of(path)))
        return max(own, self._of_trees(path))

    def under(self, prefix: str) -> int:
        return max(self._get(_SOME, folder_of(prefix)), self._of_trees(prefix))
