"""What a case is: the maker of its data, its job, and the targets to meet."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import MB
from harness.contenders import Store, Tuning
from harness.data import Dataset, Maker
from harness.server import Server

Figures = dict[str, float]


@dataclass
class Run:
    """One run of one contender, in a process of its own. A job may add figures."""

    store: Store
    data: Dataset
    server: Server
    #: Empty, and the run's own.
    folder: Path
    is_rehearsal: bool = False
    #: For the contender `replay`.
    recording: Path | None = None
    figures: Figures = field(default_factory=dict)
    _uncounted_seconds: float = 0.0

    @contextmanager
    def timed(self, quiet_seconds: float = 0.15) -> Iterator[None]:
        """Time the block, and count the traffic that it causes, even after it has ended."""
        if self.is_rehearsal:
            yield
            return
        self.server.settled_counters(quiet_seconds)
        self.server.control("reset_counters")
        cpu_start, start = time.process_time(), time.perf_counter()
        with self.store.fs.replay(self.recording) if self.recording else nullcontext():
            yield
        self.figures["seconds"] = time.perf_counter() - start - self._uncounted_seconds
        self.figures["cpu_seconds"] = time.process_time() - cpu_start
        counters = self.server.settled_counters(quiet_seconds)
        self.figures["requests"] = counters["requests"]
        self.figures["MB"] = (counters["bytes_sent"] + counters["bytes_received"]) / MB

    def pause(self, seconds: float, *, counted: bool = True) -> None:
        """Stand for the caller's other work, or uncounted, for time away from the keyboard."""
        if not self.is_rehearsal:
            start = time.perf_counter()
            time.sleep(seconds)
            if not counted:
                self._uncounted_seconds += time.perf_counter() - start


Job = Callable[[Run], Any]


@dataclass(frozen=True)
class Target:
    """On this network, our speed as a multiple of a rival's, or an upper limit on a figure."""

    network: str
    limit: float
    rival: str | None = None
    figure: str | None = None


def faster(times: float, *networks: str, than: str = "gcsfs") -> list[Target]:
    return [Target(network, times, rival=than) for network in networks or ["region"]]


def at_most(limit: float, figure: str, *networks: str) -> list[Target]:
    return [Target(network, limit, figure=figure) for network in networks or ["region"]]


@dataclass(frozen=True)
class Case:
    """`make` and `job` are sent to other processes, so they are named functions or partials."""

    name: str
    make: Maker
    job: Job
    targets: Sequence[Target] = ()
    #: Imported once, before any run's process is forked.
    libraries: Sequence[str] = ()
    #: Each run first does the job on local files. That gives the result which every contender
    #: must return, and does the libraries' lazy imports. Other jobs check their own results.
    rehearse: bool = True
    #: By network, a smaller scale for a job that would otherwise take too long there.
    scales: Mapping[str, float] = field(default_factory=dict)
    tunings: Sequence[Tuning] = ()
    #: Those that can run the case, and those that do unless the command line chooses.
    contenders: Sequence[str] = ("ours", "gcsfs", "obstore", "limit")
    default_contenders: Sequence[str] = ("ours", "gcsfs")
    #: For a slow case whose figure is not a time.
    run_once: bool = False

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]

    @property
    def short_name(self) -> str:
        return self.name.partition("/")[2]

    @property
    def summary(self) -> str:
        return getattr(self.job, "func", self.job).__doc__.splitlines()[0]


class WrongResultError(Exception):
    """A contender returned something other than what was stored."""


def check(is_right: bool, what: str = "bytes") -> None:
    if not is_right:
        raise WrongResultError(f"wrong {what}")
