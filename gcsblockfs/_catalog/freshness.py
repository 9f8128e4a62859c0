"""The one rule for when an answer may be used without asking again."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

from gcsblockfs._sources.fetcher import Source

# Up to this `metadata_ttl`, which is the default, processes may hand files to one another.
CAREFUL_TTL = 5.0
# A version younger than this is likely to be replaced again, as a checkpoint is.
SETTLING_SECONDS = 10.0


class Ticket(NamedTuple):
    """Taken before a request. Of two answers, the one with the greater ticket is the newer."""

    time: float
    serial: int
    # The only measure that other processes share.
    wall_ns: int


class Freshness:
    def __init__(self, clock: Callable[[], float], ttl: float) -> None:
        self.clock = clock
        self.ttl = ttl
        # Whether absences and young versions are asked for at each use.
        self.is_careful = ttl <= CAREFUL_TTL

    def allows(self, since: float) -> bool:
        return self.clock() - since < self.ttl

    def server_time_at(self, ticket: Ticket, source: Source) -> float | None:
        """What the server's clock had reached when a request, now answered, began."""
        now = source.server_time()
        return None if now is None else now - (self.clock() - ticket.time)


def is_settled(written_at: float | None, seen_at: float | None) -> bool:
    """Whether a version was seen to be old. `seen_at` is None if the source has no clock."""
    if written_at is None:
        # A source with no notion of time, such as most fetchers, has `metadata_ttl` alone.
        return seen_at is None
    return (time.time() if seen_at is None else seen_at) - written_at >= SETTLING_SECONDS
