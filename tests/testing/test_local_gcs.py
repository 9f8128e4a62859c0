"""Keeps LocalGCS honest: two independent clients must work against it, and so must raw HTTP."""

import base64
import gzip
import http.client
import io
import json
import os
import random
import re
import select
import signal
import socket
import ssl
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

# These are read at import. They keep both clients from asking any other server anything.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT"] = "false"
os.environ["DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA"] = "true"

import google_crc32c
import pytest
import trustme
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import Request as AuthRequest
from google.cloud import storage
from google.cloud.storage import transfer_manager
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.oauth2.credentials import Credentials

from gcsblockfs.testing import LocalGCS, LoggedRequest
from gcsblockfs.testing._network import Network, Pacer

KIB = 1024
QUANTUM = 256 * KIB
TIMEOUT = 10
DIGITS = b"0123456789"
BIG = random.Random(0).randbytes(5 * KIB * KIB + 3)
MEDIA = "/download/storage/v1/b/bkt/o/digits?alt=media"
OBJECTS = "/storage/v1/b/bkt/o"
UPLOAD = "/upload/storage/v1/b/bkt/o"


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)


def connect(url: str) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT))


def ask_url(url: str, method: str, target: str, body: Any = None, **headers: str) -> Answer:
    if isinstance(body, dict):
        body = json.dumps(body)
    with connect(url) as connection:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, target.removeprefix(url), body, named)
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())


def ask(server: LocalGCS, method: str, target: str, body: Any = None, **headers: str) -> Answer:
    return ask_url(server.url, method, target, body, **headers)


def crc32c(data: bytes) -> str:
    return base64.b64encode(google_crc32c.value(data).to_bytes(4, "big")).decode()


def start_upload(server: LocalGCS, query: str = "") -> str:
    answer = ask(server, "POST", f"{UPLOAD}?uploadType=resumable{query}", {"name": "new"})
    return answer.headers["Location"]


def list_pages(server: LocalGCS, query: str) -> list[list[str]]:
    pages, token = [], ""
    while token is not None:
        page = ask(server, "GET", f"{OBJECTS}?{query}&pageToken={quote(token)}").json()
        pages.append([item["name"] for item in page.get("items", [])] + page.get("prefixes", []))
        token = page.get("nextPageToken")
    return pages


@pytest.fixture
def server() -> Iterator[LocalGCS]:
    with LocalGCS() as server:
        server.put("bkt/digits", DIGITS)
        yield server


@pytest.fixture
def client(server: LocalGCS) -> Iterator[storage.Client]:
    client = storage.Client(
        project="test",
        credentials=AnonymousCredentials(),
        client_options={"api_endpoint": server.url},
    )
    yield client
    client.close()


@pytest.fixture
def bucket(client: storage.Client) -> storage.Bucket:
    return client.bucket("bkt")


@pytest.fixture
def gcsfs_client(server: LocalGCS) -> Any:
    gcsfs = pytest.importorskip("gcsfs")
    return gcsfs.GCSFileSystem(project="test", skip_instance_cache=True, **server.storage_options)


class TestOfficialClient:
    @pytest.mark.parametrize("checksum", ["crc32c", "md5"])
    @pytest.mark.parametrize("data", [b"", b"\r\n--x\r\n", BIG], ids=len)
    def test_multipart_round_trip(self, bucket, data, checksum):
        blob = bucket.blob("dir/é ?#%+.bin")
        blob.metadata = {"owner": "me"}
        blob.upload_from_string(data, content_type="text/x-test", checksum=checksum)
        stored = bucket.get_blob(blob.name)
        assert stored.download_as_bytes(checksum=checksum) == data
        assert (stored.size, stored.content_type) == (len(data), "text/x-test")
        assert stored.metadata == {"owner": "me"}

    @pytest.mark.parametrize("size", [2 * QUANTUM, 2 * QUANTUM + 1])
    def test_resumable_upload(self, server, bucket, size):
        bucket.blob("new", chunk_size=QUANTUM).upload_from_file(io.BytesIO(BIG[:size]))
        assert server.get("bkt/new") == BIG[:size]
        assert [entry.status for entry in server.requests] == [200, 308, 308, 200]
        assert (server.open_uploads, server.bytes_received) == (0, size)

    def test_preconditions(self, bucket):
        with pytest.raises(exceptions.PreconditionFailed):
            bucket.blob("digits").upload_from_string(b"x", if_generation_match=0)
        generation = bucket.get_blob("digits").generation
        with pytest.raises(exceptions.NotModified):
            bucket.blob("digits").reload(if_generation_not_match=generation)
        with pytest.raises(exceptions.PreconditionFailed):
            bucket.blob("digits").delete(if_generation_match=generation + 1)

    def test_compose(self, server, bucket):
        source, joined = bucket.get_blob("digits"), bucket.blob("joined")
        joined.compose([source, source])
        assert server.get("bkt/joined") == DIGITS * 2
        assert (joined.md5_hash, joined.crc32c) == (None, crc32c(DIGITS * 2))
        with pytest.raises(exceptions.PreconditionFailed):
            joined.compose([source], if_source_generation_match=[1])
        with pytest.raises(exceptions.BadRequest):
            joined.compose([source] * 33)

    def test_rewrite_of_a_large_object_takes_a_token(self, server, bucket):
        server.put("bkt/big", BIG, contentType="text/x-test")
        copy = bucket.blob("copy")
        token, done, total = copy.rewrite(bucket.blob("big"))
        assert done < total
        assert "copy" not in server.names("bkt")
        assert copy.rewrite(bucket.blob("big"), token=token) == (None, total, total)
        assert (server.get("bkt/copy"), copy.content_type) == (BIG, "text/x-test")

    def test_copy_and_move(self, server, bucket):
        copy = bucket.copy_blob(bucket.blob("digits"), bucket, "copy")
        with pytest.raises(exceptions.PreconditionFailed):
            bucket.move_blob(copy, "moved", if_source_generation_match=1)
        assert bucket.move_blob(copy, "moved").generation != copy.generation
        assert server.names("bkt") == ["digits", "moved"]

    def test_patch_merges_metadata(self, server, bucket):
        generation = server.put("bkt/tagged", b"", metadata={"keep": "1", "drop": "2"})
        blob = bucket.blob("tagged")
        blob.metadata = {"drop": None, "add": "3"}
        blob.patch()
        assert blob.metadata == {"keep": "1", "add": "3"}
        assert (blob.generation, blob.metageneration) == (generation, 2)

    def test_batch_logs_each_delete_and_counts_once(self, server, client, bucket):
        server.put("bkt/a b", b"")
        server.inject("status", operation="delete", name="digits")
        with client.batch(raise_exception=False):
            for name in ("a b", "digits", "missing"):
                bucket.delete_blob(name)
        assert [entry.status for entry in server.requests] == [200, 204, 503, 404]
        assert (server.request_count, server.names("bkt")) == (1, ["digits"])

    def test_batch_holds_at_most_100_calls(self, server, client, bucket):
        with pytest.raises(exceptions.BadRequest), client.batch():
            for _ in range(101):
                bucket.delete_blob("digits")
        assert server.names("bkt") == ["digits"]

    def test_buckets(self, server, client, bucket):
        server.page_size = 1
        client.create_bucket("other")
        assert [found.name for found in client.list_buckets()] == ["bkt", "other"]
        with pytest.raises(exceptions.Conflict):
            client.create_bucket("other")
        with pytest.raises(exceptions.Conflict):
            bucket.delete()
        client.get_bucket("other").delete()
        assert client.lookup_bucket("other") is None

    def test_versioned_bucket_keeps_old_generations(self, server, client, bucket):
        server.create_bucket("bkt", versioning=True)
        server.page_size = 1
        first = bucket.get_blob("digits")
        second = server.put("bkt/digits", b"new")
        server.delete("bkt/digits")
        assert first.download_as_bytes() == DIGITS
        assert list(client.list_blobs("bkt")) == []
        first.delete()
        assert [blob.generation for blob in client.list_blobs("bkt", versions=True)] == [second]

    def test_requester_pays(self, server, client, bucket):
        server.create_bucket("bkt", requester_pays=True)
        with pytest.raises(exceptions.BadRequest, match="requester pays"):
            bucket.blob("digits").download_as_bytes()
        assert client.bucket("bkt", user_project="me").blob("digits").download_as_bytes() == DIGITS

    def test_customer_supplied_key(self, bucket):
        bucket.blob("secret", encryption_key=b"k" * 32).upload_from_string(DIGITS)
        assert bucket.blob("secret", encryption_key=b"k" * 32).download_as_bytes() == DIGITS
        for key in (None, b"x" * 32):
            with pytest.raises(exceptions.BadRequest):
                bucket.blob("secret", encryption_key=key).download_as_bytes()


