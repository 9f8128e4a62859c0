"""Operations that change objects without uploading data."""

from dataclasses import replace
from typing import Any

from gcsblockfs.testing._encryption import (
    KEY_HASH_HEADER,
    SOURCE_KEY_HASH_HEADER,
    check_key,
    encryption_fields,
)
from gcsblockfs.testing._faults import Fault
from gcsblockfs.testing._messages import ApiError, Reply, json_reply, optional_count, parse_count
from gcsblockfs.testing._resources import WRITABLE_FIELDS, Content, StoredObject, writable_fields
from gcsblockfs.testing._routes import Call
from gcsblockfs.testing._store import Store
from gcsblockfs.testing._uploads import check_hashes

_MAX_COMPOSE_SOURCES = 32
_REWRITE_QUANTUM = 1024 * 1024
# Far below GCS's threshold, so that a test can reach the rewrite loop with a small object.
_ONE_CALL_REWRITE_BYTES = 4 * 1024 * 1024


def delete(store: Store, call: Call) -> Reply:
    store.delete(call.bucket, call.name, call.request.query)
    return Reply(204)


def patch(store: Store, call: Call) -> Reply:
    changes = {key: value for key, value in call.resource.items() if key in WRITABLE_FIELDS}
    with store.lock:
        old = store.select(call.bucket, call.name, call.request.query)
        if isinstance(changes.get("metadata"), dict):
            merged = old.fields.get("metadata", {}) | changes["metadata"]
            changes["metadata"] = {key: value for key, value in merged.items() if value is not None}
        untouched = {key: value for key, value in old.fields.items() if key not in changes}
        new = replace(
            old,
            fields=untouched | writable_fields(changes),
            metageneration=old.metageneration + 1,
            updated=store.clock.now(),
        )
        store.bucket(call.bucket).update_locked(old, new)
    return json_reply(new.encoded_resource)


def compose(store: Store, call: Call) -> Reply:
    references = call.resource.get("sourceObjects")
    if not isinstance(references, list) or not 1 <= len(references) <= _MAX_COMPOSE_SOURCES:
        raise ApiError(400, f"Compose takes from 1 to {_MAX_COMPOSE_SOURCES} source objects.")
    destination = _as_object(call.resource.get("destination"))
    with store.lock:
        sources = [_compose_source(store, call, _as_object(entry)) for entry in references]
    if len({source.resource["storageClass"] for source in sources}) > 1:
        raise ApiError(400, "The source objects must have the same storage class.")
    content = Content.of(b"".join(source.content.data for source in sources), with_md5=False)
    check_hashes(content, destination)
    fields = writable_fields(destination)
    fields |= encryption_fields(call.request.headers, call.request.query.get("kmsKeyName"))
    fields["componentCount"] = sum(source.fields.get("componentCount", 1) for source in sources)
    with store.lock:
        stored = store.write(call.bucket, call.name, content, fields, call.request.query)
        if call.resource.get("deleteSourceObjects"):
            bucket = store.bucket(call.bucket)
            for source in sources:
                live = bucket.live.get(source.name)
                if live and live.generation == source.generation:
                    bucket.remove_locked(live, permanently=True)
    return json_reply(stored.encoded_resource)


def _compose_source(store: Store, call: Call, reference: dict[str, Any]) -> StoredObject:
    query = _as_object(reference.get("objectPreconditions")) | reference
    source = store.select(call.bucket, str(reference.get("name", "")), query)
    check_key(source, call.request.headers.get(KEY_HASH_HEADER))
    return source


def _as_object(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ApiError(400, f"Expected a JSON object, not {value!r}.")
    return value or {}


def rewrite(store: Store, call: Call, fault: Fault) -> Reply:
    query, headers = call.request.query, call.request.headers
    source_query = _source_query(query)
    rewritten = 0
    step = optional_count(query, "maxBytesRewrittenPerCall") or 0
    if step % _REWRITE_QUANTUM:
        raise ApiError(400, f"maxBytesRewrittenPerCall must be a multiple of {_REWRITE_QUANTUM}.")
    # The token holds all the state: the source's generation, the progress made and the step.
    if token := query.get("rewriteToken"):
        source_query["generation"], _, progress = token.partition("-")
        if not progress.endswith(f"-{step}"):
            raise ApiError(400, "maxBytesRewrittenPerCall must be the same on each call.")
        rewritten = parse_count(progress.partition("-")[0], "rewriteToken")
    if fault.kind == "slow_rewrite":
        left = len(store.select(call.bucket, call.name, source_query).content.data) - rewritten
        step_now = step or left  # with no limit, all of it moves in this call
        fault.released.wait(min(step_now, left) / fault.params["rate"])
    else:
        step_now = step
    with store.lock:
        source = store.select(call.bucket, call.name, source_query)
        check_key(source, headers.get(SOURCE_KEY_HASH_HEADER))
        size = len(source.content.data)
        default_step = max(_ONE_CALL_REWRITE_BYTES, (size + 1) // 2)
        rewritten += step_now or default_step
        answer: dict[str, Any] = {
            "kind": "storage#rewriteResponse",
            "totalBytesRewritten": str(min(rewritten, size)),
            "objectSize": str(size),
            "done": rewritten >= size,
        }
        if rewritten < size and not call.is_copy_to:
            return json_reply(answer | {"rewriteToken": f"{source.generation}-{rewritten}-{step}"})
        # Metadata in the request replaces the source's; it is not merged with it.
        fields = writable_fields(call.resource) or writable_fields(source.fields)
        fields |= encryption_fields(headers, query.get("destinationKmsKeyName"))
        copy = store.write(*call.destination, source.content, fields, query)
    return json_reply(copy.resource if call.is_copy_to else answer | {"resource": copy.resource})


def move(store: Store, call: Call) -> Reply:
    if call.destination == (call.bucket, call.name):
        raise ApiError(400, "The source and destination object names must differ.")
    query = call.request.query
    source_query = _source_query(query)
    source_query.pop("generation", None)  # only the live generation can be moved
    with store.lock:
        source = store.select(call.bucket, call.name, source_query)
        moved = store.write(*call.destination, source.content, source.fields, query)
        store.delete(call.bucket, call.name, {})
    return json_reply(moved.encoded_resource)


def _source_query(query: dict[str, str]) -> dict[str, str]:
    """Restate the parameters about the source as those of a plain request for it."""
    source_query = {
        key.replace("Source", ""): value
        for key, value in query.items()
        if key.startswith("ifSource")
    }
    if "sourceGeneration" in query:
        source_query["generation"] = query["sourceGeneration"]
    return source_query
