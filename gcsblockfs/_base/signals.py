"""Telling the caller's exceptions from those of the call that a signal interrupted."""

from __future__ import annotations

import contextlib
import functools
import itertools
import signal
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any


def is_from_system(error: BaseException) -> bool:
    """Whether a system call raised it. A signal handler's `TimeoutError` has no number."""
    return getattr(error, "errno", None) is not None


@contextlib.contextmanager
def ignoring_system_errors() -> Iterator[None]:
    """Like `suppress(OSError)`, but a signal handler's exception passes."""
    try:
        yield
    except OSError as error:
        if not is_from_system(error):
            raise


def raised_by_signal_handler(error: BaseException) -> bool:
    """Whether a handler ran, and raised `error`, beneath the frame that has caught it.

    Its type says nothing: an alarm's `TimeoutError` looks like a socket's. But the handler's frame
    is in the traceback. It is known by its code or, if the handler has since uninstalled itself,
    by having the interrupted frame as an argument.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if len(frames) < 2 or threading.current_thread() is not threading.main_thread():
        return False
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return any(
        _was_given(frame, interrupted) or any(_runs_in(each, frame) for each in handlers)
        for interrupted, frame in itertools.pairwise(frames)
    )


def _runs_in(handler: Any, frame: FrameType) -> bool:
    while isinstance(handler, functools.partial):
        handler = handler.func
    if callable(handler) and not hasattr(handler, "__code__"):
        handler = handler.__call__
    if getattr(handler, "__code__", None) is not frame.f_code:
        return False
    # All that one decorator wraps shares the wrapper's code, and differs in its closure.
    cells = zip(frame.f_code.co_freevars, handler.__closure__ or (), strict=True)
    found = frame.f_locals
    return all(found[name] is cell.cell_contents for name, cell in cells if name in found)


def _was_given(frame: FrameType, interrupted: FrameType) -> bool:
    return any(
        value is interrupted or (type(value) is tuple and value and value[-1] is interrupted)
        for value in list(frame.f_locals.values())
    )
