"""GCS's names and JSON resources, in the package's terms."""

from __future__ import annotations

import base64
import re
import sys
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote

from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._http.faults import Fault
from gcsblockfs._sources.fetcher import ObjectVersion

Resource = dict[str, Any]

# Looser than GCS's own rule, since emulators allow short and upper-case names.
_BUCKET = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")
_CRC32C = re.compile(r"crc32c=([^,\s]+)")
_LONGEST_NAME_BYTES = 1024
# Most paths: certainly valid, and with nothing but slashes to escape.
_PLAIN_PATH = re.compile(r"([a-z0-9](?:[a-z0-9._-]*[a-z0-9])?)/(\w[\w./~-]{0,1023})", re.ASCII)
# GCS's own limit is 5 TiB.
LARGEST_OBJECT_BYTES = 1 << 46
# The key of custom metadata under which an object names its latest appends. `info` leaves it out.
APPEND_IDS = "gcsblockfs-appends"
# A listing leaves out `kind`, `id` and the two links, which are half of its bytes. They are made
# from the other fields, and from the endpoint that is noted under this key.
LISTED_BY = "listedBy"
LISTED_FIELDS = (
    "name,bucket,generation,metageneration,size,crc32c,md5Hash,etag,storageClass,componentCount,"
    "contentType,contentEncoding,contentDisposition,contentLanguage,cacheControl,metadata,contexts,"
    "timeCreated,updated,timeDeleted,timeFinalized,timeStorageClassUpdated,customTime,kmsKeyName,"
    "customerEncryption,temporaryHold,eventBasedHold,retention,retentionExpirationTime"
)
# In the path of an append's temporary object, which listings leave out.
APPEND_PART = "/.gcsblockfs-append-"


def split_path(path: str) -> tuple[str, str]:
    """The bucket, and the name or prefix, which may be empty."""
    bucket, _, name = path.partition("/")
    if not _BUCKET.fullmatch(bucket):
        raise invalid(f"{path!r}: {bucket!r} is no bucket name; expected gcsblock://bucket/name")
    try:
        name.encode()
    except UnicodeEncodeError:
        raise invalid(f"{path!r}: the name is not valid Unicode") from None
    return bucket, name


def split_object_path(path: str) -> tuple[str, str]:
    if plain := _PLAIN_PATH.fullmatch(path):
        return plain[1], plain[2]
    bucket, name = split_path(path)
    if not name:
        raise invalid(f"{path!r}: names a bucket, not an object; expected gcsblock://bucket/name")
    if name in (".", "..") or "\n" in name or "\r" in name:
        raise invalid(f"{path!r}: an object's name cannot be '.' or '..', or hold a line break")
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        raise invalid(f"{path!r}: an object's name has at most {_LONGEST_NAME_BYTES} bytes")
    return bucket, name


def bucket_route(path: str) -> str:
    return f"/storage/v1/b/{split_path(path)[0]}"


def object_route(path: str) -> str:
    return "/storage/v1/b/{}/o/{}".format(*quoted_parts(path))


def xml_route(path: str) -> str:
    return "/{}/{}".format(*quoted_parts(path))


def quoted_parts(path: str) -> tuple[str, str]:
    """The bucket, and the name as one segment of a URL."""
    if plain := _PLAIN_PATH.fullmatch(path):
        return plain[1], plain[2].replace("/", "%2F")
    bucket, name = split_object_path(path)
    return bucket, quote(name, safe="")


def encode_crc32c(value: int) -> str:
    return base64.b64encode(value.to_bytes(4, "big")).decode()


def decode_crc32c(text: str | None) -> int | None:
    try:
        raw = base64.b64decode(text or "")
    except ValueError:
        return None
    return int.from_bytes(raw, "big") if len(raw) == 4 else None


def crc32c_in(headers: Mapping[str, str]) -> int | None:
    match = _CRC32C.search(headers.get("x-goog-hash", ""))
    return decode_crc32c(match[1]) if match else None


def is_zonal(storage_class: str | None) -> bool:
    return storage_class == "RAPID"


def malformed(what: str) -> Fault:
    return Fault(Code.UNKNOWN, f"unreadable reply ({what[:200]}); is the endpoint right?")


def resource_of(reply: object) -> Resource:
    if not isinstance(reply, dict):
        raise malformed("not a JSON object")
    return reply


