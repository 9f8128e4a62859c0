"""Object content as a pure function of a version, so that any slice can be checked anywhere."""

import mmap
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from harness import KiB, MiB

OBJECT_COUNT = 12
MAX_SIZE = 6 * MiB
# Every version is a window on this noise. An odd stride gives each its own place in it.
_WINDOW_STARTS = 4 * MiB
_WINDOW_STRIDE = 104_729
_NOISE = random.Random(0).randbytes(_WINDOW_STARTS + MAX_SIZE)


def object_name(slot: int) -> str:
    return f"soak/{slot}.bin"


class Version(NamedTuple):
    """The `serial`th content of the object in `slot`."""

    slot: int
    serial: int

    @property
    def size(self) -> int:
        # Pairs share a size: an overwrite that keeps the size is the easiest one to miss.
        return _seeded_size(self.serial // 2 * OBJECT_COUNT + self.slot)

    def holds(self, data: bytes, start: int | None, end: int | None) -> bool:
        """Whether `data` is this version's `[start:end]`."""
        span = range(self.size)[start:end]
        return len(data) == len(span) and _NOISE.startswith(data, self._origin + span.start)

    def content(self) -> memoryview:
        return memoryview(_NOISE)[self._origin : self._origin + self.size]

    @property
    def _origin(self) -> int:
        return (self.serial * OBJECT_COUNT + self.slot) * _WINDOW_STRIDE % _WINDOW_STARTS


@lru_cache(maxsize=4096)
def _seeded_size(seed: int) -> int:
    rng = random.Random(seed)
    whole_blocks = rng.randint(1, 8) * 256 * KiB
    sizes = [0, rng.randrange(64 * KiB), whole_blocks, rng.randrange(MAX_SIZE)]
    return rng.choices(sizes, weights=[1, 5, 4, 10])[0]


class History:
    """Which versions have existed. It is in shared memory, so forked children see later writes."""

    def __init__(self) -> None:
        cells = memoryview(mmap.mmap(-1, 2 * 8 * OBJECT_COUNT)).cast("q")
        self._version_counts = cells[:OBJECT_COUNT]
        self._live_generations = cells[OBJECT_COUNT:]  # 0 while a write is under way
        self._write_locks = [threading.Lock() for _ in range(OBJECT_COUNT)]

    def versions(self, slot: int) -> Iterator[Version]:
        """Newest first, including one that is still being written."""
        return (Version(slot, serial) for serial in reversed(range(self._version_counts[slot])))

    def is_live(self, slot: int, generation: str) -> bool:
        return self._live_generations[slot] == int(generation)

    @contextmanager
    def next_version(self, slot: int) -> Iterator[Version]:
        """The one writer of a slot, who calls `record_live` before leaving. Not for children."""
        with self._write_locks[slot]:
            self._live_generations[slot] = 0
            self._version_counts[slot] += 1
            yield Version(slot, self._version_counts[slot] - 1)

    def record_live(self, slot: int, generation: str) -> None:
        self._live_generations[slot] = int(generation)
