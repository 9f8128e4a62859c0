"""Stored objects as immutable values, and their form in the JSON API."""

import base64
import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import google_crc32c

from gcsblockfs.testing._clock import http_date
from gcsblockfs.testing._messages import ApiError

_MAX_NAME_BYTES = 1024
_MAX_CUSTOM_METADATA_BYTES = 8 * 1024
_HEADER_BY_FIELD = {
    "contentType": "Content-Type",
    "contentEncoding": "Content-Encoding",
    "contentDisposition": "Content-Disposition",
    "contentLanguage": "Content-Language",
    "cacheControl": "Cache-Control",
    "storageClass": "x-goog-storage-class",
}
WRITABLE_FIELDS = frozenset({*_HEADER_BY_FIELD, "metadata", "customTime", "kmsKeyName"})
_DEFAULT_FIELDS = {"contentType": "application/octet-stream", "storageClass": "STANDARD"}


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True)
class Content:
    """Data with its hashes, shared by every copy of an object."""

    data: bytes
    hashes: dict[str, str]  # by field name: crc32c, and md5Hash where GCS would have one

    @classmethod
    def of(cls, data: bytes, *, with_md5: bool = True) -> "Content":
        hashes = {"crc32c": to_base64(google_crc32c.value(data).to_bytes(4, "big"))}
        if with_md5:
            hashes["md5Hash"] = to_base64(hashlib.md5(data, usedforsecurity=False).digest())
        return cls(data, hashes)


@dataclass(frozen=True, eq=False)
class StoredObject:
    """One generation of an object. Any change replaces it, so its cached forms stay true."""

    bucket: str
    name: str
    generation: int
    content: Content
    fields: dict[str, Any]
    created: float
    updated: float
    metageneration: int = 1

    @cached_property
    def resource(self) -> dict[str, Any]:
        return {
            "kind": "storage#object",
            "id": f"{self.bucket}/{self.name}/{self.generation}",
            "name": self.name,
            "bucket": self.bucket,
            "generation": str(self.generation),
            "metageneration": str(self.metageneration),
            "size": str(len(self.content.data)),
            "etag": to_base64(f"{self.generation}.{self.metageneration}".encode()),
            "timeCreated": timestamp(self.created),
            "updated": timestamp(self.updated),
            **self.content.hashes,
            **_DEFAULT_FIELDS,
            **self.fields,
        }

    @cached_property
    def encoded_resource(self) -> bytes:
        return json.dumps(self.resource).encode()

    @cached_property
    def media_headers(self) -> dict[str, str]:
        resource = self.resource
        hashes = f"crc32c={resource['crc32c']}"
        if "md5Hash" in resource:
            hashes += f",md5={resource['md5Hash']}"
        return {
            **{
                header: resource[key] for key, header in _HEADER_BY_FIELD.items() if key in resource
            },
            "ETag": resource["etag"],
            "Last-Modified": http_date(self.updated),
            "x-goog-generation": resource["generation"],
            "x-goog-metageneration": resource["metageneration"],
            "x-goog-stored-content-length": resource["size"],
            "x-goog-stored-content-encoding": resource.get("contentEncoding", "identity"),
            "x-goog-hash": hashes,
        }


def writable_fields(resource: dict[str, Any]) -> dict[str, Any]:
    """Pick out and check the fields of a client's resource that it is allowed to set."""
    fields = {key: value for key, value in resource.items() if key in WRITABLE_FIELDS and value}
    for key, value in fields.items():
        if key == "metadata":
            valid = isinstance(value, dict) and _size_of(value) <= _MAX_CUSTOM_METADATA_BYTES
        else:
            valid = isinstance(value, str) and value.isprintable()
        if not valid:
            raise ApiError(400, f"Invalid value for {key}.")
    return fields


def _size_of(metadata: dict[str, Any]) -> int:
    return sum(len(f"{key}{value}".encode(errors="replace")) for key, value in metadata.items())


def check_object_name(name: str) -> None:
    try:
        byte_count = len(name.encode())
    except UnicodeEncodeError:
        byte_count = 0
    if (
        not 1 <= byte_count <= _MAX_NAME_BYTES
        or name in (".", "..")
        or "\r" in name
        or "\n" in name
        or name.startswith(".well-known/acme-challenge/")
    ):
        raise ApiError(400, f"The specified object name is not valid: {name!r}")
