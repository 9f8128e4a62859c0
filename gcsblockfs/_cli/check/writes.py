"""The assumptions that take `--write` to try."""

from __future__ import annotations

import re
import uuid
from functools import partial
from typing import Any
from urllib.parse import quote
from xml.sax.saxutils import escape

from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._cli.check.probe import Answer, Broken, Resource, Skipped, crc32c_of, require
from gcsblockfs._cli.check.site import Assumptions, Site

_CHUNK_BYTES = 256 * KiB
_PART_BYTES = 5 * MiB
_RENAME_POLLS = 30

ASSUMPTIONS = Assumptions()
_assume = ASSUMPTIONS.add


def _put(site: Site, leaf: str, data: bytes = b"data", **query: Any) -> Resource:
    return site.writable().upload(leaf, data, **query).json()


def _require_content(site: Site, name: str, data: bytes) -> None:
    require(site.probe.read(name).expect(200).data == data, "a read gives other bytes")


def _require_absent(site: Site, name: str, otherwise: str) -> None:
    require(site.probe.stat(name).expect(200, 404).status == 404, otherwise)


def _delete(site: Site, name: str, headers: dict[str, str] | None = None, **query: Any) -> Answer:
    return site.probe.ask("DELETE", site.probe.object_route(name), headers, **query)


def _compose(
    site: Site, leaf: str, sources: list[Resource], extra: Resource | None = None, **query: Any
) -> Answer:
    named = [{"name": item["name"], "generation": item["generation"]} for item in sources]
    route = f"{site.probe.object_route(site.writable().name(leaf))}/compose"
    body = {"sourceObjects": named, "destination": {"contentType": "text/plain"}, **(extra or {})}
    return site.probe.ask("POST", route, None, body, **query)


def _start_upload(site: Site, leaf: str, **query: Any) -> tuple[str, str]:
    """Begin a resumable upload. Returns the object's name and the upload URI."""
    probe, scratch = site.probe, site.writable()
    name = scratch.name(leaf)
    answer = probe.ask(
        "POST", f"/upload{probe.route}/o", None, {"name": name}, uploadType="resumable", **query
    )
    uri = answer.expect(200, 201).headers.get("location", "")
    require(uri.startswith(("http://", "https://")) and "upload_id=" in uri, "no upload URI came")
    scratch.cancellations.append(partial(probe.ask, "DELETE", uri, {"Content-Length": "0"}))
    return name, uri


def _send_chunk(site: Site, uri: str, span: str, data: bytes = b"") -> Answer:
    return site.probe.ask("PUT", uri, {"Content-Range": f"bytes {span}"}, data)


def _require_folders(site: Site) -> None:
    if not site.is_hierarchical:
        raise Skipped("the bucket is not hierarchical")


@_assume("A read that insists on a deleted generation gives 404 or 412", is_confirmed=False)
def deleted_generation(site: Site) -> str:
    item = _put(site, "deleted")
    _delete(site, item["name"]).expect(200, 204)
    answer = site.probe.read(item["name"], ifGenerationMatch=item["generation"])
    return f"HTTP {answer.expect(404, 412).status}"


@_assume("A folder outlives its last object, until it is deleted", is_confirmed=False)
def empty_folder(site: Site) -> str:
    _require_folders(site)
    probe, prefix = site.probe, site.writable().prefix
    folder, options = f"{prefix}emptied/", {"delimiter": "/", "includeFoldersAsPrefixes": "true"}
    _delete(site, _put(site, "emptied/file")["name"]).expect(200, 204)
    probe.ask("GET", probe.folder_route(folder)).expect(200)
    above = probe.list(folder[:-1], **options).json()
    require(folder in above.get("prefixes", []), "its parent's listing lacks it")
    inside = probe.list(folder, **options).json()
    probe.ask("DELETE", probe.folder_route(folder)).expect(200, 204)
    probe.ask("GET", probe.folder_route(folder)).expect(404)
    return f"its own listing {'shows it' if inside.keys() & {'items', 'prefixes'} else 'is empty'}"


