"""Stored objects as immutable values, and their form in the JSON API."""

import base64
import hashlib
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import google_crc32c

from gcsblockfs.testing._clock import http_date
from gcsblockfs.testing._fields import Selection, select
from gcsblockfs.testing._messages import ApiError

# Stands for the server's address in links, until a reply is sent.
ORIGIN = "http://local-gcs.invalid"
_MAX_NAME_BYTES = 1024
_MAX_CUSTOM_METADATA_BYTES = 8 * 1024
HEADER_BY_FIELD = {
    "contentType": "Content-Type",
    "contentEncoding": "Content-Encoding",
    "contentDisposition": "Content-Disposition",
    "contentLanguage": "Content-Language",
    "cacheControl": "Cache-Control",
    "storageClass": "x-goog-storage-class",
}
WRITABLE_FIELDS = frozenset({*HEADER_BY_FIELD, "metadata", "customTime"})
_encode = json.JSONEncoder(separators=(",", ":")).encode
_DEFAULT_FIELDS = {"contentType": "application/octet-stream", "storageClass": "STANDARD"}
_LINKS = ("kind", "id", "selfLink", "mediaLink", "*")
_PLAIN_FIELDS = {
    *("name", "bucket", "generation", "metageneration", "size", "etag", "crc32c", "md5Hash"),
    *("timeCreated", "updated", "timeStorageClassUpdated", *_DEFAULT_FIELDS),
}


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


@lru_cache(maxsize=1024)
def timestamp(seconds: float) -> str:
    moment = datetime.fromtimestamp(seconds, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


@dataclass(frozen=True, slots=True)
class Content:
    """Data with its hashes, shared by every copy of an object."""

    data: bytes
    hashes: dict[str, str]  # by field name: crc32c, and md5Hash where GCS would have one

    @classmethod
    def of(cls, data: bytes, *, with_md5: bool = True) -> "Content":
        builder = ContentBuilder(with_md5=with_md5)
        builder.add(data)
        return builder.finish()

    @property
    def hash_header(self) -> str:
        md5 = f",md5={self.hashes['md5Hash']}" if "md5Hash" in self.hashes else ""
        return f"crc32c={self.hashes['crc32c']}{md5}"


class ContentBuilder:
    """Hashes data as it arrives, so that the last chunk of an upload costs little more."""

    def __init__(self, *, with_md5: bool) -> None:
        self.size = 0
        self._pieces: list[bytes] = []
        self._crc32c = 0
        self._md5 = hashlib.md5(usedforsecurity=False) if with_md5 else None

    def add(self, data: bytes) -> None:
        self._pieces.append(data)
        self.size += len(data)
        self._crc32c = google_crc32c.extend(self._crc32c, data)
        if self._md5:
            self._md5.update(data)

    def finish(self) -> Content:
        hashes = {"crc32c": to_base64(self._crc32c.to_bytes(4, "big"))}
        if self._md5:
            hashes["md5Hash"] = to_base64(self._md5.digest())
        return Content(b"".join(self._pieces), hashes)

    def discard(self) -> None:
        self._pieces.clear()


@dataclass(eq=False, slots=True)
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
    described: Content | None = None  # what the metadata tells of, where it lags behind the data
    # Made at once, so that the first client to list a large folder waits no longer than the next.
    encoded_resource: bytes = field(init=False)
    _last_listed: tuple[Selection | None, bytes] | None = field(init=False, default=None)
    _media_headers: dict[str, str] | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.encoded_resource = _encode(self.resource).encode()

    @property
    def resource(self) -> dict[str, Any]:
        content = self.described or self.content
        route = f"/storage/v1/b/{self.bucket}/o/{quote(self.name, safe='')}"
        return {
            "kind": "storage#object",
            "id": f"{self.bucket}/{self.name}/{self.generation}",
            "selfLink": f"{ORIGIN}{route}",
            "mediaLink": f"{ORIGIN}/download{route}?generation={self.generation}&alt=media",
            "name": self.name,
            "bucket": self.bucket,
            "generation": str(self.generation),
            "metageneration": str(self.metageneration),
            "size": str(len(content.data)),
            "etag": to_base64(f"{self.generation}.{self.metageneration}".encode()),
            "timeCreated": timestamp(self.created),
            "updated": timestamp(self.updated),
            "timeStorageClassUpdated": timestamp(self.created),
            **content.hashes,
            **_DEFAULT_FIELDS,
            **self.fields,
        }

    def listed(self, selection: Selection | None) -> bytes:
        """Return the object as an item of a listing."""
        hides_hashes = "kmsKeyName" in self.fields
        if selection is None and not hides_hashes:
            return self.encoded_resource
        if selection and not hides_hashes and self._lacks_only_links(selection):
            # They come first, so the rest needs no encoding anew.
            return b"{" + self.encoded_resource[self.encoded_resource.index(b',"name":') + 1 :]
        last = self._last_listed
        if last is None or last[0] is not selection:
            resource = self.resource
            if hides_hashes:
                del resource["crc32c"]
                resource.pop("md5Hash", None)
            last = self._last_listed = selection, _encode(select(resource, selection)).encode()
        return last[1]

    def _lacks_only_links(self, selection: Selection) -> bool:
        names = selection.keys()
        has_rest = names >= _PLAIN_FIELDS and names >= self.fields.keys()
        return has_rest and names.isdisjoint(_LINKS) and not any(selection.values())

    def media_headers(self) -> dict[str, str]:
        """Return the headers of a whole read, in a dict that the caller may change."""
        self._media_headers = self._media_headers or self._make_media_headers()
        return self._media_headers.copy()

    def _make_media_headers(self) -> dict[str, str]:
        resource = self.resource
        return {
            **{header: resource[key] for key, header in HEADER_BY_FIELD.items() if key in resource},
            "ETag": resource["etag"],
            "Last-Modified": http_date(self.updated),
            "x-goog-generation": resource["generation"],
            "x-goog-metageneration": resource["metageneration"],
            "x-goog-stored-content-length": str(len(self.content.data)),
            "x-goog-stored-content-encoding": resource.get("contentEncoding", "identity"),
            "x-goog-hash": self.content.hash_header,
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