class TestGcsfs:
    @pytest.mark.parametrize("data", [b"", b"ends in CR\r", BIG], ids=len)
    def test_round_trips(self, server, gcsfs_client, data):
        gcsfs_client.pipe_file("bkt/piped", data)
        with gcsfs_client.open("bkt/written", "wb", block_size=QUANTUM) as file:
            file.write(data)
        assert server.get("bkt/piped") == gcsfs_client.cat_file("bkt/written") == data

    def test_ranges(self, gcsfs_client):
        assert gcsfs_client.cat_file("bkt/digits", 2, 5) == b"234"
        assert gcsfs_client.cat_file("bkt/digits", -2) == b"89"

    def test_directory_operations(self, server, gcsfs_client):
        server.page_size = 2
        for name in ("d/a", "d/b", "d/e/f"):
            server.put(f"bkt/{name}", b"x")
        assert gcsfs_client.ls("bkt/d") == ["bkt/d/a", "bkt/d/b", "bkt/d/e"]
        gcsfs_client.copy("bkt/d/a", "bkt/copy")
        gcsfs_client.mv("bkt/d/b", "bkt/moved")
        gcsfs_client.merge("bkt/merged", ["bkt/copy", "bkt/moved"])
        gcsfs_client.rm("bkt/d", recursive=True)
        assert server.names("bkt") == ["copy", "digits", "merged", "moved"]


