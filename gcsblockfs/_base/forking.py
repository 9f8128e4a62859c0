"""Repair in a forked child.

A child inherits locks that threads of its parent held, and work that they will never finish.
Nothing is locked ahead of a fork, so a fork cannot deadlock; each owner repairs itself instead.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import Protocol


class ForkAware(Protocol):
    def after_fork(self) -> None:
        """Runs in the child, while it has a single thread."""


_owners: weakref.WeakValueDictionary[int, ForkAware] = weakref.WeakValueDictionary()


def repair_after_fork(owner: ForkAware) -> None:
    """Call `owner.after_fork()` in every child, for as long as `owner` lives."""
    _owners[id(owner)] = owner


def call_after_fork(function: Callable[[], None]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def _repair_owners() -> None:
    for reference in _owners.valuerefs():
        if (owner := reference()) is not None:
            owner.after_fork()


call_after_fork(_repair_owners)
