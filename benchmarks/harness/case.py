"""What a case is: a function that makes its data and returns a trial, and the targets to meet."""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from harness import MB, MiB
from harness.contenders import Store, Tuning
from harness.server import Server

Shape = TypeVar("Shape")
Figures = dict[str, float]


@dataclass
class Dataset:
    """A case's objects. Whatever it leaves under `folder` is uploaded before the first run."""

    server: Server
    folder: Path
    scale: float
    shape: int
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    def scaled(self, amount: int, at_least: int = 1) -> int:
        return max(at_least, round(amount * self.scale))

    def pick(self, shapes: Sequence[Shape]) -> Shape:
        return shapes[self.shape]

    def add(self, name: str, content: bytes) -> bytes:
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
        return content

    def add_random(self, name: str, size: int) -> bytes:
        # In pieces, because one call to randbytes stops short of 256 MiB.
        pieces = (self.rng.randbytes(min(MiB, size - at)) for at in range(0, size, MiB))
        return self.add(name, b"".join(pieces))

    def add_many(self, prefix: str, count: int, size: int) -> dict[str, bytes]:
        names = [f"{prefix}/{index:06}.bin" for index in range(count)]
        return {name: self.add_random(name, size) for name in names}


@dataclass
class Run:
    """One run of one contender. A trial may add figures of its own."""

    store: Store
    server: Server
    folder: Path
    figures: Figures = field(default_factory=dict)

    @contextmanager
    def timed(self, quiet_seconds: float = 0.1) -> Iterator[None]:
        """Time the block, and count the traffic that it causes, even after it has ended."""
        quiet_seconds += 2 * self.server.network.latency
        self.server.settled_counters(quiet_seconds)
        self.server.control("reset_counters")
        cpu_start, start = time.process_time(), time.perf_counter()
        yield
        self.figures["seconds"] = time.perf_counter() - start
        self.figures["cpu_seconds"] = time.process_time() - cpu_start
        counters = self.server.settled_counters(quiet_seconds)
        self.figures["requests"] = counters["requests"]
        self.figures["MB"] = (counters["bytes_sent"] + counters["bytes_received"]) / MB


Trial = Callable[[Run], None]


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[Dataset], Trial]
    #: Our speed must be at least `speedup` times that of `baseline`.
    speedup: float | None = None
    baseline: str = "gcsfs"
    #: Upper limits on our figures, for the stated size and shape.
    at_most: Mapping[str, float] = field(default_factory=dict)
    tunings: Sequence[Tuning] = ()
    #: Those that can run the case, and those that do unless the command line chooses.
    contenders: Sequence[str] = ("ours", "gcsfs", "tuned", "simplecache", "limit")
    default_contenders: Sequence[str] = ("ours", "gcsfs")
    #: Run once on local files first, so that no contender pays for a library's lazy imports.
    rehearse: bool = False
    #: For a slow case whose figure is not a time.
    run_once: bool = False

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]


class WrongResultError(Exception):
    """A contender returned something other than what was stored."""


def check(is_right: bool, what: str = "bytes") -> None:
    if not is_right:
        raise WrongResultError(f"wrong {what}")