class TestReads:
    @pytest.mark.parametrize(
        ("asked", "status", "content_range", "body"),
        [
            ("2-4", 206, "bytes 2-4/10", b"234"),
            ("8-", 206, "bytes 8-9/10", b"89"),
            ("8-99", 206, "bytes 8-9/10", b"89"),
            ("-3", 206, "bytes 7-9/10", b"789"),
            ("-99", 206, "bytes 0-9/10", DIGITS),
            ("5-2", 200, None, DIGITS),
        ],
    )
    def test_ranges(self, server, asked, status, content_range, body):
        answer = ask(server, "GET", MEDIA, Range=f"bytes={asked}")
        assert (answer.status, answer.body, server.bytes_sent) == (status, body, len(body))
        assert answer.headers["Content-Range"] == content_range
        for name in ("hash", "stored-content-length", "stored-content-encoding"):
            assert (f"x-goog-{name}" in answer.headers) == (status == 200)

    def test_a_missing_object_is_a_line_of_text(self, server):
        answer = ask(server, "GET", f"{OBJECTS}/gone?alt=media")
        assert (answer.status, answer.body) == (404, b"No such object: bkt/gone")

    def test_metadata_can_lag_behind_the_data(self, server):
        server.put("bkt/digits", b"", storageClass="RAPID")
        server.grow("bkt/digits", b"ab", lag=True)
        server.grow("bkt/digits", b"cd", lag=True)
        assert ask(server, "GET", f"{OBJECTS}/digits").json()["size"] == "0"
        assert ask(server, "GET", OBJECTS).json()["items"][0]["size"] == "0"
        assert ask(server, "GET", MEDIA, Range="bytes=1-").headers["Content-Range"] == "bytes 1-3/4"
        server.grow("bkt/digits", b"")
        assert ask(server, "GET", f"{OBJECTS}/digits").json()["size"] == "4"

    @pytest.mark.parametrize("data", [b"", DIGITS])
    def test_range_past_the_end(self, server, data):
        server.put("bkt/digits", data)
        answer = ask(server, "GET", MEDIA, Range=f"bytes={len(data)}-")
        assert (answer.status, answer.headers["Content-Range"]) == (416, f"bytes */{len(data)}")
        assert not [name for name in answer.headers if name.startswith("x-goog-")]

    @pytest.mark.parametrize(
        ("state", "statuses"),
        [("live", [200, 200, 304]), ("replaced", [404, 412, 200]), ("versioned", [200, 412, 200])],
    )
    def test_reads_of_one_generation(self, server, state, statuses):
        server.create_bucket("bkt", versioning=state == "versioned")
        generation = server.put("bkt/digits", b"old")
        if state != "live":
            server.put("bkt/digits", b"new")
        keys = ("generation", "ifGenerationMatch", "ifGenerationNotMatch")
        assert [ask(server, "GET", f"{MEDIA}&{k}={generation}").status for k in keys] == statuses

    @pytest.mark.parametrize(
        ("accepted", "fields", "inflated"),
        [
            ("identity", {}, True),
            ("gzip", {}, False),
            ("identity", {"cacheControl": "no-transform"}, False),
            ("gzip", {"contentType": "application/gzip"}, True),
            ("gzip", {"contentType": "application/gzip", "cacheControl": "no-transform"}, False),
        ],
    )
    def test_transcoding(self, server, accepted, fields, inflated):
        packed = gzip.compress(DIGITS * QUANTUM)
        server.put("bkt/digits", packed, contentEncoding="gzip", **fields)
        answer = ask(server, "GET", MEDIA, Range="bytes=0-4", Accept_Encoding=accepted)
        expected = (200, DIGITS * QUANTUM) if inflated else (206, packed[:5])
        assert (answer.status, answer.body) == expected
        assert ("Content-Encoding" in answer.headers) != inflated
        assert ("Content-Length" in answer.headers) != inflated
        assert answer.headers["x-goog-stored-content-encoding"] == ("gzip" if inflated else None)

    def test_growing_keeps_the_generation(self, server):
        generation = server.put("bkt/digits", b"ab", storageClass="RAPID")
        server.grow("bkt/digits", b"cd")
        answer = ask(server, "GET", f"{MEDIA}&generation={generation}")
        assert (answer.body, answer.headers["x-goog-storage-class"]) == (b"abcd", "RAPID")
        assert answer.headers["x-goog-hash"] == f"crc32c={crc32c(b'abcd')}"

    def test_generations_are_unique_but_unordered(self, server):
        generations = [server.put("bkt/digits", b"") for _ in range(10)]
        assert len(set(generations)) == 10
        assert generations not in (sorted(generations), sorted(generations, reverse=True))


@pytest.mark.parametrize(
    ("query", "pages"),
    [
        ("maxResults=4", [["d", "d/", "d/a.txt", "d/e/f.txt"], ["digits"]]),
        ("delimiter=/&maxResults=1", [["d"], ["d/"], ["digits"]]),
        ("delimiter=/&prefix=d/", [["d/", "d/a.txt", "d/e/"]]),
        ("delimiter=/&includeTrailingDelimiter=true&maxResults=2", [["d", "d/"], ["digits", "d/"]]),
        ("startOffset=d/&endOffset=d/e/f.txt", [["d/", "d/a.txt"]]),
        ("matchGlob=d/*.{txt,csv}", [["d/a.txt"]]),
        ("matchGlob=**/[!a].txt", [["d/e/f.txt"]]),
        ("prefix=nothing", [[]]),
    ],
)
def test_listings(server, query, pages):
    for name in ("d/e/f.txt", "d/a.txt", "d/", "d"):
        server.put(f"bkt/{name}", b"")
    assert list_pages(server, query) == pages


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("?fields=items(name,size)&maxResults=1", {"items": [{"name": "d/a", "size": "0"}]}),
        (
            "?fields=items/name,prefixes&delimiter=/",
            {"items": [{"name": "digits"}], "prefixes": ["d/"]},
        ),
        ("?fields=prefixes", {}),
        ("/d%2Fa?fields=size,metadata/k", {"size": "0", "metadata": {"k": "1"}}),
    ],
)
def test_fields_leave_out_all_that_is_not_named(server, target, expected):
    server.put("bkt/d/a", b"", metadata={"k": "1", "other": "2"})
    ask(server, "GET", f"{OBJECTS}?fields=items(generation)")
    assert ask(server, "GET", OBJECTS + target).json() == expected


@pytest.mark.parametrize(
    "query",
    [
        "fields=items(name",
        "fields=a,,b",
        "fields=a)",
        "matchGlob=*&delimiter=-",
        "matchGlob=" + "x" * 1025,
    ],
    ids=range(5),
)
def test_malformed_listings_are_refused(server, query):
    assert ask(server, "GET", f"{OBJECTS}?{query}").status == 400


def test_kms_keys(server, client, bucket):
    key = "projects/p/locations/us/keyRings/r/cryptoKeys/k"
    secret = bucket.blob("secret", kms_key_name=key)
    secret.upload_from_string(DIGITS)
    assert (secret.kms_key_name, secret.crc32c) == (f"{key}/cryptoKeyVersions/1", crc32c(DIGITS))
    (listed,) = client.list_blobs("bkt", prefix="secret")
    assert (listed.crc32c, listed.md5_hash) == (None, None)
    for named in (None, key):
        copy = bucket.blob("copy", kms_key_name=named)
        copy.rewrite(secret)
        query, sources = f"kmsKeyName={named or ''}", {"sourceObjects": [{"name": "secret"}]}
        joined = ask(server, "POST", f"{OBJECTS}/joined/compose?{query}", sources).json()
        assert copy.kms_key_name == joined.get("kmsKeyName") == (named and secret.kms_key_name)
    assert ask(server, "POST", f"{UPLOAD}?name=x&kmsKeyName={secret.kms_key_name}").status == 400
    assert bucket.move_blob(secret, "moved").kms_key_name == secret.kms_key_name