@_assume("A compose uses the KMS key that it names", is_confirmed=False)
def kms_compose(site: Site) -> None:
    site.writable()
    key = site.sample("KMS-encrypted")["kmsKeyName"].partition("/cryptoKeyVersions/")[0]
    joined = _compose(site, "keyed", [_put(site, "keyed-part", kmsKeyName=key)], kmsKeyName=key)
    require(joined.json().get("kmsKeyName", "").startswith(key), "the result lacks the key")


@_assume("Parts of 5 MiB are checked, and appear as one object", is_confirmed=False)
def multipart_upload(site: Site) -> None:
    probe, scratch = site.probe, site.writable()
    name, parts = scratch.name("parts"), [bytes(_PART_BYTES), b"tail"]
    route = probe.xml_route(name)
    started = probe.ask("POST", route, None, b"", uploads="").if_offered(400).expect(200)
    if not (match := re.search(rb"<UploadId>([^<]+)<", started.data)):
        raise Broken("no upload ID came")
    ask = partial(probe.ask, uploadId=match[1].decode())
    scratch.cancellations.append(partial(ask, "DELETE", route))
    listed = ""
    for number, data in enumerate(parts, 1):
        answer = ask("PUT", route, None, data, partNumber=number).expect(200)
        require(answer.crc32c == crc32c_of(data), "a part's crc32c is missing or wrong")
        etag = escape(answer.headers.get("etag", ""))
        listed += f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"
    _require_absent(site, name, "the object shows before it is complete")
    body = f"<CompleteMultipartUpload>{listed}</CompleteMultipartUpload>".encode()
    ask("POST", route, None, body).expect(200)
    stored = probe.stat(name).json()
    require(stored.get("crc32c") == crc32c_of(b"".join(parts)), "the object's crc32c is wrong")


@_assume("A write shows at once, under a new generation")
def consistency(site: Site) -> None:
    old = _put(site, "replaced", b"old")
    _require_content(site, old["name"], b"old")
    new = _put(site, "replaced", b"new")
    require(new["generation"] != old["generation"], "the generation stayed")
    _require_content(site, new["name"], b"new")
    listed = site.probe.list(new["name"]).json().get("items", [])
    require([item["generation"] for item in listed] == [new["generation"]], "a listing is stale")


@_assume("A name may hold spaces, accents and URL syntax")
def odd_names(site: Site) -> None:
    leaf = "é ?#%2F+&[*]"
    require(_put(site, leaf)["name"] == site.writable().name(leaf), "it was stored under another")
    _require_content(site, site.writable().name(leaf), b"data")


@_assume("A write or a delete whose precondition fails does nothing")
def preconditions(site: Site) -> None:
    item = _put(site, "guarded")
    site.writable().upload("guarded", b"rival", ifGenerationMatch=0).expect(412)
    _delete(site, item["name"], ifGenerationMatch=int(item["generation"]) + 1).expect(412)
    _require_content(site, item["name"], b"data")


@_assume("An upload with a wrong checksum is refused")
def upload_checksum(site: Site) -> None:
    scratch = site.writable()
    scratch.upload("damaged", b"data", {"X-Goog-Hash": f"crc32c={crc32c_of(b'other')}"}).expect(400)
    _require_absent(site, scratch.name("damaged"), "it was stored all the same")


@_assume("An upload in chunks tells its progress, and shows only whole")
def resumable_upload(site: Site) -> None:
    name, uri = _start_upload(site, "chunked")
    data, last = bytes(_CHUNK_BYTES), _CHUNK_BYTES - 1
    _send_chunk(site, uri, f"0-{last}/*", data).expect(308)
    told = _send_chunk(site, uri, "*/*").expect(308).headers.get("range")
    require(told == f"bytes=0-{last}", "it does not tell what it kept")
    _require_absent(site, name, "the object shows before it is complete")
    for _ in range(2):  # a repeat stands for the retry after a lost reply
        stored = _send_chunk(site, uri, f"*/{len(data)}").json()
        require(stored.get("crc32c") == crc32c_of(data), "the object's crc32c is wrong")


