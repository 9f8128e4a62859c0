"""Uploads in parts, side by side, by the XML API's multipart upload."""

from __future__ import annotations

import contextlib
import html
import logging
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from gcsblockfs._base.owners import NOBODY, owned_by
from gcsblockfs._base.ranges import clamp, round_up, split
from gcsblockfs._base.settings import MiB
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._base.workers import run_all
from gcsblockfs._gcs.api import Api
from gcsblockfs._gcs.edits import JOINING_SECONDS
from gcsblockfs._gcs.resources import crc32c_in, encode_crc32c, xml_route
from gcsblockfs._gcs.session import Reply, Session, error_message
from gcsblockfs._gcs.upload.payload import Payload
from gcsblockfs._gcs.upload.resumable import Destination, Progress, Upload, is_damage
from gcsblockfs._http.faults import Fault, TransientFault, http_fault
from gcsblockfs._sources.crc32c import join_crc32c

logger = logging.getLogger("gcsblockfs")

_PARTS_AT_ONCE = 8
# GCS takes 10,000 parts, each but the last of at least 5 MiB.
_MOST_PARTS = 10_000
_SMALLEST_PART = 8 * MiB
_LARGEST_USEFUL_PART = 32 * MiB
# A writer's size is not known ahead. Doubling this often lets its parts reach GCS's largest object.
_PARTS_PER_DOUBLING = 1000
_SENDS_OF_A_DAMAGED_PART = 3
_ABORT_SECONDS = 5.0

_HEADER_BY_FIELD = {
    "cacheControl": "Cache-Control",
    "contentDisposition": "Content-Disposition",
    "contentEncoding": "Content-Encoding",
    "contentLanguage": "Content-Language",
    "contentType": "Content-Type",
    "customTime": "x-goog-custom-time",
}
# What comes through a header unchanged.
_PLAIN_KEY = re.compile(r"[a-z0-9_.-]+")
_PLAIN_VALUE = re.compile(r"[!-~]([ -~]*[!-~])?")
_UPLOAD_ID = re.compile(rb"<UploadId>([^<]+)</UploadId>")


@dataclass
class _UploadedPart:
    number: int
    size: int
    crc32c: int = 0
    etag: str = ""


