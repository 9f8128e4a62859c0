"""`RamFileBlockCache`: the block store behind the interface of TensorFlow's cache."""

from __future__ import annotations

import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Self

from gcsblockfs._base import locks
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.locks import is_reentrant
from gcsblockfs._base.settings import parse_count, parse_seconds, parse_size
from gcsblockfs._base.signals import raised_by_signal_handler
from gcsblockfs._base.stats import Stats
from gcsblockfs._base.status import (
    Code,
    OutOfRangeError,
    ReadResult,
    StatusError,
    as_status_error,
    invalid,
    out_of_range,
    own_copy,
    read_result,
)
from gcsblockfs._base.workers import begin
from gcsblockfs._cache.blocks import OPENED, Block, join
from gcsblockfs._cache.store import BlockStore

# The file's size is unknown, so a wave is also the most that a read can ask for past the end.
_WAVE = 8
_PRUNE_SECONDS = 1.0
# Room is waited for this long. Those who hold it may be stalled, or be waiting for this very read.
_WAITS_FOR_ROOM, _WAIT_SECONDS = 50, 0.02
_IDLE_SIGNATURES = 4096


class _OwnFetch(Exception):
    """The read might be waiting for itself, so it must do without the cache."""


class _ThisThread(threading.local):
    is_fetching = False


_this_thread = _ThisThread()


