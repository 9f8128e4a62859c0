"""The bound on the bytes that are fetched unasked and never read. Each cache has one account:

unread bytes <= 16 MiB + bytes that callers have read + 512 KiB for each round trip saved
"""

from __future__ import annotations

import time
from collections import defaultdict

from gcsblockfs._base.settings import KiB, MiB

_FIRST_ALLOWANCE = 16 * MiB
_RECOVERY_SECONDS = 60.0
PER_ROUND_TRIP_SAVED = 512 * KiB
# What a speculative request is charged at least.
LEAST_CHARGE = 64 * KiB
# A listing page has the price of twelve requests.
PAGE_CHARGE = 12 * LEAST_CHARGE
# Prefetches leave this much for rounding up misses, so that one wrong prefetch does not end that.
KEPT_FOR_ROUNDING = 2 * MiB
# Enough to keep 16 streams busy through a 40 ms round trip.
LARGEST_WINDOW = 128 * MiB
_LARGEST_LOAN = 32 * MiB
_THRIFTY_LOAN = 8 * MiB
# A prefetch that is read pays for this many more, so a predictor lasts while enough of them are.
_EARNED_PER_BYTE_READ = 4
# A miss costs a whole round trip. It earns a little of that, to try again when the pattern changes.
_MISS_SHARE = 24
_MOST_FOR_A_MISS = 2 * MiB


class PredictorShare:
    """How much of the allowance one predictor may use: what it has earned, and a loan."""

    __slots__ = ("balance",)

    def __init__(self) -> None:
        self.balance = 0

    def available(self, window: int) -> int:
        return self.balance + min(_LARGEST_LOAN, window)

    def pay(self, count: int) -> None:
        """A negative count refunds what was never fetched."""
        self.balance = min(LARGEST_WINDOW, self.balance - count)

    def note_read(self, count: int) -> None:
        self.pay(-_EARNED_PER_BYTE_READ * count)

    def note_miss(self, bdp: int) -> None:
        self.pay(-min(bdp // _MISS_SHARE, _MOST_FOR_A_MISS))


class ThriftyShare(PredictorShare):
    """Keeps the prefetched bytes that were never read below those that were, plus a loan."""

    __slots__ = ()

    def available(self, window: int) -> int:
        return self.balance + _THRIFTY_LOAN

    def pay(self, count: int) -> None:
        self.balance -= count

    def note_read(self, count: int) -> None:
        self.balance += 2 * count  # no longer unread, and now read


class PrefetchAccount:
    """One cache's allowance of bytes that may be fetched unasked.

    It takes no lock. A lost update moves the allowance by one request.
    """

    def __init__(self, max_bytes: int) -> None:
        self._most = max(max_bytes, _FIRST_ALLOWANCE)
        self.reset()

    def reset(self) -> None:
        self._balance, self._at = float(_FIRST_ALLOWANCE), time.monotonic()
        # By the predictor's name, whichever object or folder it works on.
        self.shares: defaultdict[str, PredictorShare] = defaultdict(PredictorShare)
        self.thrifty_share = ThriftyShare()

    def allowance(self) -> int:
        """How many more bytes may be fetched unasked now."""
        then, self._at = self._at, time.monotonic()
        if (lacking := _FIRST_ALLOWANCE - self._balance) > 0:
            self._balance += min(lacking, (self._at - then) * _FIRST_ALLOWANCE / _RECOVERY_SECONDS)
        return max(0, int(self._balance))

    def charge(self, count: int) -> int:
        """Take `count` from the allowance, and return how much of it that could cover."""
        covered = min(count, self.allowance())
        self._balance -= covered
        return covered

    def credit(self, count: int) -> None:
        self._balance += count
        if self._balance > self._most:
            self._balance = self._most
