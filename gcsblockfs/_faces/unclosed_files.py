"""A writer that nobody closes is stored, with a warning, when it is dropped or the program ends."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import logging
import threading
import warnings
import weakref
from collections.abc import Callable

from gcsblockfs._objects.writer import ObjectWriter, end_background_work

logger = logging.getLogger("gcsblockfs")

_unclosed: weakref.WeakValueDictionary[int, Unclosed] = weakref.WeakValueDictionary()


class Unclosed(io.IOBase):
    """Of a stack of writers, only the outermost answers for being dropped."""

    _is_in_charge = False
    _entered_by: threading.Thread | None = None

    @property
    def _writer(self) -> ObjectWriter:
        raise NotImplementedError

    def _take_charge(self, inner: Unclosed | None = None) -> None:
        if inner is not None:
            inner._is_in_charge = False
        self._is_in_charge = True
        _unclosed[id(self)] = self

    def _store_so_far(self) -> None:
        """Store the object and, where that is possible, stay open for more."""
        self.close()

    def _is_unclosed(self) -> bool:
        # A forked child's copy of the data is not the child's to store.
        return self._is_in_charge and not self._writer.is_inherited and not self.closed

    def __del__(self) -> None:
        if self._is_unclosed():
            is_news = not self._writer.is_idle_sequel
            _logging_failure(self.close)
            if is_news:
                self._warn()

    def _warn(self) -> None:
        warnings.warn(f"unclosed file {self._writer.path}", ResourceWarning, stacklevel=3)


def _logging_failure(store: Callable[[], None]) -> None:
    try:
        store()
    except Exception as error:
        logger.error("a file that was never closed could not be stored: %s", error)


@atexit.register
def _store_unclosed() -> None:
    """Not every object is finalized at exit, so this cannot be left to `__del__`.

    Exit handlers that run after this one, and finalizers, may still add to the files.
    """
    end_background_work()
    for reference in _unclosed.valuerefs():
        if (file := reference()) is None or not file._is_unclosed():
            continue
        thread = file._entered_by
        if thread and thread is not threading.current_thread() and thread.is_alive():
            # A daemon thread is in the middle of its `with` block, so the data is not whole.
            file._is_in_charge = False
            continue
        _close_wrappers(file, {id(file)})
        if not file.closed:
            _logging_failure(file._store_so_far)
        with contextlib.suppress(ResourceWarning):
            file._warn()


def _close_wrappers(file: object, seen: set[int]) -> None:
    """Close the files that others stacked on `file`, outermost first: they hold its last bytes.

    Nothing tells a file that it has been wrapped, so only the collector can find them.
    """
    holders = gc.get_referrers(file)
    if attributes := [each for each in holders if type(each) is dict]:
        holders += gc.get_referrers(*attributes)
    for holder in holders:
        if issubclass(type(holder), io.IOBase) and id(holder) not in seen:
            seen.add(id(holder))
            _close_wrappers(holder, seen)
            _logging_failure(holder.close)
