"""Loopback peers that LocalGCS cannot play: scripted replies, and a proxy."""

import base64
import contextlib
import select
import socket
import threading
from urllib.parse import urlsplit

from google_crc32c import Checksum
from helpers import PATIENCE, Clock

from gcsblockfs._base.counters import Counters
from gcsblockfs._base.settings import Settings
from gcsblockfs._gcs.session import Session


def checksum_of(data):
    """The header with which a server vouches for an object's bytes."""
    return {"x_goog_hash": f"crc32c={base64.b64encode(Checksum(data).digest()).decode()}"}


def reply(status, body=b"", version="1.1", length=True, **headers):
    lines = [f"HTTP/{version} {status} X"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    lines += [f"Content-Length: {len(body)}"] * length
    return "\r\n".join([*lines, "", ""]).encode() + body


def chunks(body, size=1000, trailer=b""):
    pieces = [body[at : at + size] for at in range(0, len(body), size)]
    framed = b"".join(b"%X;note=1\r\n%s\r\n" % (len(piece), piece) for piece in pieces)
    return framed + b"0\r\n" + trailer + b"\r\n"


class Closing(bytes):
    """A reply after which the server hangs up."""


def endless(start, piece):
    def answer(peer):
        peer.sendall(start)
        while True:
            peer.sendall(piece)

    return answer


def silence(peer):
    while peer.recv(1 << 20):
        pass


def session_on(url, **settings):
    settings = Settings.parse(**{"clock": Clock(), **settings})
    return Session(settings, Counters(), endpoint_url=url, token="anon")


class RawServer:
    """Answers each request's head with the next reply, and repeats the last. Reads no bodies.

    A reply may be a function of the socket, which returns whether to keep the connection.
    """

    def __init__(self, *replies, ssl_context=None):
        self.replies = list(replies)
        self.heads = []
        self.accepted = []
        self.hung_up = threading.Event()
        self._context = ssl_context
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.url = f"{'https' if ssl_context else 'http'}://{self.address}"

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        for each in (self.listener, *self.accepted):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                peer = self.listener.accept()[0]
                peer.settimeout(PATIENCE)
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.accepted.append(peer)
                threading.Thread(target=self._serve, args=(peer,), daemon=True).start()

    def _serve(self, peer):
        with contextlib.suppress(OSError):
            if self._context:
                peer = self._context.wrap_socket(peer, server_side=True)
            with peer:
                while self._answer(peer, self._read_head(peer)):
                    pass
        self.hung_up.set()

    def _read_head(self, peer):
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            if not (byte := peer.recv(1)):
                raise ConnectionError
            head += byte
        self.heads.append(head.decode())
        return self.heads[-1]

    def _answer(self, peer, head):
        answer = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if callable(answer):
            return answer(peer)
        peer.sendall(answer)
        return not isinstance(answer, Closing)


class Proxy(RawServer):
    """Forwards or tunnels to one server only. `heads` has the first request of each connection."""

    def __init__(self, upstream_url, ssl_context=None):
        super().__init__(ssl_context=ssl_context)
        self._upstream = urlsplit(upstream_url)

    def _answer(self, peer, head):
        with socket.create_connection(("127.0.0.1", self._upstream.port), PATIENCE) as upstream:
            if head.startswith("CONNECT"):
                peer.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                upstream.sendall(self._relative(head.encode()))
            while ready := select.select([peer, upstream], [], [], PATIENCE)[0]:
                if not (data := ready[0].recv(1 << 20)):
                    break
                if ready[0] is peer:
                    upstream.sendall(self._relative(data))
                else:
                    peer.sendall(data)
        return False

    def _relative(self, data):
        return data.replace(f" {self._upstream.geturl()}/".encode(), b" /", 1)


class Nat(RawServer):
    """Forwards to one server, and can forget its connections: it then resets or ignores them."""

    def __init__(self, upstream_url, resets):
        super().__init__()
        self._port = urlsplit(upstream_url).port
        self._resets = resets
        self._forgotten = []
        self.lost = []  # the first bytes of what was sent on forgotten connections

    def forget(self):
        self._forgotten = list(self.accepted)

    def _serve(self, peer):
        upstream = socket.create_connection(("127.0.0.1", self._port), PATIENCE)
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError), peer, upstream:
            while ready := select.select([peer, upstream], [], [], PATIENCE)[0]:
                if not (data := ready[0].recv(1 << 20)):
                    break
                if peer not in self._forgotten:
                    (upstream if ready[0] is peer else peer).sendall(data)
                    continue
                self.lost.append(data[:20])
                if self._resets:
                    break
