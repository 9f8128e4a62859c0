"""The bound on the bytes that are fetched unasked and never read. Each cache has one account:

unread bytes <= 16 MiB + bytes that callers have read + 512 KiB for each round trip saved
"""

from __future__ import annotations

import time

from gcsblockfs._base.settings import KiB, MiB

_FIRST_ALLOWANCE = 16 * MiB
_RECOVERY_SECONDS = 60.0
PER_ROUND_TRIP_SAVED = 512 * KiB
# What a speculative request is charged at least.
LEAST_CHARGE = 64 * KiB
# Prefetches leave this much for rounding up misses, so that one wrong prefetch does not end that.
KEPT_FOR_ROUNDING = 2 * MiB


class PrefetchAccount:
    """It takes no lock. A lost update moves the allowance by one request."""

    def __init__(self, max_bytes: int) -> None:
        self._most = max(max_bytes, _FIRST_ALLOWANCE)
        self.reset()

    def reset(self) -> None:
        self._balance, self._at = float(_FIRST_ALLOWANCE), time.monotonic()

    def allowance(self) -> int:
        """How many more bytes may be fetched unasked now."""
        then, self._at = self._at, time.monotonic()
        if (lacking := _FIRST_ALLOWANCE - self._balance) > 0:
            self._balance += min(lacking, (self._at - then) * _FIRST_ALLOWANCE / _RECOVERY_SECONDS)
        return max(0, int(self._balance))

    def charge(self, count: int) -> int:
        """Returns how much of it the allowance could cover."""
        covered = min(count, self.allowance())
        self._balance -= covered
        return covered

    def credit(self, count: int) -> None:
        self._balance += count
        if self._balance > self._most:
            self._balance = self._most
