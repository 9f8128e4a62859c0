"""The ways to write an object: whole, from a local file, through a writer, or on the server."""

from __future__ import annotations

import contextlib
import copy
import io
import mimetypes
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO, Protocol

from gcsblockfs._base.owners import current_owner, on_interrupt, owned_by
from gcsblockfs._base.ranges import round_up
from gcsblockfs._base.settings import MiB
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._catalog.changes import changing
from gcsblockfs._gcs.api import Api
from gcsblockfs._gcs.edits import compose, patch
from gcsblockfs._gcs.resources import APPEND_IDS, Resource, kms_key_of
from gcsblockfs._gcs.session import Session
from gcsblockfs._gcs.upload.append import Append, description_of, forget_appends
from gcsblockfs._gcs.upload.parallel import ParallelUpload
from gcsblockfs._gcs.upload.payload import Payload, Piece
from gcsblockfs._gcs.upload.resumable import CHUNK_UNIT, Destination, Progress, Upload
from gcsblockfs._http.faults import about
from gcsblockfs._sources.fetcher import ObjectVersion
from gcsblockfs._write.write_queue import WriteQueue
from gcsblockfs._write.write_spool import Spool, file_payload
from gcsblockfs._write.writer import ObjectWriter

_MOST_PARTS = 32
# Takes a closed writer, to commit or discard it later.
Defer = Callable[[ObjectWriter], None] | None


class _Progress(Protocol):
    """The part of fsspec's `Callback` that counts bytes."""

    def set_size(self, size: int) -> None: ...

    def absolute_update(self, value: int) -> None: ...


@dataclass(frozen=True)
class Write:
    """What one call asks for."""

    session: Session
    api: Api
    destination: Destination
    is_parallel: bool
    largest_request: int

    def open(self, mode: str, autocommit: bool) -> ObjectWriter:
        """A writer for `mode`: "wb", "xb", "ab", "w+b" or "x+b"."""
        if mode.startswith("x"):
            self._refuse_existing()
        if mode == "ab":
            append = Append(self.session, self.api, self.destination)
            append.look_at_object()
            return self._streaming_writer(append, autocommit)
        upload = self._upload()
        if "+" in mode:
            return ObjectWriter(upload, Spool(upload), autocommit)
        return self._streaming_writer(upload, autocommit)

    def edit(
        self, download: Callable[[str, ObjectVersion, BinaryIO], None], autocommit: bool
    ) -> ObjectWriter:
        """A seekable writer that starts from the live version, and stores only over that one."""
        given, version = self.destination, self.api.stat(self.destination.path)
        if version.content_encoding == "gzip":
            cause = "a gzip-encoded object cannot be changed in place"
            raise StatusError(Code.FAILED_PRECONDITION, f"{given.path!r}: {cause}")
        if given.if_generation_match not in (None, generation := int(version.generation)):
            cause = f"its generation is {generation}, not {given.if_generation_match}"
            raise StatusError(Code.FAILED_PRECONDITION, f"{given.path!r}: {cause}")
        fields = {**description_of(version), **given.resource}
        key = given.kms_key_name or kms_key_of(version.details or {})
        forget_appends(self.session, given.path)
        metageneration = (version.details or {}).get("metageneration")
        destination = Destination(given.path, fields, generation, given.acl, key, metageneration)
        spool = Spool(upload := Upload(self.session, destination))
        spool.start_from(version.size, partial(download, given.path, version))
        writer = ObjectWriter(upload, spool, autocommit)
        writer.stored_fields = copy.deepcopy(description_of(version))
        return writer

    def _streaming_writer(self, upload: Upload, autocommit: bool) -> ObjectWriter:
        queue = WriteQueue(upload, round_up(self.largest_request, CHUNK_UNIT))
        return ObjectWriter(upload, queue, autocommit)

    def sequel(self, generation: str) -> ObjectWriter:
        """A writer that goes on where the one that stored `generation` has stopped."""
        required = None if self.destination.if_generation_match is None else int(generation)
        destination = replace(self.destination, if_generation_match=required)
        writer = self._streaming_writer(Append(self.session, self.api, destination), True)
        writer.stored_fields = copy.deepcopy(destination.resource)
        return writer

    def from_bytes(self, view: memoryview, meter: _Progress | None, defer: Defer) -> None:
        with _metered(meter, len(view)) as on_progress:
            if defer is None:
                self._store(Payload.of(view), on_progress)
            else:
                self._stream([view], on_progress, defer)

    def from_file(self, local_path: str, meter: _Progress | None, defer: Defer) -> None:
        with io.FileIO(local_path) as source:  # finalizers at exit have no `open`
            status = os.fstat(source.fileno())
            with _metered(meter, status.st_size) as on_progress:
                # A pipe cannot be read twice, and files under /proc claim to be empty.
                if defer is not None or not stat.S_ISREG(status.st_mode) or not status.st_size:
                    self._stream(iter(partial(source.read, MiB), b""), on_progress, defer)
                    return
                payload = file_payload(source, status.st_size, local_path)
                if payload.size <= CHUNK_UNIT:  # or it would be read twice
                    payload = Payload.of(payload.read(0, payload.size))
                self._store(payload, on_progress)

    def _upload(self) -> Upload:
        forget_appends(self.session, self.destination.path)
        # The XML API's multipart upload takes no preconditions.
        if self.is_parallel and self.destination.if_generation_match is None:
            return ParallelUpload(self.session, self.api, self.destination)
        return Upload(self.session, self.destination)

    def _refuse_existing(self) -> None:
        # An early answer only. The upload's precondition decides, also for those who may not ask.
        path = self.destination.path
        with contextlib.suppress(FileNotFoundError, PermissionError):
            self.api.stat(path)
            raise StatusError(Code.ALREADY_EXISTS, f"{path!r}: the object already exists")

    def _store(self, payload: Payload, on_progress: Progress) -> None:
        upload = self._upload()
        try:
            # Twice guarded, so that no interrupt leaves this thread with a cancelled owner.
            with (
                owned_by(current_owner()),
                on_interrupt(upload.cancel),
                changing(self.destination.path),
                upload.waiting(),
            ):
                upload.finish(payload, on_progress)
        except BaseException:
            upload.cancel()
            raise

    def _stream(self, pieces: Iterable[Piece], on_progress: Progress, defer: Defer) -> None:
        mode = "xb" if self.destination.if_generation_match == 0 else "wb"
        writer = self.open(mode, autocommit=defer is None)
        try:
            with on_interrupt(writer.upload.cancel):
                for piece in pieces:
                    writer.write(piece)
                    if on_progress is not None:
                        on_progress(writer.tell())
                writer.close()
        except BaseException:
            writer.discard()
            raise
        if defer is not None:
            defer(writer)


