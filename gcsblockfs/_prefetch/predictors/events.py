"""What predictors are told, and what they answer."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from gcsblockfs._base.ranges import Span


class Read(NamedTuple):
    """A read that was the first to use some block. A run of small reads looks like one a block."""

    start: int
    end: int
    # Where the last block that it touched ends. Reads up to there go unseen.
    reach: int
    # How much of it had to be fetched.
    missed: int = 0
    # Whether more is known than the offsets show: that reads like this one tend to begin a scan.
    begins_scan: bool = False


class Scale(NamedTuple):
    """The sizes that the link and the budget call for, in bytes."""

    # What one round trip is worth.
    bdp: int
    # What a miss is rounded to.
    unit: int
    # The most that one reader may have ahead of it.
    room: int

    @property
    def window(self) -> int:
        """Enough to keep the link full, and to find out whether it carries more."""
        return min(self.room, 4 * self.bdp)


class Prediction(NamedTuple):
    # The most urgent first. Parts may be cached already, or lie outside the object.
    ahead: list[Span]
    # The prefetch stream that the reader is on. Its requests are dropped when the reader leaves it.
    stream: Hashable | None = None
    # What a scan has just left behind; None if this is no scan.
    behind: Span | None = None
    # Whether this read had been predicted, whether or not the account let it be fetched.
    was_foreseen: bool = False
    # Whether the reads that show it may as well be one step of a wider pattern.
    is_tentative: bool = False


class Predictor(Protocol):
    name: str

    def observe(self, read: Read, scale: Scale) -> Prediction | None:
        """Learn from a read, and name what comes next. None if it fits no known pattern."""
