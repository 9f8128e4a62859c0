"""HTTP requests and replies as values, and the errors that become replies."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote_plus
from xml.sax.saxutils import escape

NO_BYTES = memoryview(b"")

_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {
    308: "Resume Incomplete",
    499: "Client Closed Request",
}
_REASONS = {
    400: "invalid",
    401: "authError",
    403: "forbidden",
    404: "notFound",
    408: "requestTimeout",
    409: "conflict",
    410: "gone",
    412: "conditionNotMet",
    416: "requestedRangeNotSatisfiable",
    429: "rateLimitExceeded",
    499: "clientClosedRequest",
}
_XML_CODES = {
    400: "InvalidArgument",
    401: "AuthenticationRequired",
    403: "AccessDenied",
    404: "NoSuchKey",
    412: "PreconditionFailed",
    416: "InvalidRange",
    429: "SlowDown",
    503: "ServiceUnavailable",
}
_BODILESS_STATUSES = (204, 304)


@dataclass(slots=True)
class Request:
    method: str
    path: str  # still percent-encoded, so that a slash in a name is not a separator
    query: dict[str, str]
    headers: dict[str, str]  # lower-case keys
    body: memoryview = NO_BYTES


@dataclass(slots=True)
class Reply:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    # An iterator is a body of unknown length, sent with chunked transfer encoding.
    body: memoryview | Iterator[bytes] = NO_BYTES
    is_object_data: bool = False
    is_head_only: bool = False  # the head describes the body, which is not sent

    def head(self, date: str = "") -> bytes:
        lines = [f"HTTP/1.1 {self.status} {_PHRASES.get(self.status, 'Error')}"]
        lines += [f"{name}: {value}" for name, value in self.headers.items()]
        if date:
            lines.append(f"Date: {date}")
        if not isinstance(self.body, memoryview):
            lines.append("Transfer-Encoding: chunked")
        elif self.status not in _BODILESS_STATUSES:
            lines.append(f"Content-Length: {len(self.body)}")
        return ("\r\n".join(lines) + "\r\n\r\n").encode()

    def whole_body(self) -> memoryview:
        """Return the body in one piece. This uses up a streamed body."""
        return self.body if isinstance(self.body, memoryview) else memoryview(b"".join(self.body))


class ApiError(Exception):
    """A refusal, answered with an error body in the shape of the API that was called."""

    def __init__(
        self, status: int, message: str = "", reason: str = "", *, xml_code: str = ""
    ) -> None:
        super().__init__(message or _PHRASES.get(status, "Error"))
        self.status = status
        self.reason = reason or _REASONS.get(status, "backendError")
        self.xml_code = xml_code or _XML_CODES.get(status, "InternalError")

    def reply(self) -> Reply:
        if self.status in _BODILESS_STATUSES:
            return Reply(self.status)
        detail = {"message": str(self), "domain": "global", "reason": self.reason}
        error = {"code": self.status, "message": str(self), "errors": [detail]}
        return json_reply({"error": error}, self.status)

    def text_reply(self) -> Reply:
        headers = {"Content-Type": "text/html; charset=UTF-8"}
        return Reply(self.status, headers, memoryview(str(self).encode()))

    def xml_reply(self) -> Reply:
        if self.status in _BODILESS_STATUSES:
            return Reply(self.status)
        members = xml_members(Code=self.xml_code, Message=self, Details=self.reason)
        return xml_reply(f"<Error>{members}</Error>", self.status)


def xml_members(**members: object) -> str:
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in members.items())


def xml_reply(element: str, status: int = 200) -> Reply:
    body = f"<?xml version='1.0' encoding='UTF-8'?>{element}".encode()
    return Reply(status, {"Content-Type": "application/xml; charset=UTF-8"}, memoryview(body))


def json_reply(document: dict[str, Any] | bytes, status: int = 200) -> Reply:
    """Build a reply from a JSON document, or from one that is already encoded."""
    body = document if isinstance(document, bytes) else json.dumps(document).encode()
    return Reply(status, {"Content-Type": "application/json; charset=UTF-8"}, memoryview(body))


def parse_head(head: bytes | bytearray) -> Request:
    """Parse a request line and its headers, without the blank line that ends them."""
    request_line, _, header_lines = head.decode("latin-1").partition("\n")
    try:
        method, target, _version = request_line.split()
    except ValueError:
        raise ApiError(400, "Malformed request line.") from None
    path, _, query = target.partition("?")
    if not path.startswith("/"):  # batches and proxies send absolute URLs
        path = "/" + path.partition("://")[2].partition("/")[2]
    return Request(method, path, parse_query(query), parse_headers(header_lines))


def parse_headers(lines: str) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in lines.split("\n"):
        name, colon, value = line.partition(":")
        if colon:
            name, value = name.lower(), value.strip()
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def parse_query(query: str) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, _, value = map(unquote_plus, pair.partition("="))
        repeats = name == "permissions" and name in values  # the one parameter that is a list
        values[name] = f"{values[name]},{value}" if repeats else value
    return values


def parse_json_object(body: memoryview) -> dict[str, Any]:
    """Parse a request body; an empty one stands for an empty object."""
    try:
        document = json.loads(bytes(body) or b"{}")
    except ValueError:
        document = None
    if not isinstance(document, dict):
        raise ApiError(400, "The request body is not a JSON object.", "parseError")
    return document


def parse_count(value: object, label: str) -> int:
    """Parse a non-negative integer, which the JSON API takes as a number or a string."""
    text = str(value)
    if not (text.isascii() and text.isdigit() and len(text) < 20):
        raise ApiError(400, f"Invalid value for {label}: {value!r}")
    return int(text)


def optional_count(values: dict[str, Any], key: str) -> int | None:
    value = values.get(key)
    return None if value is None else parse_count(value, key)


def is_true(query: dict[str, str], key: str) -> bool:
    return query.get(key, "").lower() == "true"
