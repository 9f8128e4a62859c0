"""Object metadata and data: ranges, transcoding, and the faults that bend them."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from functools import partial

from gcsblockfs.testing._connection import Disconnected
from gcsblockfs.testing._encryption import KEY_HASH_HEADER, check_key
from gcsblockfs.testing._faults import Fault
from gcsblockfs.testing._messages import ApiError, Reply, json_reply
from gcsblockfs.testing._network import SLICE_BYTES
from gcsblockfs.testing._public_cache import PublicCache
from gcsblockfs.testing._resources import StoredObject
from gcsblockfs.testing._routes import Call
from gcsblockfs.testing._store import Store

_RANGE = re.compile(r"bytes=([0-9]{0,30})-([0-9]{0,30})")
_NOT_ON_JSON_RANGES = (
    "x-goog-hash",
    "x-goog-stored-content-length",
    "x-goog-stored-content-encoding",
)
_RANGE_FAULTS = ("wrong_range", "short_range", "wrong_length")
_COMPRESSED_TYPES = frozenset(
    f"application/{subtype}" for subtype in ("gzip", "x-gzip", "zip", "x-bzip2", "x-xz", "zstd")
)


def stat(store: Store, call: Call, fault: Fault) -> Reply:
    if call.api == "xml":
        return _media_reply(call, fault, _select(store, call, fault))  # a HEAD: no body is sent
    return json_reply(_select(store, call, fault).encoded_resource)


def read(store: Store, cache: PublicCache, call: Call, fault: Fault) -> Reply:
    select, send = partial(_select, store, call, fault), partial(_media_reply, call, fault)
    bucket = store.bucket(call.bucket)
    is_cached = bucket.public and not bucket.requester_pays
    return cache.answer(call, select, send) if is_cached else send(select())


def _media_reply(call: Call, fault: Fault, stored: StoredObject) -> Reply:
    request_headers = call.request.headers
    check_key(stored, request_headers.get(KEY_HASH_HEADER))
    headers = stored.media_headers()
    if call.api == "xml":
        custom = stored.fields.get("metadata", {})
        headers |= {f"x-goog-meta-{k}": v for k, v in custom.items() if f"{k}{v}".isprintable()}
    if _is_transcoded(stored, request_headers.get("accept-encoding", "")):
        del headers["Content-Encoding"]
        return Reply(200, headers, _inflate(stored.content.data), is_object_data=True)

    data = memoryview(stored.content.data)
    size = len(data)
    span = _parse_range(request_headers.get("range", ""), size)
    if span is None and size and fault.kind in _RANGE_FAULTS:
        span = (0, size)
    if span is None or fault.kind == "ignore_range":
        return Reply(200, headers, data, is_object_data=True)

    start, end = span
    if start >= size:
        reply = call.refusal(ApiError(416, "The requested range cannot be satisfied."))
        reply.headers["Content-Range"] = f"bytes */{size}"
        return reply
    if fault.kind == "wrong_range":
        shift = fault.params.get("shift", 1)
        start = min(max(start + shift, 0), size - 1)
        end = min(max(end + shift, start + 1), size)
    elif fault.kind == "short_range":
        end = start + max((end - start) // 2, 1)
    headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
    if call.api == "json":
        for name in _NOT_ON_JSON_RANGES:
            del headers[name]
    if fault.kind == "wrong_length":
        end = start + (end - start) // 2
    return Reply(206, headers, data[start:end], is_object_data=True)


def _select(store: Store, call: Call, fault: Fault) -> StoredObject:
    query = {} if fault.kind == "ignore_generation" else call.version_query()
    return store.select(call.bucket, call.name, query)


def _parse_range(header: str, size: int) -> tuple[int, int] | None:
    """Return a half-open range, or None for a header that HTTP says to ignore."""
    match = _RANGE.fullmatch(header)
    if match is None:
        return None
    first, last = match.groups()
    if not first:
        return (max(size - int(last), 0), size) if last else None
    if not last:
        return int(first), size
    return (int(first), min(int(last) + 1, size)) if int(first) <= int(last) else None


def _is_transcoded(stored: StoredObject, accept_encoding: str) -> bool:
    fields = stored.fields
    if fields.get("contentEncoding") != "gzip" or "no-transform" in fields.get("cacheControl", ""):
        return False
    return "gzip" not in accept_encoding or fields.get("contentType") in _COMPRESSED_TYPES


def _inflate(data: bytes) -> Iterator[bytes]:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            while piece := stream.read(SLICE_BYTES):
                yield piece
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise Disconnected from None  # the 200 has gone out; a cut is the only signal left