class TestXmlReads:
    def test_ranges_carry_the_hash_of_the_whole(self, server):
        generation = server.put("bkt/d/a b", DIGITS)
        answer = ask(server, "GET", f"/bkt/d/a%20b?generation={generation}", Range="bytes=2-4")
        assert (answer.status, answer.body) == (206, b"234")
        assert answer.headers["x-goog-hash"].startswith(f"crc32c={crc32c(DIGITS)},md5=")
        assert answer.headers["x-goog-stored-content-length"] == "10"
        assert [(entry.operation, entry.api) for entry in server.requests] == [("read", "xml")]

    def test_head_has_no_body_and_keeps_the_connection(self, server):
        with connect(server.url) as connection:
            for name, status in [("gone", 404), ("digits", 200), ("digits", 200)]:
                connection.request("HEAD", f"/bkt/{name}")
                response = connection.getresponse()
                assert (response.status, response.read()) == (status, b"")
        assert (response.headers["Content-Length"], server.bytes_sent) == ("10", 0)

    def test_refusals(self, server):
        assert b"<Code>NoSuchKey</Code>" in ask(server, "GET", "/bkt/digits?generation=1").body
        assert b"<Code>NoSuchBucket</Code>" in ask(server, "GET", "/other/digits").body
        assert ask(server, "GET", "/bkt/digits", x_goog_if_generation_match="1").status == 412
        server.create_bucket("bkt", requester_pays=True)
        assert ask(server, "GET", "/bkt/digits").status == 400
        assert ask(server, "GET", "/bkt/digits", x_goog_user_project="me").status == 200
        server.without = ["xml"]
        assert ask(server, "GET", "/bkt/digits", x_goog_user_project="me").status == 404
        with pytest.raises(ValueError, match="grpc"):
            server.without = ["grpc"]


class TestUploads:
    @pytest.mark.parametrize("name", ["", ".", "..", "a\nb", "x" * 1025], ids=len)
    def test_invalid_names(self, server, name):
        answer = ask(server, "POST", f"{UPLOAD}?uploadType=media&name={quote(name)}", b"x")
        assert answer.status == answer.json()["error"]["code"] == 400
        with pytest.raises(ValueError, match="name"):
            server.put(f"bkt/{name}", b"x")

    def test_chunked_request_body(self, server):
        ask(server, "POST", f"{UPLOAD}?uploadType=media&name=new", iter([b"ab", BIG]))
        assert server.get("bkt/new") == b"ab" + BIG

    def test_resumable_protocol(self, server):
        uri = start_upload(server)

        def put(content_range: str, data: bytes = b"") -> tuple[int, str | None]:
            answer = ask(server, "PUT", uri, data, Content_Range=f"bytes {content_range}")
            return answer.status, answer.headers["Range"]

        kept = (308, f"bytes=0-{QUANTUM - 1}")
        assert put("*/*") == (308, None)
        assert put("0-9/*", DIGITS) == (400, None)
        assert put(f"{QUANTUM}-{2 * QUANTUM - 1}/*", BIG[:QUANTUM]) == (400, None)
        assert put(f"0-{QUANTUM - 1}/*", BIG[:QUANTUM]) == kept
        assert put(f"0-{QUANTUM - 1}/*", bytes(QUANTUM)) == put("*/*") == kept
        assert server.open_uploads == 1
        assert put(f"*/{QUANTUM}") == put(f"*/{QUANTUM}") == put("*/*") == (200, None)
        assert (server.get("bkt/new"), server.open_uploads) == (BIG[:QUANTUM], 0)

    def test_preconditions_are_checked_at_commit(self, server):
        uri = start_upload(server, "&ifGenerationMatch=0")
        server.put("bkt/new", b"first")
        assert ask(server, "PUT", uri, b"second").status == 412
        assert server.get("bkt/new") == b"first"

    def test_cancel(self, server):
        uri = start_upload(server)
        assert ask(server, "DELETE", uri).status == 499
        assert ask(server, "PUT", uri, b"x").status == 410
        assert (server.open_uploads, server.names("bkt")) == (0, ["digits"])


class TestUploadsInParts:
    @pytest.fixture
    def transfer(self, tmp_path):
        def run(blob, chunk_size=5 * KIB * KIB, **options):
            (tmp_path / "big").write_bytes(BIG)
            transfer_manager.upload_chunks_concurrently(
                str(tmp_path / "big"), blob, chunk_size=chunk_size, worker_type="thread", **options
            )

        return run

    @pytest.mark.parametrize("checksum", ["crc32c", "md5"])
    def test_transfer_manager(self, server, bucket, transfer, checksum):
        blob = bucket.blob("d/é ?#&<.bin")
        blob.metadata, blob.cache_control = {"owner": "me"}, "no-store"
        transfer(blob, content_type="text/x-test", checksum=checksum)
        stored = bucket.get_blob(blob.name)
        assert (server.get(f"bkt/{blob.name}"), server.bytes_received) == (BIG, len(BIG))
        assert (stored.crc32c, stored.md5_hash) == (crc32c(BIG), None)
        assert (stored.content_type, stored.cache_control) == ("text/x-test", "no-store")
        assert (stored.metadata, server.open_uploads) == ({"owner": "me"}, 0)

    @pytest.mark.parametrize("trouble", ["corrupt", "status", "small parts"])
    def test_transfer_manager_aborts(self, server, bucket, transfer, trouble):
        if trouble != "small parts":
            server.min_part_size = 1
            server.inject(trouble, operation="upload_part")
        with pytest.raises((DataCorruption, InvalidResponse)):
            transfer(bucket.blob("new"), chunk_size=KIB * KIB, retry=None)
        assert (server.names("bkt"), server.open_parts) == (["digits"], [])
        assert server.requests[-1].operation == "abort_multipart"

    def test_protocol(self, server):
        def complete(*parts):
            listed = (
                f"<Part><PartNumber>{n}</PartNumber><ETag>{e}</ETag></Part>" for n, e in parts
            )
            body = f"<CompleteMultipartUpload>{''.join(listed)}</CompleteMultipartUpload>"
            answer = ask(server, "POST", uri, body)
            return re.findall("<Code>(.*)</Code>", answer.body.decode())

        server.min_part_size = 1
        assert ask(server, "POST", "/bkt/new?uploads", x_goog_if_generation_match="0").status == 400
        started = ask(server, "POST", "/bkt/new?uploads").body.decode()
        uri = "/bkt/new?uploadId=" + re.search("<UploadId>(.*)</UploadId>", started)[1]
        wrong_hash = f"crc32c={crc32c(b'y')}"
        assert ask(server, "PUT", f"{uri}&partNumber=3", b"x", X_Goog_Hash=wrong_hash).status == 400
        two, one = (
            ask(server, "PUT", f"{uri}&partNumber={n}", n * 2).headers["ETag"] for n in "21"
        )
        assert server.open_parts == [("bkt/new", 1, 2), ("bkt/new", 2, 2)]
        assert (server.open_uploads, server.names("bkt")) == (1, ["digits"])
        assert complete() == ["MalformedXML"]
        assert complete((2, two), (1, one)) == ["InvalidPartOrder"]
        assert complete((1, two)) == ["InvalidPart"]
        assert [complete((1, one), (2, two)) for _ in range(2)] == [[], ["NoSuchUpload"]]
        assert (server.get("bkt/new"), server.open_parts) == (b"1122", [])

    def test_the_endpoint_or_the_rights_may_not_allow_it(self, server):
        server.grant(None, ["create"])
        assert ask(server, "POST", "/bkt/new?uploads").status == 403
        server.without = ["multipart"]
        assert ask(server, "POST", "/bkt/new?uploads").status == 404


