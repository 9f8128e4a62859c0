"""Objects that the whole process shares for as long as someone uses them."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from gcsblockfs._base.forking import repair_after_fork

T = TypeVar("T")


class Registry(Generic[T]):
    def __init__(self) -> None:
        self._members: weakref.WeakValueDictionary[Hashable, T] = weakref.WeakValueDictionary()
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def get(self, key: Hashable, create: Callable[[], T]) -> T:
        with self._lock:
            member = self._members.get(key)
            if member is None:
                member = self._members[key] = create()
            return member

    def members(self) -> list[T]:
        with self._lock:
            return list(self._members.values())
