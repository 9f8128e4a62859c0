"""A bounded mapping that needs no lock.

cachetools' classes need one, which a signal handler or a forked child could find held.
"""

from __future__ import annotations

import contextlib
import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class Table(Generic[K, V]):
    """A mapping whose oldest entries give way above `limit`. Each weighs 1, unless `weigh` says.

    Each step is one atomic operation of a dict. A race can only put `weight` slightly off.
    """

    def __init__(
        self, limit: float = math.inf, weigh: Callable[[K, V], int] = lambda key, value: 1
    ) -> None:
        self._limit = limit
        self._entries: OrderedDict[K, V] = OrderedDict()
        self._weigh = weigh
        self.weight = 0
        self.get = self._entries.get

    def snapshot(self) -> list[K]:
        return list(dict.keys(self._entries))

    def put(self, key: K, value: V) -> None:
        old = self.get(key)
        self._entries[key] = value
        added = self._weigh(key, value) - (0 if old is None else self._weigh(key, old))
        self.weight += added
        if old is not None:
            with contextlib.suppress(KeyError):
                self._entries.move_to_end(key)
        while self.weight > self._limit:
            self.pop_oldest()

    def pop(self, key: K) -> V | None:
        if (value := self._entries.pop(key, None)) is not None:
            removed = self._weigh(key, value)
            self.weight -= removed
        return value

    def pop_oldest(self) -> tuple[K, V] | None:
        try:
            key, value = self._entries.popitem(last=False)
        except KeyError:
            self.weight = 0
            return None
        removed = self._weigh(key, value)
        self.weight -= removed
        return key, value

    def clear(self) -> None:
        self._entries.clear()
        self.weight = 0
