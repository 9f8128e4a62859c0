"""Which predictions are acted on. Each predictor pays for its guesses out of what they earn."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Hashable

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.settings import MiB
from gcsblockfs._cache.blocks import Mark
from gcsblockfs._cache.store import FirstUses
from gcsblockfs._prediction.parquet import ParquetColumns
from gcsblockfs._prediction.predictors import Crowded, Prediction, Predictor, Sequential, Strided

# Enough to keep 16 streams busy through a 40 ms round trip.
_LARGEST_WINDOW = 128 * MiB
# Blocks must be read before the LRU reaches them, and should not displace much.
_SHARE_OF_BUDGET = 4
_SCAN_IDLE_SECONDS = 2.0

_FIRST_CREDIT = 32 * MiB
_LARGEST_CREDIT = _LARGEST_WINDOW
# A guess that is used pays for this many more, so a predictor lasts while enough of them are.
_EARNED_PER_BYTE_USED = 4
# A little for each miss, so that it can try again when the pattern changes.
_EARNED_PER_BYTE_MISSED = 1 / 8


class Account(Mark):
    """A predictor's credit, in bytes, and the mark on the blocks that it asked for."""

    __slots__ = ("credit", "predictor")

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.credit: float = _FIRST_CREDIT


class Windows:
    """Divides a cache's room for read-ahead among the scans that are under way."""

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes // _SHARE_OF_BUDGET
        self._last_seen: dict[Hashable, float] = {}  # used only through atomic operations

    def size(self) -> int:
        idle_before = time.monotonic() - _SCAN_IDLE_SECONDS
        for scan, seen in self._last_seen.copy().items():
            if seen < idle_before:
                self._last_seen.pop(scan, None)
        return min(_LARGEST_WINDOW, self._room // max(1, len(self._last_seen)))

    def note_scan(self, scan: Hashable, is_finished: bool) -> None:
        if is_finished:
            self._last_seen.pop(scan, None)
        else:
            self._last_seen[scan] = time.monotonic()


class Advisor:
    """The predictors of one object version, shared by all of its handles."""

    def __init__(
        self, size: int, block_size: int, peek: Callable[[int, int], bytes | None]
    ) -> None:
        # The first that recognises a read decides.
        predictors: list[Predictor] = [
            ParquetColumns(size, peek),
            Sequential(block_size),
            Strided(block_size),
            Crowded(),
        ]
        self._accounts = [Account(predictor) for predictor in predictors]
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def advise(
        self, start: int, end: int, first_uses: FirstUses, window: int
    ) -> tuple[Account, Prediction] | None:
        with self._lock:
            missed = 0
            for block, mark in first_uses:
                if isinstance(mark, Account):
                    earned = _EARNED_PER_BYTE_USED * block.charge
                    mark.credit = min(_LARGEST_CREDIT, mark.credit + earned)
                else:
                    missed += block.charge
            for account in self._accounts:
                if (prediction := account.predictor.observe(start, end, window)) is not None:
                    earned_by_miss = _EARNED_PER_BYTE_MISSED * missed
                    account.credit = min(_LARGEST_CREDIT, account.credit + earned_by_miss)
                    return account, prediction
        return None
