"""One thread of the soak test: random operations, each checked."""

import os
import pickle
import random
import signal
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from gcsblockfs import Code, StatusError
from harness import MiB
from harness.server import BUCKET, Server
from soaking.versions import MAX_SIZE, OBJECT_COUNT, History, Version, object_name

# Above the 60 s for which the completion of a parallel upload may be silent.
HANG_SECONDS = 90
# A shorter read could match another version by chance.
IDENTIFYING_BYTES = 8
LONGEST_READ = 2 * MiB

#: With their weights. Each takes the slot of an object.
Operations = dict[Callable[[int], None], float]
# A copy in each thread would count as the filesystem's growth.
_claims_of_all_threads: set[tuple[str, Version]] = set()


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    #: Each generation that was written or read, with the version that it held.
    claims: set[tuple[str, Version]] = field(default_factory=lambda: _claims_of_all_threads)

    def add(self, other: Self) -> None:
        self.counts.update(other.counts)
        self.errors.update(other.errors)
        self.claims |= other.claims

    def mislabelled_generations(self) -> int:
        """How many times one generation of an object was seen to hold a second version."""
        return len(self.claims) - len({(claim, version.slot) for claim, version in self.claims})


@dataclass
class Handle:
    file: Any
    slot: int
    #: Known from the first read that is long enough; all later ones must agree.
    version: Version | None = None