class TestPermissions:
    def test_who_may_read(self, server):
        assert ask(server, "GET", MEDIA, Authorization="Bearer any").status == 200
        server.grant("reader", ["get"])
        reader = {"Authorization": "Bearer reader"}
        assert ask(server, "GET", MEDIA, **reader).status == 200
        assert ask(server, "GET", f"{OBJECTS}/missing", **reader).status == 404
        assert ask(server, "GET", OBJECTS, **reader).status == 403
        assert ask(server, "GET", MEDIA).status == 401
        server.grant(None, ["get"])
        server.revoke("reader")
        assert ask(server, "GET", MEDIA).status == 200
        assert ask(server, "GET", MEDIA, **reader).status == 401
        assert ask(server, "GET", MEDIA, Authorization="").status == 401

    def test_upload_uri_needs_no_credentials(self, server):
        uri = start_upload(server)
        server.grant("someone")
        assert ask(server, "PUT", uri, b"x").status == 200

    def test_google_auth_refreshes_against_the_token_endpoint(self, server):
        server.grant(None, [])
        credentials = Credentials(
            None, refresh_token="r", client_id="i", client_secret="s", token_uri=server.token_uri
        )
        credentials.refresh(AuthRequest())
        assert (credentials.token, credentials.valid) == ("local-token-1", True)
        assert ask(server, "GET", MEDIA, Authorization="Bearer local-token-1").status == 200
        server.token_lifetime = 5
        form = "grant_type=urn:ietf:params:oauth:grant-type:jwt-bearer&assertion=a.b.c"
        issued = ask(server, "POST", "/token", form).json()
        assert (issued["access_token"], issued["expires_in"]) == ("local-token-2", 5)


class TestLimitedRights:
    @pytest.mark.parametrize(
        ("method", "target", "body", "status"),
        [
            ("GET", "/team%2Fa", None, 200),
            ("GET", "/team", None, 403),
            ("GET", "?prefix=team/", None, 200),
            ("GET", "?prefix=team", None, 403),
            ("POST", "/digits/rewriteTo/b/bkt/o/team%2Fb", None, 200),
            ("POST", "/team%2Fa/rewriteTo/b/bkt/o/b", None, 403),
            ("POST", "/digits/moveTo/o/team%2Fb", None, 403),
            ("POST", "/team%2Fb/compose", {"sourceObjects": [{"name": "digits"}]}, 200),
            ("POST", "/team%2Fb/compose", {"sourceObjects": [{"name": "other"}]}, 403),
            (
                "POST",
                "/team%2Fb/compose",
                {"sourceObjects": [{"name": "digits"}], "deleteSourceObjects": True},
                403,
            ),
        ],
    )
    def test_prefixes(self, server, method, target, body, status):
        server.put("bkt/team/a", b"")
        server.grant("t", prefix="bkt/team/")
        server.grant("t", ["get"], prefix="bkt/digits")
        assert (
            ask(server, method, OBJECTS + target, body, Authorization="Bearer t").status == status
        )

    def test_asking_for_ones_permissions(self, server, bucket):
        asked = ["storage.objects.get", "storage.objects.list", "storage.folders.delete"]
        assert bucket.test_iam_permissions(asked) == asked
        server.grant(None, ["get", "folders"])
        server.grant(None, ["list"], prefix="bkt/team/")
        assert bucket.test_iam_permissions(asked) == asked[::2]


class TestChanges:
    @pytest.mark.parametrize("state", ["remembered", "forgotten", "unsupported"])
    def test_a_repeated_token_spares_a_rivals_object(self, server, state):
        server.without = ["idempotency_tokens"] if state == "unsupported" else []
        token = {"X_Goog_Gcs_Idempotency_Token": "1"}
        assert ask(server, "DELETE", f"{OBJECTS}/digits", **token).status == 204
        server.put("bkt/digits", b"rival")
        server.advance(61 if state == "forgotten" else 0)
        assert ask(server, "DELETE", f"{OBJECTS}/digits", **token).status == 204
        assert server.names("bkt") == (["digits"] if state == "remembered" else [])

    @pytest.mark.parametrize(("without", "left"), [([], []), (["delete_source_objects"], ["tail"])])
    def test_compose_can_delete_its_sources(self, server, bucket, without, left):
        server.without = without
        server.put("bkt/tail", b"!")
        sources = [bucket.blob("digits"), bucket.blob("tail")]
        bucket.blob("digits").compose(sources, delete_source_objects=True)
        assert (server.get("bkt/digits"), server.names("bkt")) == (DIGITS + b"!", ["digits", *left])

    def test_missing_routes(self, server):
        server.without = ["batch", "move"]
        assert ask(server, "POST", "/batch/storage/v1").status == 404
        assert ask(server, "POST", f"{OBJECTS}/digits/moveTo/o/b").status == 404

    def test_a_lost_upload_stays_lost(self, server):
        server.inject("lose_upload")
        uri = start_upload(server)
        assert [ask(server, "PUT", uri, b"x").status for _ in range(2)] == [410, 410]
        assert (server.open_uploads, server.names("bkt")) == (0, ["digits"])

    def test_a_slow_rewrite_is_silent_until_its_bytes_have_moved(self, server):
        server.inject("slow_rewrite", rate=0.001)
        with connect(server.url) as connection:
            connection.request("POST", f"{OBJECTS}/digits/rewriteTo/b/bkt/o/copy")
            assert select.select([connection.sock], [], [], 0.05)[0] == []
            server.clear_faults()
            assert json.load(connection.getresponse())["done"]

    def test_the_step_of_a_rewrite_is_whole_mebibytes_and_fixed(self, server):
        server.put("bkt/big", BIG)
        target = f"{OBJECTS}/big/rewriteTo/b/bkt/o/copy?maxBytesRewrittenPerCall="
        assert ask(server, "POST", f"{target}1000").status == 400
        token = ask(server, "POST", f"{target}{1 << 20}").json()["rewriteToken"]
        assert ask(server, "POST", f"{target}{2 << 20}&rewriteToken={token}").status == 400
        second = ask(server, "POST", f"{target}{1 << 20}&rewriteToken={token}").json()
        assert second["totalBytesRewritten"] == str(2 << 20)


