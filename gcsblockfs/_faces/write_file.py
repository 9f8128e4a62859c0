"""File objects for writing. An object appears whole, at `close` or `commit`, or not at all."""

from __future__ import annotations

import atexit
import contextlib
import gc
import io
import logging
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from gcsblockfs._base.status import Code, StatusError, closed_file, own_copy
from gcsblockfs._objects.shared import changing
from gcsblockfs._sources.gcs.upload import CHUNK_UNIT, Payload, Upload

logger = logging.getLogger("gcsblockfs")

_DROPPED_COMMIT_WAIT_SECONDS = 30.0

_unclosed: weakref.WeakSet[_Writer] = weakref.WeakSet()
# Held here so that the collector cannot close a codec before the text above it is flushed.
_open_codecs: dict[int, Any] = {}


class _Writer(io.IOBase):
    """How a writer ends. Of a stack of them, only the outermost answers for being dropped."""

    _file: WriteFile | None = None  # at the bottom of the stack; None in that file itself
    _owner_pid: int | None = None

    @property
    def _bottom(self) -> WriteFile:
        return self._file or self  # type: ignore[return-value]

    def _take_charge(self, inner: _Writer | None = None) -> None:
        if inner is not None:
            self._file, inner._owner_pid = inner._bottom, None
        self._owner_pid = os.getpid()
        _unclosed.add(self)

    def commit(self) -> None:
        """Store the object of a file that was opened in a transaction."""
        self.close()
        self._bottom._store()

    def discard(self) -> None:
        """Close the file and leave the old object, if any, as it was."""
        self._bottom._abandon()
        with contextlib.suppress(Exception):  # the layers above flush into a closed file
            self.close()

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: object) -> None:
        if kind is None:
            self.close()
        else:
            self.discard()

    def __del__(self) -> None:
        if not self._is_dropped_unclosed():
            return
        # The collector can run this while its thread holds a lock that an upload needs. Another
        # thread cannot deadlock on that for longer than the wait, and outlasts it if it has to.
        committer = threading.Thread(target=self._commit_dropped, daemon=False)
        try:
            committer.start()
        except RuntimeError:
            self._commit_dropped()
        else:
            committer.join(_DROPPED_COMMIT_WAIT_SECONDS)
        self._warn_unclosed()

    def _is_dropped_unclosed(self) -> bool:
        # A forked child's copy of the buffer is not the child's to store.
        return not sys.is_finalizing() and self._owner_pid == os.getpid() and not self.closed

    def _commit_dropped(self) -> None:
        try:
            self.close()
        except Exception as error:
            logger.error("a file that was never closed could not be stored: %s", error)

    def _warn_unclosed(self) -> None:
        warnings.warn(f"unclosed file {self._bottom.path}", ResourceWarning, stacklevel=3)

    def __reduce__(self) -> Any:
        raise TypeError(f"{self._bottom.path}: a file that is being written cannot be pickled")


@atexit.register
def _commit_unclosed() -> None:
    for writer in list(_unclosed):
        if writer._is_dropped_unclosed():
            _close_wrappers(writer, {id(writer)})
            writer._commit_dropped()
            with contextlib.suppress(ResourceWarning):
                writer._warn_unclosed()


def _close_wrappers(file: object, seen: set[int]) -> None:
    """Close the files that others stacked on `file`, outermost first: they hold its last bytes."""
    holders = gc.get_referrers(file)
    if attributes := [each for each in holders if type(each) is dict]:
        holders += gc.get_referrers(*attributes)
    for holder in holders:
        if issubclass(type(holder), io.IOBase) and id(holder) not in seen:
            seen.add(id(holder))
            _close_wrappers(holder, seen)
            with contextlib.suppress(Exception):  # a failed upload is reported by `file` itself
                holder.close()


