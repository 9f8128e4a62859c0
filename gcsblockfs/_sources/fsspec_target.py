"""What can be relied on in another fsspec filesystem, and reading ranges of its files."""

from __future__ import annotations

import contextlib
import os
import threading
import uuid
from typing import IO

from fsspec import AbstractFileSystem
from fsspec.implementations.arrow import ArrowFSWrapper
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from gcsblockfs._base.registry import Registry

_FILES_KEPT_OPEN = 8


def is_thread_safe(fs: AbstractFileSystem) -> bool:
    """Whether that is known. `tar://` has one position for all its files, and FTP one socket."""
    if isinstance(inner := getattr(fs, "fs", None), AbstractFileSystem) and not is_thread_safe(
        inner
    ):
        return False
    return fs.async_impl or isinstance(fs, LocalFileSystem | MemoryFileSystem | ArrowFSWrapper)


class WrappedFileSystem:
    """One instance of a filesystem, shared by all that cache it."""

    def __init__(self, fs: AbstractFileSystem) -> None:
        self.fs = fs
        self.unique_name = uuid.uuid4().hex
        self.is_serial = not is_thread_safe(fs)
        # Held for each call that our threads make.
        self.turn = threading.RLock() if self.is_serial else contextlib.nullcontext()
        # By path and generation, oldest first.
        self._files: dict[tuple[str, str], IO[bytes]] = {}

    def read(self, path: str, generation: str, start: int, end: int, size: int) -> bytes:
        if isinstance(self.fs, ArrowFSWrapper):  # or it seeks in a stream that cannot
            return bytes(self.fs.cat_file(path, start=start, end=end, seekable=True))
        with self.turn:
            if not self.is_serial or type(self.fs).cat_file is not AbstractFileSystem.cat_file:
                data: bytes = self.fs.cat_file(path, start=start, end=end)
                return data
            # A compressed member is inflated from its start each time that it is opened.
            with contextlib.ExitStack() as closing:
                file = self._files.pop((path, generation), None) or self.fs.open(path, "rb")
                closing.callback(file.close)
                file.seek(start)
                data = file.read(end - start)
                if end != size:
                    self._files[path, generation] = file
                    closing.pop_all()
            if len(self._files) > _FILES_KEPT_OPEN:
                self._files.pop(next(iter(self._files))).close()
            return data


_targets: Registry[WrappedFileSystem] = Registry()


def target_of(fs: AbstractFileSystem) -> WrappedFileSystem:
    # The entry holds `fs`, so its id is not reused while the entry lives.
    return _targets.get((id(fs), os.getpid()), lambda: WrappedFileSystem(fs))
