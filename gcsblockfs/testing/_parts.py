"""The XML API's multipart uploads, whose parts arrive side by side and stay invisible."""

import secrets
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from xml.etree import ElementTree

from gcsblockfs.testing._encryption import KEY_HASH_HEADER, encryption_fields
from gcsblockfs.testing._messages import ApiError, Reply, parse_count, xml_members, xml_reply
from gcsblockfs.testing._resources import (
    HEADER_BY_FIELD,
    Content,
    check_object_name,
    writable_fields,
)
from gcsblockfs.testing._routes import Call
from gcsblockfs.testing._store import Store
from gcsblockfs.testing._uploads import check_hashes, parse_hash_header

_NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
_MAX_PARTS = 10_000
_METADATA_PREFIX = "x-goog-meta-"


class _Part(NamedTuple):
    etag: str
    data: bytes


@dataclass
class _Upload:
    bucket: str
    name: str
    fields: dict[str, Any]
    key_hash: str | None
    parts: dict[int, _Part] = field(default_factory=dict)


class MultipartUploads:
    def __init__(self, store: Store) -> None:
        self.min_part_size = 5 * 1024 * 1024
        self._store = store
        self._lock = threading.Lock()  # guards _uploads and their parts
        self._uploads: dict[str, _Upload] = {}

    @property
    def open_count(self) -> int:
        return len(self._uploads)

    def open_parts(self) -> list[tuple[str, int, int]]:
        with self._lock:
            return sorted(
                (f"{upload.bucket}/{upload.name}", number, len(part.data))
                for upload in self._uploads.values()
                for number, part in upload.parts.items()
            )

    def start(self, call: Call) -> Reply:
        _refuse_preconditions(call)
        check_object_name(call.name)
        self._store.bucket(call.bucket)
        headers = call.request.headers
        upload = _Upload(call.bucket, call.name, _fields_of(headers), headers.get(KEY_HASH_HEADER))
        upload_id = secrets.token_hex(16)
        with self._lock:
            self._uploads[upload_id] = upload
        members = xml_members(Bucket=call.bucket, Key=call.name, UploadId=upload_id)
        return _result("InitiateMultipartUploadResult", members)

    def add_part(self, call: Call) -> Reply:
        headers = call.request.headers
        number = parse_count(call.request.query.get("partNumber"), "partNumber")
        if not 1 <= number <= _MAX_PARTS:
            raise ApiError(400, f"The part number must be from 1 to {_MAX_PARTS}.")
        content = Content.of(bytes(call.data), with_md5=self._store.with_md5)
        check_hashes(content, parse_hash_header(headers.get("x-goog-hash", "")))
        check_hashes(content, {"md5Hash": headers.get("content-md5")})
        part = _Part(f'"{content.hash_header.encode().hex()}"', content.data)
        with self._lock:
            upload = self._find_locked(call)
            if headers.get(KEY_HASH_HEADER) != upload.key_hash:
                raise ApiError(400, "A part needs the encryption key that its upload began with.")
            upload.parts[number] = part
        return Reply(200, {"ETag": part.etag, "x-goog-hash": content.hash_header})

    def complete(self, call: Call) -> Reply:
        _refuse_preconditions(call)
        listed = _parse_part_list(call.request.body)
        with self._lock:
            upload = self._find_locked(call)
            pieces = [_listed_data(upload, number, etag) for number, etag in listed]
            if any(len(piece) < self.min_part_size for piece in pieces[:-1]):
                message = f"Every part but the last must have at least {self.min_part_size} bytes."
                raise ApiError(400, message, xml_code="EntityTooSmall")
            del self._uploads[call.request.query["uploadId"]]
        content = Content.of(b"".join(pieces), with_md5=False)
        stored = self._store.write(call.bucket, call.name, content, upload.fields, {})
        members = xml_members(Bucket=call.bucket, Key=call.name, ETag=stored.resource["etag"])
        reply = _result("CompleteMultipartUploadResult", members)
        reply.headers["x-goog-hash"] = content.hash_header
        reply.headers["x-goog-generation"] = str(stored.generation)
        return reply

    def abort(self, call: Call) -> Reply:
        with self._lock:
            self._find_locked(call)
            del self._uploads[call.request.query["uploadId"]]
        return Reply(204)

    def _find_locked(self, call: Call) -> _Upload:
        upload = self._uploads.get(call.request.query["uploadId"])
        if upload is None or (upload.bucket, upload.name) != (call.bucket, call.name):
            raise ApiError(404, "The requested upload was not found.", xml_code="NoSuchUpload")
        return upload


def _result(tag: str, members: str) -> Reply:
    return xml_reply(f'<{tag} xmlns="{_NAMESPACE}">{members}</{tag}>')


def _refuse_preconditions(call: Call) -> None:
    if call.version_query():
        message = "Multipart uploads do not support preconditions."
        raise ApiError(400, message, xml_code="NotImplemented")


def _fields_of(headers: dict[str, str]) -> dict[str, Any]:
    resource: dict[str, Any] = {
        key: headers.get(header.lower()) for key, header in HEADER_BY_FIELD.items()
    }
    resource["customTime"] = headers.get("x-goog-custom-time")
    resource["metadata"] = {
        name.removeprefix(_METADATA_PREFIX): value
        for name, value in headers.items()
        if name.startswith(_METADATA_PREFIX)
    }
    key_fields = encryption_fields(headers, headers.get("x-goog-encryption-kms-key-name"))
    return writable_fields(resource) | key_fields


def _parse_part_list(body: memoryview) -> list[tuple[int, str]]:
    try:
        parts = ElementTree.fromstring(bytes(body)).findall("{*}Part")
    except ElementTree.ParseError:
        parts = []
    if not parts:
        raise ApiError(400, "The body is not a list of parts.", xml_code="MalformedXML")
    numbers = [parse_count(part.findtext("{*}PartNumber"), "PartNumber") for part in parts]
    if numbers != sorted(set(numbers)):
        raise ApiError(400, "The parts are not in ascending order.", xml_code="InvalidPartOrder")
    return [(n, part.findtext("{*}ETag", "")) for n, part in zip(numbers, parts, strict=True)]


def _listed_data(upload: _Upload, number: int, etag: str) -> bytes:
    part = upload.parts.get(number)
    if part is None or part.etag.strip('"') != etag.strip('"'):
        raise ApiError(
            400, f"Part {number} is missing or has another ETag.", xml_code="InvalidPart"
        )
    return part.data
