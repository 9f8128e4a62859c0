"""An endpoint whose metadata makes no sense gets a quick error."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from helpers import raises_code

from gcsblockfs import Code

ITEM = {"name": "d/x", "size": "1", "generation": "1"}


@pytest.fixture
def answering(make_fs):
    """Gives a filesystem whose endpoint answers request number n with `reply(n)`."""
    numbers = itertools.count()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = json.dumps(self.server.reply(next(numbers))).encode()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
            self.close_connection = False

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as endpoint:
        threading.Thread(target=endpoint.serve_forever, args=(0.01,), daemon=True).start()

        def answer(reply):
            endpoint.reply = reply
            return make_fs(endpoint_url=f"http://127.0.0.1:{endpoint.server_port}")

        yield answer
        endpoint.shutdown()


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda n: {"items": [ITEM], "nextPageToken": "same"}, "repeats a page token"),
        (lambda n: {"nextPageToken": str(n % 2)}, "repeats a page token"),
        (lambda n: {"items": [ITEM], "nextPageToken": str(n)}, "nothing new"),
        (lambda n: [], "unreadable"),
        (lambda n: {"items": [{"name": 5}]}, "unreadable"),
        (lambda n: {"items": "text"}, "unreadable"),
        (lambda n: {"prefixes": {"d/": 1}}, "unreadable"),
        (lambda n: {"items": [{**ITEM, "size": "-1"}]}, "size"),
    ],
)
def test_a_listing(answering, reply, cause):
    with raises_code(Code.UNKNOWN, f"'b/d/.*{cause}"):
        answering(reply).ls("b/d")


@pytest.mark.parametrize(
    "reply",
    [None, {}, {**ITEM, "size": str(2**62)}, {**ITEM, "size": "x"}, {**ITEM, "updated": 7}],
)
def test_a_resource(answering, reply):
    with raises_code(Code.UNKNOWN, "unreadable"):
        answering(lambda n: reply).info("b/d/x")


@pytest.mark.parametrize("state", [{}, {"rewriteToken": "t", "totalBytesRewritten": "0"}])
def test_a_copy_that_never_ends(answering, state):
    with raises_code(Code.UNKNOWN, "'b/d/x' -> 'b/y'"):
        answering(lambda n: {**ITEM, **state}).cp_file("b/d/x", "b/y")