class TestFolders:
    FOLDERS = "/storage/v1/b/bkt/folders"

    @pytest.fixture(autouse=True)
    def tree(self, server):
        server.put("bkt/d/e/f", b"x")
        server.create_bucket("bkt", hierarchical=True)
        server.create_folder("bkt/d/empty")

    def test_a_folder_outlives_its_objects(self, server):
        assert ask(server, "DELETE", f"{self.FOLDERS}/d%2Fe%2F").status == 409
        server.delete("bkt/d/e/f")
        assert ask(server, "GET", f"{self.FOLDERS}/d%2Fe%2F").json()["name"] == "d/e/"
        assert list_pages(server, "delimiter=/") == [["digits"]]
        names = ["d", "d%2Fe", "d%2Fempty", "d", "d"]
        statuses = [ask(server, "DELETE", f"{self.FOLDERS}/{name}%2F").status for name in names]
        assert (statuses, server.folders("bkt")) == ([409, 204, 204, 204, 404], [])

    def test_listings(self, server):
        server.put("bkt/d/e/", b"")
        server.put("bkt/d/e0", b"")
        server.page_size = 1
        query = "delimiter=/&includeFoldersAsPrefixes=true&includeTrailingDelimiter=true&prefix="
        assert list_pages(server, f"{query}d/") == [["d/e/"], ["d/e/"], ["d/e0"], ["d/empty/"]]
        assert list_pages(server, f"{query}d/empty/") == [[]]
        assert ask(server, "GET", f"{OBJECTS}?includeFoldersAsPrefixes=true").status == 400
        page = ask(server, "GET", f"{self.FOLDERS}?prefix=d/&pageToken=d/e/").json()
        assert (page["items"][0]["name"], page["nextPageToken"]) == ("d/e/", "d/empty/")

    def test_creating(self, server):
        queries = ["", "?recursive=true", ""]
        statuses = [ask(server, "POST", self.FOLDERS + q, {"name": "x/y/"}).status for q in queries]
        assert (statuses, server.folders("bkt")[-2:]) == ([404, 200, 409], ["x/", "x/y/"])

    @pytest.mark.parametrize("fails", [False, True])
    def test_renaming(self, server, fails):
        server.inject("unfinished_operation")
        assert ask(server, "POST", f"{self.FOLDERS}/d%2Fe/renameTo/folders/d%2Fempty").status == 409
        server.inject("failed_operation", times=int(fails))
        started = ask(server, "POST", f"{self.FOLDERS}/d%2F/renameTo/folders/n%2F").json()
        target = "/storage/v1/b/" + started["name"].removeprefix("projects/_/buckets/")
        first, second = (ask(server, "GET", target).json() for _ in range(2))
        assert [state["done"] for state in (started, first, second)] == [False, False, True]
        assert ("error" in second, "response" in second) == (fails, not fails)
        top = "d" if fails else "n"
        assert server.folders("bkt") == [f"{top}/", f"{top}/e/", f"{top}/empty/"]
        assert server.get(f"bkt/{top}/e/f") == b"x"

    def test_kinds_of_bucket(self, server):
        def layout():
            return ask(server, "GET", "/storage/v1/b/bkt/storageLayout").json()

        assert layout()["hierarchicalNamespace"] == {"enabled": True}
        server.create_bucket("bkt", zonal=True)
        assert layout()["locationType"] == "zone"
        assert ask(server, "POST", f"{UPLOAD}?name=new", b"x").status == 400
        server.create_bucket("bkt")
        assert "hierarchicalNamespace" not in layout()
        assert ask(server, "GET", f"{self.FOLDERS}/d%2F").status == 409


