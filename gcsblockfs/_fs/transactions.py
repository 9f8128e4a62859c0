"""Transactions that hold only the files of the context that began them.

fsspec keeps a transaction in two attributes of the filesystem, which threads and tasks share.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from contextvars import Context, ContextVar, copy_context
from typing import Any

from fsspec.transaction import Transaction

from gcsblockfs._base.status import Code, StatusError

# Innermost last. A task inherits those that were open when it was created.
_open: ContextVar[tuple[ContextTransaction, ...]] = ContextVar("transactions", default=())
# Those that this context's `with` blocks have begun.
_entered: ContextVar[tuple[ContextTransaction, ...]] = ContextVar("entered", default=())


def _own_transactions() -> tuple[ContextTransaction, ...]:
    """This context's, without those that its thread inherited from the one that started it.

    Threads inherit on free-threaded Python, and a pool's thread goes on to write for others.
    """
    if not (found := _open.get()):
        return found
    thread = threading.current_thread()
    started_with = (getattr(thread, "_context", None) or Context()).get(_open, ())
    return tuple(each for each in found if each.thread is thread or each not in started_with)


def context_for_worker() -> Context:
    """A copy of this context, in which another thread can act for the caller."""
    context = copy_context()
    context.run(_open.set, _own_transactions())
    return context


def open_transaction(fs: object) -> ContextTransaction | None:
    for each in reversed(_own_transactions()):
        if each.fs is fs and each.is_open:
            return each
    return None


class ContextTransaction(Transaction):  # type: ignore[misc]
    def __init__(self, fs: Any) -> None:
        self.fs = fs
        self.files: deque[Any] = deque()
        self._pid: int | None = None
        self.thread: threading.Thread | None = None
        self._was_committed = False
        self.has_begun = False

    @property
    def is_open(self) -> bool:
        """A forked child starts with none."""
        return self._pid == os.getpid()

    def start(self) -> None:
        if not self.is_open:
            self._pid, self.has_begun, self.files = os.getpid(), True, deque()
            self.thread = threading.current_thread()
            _open.set((*(each for each in _open.get() if each.is_open and each is not self), self))

    def __enter__(self) -> ContextTransaction:
        own = type(self)(self.fs) if self.is_open else self
        own.start()
        _entered.set((*_entered.get(), own))
        return own

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        *outer, own = _entered.get() or (self,)
        _entered.set(tuple(outer))
        own.complete(commit=kind is None)

    def add(self, file: Any) -> None:
        """Take a file that is to be stored, even from a task that has outlived the transaction."""
        has_ended = self.has_begun and not self.is_open
        if has_ended and self._was_committed and not getattr(file, "closed", True):
            file._writer.autocommit = True  # it was being opened just then
            return
        self.files.append(file)
        if self.has_begun and not self.is_open:
            self._settle()
            if not self._was_committed:
                cause = "not stored, since its transaction has failed"
                raise StatusError(Code.ABORTED, f"{file.path!r}: {cause}")

    def complete(self, commit: bool = True) -> None:
        self._was_committed, self._pid = commit, None
        self._settle()

    def _settle(self) -> None:
        try:
            while self._was_committed and (file := self._take()) is not None:
                file.commit()
        except BaseException:
            self._was_committed = False
            raise
        finally:
            while not self._was_committed and (file := self._take()) is not None:
                file.discard()

    def _take(self) -> Any:
        try:
            return self.files.popleft()
        except IndexError:
            return None
