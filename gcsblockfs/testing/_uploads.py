"""Media, multipart and resumable uploads.

Each resumable upload has a lock of its own, taken before `Uploads._lock` and the store's.
"""

import re
import secrets
import threading
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from gcsblockfs.testing._encryption import encryption_fields
from gcsblockfs.testing._faults import Fault
from gcsblockfs.testing._messages import ApiError, Reply, json_reply
from gcsblockfs.testing._resources import (
    Content,
    ContentBuilder,
    check_object_name,
    writable_fields,
)
from gcsblockfs.testing._routes import Call
from gcsblockfs.testing._store import Store

_CHUNK_QUANTUM = 256 * 1024
# "0--1" is how gcsfs spells the range of an empty file.
_CONTENT_RANGE = re.compile(r"bytes (?:\*|([0-9]{1,19})-(-1|[0-9]{1,19}))/(\*|[0-9]{1,19})")
_HASH_FIELD_BY_LABEL = {"crc32c": "crc32c", "md5": "md5Hash"}


@dataclass
class _ResumableUpload:
    start: Call
    kept: ContentBuilder
    lock: threading.Lock = field(default_factory=threading.Lock)
    outcome: Reply | None = None  # the answer to every request after the last chunk


class Uploads:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()  # guards _uploads
        self._uploads: dict[str, _ResumableUpload] = {}

    @property
    def open_count(self) -> int:
        with self._lock:
            return sum(upload.outcome is None for upload in self._uploads.values())

    def upload(self, call: Call) -> Reply:
        content = Content.of(bytes(call.data), with_md5=self._store.with_md5)
        return self._commit(call, content, call)

    def start(self, call: Call, scheme: str) -> Reply:
        check_object_name(call.name)
        _fields_of(call)
        self._store.bucket(call.bucket)
        upload_id = secrets.token_hex(16)
        kept = ContentBuilder(with_md5=self._store.with_md5)
        with self._lock:
            self._uploads[upload_id] = _ResumableUpload(call, kept)
        location = (
            f"{scheme}://{call.request.headers.get('host', '')}{call.request.path}"
            f"?uploadType=resumable&name={quote(call.name, safe='')}&upload_id={upload_id}"
        )
        return Reply(200, {"Location": location, "X-GUploader-UploadID": upload_id})

    def add_chunk(self, call: Call, fault: Fault) -> Reply:
        upload = self._find(call)
        with upload.lock:
            if upload.outcome:
                return upload.outcome
            if fault.kind == "lose_upload":
                upload.outcome = ApiError(fault.params.get("status", 410)).reply()
                upload.kept.discard()
                return upload.outcome
            data = call.data
            offset, total = _parse_content_range(call, upload.kept.size)
            _check_chunk(offset, len(data), total, upload.kept.size)
            if fault.kind == "partial_chunk":
                keep = fault.params.get("keep")
                if keep is None:
                    keep = len(data) // 2 // _CHUNK_QUANTUM * _CHUNK_QUANTUM
                data, total = data[:keep], None
            # Bytes resent at offsets already kept are ignored, even if they differ.
            if fresh := data[upload.kept.size - offset :]:
                upload.kept.add(bytes(fresh))
            if upload.kept.size != total:
                return Reply(
                    308, {"Range": f"bytes=0-{upload.kept.size - 1}"} if upload.kept.size else {}
                )
            try:
                upload.outcome = self._commit(upload.start, upload.kept.finish(), call)
            except ApiError as error:
                upload.outcome = error.reply()
            upload.kept.discard()
            return upload.outcome

    def cancel(self, call: Call) -> Reply:
        upload = self._find(call)
        with upload.lock:
            if upload.outcome:
                return upload.outcome
            upload.outcome = ApiError(410, "The upload was cancelled.", "gone").reply()
            upload.kept.discard()
        return ApiError(499).reply()

    def _find(self, call: Call) -> _ResumableUpload:
        with self._lock:
            upload = self._uploads.get(call.request.query["upload_id"])
        if upload is None:
            raise ApiError(404, "No such upload.")
        return upload

    def _commit(self, first: Call, content: Content, last: Call) -> Reply:
        check_hashes(content, first.resource)
        check_hashes(content, parse_hash_header(last.request.headers.get("x-goog-hash", "")))
        fields = _fields_of(first)
        stored = self._store.write(first.bucket, first.name, content, fields, first.request.query)
        return json_reply(stored.encoded_resource)


def _fields_of(call: Call) -> dict[str, Any]:
    key_fields = encryption_fields(call.request.headers, call.resource.get("kmsKeyName"))
    return writable_fields(call.resource) | key_fields


def check_hashes(content: Content, claimed: dict[str, Any]) -> None:
    for key, actual in content.hashes.items():
        if claimed.get(key) not in (None, actual):
            label = "CRC32C" if key == "crc32c" else "MD5 hash"
            raise ApiError(
                400,
                f'Provided {label} "{claimed[key]}" doesn\'t match calculated {label} "{actual}".',
                xml_code="BadDigest",
            )


def parse_hash_header(header: str) -> dict[str, str]:
    pairs = (pair.strip().partition("=") for pair in header.split(","))
    return {_HASH_FIELD_BY_LABEL.get(label, label): value for label, _, value in pairs}


def _parse_content_range(call: Call, kept: int) -> tuple[int, int | None]:
    """Return the chunk's offset, and the object's size if the client has stated it."""
    header = call.request.headers.get("content-range")
    if header is None:
        return 0, len(call.data)
    match = _CONTENT_RANGE.fullmatch(header)
    if match is None:
        raise ApiError(400, f"Failed to parse Content-Range header: {header!r}")
    first, last, total = match.groups()
    offset, end = (int(first), int(last) + 1) if first else (kept, kept)
    if end - offset != len(call.data):
        raise ApiError(400, "Content-Range does not match the length of the body.")
    return offset, None if total == "*" else int(total)


def _check_chunk(offset: int, length: int, total: int | None, kept: int) -> None:
    end = offset + length
    if offset > kept:
        raise ApiError(400, f"The chunk starts at {offset}, but only {kept} bytes are uploaded.")
    if total is not None and max(end, kept) > total:
        raise ApiError(400, f"More bytes were uploaded than the stated total of {total}.")
    # After an uneven `partial_chunk`, the rest of that chunk is uneven but ends on a boundary.
    if end != total and length % _CHUNK_QUANTUM and end % _CHUNK_QUANTUM:
        raise ApiError(400, f"Every chunk but the last must be a multiple of {_CHUNK_QUANTUM}.")
