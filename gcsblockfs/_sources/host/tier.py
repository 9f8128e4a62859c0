"""`HostTier`: a source that wraps another and keeps its blocks in `cache_dir`.

It asks the wrapped source for every version, so each process proves its own right to an object.
Whatever goes wrong in the folder costs a download and one warning, never the read.
"""

from __future__ import annotations

import hashlib
import logging
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager

from gcsblockfs._base.ranges import blocks_of
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.settings import Settings
from gcsblockfs._base.stats import Counters
from gcsblockfs._base.status import StatusError
from gcsblockfs._sources.fetcher import Body, ObjectVersion, Source
from gcsblockfs._sources.host.folder import Folder, block_name, charge_of
from gcsblockfs._sources.host.ledger import Ledger

logger = logging.getLogger("gcsblockfs")

# How long to wait for a block that another process is fetching, unless `timeout` is shorter.
_PEER_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.004
# A version's locks start at a hashed multiple of this, which is more blocks than any object has.
_LOCKS_PER_VERSION = 1 << 32


class _SharedFolder:
    """A `cache_dir` as this process sees it, opened again if it is deleted."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._has_warned = False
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
        """None if nothing can be stored."""
        with self.tolerating():
            if self._ledger is not None and not self._ledger.is_deleted:
                return self._ledger
            self.warn("it was deleted")
            return self._open()
        return None

    def read(self, name: str, length: int) -> bytes | None:
        try:
            return self.folder.read(name, length) if self.folder else None
        except OSError as error:
            self.warn(error)
            return None

    @contextmanager
    def tolerating(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.warn(error)

    def warn(self, problem: object) -> None:
        level = logging.DEBUG if self._has_warned else logging.WARNING
        self._has_warned = True
        logger.log(level, "cache_dir %s: %s; fetching again instead", self._path, problem)


_folders: Registry[_SharedFolder] = Registry()


class HostTier(Source):
    def __init__(self, inner: Source, path: str, settings: Settings, counters: Counters) -> None:
        self.inner = inner
        self.counters = counters
        self.block_size = settings.cache_block_size
        self.limit = settings.cache_dir_max_bytes
        self.peer_wait_seconds = min(settings.timeout, _PEER_WAIT_SECONDS)
        self.shared = _folders.get(path, lambda: _SharedFolder(path))
        self._host_scope: str | None = None

    @property
    def scope(self) -> str:
        return self.inner.scope

    def stat(self, path: str, generation: str | None = None) -> ObjectVersion:
        return self.inner.stat(path, generation)

    def open_range(
        self, path: str, version: ObjectVersion, start: int, end: int, retry: bool = True
    ) -> Body:
        return _TierBody(self, path, version, start, end, retry)

    def open_inflated(self, path: str, version: ObjectVersion) -> Body:
        return self.inner.open_inflated(path, version)

    def forget(self, path: str, version: ObjectVersion) -> None:
        if (folder := self.shared.folder) is not None:
            key = self.version_key(path, version)
            for index in blocks_of(0, version.size, self.block_size):
                folder.remove(block_name(key, index))

    def version_key(self, path: str, version: ObjectVersion) -> bytes:
        if self._host_scope is None:
            self._host_scope = self.inner.host_scope()
        parts = (self._host_scope, version.generation, version.size, self.block_size, path)
        return hashlib.sha256("\0".join(map(str, parts)).encode(errors="surrogatepass")).digest()


class _TierBody(Body):
    def __init__(
        self, tier: HostTier, path: str, version: ObjectVersion, start: int, end: int, retry: bool
    ) -> None:
        self.position, self.end = start, end
        self._tier = tier
        self._path = path
        self._version = version
        self._retry = retry
        self._key = tier.version_key(path, version)
        self._first_lock = (int.from_bytes(self._key[:3], "big") + 1) * _LOCKS_PER_VERSION
        self._blocks = self._produce(blocks_of(start, end, tier.block_size))
        self._block = b""

    def read(self, count: int) -> bytes:
        pieces = []
        stop = min(self.position + count, self.end)
        while self.position < stop:
            offset = self.position % self._tier.block_size
            if offset == 0 or not self._block:
                self._block = next(self._blocks)
            pieces.append(self._block[offset : offset + stop - self.position])
            self.position += len(pieces[-1])
        return b"".join(pieces)

    def close(self) -> None:
        self._blocks.close()

    def _length(self, index: int) -> int:
        return min(self._tier.block_size, self._version.size - index * self._tier.block_size)

    def _produce(self, indices: range) -> Generator[bytes, None, None]:
        tier, index = self._tier, indices.start
        waiting_since = None
        while index < indices.stop:
            data = tier.shared.read(block_name(self._key, index), self._length(index))
            if data is not None:
                tier.counters.add("cache_dir_hits")
                tier.counters.add("cache_dir_bytes_read", len(data))
                index, waiting_since = index + 1, None
                yield data
                continue
            waiting_since = waiting_since or time.monotonic()
            is_overdue = time.monotonic() - waiting_since > tier.peer_wait_seconds
            ledger = tier.shared.ledger()
            with self._claim(None if is_overdue else ledger, range(index, indices.stop)) as run:
                if run:
                    with closing(self._download(run, ledger)) as blocks:
                        yield from blocks
                    index, waiting_since = run.stop, None
                else:
                    time.sleep(_POLL_SECONDS)

    @contextmanager
    def _claim(self, ledger: Ledger | None, wanted: range) -> Iterator[range]:
        """The leading blocks that are absent and that no other process is fetching."""
        if ledger is None:
            yield wanted
            return
        offset, count = self._first_lock + wanted.start, len(wanted)
        with self._tier.shared.tolerating():
            while count and not ledger.try_lock(offset, count):
                count //= 2
        try:
            # Looking under the lock finds what its last holder stored. An entry that is there but
            # cannot be read would be found for ever, so the first block is read, not looked for.
            shared, absent = self._tier.shared, 0
            name = block_name(self._key, wanted.start)
            if count and shared.read(name, self._length(wanted.start)) is None:
                absent = 1
                while absent < count and not ledger.folder.has(
                    block_name(self._key, wanted[absent])
                ):
                    absent += 1
            yield wanted[:absent]
        finally:
            if count:
                ledger.unlock(offset, count)

    def _download(self, run: range, ledger: Ledger | None) -> Generator[bytes, None, None]:
        tier = self._tier
        start, end = (
            run.start * tier.block_size,
            min(run.stop * tier.block_size, self._version.size),
        )
        counted_to = 0
        with tier.inner.open_range(self._path, self._version, start, end, self._retry) as body:
            for index in run:
                data = body.read(tier.block_size)
                self.crc32c = body.crc32c
                if ledger is not None:
                    with tier.shared.tolerating():
                        if index >= counted_to:
                            batch = range(index, run.stop)[: ledger.batch(tier.limit, len(data))]
                            charge = sum(charge_of(self._length(each)) for each in batch)
                            counted_to = batch.stop if ledger.reserve(charge, tier.limit) else 0
                        if index < counted_to:
                            ledger.folder.write(block_name(self._key, index), data)
                yield data
