"""Uploads in one stream: checked by crc32c, resumed after faults, visible only when finished."""

from __future__ import annotations

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from gcsblockfs._base.counters import WRITE, Waiting
from gcsblockfs._base.forking import nonce
from gcsblockfs._base.owners import Token, cancelled, owned_by
from gcsblockfs._base.ranges import split
from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._base.status import Code
from gcsblockfs._base.waiting import Latch
from gcsblockfs._base.workers import spawn
from gcsblockfs._gcs.edits import patch
from gcsblockfs._gcs.resources import (
    Resource,
    encode_crc32c,
    object_route,
    split_object_path,
)
from gcsblockfs._gcs.session import Reply, Session
from gcsblockfs._gcs.upload.payload import Payload, Piece
from gcsblockfs._http.faults import Backoff, Fault, TransientFault, about
from gcsblockfs._http.wire import RequestContent

# Every chunk but the last is a multiple of this.
CHUNK_UNIT = 256 * KiB
DEFAULT_CONTENT_TYPE = "application/octet-stream"
_LARGEST_SINGLE_REQUEST = 8 * MiB
# Each request's bytes are read twice, for the checksum and to be sent; this many stay in the
# page cache in between.
_LARGEST_CHUNK = 256 * MiB
_RESTARTS = 3
# An exception is on its way to the caller, and a dead network must not hold it up.
_LONGEST_WAIT_FOR_CANCELLING = 1.5
_KEPT = re.compile(r"bytes=0-(\d+)")

# Is told how many bytes have left so far.
Progress = Callable[[int], None] | None


@dataclass(frozen=True)
class Destination:
    path: str
    # The fields that describe the object. They may change until the upload finishes.
    resource: Resource = field(default_factory=dict)
    # 0 means that the object must not exist.
    if_generation_match: int | None = None
    acl: str | None = None
    kms_key_name: str | None = None
    if_metageneration_match: str | None = None


