"""HTTP/1.1 messages on a connected socket.

`http.client`, which urllib3 builds on, parses headers as e-mail and makes several system calls per
request, each of which hands the GIL to another thread. For small objects that was most of our CPU
time.
"""

from __future__ import annotations

import itertools
import re
import socket
import ssl
import time
import zlib
from collections.abc import Callable, Iterable, Mapping

from gcsblockfs._base.settings import KiB, MiB

# Holds the headers and a small body, so that they take one system call.
_BUFFER_BYTES = 32 * KiB
_LONGEST_LINE = 64 * KiB
_MOST_HEADERS = 200
_STATUS_LINE = re.compile(rb"HTTP/1\.([01]) (\d{3})[ \r\n]")
_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]+)[^\n]*\n")

RequestContent = bytes | Iterable[bytes | memoryview] | None


class ProtocolError(OSError):
    """The peer broke off, or does not speak HTTP."""


class Connection:
    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.reader = connected.makefile("rb", _BUFFER_BYTES)
        self.idle_since = time.monotonic()

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    __del__ = close

    def send(
        self, method: str, target: str, headers: Mapping[str, str], content: RequestContent
    ) -> None:
        """`headers` must give the Content-Length of streamed content."""
        lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items())]
        if "Content-Length" not in headers and (content or method in ("POST", "PUT", "PATCH")):
            lines.append(f"Content-Length: {len(content) if isinstance(content, bytes) else 0}")
        head = "\r\n".join((*lines, "", "")).encode("latin-1")
        if head.count(b"\n") != len(lines) + 1:
            raise ValueError("a request header holds a line break")
        if content is None or isinstance(content, bytes):
            head, content = head + (content or b""), ()
        for piece in itertools.chain((head,), content):
            try:
                self.socket.sendall(piece)
            except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                return  # a server may refuse an upload without reading it all; its reply says why

    def read_line(self) -> bytes:
        line = self.reader.readline(_LONGEST_LINE)
        if not line.endswith(b"\n"):
            raise ProtocolError("the connection closed in mid-reply")
        return line

    def read_headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        for _ in range(_MOST_HEADERS):
            if not (line := self.read_line().strip()):
                return headers
            name, _, value = line.decode("latin-1").partition(":")
            name, value = name.lower(), value.strip()
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        raise ProtocolError("the reply has too many headers")


class Response:
    """A reply, with lower-case header names. At its body's end the connection goes to `release`."""

    def __init__(self, connection: Connection, release: Callable[[Connection], None]) -> None:
        while True:
            if not (match := _STATUS_LINE.match(connection.read_line())):
                raise ProtocolError("the reply is not HTTP")
            self.status, self.headers = int(match[2]), connection.read_headers()
            if self.status >= 200:  # anything less is an interim reply
                break
        self._connection: Connection | None = connection
        self._release = release
        self._is_reusable = match[1] == b"1" and "close" not in self._header("connection")
        self.is_chunked = "chunked" in self._header("transfer-encoding")
        # None if it is chunked, or ends with the connection.
        self.length: int | None = None
        if self.status in (204, 304):
            self.is_chunked, self.length = False, 0
        elif not self.is_chunked and "content-length" in self.headers:
            if not re.fullmatch("[0-9]+", self.headers["content-length"]):
                raise ProtocolError("the reply's Content-Length is not a number")
            self.length = int(self.headers["content-length"])
        # Of the body, or of the current chunk.
        self._remaining = 0 if self.is_chunked else self.length
        if self.length == 0:
            self._finish()

    def _header(self, name: str) -> str:
        return self.headers.get(name, "").lower()

    def read(self, count: int) -> bytes:
        """Up to `count` bytes of the body as sent; empty at its end. Raises if it breaks off."""
        if (connection := self._readable()) is None or not count:
            return b""
        data = connection.reader.read(min(count, self._remaining or count))
        self._consumed(connection, len(data))
        return data

    def readinto(self, view: memoryview) -> int:
        """Like `read`, but returns as soon as some bytes have arrived."""
        if (connection := self._readable()) is None or not view:
            return 0
        count: int = connection.reader.readinto1(view[: self._remaining])
        self._consumed(connection, count)
        return count

    def _readable(self) -> Connection | None:
        if self._connection is not None and self.is_chunked and not self._remaining:
            self._begin_chunk(self._connection)
        return self._connection

    def _consumed(self, connection: Connection, count: int) -> None:
        if self._remaining is None:
            return
        if not count:
            raise ProtocolError("the reply was cut short")
        self._remaining -= count
        if not self._remaining:
            if not self.is_chunked:
                self._finish()
            elif connection.read_line().strip():
                raise ProtocolError("the reply's chunks are malformed")

    def _begin_chunk(self, connection: Connection) -> None:
        if not (match := _CHUNK_LINE.fullmatch(connection.read_line())):
            raise ProtocolError("the reply's chunks are malformed")
        self._remaining = int(match[1], 16)
        if not self._remaining:
            connection.read_headers()
            self._finish()

    def read_decoded(self) -> bytes:
        """The whole body of a JSON API reply, which may be compressed."""
        data = b"".join(iter(lambda: self.read(MiB), b""))
        try:
            return zlib.decompress(data, 31) if self._header("content-encoding") == "gzip" else data
        except zlib.error as error:
            raise ProtocolError(f"the reply does not inflate: {error}") from None

    def _finish(self) -> None:
        if self._is_reusable and self._connection is not None:
            connection, self._connection = self._connection, None
            self._release(connection)
        self.close()

    def close(self) -> None:
        """Give up on what is left of the body, which costs the connection."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()