@dataclass
class Worker:
    fs: Any
    server: Server
    history: History
    scratch: Path
    rng: random.Random
    tally: Tally = field(default_factory=Tally)
    #: When the current operation began, for the watchdog.
    busy_since: float = field(default_factory=time.monotonic)

    def operations(self) -> Operations:
        return {
            self.seek_around: 30,
            self.scan: 10,
            self.cat_file: 30,
            self.cat_ranges: 10,
            self.get_file: 5,
            self.overwrite_ourselves: 2,
            self.overwrite_behind_our_back: 2,
            self.flush: 0.5,
            self.fork: 0.5,
        }

    def run_until(self, deadline: float) -> None:
        while (now := time.monotonic()) < deadline:
            self.busy_since, weights = now, self.operations()
            [operation] = self.rng.choices(list(weights), list(weights.values()))
            self.attempt(operation)

    def attempt(self, operation: Callable[[int], None]) -> None:
        self.tally.counts[operation.__name__] += 1
        try:
            operation(self.rng.randrange(OBJECT_COUNT))
        except Exception as error:
            kind = error.code.name if isinstance(error, StatusError) else type(error).__name__
            label = f"{operation.__name__}: {kind}"
            if label not in self.tally.errors:
                traceback.print_exc()
            self.tally.errors[label] += 1

    def seek_around(self, slot: int) -> None:
        with self._opened(slot) as handle:
            self._read_here_and_there(handle)

    def scan(self, slot: int) -> None:
        size = self.rng.choice([10_240, 65_536, 100_001, MiB])
        with self._opened(slot) as handle:
            offset = 0
            while count := self._read(handle, offset, size):
                offset += count

    def cat_file(self, slot: int) -> None:
        start = self.rng.randrange(MAX_SIZE // 2)
        choices = [(None, None), (start, start + self._size()), (-self._size(), None)]
        start, end = self.rng.choice(choices)
        self._check_any_version(slot, self.fs.cat_file(_path(slot), start, end), start, end)

    def cat_ranges(self, slot: int) -> None:
        slots = self.rng.choices([slot, (slot + 1) % OBJECT_COUNT], k=self.rng.randint(1, 16))
        starts = [self.rng.randrange(MAX_SIZE // 2) for _ in slots]
        ends = [start + self._size() for start in starts]
        pieces = self.fs.cat_ranges(list(map(_path, slots)), starts, ends, on_error="raise")
        for read in zip(slots, pieces, starts, ends, strict=True):
            self._check_any_version(*read)

    def get_file(self, slot: int) -> None:
        target = self._scratch_file()
        self.fs.get_file(_path(slot), str(target))
        self._check_any_version(slot, target.read_bytes(), None, None)
        target.unlink()

    def overwrite_ourselves(self, slot: int) -> None:
        with self.history.next_version(slot) as version:
            self.fs.pipe_file(_path(slot), bytes(version.content()))
            # Our own write is visible at once, and nobody else writes this object meanwhile.
            with self.fs.open(_path(slot)) as file:
                self._read(Handle(file, slot, version), 0, MAX_SIZE)
                self._record_write(file.generation, version)

    def overwrite_behind_our_back(self, slot: int) -> None:
        with self.history.next_version(slot) as version:
            [generation] = self.server.upload([(object_name(slot), version.content())])
            self._record_write(generation, version)

    def flush(self, _: int) -> None:
        self.fs.flush_caches()

    def fork(self, slot: int) -> None:
        report = self._scratch_file()
        with self._opened(slot) as handle:
            self._read(handle, 0, self._size())
            if (child := os.fork()) == 0:
                self._live_as_child(handle, report)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            self.busy_since = time.monotonic()
            if status == -signal.SIGALRM:
                self.tally.counts["hangs"] += 1
            elif status:
                raise ChildProcessError(f"a forked child ended with status {status}")
            else:
                self.tally.add(pickle.loads(report.read_bytes()))
                report.unlink()
            self._read_here_and_there(handle)

    def _live_as_child(self, handle: Handle, report: Path) -> None:
        def read_inherited_handle(_: int) -> None:
            with self._allowing_overwrite(handle):
                self._read_here_and_there(handle)

        try:
            # Ends a hung child before the watchdog would count its waiting parent too.
            signal.alarm(HANG_SECONDS - 5)
            self.tally = Tally(claims=set())
            for operation in (read_inherited_handle, self.cat_file, self.scan, self.cat_ranges):
                self.attempt(operation)
            report.write_bytes(pickle.dumps(self.tally))
            os._exit(0)
        finally:
            os._exit(1)

    @contextmanager
    def _opened(self, slot: int) -> Iterator[Handle]:
        with self.fs.open(_path(slot)) as file:
            handle = Handle(file, slot)
            with self._allowing_overwrite(handle):
                yield handle

    @contextmanager
    def _allowing_overwrite(self, handle: Handle) -> Iterator[None]:
        try:
            yield
        except StatusError as error:
            is_live = self.history.is_live(handle.slot, handle.file.generation)
            if error.code != Code.FAILED_PRECONDITION or is_live:
                raise
            self.tally.counts["overwritten_handles"] += 1

    def _read_here_and_there(self, handle: Handle) -> None:
        for _ in range(self.rng.randint(1, 12)):
            offset = self.rng.randrange(handle.file.size + 10)
            handle.file.seek(offset)
            self._read(handle, offset, self._size())

    def _read(self, handle: Handle, offset: int, size: int) -> int:
        """Read at the handle's position, which should be `offset`, and return the count."""
        file = handle.file
        data = self._take(file, size)
        candidates = [handle.version] if handle.version else self.history.versions(handle.slot)
        sized = (version for version in candidates if version.size == file.size)
        version = self._check(handle.slot, sized, data, offset, offset + size)
        if version and len(data) >= IDENTIFYING_BYTES:
            handle.version = version
            self.tally.claims.add((file.generation, version))
        return len(data)

    def _take(self, file: Any, size: int) -> bytes | bytearray | memoryview:
        if self.rng.random() < 0.5:
            return file.read(size)
        buffer = bytearray(size)
        return buffer[: file.readinto(buffer)]

    def _check_any_version(
        self, slot: int, data: bytes, start: int | None, end: int | None
    ) -> None:
        self._check(slot, self.history.versions(slot), data, start, end)

    def _check(
        self,
        slot: int,
        candidates: Iterator[Version],
        data: bytes,
        start: int | None,
        end: int | None,
    ) -> Version | None:
        self.tally.counts.update(reads=1, bytes_checked=len(data))
        version = next((each for each in candidates if each.holds(data, start, end)), None)
        if version is None:
            # All of a wrong read counts, and one that is wrongly empty counts as a byte.
            self.tally.counts["wrong_bytes"] += max(1, len(data))
            caller = "".join(traceback.format_stack(limit=4))
            print(f"wrong: {_path(slot)}[{start}:{end}], {len(data)} B\n{caller}", file=sys.stderr)
        return version

    def _record_write(self, generation: str, version: Version) -> None:
        self.history.record_live(version.slot, generation)
        self.tally.claims.add((generation, version))

    def _size(self) -> int:
        """From 1 byte to 2 MiB, with every order of magnitude equally likely."""
        return int(LONGEST_READ ** self.rng.random())

    def _scratch_file(self) -> Path:
        return self.scratch / f"{self.rng.getrandbits(64):x}"


@dataclass
class OwnBufferWorker(Worker):
    """Allocates nothing to read into, so that all growth of memory is the filesystem's."""

    # Filled, so that it is resident before growth is measured.
    buffer: bytearray = field(default_factory=lambda: bytearray(b"x") * LONGEST_READ)

    def operations(self) -> Operations:
        allocating = self.cat_file, self.cat_ranges, self.get_file, self.overwrite_ourselves
        return super().operations() | dict.fromkeys(allocating, 0)

    def _take(self, file: Any, size: int) -> memoryview:
        view = memoryview(self.buffer)[:size]
        return view[: file.readinto(view)]


def _path(slot: int) -> str:
    return f"{BUCKET}/{object_name(slot)}"
