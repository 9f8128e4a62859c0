"""A writer that nobody closes is stored, with a warning, when it is dropped or the program ends.

It replaces no object if there is a sign that its data is not whole.
"""

from __future__ import annotations

import atexit
import contextlib
import io
import logging
import threading
import warnings
import weakref
from collections.abc import Callable
from functools import partial

from gcsblockfs._base.owners import NOBODY, owned_by
from gcsblockfs._fs.compat.wrappers import wrappers_of
from gcsblockfs._write.writer import ObjectWriter, end_background_work

logger = logging.getLogger("gcsblockfs")

_unclosed: weakref.WeakValueDictionary[int, Unclosed] = weakref.WeakValueDictionary()


class Unclosed(io.IOBase):
    """A writer that is stored if it is dropped. Of a stack of them, only the outermost is."""

    _is_in_charge = False
    _thread: threading.Thread  # that opened it, or entered its `with` block
    _is_entered = False

    @property
    def _writer(self) -> ObjectWriter:
        raise NotImplementedError

    def _take_charge(self, inner: Unclosed | None = None) -> None:
        if inner is not None:
            inner._is_in_charge = False
        self._is_in_charge, self._thread = True, threading.current_thread()
        _unclosed[id(self)] = self

    def _store_so_far(self) -> None:
        """Store the object and, where that is possible, stay open for more."""
        self.close()

    def _is_unclosed(self) -> bool:
        # A forked child's copy of the data is not the child's to store.
        return self._is_in_charge and not self._writer.is_inherited and not self.closed

    def _is_empty(self) -> bool:
        return not self._writer.content.size

    def _guard_old_object(self, is_at_work: bool = False, is_exit: bool = False) -> None:
        """Keep data that may not be whole from replacing an object, before an unasked `close`."""
        if self._writer.must_be_closed:
            self._writer.discard()
        elif is_at_work:
            self._writer.forbid_replacing("its daemon thread is still at work")
        elif self._writer.watch.has_crashed():
            self._writer.forbid_replacing("the program has crashed")
        elif is_exit and getattr(self, "mode", None) == "r+b":
            self._writer.forbid_replacing("what is editing it may not have finished")
        elif self._is_empty():
            self._writer.forbid_replacing("it is empty")

    def _dealloc_warn(self, wrapper: io.IOBase) -> None:
        """What a dropped `TextIOWrapper` or `BufferedWriter` calls before it closes this file."""
        if self._is_unclosed():
            wrapper.flush()
            _logging_failure(self._guard_old_object, self._writer.discard)

    def __del__(self) -> None:
        if self._is_unclosed():
            is_news = not self._writer.has_nothing_new
            _logging_failure(self._guard_old_object, self._writer.discard)
            _logging_failure(self.close)
            if is_news:
                self._warn()

    def _warn(self) -> None:
        warnings.warn(f"unclosed file {self._writer.path}", ResourceWarning, stacklevel=3)


def _logging_failure(store: Callable[[], None], give_up: Callable[[], None] | None = None) -> None:
    try:
        with owned_by(NOBODY):  # not the work that a finaliser happens to interrupt
            store()
    except Exception as error:
        logger.error("a file that was never closed could not be stored: %s", error)
        if give_up is not None:
            give_up()


@atexit.register
def _store_unclosed() -> None:
    """Store the writers that are still open at exit, where `__del__` may never run.

    Exit handlers that run after this one, and finalizers, may still add to the files.
    """
    end_background_work()
    for reference in _unclosed.valuerefs():
        if (file := reference()) is None or not file._is_unclosed():
            continue
        thread = file._thread
        is_at_work = (
            thread.daemon and thread is not threading.current_thread() and thread.is_alive()
        )
        if is_at_work and file._is_entered:
            file._is_in_charge = False  # its `with` block may yet end, and then the data is whole
            logger.error("%r is not stored: a daemon thread is still writing it", file._writer.path)
            continue
        wrappers = wrappers_of(file, {id(file)})
        for wrapper in wrappers:
            with contextlib.suppress(Exception):  # its `close` will tell
                wrapper.flush()
        _logging_failure(partial(file._guard_old_object, is_at_work, True), file._writer.discard)
        for wrapper in [] if file.closed else wrappers:
            _logging_failure(wrapper.close)
        if not file.closed:
            _logging_failure(file._store_so_far)
        with contextlib.suppress(ResourceWarning):
            file._warn()
