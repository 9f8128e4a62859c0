"""Which predictions are acted on. Each predictor pays for its guesses out of what they earn."""

from __future__ import annotations

from gcsblockfs._base.settings import MiB
from gcsblockfs._prediction.events import Prediction, Predictor, Read, Scale
from gcsblockfs._prediction.parquet import Layout, ParquetColumns
from gcsblockfs._prediction.patterns import Crowded, Sequential, Strided

# Enough to keep 16 streams busy through a 40 ms round trip.
LARGEST_WINDOW = 128 * MiB
_LARGEST_LOAN = 32 * MiB
# A guess that is used pays for this many more, so a predictor lasts while enough of them are.
_EARNED_PER_BYTE_USED = 4
# A miss costs a whole trip. It earns a little of that, to try again when the pattern changes.
_MISS_SHARE = 24
_MOST_FOR_A_MISS = 2 * MiB
_THRIFTY_LOAN = 8 * MiB


class Account:
    """Bytes that may be guessed: what was earned, and a loan of one window."""

    __slots__ = ("balance", "name")

    def __init__(self, name: str) -> None:
        self.name = name
        self.balance = 0.0

    def credit(self, scale: Scale) -> int:
        return int(self.balance) + min(_LARGEST_LOAN, scale.window)

    def pay(self, count: float) -> None:
        """A negative count refunds what was never fetched."""
        self.balance = min(LARGEST_WINDOW, self.balance - count)

    def note_used(self, count: int) -> None:
        self.pay(-_EARNED_PER_BYTE_USED * count)


class ThriftyAccount(Account):
    """Keeps the guessed bytes that were never read below those that were, plus the loan."""

    __slots__ = ()

    def credit(self, scale: Scale) -> int:
        return int(self.balance) + _THRIFTY_LOAN

    def pay(self, count: float) -> None:
        self.balance -= count

    def note_used(self, count: int) -> None:
        self.balance += 2 * count  # no longer unread, and now read


class Advisor:
    """The predictors of one object version, shared by all of its files."""

    def __init__(self) -> None:
        self._parquet = ParquetColumns()
        # The first that recognises a read decides.
        predictors: list[Predictor] = [self._parquet, Sequential(), Strided(), Crowded()]
        self._accounts = [(predictor, Account(predictor.name)) for predictor in predictors]

    def advise(
        self, read: Read, scale: Scale, layout: Layout | None = None
    ) -> tuple[Account, Prediction] | None:
        self._parquet.layout = layout
        try:
            for predictor, account in self._accounts:
                if (prediction := predictor.observe(read, scale)) is not None:
                    if read.missed:
                        account.pay(-min(scale.trip // _MISS_SHARE, _MOST_FOR_A_MISS))
                    if prediction.was_foreseen:
                        account.note_used(read.missed)
                    return account, prediction
            return None
        finally:
            self._parquet.layout = None
