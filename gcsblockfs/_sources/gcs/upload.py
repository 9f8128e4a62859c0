"""Uploads: checked by crc32c, resumed after faults, and visible only when finished."""

from __future__ import annotations

import contextlib
import itertools
import json
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import google_crc32c

from gcsblockfs._base.ranges import split
from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._sources.gcs.faults import Backoff, Fault, TransientFault, about
from gcsblockfs._sources.gcs.resources import Resource, encode_crc32c, split_object_path
from gcsblockfs._sources.gcs.session import Reply, Session
from gcsblockfs._sources.gcs.wire import RequestContent

# Every chunk but the last is a multiple of this.
CHUNK_UNIT = 256 * KiB
_LARGEST_SINGLE_REQUEST = 8 * MiB
_random = random.Random()  # seeded by the system once, not on every upload
_KEPT = re.compile(r"bytes=0-(\d+)")


class Payload(NamedTuple):
    """Bytes that can be read again after a fault, without being held in memory."""

    size: int
    read: Callable[[int, int], bytes | memoryview]

    @classmethod
    def of(cls, data: bytes | bytearray | memoryview) -> Payload:
        view = memoryview(data)
        return cls(len(view), lambda start, end: view[start:end])

    def part(self, start: int, end: int) -> Payload:
        return Payload(end - start, lambda first, stop: self.read(start + first, start + stop))

    def pieces(self, start: int = 0) -> Iterator[bytes | memoryview]:
        # Small pieces, because a socket's timeout covers the whole of each send.
        return (self.read(*span) for span in split(start, self.size, CHUNK_UNIT))


@dataclass(frozen=True)
class Destination:
    path: str
    resource: Resource = field(default_factory=dict)
    # 0 means that the object must not exist.
    if_generation_match: int | None = None
    acl: str | None = None
    kms_key_name: str | None = None


def extend_crc32c(value: int, payload: Payload) -> int:
    for piece in payload.pieces():
        value = google_crc32c.extend(value, bytes(piece))  # older releases take only bytes
    return value


