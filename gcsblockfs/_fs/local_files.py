"""Where downloads land on the local disk."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import stat
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

from gcsblockfs._base.forking import nonce
from gcsblockfs._base.owners import on_interrupt
from gcsblockfs._base.settings import MiB
from gcsblockfs._base.status import Code, StatusError


@contextlib.contextmanager
def staged(source: str, lpath: Any, outfile: Any) -> Iterator[BinaryIO]:
    """A temporary file, whose content goes to the destination if the block ends well."""
    if outfile is not None:
        with tempfile.TemporaryFile() as file:
            yield file
            _pour(file, outfile)
        return
    try:
        old = os.stat(lpath)
    except FileNotFoundError:
        old = None
    if old and stat.S_ISDIR(old.st_mode):
        raise StatusError(Code.FAILED_PRECONDITION, f"{source!r}: '{lpath}' is a local folder")
    path = os.path.realpath(lpath) if os.path.islink(lpath) else os.path.abspath(lpath)
    # A device or a pipe cannot be replaced, and whoever made an empty file may be holding it open.
    if old and not (stat.S_ISREG(old.st_mode) and os.path.exists(path)):
        staging = _in_place(lpath, None)
    elif old and not old.st_size and old.st_nlink == 1 and os.access(path, os.W_OK):
        staging = _in_place(path, os.path.dirname(path))
    else:
        staging = _renamed(path, old)
    with staging as file:
        yield file


def _pour(file: BinaryIO, destination: Any) -> None:
    file.seek(0)
    shutil.copyfileobj(file, destination, MiB)
    if hasattr(destination, "flush"):
        destination.flush()


@contextlib.contextmanager
def _in_place(path: str, folder: str | None) -> Iterator[BinaryIO]:
    """Stages in `folder` if it can, since the system's temporary one is often small."""
    with tempfile.TemporaryFile(dir=folder if folder and os.access(folder, os.W_OK) else None) as f:
        yield f
        try:
            with open(path, "wb") as destination:
                _pour(f, destination)
        except BaseException:
            with contextlib.suppress(OSError):
                os.truncate(path, 0)  # a part must not pass for the whole
            raise


@contextlib.contextmanager
def _renamed(path: str, old: os.stat_result | None) -> Iterator[BinaryIO]:
    name = f".gcsblockfs-{os.getpid()}-{nonce()}.part"
    temporary = os.path.join(os.path.dirname(path), name)
    lock, is_wanted = threading.RLock(), True

    def remove() -> None:
        nonlocal is_wanted
        with lock, contextlib.suppress(OSError):
            is_wanted = False
            os.remove(temporary)

    try:
        with on_interrupt(remove):
            with lock:
                if not is_wanted:
                    raise StatusError(Code.CANCELLED, f"{path!r}: the download was interrupted")
                file = _create(temporary, 0o600 if old else 0o666)
            with file:
                yield file
            if old:
                with contextlib.suppress(OSError, AttributeError):  # for root, and not on Windows
                    os.chown(temporary, old.st_uid, old.st_gid)
                with contextlib.suppress(PermissionError):  # some mounts have no modes
                    os.chmod(temporary, old.st_mode & 0o777)
            os.replace(temporary, path)
    except BaseException:
        remove()
        raise


def _create(path: str, mode: int) -> BinaryIO:
    opener = partial(os.open, mode=mode)
    try:
        return open(path, "x+b", io.DEFAULT_BUFFER_SIZE, opener=opener)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "x+b", io.DEFAULT_BUFFER_SIZE, opener=opener)
