"""Transactions that hold only the files of the thread that began them."""

from __future__ import annotations

import os
import threading
from typing import Any


class PerThread:
    """An attribute that each thread has for itself, and that a forked child starts without.

    fsspec keeps a transaction in two attributes of the filesystem, which threads share.
    """

    def __init__(self, default: object) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value, pid = getattr(_state_of(instance), self._name, (self._default, 0))
        return value if value is self._default or pid == os.getpid() else self._default

    def __set__(self, instance: object, value: object) -> None:
        setattr(_state_of(instance), self._name, (value, os.getpid()))


def _state_of(instance: object) -> threading.local:
    attributes = vars(instance)
    state: threading.local = attributes.get("_per_thread") or attributes.setdefault(
        "_per_thread", threading.local()
    )
    return state