class Upload:
    """An object on its way: leading bytes through `prepare` or `send_most`, then `finish`.

    `cancel` may come from any thread at any time.
    """

    # Up to this size, `finish` alone is quickest.
    small_size = _LARGEST_SINGLE_REQUEST
    # How many prepared sends may run at once.
    width = 1

    def __init__(self, session: Session, destination: Destination) -> None:
        self._session = session
        self.destination = destination
        self.subject = repr(destination.path)  # of its errors
        self._uri: str | None = None  # works without credentials: never shown
        self.is_cancelled = False
        self._described: Resource = {}  # what the server was told
        self.size = 0
        self.crc32c = 0
        self.stored: Resource = {}  # the server's account of the finished object

    @property
    def part_size(self) -> int:
        """The size that `prepare` needs next, or 0 if any multiple of `CHUNK_UNIT` will do."""
        return 0

    def waiting(self) -> Waiting:
        """Count a `with` block as the caller's wait for this upload."""
        return Waiting(self._session.counters, WRITE, self.destination.path)

    def base_size(self) -> int:
        """The size of what the uploaded bytes will follow."""
        return 0

    def inherited(self) -> Resource:
        """The fields that the object will have unless its destination gives others."""
        return {}

    def create_only(self) -> bool:
        """Store the object only if there is none, and return whether that may be so."""
        path = self.destination.path
        if self.destination.if_generation_match is None:  # too late for an upload that has begun
            self.destination = replace(self.destination, if_generation_match=0)
        with about(self.subject):
            url = self._session.url(object_route(path))
            return self._session.call("GET", url, {}, accept=(403, 404)).status != 200

    def begin(self) -> None:
        """Open the upload on the server. Comes before `prepare`."""
        with self._explained():
            self._start()

    def prepare(self, payload: Payload) -> Callable[[], object]:
        """Give `payload` the next place in the object. Returns the function that sends it."""
        return partial(self.send_most, payload)

    def send_most(self, payload: Payload) -> int:
        """Send what can go of the object's last bytes without storing it, and return how many."""
        if count := payload.size - payload.size % CHUNK_UNIT:
            with self._explained():
                self._send_chunks(payload.part(0, count), False, None)
        return count

    def finish(self, payload: Payload, on_progress: Progress = None) -> None:
        """Send the last bytes and store the object."""
        # After a lost reply, only a resumable upload can tell its own object from a rival's.
        is_plain = self._uri is None and self.destination.if_generation_match is None
        with self._explained():
            if is_plain and payload.size <= _LARGEST_SINGLE_REQUEST:
                self.store_at_once(payload)
            else:
                self._accept(self._send_chunks(payload, True, on_progress))
                self._describe_again()

    def cancel(self) -> None:
        """Abort the upload if possible.

        An unfinished one is invisible, and expires within a week.
        """
        self.is_cancelled = True
        uri, self._uri = self._uri, None
        if uri is None:
            return
        is_done = Latch()

        def delete() -> None:
            with contextlib.suppress(Fault):
                headers = {"Content-Length": "0"}
                self._session.exchange("DELETE", uri, headers, None, signed=False, accept=(499,))
            is_done.open()

        spawn(delete)
        is_done.wait_for(_LONGEST_WAIT_FOR_CANCELLING)

    def store_at_once(self, payload: Payload) -> None:
        """Store a small object with one request. Raises a `Fault`."""
        self.size, self.crc32c = payload.size, payload.crc32c()
        resource = {**self._resource(), "crc32c": encode_crc32c(self.crc32c)}
        boundary = nonce() + nonce()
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
            if payload.size <= CHUNK_UNIT:
                return b"".join((head, payload.read(0, payload.size), tail))
            return itertools.chain([head], payload.pieces(), [tail])

        self._accept(self._session.call("POST", self._url("multipart"), headers, body))

    def _explained(self) -> _Requests:
        """Requests in the block stop at `cancel`, and their errors name the object."""
        return _Requests(self)

    def _explain(self, fault: Fault) -> Fault:
        required = self.destination.if_generation_match
        if (fault.status == 412 and required is not None and _is_race(fault)) or (
            fault.status == 409 and required == 0
        ):
            if not required:
                return Fault(Code.ALREADY_EXISTS, f"the object already exists ({fault})")
            cause = f"not stored, since another writer has replaced generation {required}"
            return Fault(fault.code, f"{cause}; read the object again ({fault})", 412)
        if is_damage(fault):
            return Fault(Code.DATA_LOSS, f"damaged on the way, not stored: {fault}")
        if fault.code is Code.NOT_FOUND and self._uri is not None:
            return Fault(Code.ABORTED, f"the upload has expired: {fault}")
        return fault

    def _url(self, upload_type: str) -> str:
        destination = self.destination
        return self._session.url(
            f"/upload/storage/v1/b/{destination.path.partition('/')[0]}/o",
            uploadType=upload_type,
            ifGenerationMatch=destination.if_generation_match,
            ifMetagenerationMatch=destination.if_metageneration_match,
            predefinedAcl=destination.acl,
            kmsKeyName=destination.kms_key_name,
        )

    def _description(self) -> Resource:
        """A copy of the destination's fields as they are now."""
        fields = {"contentType": DEFAULT_CONTENT_TYPE, **self.destination.resource}
        if metadata := fields.pop("metadata", None):
            fields["metadata"] = dict(metadata)
        return fields

    def _resource(self) -> Resource:
        self._described = self._description()
        return {**self._described, "name": split_object_path(self.destination.path)[1]}

    def _accept(self, reply: Reply) -> None:
        self._uri = None
        self.stored, sent = reply.json(), encode_crc32c(self.crc32c)
        if self.stored.get("crc32c", sent) != sent:
            raise Fault(Code.DATA_LOSS, "the stored object's crc32c is not that of the data")

    def _describe_again(self) -> None:
        """GCS takes an object's fields when its upload begins, so later changes need a request."""
        changes = _changes(self._described, self._description())
        if changes:
            path, generation = self.destination.path, self.stored.get("generation")
            try:
                patch(self._session, path, changes, ifGenerationMatch=generation)
            except Fault as fault:
                cause = f"stored, but without the metadata set after its upload began: {fault}"
                raise Fault(fault.code, cause) from None

    def _start(self) -> None:
        started = self._session.call_with_json("POST", self._url("resumable"), self._resource())
        self._uri = started.headers.get("location")
        if self.is_cancelled:  # while the request was on its way
            self.cancel()
        elif not self._uri:
            raise Fault(Code.UNKNOWN, "the server started no upload")

    def _send_chunks(self, payload: Payload, is_last: bool, on_progress: Progress) -> Reply:
        # Where the server loses an upload, it can start again only if all its bytes are at hand.
        restarts = 0 if self.size else _RESTARTS
        *leading, last = split(0, payload.size, _LARGEST_CHUNK) or [(0, 0)]
        while True:
            if self._uri is None:
                self._start()
            try:
                for span in leading:
                    self._send_chunk(payload.part(*span), False, on_progress)
                return self._send_chunk(payload.part(*last), is_last, on_progress)
            except Fault as fault:
                if fault.status != 410 or not restarts:
                    raise
            restarts -= 1
            self._session.counters.note_retry("upload restarted")
            self._uri, self.size, self.crc32c = None, 0, 0

    def _send_chunk(self, payload: Payload, is_last: bool, on_progress: Progress) -> Reply:
        start = kept = self.size
        self.size, self.crc32c = start + payload.size, payload.crc32c(self.crc32c)
        backoff = Backoff(self._session.retry, self.destination.path)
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
                if not is_last:
                    raise Fault(Code.UNKNOWN, "the server ended the upload before its last bytes")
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

    def _put_from(self, payload: Payload, skip: int, is_last: bool, on_progress: Progress) -> Reply:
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

        def body() -> Iterator[Piece]:
            position = first
            for piece in payload.pieces(skip):
                yield piece
                position += len(piece)
                if on_progress is not None:
                    on_progress(position)

        return self._put(headers, body)

    def _put(self, headers: dict[str, str], body: Callable[[], Iterator[Piece]] | None) -> Reply:
        if (uri := self._uri) is None:
            raise cancelled()
        return self._session.exchange("PUT", uri, headers, body, signed=False, accept=(308,))


class _Requests(owned_by):
    # No generator: one that an interrupt leaves suspended would end later, on any thread.

    def __init__(self, upload: Upload) -> None:
        super().__init__(Token(lambda: upload.is_cancelled))
        self._upload = upload

    def __exit__(self, *exception: object) -> None:
        super().__exit__()
        if isinstance(fault := exception[1], Fault):
            with about(self._upload.subject):
                raise self._upload._explain(fault) from None


def is_damage(fault: Fault) -> bool:
    """Whether the server refused data for its checksum."""
    return fault.status == 400 and bool(re.search("crc32c|crcmis|baddigest", str(fault), re.I))


def _is_race(fault: Fault) -> bool:
    """A 412 also answers a request that breaks a policy of the organisation."""
    return "constraint" not in str(fault).lower()


def _changes(old: Mapping[str, Any], new: Mapping[str, Any]) -> Resource:
    changes = {key: new.get(key) for key in {*old, *new} if old.get(key) != new.get(key)}
    if "metadata" in changes:
        changes["metadata"] = {**dict.fromkeys(old.get("metadata", ())), **new.get("metadata", {})}
    return changes
