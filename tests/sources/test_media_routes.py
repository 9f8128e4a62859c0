"""Which API a first read uses, and the sizes that no reply can have."""

import json

import pytest
from helpers import KiB, MiB, raises_code
from raw_servers import RawServer, checksum_of, reply, session_on

from gcsblockfs import Code, ObjectVersion
from gcsblockfs._gcs.download import GCSSource

DATA = b"data"
FOUND = reply(206, DATA, Content_Range="bytes 0-3/4", x_goog_generation=1, **checksum_of(DATA))


def xml_error(status, code):
    body = f"<?xml version='1.0'?><Error><Code>{code}</Code><Message>no</Message></Error>"
    return reply(status, body.encode(), Content_Type="application/xml")


def apis(raw):
    return ["json" if "/storage/v1/" in head else "xml" for head in raw.heads]


@pytest.mark.parametrize("status", [400, 403, 404, 501])
def test_an_endpoint_with_no_xml_route_is_read_through_json_from_then_on(make_fs, status):
    with RawServer(reply(status, b"no such route"), FOUND) as raw:
        fs = make_fs(endpoint_url=raw.url, read_ahead=False)
        assert fs.cat_file("bucket/a") == fs.cat_file("bucket/b") == DATA
        assert apis(raw) == ["xml", "json", "json"]


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (xml_error(404, "NoSuchKey"), FileNotFoundError),
        (xml_error(403, "AccessDenied"), PermissionError),
    ],
    ids=["missing", "denied"],
)
def test_the_xml_apis_own_refusal_is_final(make_fs, answer, error):
    with RawServer(answer, FOUND) as raw:
        with pytest.raises(error):
            make_fs(endpoint_url=raw.url).cat_file("bucket/a", 0, 4)
        assert apis(raw).count("xml") == 1
        assert not any("alt=media" in head for head in raw.heads)


def test_one_bucket_that_xml_cannot_serve_does_not_turn_it_off(make_fs):
    with RawServer(FOUND, xml_error(400, "InvalidArgument"), FOUND) as raw:
        fs = make_fs(endpoint_url=raw.url, read_ahead=False)
        assert [fs.cat_file(path) for path in ("bucket/a", "other/b", "bucket/c")] == [DATA] * 3
        assert apis(raw) == ["xml", "xml", "json", "xml"]


@pytest.mark.parametrize("call", ["cat_file", "info"])
def test_a_size_that_no_object_can_have_is_refused(make_fs, call):
    resource = {"name": "a", "bucket": "bucket", "generation": "1", "size": str(1 << 60)}
    answers = {
        "cat_file": reply(206, DATA, Content_Range=f"bytes 0-3/{1 << 60}", x_goog_generation=1),
        "info": reply(200, json.dumps(resource).encode()),
    }
    with RawServer(answers[call]) as raw, raises_code(Code.UNKNOWN, "bucket/a.*size"):
        getattr(make_fs(endpoint_url=raw.url), call)("bucket/a")


def test_a_transcoded_body_longer_than_its_stored_bytes_can_give_is_refused():
    version = ObjectVersion("1", 100, content_encoding="gzip")
    with RawServer(reply(200, bytes(MiB))) as raw:
        body = GCSSource(session_on(raw.url)).open_inflated("bucket/a", version)
        with body, raises_code(Code.UNKNOWN, "bucket/a.*inflate"):
            while body.read(16 * KiB):
                pass
        assert 100_000 < body.position < 128 * KiB
