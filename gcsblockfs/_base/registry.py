"""Objects that the whole process shares for as long as someone uses them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

T = TypeVar("T")


class Registry(Generic[T]):
    """Weakly held objects, by key. It has no lock, which a signal handler could find held."""

    def __init__(self) -> None:
        # Oldest first, and used only through atomic operations. `dict.copy` is none: in Python
        # 3.11 the garbage collector may run inside it.
        self._entries: dict[object, tuple[Hashable, weakref.ref[T]]] = {}

    def get(self, key: Hashable, create: Callable[[], T]) -> T:
        """Racing callers may each `create` a member, but all get the one that was entered first."""
        if (member := self._find(key)) is not None:
            return member
        entries, token, created = self._entries, object(), create()
        entries[token] = key, weakref.ref(created, lambda _: entries.pop(token, None))
        if (member := self._find(key)) is None or member is created:
            return created
        del entries[token]
        return member

    def _find(self, key: Hashable) -> T | None:
        for entered, reference in list(self._entries.values()):
            if entered == key and (member := reference()) is not None:
                return member
        return None

    def members(self) -> list[T]:
        found = (reference() for _, reference in list(self._entries.values()))
        return [member for member in found if member is not None]
