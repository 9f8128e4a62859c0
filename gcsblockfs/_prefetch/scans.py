"""What a reader gains by going straight on: longer strides, and a say in what is evicted."""

from __future__ import annotations

from collections.abc import Hashable

from gcsblockfs._base import locks
from gcsblockfs._base.settings import MiB
from gcsblockfs._objects.sizing import EDGE_BYTES
from gcsblockfs._objects.stored import Stored
from gcsblockfs._prefetch.state import PredictorState

# A stride stays a small share of what its scan has read, and of its share of the room.
_LONGEST_STRIDE = 4 * MiB
_STRIDE_SHARE = 8
# A first read may be taken for a scan while it is at most this share of a BDP.
_FIRST_READ_SHARE = 4
_FILES_TO_TRY_AGAIN = 2
# A scan gives up its share of the room once the others have moved this often, on average.
_TICKS_TO_LAPSE = 32
# How much of a scan stays in memory although `cache_dir` has it too.
_KEPT_BESIDE_A_COPY = 16 * MiB
# In a folder of fewer budgets, a copy is too likely to be evicted sooner than our own would be.
_BUDGETS_IN_A_FOLDER = 4


class Scan:
    """One reader's latest run of reads that follow one another."""

    __slots__ = ("__weakref__", "_first_read", "_run", "_state", "_stored")

    def __init__(self, stored: Stored, state: PredictorState) -> None:
        self._state = state
        self._stored = stored
        # Where it began, and how far its blocks were taken. Replaced as one.
        self._run = (0, 0)
        # Where a sizeable first read ended, and how many files had gone on from one by then.
        self._first_read: tuple[int, int] | None = None

    def follow(self, start: int, reach: int) -> None:
        first, taken = self._run
        self._run = (first, max(taken, reach)) if first <= start <= taken else (start, reach)

    @property
    def head(self) -> int:
        """How far it has come, if it began at the object's start."""
        return self._run[1] if self._run[0] == 0 else 0

    def covered_by(self, offset: int) -> int:
        return offset - self._run[0]

    def stride(self, start: int, end: int) -> int:
        """How far a read may take blocks that need no wait. Deep in a scan, that is past its end.

        The reads that follow are then bare hits, and one pass of bookkeeping serves them all.
        """
        stored, sizing = self._stored, self._stored.sizing
        most = self.covered_by(start) // _STRIDE_SHARE
        if not start <= self._run[1] < end or most < stored.store.block_size:
            return end
        if not sizing.may_prefetch or sizing.is_thrifty_with(stored.version):
            return end
        stored.store.striders.add(self)
        room = sizing.room // max(1, len(self._state.scans), len(stored.store.striders))
        return max(end, start + min(most, room // _STRIDE_SHARE, _LONGEST_STRIDE))

    def end(self) -> None:
        self._stored.store.striders.discard(self)

    def begins_scan(self, start: int, end: int) -> bool:
        """Whether to take a file's first read for a scan, which saves a scan one round trip.

        It is done only where that costs little link time, and the last such files went on.
        """
        link, first, self._first_read = self._stored.scheduler.link, self._first_read, None
        if first is not None and 0 < start <= first[0] < end:
            self._state.files_gone_on = max(self._state.files_gone_on, first[1] + 1)
        if start or not EDGE_BYTES < end <= link.bdp // _FIRST_READ_SHARE:
            return False
        gone_on, self._state.files_gone_on = self._state.files_gone_on, 0
        self._first_read = end, gone_on
        return gone_on >= _FILES_TO_TRY_AGAIN

    def take_share_locked(self, stream: Hashable, reach: int) -> None:
        """Count the scan among those that share the room for read-ahead, until it is finished."""
        state, scans = self._state, self._state.scans
        state.ticks += 1
        scans.pop(stream, None)
        if reach < self._stored.size:
            scans[stream] = state.ticks, self._stored.file
        for other, (moved_at, _) in list(scans.items()):
            if state.ticks - moved_at > _TICKS_TO_LAPSE * len(scans):
                scans.pop(other, None)

    def leave_behind(self, start: int, end: int) -> None:
        """What a scan has passed goes first if the object cannot fit, or the host has a copy."""
        stored, store = self._stored, self._stored.store
        has_copy = False
        if stored.sizing.has_cache_dir and self.covered_by(start) >= _KEPT_BESIDE_A_COPY:
            host = stored.source.host_blocks(stored.path, stored.version)
            if host is not None and host.has_room_for(_BUDGETS_IN_A_FOLDER * store.max_bytes):
                has_copy = host.has(start // store.block_size)
        if has_copy or stored.size > store.max_bytes:
            with locks.global_lock, store:
                store.spend_locked(stored.file, start, end, has_copy)