def kms_key_of(resource: Mapping[str, Any]) -> str | None:
    """An object names a version of its key, and a request must name the key itself."""
    return str(resource.get("kmsKeyName") or "").partition("/cryptoKeyVersions/")[0] or None


def size_of(bucket: str, resource: Resource) -> int:
    try:
        if 0 <= (size := int(resource.get("size", 0))) <= LARGEST_OBJECT_BYTES:
            return size
    except (ValueError, TypeError, OverflowError):
        pass
    raise _unreadable(bucket, resource, f"a size of {resource['size']!r}")


def written_at(resource: Resource) -> float | None:
    """When a listed object was stored, if the listing says."""
    try:
        return datetime.fromisoformat(resource["timeCreated"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return None


def _unreadable(bucket: str, resource: Resource, what: str) -> StatusError:
    path = f"{bucket}/{resource.get('name', '')}"
    return StatusError(Code.UNKNOWN, f"{path!r}: {malformed(what)}")


def version_of(bucket: str, resource: Resource) -> ObjectVersion:
    """The version that a resource describes.

    Takes over `resource`, which becomes the version's details under gcsfs's `info` keys.
    """
    try:
        if endpoint := resource.pop(LISTED_BY, None):
            _add_links(resource, bucket, endpoint)
        if APPEND_IDS in (resource.get("metadata") or ()):
            metadata = dict(resource.pop("metadata"))
            resource["appendIds"] = metadata.pop(APPEND_IDS)
            resource.update({"metadata": metadata} if metadata else {})
        version = _version_of(resource, size_of(bucket, resource))
        resource.update(name=f"{bucket}/{resource['name']}", size=version.size, type="file")
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise _unreadable(bucket, resource, repr(error)) from None
    return version


def _add_links(resource: Resource, bucket: str, endpoint: str) -> None:
    name, generation = resource["name"], resource.get("generation")
    route = f"/storage/v1/b/{bucket}/o/{quote(name, safe='', errors='surrogatepass')}"
    home = endpoint.replace("//storage.googleapis.com", "//www.googleapis.com")
    resource.setdefault("kind", "storage#object")
    resource.setdefault("id", f"{bucket}/{name}/{generation}")
    resource.setdefault("selfLink", home + route)
    resource.setdefault(
        "mediaLink", f"{endpoint}/download{route}?generation={generation}&alt=media"
    )


def _version_of(resource: Resource, size: int) -> ObjectVersion:
    for key, field in (("mtime", "updated"), ("ctime", "timeCreated")):
        if field in resource:
            resource[key] = datetime.fromisoformat(resource[field])
    is_growing = is_zonal(resource.get("storageClass")) and "timeFinalized" not in resource
    # From Python 3.13 on, arithmetic on dates fails or crashes in a finaliser at exit.
    has_age = "ctime" in resource and not sys.is_finalizing()
    return ObjectVersion(
        str(resource.get("generation", "")),
        size,
        crc32c=None if is_growing else decode_crc32c(resource.get("crc32c")),
        content_encoding=resource.get("contentEncoding"),
        is_growing=is_growing,
        details=resource,
        written_at=resource["ctime"].timestamp() if has_age else None,
        storage_class=resource.get("storageClass"),
    )


_FIXED_KEYS = {
    "cache_control": "cacheControl",
    "content_disposition": "contentDisposition",
    "content_encoding": "contentEncoding",
    "content_language": "contentLanguage",
    "custom_time": "customTime",
}
# What an object keeps when it is appended to.
DESCRIBING_FIELDS = ("contentType", "metadata", "storageClass", *_FIXED_KEYS.values())


def describe(
    content_type: str | None,
    metadata: Mapping[str, Any] | None,
    fixed_key_metadata: Mapping[str, Any] | None,
) -> Resource:
    """The resource fields for gcsfs's write options."""
    resource: Resource = {}
    for key, value in (fixed_key_metadata or {}).items():
        if key not in _FIXED_KEYS:
            raise invalid(f"fixed_key_metadata: {key!r} is not one of {', '.join(_FIXED_KEYS)}")
        resource[_FIXED_KEYS[key]] = value
    if content_type:
        resource["contentType"] = content_type
    if metadata:
        resource["metadata"] = dict(metadata)
    return resource
