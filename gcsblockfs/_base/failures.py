"""Whether the code that is closing a file has failed.

Python tells only a `with` statement's own context manager of an exception. A wrapper such as
`fsspec.open`, `TextIOWrapper` or `ParquetWriter` then calls a plain `close()`, as after a success.
So this module reads the interpreter's frames. `tests/fs/test_failed_saves.py` fails without it,
and runs on every Python of `.ci/matrix`.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from opcode import opmap
from types import FrameType

_WITH_EXCEPT_START = bytes([opmap["WITH_EXCEPT_START"]])
# `async with` runs these after that instruction, to await its `__aexit__`.
_AWAITING = bytes(
    opmap[n] for n in ("CACHE", "EXTENDED_ARG", "GET_AWAITABLE", "LOAD_CONST", "SEND")
)
# Exceptions are dated and not held, since one keeps its frames, and so their open files, alive.
_SEEN_AT = "_gcsblockfs_seen_at"


def is_failure(error: BaseException) -> bool:
    """Whether an exception means failure. `sys.exit(0)` and a closed generator do not."""
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return not isinstance(error, GeneratorExit)


class FailureWatch:
    """Finds the failures that are new since it was made."""

    def __init__(self) -> None:
        self._began = time.monotonic_ns()
        for error in (*_handled(), *_uncaught()):
            vars(error).setdefault(_SEEN_AT, self._began)

    def leaving_with(self) -> BaseException | None:
        """The failure, if any, for which a `with` statement of this thread is exiting."""
        if sys.exception() is None:
            return None
        exiting = set()
        for frame in _stack():
            instructions = frame.f_code.co_code[: frame.f_lasti + 1 : 2]
            if instructions.rstrip(_AWAITING).endswith(_WITH_EXCEPT_START):
                exiting.add(frame)
        for error in filter(self._is_new_failure, _handled()):
            trace = error.__traceback__
            while trace is not None and trace.tb_frame not in exiting:
                trace = trace.tb_next
            if trace is not None:
                return error
        return None

    def has_crashed(self) -> bool:
        """Whether a failure has reached the top of the program, or of this thread."""
        for frame in _stack():
            # A thread's traceback, and with it the files of its frames, is dropped here.
            is_top = frame.f_code.co_qualname == "Thread._bootstrap_inner"
            if is_top and frame.f_code.co_code[frame.f_lasti] == opmap["POP_EXCEPT"]:
                return True
        return any(map(self._is_new_failure, _uncaught()))

    def _is_new_failure(self, error: BaseException) -> bool:
        return is_failure(error) and vars(error).get(_SEEN_AT, self._began + 1) > self._began


def _stack() -> Iterator[FrameType]:
    frame = sys._getframe().f_back
    while frame is not None:
        yield frame
        frame = frame.f_back


def _handled() -> Iterator[BaseException]:
    """The exception that this thread is handling, and those in whose handling it arose."""
    error, seen = sys.exception(), set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__context__


def _uncaught() -> list[BaseException]:
    error = getattr(sys, "last_value", None)
    return [error] if isinstance(error, BaseException) else []
