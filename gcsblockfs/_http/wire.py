"""HTTP/1.1 messages on a connection.

`http.client`, which urllib3 builds on, parses headers as e-mail and makes several system calls per
request, each of which hands the GIL to another thread. For small objects that was most of our CPU
time.
"""

from __future__ import annotations

import calendar
import re
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from email.utils import parsedate_tz
from functools import lru_cache

from gcsblockfs._base.owners import current_owner
from gcsblockfs._base.settings import KiB, MiB, format_size
from gcsblockfs._http.sockets import Connection, NetworkError, SilenceError

# Limits that GCS never reaches: for a head with the interim replies before it, and for a body that
# is read whole.
_LONGEST_HEAD = 256 * KiB
_LONGEST_DOCUMENT = 64 * MiB
# Custom metadata, 8 KiB in all, may come as a header for each key. The limit also bounds the cost
# of joining repeated headers, which is quadratic.
_MOST_HEADERS = 10_000
_LARGEST_LENGTH = 1 << 50
# Each reply and each chunk counts as at least this long, so that tiny ones cannot go on for ever.
_LEAST_HEAD, _LEAST_PIECE = 32 * KiB, 256
# What one `read` allocates on the strength of a length that the peer merely claims.
_LARGEST_READ = 256 * KiB
# Copying less than this is cheaper than a system call of its own.
_JOINED_BYTES = 32 * KiB

_STATUS_LINE = re.compile(r"HTTP/1\.([01]) ([1-9][0-9]{2})(?:[ \r]|$)")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_LINE_END = re.compile(rb"\n")
_CHUNK_LINE = re.compile(rb"([0-9a-fA-F]+)[ \t]*(?:;.*|\r)?")

Piece = bytes | bytearray | memoryview
RequestContent = Piece | Iterable[Piece] | None


class ExcessError(NetworkError):
    """The reply is beyond a limit, so the peer is hardly GCS."""

    def __init__(self, excess: str) -> None:
        super().__init__(f"the reply has {excess}; is endpoint_url right?", is_over_limit=True)


def request_head(
    method: str, target: str, headers: Mapping[str, str], content: RequestContent
) -> bytes:
    """Encode a request's line and headers.

    `headers` must give the Content-Length of content that comes in pieces.
    """
    lines = [f"{method} {target} HTTP/1.1", *map(": ".join, headers.items())]
    if "Content-Length" not in headers and (content or method in ("POST", "PUT", "PATCH")):
        size = memoryview(content).nbytes if isinstance(content, Piece) else 0
        lines.append(f"Content-Length: {size}")
    head = "\r\n".join((*lines, "", "")).encode("latin-1")
    if not head.count(b"\n") == head.count(b"\r") == len(lines) + 1:
        raise ValueError("a request header holds a line break")
    return head


def send_request(connection: Connection, head: bytes, content: RequestContent) -> None:
    """Small pieces share a system call; large ones are sent from where they lie."""
    connection.begin_request()
    joined = head
    for piece in () if content is None else (content,) if isinstance(content, Piece) else content:
        current_owner().check()
        connection.note_body(len(piece))
        if len(joined) + len(piece) <= _JOINED_BYTES:
            joined += piece
        elif _sent(connection, joined) and _sent(connection, piece):
            joined = b""
        else:
            return
    _sent(connection, joined)


def _sent(connection: Connection, data: Piece) -> bool:
    try:
        if data:
            connection.send(data)
    except SilenceError:
        raise
    except NetworkError:
        # A server may refuse an upload without reading it all; its reply says why.
        connection.is_reusable = False
        return False
    return True


def _read_until(
    connection: Connection, end: re.Pattern[bytes], longest: int = _LONGEST_HEAD
) -> bytes:
    """What precedes `end`. Once begun, it must be whole within the timeout."""
    searched, began = 0, None
    while not (match := end.search(connection.buffered, searched, longest)):
        if size := len(connection.buffered):
            if size >= longest:
                raise ExcessError(f"a head or a line of over {format_size(_LONGEST_HEAD)}")
            began = began or time.monotonic()
            if time.monotonic() - began > connection.timeout:
                raise SilenceError(connection.timeout)
            searched = max(0, size - 2)
        if not connection.receive_more():
            raise NetworkError(f"the connection closed {'in mid-' if size else 'with no '}reply")
    buffered = connection.buffered
    connection.buffered = buffered[match.end() :]
    return buffered[: match.start()]


def read_head(connection: Connection) -> tuple[int, dict[str, str]]:
    """The status, and the headers under lower-case names, of the first reply that is final."""
    status, room = 0, _LONGEST_HEAD
    while status < 200:
        room -= max(len(head := _read_until(connection, _BLANK_LINE, room)), _LEAST_HEAD)
        first, *lines = head.decode("latin-1").split("\n")
        if not (match := _STATUS_LINE.match(first)):
            raise NetworkError("the reply is not HTTP; is endpoint_url right?")
        if len(lines) > _MOST_HEADERS:
            raise ExcessError(f"over {_MOST_HEADERS} headers")
        status, is_old = int(match[2]), match[1] == "0"
    headers: dict[str, str] = {}
    for line in lines:
        name, _, value = line.partition(":")
        name, value = name.lower(), value.strip()
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    if is_old or "close" in headers.get("connection", "").lower():
        connection.is_reusable = False
    connection.end_request()
    return status, headers


