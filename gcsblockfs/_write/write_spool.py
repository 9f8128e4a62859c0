"""A seekable writer's bytes: in memory while they are few, then in a private temporary file.

`SpooledTemporaryFile` would not do: it ignores a short write when it moves to the disk, and a write
after a far seek fills the gap in memory first.
"""

from __future__ import annotations

import contextlib
import io
import operator
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import IO, Any, BinaryIO

from gcsblockfs._base.settings import MiB
from gcsblockfs._base.signals import is_from_system
from gcsblockfs._base.status import Code, StatusError, as_status_error, invalid
from gcsblockfs._gcs.upload.payload import Payload
from gcsblockfs._gcs.upload.resumable import Upload

_MOST_IN_MEMORY = 2 * MiB
_LINE_STEP = 4096
_LARGEST_OFFSET = 1 << 62


def file_payload(file: IO[bytes], size: int, name: str) -> Payload:
    """The first `size` bytes of an open file."""
    lock = threading.Lock()

    def read(start: int, end: int) -> bytes:
        # An `OSError` in the middle of a request would be taken for the network's, and retried.
        try:
            with lock:
                file.seek(start)
                data = file.read(end - start)
        except OSError as error:
            if not is_from_system(error):
                raise
            raise as_status_error(error, name) from error
        if len(data) != end - start:
            raise StatusError(Code.ABORTED, f"{name!r}: it shrank while it was being uploaded")
        return data

    return Payload(size, read)


class Spool:
    def __init__(self, upload: Upload) -> None:
        self._upload = upload
        self._path = upload.destination.path
        self._file: IO[bytes] = io.BytesIO()
        self._position = 0
        self.size = 0
        self.is_changed = False
        self.failure: StatusError | None = None

    def start_from(self, size: int, download: Callable[[BinaryIO], None]) -> None:
        """Take what `download` writes to an empty file as the first content."""
        try:
            if size > _MOST_IN_MEMORY:
                self._move_to_disk()
            # Unlike the bare file, a buffered one takes all that it is given, or raises.
            buffered = io.BufferedRandom(self._file)  # type: ignore[arg-type]
            download(buffered)
            buffered.detach()
        except BaseException:
            self.release()
            raise
        self.size = size

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int) -> int:
        offset = operator.index(offset)
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}
        if whence not in origins or not 0 <= origins[whence] + offset <= _LARGEST_OFFSET:
            raise invalid(f"{self._path!r}: cannot seek to {offset} with whence={whence!r}")
        self._position = origins[whence] + offset
        return self._position

    def read(self, count: int) -> bytes:
        left = max(0, self.size - self._position)
        count = left if count < 0 else min(count, left)
        pieces = []
        self._file.seek(self._position)
        while count and (piece := self._file.read(count)):
            pieces.append(piece)
            count -= len(piece)
        data = b"".join(pieces)
        self._position += len(data)
        return data

    def read_line(self, limit: int) -> bytes:
        start, line = self._position, bytearray()
        while not line.endswith(b"\n") and len(line) != limit:
            step = _LINE_STEP if limit < 0 else min(_LINE_STEP, limit - len(line))
            if not (piece := self.read(step)):
                break
            line += b"".join(piece.partition(b"\n")[:2])
        self._position = start + len(line)
        return bytes(line)

    def write(self, view: memoryview) -> None:
        if not view:
            return
        end = self._position + len(view)
        with self._changing(end) as file:
            file.seek(self._position)
            _write_all(file, view)
            self._position, self.size = end, max(self.size, end)

    def truncate(self, size: int) -> int:
        if not 0 <= (size := operator.index(size)) <= _LARGEST_OFFSET:
            raise invalid(f"{self._path!r}: cannot truncate to {size} bytes")
        with self._changing(size) as file:
            if size > self.size:  # as on a disk; a `BytesIO` does not grow by itself
                file.seek(size - 1)
                file.write(b"\0")
            file.truncate(size)
            self.size = size
        return size

    @contextlib.contextmanager
    def _changing(self, end: int) -> Iterator[IO[bytes]]:
        """A change that fails, as on a full disk, leaves content that must not be stored."""
        self.is_changed = True
        try:
            if end > _MOST_IN_MEMORY and isinstance(self._file, io.BytesIO):
                self._move_to_disk()
            yield self._file
        except OSError as error:
            cause = f"not stored, since its temporary file failed: {error}"
            self.failure = StatusError(Code.ABORTED, f"{self._path!r}: {cause}")
            raise
        except BaseException:
            self.failure = StatusError(Code.CANCELLED, f"{self._path!r}: a write was interrupted")
            raise

    def _move_to_disk(self) -> None:
        # It has no name, so not even a killed process leaves it behind. Unbuffered, because a
        # forked child would flush its copy of the buffer into it.
        memory: Any = self._file
        self._file = tempfile.TemporaryFile(buffering=0, prefix="gcsblockfs-")  # noqa: SIM115
        _write_all(self._file, memory.getbuffer())

    def postpones(self, ending: Callable[[], None]) -> bool:
        return False

    def rest(self) -> Payload:
        return file_payload(self._file, self.size, self._path)

    def abandon(self) -> None:
        try:
            self._upload.cancel()
        finally:
            self.release()

    def release(self) -> None:
        self._file.close()


def _write_all(file: IO[bytes], view: memoryview) -> None:
    while view:
        view = view[file.write(view) :]
