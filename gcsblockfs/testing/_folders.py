"""The folders of hierarchical buckets, and the long-running operation that renames one."""

import bisect
import secrets
from dataclasses import replace
from typing import Any

from gcsblockfs.testing._faults import Fault
from gcsblockfs.testing._messages import ApiError, Reply, is_true, json_reply, optional_count
from gcsblockfs.testing._resources import check_object_name, timestamp
from gcsblockfs.testing._routes import Call
from gcsblockfs.testing._store import Bucket, Store, names_under, parent_folder


def get_folder(store: Store, call: Call) -> Reply:
    with store.lock:
        return json_reply(_resource(_bucket_with_folder(store, call), call.name))


def list_folders(store: Store, call: Call, page_size: int) -> Reply:
    query = call.request.query
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
    if prefix[-1:] not in ("", "/") or delimiter not in ("", "/"):
        raise ApiError(400, "The prefix must end in /, and the only delimiter is /.")
    limit = min(optional_count(query, "pageSize") or page_size, page_size)
    first = max(query.get("pageToken", ""), query.get("startOffset", ""))
    end = query.get("endOffset")
    page: dict[str, Any] = {"kind": "storage#folders"}
    with store.lock:
        bucket = _hierarchical_bucket(store, call)
        names = [
            name
            for name in names_under(bucket.folder_names, prefix)
            if name >= first
            and not (end and name >= end)
            and (not delimiter or prefix in (name, parent_folder(name)))
        ]
        if names:
            page["items"] = [_resource(bucket, name) for name in names[:limit]]
    if len(names) > limit:
        page["nextPageToken"] = names[limit]
    return json_reply(page)


def create_folder(store: Store, call: Call) -> Reply:
    with store.lock:
        bucket = _hierarchical_bucket(store, call)
        _check_vacant(bucket, call.name, needs_parent=not is_true(call.request.query, "recursive"))
        bucket.add_folder_locked(call.name)
        return json_reply(_resource(bucket, call.name))


def delete_folder(store: Store, call: Call) -> Reply:
    with store.lock:
        bucket = _bucket_with_folder(store, call)
        _check_metageneration(call, "ifMetagenerationMatch")
        if names_under(bucket.names, call.name) or names_under(bucket.folder_names, call.name)[1:]:
            raise ApiError(409, "The folder you tried to delete is not empty.")
        _remove_folder_locked(bucket, call.name)
    return Reply(204)


def rename_folder(store: Store, call: Call, fault: Fault) -> Reply:
    """Rename at once, but tell of the outcome only when the operation is asked about."""
    target = call.destination[1]
    operation_id = secrets.token_hex(8)
    operation = {
        "kind": "storage#operation",
        "name": f"projects/_/buckets/{call.bucket}/operations/{operation_id}",
    }
    with store.lock:
        bucket = _bucket_with_folder(store, call)
        _check_metageneration(call, "ifSourceMetagenerationMatch")
        _check_vacant(bucket, target, needs_parent=True)
        if target.startswith(call.name):
            raise ApiError(400, "A folder cannot be moved into itself.")
        outcome: dict[str, Any]
        if fault.kind == "failed_operation":
            outcome = {"error": {"code": 13, "message": "The folder could not be renamed."}}
        else:
            _move_tree_locked(bucket, call.name, target)
            outcome = {"response": _resource(bucket, target)}
        bucket.operations[operation_id] = operation | {"done": True} | outcome
    return json_reply(operation | {"done": False})


def get_operation(store: Store, call: Call, fault: Fault) -> Reply:
    operation = store.bucket(call.bucket).operations.get(call.name)
    if operation is None:
        raise ApiError(404, "No such operation.")
    if fault.kind == "unfinished_operation":
        operation = {"kind": operation["kind"], "name": operation["name"], "done": False}
    return json_reply(operation)


def _move_tree_locked(bucket: Bucket, source: str, target: str) -> None:
    for name in names_under(bucket.names, source):
        if stored := bucket.live.get(name):
            bucket.remove_locked(stored, permanently=True)
            bucket.add_locked(replace(stored, name=target + name.removeprefix(source)))
    for name in names_under(bucket.folder_names, source):
        _remove_folder_locked(bucket, name)
        bucket.add_folder_locked(target + name.removeprefix(source))


def _remove_folder_locked(bucket: Bucket, name: str) -> None:
    del bucket.folders[name]
    del bucket.folder_names[bisect.bisect_left(bucket.folder_names, name)]


def _hierarchical_bucket(store: Store, call: Call) -> Bucket:
    bucket = store.bucket(call.bucket)
    if not bucket.hierarchical:
        raise ApiError(409, "The bucket does not support hierarchical namespace.")
    return bucket


def _bucket_with_folder(store: Store, call: Call) -> Bucket:
    bucket = _hierarchical_bucket(store, call)
    if call.name not in bucket.folders:
        raise ApiError(404, "The folder does not exist.")
    return bucket


def _check_vacant(bucket: Bucket, name: str, *, needs_parent: bool) -> None:
    check_object_name(name.removesuffix("/"))
    if name in bucket.folders:
        raise ApiError(409, "The specified folder already exists.")
    if needs_parent and (parent := parent_folder(name)) and parent not in bucket.folders:
        raise ApiError(404, "The parent folder does not exist.")


def _check_metageneration(call: Call, key: str) -> None:
    if optional_count(call.request.query, key) not in (None, 1):  # nothing changes a folder
        raise ApiError(412, "At least one of the pre-conditions you specified did not hold.")


def _resource(bucket: Bucket, name: str) -> dict[str, Any]:
    created = timestamp(bucket.folders[name])
    return {
        "kind": "storage#folder",
        "id": f"{bucket.name}/{name}",
        "bucket": bucket.name,
        "name": name,
        "metageneration": "1",
        "createTime": created,
        "updateTime": created,
    }