@_assume("An upload's precondition still holds at its end")
def late_precondition(site: Site) -> None:
    name, uri = _start_upload(site, "raced", ifGenerationMatch=0)
    _put(site, "raced", b"rival")
    _send_chunk(site, uri, "0-3/4", b"late").expect(412)
    _require_content(site, name, b"rival")


@_assume("A cancelled upload stores nothing")
def cancelled_upload(site: Site) -> None:
    name, uri = _start_upload(site, "cancelled")
    site.probe.ask("DELETE", uri, {"Content-Length": "0"}).expect(499, 200, 204)
    require(_send_chunk(site, uri, "0-3/4", b"late").status >= 400, "it still takes data")
    _require_absent(site, name, "it was stored all the same")


@_assume("A compose joins objects in order, under its precondition")
def compose(site: Site) -> None:
    sources = [_put(site, "head", b"head"), _put(site, "tail", b"tail")]
    joined = _compose(site, "joined", sources, ifGenerationMatch=0).json()
    require(joined.get("crc32c") == crc32c_of(b"headtail"), "the result's crc32c is wrong")
    _compose(site, "joined", sources, ifGenerationMatch=0).expect(412)


@_assume("A copy keeps the data, and can insist on its source")
def rewrite(site: Site) -> None:
    probe, source, name = site.probe, _put(site, "original"), site.writable().name("copy")
    route = (
        f"{probe.object_route(source['name'])}/rewriteTo/b/{probe.bucket}/o/{quote(name, safe='')}"
    )
    copy = partial(probe.ask, "POST", route, None, {})
    copy(ifSourceGenerationMatch=int(source["generation"]) + 1).expect(412)
    state = copy().json()
    if not state.get("done"):
        state = copy(rewriteToken=state.get("rewriteToken")).json()
    require(state.get("done"), "four bytes take more than two calls")
    _require_content(site, name, b"data")


@_assume("A move leaves the data under the new name only")
def move(site: Site) -> None:
    probe, source, name = site.probe, _put(site, "mover"), site.writable().name("moved")
    route = f"{probe.object_route(source['name'])}/moveTo/o/{quote(name, safe='')}"
    probe.ask("POST", route).if_offered(400).expect(200)
    _require_content(site, name, b"data")
    _require_absent(site, source["name"], "the source stays")


@_assume("A repeated delete spares a newer object")
def repeated_delete(site: Site) -> str:
    old = _put(site, "reborn")
    headers = {"X-Goog-Gcs-Idempotency-Token": str(uuid.uuid4())}
    delete = partial(_delete, site, old["name"], headers, ifGenerationMatch=old["generation"])
    delete().expect(200, 204)
    _put(site, "reborn", b"newer")
    status = delete().expect(200, 204, 412).status
    require(site.probe.stat(old["name"]).status != 404, "the newer object is gone")
    return "by its precondition" if status == 412 else "by its idempotency token"


@_assume("A batch does each call, and tells each outcome")
def batch(site: Site) -> None:
    name = _put(site, "batched")["name"]
    faults = site.probe.delete_in_batch(name, site.writable().name("never-written"))
    require([each and each.status for each in faults] == [None, 404], "the outcomes are wrong")
    _require_absent(site, name, "the object stays")


@_assume("Renaming a folder takes its objects along")
def folder_rename(site: Site) -> None:
    _require_folders(site)
    probe, scratch = site.probe, site.writable()
    old, new = _put(site, "before/file")["name"], scratch.name("after/file")
    source, target = (f"{scratch.prefix}{leaf}/" for leaf in ("before", "after"))
    route = f"{probe.folder_route(source)}/renameTo/folders/{quote(target, safe='')}"
    operation = probe.ask("POST", route).json()
    route = f"{probe.route}/operations/{operation['name'].rpartition('/')[2]}"
    for polls in range(_RENAME_POLLS):
        if operation.get("done"):
            break
        probe.session.retry.sleep(min(polls / 10, 1))
        operation = probe.ask("GET", route).json()
    require(operation.get("done") and "error" not in operation, "the operation did not succeed")
    _require_content(site, new, b"data")
    _require_absent(site, old, "the old name stays")
