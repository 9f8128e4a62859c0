"""A block, its states, and the flight that loads it.

    pending --> ready      `data` is set, and never changes again
            --> failed     `error` is set: every waiter gets it
            --> abandoned  neither is set: waiters claim the block afresh

A block's own lock is held from its creation until it leaves `pending`, so waiting for a block is
acquiring its lock. The store's lock guards every change of state.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from gcsblockfs._base.status import StatusError


@dataclass(frozen=True, slots=True)
class Loader:
    """How one call wants its missing blocks loaded."""

    # (indices, is_demand) -> each block's bytes, in order.
    load: Callable[[range, bool], Iterable[bytes]]
    # Names the file in errors.
    subject: str
    # Where it is known, the last block is reserved at its real size.
    file_size: int | None = None
    blocks_per_flight: int = 1


class Mark:
    """Why a block is here although no read asked for it. The next read of the block removes it."""

    __slots__ = ()


# Arrived with an open. Its first read counts as the miss. Every other new mark is a prediction.
OPENED = Mark()
# Passed by a scan that cannot fit in the cache; evicted before anything else.
SPENT = Mark()


class Block:
    __slots__ = ("charge", "claimed_at", "data", "error", "file", "flight", "index", "lock", "mark")

    def __init__(self, file: str, index: int, charge: int, mark: Mark | None, now: float) -> None:
        self.file = file
        self.index = index
        self.charge = charge
        self.mark = mark
        self.claimed_at = now
        self.data: bytes | None = None
        self.error: StatusError | None = None
        self.flight: Flight | None = None
        self.lock = threading.Lock()
        self.lock.acquire()

    @property
    def is_prediction(self) -> bool:
        return self.mark is not None and self.mark is not OPENED and self.mark is not SPENT

    def wait(self) -> bytes | None:
        """Wait until the block is no longer pending, and return its data if it is ready."""
        if self.data is None:
            with self.lock:
                pass
        return self.data


class Flight:
    """One call of a loader, for consecutive blocks. It runs once, on whoever is first."""

    __slots__ = ("blocks", "interrupt", "is_demand", "is_started", "loader")

    def __init__(self, loader: Loader, is_demand: bool) -> None:
        self.loader = loader
        self.blocks: list[Block] = []
        self.is_demand = is_demand
        self.is_started = False
        self.interrupt: BaseException | None = None

    def can_take(self, index: int) -> bool:
        return (
            index == self.blocks[-1].index + 1 and len(self.blocks) < self.loader.blocks_per_flight
        )