class TestFaults:
    @pytest.mark.parametrize(
        ("kind", "params", "status", "content_range", "body"),
        [
            ("ignore_range", {}, 200, None, DIGITS),
            ("wrong_range", {}, 206, "bytes 3-6/10", b"3456"),
            ("wrong_range", {"shift": -2}, 206, "bytes 0-3/10", b"0123"),
            ("short_range", {}, 206, "bytes 2-3/10", b"23"),
            ("wrong_length", {}, 206, "bytes 2-5/10", b"23"),
            ("corrupt", {}, 206, "bytes 2-5/10", b"23\xcb5"),
            ("drip", {"pieces": 7, "seconds": 0}, 206, "bytes 2-5/10", b"2345"),
            ("delay", {"seconds": 0}, 206, "bytes 2-5/10", b"2345"),
            ("redirect", {"location": "/elsewhere"}, 307, None, b""),
        ],
    )
    def test_bent_reads(self, server, kind, params, status, content_range, body):
        server.inject(kind, **params)
        answer = ask(server, "GET", MEDIA, Range="bytes=2-5")
        assert (answer.status, answer.body) == (status, body)
        assert answer.headers["Content-Range"] == content_range
        assert ask(server, "GET", MEDIA, Range="bytes=2-5").body == b"2345"
        assert server.faults_injected == 1

    def test_headers(self, server):
        server.inject("headers", headers={"date": None, "X-Goog-Generation": "7"})
        headers = ask(server, "GET", MEDIA).headers
        assert (headers["Date"], headers.get_all("x-goog-generation")) == (None, ["7"])

    def test_matching(self, server):
        server.inject("status", name="other", status=500)
        server.inject("status", operation="stat", status=502)
        server.inject("status", skip=1, times=2, status=429)
        assert [ask(server, "GET", MEDIA).status for _ in range(4)] == [200, 429, 429, 200]
        server.inject("status", times=None, probability=0.5)
        assert {ask(server, "GET", MEDIA).status for _ in range(20)} == {200, 503}

    @pytest.mark.parametrize(
        ("kind", "params"),
        [
            ("explode", {}),
            ("cut", {"seconds": 1}),
            ("cut", {"after": -1}),
            ("call", {}),
            ("status", {"operation": "download"}),
            ("empty_page", {"operation": "read"}),
        ],
    )
    def test_mistakes_are_refused(self, server, kind, params):
        with pytest.raises(ValueError, match=kind):
            server.inject(kind, **params)

    @pytest.mark.parametrize(("kind", "left"), [("reset", ["digits"]), ("lose_reply", [])])
    def test_dropped_connections(self, server, kind, left):
        server.inject(kind)
        with pytest.raises(ConnectionError):
            ask(server, "DELETE", f"{OBJECTS}/digits")
        assert server.names("bkt") == left

    def test_cut(self, server):
        server.inject("cut", after=3)
        with pytest.raises(http.client.IncompleteRead) as caught:
            ask(server, "GET", MEDIA)
        assert (caught.value.partial, server.bytes_sent) == (b"012", 3)

    def test_stall_resumes_when_cleared(self, server):
        server.inject("stall")
        with connect(server.url) as connection:
            connection.request("GET", MEDIA)
            response = connection.getresponse()
            assert (response.read(5), server.bytes_sent) == (b"01234", 5)
            server.clear_faults()
            assert response.read() == b"56789"

    def test_ignore_generation(self, server):
        generation = server.put("bkt/digits", b"new")
        server.inject("ignore_generation")
        answer = ask(server, "GET", f"{MEDIA}&generation=1&ifGenerationMatch=1")
        assert (answer.body, answer.headers["x-goog-generation"]) == (b"new", str(generation))

    def test_corrupt_upload_fails_its_checksum(self, server):
        server.inject("corrupt")
        target, claim = f"{UPLOAD}?uploadType=media&name=new", f"crc32c={crc32c(DIGITS)}"
        statuses = [ask(server, "POST", target, DIGITS, X_Goog_Hash=claim).status for _ in range(2)]
        assert statuses == [400, 200]

    def test_partial_chunk(self, server):
        server.inject("partial_chunk")
        answer = ask(server, "PUT", start_upload(server), BIG[: 3 * QUANTUM])
        assert (answer.status, answer.headers["Range"]) == (308, f"bytes=0-{QUANTUM - 1}")

    def test_empty_page(self, server):
        server.inject("empty_page", times=2)
        assert list_pages(server, "") == [[], [], ["digits"]]

    def test_hooks_run_in_parallel_and_may_use_the_server(self, server):
        both_arrived = threading.Barrier(2, timeout=TIMEOUT)

        def overwrite(request: LoggedRequest) -> None:
            server.put(f"{request.bucket}/{request.name}", b"new")
            both_arrived.wait()

        server.inject("call", hook=overwrite, times=2)
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(lambda _: ask(server, "GET", MEDIA).body, "ab")) == [b"new"] * 2