class Upload:
    """Any number of `send` calls, then `finish` or `cancel`."""

    def __init__(self, session: Session, destination: Destination) -> None:
        self._bucket, self._name = split_object_path(destination.path)
        self._session = session
        self._destination = destination
        self._uri: str | None = None  # works without credentials: never shown
        # The size of what the uploaded bytes will follow.
        self.base_size = 0
        self.size = 0
        self.crc32c = 0
        self.generation: str | None = None  # of the stored object

    def send(self, payload: Payload, on_progress: Callable[[int], None] | None = None) -> None:
        """Send a multiple of `CHUNK_UNIT` bytes."""
        with self._explained():
            self._send_chunk(payload, False, on_progress)

    def finish(self, payload: Payload, on_progress: Callable[[int], None] | None = None) -> None:
        """Send the last bytes and store the object."""
        # After a lost reply, only a resumable upload can tell its own object from a rival's.
        is_plain = self._uri is None and self._destination.if_generation_match is None
        with self._explained():
            if is_plain and payload.size <= _LARGEST_SINGLE_REQUEST:
                reply = self._send_whole(payload)
            else:
                reply = self._send_chunk(payload, True, on_progress)
            self._uri = None
            stored, sent = reply.json(), encode_crc32c(self.crc32c)
            self.generation = stored.get("generation")
            if stored.get("crc32c", sent) != sent:
                raise Fault(Code.DATA_LOSS, "the stored object's crc32c is not that of the data")

    def cancel(self) -> None:
        """Best effort: an unfinished upload is invisible, and expires within a week."""
        if (uri := self._uri) is not None:
            self._uri = None
            with contextlib.suppress(Fault):
                headers = {"Content-Length": "0"}
                self._session.exchange("DELETE", uri, headers, None, signed=False, accept=(499,))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        with about(self._destination.path):
            try:
                yield
            except Fault as fault:
                is_exclusive = self._destination.if_generation_match == 0
                if fault.code is Code.FAILED_PRECONDITION and is_exclusive:
                    raise Fault(Code.ALREADY_EXISTS, "the object already exists") from None
                if fault.code is Code.INVALID_ARGUMENT and "crc32c" in str(fault).lower():
                    raise Fault(
                        Code.DATA_LOSS, f"damaged on the way, not stored: {fault}"
                    ) from None
                if fault.code is Code.NOT_FOUND and self._uri is not None:
                    raise Fault(Code.ABORTED, f"the upload has expired: {fault}") from None
                raise

    def _url(self, upload_type: str) -> str:
        destination = self._destination
        return self._session.url(
            f"/upload/storage/v1/b/{self._bucket}/o",
            uploadType=upload_type,
            ifGenerationMatch=destination.if_generation_match,
            predefinedAcl=destination.acl,
            kmsKeyName=destination.kms_key_name,
        )

    def _resource(self) -> Resource:
        default = {"contentType": "application/octet-stream"}
        return {**default, **self._destination.resource, "name": self._name}

    def _send_whole(self, payload: Payload) -> Reply:
        self.size, self.crc32c = payload.size, extend_crc32c(0, payload)
        resource = {**self._resource(), "crc32c": encode_crc32c(self.crc32c)}
        boundary = f"{_random.getrandbits(128):032x}"
        head = (
            f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n"
            f"{json.dumps(resource)}\r\n"
            f"--{boundary}\r\nContent-Type: {resource['contentType']}\r\n\r\n"
        ).encode()
        tail = f"\r\n--{boundary}--".encode()
        headers = {
            "Content-Type": f'multipart/related; boundary="{boundary}"',
            "Content-Length": str(len(head) + payload.size + len(tail)),
        }

        def body() -> RequestContent:
            pieces = itertools.chain([head], payload.pieces(), [tail])
            return b"".join(pieces) if payload.size <= CHUNK_UNIT else pieces

        return self._session.call("POST", self._url("multipart"), headers, body)

    def _send_chunk(
        self, payload: Payload, is_last: bool, on_progress: Callable[[int], None] | None
    ) -> Reply:
        if self._uri is None:
            started = self._session.call_with_json("POST", self._url("resumable"), self._resource())
            self._uri = started.headers.get("location")
            if not self._uri:
                raise Fault(Code.UNKNOWN, "the server started no upload")
        start = kept = self.size
        self.size, self.crc32c = start + payload.size, extend_crc32c(self.crc32c, payload)
        backoff = Backoff(self._session.retry, self._destination.path)
        is_in_doubt = False
        while True:
            try:
                if is_in_doubt:
                    reply = self._put({"Content-Range": "bytes */*", "Content-Length": "0"}, None)
                else:
                    reply = self._put_from(payload, kept - start, is_last, on_progress)
            except TransientFault as fault:
                backoff.wait(fault)
                is_in_doubt = True
                continue
            if reply.status != 308:
                return reply
            match = _KEPT.fullmatch(reply.headers.get("range", ""))
            previous, kept = kept, int(match[1]) + 1 if match else 0
            if not start <= kept <= self.size:
                raise Fault(Code.ABORTED, f"the server kept {kept} of {self.size} bytes")
            if kept == self.size and not is_last:
                return reply
            if kept > previous:
                backoff.made_progress()
            elif not is_in_doubt:
                backoff.wait(TransientFault("the server kept nothing of the chunk"))
            is_in_doubt = False

    def _put_from(
        self, payload: Payload, skip: int, is_last: bool, on_progress: Callable[[int], None] | None
    ) -> Reply:
        if not is_last:
            skip -= skip % CHUNK_UNIT  # the server ignores what it already has
        first = self.size - payload.size + skip
        span = f"{first}-{self.size - 1}" if first < self.size else "*"
        headers = {
            "Content-Range": f"bytes {span}/{self.size if is_last else '*'}",
            "Content-Length": str(self.size - first),
        }
        if is_last:
            headers["X-Goog-Hash"] = f"crc32c={encode_crc32c(self.crc32c)}"

        def body() -> Iterator[bytes | memoryview]:
            position = first
            for piece in payload.pieces(skip):
                yield piece
                position += len(piece)
                if on_progress is not None:
                    on_progress(position)

        return self._put(headers, body)

    def _put(
        self, headers: dict[str, str], body: Callable[[], Iterator[bytes | memoryview]] | None
    ) -> Reply:
        if self._uri is None:
            raise StatusError(Code.CANCELLED, f"{self._destination.path}: the upload was cancelled")
        return self._session.exchange("PUT", self._uri, headers, body, signed=False, accept=(308,))
