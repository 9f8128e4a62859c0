"""The package's own HTTP/1.1 client, against scripted replies."""

import gzip
import socket

import pytest
from helpers import PATIENCE, MiB, raises_code, random_bytes
from raw_servers import Closing, RawServer, checksum_of, chunks, reply

from gcsblockfs import Code

BODY = random_bytes(100_000)
LABELS = {"X_Goog_Generation": "7", "Content_Range": f"bytes 0-{len(BODY) - 1}/{len(BODY)}"}
LABELS.update(checksum_of(BODY))
CHUNKED = {"length": False, "Transfer_Encoding": "chunked"}
PLAIN = reply(206, BODY, **LABELS)
RESOURCE = b'{"name": "key", "bucket": "bucket", "size": "5", "generation": "7"}'


@pytest.mark.parametrize(
    ("answer", "connection_count"),
    [
        pytest.param(PLAIN, 1, id="content-length"),
        pytest.param(
            b"HTTP/1.1 100 Continue\r\n\r\n" + reply(103, length=False, Link="x") + PLAIN,
            1,
            id="interim",
        ),
        pytest.param(reply(206, chunks(BODY), **CHUNKED, **LABELS), None, id="chunked"),
        pytest.param(
            Closing(reply(206, BODY, length=False, **LABELS)), 2, id="ends with the connection"
        ),
        pytest.param(reply(206, BODY, Connection="Close", **LABELS), 2, id="connection: close"),
        pytest.param(reply(206, BODY, "1.0", **LABELS), 2, id="HTTP/1.0"),
    ],
)
def test_data_arrives_in_every_framing(make_fs, answer, connection_count):
    with RawServer(answer) as raw:
        fs = make_fs(endpoint_url=raw.url, retry_deadline=0)
        assert fs.cat_file("bucket/a") == fs.cat_file("bucket/b") == BODY
        assert len(raw.heads) == 2
        assert connection_count in (None, len(raw.accepted))


@pytest.mark.parametrize(
    "answer",
    [
        reply(200, gzip.compress(RESOURCE), Content_Encoding="gzip"),
        reply(200, chunks(gzip.compress(RESOURCE), 7), Content_Encoding="gzip", **CHUNKED),
        reply(200, chunks(RESOURCE, 11, b"Trailer: 1\r\n"), **CHUNKED),
    ],
    ids=["gzip", "chunked gzip", "trailer"],
)
def test_metadata_is_decoded_and_its_connection_kept(make_fs, answer):
    with RawServer(answer) as raw:
        fs = make_fs(endpoint_url=raw.url, retry_deadline=0, metadata_ttl=0)
        assert fs.size("bucket/key") == fs.size("bucket/key") == 5
        assert (len(raw.heads), len(raw.accepted)) == (2, 1)


GARBAGE = {
    "nothing": b"",
    "not HTTP": b"SSH-2.0-OpenSSH\r\n",
    "half a head": PLAIN[:30],
    "endless line": b"HTTP/1.1 206 X\r\nA: " + b"a" * 100_000,
    "endless headers": b"HTTP/1.1 206 X\r\n" + b"A: b\r\n" * 1000,
    "negative length": reply(206, BODY, length=False, Content_Length="-1", **LABELS),
    "two lengths": reply(206, BODY, Content_Length="5", **LABELS),
    "short body": PLAIN[:-1],
    "short unframed body": reply(206, BODY[:-1], length=False, **LABELS),
    "bad chunk size": reply(206, b"zz\r\n", **CHUNKED, **LABELS),
    "overlong chunk": reply(206, b"1\r\nab\r\n" + chunks(BODY), **CHUNKED, **LABELS),
    "chunks end early": reply(206, chunks(BODY[:5000]), **CHUNKED, **LABELS),
}


@pytest.mark.parametrize("kind", GARBAGE)
def test_a_malformed_reply_is_retried_then_unavailable(make_fs, kind):
    with RawServer(Closing(GARBAGE[kind]), PLAIN) as raw:
        assert make_fs(endpoint_url=raw.url).cat_file("bucket/a") == BODY
    with RawServer(Closing(GARBAGE[kind])) as raw, raises_code(Code.UNAVAILABLE):
        make_fs(endpoint_url=raw.url, retry_deadline=0.5).cat_file("bucket/a")


def test_metadata_that_does_not_inflate_is_retried(make_fs):
    with RawServer(reply(200, RESOURCE, Content_Encoding="gzip"), reply(200, RESOURCE)) as raw:
        assert make_fs(endpoint_url=raw.url).size("bucket/key") == 5


def test_a_web_page_in_place_of_metadata_is_an_error_with_a_code(make_fs):
    with RawServer(reply(200, b"<html>")) as raw, raises_code(Code.UNKNOWN, match="endpoint"):
        make_fs(endpoint_url=raw.url).info("bucket/key")


def test_an_upload_refused_before_it_was_read_reports_the_refusal(make_fs):
    with RawServer(Closing(reply(403, b"not you"))) as raw:
        with pytest.raises(PermissionError, match="not you"):
            make_fs(endpoint_url=raw.url).pipe_file("bucket/key", bytes(8 * MiB))
        assert len(raw.heads) == 1


@pytest.mark.parametrize(("is_change", "retries"), [(True, 0), (False, 1)])
def test_a_connection_that_the_server_closed_is_replaced(make_fs, is_change, retries):
    with RawServer(Closing(PLAIN), reply(200, RESOURCE) if is_change else PLAIN) as raw:
        fs = make_fs(endpoint_url=raw.url)
        assert fs.cat_file("bucket/a") == BODY
        assert raw.hung_up.wait(PATIENCE)
        if is_change:
            fs.setxattrs("bucket/key", colour="red")
        else:
            assert fs.cat_file("bucket/b") == BODY
        assert fs.stats().retries <= retries
        assert len(raw.accepted) == 2


def test_a_port_that_refuses_connections_is_unavailable(make_fs):
    with socket.socket() as bound, raises_code(Code.UNAVAILABLE):
        bound.bind(("127.0.0.1", 0))
        make_fs(endpoint_url=f"http://127.0.0.1:{bound.getsockname()[1]}").cat_file("bucket/a")
