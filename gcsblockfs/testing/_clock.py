"""The server's time of day, which dates replies and objects. It paces nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from email.utils import formatdate
from functools import lru_cache


@dataclass
class Clock:
    source: Callable[[], float]
    offset: float = 0.0

    def now(self) -> float:
        return self.source() + self.offset


def http_date(seconds: float) -> str:
    return _format_whole_seconds(int(seconds))


@lru_cache(maxsize=64)
def _format_whole_seconds(seconds: int) -> str:
    return formatdate(seconds, usegmt=True)
