"""Unpacks a batch into calls and packs their replies."""

import secrets
from collections.abc import Callable

from gcsblockfs.testing._messages import ApiError, Reply, Request, parse_head
from gcsblockfs.testing._multipart import BLANK_LINE, Part, split_parts
from gcsblockfs.testing._routes import Call, route

_MAX_CALLS = 100
_BATCHABLE_OPERATIONS = ("delete", "stat", "patch")


def run_batch(batch: Request, answer: Callable[[Call], Reply]) -> Reply:
    parts = split_parts(batch)
    if not 1 <= len(parts) <= _MAX_CALLS:
        raise ApiError(400, f"A batch holds from 1 to {_MAX_CALLS} calls.")
    calls = [_unpack(part, batch) for part in parts]
    boundary = f"batch_{secrets.token_hex(8)}"
    pieces: list[bytes | memoryview] = []
    for part, call in zip(parts, calls, strict=True):
        reply = answer(call)
        part_head = f"--{boundary}\r\nContent-Type: application/http\r\n"
        if content_id := part.headers.get("content-id"):
            part_head += f"Content-ID: <response-{content_id.strip('<>')}>\r\n"
        pieces += [part_head.encode(), b"\r\n", reply.head(), reply.whole_body(), b"\r\n"]
    pieces.append(f"--{boundary}--\r\n".encode())
    headers = {"Content-Type": f"multipart/mixed; boundary={boundary}"}
    return Reply(200, headers, memoryview(b"".join(pieces)))


def _unpack(part: Part, batch: Request) -> Call:
    head, *rest = BLANK_LINE.split(bytes(part.body), maxsplit=1)
    request = parse_head(head)
    request.body = memoryview(b"".join(rest).strip())
    # Calls inherit the batch's parameters and its headers, bar those that describe its body.
    inherited = {key: text for key, text in batch.headers.items() if not key.startswith("content-")}
    request.headers = inherited | request.headers
    request.query = batch.query | request.query
    call = route(request)
    if call.error is None and call.operation not in _BATCHABLE_OPERATIONS:
        call.error = ApiError(400, f"A batch cannot hold a {call.operation!r} call.")
    return call