class RamFileBlockCache:
    """A thread-safe LRU cache of file blocks, within `max_bytes`.

    `block_fetcher(filename, offset, n)` returns a bytes-like object that is shorter than `n` only
    at the end of the file. It is called for aligned, whole blocks, from several threads at once.
    A file with a block older than `max_staleness` seconds of `timer` is dropped; 0 means never.
    """

    def __init__(
        self,
        block_size: int | str,
        max_bytes: int | str,
        max_staleness: float,
        block_fetcher: Callable[[str, int, int], Any],
        timer: Callable[[], float] = time.monotonic,
    ) -> None:
        for name, function in (("block_fetcher", block_fetcher), ("timer", timer)):
            if not callable(function):
                raise invalid(f"{name}={function!r}: expected a function")
        self._store = BlockStore(
            parse_size("block_size", block_size), parse_size("max_bytes", max_bytes)
        )
        self._max_staleness = parse_seconds("max_staleness", max_staleness)
        self._block_fetcher = block_fetcher
        self._timer = timer
        self._signatures: OrderedDict[str, Hashable] = OrderedDict()
        # Short blocks that were found to be the last of their files, since when nothing was loaded.
        self._last_blocks: weakref.WeakValueDictionary[str, Block] = weakref.WeakValueDictionary()
        self._signature_limit = _IDLE_SIGNATURES
        self._has_forgotten_signatures = False
        self._is_closed = False
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        # Guards the signatures and the pruner's start. Taken before the store's lock.
        self._lock = threading.RLock()
        self._pruner: threading.Thread | None = None
        self._stop_pruning = threading.Event()

    @property
    def is_cache_enabled(self) -> bool:
        return self._store.block_size > 0 and self._store.max_bytes > 0 and not self._is_closed

    @property
    def cache_size(self) -> int:
        """The bytes held in finished blocks."""
        return self._store.stats().bytes_cached

    def stats(self) -> Stats:
        return self._store.stats()

    def read(self, filename: str, offset: int, n: int) -> bytes:
        """Up to `n` bytes from `offset`. Raises `OutOfRangeError` if there are none."""
        if not (type(offset) is type(n) is int and offset >= 0 <= n):
            offset, n = parse_count(filename, "offset", offset), parse_count(filename, "n", n)
        if n == 0:
            return b""
        store = self._store
        if not store.is_enabled or n > store.max_bytes or self._is_closed:
            data = self._fetch(filename, offset, n)
        else:
            now = self._drop_if_stale(filename) if self._max_staleness else 0.0
            if (hit := store.hit(filename, offset, offset + n)) is not None:
                return hit
            try:
                if is_reentrant():
                    raise _OwnFetch
                data = join(self._get_blocks(filename, offset, n, now), offset, offset + n)
            except _OwnFetch:
                data = self._fetch_unkept(filename, offset, n)
        if not data:
            raise out_of_range(f"{filename}: nothing at offset {offset}", b"")
        store.counters.add("bytes_served", len(data))
        return data

    def read_into(self, filename: str, offset: int, buffer: Any) -> ReadResult:
        """Fill `buffer` from `offset`, reporting a failure as a status instead of raising."""
        return read_result(partial(self.read, filename, offset), buffer, filename)

    def _get_blocks(self, filename: str, offset: int, n: int, now: float) -> list[Block]:
        """The ready blocks of the span, up to the first short one."""
        size = self._store.block_size
        start, found, waits = offset - offset % size, [], 0
        while start < offset + n:
            wave = self._load_wave(filename, start, min(offset + n, start + _WAVE * size), now)
            if not wave:
                if _this_thread.is_fetching or (waits := waits + 1) > _WAITS_FOR_ROOM:
                    raise _OwnFetch
                time.sleep(_WAIT_SECONDS)
                self._store.counters.add("seconds_waiting", _WAIT_SECONDS)
            for position, block in enumerate(wave):
                if isinstance(block.error, StatusError):
                    raise own_copy(block.error)
                if not block.is_ready:
                    break
                found.append(block)
                start = block.end
                if block.ready_to < block.end:
                    self._check_is_last(block, wave[position + 1 :])
                    return found
        return found

    def _load_wave(self, filename: str, start: int, end: int, now: float) -> list[Block]:
        """As many blocks as the budget allows, each no longer pending. Fetches run side by side."""
        store, began = self._store, time.perf_counter()
        wave: list[Block] = []
        mine: list[Block] = []
        try:
            with locks.global_lock, store:
                self._claim_locked(filename, start, end, now, wave, mine)
            awaited = [block for block in wave if not block.is_open]
            if any(block.fetch == threading.get_ident() for block in awaited if block not in mine):
                raise _OwnFetch
            fetches = [begin(partial(self._load, block)) for block in mine[1:]]
            if mine:
                self._load(mine[0])
            for wait in fetches:
                wait()
        except BaseException:
            store.abandon(mine)
            raise
        for block in awaited:
            block.wait()
        if awaited:
            store.counters.add("seconds_waiting", time.perf_counter() - began)
        return wave

    def _claim_locked(
        self, filename: str, start: int, end: int, now: float, wave: list[Block], mine: list[Block]
    ) -> None:
        store, size = self._store, self._store.block_size
        present = {}
        # What is here is used first, so that making room does not evict it.
        for block in store.find(filename, start, end)[0]:
            store.use_locked(block)
            present[block.start] = block
            if block.is_ready and block.ready_to < block.end:
                end = block.end
                break
        for first in range(start, end, size):
            if first not in present:
                if store.room() < size:
                    return
                span = first, first + size
                mine += store.reserve_locked(filename, span, OPENED, [span], pooled=False)
                mine[-1].claimed_at, mine[-1].fetch = now, threading.get_ident()
            wave.append(present.get(first) or mine[-1])

    def _load(self, block: Block) -> None:
        store, was_fetching = self._store, _this_thread.is_fetching
        try:
            _this_thread.is_fetching = True
            store.settle(block, self._fetch(block.file, block.start, store.block_size))
        except StatusError as error:
            store.abandon([block], error)
        except BaseException:
            store.abandon([block])
            raise
        finally:
            self._last_blocks.pop(block.file, None)
            _this_thread.is_fetching = was_fetching

    def _check_is_last(self, short: Block, rest_of_wave: list[Block]) -> None:
        if self._last_blocks.get(short.file) is short:
            return
        self._last_blocks[short.file] = short
        cached = self._store.blocks_of(short.file)
        for block in (*rest_of_wave, *(cached if short in cached else ())):
            if block.ready_to > block.start > short.start:
                self._last_blocks.pop(short.file, None)
                self._store.drop(short.file)
                first, later = (each.start // self._store.block_size for each in (short, block))
                raise StatusError(
                    Code.FAILED_PRECONDITION,
                    f"{short.file}: block {first} is short although block {later} holds data; "
                    "the file changed while it was being read",
                )

    def _fetch_unkept(self, filename: str, offset: int, n: int) -> bytes:
        size, data = self._store.block_size, bytearray()
        for start in range(offset - offset % size, offset + n, size):
            data += (block := self._fetch(filename, start, size))
            if len(block) < size:
                break
        return bytes(data[offset % size : offset % size + n])

    def _fetch(self, filename: str, offset: int, n: int) -> bytes:
        self._store.counters.add("requests")
        try:
            fetched = self._block_fetcher(filename, offset, n)
        except OutOfRangeError as end:  # how the C API's files report their end
            fetched = end.partial
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
            raise as_status_error(error, filename)  # noqa: B904 (it chains the cause)
        try:
            # A copy: the fetcher may reuse its buffer, and a view would keep a larger one alive.
            data = fetched if type(fetched) is bytes else memoryview(fetched).tobytes()
        except TypeError:
            raise StatusError(
                Code.INTERNAL, f"{filename}: the fetcher returned {type(fetched).__name__}"
            ) from None
        if len(data) > n:
            raise StatusError(
                Code.INTERNAL, f"{filename}: the fetcher returned {len(data)} bytes for {n}"
            )
        self._store.counters.add("bytes_fetched", len(data))
        return data

    def validate_and_update_file_signature(self, filename: str, signature: Hashable) -> bool:
        """Record a file's signature. If it changed, drop the file's blocks and return False."""
        with self._lock:
            is_known = filename in self._signatures
            is_changed = is_known and self._signatures[filename] != signature
            # Blocks read just after their signature was forgotten are of no known version.
            if is_changed or (not is_known and self._has_forgotten_signatures):
                self._store.drop(filename)
            self._signatures[filename] = signature
            self._signatures.move_to_end(filename)
            if len(self._signatures) > self._signature_limit:
                self._forget_idle_signatures_locked()
        return not is_changed

    def _forget_idle_signatures_locked(self) -> None:
        for filename in list(self._signatures)[: -_IDLE_SIGNATURES // 2]:
            if not self._store.holds(filename):
                del self._signatures[filename]
                self._has_forgotten_signatures = True
        self._signature_limit = max(_IDLE_SIGNATURES, 2 * len(self._signatures))

    def remove_file(self, filename: str) -> None:
        self._store.drop(filename)

    def flush(self) -> None:
        self._store.drop()

    def close(self) -> None:
        """Drop every block and stop pruning. Later reads pass through to the fetcher."""
        with self._lock:
            self._is_closed = True
            self._stop_pruning.set()
        if self._pruner is not None:
            self._pruner.join()
        self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _drop_if_stale(self, filename: str | None) -> float:
        """Drop the file, or every file, that has a stale block. Returns the time."""
        if self._pruner is None:
            self._start_pruner()
        now = self._timer()
        self._store.drop(filename, claimed_before=now - self._max_staleness)
        return now

    def _start_pruner(self) -> None:
        with self._lock:
            if self._pruner is None:
                # The thread holds the cache weakly, so it ends when the cache is dropped.
                stop, prune = self._stop_pruning, weakref.WeakMethod(self._drop_if_stale)
                weakref.finalize(self, stop.set)
                pruner = threading.Thread(
                    target=_prune, args=(prune, stop), name="gcsblockfs-prune", daemon=True
                )
                pruner.start()
                self._pruner = pruner


def _prune(prune: Callable[[], Callable[[None], float] | None], stop: threading.Event) -> None:
    while not stop.wait(_PRUNE_SECONDS):
        if (drop_stale := prune()) is not None:
            drop_stale(None)
        del drop_stale
