"""The block store: the package's one LRU and one locking scheme.

The store's lock guards the table and the counters, and is held for bookkeeping only: never
during a load, a wait for a block, or a caller's callback. A block's lock is never waited for
while the store's is held. However a flight ends, its blocks are settled, so waiters wake and
reservations return.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.stats import Counters, Stats
from gcsblockfs._base.status import Code, StatusError, as_status_error, own_copy
from gcsblockfs._base.workers import spawn
from gcsblockfs._cache.blocks import OPENED, SPENT, Block, Flight, Loader, Mark
from gcsblockfs._cache.table import BlockTable

_FLIGHTS_PER_READ = 64

# The blocks that a read is the first to use, each with the mark that it had.
FirstUses = list[tuple[Block, Mark | None]]


class _Mending:
    """Entered under the store's lock: mends the table if Ctrl-C lands in the middle of a change."""

    def __init__(self, table: BlockTable, room: threading.Condition) -> None:
        self._table = table
        self._room = room

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type | None, error: object, trace: object) -> None:
        if kind is not None:
            self._table.rebuild()
            self._room.notify_all()


class BlockStore:
    def __init__(self, block_size: int, max_bytes: int) -> None:
        self.block_size = block_size
        self.max_bytes = max_bytes
        self.is_enabled = 0 < block_size <= max_bytes
        self.counters = Counters()
        self._table = BlockTable(block_size, max_bytes)
        self._hits = self._misses = self._bytes_hit = self._predicted = self._unused = 0
        self._make_locks()
        repair_after_fork(self)

    def _make_locks(self) -> None:
        self._lock = threading.Lock()
        self._room = threading.Condition(self._lock)
        self._mending = _Mending(self._table, self._room)

    def after_fork(self) -> None:
        if self._lock.locked():
            self._table.rebuild()
        self._table.abandon_pending()
        self._make_locks()

    def hit(self, file: str, index: int, start: int, stop: int) -> bytes | None:
        """Bytes `start:stop` from a block's start, if it and the next have them and no mark."""
        table = self._table
        with self._lock:
            try:
                block = table.files[file][index]
                data = table.lru[block]
                if block.mark is not None:
                    return None
                if stop <= len(data):
                    self._hits += 1
                    self._bytes_hit += stop - start
                    return data[start:stop]
                block = table.files[file][index + 1]
                rest = table.lru[block]
            except KeyError:
                return None
            if (
                block.mark is not None
                or len(data) < self.block_size
                or stop > len(data) + len(rest)
            ):
                return None
            self._hits += 2
            self._bytes_hit += stop - start
        return data[start:] + rest[: stop - len(data)]

    def get(
        self,
        file: str,
        indices: Sequence[int],
        loader: Loader,
        on_first_use: Callable[[FirstUses], None] | None = None,
        now: float = 0.0,
    ) -> list[bytes]:
        """The blocks at ascending `indices`, up to the first short one, loaded in parallel.

        `on_first_use` runs once the loads are under way, before they are waited for.
        """
        found: list[bytes] = []
        while len(found) < len(indices):
            wave: list[Block] = []
            flights: list[Flight] = []
            first_uses: FirstUses = []
            began = time.perf_counter()
            try:
                self._claim(file, indices[len(found) :], loader, now, wave, flights, first_uses)
                must_wait = any(block.data is None for block in wave)
                self._launch(flights, inline=on_first_use is None or not wave)
            except BaseException:
                self._launch(flights, inline=False)  # others may be waiting for these blocks
                raise
            if first_uses and on_first_use is not None:
                on_first_use(first_uses)
            try:
                if self._collect(wave, flights, loader, found):
                    break
            finally:
                if must_wait:
                    self.counters.add("seconds_waiting", time.perf_counter() - began)
        return found

    def _claim(
        self,
        file: str,
        indices: Sequence[int],
        loader: Loader,
        now: float,
        wave: list[Block],
        flights: list[Flight],
        first_uses: FirstUses,
    ) -> None:
        """Find or add as many of the blocks as the budget allows.

        That is at least one, or else the wave is empty and a flight is to be run to make room.
        """
        table = self._table
        added: list[Flight] = []
        with self._lock:
            while table.find(file, indices[0]) is None and not self._fits(indices[0], loader):
                # Whoever reserved a flight that has not begun may be waiting here too.
                for other in table.pending:
                    if other.mark is not None and other.flight and not other.flight.is_started:
                        flights.append(other.flight)
                        return
                self._room.wait()
            with self._mending:
                # Touch what is here first, so that making room does not evict it.
                for index in indices:
                    if (block := table.find(file, index)) is not None:
                        table.lru.get(block)
                for index in indices:
                    block = table.find(file, index)
                    if block is not None:
                        self._use_locked(block, flights, first_uses)
                    elif self._fits(index, loader):
                        block = self._add_locked(file, index, loader, None, now, added)
                        if block.flight is not None and block.flight.blocks[0] is block:
                            flights.append(block.flight)
                        self._misses += 1
                        first_uses.append((block, None))
                    else:
                        break
                    wave.append(block)
                    if block.data is not None and len(block.data) < self.block_size:
                        break

    def _use_locked(self, block: Block, flights: list[Flight], first_uses: FirstUses) -> None:
        flight = block.flight
        is_miss = block.mark is OPENED
        if flight is not None and not flight.is_started and block.mark is not None:
            # A read needs what was only queued: it goes now, as that read's own.
            is_miss = flight.is_demand = True
            if flight not in flights:
                flights.append(flight)
        if block.is_prediction:
            self._unused -= block.charge
            self._predicted -= block.charge if is_miss else 0
        if block.mark is SPENT:
            self._table.spent.pop(block, None)
        elif block.mark is not None:
            first_uses.append((block, block.mark))
        block.mark = None
        self._misses += is_miss
        self._hits += not is_miss

    def _charge(self, index: int, loader: Loader) -> int:
        if loader.file_size is None:
            return self.block_size
        return min(self.block_size, loader.file_size - index * self.block_size)

    def _fits(self, index: int, loader: Loader) -> bool:
        return self._table.reserved + self._charge(index, loader) <= self.max_bytes

    def _add_locked(
        self,
        file: str,
        index: int,
        loader: Loader,
        mark: Mark | None,
        now: float,
        flights: list[Flight],
    ) -> Block:
        block = Block(file, index, self._charge(index, loader), mark, now)
        self._table.add(block)
        if not flights or not flights[-1].can_take(index):
            flights.append(Flight(loader, is_demand=mark in (None, OPENED)))
        block.flight = flights[-1]
        block.flight.blocks.append(block)
        if block.is_prediction:
            self._predicted += block.charge
            self._unused += block.charge
        return block

    def reserve(
        self, file: str, indices: Iterable[int], loader: Loader, mark: Mark
    ) -> list[Flight]:
        """Claim absent blocks that no read has asked for yet. The caller must `run` the flights.

        Never waits. Predictions leave half of the budget free for reads.
        """
        limit = self.max_bytes if mark is OPENED else self.max_bytes // 2
        flights: list[Flight] = []
        with self._lock, self._mending:
            for index in indices:
                if self._table.find(file, index) is None:
                    if self._table.reserved + self._charge(index, loader) > limit:
                        break
                    self._add_locked(file, index, loader, mark, 0.0, flights)
        return flights

    def _launch(self, flights: list[Flight], inline: bool) -> None:
        waiting = deque(flights[1:] if inline else flights)

        def work() -> None:
            while True:
                try:
                    flight = waiting.popleft()
                except IndexError:
                    return
                with contextlib.suppress(BaseException):  # `_collect` raises it in the reader
                    self.run(flight, hand_over_interrupt=True)

        for _ in range(min(len(waiting), _FLIGHTS_PER_READ)):
            spawn(work)
        if inline and flights:
            self.run(flights[0])

    def run(self, flight: Flight, hand_over_interrupt: bool = False) -> None:
        """Load a flight's blocks, unless someone else has begun to."""
        unsettled: deque[Block] = deque()
        failure: StatusError | None = None
        try:
            with self._lock:
                if flight.is_started:
                    return
                unsettled.extend(flight.blocks)
                flight.is_started = True
            indices = range(unsettled[0].index, unsettled[-1].index + 1)
            flight.blocks = []  # or a long flight would keep evicted blocks in memory
            for data in flight.loader.load(indices, flight.is_demand):
                self._settle(unsettled[0], data, None)
                unsettled.popleft()
        except Exception as error:
            # A failed guess fails nobody: whoever needs its blocks fetches them again.
            failure = as_status_error(error, flight.loader.subject) if flight.is_demand else None
        except BaseException as interrupt:
            if hand_over_interrupt:
                flight.interrupt = interrupt
            raise
        finally:
            for block in unsettled:
                self._settle(block, None, failure)

    def _settle(self, block: Block, data: bytes | None, error: StatusError | None) -> None:
        with self._lock, self._mending:
            if block not in self._table.pending:
                return
            if data is None and block.is_prediction:
                self._predicted -= block.charge
                self._unused -= block.charge
            block.error = error
            self._table.settle(block, data)
            self._room.notify_all()

    def _collect(
        self, wave: list[Block], flights: list[Flight], loader: Loader, found: list[bytes]
    ) -> bool:
        """Append the wave's data to `found`, up to an abandoned block. True at the file's end."""
        for position, block in enumerate(wave):
            data = block.wait()
            if block.error is not None:
                raise own_copy(block.error)
            if data is None:
                # Only the read that launched a flight gets the interrupt that ended it.
                for flight in flights:
                    if flight.interrupt is not None:
                        raise flight.interrupt
                return False
            found.append(data)
            if len(data) < self.block_size:
                if loader.file_size is None:
                    self._check_is_last(block, wave[position + 1 :], loader.subject)
                return True
        return False

    def _check_is_last(self, short: Block, rest_of_wave: list[Block], subject: str) -> None:
        later = [block for block in rest_of_wave if block.wait()]
        with self._lock, self._mending:
            blocks = self._table.files.get(short.file, {})
            if blocks.get(short.index) is short:
                later += [b for b in blocks.values() if b.index > short.index and b.data]
            if later:
                self._table.remove_file(short.file)
        if later:
            raise StatusError(
                Code.FAILED_PRECONDITION,
                f"{subject}: block {short.index} is short although block {later[0].index} holds "
                "data; the file changed while it was being read",
            )

    def holds(self, file: str, index: int | None = None) -> bool:
        """Whether the block, or any of the file's, is ready or on its way."""
        with self._lock:
            blocks = self._table.files.get(file, {})
            return bool(blocks) if index is None else index in blocks

    def absent(self, file: str, indices: Iterable[int]) -> list[int]:
        with self._lock:
            blocks = self._table.files.get(file, {})
            return [index for index in indices if index not in blocks]

    def wait_for(self, file: str, indices: Iterable[int]) -> None:
        """Wait until none of the blocks is on its way, without counting as a use."""
        for index in indices:
            with self._lock:
                block = self._table.find(file, index)
            if block is not None:
                block.wait()

    def peek(self, file: str, indices: Iterable[int]) -> list[bytes] | None:
        """The blocks if all are ready, without counting as a use."""
        with self._lock:
            blocks = [self._table.find(file, index) for index in indices]
        found = [block.data for block in blocks if block is not None and block.data is not None]
        return found if len(found) == len(blocks) else None

    def spend(self, file: str, indices: Iterable[int]) -> None:
        """Make these blocks the first to be evicted, unless they are read again."""
        with self._lock, self._mending:
            for index in indices:
                if (block := self._table.find(file, index)) is not None:
                    self._table.spend(block)

    def drop(self, file: str | None = None, claimed_before: float | None = None) -> None:
        """Drop a file, or all, or only those with a block claimed before the given time.

        A load in flight still serves its waiters, but what it brings is not kept.
        """
        with self._lock, self._mending:
            for name in list(self._table.files) if file is None else [file]:
                oldest = next(iter(self._table.files.get(name, {}).values()), None)
                if oldest and (claimed_before is None or oldest.claimed_at < claimed_before):
                    self._table.remove_file(name)

    def stats(self) -> Stats:
        with self._lock:
            own = Stats(
                hits=self._hits,
                misses=self._misses,
                evictions=self._table.evictions,
                bytes_served=self._bytes_hit,
                bytes_cached=int(self._table.lru.currsize),
                bytes_in_flight=self._table.reserved,
                bytes_read_ahead=self._predicted,
                bytes_read_ahead_unused=self._unused,
            )
        return own + self.counters.snapshot()
