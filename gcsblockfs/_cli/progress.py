"""Progress bars on standard error, shown only on a terminal."""

from __future__ import annotations

import sys
import threading
from contextlib import AbstractContextManager
from typing import IO, Any

from fsspec.callbacks import Callback, TqdmCallback
from tqdm import tqdm

from gcsblockfs._base.settings import format_size
from gcsblockfs._cli.output import printable, warn
from gcsblockfs._fs.syncing.display import Display


def progress(activity: str) -> Callback:
    """A callback for one many-file call, to be used in a `with` block."""
    return _Files(activity) if sys.stderr.isatty() else Callback()


def notice(text: str) -> tqdm:
    """A line that stays for a `with` block, for work whose length is not known."""
    return tqdm(desc=printable(text), bar_format="{desc}", leave=False, disable=None)


class Terminal(Display):
    warn = staticmethod(warn)
    progress = staticmethod(progress)
    notice = staticmethod(notice)


def byte_bar(file: IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    """`file`, with a count of the bytes written to it."""
    counted: AbstractContextManager[IO[bytes]] = tqdm.wrapattr(file, "write", disable=None)
    return counted


class _Files(TqdmCallback):  # type: ignore[misc]
    """A bar of files with the bytes moved beside it, or a bar of bytes if there is one file."""

    def __init__(self, activity: str) -> None:
        super().__init__({"desc": activity, "unit": "file", "miniters": 0})
        self._lock = threading.Lock()
        self._bytes = 0

    def call(self, *args: Any, **kwargs: Any) -> None:
        if self.size > 1:
            with self._lock:
                super().call(*args, **kwargs)

    def branched(self, source: str, destination: str, **kwargs: Any) -> Callback:
        if self.size > 1:
            return _Bytes(self)
        return TqdmCallback({"unit": "B", "unit_scale": True, "unit_divisor": 1024})

    def add_bytes(self, count: int) -> None:
        with self._lock:
            self._bytes += count
            if self.tqdm is not None:
                self.tqdm.set_postfix_str(format_size(self._bytes), refresh=False)
                self.tqdm.update(0)


class _Bytes(Callback):  # type: ignore[misc]
    """Adds one file's bytes to the bar of all."""

    def __init__(self, files: _Files) -> None:
        super().__init__()
        self._files = files
        self._reported = 0

    def call(self, *args: Any, **kwargs: Any) -> None:
        count, self._reported = self.value - self._reported, self.value
        self._files.add_bytes(count)