@contextlib.contextmanager
def _metered(meter: _Progress | None, size: int) -> Iterator[Progress]:
    if meter is None:
        yield None
        return
    meter.set_size(size)
    yield meter.absolute_update
    if size:
        meter.absolute_update(size)


def guess_content_type(name: str) -> str | None:
    if sys.is_finalizing():  # too late to read the system's tables, or to import
        return mimetypes.types_map.get(os.path.splitext(name)[1].lower())
    return mimetypes.guess_type(name)[0]


def change_metadata(session: Session, path: str, changes: Resource) -> dict[str, str]:
    """Change an object's metadata, and return the custom metadata that it now has."""
    forget_appends(session, path)
    with changing(path, keeps_content=True), about(repr(path)):
        metadata = patch(session, path, changes).get("metadata", {})
    return {key: value for key, value in metadata.items() if key != APPEND_IDS}


def merge(
    session: Session, api: Api, path: str, parts: Sequence[tuple[str, str | None]], acl: str | None
) -> None:
    if not 0 < len(parts) <= _MOST_PARTS:
        raise invalid(f"{path!r}: merge takes 1 to {_MOST_PARTS} objects, not {len(parts)}")
    if any(part.partition("/")[0] != path.partition("/")[0] for part, _ in parts):
        raise invalid(f"{path!r}: the parts must be in the same bucket")
    # Pinned, or a retry after a lost reply would merge its own result if that is a part.
    pinned = [(part, generation or api.stat(part).generation) for part, generation in parts]
    with changing(path), about(repr(path)):
        compose(session, path, pinned, {}, destinationPredefinedAcl=acl)
