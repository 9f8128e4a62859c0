"""The blocks of one version in the folder, and a range that is read through them."""

from __future__ import annotations

import time
from collections.abc import Callable

from gcsblockfs._base.counters import Counters
from gcsblockfs._base.ranges import blocks_of
from gcsblockfs._sources.fetcher import Body
from gcsblockfs._sources.host.folder import block_name, charge_of
from gcsblockfs._sources.host.ledger import Ledger
from gcsblockfs._sources.host.shared import SharedFolder

POLL_SECONDS = 0.004
# A version's locks start at a hashed multiple of this, which is more blocks than any object has.
_LOCKS_PER_VERSION = 1 << 32


class Blocks:
    def __init__(
        self,
        shared: SharedFolder,
        key: bytes,
        size: int,
        block_size: int,
        limit: int | None,
        counters: Counters,
    ) -> None:
        self.shared = shared
        self._key = key
        self.size = size
        self.block_size = block_size
        self.limit = limit
        self._counters = counters
        self._first_lock = (int.from_bytes(key[:3], "big") + 1) * _LOCKS_PER_VERSION

    def name(self, index: int) -> str:
        return block_name(self._key, index)

    def length(self, index: int) -> int:
        return min(self.block_size, self.size - index * self.block_size)

    def span(self, indices: range) -> tuple[int, int]:
        return indices.start * self.block_size, min(indices.stop * self.block_size, self.size)

    def has(self, index: int) -> bool:
        return self.shared.has(self.name(index))

    def has_any(self, indices: range) -> bool:
        return any(map(self.has, indices))

    def has_room_for(self, count: int) -> bool:
        with self.shared.tolerating():
            ledger = self.shared.ledger()
            return ledger is not None and count <= ledger.limit(self.limit)
        return False

    def read(self, index: int, view: memoryview, may_wait: bool = True) -> bool:
        if not self.shared.read_into(self.name(index), view, may_wait):
            return False
        self._counters.add("cache_dir_hits")
        self._counters.add("cache_dir_bytes_read", len(view))
        return True

    def read_at_once(self, index: int, view: memoryview) -> bool:
        return self.read(index, view, may_wait=False)

    def lock(self, ledger: Ledger, wanted: range) -> range:
        """Claim the leading blocks that no other process is fetching."""
        with self.shared.tolerating():
            while wanted and not ledger.try_lock(self._first_lock + wanted.start, len(wanted)):
                wanted = wanted[: len(wanted) // 2]
        return wanted

    def unlock(self, ledger: Ledger, indices: range) -> None:
        if indices:
            ledger.unlock(self._first_lock + indices.start, len(indices))


class SharedDownload:
    """Whole blocks on their way from the server into the folder. It holds the claim on `locked`."""

    def __init__(self, blocks: Blocks, ledger: Ledger | None, locked: range) -> None:
        self._blocks = blocks
        self._ledger = ledger
        self._locked = locked
        self._counted_to = 0
        self.indices = range(0)
        self.body: Body | None = None

    def take(self, index: int, view: memoryview) -> None:
        assert self.body is not None
        if skipped := index * self._blocks.block_size - self.body.position:
            self.body.read(skipped)  # a suffix begins before its first whole block
        filled = self.body.fill(view)
        assert filled == len(view), "the body covers whole blocks"
        blocks, ledger = self._blocks, self._ledger
        if ledger is None:
            return
        with blocks.shared.tolerating():
            if index >= self._counted_to:
                batch = range(index, self.indices.stop)[: ledger.batch(blocks.limit, len(view))]
                charge = sum(charge_of(blocks.length(each)) for each in batch)
                self._counted_to = batch.stop if ledger.reserve(charge, blocks.limit) else 0
            if index < self._counted_to:
                ledger.write(blocks.name(index), view, blocks.limit)

    def close(self) -> None:
        locked, self._locked = self._locked, range(0)
        try:
            if self.body is not None:
                self.body.close()
        finally:
            if self._ledger is not None:
                self._blocks.unlock(self._ledger, locked)


class TierBody(Body):
    """A range that is read from the folder or else the server, both in whole blocks."""

    def __init__(
        self,
        blocks: Blocks,
        span: tuple[int, int],
        open_range: Callable[[int, int], Body],
        peer_wait_seconds: float,
        download: SharedDownload | None = None,
    ) -> None:
        self.position, self.end = span
        self._blocks = blocks
        self._indices = blocks_of(*span, blocks.block_size)
        self._open_range = open_range
        self._peer_wait_seconds = peer_wait_seconds
        self._download = download
        # For a block that is wanted only in part.
        self._buffer = memoryview(b"")
        self._buffered: int | None = None

    def readinto(self, view: memoryview) -> int:
        """Read up to a block's end. Nobody else may write to `view`: it is stored from there."""
        index, offset = divmod(self.position, self._blocks.block_size)
        length = self._blocks.length(index)
        count = min(length - offset, len(view), self.end - self.position)
        if count == length > 0:
            self._load(index, view[:count])
        elif count:
            if index != self._buffered:
                self._buffer, self._buffered = memoryview(bytearray(length)), None
                self._load(index, self._buffer)
                self._buffered = index
            view[:count] = self._buffer[offset : offset + count]
        self.position += count
        return count

    def close(self) -> None:
        download, self._download = self._download, None
        if download is not None:
            download.close()

    def _load(self, index: int, view: memoryview) -> None:
        if self._download is None and self._read_or_begin_download(index, view):
            return
        download = self._download
        assert download is not None and download.body is not None
        download.take(index, view)
        self.crc32c = download.body.crc32c
        if index + 1 == download.indices.stop:
            self.close()

    def _read_or_begin_download(self, index: int, view: memoryview) -> bool:
        blocks, deadline = self._blocks, None
        while not blocks.read(index, view):
            deadline = deadline or time.monotonic() + self._peer_wait_seconds
            ledger, wanted = blocks.shared.ledger(), range(index, self._indices.stop)
            locked = wanted[:0] if ledger is None else blocks.lock(ledger, wanted)
            if ledger is not None and not locked and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
                continue
            download = self._download = SharedDownload(blocks, ledger, locked)
            try:
                # Looking under the lock finds what its last holder stored. An entry that is there
                # but cannot be read would be found for ever, so this one is read, not looked for.
                if locked and blocks.read(index, view):
                    self.close()
                    return True
                wanted = locked or wanted
                stored = filter(blocks.has, wanted[1:])
                download.indices = range(index, next(stored, wanted.stop))
                download.body = self._open_range(*blocks.span(download.indices))
            except BaseException:
                self.close()
                raise
            return False
        return True
