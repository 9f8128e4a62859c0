"""When a process of this host last changed a name, or found it changed.

One small file holds three hashed tables of times. It needs no lock and never grows. Names that
share a slot only cost one another a request.

After the tables comes the time since which they are complete. A file that is too short to have it
may have lost stamps, so every name counts as changed when that file was last modified.
"""

from __future__ import annotations

import contextlib
import os
import struct
import time
import zlib

from gcsblockfs._sources.host.folder import STAMPS, Folder
from gcsblockfs._sources.paths import folder_of, folders_above

_SLOTS = 2048
_STAMP = struct.Struct("<q")
# The name itself; something under the folder; everything under the folder.
_NAME, _SOME, _ALL = range(3)
_TABLES_BYTES = 3 * _SLOTS * _STAMP.size
# A file's time can lag behind the clock by a tick of the kernel.
_TICK_NS = 10_000_000


def _offset(table: int, path: str) -> int:
    slot = zlib.crc32(path.encode(errors="surrogatepass")) % _SLOTS
    return (table * _SLOTS + slot) * _STAMP.size


def stamp(folder: Folder, path: str, below: bool) -> None:
    """`path` changed just now; with `below`, all that starts with it."""
    offsets = [_offset(_ALL, folder_of(path)) if below else _offset(_NAME, path)]
    offsets += [_offset(_SOME, each) for each in folders_above(path)]
    try:
        _write(folder, offsets)
    except OSError:
        # Neither step needs free space. Blocks stay, and are used again once they are confirmed.
        with contextlib.suppress(OSError):
            os.close(folder.open(STAMPS, os.O_WRONLY | os.O_TRUNC))
        folder.remove_names()
        raise


def _write(folder: Folder, offsets: list[int]) -> None:
    is_new = not folder.has(STAMPS)
    descriptor = folder.create(STAMPS, os.O_WRONLY)
    try:
        times = dict.fromkeys(offsets, time.time_ns())
        if (status := os.fstat(descriptor)).st_size < _TABLES_BYTES + _STAMP.size:
            times = {_TABLES_BYTES: 0 if is_new else status.st_mtime_ns + _TICK_NS, **times}
        for offset, value in times.items():
            os.pwrite(descriptor, _STAMP.pack(value), offset)
    finally:
        os.close(descriptor)


class Stamps:
    """The tables as they were when they were read. Times are nanoseconds since 1970."""

    def __init__(self, folder: Folder) -> None:
        tables = folder.read_all(STAMPS)
        self._tables, self._complete_since = tables or b"", 0
        if len(self._tables) >= _TABLES_BYTES + _STAMP.size:
            self._complete_since = _STAMP.unpack_from(self._tables, _TABLES_BYTES)[0]
        elif tables is not None:
            self._complete_since = os.stat(STAMPS, dir_fd=folder.descriptor).st_mtime_ns + _TICK_NS

    def _get(self, table: int, path: str) -> int:
        offset = _offset(table, path)
        return int.from_bytes(self._tables[offset : offset + _STAMP.size], "little", signed=True)

    def _of_trees(self, path: str) -> int:
        return max(self._complete_since, *(self._get(_ALL, each) for each in folders_above(path)))

    def of_name(self, path: str) -> int:
        # A change stamps both slots, so many writes elsewhere leave one of them alone.
        own = min(self._get(_NAME, path), self._get(_SOME, folder_of(path)))
        return max(own, self._of_trees(path))

    def under(self, prefix: str) -> int:
        return max(self._get(_SOME, folder_of(prefix)), self._of_trees(prefix))
