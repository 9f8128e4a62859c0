"""One version of one object, read through the cache. Safe to share between threads."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import BinaryIO, TypeVar

from gcsblockfs._base.ranges import Span, blocks_of, blocks_of_spans, clamp, join_blocks, round_up
from gcsblockfs._base.settings import MiB
from gcsblockfs._cache.blocks import OPENED, Flight, Loader, Mark
from gcsblockfs._cache.store import FirstUses
from gcsblockfs._objects.integrity import check_crc32c, until_sound
from gcsblockfs._objects.shared import SharedCache, file_key
from gcsblockfs._objects.streaming import Transfer
from gcsblockfs._prediction.predictors import EDGE_BYTES, STREAMS, widen_to_edge
from gcsblockfs._sources.fetcher import Body, ObjectVersion, Source

T = TypeVar("T")

# A smaller request saves less time than it costs in CPU; a larger one delays its last blocks.
_SMALLEST_REQUEST = MiB
LARGEST_REQUEST = 8 * MiB
_HINTED = Mark()


class CachedObject:
    def __init__(
        self, cache: SharedCache, source: Source, path: str, version: ObjectVersion, predict: bool
    ) -> None:
        self.path = path
        self.version = version
        self.size = version.size
        self.source = source
        self.store = cache.store
        self.file = file_key(source.scope, path, version)
        self._cache = cache
        self._crc32c = version.crc32c
        self._may_predict = predict and self.store.is_enabled

    def bypasses_cache(self, count: int) -> bool:
        return not self.store.is_enabled or count > self.store.max_bytes // 2

    def read(self, start: int, end: int, body: Body | None = None) -> bytes:
        """Bytes `start:end`, within the object. `body` may hold the first, and is taken over."""
        bodies = [body] if body else []

        def attempt() -> bytes:
            if self.bypasses_cache(end - start):
                data = self._transfer(start, end, bodies, Transfer.to_bytes)
            else:
                data = self._read_blocks(start, end)
            if end - start == self.size:
                check_crc32c(self.path, [data], self._crc32c)
            return data

        try:
            data = until_sound(attempt, self.discard) if start < end else b""
        finally:
            # Closing a body that a stream has taken would wait for that stream, even on Ctrl-C.
            if body is not None and _take(bodies):
                body.close()
        self.store.counters.add("bytes_served", len(data))
        return data

    def read_into(self, start: int, view: memoryview) -> None:
        end = start + len(view)
        if not self.bypasses_cache(len(view)):
            view[:] = self.read(start, end)
            return

        def attempt() -> None:
            self._transfer(start, end, [], lambda transfer: transfer.to_buffer(view))
            if len(view) == self.size:
                pieces = (view[at : at + MiB].tobytes() for at in range(0, len(view), MiB))
                check_crc32c(self.path, pieces, self._crc32c)

        until_sound(attempt, self.discard)
        self.store.counters.add("bytes_served", len(view))

    def download(self, file: BinaryIO, on_progress: Callable[[int], None]) -> None:
        """Write the whole object to an empty, seekable file, and check what it then holds."""

        def attempt() -> None:
            if self.size <= _SMALLEST_REQUEST:  # checked in memory, to spare system calls
                data = self._transfer(0, self.size, [], Transfer.to_bytes)
                check_crc32c(self.path, [data], self._crc32c)
                on_progress(file.write(data))
                return
            self._transfer(0, self.size, [], lambda transfer: transfer.to_file(file, on_progress))
            file.seek(0)
            check_crc32c(self.path, iter(partial(file.read, MiB), b""), self._crc32c)

        until_sound(attempt, self.discard)
        self.store.counters.add("bytes_served", self.size)

    def _transfer(
        self, start: int, end: int, bodies: list[Body], into: Callable[[Transfer], T]
    ) -> T:
        began = time.perf_counter()
        transfer = Transfer(partial(self._open, bodies), start, end, bodies[0].end if bodies else 0)
        try:
            return into(transfer)
        finally:
            self._learn_crc32c(transfer.crc32c)
            self.store.counters.add("misses")
            self.store.counters.add("seconds_waiting", time.perf_counter() - began)

    def discard(self) -> None:
        self.store.drop(self.file)
        self.source.forget(self.path, self.version)

    def read_spans(self, spans: Sequence[Span]) -> list[bytes]:
        """Several spans at once: each block is fetched once, and neighbours share a request."""
        block_size = self.store.block_size
        indices = sorted(blocks_of_spans(spans, block_size))
        loader = self._loader(len(indices) * block_size)
        loaded = until_sound(partial(self.store.get, self.file, indices, loader), self.discard)
        blocks = dict(zip(indices, loaded, strict=True))
        found = []
        for start, end in spans:
            if end - start in (0, self.size):
                found.append(self.read(start, end))
            else:
                pieces = [blocks[index] for index in blocks_of(start, end, block_size)]
                found.append(join_blocks(pieces, start % block_size, end - start))
                self.store.counters.add("bytes_served", end - start)
        return found

    def _read_blocks(self, start: int, end: int) -> bytes:
        store = self.store
        indices = blocks_of(start, end, store.block_size)
        loader = self._loader(end - start)
        flights: list[Flight] = []
        edge = widen_to_edge(start, end, self.size) if self._may_predict else None
        on_first_use = None
        if self._may_predict and self.size > EDGE_BYTES and end - start < self.size:
            on_first_use = partial(self._predict, start, end)
        try:
            if edge and not store.holds(self.file, indices[0]):
                around = blocks_of(*edge, store.block_size)
                flights = store.reserve(self.file, around, self._loader(0, len(around)), _HINTED)
            blocks = store.get(self.file, indices, loader, on_first_use)
        finally:
            self.start(flights)
        return join_blocks(blocks, start % store.block_size, end - start)

    def _predict(self, start: int, end: int, first_uses: FirstUses) -> None:
        cache, block_size = self._cache, self.store.block_size
        advisor = cache.advisor(self.file, self.size)
        advice = advisor.advise(start, end, first_uses, cache.windows.size())
        if advice is None:
            return
        account, prediction = advice
        if prediction.behind is not None:
            is_finished = self.size - end <= block_size
            cache.windows.note_scan((self.file, threading.get_ident()), is_finished)
            if self.size > self.store.max_bytes:
                self.store.spend(self.file, blocks_of(*prediction.behind, block_size))
        if prediction.ahead and account.credit >= block_size:
            flights = self._reserve(prediction.ahead, account, int(account.credit) // block_size)
            account.credit -= block_size * sum(len(flight.blocks) for flight in flights)
            self.start(flights)

    def _reserve(self, spans: Iterable[Span], mark: Mark, most_blocks: int) -> list[Flight]:
        inside = ((max(0, start), min(self.size, end)) for start, end in spans)
        indices = blocks_of_spans(inside, self.store.block_size)
        absent = self.store.absent(self.file, indices)[:most_blocks]
        loader = self._loader(len(indices) * self.store.block_size)
        return self.store.reserve(self.file, absent, loader, mark)

    def prefetch(self, spans: Sequence[Span]) -> Callable[[], None]:
        """Start to fetch the spans, as far as they fit. Returns a function that waits for them."""
        flights = self._reserve(spans, _HINTED, self.size) if self.store.is_enabled else []
        self.start(flights)
        return partial(
            self.store.wait_for, self.file, blocks_of_spans(spans, self.store.block_size)
        )

    def start(self, flights: Iterable[Flight]) -> None:
        """Run reserved flights in the background, unless a read has taken them over."""
        for flight in flights:
            if not flight.is_started:
                self._cache.lane.submit(partial(self.store.run, flight))

    def adopt(self, body: Body) -> list[Flight]:
        """Reserve the whole blocks that a first fetch is bringing. The caller runs the flights."""
        block_size = self.store.block_size
        end = body.end if body.end == self.size else body.end - body.end % block_size
        indices = blocks_of(round_up(body.position, block_size), end, block_size)
        loader = Loader(partial(self._load, [body]), self.path, self.size, len(indices))
        flights = self.store.reserve(self.file, indices, loader, OPENED)
        if not flights:
            body.close()
        return flights

    def _loader(self, total_bytes: int, blocks_per_flight: int = 0) -> Loader:
        request_bytes = clamp(total_bytes // STREAMS, _SMALLEST_REQUEST, LARGEST_REQUEST)
        blocks_per_flight = blocks_per_flight or -(-request_bytes // self.store.block_size)
        return Loader(partial(self._load, []), self.path, self.size, blocks_per_flight)

    def _open(self, bodies: list[Body], start: int, end: int, retry: bool = True) -> Body:
        """A body at `start`: the one that is already open if it holds the range, else a new one."""
        for body in bodies[:1]:
            if body.position <= start and end <= body.end and _take(bodies):
                body.read(start - body.position)
                return body
        return self.source.open_range(self.path, self.version, start, end, retry)

    def _load(self, bodies: list[Body], indices: range, is_demand: bool) -> Iterator[bytes]:
        block_size = self.store.block_size
        start, end = indices.start * block_size, min(self.size, indices.stop * block_size)
        # A guess is not retried: it would add to an overloaded server's load for nothing.
        with self._open(bodies, start, end, retry=is_demand) as body:
            blocks: Iterable[bytes] = (body.read(block_size) for _ in indices)
            if end - start == self.size <= EDGE_BYTES:
                # Checked before anyone sees it, in whatever pieces it is then read.
                blocks = list(blocks)
                check_crc32c(self.path, blocks, self._learn_crc32c(body.crc32c))
            for block in blocks:
                self._learn_crc32c(body.crc32c)
                yield block

    def _learn_crc32c(self, crc32c: int | None) -> int | None:
        if self._crc32c is None:
            self._crc32c = crc32c
        return self._crc32c


def _take(bodies: list[Body]) -> bool:
    try:
        bodies.pop()
    except IndexError:
        return False
    return True
