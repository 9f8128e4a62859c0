"""`HostTier`: a source that wraps another, and keeps its blocks and versions in `cache_dir`.

Both are keyed by the credential. Whatever goes wrong in the folder costs a download and one
warning, never the read.
"""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable
from dataclasses import replace

from gcsblockfs._base.counters import Counters
from gcsblockfs._base.ranges import blocks_of, round_up
from gcsblockfs._base.settings import Settings
from gcsblockfs._base.status import NotFoundError
from gcsblockfs._sources.fetcher import Body, ObjectVersion, Source
from gcsblockfs._sources.host.blocks import POLL_SECONDS, Blocks, SharedDownload, TierBody
from gcsblockfs._sources.host.ledger import Ledger
from gcsblockfs._sources.host.records import Date, Records
from gcsblockfs._sources.host.shared import shared_folder

First = tuple[ObjectVersion, Body | None]

# How long to wait for a block that another process is fetching, unless `timeout` is shorter.
_PEER_WAIT_SECONDS = 5.0
# Beyond the locks of every version's blocks.
_FIRST_NAME_LOCK = 1 << 57


class HostTier(Source):
    def __init__(self, inner: Source, path: str, settings: Settings, counters: Counters) -> None:
        self.inner = inner
        self.link, self.has_checksums = inner.link, inner.has_checksums
        self.scope, self.server_time = inner.scope, inner.server_time
        self._counters = counters
        self._clock = settings.clock
        self._block_size = settings.cache_block_size
        self._limit = settings.cache_dir_max_bytes
        self._peer_wait_seconds = min(settings.timeout, _PEER_WAIT_SECONDS)
        self.shared = shared_folder(path)
        self.records = Records(self.shared, inner, self._limit)

    def host_scope(self) -> str:
        return self.inner.host_scope()

    def open_inflated(self, path: str, version: ObjectVersion) -> Body:
        return self.inner.open_inflated(path, version)

    def stat(self, path: str, generation: str | None = None) -> ObjectVersion:
        if generation is not None:
            return self.inner.stat(path, generation)
        return self._recording(path, lambda: (self.inner.stat(path), None))[0]

    def _recording(self, path: str, ask: Callable[[], First]) -> First:
        wall_ns, began = time.time_ns(), self._clock()
        try:
            version, body = ask()
        except NotFoundError:
            if self.records.version(path) is not None:
                self.records.keep_version(path, None, None)
            raise
        try:
            now = self.server_time()
            date = Date(wall_ns, began, now and now - (self._clock() - began))
            self.records.keep_version(path, version, date)
        except BaseException:
            if body is not None:
                body.close()
            raise
        return version, body

    def open_range(
        self, path: str, version: ObjectVersion, start: int, end: int, retry: bool = True
    ) -> Body:
        return self._body(path, version, (start, end), retry)

    def _body(
        self,
        path: str,
        version: ObjectVersion,
        span: tuple[int, int],
        retry: bool = True,
        download: SharedDownload | None = None,
    ) -> Body:
        def open_range(start: int, end: int) -> Body:
            # A version from a listing has no record yet, by which others would find its blocks.
            record = self.records.version(path)
            if record is None or record.version.generation != version.generation:
                self.records.keep_version(path, version, None)
            return self.inner.open_range(path, version, start, end, retry)

        blocks, wait = self.host_blocks(path, version), self._peer_wait_seconds
        return TierBody(blocks, span, open_range, wait, download)

    def open_first(
        self,
        path: str,
        generation: str | None,
        start: int,
        end: int | None,
        retry: bool = True,
        unless: ObjectVersion | None = None,
    ) -> First:
        """Learn the version, and ask for the bytes too unless this host has or is fetching some."""
        ledger = self.shared.ledger()
        if ledger is None:
            return self.stat(path, generation), None
        if unless is not None:
            return self._fetch_first(ledger, path, generation, (start, end), retry, unless)
        lock = _FIRST_NAME_LOCK + int(self.records.key(path)[:12], 16)
        if not self._try_lock(ledger, lock):
            version = self.stat(path, generation)
            # The other process claims its blocks before it lets go of the name.
            deadline = time.monotonic() + self._peer_wait_seconds
            while not self._try_lock(ledger, lock) and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            ledger.unlock(lock, 1)
            return version, None
        try:
            record = self.records.version(path)
            if record is not None and self._is_here(ledger, path, record.version, start, end):
                return self.stat(path, generation), None
            return self._fetch_first(ledger, path, generation, (start, end), retry, None)
        finally:
            ledger.unlock(lock, 1)

    def _try_lock(self, ledger: Ledger, lock: int) -> bool:
        with self.shared.tolerating():
            return ledger.try_lock(lock, 1)
        return True

    def _indices(self, version: ObjectVersion, start: int, end: int | None) -> range:
        first, stop, _ = slice(start, end).indices(version.size)
        return blocks_of(first, stop, self._block_size) if first < stop else range(0)

    def _is_here(
        self, ledger: Ledger, path: str, version: ObjectVersion, start: int, end: int | None
    ) -> bool:
        blocks, indices = self.host_blocks(path, version), self._indices(version, start, end)
        if blocks.has_any(indices):
            return True
        blocks.unlock(ledger, locked := blocks.lock(ledger, indices))
        return not indices or locked != indices or blocks.has_any(indices[:1])

    def _fetch_first(
        self,
        ledger: Ledger,
        path: str,
        generation: str | None,
        wanted: tuple[int, int | None],
        retry: bool,
        unless: ObjectVersion | None,
    ) -> First:
        (start, end), unit = wanted, self._block_size
        # Where blocks begin is not known for a suffix, so one more is needed to cover whole ones.
        whole = (
            start - start % unit if start >= 0 else start - unit + 1,
            end and round_up(end, unit),
        )

        def ask() -> First:
            return self.inner.open_first(path, generation, *whole, retry, unless)

        version, body = self._recording(path, ask) if generation is None else ask()
        if body is None:
            return version, None
        blocks, indices = self.host_blocks(path, version), self._indices(version, start, end)
        download = SharedDownload(blocks, ledger, blocks.lock(ledger, indices))
        download.body, download.indices = body, indices
        try:
            first, stop = blocks.span(indices)
            is_covered = indices and body.position <= first < stop <= body.end
            if not is_covered or blocks.has_any(indices[:1]):
                download.close()
                return version, None
            if generation is not None and self.records.version(path) is None:
                self.records.keep_version(path, version, None)
            span = slice(start, end).indices(version.size)[:2]
            return version, self._body(path, version, span, retry, download)
        except BaseException:
            download.close()
            raise

    def checksum(self, path: str, version: ObjectVersion) -> int | None:
        """Recorded, so that the host asks once."""
        record = self.records.version(path)
        if record is None or replace(record.version, crc32c=None) != replace(version, crc32c=None):
            return self.inner.checksum(path, version)
        if (crc32c := record.version.crc32c) is None:
            crc32c = self.inner.checksum(path, version)
            if crc32c is not None:
                self.records.keep_version(path, replace(record.version, crc32c=crc32c), record.date)
        return crc32c

    def forget(self, path: str, version: ObjectVersion) -> None:
        if (folder := self.shared.folder) is not None:
            blocks = self.host_blocks(path, version)
            for index in blocks_of(0, version.size, self._block_size):
                folder.remove(blocks.name(index))
            self.records.keep_version(path, None, None)  # its checksum may be what was wrong

    def host_blocks(self, path: str, version: ObjectVersion) -> Blocks:
        parts = (self.host_scope(), version.generation, version.size, self._block_size, path)
        key = hashlib.sha256("\0".join(map(str, parts)).encode(errors="surrogatepass")).digest()
        return Blocks(self.shared, key, version.size, self._block_size, self._limit, self._counters)