class WriteFile(_Writer, io.BufferedIOBase):
    """Holds at most `blocksize` bytes; the rest has gone to an unfinished upload."""

    closed = True

    def __init__(
        self, path: str, mode: str, upload: Upload, blocksize: int, autocommit: bool
    ) -> None:
        self.path = path
        self.mode = mode
        self.blocksize = blocksize
        self.autocommit = autocommit
        self._upload: Upload | None = upload
        self._position = upload.base_size
        self._buffer = bytearray()
        self._failure: StatusError | None = None
        self._claims_to_seek = False
        self.closed = False
        self._take_charge()

    def write(self, data: Any) -> int:
        self._check_usable()
        view = memoryview(data)
        view = view.cast("B") if view.nbytes else memoryview(b"")
        count = len(view)
        if len(self._buffer) + count > self.blocksize:
            with self._uploading() as upload:
                if self._buffer:
                    room = self.blocksize - len(self._buffer)
                    self._buffer += view[:room]
                    upload.send(Payload.of(self._buffer))
                    self._buffer, view = bytearray(), view[room:]
                if len(view) > self.blocksize:
                    view = self._send_whole_units(upload, view)
        self._buffer += view
        self._position += count
        return count

    @staticmethod
    def _send_whole_units(upload: Upload, view: memoryview) -> memoryview:
        if whole := len(view) - len(view) % CHUNK_UNIT:
            upload.send(Payload.of(view[:whole]))
        return view[whole:]

    @contextlib.contextmanager
    def _uploading(self) -> Iterator[Upload]:
        """After a failure the data has a hole, so nothing may be stored."""
        assert self._upload is not None
        try:
            yield self._upload
        except BaseException as error:
            is_status = isinstance(error, StatusError)
            stopped = StatusError(Code.CANCELLED, f"{self.path}: the upload was interrupted")
            self._failure = own_copy(error) if is_status else stopped  # type: ignore[arg-type]
            upload, self._upload = self._upload, None
            if is_status:
                upload.cancel()
            raise

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        if self.autocommit or self._failure is not None:
            self._store()
        else:
            # A transaction may hold many files, so each keeps as little as it can.
            with self._uploading() as upload:
                self._buffer = bytearray(self._send_whole_units(upload, memoryview(self._buffer)))

    def _store(self) -> None:
        if self._failure is not None:
            raise own_copy(self._failure)
        if self._upload is not None:
            with changing(self.path), self._uploading() as upload:
                upload.finish(Payload.of(self._buffer))
            self._upload, self._buffer = None, bytearray()

    def _abandon(self) -> None:
        self.closed = True
        upload, self._upload, self._buffer = self._upload, None, bytearray()
        if upload is not None:
            upload.cancel()

    def _check_usable(self) -> None:
        if self.closed:
            raise closed_file(self.path)
        if self._failure is not None:
            raise own_copy(self._failure)

    def flush(self) -> None:
        """Does not store anything: GCS has no partly written objects."""
        if self.closed:
            raise closed_file(self.path)

    def tell(self) -> int:
        return self._position

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._claims_to_seek

    def __repr__(self) -> str:
        return f"<WriteFile {self.path}>"


class CompressedWriter(_Writer, io.BufferedIOBase):
    """Unlike the codecs' own files, closes the file under it."""

    closed = True

    def __init__(self, file: WriteFile, compress: Callable[..., Any]) -> None:
        self._take_charge(file)
        self._codec = _open_codecs[id(self)] = compress(file, mode="w")
        self._position = 0
        self.mode = file.mode
        self.closed = False

    def write(self, data: Any) -> int:
        self._bottom._check_usable()
        self._codec.write(data)
        self._position += (count := memoryview(data).nbytes)
        return count

    def tell(self) -> int:
        return self._position

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._bottom.seekable()

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        _open_codecs.pop(id(self), None)
        try:
            self._codec.close()
        except BaseException:
            self._bottom._abandon()
            raise
        self._bottom.close()


class TextWriter(_Writer, io.TextIOWrapper):
    def __init__(self, file: WriteFile | CompressedWriter, **options: Any) -> None:
        # Only for a seekable file does Python write a byte order mark, and just at offset 0.
        file._bottom._claims_to_seek = True
        try:
            io.TextIOWrapper.__init__(self, file, **options)  # type: ignore[type-var]
        finally:
            file._bottom._claims_to_seek = False
        self._take_charge(file)

    def seekable(self) -> bool:
        return False
