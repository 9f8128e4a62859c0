"""One object being written. It appears whole, at `close` or `commit`, or not at all."""

from __future__ import annotations

import enum
import io
import logging
import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from types import MappingProxyType
from typing import Any

from gcsblockfs._base.failures import FailureWatch
from gcsblockfs._base.forking import call_after_fork, repair_after_fork
from gcsblockfs._base.owners import current_owner, owned_by
from gcsblockfs._base.status import Code, StatusError, closed_file, interrupted, invalid, own_copy
from gcsblockfs._base.waiting import Latch
from gcsblockfs._catalog.changes import changing
from gcsblockfs._gcs.resources import Resource, describe
from gcsblockfs._gcs.upload.append import Append
from gcsblockfs._gcs.upload.payload import Payload
from gcsblockfs._gcs.upload.resumable import Upload
from gcsblockfs._write.write_queue import WriteQueue
from gcsblockfs._write.write_spool import Spool

logger = logging.getLogger("gcsblockfs")

# Writers that were closed on their own sender's thread, a daemon, and are yet to be stored.
_postponed: dict[ObjectWriter, Latch] = {}
call_after_fork(_postponed.clear)


def end_background_work() -> None:
    """Finish postponed writers, and send no more in the background, as the program ends."""
    WriteQueue.is_program_ending = True
    for is_done in list(_postponed.values()):
        is_done.wait()


def checked_fields(
    path: str, content_type: Any, metadata: Any, fixed_key_metadata: Any
) -> Resource:
    """The resource fields for gcsfs's write options, refused now rather than after the upload."""
    if content_type and not (isinstance(content_type, str) and content_type.isprintable()):
        raise invalid(f"{path!r}: content_type={content_type!r}: expected text such as 'text/csv'")
    for name, value in (("metadata", metadata), ("fixed_key_metadata", fixed_key_metadata)):
        if value and not isinstance(value, Mapping):
            raise invalid(f"{path!r}: {name}={value!r}: expected a dict")
        for key, item in (value or {}).items():
            if not isinstance(item, str | int | float | None):
                raise invalid(f"{path!r}: {name}[{key!r}]={item!r}: expected text")
    return describe(content_type, metadata, fixed_key_metadata)


def as_bytes_view(path: str, data: Any) -> memoryview:
    try:
        view = memoryview(data)
    except TypeError:
        raise TypeError(f"{path!r}: expected bytes, not {type(data).__name__}") from None
    except ValueError:  # a `datetime64` array gives its bytes only to who asks for no format
        view = memoryview(b"".join([data]))
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


class _WriterState(enum.IntEnum):
    """A writer only ever moves down this list.

    | from   | `close`                       | `commit`       | `discard`, or a failure |
    |--------|-------------------------------|----------------|-------------------------|
    | OPEN   | ENDED; CLOSED if it is to be  | ENDED, stored  | ENDED, abandoned        |
    |        | stored only at `commit`       |                |                         |
    | CLOSED | stays                         | ENDED, stored  | ENDED, abandoned        |
    """

    OPEN = 0
    CLOSED = 1
    # Stored, abandoned, or on its way to either.
    ENDED = 2


