"""Replies without end, and random ones."""

import gzip
import random
import select
import socket

import pytest
from helpers import PATIENCE, KiB, MiB, raises_code
from raw_servers import RawServer, chunks, endless, reply

from gcsblockfs import Code
from gcsblockfs._http import wire
from gcsblockfs._http.sockets import Connection, NetworkError
from gcsblockfs._http.wire import Response
from gcsblockfs._scheduler.admission import Slot

CHUNKED = reply(200, length=False, Transfer_Encoding="chunked")
BOMB = gzip.compress(bytes(65 * MiB), 1)
ABSURD = {
    "body": endless(reply(200, length=False), bytes(MiB)),
    "error": endless(reply(503, length=False), bytes(MiB)),
    "bomb": reply(200, BOMB, Content_Encoding="gzip"),
    "error bomb": reply(503, BOMB, Content_Encoding="gzip"),
    "interim replies": endless(b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
    "head": endless(b"HTTP/1.1 200 X\r\nA: ", b"a" * KiB),
    "headers": b"HTTP/1.1 200 X\r\n" + b"a\n" * 20_000 + b"\n",
    "tiny chunks": endless(CHUNKED, b"1\r\n \r\n" * 100),
    "large chunks": endless(CHUNKED, b"100000\r\n" + bytes(MiB) + b"\r\n"),
    "chunk line": endless(CHUNKED + b"1;", b"a" * KiB),
    "chunk size": CHUNKED + b"f" * 20 + b"\r\n",
    "trailers": endless(CHUNKED + b"0\r\n", b"A: b\r\n" * 100),
    "length": reply(200, length=False, Content_Length=1 << 40),
    "digits": reply(200, length=False, Content_Length="9" * 5000),
}


@pytest.mark.parametrize("kind", ABSURD)
def test_a_reply_beyond_the_limits_fails_at_its_second_coming(make_fs, monkeypatch, kind):
    monkeypatch.setattr(wire, "_LEAST_PIECE", 64 * KiB)  # for speed
    with RawServer(ABSURD[kind]) as raw, raises_code(Code.UNAVAILABLE, match="the reply has"):
        make_fs(endpoint_url=raw.url).info("bucket/key")
    assert len(raw.heads) == 2


def test_a_refusal_with_an_endless_body_is_still_a_refusal(make_fs):
    with RawServer(endless(reply(403, length=False, Content_Type="text/xml"), bytes(MiB))) as raw:
        with pytest.raises(PermissionError):
            make_fs(endpoint_url=raw.url).cat_file("bucket/key")
        assert len(raw.heads) == 1


def test_a_head_that_never_ends_but_trickles_times_out(make_fs):
    def trickle(peer):
        while not select.select([peer], [], [], 0.01)[0]:
            peer.sendall(b"H")

    with RawServer(trickle) as raw, raises_code(Code.DEADLINE_EXCEEDED):
        make_fs(endpoint_url=raw.url, timeout=0.2, retry_deadline=0).info("bucket/key")


def parse(message, dice):
    """The body, read in random steps as the message arrives in random pieces."""
    near, far = socket.socketpair()
    near.setblocking(False)
    connection, released, body = Connection(near, Slot(), PATIENCE), [], b""
    cuts = sorted(dice.choices(range(len(message) + 1), k=dice.randrange(20)))
    pieces = [message[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    pieces = iter(filter(None, pieces))

    def arrive(*_):
        if piece := next(pieces, None):
            far.sendall(piece)
        else:
            far.close()

    connection._wait = arrive
    with near, far:
        response = Response(connection, released.append)
        while True:
            view = memoryview(bytearray(dice.choice([1, 7, 100, 5000])))
            piece = dice.choice([None, response.read])
            piece = piece(len(view)) if piece else view[: response.readinto(view)]
            if not piece:
                return body, response, bool(released)
            body += piece


def random_reply(dice):
    body = dice.randbytes(dice.choice([0, 1, 30, 3000]))
    framing = dice.choice(["length", "chunks", "close"])
    if framing == "chunks":
        message = CHUNKED + chunks(body, dice.choice([7, 1000]), dice.choice([b"", b"A: b\r\n"]))
    else:
        message = reply(200, body, length=framing == "length", Note="a: b")
    return reply(100, length=False) * dice.randrange(3) + message, body, framing != "close"


def test_any_division_of_a_reply_gives_its_body():
    dice = random.Random(1)
    for _ in range(300):
        message, body, is_framed = random_reply(dice)
        assert parse(message, dice)[::2] == (body, is_framed)


def test_a_framed_reply_that_is_cut_anywhere_is_an_error():
    dice = random.Random(2)
    for _ in range(300):
        message, _, is_framed = random_reply(dice)
        if is_framed:
            with pytest.raises(NetworkError):
                parse(message[: dice.randrange(len(message))], dice)


def test_a_damaged_reply_is_a_network_error_or_as_long_as_it_says():
    dice, errors = random.Random(3), 0
    scraps = [
        b"",
        b"\n",
        b"\r\n",
        b"\0",
        b"\xb2",
        b"-",
        b"0x",
        b"_",
        b":",
        b" ",
        b"9" * 12,
        b"f" * 40,
    ]
    for _ in range(1500):
        message = bytearray(random_reply(dice)[0])
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(min(len(message), 130) + 1)
            message[at : at + dice.randrange(3)] = dice.choice([*scraps, dice.randbytes(1)])
        try:
            body, response, _ = parse(bytes(message), dice)
        except NetworkError:
            errors += 1
        else:
            assert 200 <= response.status <= 999
            assert response.length in (None, len(body))
    assert 300 < errors < 1300