class ParallelUpload(Upload):
    """An upload in parts, side by side. A small object, or one that cannot be so, goes as usual."""

    # Parts take one round trip more than a stream, which is about what they save at this size.
    small_size = 16 * MiB

    def __init__(self, session: Session, api: Api, destination: Destination) -> None:
        super().__init__(session, destination)
        self._api = api
        self._is_one_stream = False
        self._upload_id: str | None = None
        self._is_open = False  # on the server, where its parts are billed
        self._parts: list[_UploadedPart] = []
        # Held to open or abort it, so that `cancel` returns only once no other thread is at that.
        self._lock = threading.RLock()

    @property
    def part_size(self) -> int:
        if self._is_one_stream:
            return 0
        return _SMALLEST_PART << len(self._parts) // _PARTS_PER_DOUBLING

    def begin(self) -> None:
        if not self._uses_parts(is_large=True):
            super().begin()

    def prepare(self, payload: Payload) -> Callable[[], object]:
        if self._is_one_stream:
            return super().prepare(payload)
        self._parts.append(part := _UploadedPart(len(self._parts) + 1, payload.size))
        return partial(self._send_part, part, payload)

    def send_most(self, payload: Payload) -> int:
        if not self._uses_parts(payload.size > self.small_size):
            return super().send_most(payload)
        self._send_parts(payload, None)
        return payload.size

    def finish(self, payload: Payload, on_progress: Progress = None) -> None:
        if not self._uses_parts(payload.size > self.small_size):
            super().finish(payload, on_progress)
            return
        self._send_parts(payload, on_progress)
        for part in self._parts:
            self.size += part.size
            self.crc32c = join_crc32c(self.crc32c, part.crc32c, part.size)
        with self._explained():
            self._complete()
            self._describe_again()

    def cancel(self) -> None:
        super().cancel()
        is_held = self._lock.acquire(timeout=_ABORT_SECONDS)
        try:
            self._abort()
        finally:
            if is_held:
                self._lock.release()

    def _abort(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        session, path = self._session, self.destination.path
        retry = replace(session.retry, deadline=min(session.retry.deadline, _ABORT_SECONDS))
        try:
            url = self._xml_url(uploadId=self._upload_id)
            with owned_by(NOBODY):
                retry.call(path, lambda: session.exchange("DELETE", url, {}, None, accept=(404,)))
        except Fault as fault:
            logger.warning("%s: could not remove the parts of a failed upload: %s", path, fault)

    def _explain(self, fault: Fault) -> Fault:
        if fault.status == 404 and self._upload_id is not None:
            return Fault(Code.ABORTED, f"the upload has expired: {fault}")
        return super()._explain(fault)

    def _uses_parts(self, is_large: bool) -> bool:
        """The first call decides."""
        if self._upload_id is None and not self._is_one_stream:
            with self._explained(), self._lock:
                self._is_one_stream = not (is_large and self._initiate())
        return not self._is_one_stream

    def _xml_url(self, **query: object) -> str:
        return self._session.url(xml_route(self.destination.path), **query)

    def _headers(self) -> dict[str, str] | None:
        """The object's fields as the XML API takes them, or None if it would change any."""
        self._described = self._description()
        metadata = self._described.get("metadata", {})
        headers = {f"x-goog-meta-{key}": value for key, value in metadata.items()}
        if not all(map(_PLAIN_KEY.fullmatch, headers)):
            return None
        for field, header in _HEADER_BY_FIELD.items():
            if self._described.get(field) is not None:
                headers[header] = self._described[field]
        if acl := self.destination.acl:
            headers["x-goog-acl"] = re.sub("(?=[A-Z])", "-", acl).lower()
        if key_name := self.destination.kms_key_name:
            headers["x-goog-encryption-kms-key-name"] = key_name
        is_plain = (isinstance(v, str) and _PLAIN_VALUE.fullmatch(v) for v in headers.values())
        return headers if all(is_plain) else None

    def _initiate(self) -> bool:
        if (headers := self._headers()) is None:
            return False
        url, _, query = self._xml_url().partition("?")
        try:
            reply = self._session.call("POST", f"{url}?uploads&{query}".rstrip("&"), headers)
        except Fault as fault:
            if fault.code in (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED) and fault.status is None:
                raise
            # If the refusal is not about parts, the stream meets it too and reports it.
            logger.debug("%s: using one stream: %s", self.destination.path, fault)
            return False
        if (match := _UPLOAD_ID.search(reply.data)) is None:
            return False
        self._upload_id, self._is_open = html.unescape(match[1].decode("latin-1")), True
        self.width = _PARTS_AT_ONCE
        if self.is_cancelled:  # while the request was on its way
            self.cancel()
        return True

    def _send_parts(self, payload: Payload, on_progress: Progress) -> None:
        """Send the object's last bytes."""
        even = clamp(-(-payload.size // _PARTS_AT_ONCE), _SMALLEST_PART, _LARGEST_USEFUL_PART)
        least = payload.size // max(1, _MOST_PARTS - len(self._parts)) + 1
        spans = split(0, payload.size, round_up(max(even, least), MiB))
        sends = [(self.prepare(payload.part(start, end)), end - start) for start, end in spans]
        lock, sent = threading.Lock(), 0

        def run(entry: tuple[Callable[[], object], int]) -> None:
            nonlocal sent
            send, size = entry
            send()
            if on_progress is not None:
                with lock:
                    sent += size
                    on_progress(sent)

        run_all(run, sends, _PARTS_AT_ONCE)

    def _send_part(self, part: _UploadedPart, payload: Payload) -> None:
        part.crc32c = payload.crc32c()
        headers = {
            "Content-Length": str(payload.size),
            "X-Goog-Hash": f"crc32c={encode_crc32c(part.crc32c)}",
        }

        with self._explained():
            url = self._xml_url(partNumber=part.number, uploadId=self._upload_id)
            for _ in range(_SENDS_OF_A_DAMAGED_PART):
                try:
                    reply = self._session.call("PUT", url, headers, payload.pieces)
                except Fault as fault:
                    if not is_damage(fault):
                        raise
                else:
                    if crc32c_in(reply.headers) in (None, part.crc32c):
                        part.etag = reply.headers.get("etag", "")
                        return
                self._session.counters.note_retry("upload restarted")
            raise Fault(Code.DATA_LOSS, f"part {part.number} is damaged on every try; not stored")

    def _complete(self) -> None:
        entries = "".join(
            f"<Part><PartNumber>{part.number}</PartNumber>"
            f"<ETag>{html.escape(part.etag, quote=False)}</ETag></Part>"
            for part in self._parts
        )
        body = f"<CompleteMultipartUpload>{entries}</CompleteMultipartUpload>".encode()
        url, headers = self._xml_url(uploadId=self._upload_id), {"Content-Type": "application/xml"}

        def attempt() -> Reply:
            reply = self._session.exchange("POST", url, headers, body, patience=JOINING_SECONDS)
            if b"<Error>" in reply.data:  # the status may be sent before the outcome is known
                raise TransientFault(str(http_fault(reply.status, error_message(reply.data))))
            return reply

        try:
            reply = self._session.retry.call(self.destination.path, attempt)
        except Fault as fault:
            # An upload that was completed is gone, as is one that has expired.
            if fault.status != 404 or not fault.follows_retry:
                raise
            if not self._find_stored():
                cause = "a reply was lost; the object may have been stored, and then replaced"
                raise Fault(Code.ABORTED, cause) from None
            self._is_open = False
            return
        self._is_open = False
        if crc32c_in(reply.headers) not in (None, self.crc32c):
            raise Fault(Code.DATA_LOSS, "the stored object's crc32c is not that of the data")
        if generation := reply.headers.get("x-goog-generation"):
            self.stored = {"generation": generation}
        else:
            self._find_stored()

    def _find_stored(self) -> bool:
        with contextlib.suppress(StatusError):
            live = self._api.stat(self.destination.path)
            if (live.size, live.crc32c) == (self.size, self.crc32c):
                self.stored = {"generation": live.generation}
        return bool(self.stored)
