"""Splitting of the MIME multipart bodies that uploads and batches use."""

import re
from typing import NamedTuple

from gcsblockfs.testing._messages import ApiError, Request, parse_headers

BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_BOUNDARY = re.compile(r'boundary="?([^";]+)')


class Part(NamedTuple):
    headers: dict[str, str]
    body: memoryview


def split_parts(request: Request) -> list[Part]:
    malformed = ApiError(400, "Malformed multipart body.")
    boundary = _BOUNDARY.search(request.headers.get("content-type", ""))
    body = request.body
    # A memoryview cannot be searched; a request body spans the whole buffer behind it.
    buffer = body.obj
    if boundary is None or not isinstance(buffer, bytes | bytearray):
        raise malformed
    delimiter = b"--" + boundary[1].encode("latin-1")
    position = buffer.find(delimiter)
    if position < 0:
        raise malformed
    position += len(delimiter)
    # gcsfs ends lines with a bare LF. Going by the first line keeps a CR that ends its data.
    separator = (b"\r\n" if buffer.startswith(b"\r\n", position) else b"\n") + delimiter
    parts = []
    while not buffer.startswith(b"--", position):
        end = buffer.find(separator, position)
        blank_line = BLANK_LINE.search(body, position, max(end, 0))
        if blank_line is None:
            raise malformed
        headers = parse_headers(str(body[position : blank_line.start()], "latin-1"))
        parts.append(Part(headers, body[blank_line.end() : end]))
        position = end + len(separator)
    return parts
