"""Telling the caller's exceptions from those of the call that a signal interrupted."""

from __future__ import annotations

import functools
import itertools
import signal
import traceback
from types import FrameType
from typing import Any


def raised_by_signal_handler(error: BaseException) -> bool:
    """Whether a handler ran, and raised `error`, beneath the frame that has caught it.

    Its type says nothing: an alarm's `TimeoutError` looks like a socket's. But the handler's frame
    is in the traceback. It is known by its code or, if the handler has since uninstalled itself,
    by having the interrupted frame as an argument.
    """
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if len(frames) < 2:
        return False
    installed = [_code_of(signal.getsignal(number)) for number in signal.valid_signals()]
    return any(
        frame.f_code in installed or _was_given(frame, interrupted)
        for interrupted, frame in itertools.pairwise(frames)
    )


def _code_of(handler: Any) -> Any:
    while isinstance(handler, functools.partial):
        handler = handler.func
    if not callable(handler):
        return None
    return getattr(handler, "__code__", None) or getattr(handler.__call__, "__code__", None)


def _was_given(frame: FrameType, interrupted: FrameType) -> bool:
    return any(
        value is interrupted or (type(value) is tuple and value and value[-1] is interrupted)
        for value in list(frame.f_locals.values())
    )
