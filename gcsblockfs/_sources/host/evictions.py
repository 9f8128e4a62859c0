"""Which blocks the folder has evicted, so that a loop over more than fits still finds some.

Under plain LRU such a loop evicts each block just before it is wanted again. So a block that comes
back after its eviction is stored on probation: it is the first to go again, unless it is read. The
rest of the folder then stays as it is. A block that is wanted more often than the folder's oldest
belongs to a hot set, and is stored as usual, as is any new one.

The file is a hash table of fixed size. It takes no lock, and any damage costs only hits.
"""

from __future__ import annotations

import os
import struct
import time
import weakref
from collections.abc import Iterable

from gcsblockfs._base.ranges import clamp
from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._sources.host.folder import Folder, StoredFile

# A block on probation is dated this much too early, which is about nine years.
PROBATION_NS = 1 << 58
# A block is hot if it has been used twice since the oldest was, as in LRU-2, or if it has come back
# this many times sooner. With less, a shuffled pass would displace blocks that it has yet to read.
_FAR_SOONER = 16

# A part of the block's name, and its last two uses. The oldest in a bucket gives way.
_ENTRY = struct.Struct("<Iqq")
_BUCKET_BYTES = 8 * _ENTRY.size
# The last use of the oldest block that was not on probation, at the latest eviction.
_HEADER = struct.Struct("<q")
_SHARE_OF_LIMIT = 128


def last_use_ns(file: StoredFile) -> int:
    return file.last_used_ns + PROBATION_NS * is_on_probation(file)


def is_on_probation(file: StoredFile) -> bool:
    return file.last_used_ns < time.time_ns() - PROBATION_NS // 2


class Evictions:
    def __init__(self, folder: Folder) -> None:
        self._descriptor = folder.open("evictions", os.O_RDWR | os.O_CREAT)
        weakref.finalize(self, os.close, self._descriptor).atexit = False

    def _bucket(self, name: str, limit: int) -> tuple[int, int, list[tuple[int, ...]]]:
        """The name's fingerprint, and the offset and the entries of its bucket."""
        # A power of two, since the default limit differs a little from process to process.
        size = clamp((1 << limit.bit_length() - 1) // _SHARE_OF_LIMIT, 128 * KiB, 256 * MiB)
        offset = _HEADER.size + int(name[3:15], 16) % (size // _BUCKET_BYTES) * _BUCKET_BYTES
        data = os.pread(self._descriptor, _BUCKET_BYTES, offset).ljust(_BUCKET_BYTES, b"\0")
        return int(name[15:23], 16), offset, list(_ENTRY.iter_unpack(data))

    def note(self, evicted: Iterable[StoredFile], oldest_kept_ns: int, limit: int) -> None:
        os.pwrite(self._descriptor, _HEADER.pack(oldest_kept_ns), 0)
        for file in evicted:
            ours, offset, entries = self._bucket(file.name, limit)
            at = entries.index(min(entries, key=lambda entry: (entry[0] != ours, entry[1])))
            entry = _ENTRY.pack(ours, last_use_ns(file), entries[at][1] * (entries[at][0] == ours))
            os.pwrite(self._descriptor, entry, offset + at * _ENTRY.size)

    def needs_probation(self, name: str, limit: int) -> bool:
        if len(header := os.pread(self._descriptor, _HEADER.size, 0)) < _HEADER.size:
            return False
        (ours, _, entries), now = self._bucket(name, limit), time.time_ns()
        (oldest,) = _HEADER.unpack(header)
        return any(
            each == ours and before <= oldest and _FAR_SOONER * (now - used) > now - oldest
            for each, used, before in entries
        )

    def clear(self) -> None:
        os.ftruncate(self._descriptor, 0)
