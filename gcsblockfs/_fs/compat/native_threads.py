"""For DuckDB, whose threads share one file without a lock.

Each calls `seek` and then `read`, trusting the GIL to keep the pair together, which it does not. So
if a native thread (one with no Python caller) has moved the position between a seek and a read of
one native call, the read starts where that seek pointed.
`test_duckdbs_threads_share_a_file_although_they_are_switched_after_each_seek` fails without this.
"""

from __future__ import annotations

import io
import threading
from collections.abc import Callable
from sys import _getframe
from typing import TypeVar

from gcsblockfs._fs.binary_file import BinaryFile

T = TypeVar("T")

# This thread's last seek: the file, the call that it was made in, and the offset. A native thread
# has its own for each time that it enters Python.
_this_thread = threading.local()


class RacedFile(BinaryFile):
    """The position of a file. Once `_native_moves` is set, reads must go through `_raced`."""

    __slots__ = (
        "_early_code",
        "_early_frame",
        "_early_seek",
        "_early_step",
        "_native_moves",
        "_position",
        "_token",
        "closed",
    )

    def __init__(self, position: int) -> None:
        self.closed = False  # type: ignore[misc]
        self._position = position
        self._token = object()
        self._native_moves = 0
        # The last seek before a native thread came, and the call that it was made in.
        self._early_seek = self._early_frame = self._early_step = 0
        self._early_code: object = None

    def _resolve_offset(self, offset: int, whence: int) -> int:
        raise NotImplementedError

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move the position. It makes no request unless it counts back from the end."""
        if whence or type(offset) is not int or offset < 0 or self.closed:
            offset = self._resolve_offset(offset, whence)
        try:
            caller = _getframe(1)
        except ValueError:
            _this_thread.seek = self._token, offset, None, 0
            self._native_moves += 1
        else:
            if self._native_moves:
                self._early_frame = 0
                call = id(caller), caller.f_code, caller.f_lasti
                _this_thread.seek = self._token, offset, call, self._native_moves
            else:  # most files never meet a native thread, and this is quicker
                self._early_frame = id(caller)
                self._early_code = caller.f_code
                self._early_step = caller.f_lasti
                self._early_seek = offset
        self._position = offset
        return offset

    def _raced(self, read: Callable[[int], T], length: Callable[[T], int]) -> T:
        """Call `read` at the position that this thread means. For `read` and `readinto` alone."""
        caller, position = _getframe(1).f_back, self._position
        # A finished frame's id is used again, so it does not tell a call by itself.
        call = caller and (id(caller), caller.f_code, caller.f_lasti)
        token, sought, seek_call, moves = vars(_this_thread).pop("seek", (None, 0, None, 0))
        if token is self._token:
            if seek_call == call and (call is None or moves != self._native_moves):
                position = sought
        elif call == (self._early_frame, self._early_code, self._early_step):
            position = self._early_seek
        if caller is not None:
            self._early_frame = 0
        position += length(found := read(position))
        self._native_moves += caller is None
        self._position = position
        return found
