"""When a process of this host last changed a name, or found it changed.

One small file holds three hashed tables of times. It needs no lock and never grows. Names that
share a slot only cost one another a request.
"""

from __future__ import annotations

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


def _offset(table: int, path: str) -> int:
    slot = zlib.crc32(path.encode(errors="surrogatepass")) % _SLOTS
    return (table * _SLOTS + slot) * _STAMP.size


def stamp(folder: Folder, path: str, below: bool) -> None:
    """`path` changed just now; with `below`, all that starts with it."""
    offsets = [_offset(_ALL, folder_of(path)) if below else _offset(_NAME, path)]
    offsets += [_offset(_SOME, each) for each in folders_above(path)]
    descriptor = folder.create(STAMPS, os.O_WRONLY)
    try:
        for offset in offsets:
            os.pwrite(descriptor, _STAMP.pack(time.time_ns()), offset)
    finally:
        os.close(descriptor)


class Stamps:
    """The tables as they were when they were read. Times are nanoseconds since 1970."""

    def __init__(self, folder: Folder) -> None:
        self._tables = folder.read_all(STAMPS) or b""

    def _get(self, table: int, path: str) -> int:
        offset = _offset(table, path)
        return int.from_bytes(self._tables[offset : offset + _STAMP.size], "little", signed=True)

    def _of_trees(self, path: str) -> int:
        return max(self._get(_ALL, each) for each in folders_above(path))

    def of_name(self, path: str) -> int:
        # A change stamps both slots, so many writes elsewhere leave one of them alone.
        own = min(self._get(_NAME, path), self._get(_SOME, folder_of(path)))
        return max(own, self._of_trees(path))

    def under(self, prefix: str) -> int:
        return max(self._get(_SOME, folder_of(prefix)), self._of_trees(prefix))
