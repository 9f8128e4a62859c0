"""Bucket operations, and the rules that a bucket imposes on calls to it."""

import re
from typing import Any

from gcsblockfs.testing._messages import ApiError, Reply, json_reply, optional_count
from gcsblockfs.testing._resources import timestamp
from gcsblockfs.testing._routes import Call
from gcsblockfs.testing._store import Bucket, Store

_BUCKET_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{1,220}[a-z0-9]")
# A resumable upload is billed to the project that started it.
_UNBILLED_OPERATIONS = ("upload_chunk", "cancel_upload", "create_bucket")
_NOT_IN_ZONAL_BUCKETS = ("upload", "start_upload", "start_multipart", "compose", "rewrite")


def check_billing(store: Store, call: Call) -> None:
    if call.request.query.get("userProject") or call.operation in _UNBILLED_OPERATIONS:
        return
    if call.api == "xml" and call.request.headers.get("x-goog-user-project"):
        return
    for name in (call.bucket, call.destination[0]):
        bucket = store.buckets.get(name)
        if bucket and bucket.requester_pays:
            raise ApiError(
                400,
                "Bucket is a requester pays bucket but no user project provided.",
                "required",
                xml_code="UserProjectMissing",
            )


def check_supported(store: Store, call: Call) -> None:
    if call.operation in _NOT_IN_ZONAL_BUCKETS:
        for name in (call.bucket, call.destination[0]):
            if (bucket := store.buckets.get(name)) and bucket.zonal:
                raise ApiError(400, "This operation is not supported in a zonal bucket.")


def get_layout(store: Store, call: Call) -> Reply:
    bucket = store.bucket(call.bucket)
    return json_reply({"kind": "storage#storageLayout", "bucket": bucket.name, **_layout(bucket)})


def get_bucket(store: Store, call: Call) -> Reply:
    return json_reply(_resource(store.bucket(call.bucket)))


def list_buckets(store: Store, call: Call, page_size: int) -> Reply:
    query = call.request.query
    limit = min(optional_count(query, "maxResults") or page_size, page_size)
    prefix, first_name = query.get("prefix", ""), query.get("pageToken", "")
    with store.lock:
        buckets = [
            store.buckets[name]
            for name in sorted(store.buckets)
            if name.startswith(prefix) and name >= first_name
        ]
    page: dict[str, Any] = {"kind": "storage#buckets"}
    if buckets:
        page["items"] = [_resource(bucket) for bucket in buckets[:limit]]
    if len(buckets) > limit:
        page["nextPageToken"] = buckets[limit].name
    return json_reply(page)


def create_bucket(store: Store, call: Call) -> Reply:
    if not _BUCKET_NAME.fullmatch(call.bucket):
        raise ApiError(400, f"Invalid bucket name: {call.bucket!r}")
    bucket = Bucket(
        call.bucket,
        store.clock,
        versioning=_is_switched_on(call.resource.get("versioning"), "enabled"),
        requester_pays=_is_switched_on(call.resource.get("billing"), "requesterPays"),
        hierarchical=_is_switched_on(call.resource.get("hierarchicalNamespace"), "enabled"),
    )
    with store.lock:
        if store.buckets.setdefault(bucket.name, bucket) is not bucket:
            raise ApiError(409, "The named bucket already exists and you own it.")
    return json_reply(_resource(bucket))


def delete_bucket(store: Store, call: Call) -> Reply:
    with store.lock:
        bucket = store.bucket(call.bucket)
        if bucket.names or bucket.folders:
            raise ApiError(409, "The bucket you tried to delete is not empty.")
        del store.buckets[call.bucket]
    return Reply(204)


def _is_switched_on(section: object, key: str) -> bool:
    return isinstance(section, dict) and bool(section.get(key))


def _layout(bucket: Bucket) -> dict[str, Any]:
    layout: dict[str, Any] = {"location": "US", "locationType": "multi-region"}
    if bucket.zonal:
        layout = {"location": "US-CENTRAL1", "locationType": "zone"}
    if bucket.hierarchical:
        layout["hierarchicalNamespace"] = {"enabled": True}
    return layout


def _resource(bucket: Bucket) -> dict[str, Any]:
    return {
        "kind": "storage#bucket",
        "id": bucket.name,
        "name": bucket.name,
        "projectNumber": "0",
        "metageneration": "1",
        **_layout(bucket),
        "storageClass": "RAPID" if bucket.zonal else "STANDARD",
        "timeCreated": timestamp(bucket.created),
        "updated": timestamp(bucket.created),
        "versioning": {"enabled": bucket.versioning},
        "billing": {"requesterPays": bucket.requester_pays},
    }
