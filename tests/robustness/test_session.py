"""What a session tells the layers above it about a request, and the options that it parses."""

import socket

import pytest
from helpers import Clock, raises_code
from raw_servers import Closing, RawServer, reply

from gcsblockfs import Code
from gcsblockfs._base.settings import Settings
from gcsblockfs._base.stats import Counters
from gcsblockfs._sources.gcs.faults import Fault
from gcsblockfs._sources.gcs.session import Session, error_message


def session_on(url, **settings):
    return Session(
        Settings.parse(clock=Clock(), **settings), Counters(), endpoint_url=url, token="anon"
    )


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
