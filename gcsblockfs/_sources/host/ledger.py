"""What the processes of a host agree on: who is fetching which blocks, and the bytes in use.

Both live in one file. Its first bytes count the bytes in use, and POSIX record locks on offsets
beyond them stand for blocks. The kernel drops a dead process's locks and a forked child inherits
none. Locks save downloads and bound the size; right bytes never depend on them.

Room is counted before a block is written, so a crash or an outside deletion makes the count too
high, never too low. Each eviction compares it with the folder and corrects it.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import random
import struct
import threading
import time
import weakref
from collections.abc import Iterator

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._sources.host.evictions import PROBATION_NS, Evictions, is_on_probation
from gcsblockfs._sources.host.folder import SHARDS, Folder, StoredFile, succeeds

# The count, then its complement, by which damage shows.
_RECORD = struct.Struct("<qq")
_COUNT_WAIT_SECONDS = 1.0
# Eviction looks at this many files: exact LRU in a smaller folder, sampled LRU in a larger.
_SAMPLE_FILES = 4096
# An eviction frees this part of the limit, or of its sample.
_SLACK = 32
_BATCHES_IN_LIMIT = 1024
_SHARE_OF_FREE_SPACE = 0.25
_random = random.SystemRandom()


class Ledger:
    """One per folder and process, since closing any descriptor of a file drops its locks."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._descriptor = folder.open("ledger", os.O_RDWR | os.O_CREAT)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._evictions = Evictions(folder)
        self._default_limit: int | None = None
        self._skip_until = 0.0
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._turns = 0
        self._count_lock = threading.Lock()  # record locks do not exclude a process's own threads

    @property
    def is_deleted(self) -> bool:
        return os.fstat(self._descriptor).st_nlink == 0

    def try_lock(self, offset: int, count: int) -> bool:
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, count, offset)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            raise
        return True

    def unlock(self, offset: int, count: int) -> None:
        succeeds(fcntl.lockf, self._descriptor, fcntl.LOCK_UN, count, offset)

    @contextlib.contextmanager
    def _thread_turn(self) -> Iterator[None]:
        # Bounded, because the holder may be suspended under a signal handler that waits for us.
        lock, turns = self._count_lock, self._turns
        while not lock.acquire(timeout=2 * _COUNT_WAIT_SECONDS):
            if turns == self._turns:
                raise OSError(errno.EBUSY, "another thread holds the ledger")
            turns = self._turns  # the queue is moving
        try:
            self._turns += 1
            yield
        finally:
            lock.release()

    @contextlib.contextmanager
    def _counting(self) -> Iterator[None]:
        with self._thread_turn():
            began = time.monotonic()
            while not self.try_lock(0, 1):
                # A stopped process may hold the lock for ever: wait once, not for every block.
                now = time.monotonic()
                if now < self._skip_until or now - began > _COUNT_WAIT_SECONDS:
                    self._skip_until = now + 10 * _COUNT_WAIT_SECONDS
                    raise OSError(errno.EBUSY, "another process holds the ledger")
                time.sleep(0.0005)
            self._skip_until = 0.0
            try:
                yield
            finally:
                self.unlock(0, 1)

    def limit(self, given: int | None) -> int:
        if given is not None:
            return given
        if self._default_limit is None:
            room = self.folder.free_bytes() + self._read_count()
            self._default_limit = int(room * _SHARE_OF_FREE_SPACE)
        return self._default_limit

    def batch(self, limit: int | None, block_bytes: int) -> int:
        """How many blocks to count at once: so few that all streams' unwritten ones are noise."""
        return max(1, (limit or self._default_limit or 0) // (_BATCHES_IN_LIMIT * block_bytes))

    def reserve(self, charge: int, limit: int | None) -> bool:
        """Count `charge` bytes as used, evicting to make room. False if they cannot fit."""
        with self._counting():
            used = self._read_count()
            limit = self.limit(limit)
            if used + charge > limit >= charge:
                used = self._evict(used, limit - charge, limit)
            fits = used + charge <= limit
            used += charge if fits else 0
            os.pwrite(self._descriptor, _RECORD.pack(used, ~used), 0)
            return fits

    def _read_count(self) -> int:
        record = os.pread(self._descriptor, _RECORD.size, 0)
        if len(record) == _RECORD.size:
            used, complement = _RECORD.unpack(record)
            if used == ~complement and used >= 0:
                return int(used)
        return self._sample()[1]

    def _sample(self) -> tuple[list[StoredFile], int, bool]:
        """Files from random shards, the total that they imply, and whether they are all."""
        files: list[StoredFile] = []
        first = _random.randrange(SHARDS)
        scanned = 0
        while scanned < SHARDS and len(files) < _SAMPLE_FILES:
            files += self.folder.scan((first + scanned) % SHARDS)
            scanned += 1
        return files, sum(file.charge for file in files) * SHARDS // scanned, scanned == SHARDS

    def _evict(self, used: int, allowed: int, limit: int) -> int:
        """Remove the least recently used files, and some more so that scans stay rare."""
        files, found, is_everything = self._sample()
        # A small shortfall is only sampling noise, or blocks that are being written.
        if abs(found - used) > used // 8 or (is_everything and found > used):
            used = found
        if used <= allowed:
            return used
        files.sort()
        on_probation, evicted = sum(map(is_on_probation, files)), []
        for file in files if is_everything else files[: max(on_probation, len(files) // _SLACK)]:
            if used <= allowed - limit // _SLACK:
                break
            used -= file.charge if self.folder.remove(file.name) else 0
            evicted.append(file)
        kept = files[max(on_probation, len(evicted)) :]
        self._evictions.note(evicted, kept[0].last_used_ns if kept else 0, limit)
        return max(0, used)

    def write(self, name: str, data: memoryview, limit: int | None) -> None:
        """Store a block whose room has been reserved."""
        is_doubtful = self._evictions.needs_probation(name, self.limit(limit))
        self.folder.write(name, data, time.time_ns() - PROBATION_NS if is_doubtful else None)

    def clear(self) -> None:
        """Remove every block and record. The next reservation counts afresh."""
        self.folder.remove_names()
        for file in self.folder.scan_all():
            self.folder.remove(file.name)
        self._evictions.clear()
        os.ftruncate(self._descriptor, 0)
