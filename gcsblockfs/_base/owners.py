"""Whom a thread is working for.

Every request has an owner: a scheduler's job, a many-file call, or an upload. It says whether the
request is still wanted, and whether it is only a prefetch. No attempt starts for an owner that has
been cancelled, and no wait goes on.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from gcsblockfs._base.status import Code, StatusError

# A wait asks its owner at least this often.
POLL_SECONDS = 0.2


class CancelledError(StatusError):
    """Ends one owner's work. It says nothing about the object, so it is shared with nobody."""


def cancelled() -> CancelledError:
    return CancelledError(Code.CANCELLED, "the call was cancelled")


class Owner:
    """Whom a request is for.

    This base is never cancelled, and passes each question to its parent.
    """

    __slots__ = ()
    parent: Owner | None = None

    def is_wanted(self) -> bool:
        return self.parent is None or self.parent.is_wanted()

    def is_prefetch(self) -> bool:
        return self.parent is not None and self.parent.is_prefetch()

    def note_activity(self, is_backing_off: bool = False) -> None:
        """One of its requests is on the network, or else is waiting to be tried again."""
        if self.parent is not None:
            self.parent.note_activity(is_backing_off)

    def check(self) -> None:
        if not self.is_wanted():
            raise cancelled()


class Token(Owner):
    """A part of the present owner's work that can also be cancelled by itself."""

    def __init__(self, is_given_up: Callable[[], bool] = bool) -> None:
        self.parent = current_owner()
        self.is_cancelled = False
        self.active_at = time.monotonic()
        self.cleanups: set[Callable[[], None]] = set()
        self._is_given_up = is_given_up

    def is_wanted(self) -> bool:
        return not (self.is_cancelled or self._is_given_up()) and super().is_wanted()

    def note_activity(self, is_backing_off: bool = False) -> None:
        self.active_at = time.monotonic()
        super().note_activity(is_backing_off)


# For cleaning up, which must go on after a cancellation.
NOBODY = Owner()


class _ThisThread(threading.local):
    owner = NOBODY


_this_thread = _ThisThread()


def current_owner() -> Owner:
    return _this_thread.owner


class owned_by:
    """Makes `owner` the owner of this thread's requests, for a `with` block."""

    __slots__ = ("_outer", "_owner")

    def __init__(self, owner: Owner) -> None:
        self._outer, self._owner = _this_thread.owner, owner

    def __enter__(self) -> None:
        _this_thread.owner = self._owner

    def __exit__(self, *exception: object) -> None:
        _this_thread.owner = self._outer


@contextlib.contextmanager
def on_interrupt(cleanup: Callable[[], None]) -> Iterator[None]:
    """Have `cleanup` called if the many-file call that this block is part of is interrupted.

    An interrupt reaches only the calling thread, and the program may end before the others notice.
    """
    owner: Owner | None = current_owner()
    tokens = []
    while owner is not None:
        tokens += [owner] if isinstance(owner, Token) else []
        owner = owner.parent
    try:
        for token in tokens:
            token.cleanups.add(cleanup)
        current_owner().check()
        yield
    finally:
        for token in tokens:
            token.cleanups.discard(cleanup)