@lru_cache(maxsize=4)  # replies of the same second have the same date
def parse_http_date(text: str | None) -> float | None:
    # The shorter ways in `email.utils` fail in a finalizer at exit, on Python 3.13.
    try:
        parts = parsedate_tz(text)
        return float(calendar.timegm(parts[:6]) - (parts[9] or 0)) if parts else None
    except (ValueError, OverflowError):
        return None


def _parse_length(digits: str | bytes, base: int) -> int:
    if len(digits) > 32 or (length := int(digits, base)) > _LARGEST_LENGTH:
        raise ExcessError("a length over the limit")
    return length


class Response:
    """A reply, with lower-case header names. At its body's end the connection goes to `release`."""

    def __init__(self, connection: Connection, release: Callable[[Connection], None]) -> None:
        self.status, self.headers = read_head(connection)
        self._connection: Connection | None = connection
        self._release = release
        self._is_complete = False
        self.is_chunked = "chunked" in self.headers.get("transfer-encoding", "").lower()
        # None if it is chunked, or ends with the connection.
        self.length: int | None = None
        if self.status in (204, 304):
            self.is_chunked, self.length = False, 0
        elif not self.is_chunked and (stated := self.headers.get("content-length")) is not None:
            if not stated.isdecimal():
                raise NetworkError("the reply's Content-Length is not a number")
            self.length = _parse_length(stated, 10)
        # Of the body, or of the current chunk.
        self._remaining = 0 if self.is_chunked else self.length
        if self.length == 0:
            self._finish()

    def readinto(self, view: memoryview) -> int:
        """Put what has arrived of the body into `view`, and return the count: 0 at its end."""
        if self._is_complete or not view:
            return 0
        # After an interrupt nobody knows how many bytes were taken, so the body has broken off.
        connection, self._connection = self._connection, None
        if connection is None:
            raise NetworkError("the reply was cut short")
        try:
            count, is_last = self._receive(connection, view)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        if is_last:
            self._finish()
        return count

    def _receive(self, connection: Connection, view: memoryview) -> tuple[int, bool]:
        """Receive a piece. Returns its length, and whether the body has ended."""
        if self._remaining is None:
            connection.is_reusable = False
            return (count := connection.receive_into(view)), not count
        if not self._remaining:
            if not (match := _CHUNK_LINE.fullmatch(_read_until(connection, _LINE_END))):
                raise NetworkError("the reply's chunks are malformed")
            self._remaining = _parse_length(match[1], 16)
        if not self._remaining:
            connection.buffered = b"\n" + connection.buffered  # trailers end as a head does
            _read_until(connection, _BLANK_LINE)
            return 0, True
        if not (count := connection.receive_into(view[: self._remaining])):
            raise NetworkError("the reply was cut short")
        self._remaining -= count
        if self.is_chunked and not self._remaining and _read_until(connection, _LINE_END).strip():
            raise NetworkError("the reply's chunks are malformed")
        return count, not (self._remaining or self.is_chunked)

    def read(self, count: int) -> bytes:
        """What has arrived of the body as sent, up to `count` bytes; empty at its end."""
        view = memoryview(bytearray(min(count, self._remaining or 8 * KiB, _LARGEST_READ)))
        return view[: self.readinto(view)].tobytes()

    def read_decoded(self, longest: int = _LONGEST_DOCUMENT) -> bytes:
        """The whole body of a JSON API reply, which may be compressed."""
        pieces: list[bytes] = []
        size = 0
        while max(size, self.length or 0) <= longest:
            if not (piece := self.read(longest + 1 - size)):
                data = b"".join(pieces)
                if self.headers.get("content-encoding", "").lower() == "gzip":
                    data = _inflate(data, longest + 1)
                if len(data) <= longest:
                    return data
                break
            pieces.append(piece)
            size += max(len(piece), _LEAST_PIECE * self.is_chunked)
        self.close()
        raise ExcessError(f"a body of over {format_size(longest)}")

    def _finish(self) -> None:
        connection, self._connection = self._connection, None
        self._is_complete = True
        if connection is not None:
            if connection.is_reusable and not connection.buffered:
                self._release(connection)
            else:
                connection.close()

    def close(self) -> None:
        """Give up on what is left of the body, which costs the connection."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()


def _inflate(data: bytes, longest: int) -> bytes:
    inflater = zlib.decompressobj(31)
    try:
        inflated = inflater.decompress(data, longest)
    except zlib.error as error:
        raise NetworkError(f"the reply does not inflate: {error}") from None
    if not inflater.eof and len(inflated) < longest:
        raise NetworkError("the reply does not inflate: it is cut short")
    return inflated