class SimulatedTime:
    """Stands in for the time of the server's network: a sleep moves it on at once."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        monkeypatch.setattr(Network, "now", lambda _: self.now)
        monkeypatch.setattr(Network, "sleep", lambda _, seconds: self.sleep(seconds))

    def sleep(self, seconds):
        self.now += max(seconds, 0)


class TestNetwork:
    @pytest.fixture
    def simulated(self, monkeypatch):
        return SimulatedTime(monkeypatch)

    @pytest.mark.parametrize(("stream_rate", "slowest"), [(None, 1e6), (2e6, 1e6), (5e5, 5e5)])
    def test_the_lower_rate_paces_both_directions(self, server, simulated, stream_rate, slowest):
        server.link_rate, server.stream_rate = 1e6, stream_rate
        ask(server, "POST", f"{UPLOAD}?uploadType=media&name=digits", BIG)
        assert simulated.now == pytest.approx(len(BIG) / slowest, rel=0.01)
        assert ask(server, "GET", MEDIA).body == BIG
        assert simulated.now == pytest.approx(2 * len(BIG) / slowest, rel=0.01)

    def test_bodies_take_turns_on_the_link(self, monkeypatch):
        waits = []
        monkeypatch.setattr(Network, "now", lambda _: 0.0)
        monkeypatch.setattr(Network, "sleep", lambda _, seconds: waits.append(seconds))
        network = Network(0, None, link_rate=64 * KIB, connect_latency=0)
        first, second, upload = (
            Pacer(network, n) for n in (network.down, network.down, network.up)
        )
        for pacer in (first, second, upload, first, second):
            pacer.wait_for(pacer.slice_bytes)
        assert waits == [1, 2, 1, 3, 4]

    def test_a_connection_is_paid_for_once_and_not_by_control_routes(self, server, simulated):
        server.latency, server.connect_latency = 1, 10
        ask(server, "GET", "/_local/counters")
        with connect(server.url) as connection:
            for _ in range(2):
                connection.request("GET", MEDIA)
                connection.getresponse().read()
        assert simulated.now == 12

    @pytest.mark.parametrize("turns_read", [0, 2])
    def test_a_client_that_hangs_up_leaves_the_link(self, server, monkeypatch, turns_read):
        hung_up, turns = threading.Event(), []

        def sleep(_, seconds):
            if seconds > 0:
                turns.append(threading.current_thread())
                assert len(turns) <= turns_read or hung_up.wait(TIMEOUT)

        monkeypatch.setattr(Network, "sleep", sleep)
        server.put("bkt/digits", BIG)
        server.link_rate = 1
        with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), TIMEOUT) as sock:
            sock.sendall(f"GET {MEDIA} HTTP/1.1\r\n\r\n".encode())
            received = b""
            while len(received) <= turns_read * 64 * KIB:
                received += sock.recv(len(BIG))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        hung_up.set()
        for thread in turns[:1]:
            thread.join(TIMEOUT)
        assert len(turns) <= turns_read + 1
        assert server.bytes_sent == turns_read * 64 * KIB

    def test_an_upload_that_is_cut_off_counts(self, server):
        server.link_rate = 1e12
        with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), TIMEOUT) as sock:
            head = f"POST {UPLOAD}?name=new HTTP/1.1\r\nContent-Length: {len(BIG)}\r\n\r\n"
            sock.sendall(head.encode() + BIG[:QUANTUM])
            sock.shutdown(socket.SHUT_WR)
            assert sock.recv(KIB) == b""
        assert (server.bytes_received, server.names("bkt")) == (QUANTUM, ["digits"])


def test_dates_follow_the_servers_clock():
    with LocalGCS(clock=lambda: 86400.75, object_age=3600) as server:
        server.put("bkt/digits", DIGITS)
        server.put("bkt/young", DIGITS, age=1)
        server.advance(60)
        headers = ask(server, "GET", MEDIA, Range="bytes=0-1").headers
        assert headers["Date"] == "Fri, 02 Jan 1970 00:01:00 GMT"
        assert headers["Last-Modified"] == "Thu, 01 Jan 1970 23:00:00 GMT"
        assert ask(server, "GET", f"{OBJECTS}/young").json()["updated"].endswith("23:59:59.750Z")
        uploaded = ask(server, "POST", f"{UPLOAD}?name=new", b"x").json()
        assert uploaded["updated"] == "1970-01-02T00:01:00.750Z"


class TestServer:
    def test_log_and_keep_alive(self, server):
        with connect(server.url) as connection:
            for target in (f"{OBJECTS}/a%2Fb", MEDIA):
                connection.request("GET", target, headers={"X-Mark": "1"})
                connection.getresponse().read()
            assert server.open_connections == 1
        stat, read = server.requests
        assert (stat.operation, stat.bucket, stat.name, stat.status) == ("stat", "bkt", "a/b", 404)
        assert (read.method, read.query, read.headers["x-mark"]) == ("GET", {"alt": "media"}, "1")
        server.reset_counters()
        assert (server.requests, server.request_count, server.bytes_sent) == ([], 0, 0)

    def test_many_objects_at_once(self, server):
        server.put_many("bkt", ["b", "a"], b"x")
        ask(server, "POST", "/_local/objects/bkt/", {"names": ["c"], "size": 2})
        assert [server.get(f"bkt/{name}") for name in "abc"] == [b"x", b"x", bytes(2)]
        assert ask(server, "POST", "/_local/objects/bkt/", {"names": "c"}).status == 400

    def test_missing_things_raise_key_error(self, server):
        for method in (server.get, server.delete, server.names):
            with pytest.raises(KeyError):
                method("bkt/missing")

    def test_malformed_request_gets_400(self, server):
        with socket.create_connection(("127.0.0.1", urlsplit(server.url).port), TIMEOUT) as sock:
            sock.sendall(b"nonsense\r\n\r\n")
            assert sock.recv(KIB).startswith(b"HTTP/1.1 400")

    @pytest.mark.parametrize("hold", ["stall", "pace"])
    def test_leaving_ends_held_replies_and_all_threads(self, hold):
        threads_before = set(threading.enumerate())
        with LocalGCS(stream_rate=0.001 if hold == "pace" else None) as server:
            server.put("bkt/digits", DIGITS)
            if hold == "stall":
                server.inject("stall", after=0)
            connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=TIMEOUT)
            connection.request("GET", MEDIA)
            response = connection.getresponse()
        assert not [t for t in set(threading.enumerate()) - threads_before if "LocalGCS" in t.name]
        with closing(connection), pytest.raises(http.client.IncompleteRead):
            response.read()

    def test_https(self):
        authority = trustme.CA()
        server_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(server_context)
        client_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        authority.configure_trust(client_context)
        with LocalGCS(ssl_context=server_context) as server:
            server.put("bkt/digits", BIG)
            address = urlsplit(server.url)
            assert address.scheme == "https"
            connection = http.client.HTTPSConnection(
                address.netloc, timeout=TIMEOUT, context=client_context
            )
            # A client that never shakes hands must not hold up the next one.
            with socket.create_connection(("127.0.0.1", address.port)), closing(connection):
                connection.request("GET", MEDIA)
                assert connection.getresponse().read() == BIG

    def test_own_process_is_steered_over_http(self):
        command = [sys.executable, "-m", "gcsblockfs.testing", "--bucket", "bkt"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                url = process.stdout.readline().strip()
                put = ask_url(url, "PUT", "/_local/objects/bkt/digits?contentType=a/b", DIGITS)
                ask_url(url, "POST", "/_local/network", {"latency": 0.001, "stream_rate": 1e9})
                link = {"link_rate": 1e9, "connect_latency": 0.001}
                assert ask_url(url, "POST", "/_local/network", link).status == 200
                assert ask_url(url, "POST", "/_local/network", {"closing": 1}).status == 400
                ask_url(url, "POST", "/_local/inject", {"kind": "status", "status": 429})
                assert ask_url(url, "POST", "/_local/inject", {"kind": "explode"}).status == 400
                assert ask_url(url, "GET", MEDIA).status == 429
                headers = ask_url(url, "GET", MEDIA).headers
                assert int(headers["x-goog-generation"]) == put.json()["generation"]
                assert headers["Content-Type"] == "a/b"
                assert ask_url(url, "GET", "/_local/counters").json() == {
                    "requests": 2,
                    "bytes_sent": 10,
                    "bytes_received": 0,
                    "faults_injected": 1,
                }
                ask_url(url, "DELETE", "/_local/objects/bkt/")
                assert ask_url(url, "GET", MEDIA).status == 404
                process.send_signal(signal.SIGTERM)
                assert process.wait(TIMEOUT) == 0
            finally:
                process.kill()