class ObjectWriter:
    """Takes one object's bytes, and stores or abandons them. Threads take turns by `lock`.

    In a forked child it refuses data, and its end does nothing.
    """

    def __init__(self, upload: Upload, content: WriteQueue | Spool, autocommit: bool) -> None:
        self.upload = upload
        self.content = content
        self.path = upload.destination.path
        self.autocommit = autocommit
        self.lock = threading.RLock()
        self._state = _WriterState.OPEN
        self.is_inherited = False
        # If it goes on from an object that is stored already, that one's fields.
        self.stored_fields: Resource | None = None
        self._held_back: Payload | None = None  # by a closed writer, for its `commit`
        self._base_size: int | None = None
        self.watch = FailureWatch()
        # Whether its data is known not to be whole if nobody closes it.
        self.must_be_closed = False
        self._has_failed = False
        self._is_append = isinstance(upload, Append)
        # How many bytes of an append outlive a failure, if it was ever flushed.
        self._flushed: int | None = None
        self._has_missed_seek = False
        repair_after_fork(self)

    def after_fork(self) -> None:
        self.lock = threading.RLock()
        self.is_inherited = True

    @property
    def is_closed(self) -> bool:
        return self._state > 0  # late in the interpreter's exit, this module's names are None

    def check_usable(self) -> None:
        if self._state is not _WriterState.OPEN:
            raise closed_file(self.path)
        if self.is_inherited:
            cause = "the parent process is writing this file; open another one after the fork"
            raise StatusError(Code.FAILED_PRECONDITION, f"{self.path!r}: {cause}")
        if self.content.failure is not None:
            raise own_copy(self.content.failure)

    @property
    def has_nothing_new(self) -> bool:
        """Whether storing it would only repeat the object that it started from."""
        is_unchanged = not self.content.is_changed and self.content.failure is None
        return is_unchanged and self.stored_fields == self.upload.destination.resource

    def fields(self) -> Resource:
        """The fields that describe the object."""
        return {**self.upload.inherited(), **self.upload.destination.resource}

    def metadata(self) -> dict[str, str]:
        resource = self.upload.destination.resource
        if "metadata" not in resource:
            resource["metadata"] = dict(self.upload.inherited().get("metadata", {}))
        metadata: dict[str, str] = resource["metadata"]
        return metadata

    def fixed_key_metadata(self) -> Mapping[str, Any]:
        fields = self.fields().items()
        named = {re.sub("(?=[A-Z])", "_", key).lower(): value for key, value in fields}
        for other in ("content_type", "metadata", "storage_class"):
            named.pop(other, None)
        return MappingProxyType(named)

    def describe(
        self, content_type: Any = None, metadata: Any = None, fixed_key_metadata: Any = None
    ) -> None:
        """Replace the fields that are given."""
        fields = checked_fields(self.path, content_type, metadata, fixed_key_metadata)
        if metadata is not None:
            fields.setdefault("metadata", {})
        with self.lock:
            if self._state is _WriterState.ENDED or self.is_inherited:
                self.check_usable()
            self.upload.destination.resource.update(fields)

    @contextmanager
    def spool(self) -> Iterator[Spool]:
        """The content of a seekable writer, for this thread's turn."""
        with self.lock:
            self.check_usable()
            assert isinstance(self.content, Spool)
            yield self.content

    def write(self, data: Any) -> int:
        view = memoryview(data) if type(data) is bytes else as_bytes_view(self.path, data)
        with self.lock:
            self.check_usable()
            if self._has_missed_seek and view:
                cause = "not stored, since it was written to after a refused seek; use mode 'w+b'"
                self.content.failure = StatusError(Code.ABORTED, f"{self.path!r}: {cause}")
                self.check_usable()
            self.content.write(view)
            if self._flushed is not None and self.is_failing():
                # A codec is ending its stream, without which the flushed part is unreadable.
                self._flushed = self.content.tell()
            if self.is_closed:  # by a signal handler, perhaps without these bytes
                raise closed_file(self.path)
        return len(view)

    def flush(self) -> None:
        """Mark what an append keeps if its caller then fails."""
        if self._is_append and not self.is_failing():
            self._flushed = self.content.tell()

    def refuse_seek(self, is_move: bool) -> io.UnsupportedOperation:
        """The error for a seek, which also fails any later write if it was a move.

        Some libraries swallow this error, and go on to write in the wrong place.
        """
        self._has_missed_seek |= is_move
        return io.UnsupportedOperation(f"{self.path!r}: cannot seek; open it with mode 'w+b'")

    def note_failure(self, error: BaseException) -> None:
        """Note that `error` has interrupted the writing, so `close` must leave the old object."""
        if not (self._has_failed or self.is_closed or self.is_inherited):
            self._has_failed = True
            what = "nothing was stored" if self._flushed is None else "what was flushed is kept"
            with suppress(Exception):  # a frozen dataclass takes no note
                error.add_note(f"gcsblockfs: this interrupted the writing of {self.path!r}; {what}")

    def is_failing(self) -> bool:
        """Whether the caller's block has failed, which a wrapper of the file does not tell."""
        if not self._has_failed and (error := self.watch.leaving_with()) is not None:
            self.note_failure(error)
        return self._has_failed

    def discards_failure(self) -> bool:
        """Discard the data if its caller has failed, and flushed nothing that is to be kept."""
        if is_lost := self.is_failing() and self._flushed is None:
            self.discard()
        return is_lost

    def forbid_replacing(self, reason: str) -> None:
        """Let data that may not be whole create an object, or append to one, but replace none."""
        if self._is_append or self.is_closed or self.has_nothing_new or self.upload.create_only():
            return
        self.discard()
        logger.error("%r was not replaced: its writer was never closed, and %s", self.path, reason)

    def tell(self) -> int:
        with self.lock:
            if self._base_size is None:
                self._base_size = self.upload.base_size()
            return self._base_size + self.content.tell()

    def close(self) -> None:
        """Store the object, or without `autocommit` get ready to."""
        with self._turn():
            if self.is_inherited:
                self._state = _WriterState.ENDED
            elif not (self.is_closed or self.discards_failure() or self._postpones(self.close)):
                self._state = _WriterState.CLOSED
                with owned_by(current_owner()):  # even if an interrupt skips the upload's own exit
                    self._end()

    def close_after(self, flush: Callable[[], None]) -> None:
        """Close, once `flush` has written the last bytes that are held above this writer."""
        with self._turn():
            if self.is_inherited or self.is_closed or self.discards_failure():
                with suppress(StatusError):  # the bytes are refused
                    flush()
            elif self._postpones(partial(self.close_after, flush)):
                return
            else:
                with self._abandoned_on_failure():
                    flush()
            self.close()

    def commit(self) -> None:
        with self._turn():
            if not self.is_inherited and self._postpones(self.commit):
                return
            self.close()
            if not self.is_inherited:
                self._store()

    def discard(self) -> None:
        """Close, and leave the old object as it was."""
        with self._turn():
            before, self._state, self._held_back = self._state, _WriterState.ENDED, None
            if before is not _WriterState.ENDED and not self.is_inherited:
                self.content.abandon()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        # Once the interpreter is finalizing, a thread that holds the lock never runs again.
        if not (lock := self.lock).acquire(blocking=not sys.is_finalizing()):
            raise StatusError(Code.ABORTED, f"{self.path!r}: a stopped thread was writing it")
        try:
            yield
        finally:
            lock.release()

    def _postpones(self, ending: Callable[[], None]) -> bool:
        def end_later() -> None:
            try:
                ending()
            except StatusError as error:
                logger.error("a file that a finalizer closed could not be stored: %s", error)
            finally:
                if is_done := _postponed.pop(self, None):
                    is_done.open()

        if is_postponed := self.content.postpones(end_later):
            _postponed.setdefault(self, Latch())
        return is_postponed

    def _end(self) -> None:
        if self._has_failed and self._flushed is not None and isinstance(self.content, WriteQueue):
            self.content.end = self._flushed
        if self.has_nothing_new:
            self.discard()
        elif self.autocommit or self.content.failure is not None:
            self._store()
        elif self._state is _WriterState.CLOSED:
            # A transaction may hold many files, so each keeps as little as it can.
            with self._abandoned_on_failure(), self.upload.waiting():
                rest = self.content.rest()
                sent = self.upload.send_most(rest)
                self._held_back = Payload.of(bytes(rest.read(sent, rest.size)))
                self.content.release()

    def _store(self) -> None:
        if (failure := self.content.failure) is not None:
            self.discard()
            raise own_copy(failure)
        if self._state is _WriterState.ENDED:
            return
        self._state = _WriterState.ENDED
        with changing(self.path), self._abandoned_on_failure(), self.upload.waiting():
            rest, self._held_back = self._held_back, None
            self.upload.finish(self.content.rest() if rest is None else rest)
        self.content.release()

    @contextmanager
    def _abandoned_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            stopped = interrupted(self.path)
            self.content.failure = own_copy(error) if isinstance(error, StatusError) else stopped
            self._state = _WriterState.ENDED
            self.content.abandon()
            raise
