"""Objects that the whole process shares for as long as someone uses them."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from gcsblockfs._base import locks

T = TypeVar("T")


class Registry(Generic[T]):
    """Weakly held objects, by key."""

    def __init__(self) -> None:
        self._members: weakref.WeakValueDictionary[Hashable, T] = weakref.WeakValueDictionary()

    def get(self, key: Hashable, create: Callable[[], T]) -> T:
        """Racing callers may each `create` a member, but all get the one that was entered first."""
        if (member := self._members.get(key)) is not None:
            return member
        created = create()
        with contextlib.nullcontext() if locks.is_reentrant() else locks.global_lock:
            return self._members.setdefault(key, created)

    def members(self) -> list[T]:
        return [member for each in self._members.valuerefs() if (member := each()) is not None]
