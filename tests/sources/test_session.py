"""What a session tells the layers above it about a request, and the options that it parses."""

import socket

import pytest
from helpers import raises_code
from raw_servers import Closing, RawServer, checksum_of, reply, session_on

from gcsblockfs import Code
from gcsblockfs._gcs.session import error_message
from gcsblockfs._http.faults import Fault

ONE_BYTE = {"X_Goog_Generation": "7", "Content_Range": "bytes 0-0/1"}


def call(session, method="DELETE", **options):
    return session.call(method, session.url("/thing"), {}, **options)


@pytest.mark.parametrize(
    ("earlier", "may_have_landed"),
    [
        ([], False),
        ([reply(429)], False),
        ([reply(503)], True),
        ([Closing(b"")], True),
        ([reply(503), reply(429)], True),
    ],
)
def test_a_fault_says_whether_an_earlier_attempt_may_have_landed(earlier, may_have_landed):
    with RawServer(*earlier, reply(412)) as raw, pytest.raises(Fault) as caught:
        call(session_on(raw.url))
    assert (caught.value.status, caught.value.follows_retry) == (412, may_have_landed)


def test_nothing_lands_without_a_connection():
    with socket.socket() as bound, pytest.raises(Fault, match="gave up") as caught:
        bound.bind(("127.0.0.1", 0))
        call(session_on(f"http://127.0.0.1:{bound.getsockname()[1]}"))
    assert (caught.value.status, caught.value.follows_retry) == (None, False)


def test_all_attempts_at_one_change_carry_one_token():
    with RawServer(reply(503), Closing(b""), reply(204)) as raw:
        session = session_on(raw.url)
        for method in ("DELETE", "DELETE", "GET"):
            call(session, method)
    *repeats, other, read = (head.partition("Idempotency-Token: ")[2][:36] for head in raw.heads)
    assert len(repeats) == 3 and len(set(repeats)) == 1
    assert other not in ("", *repeats) and not read


def test_patience_outlasts_the_timeout(server):
    server.latency = 0.2
    session = session_on(server.url, timeout=0.02, retry_deadline=0)
    url = session.url("/storage/v1/b/bucket")
    assert session.call("GET", url, {}, patience=60).json()["name"] == "bucket"
    with pytest.raises(Fault) as caught:
        session.call("GET", url, {})
    assert caught.value.code is Code.DEADLINE_EXCEEDED


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b'{"error": {"message": "no  way"}}', "no way"),
        (
            b"<?xml version='1.0'?><Error><Code>Denied</Code><Message>a &amp; b</Message></Error>",
            "Denied: a & b",
        ),
        (b"see /o?upload_id=secret", "see /o?upload_id=<hidden>"),
        (b"[" * 100_000, "[" * 400),
    ],
    ids=["JSON", "XML", "text", "deep"],
)
def test_the_servers_reason_is_read_in_every_form(body, message):
    assert error_message(body) == message


@pytest.mark.parametrize(
    ("typed", "billed"),
    [(each, None) for each in (False, None, 0, "no", "0", "False", " off ", "")]
    + [(each, "mine") for each in (True, 1, "yes", "1", "TRUE")]
    + [(" other ", "other"), (123456, "123456"), ("example.com:app", "example.com:app")],
)
def test_requester_pays_as_typed_bills_the_project_meant(server, make_fs, typed, billed):
    server.put("bucket/key", b"x")
    assert make_fs(requester_pays=typed, project="mine").cat_file("bucket/key") == b"x"
    assert server.requests[0].query.get("userProject") == billed


@pytest.mark.parametrize("typed", ["my project", ["mine"], 1.5])
def test_requester_pays_that_is_neither_flag_nor_project_is_refused(make_fs, typed):
    with raises_code(Code.INVALID_ARGUMENT, match="requester_pays"):
        make_fs(requester_pays=typed)


@pytest.mark.parametrize(
    "typed",
    ["http://{}/storage/v1", "http://{}/storage/v1/b/", " http://{}/\n", "{}", "HTTP://{}"],
)
def test_an_endpoint_as_typed_reaches_the_server(server, make_fs, typed):
    server.put("bucket/key", b"x")
    fs = make_fs(endpoint_url=typed.format(server.url.removeprefix("http://")))
    assert fs.cat_file("bucket/key") == b"x"
    assert fs.ls("bucket", detail=False) == ["bucket/key"]


def test_an_endpoint_with_no_scheme_is_https_unless_it_is_this_machine():
    assert session_on("storage.test/base/storage/v1").endpoint == "https://storage.test/base"
    assert session_on("localhost:4443").endpoint == "http://localhost:4443"


@pytest.mark.parametrize(
    "typed", ["gs://bucket", "http://", "http://a b", "http:/host", "host:port", "http://a?b", 5]
)
def test_an_endpoint_that_is_no_url_is_refused(make_fs, typed):
    with raises_code(Code.INVALID_ARGUMENT, match="endpoint_url"):
        make_fs(endpoint_url=typed)


def test_errors_name_the_option_that_would_help(server, make_fs, monkeypatch):
    server.create_bucket("paid", requester_pays=True)
    with pytest.raises(OSError, match="requester_pays=True"):
        make_fs().cat_file("paid/key")
    server.inject("stall", times=None, after=None)
    with pytest.raises(TimeoutError, match=r"timeout=.*retry_deadline="):
        make_fs(timeout=0.01, retry_deadline=0).cat_file("bucket/key")
    with RawServer() as raw, pytest.raises(OSError, match=r"http://.*endpoint_url"):
        raw._serve = lambda peer: peer.sendall(reply(400))
        make_fs(endpoint_url=f"https://{raw.address}").cat_file("bucket/key")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "ftp://localhost")
    with raises_code(Code.INVALID_ARGUMENT, match="STORAGE_EMULATOR_HOST"):
        make_fs(endpoint_url=None)


def test_a_long_attempt_that_kept_moving_does_not_use_up_the_deadline(make_fs, clock):
    def slow_then_failed(peer):
        clock.advance(1000)
        peer.sendall(reply(503))

    with RawServer(slow_then_failed, reply(206, b"x", **ONE_BYTE, **checksum_of(b"x"))) as raw:
        assert make_fs(endpoint_url=raw.url).cat_file("bucket/key") == b"x"


@pytest.mark.parametrize(
    ("date", "seconds"),
    [("Sun, 09 Sep 2001 01:46:40 GMT", 1e9), ("soon", None), ("1 Jan 99999 00:00:00 GMT", None)],
)
def test_the_servers_time_is_that_of_its_date_header(date, seconds):
    with RawServer(reply(204, Date=date)) as raw:
        call(session := session_on(raw.url))
    assert session.server_time() == seconds
