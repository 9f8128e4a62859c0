"""Ranged GETs: the hot path.

No reply is believed. Its generation, range and length are checked against what was asked, and a
body that breaks off is resumed at the same generation.
"""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from gcsblockfs._base.settings import MiB
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._sources.fetcher import (
    Body,
    ObjectVersion,
    Source,
    TranscodedError,
    version_gone,
)
from gcsblockfs._sources.gcs.api import Api
from gcsblockfs._sources.gcs.connections import NETWORK_ERRORS, network_fault
from gcsblockfs._sources.gcs.faults import Backoff, Fault, TransientFault, about
from gcsblockfs._sources.gcs.resources import decode_crc32c, is_zonal, object_route
from gcsblockfs._sources.gcs.session import Session
from gcsblockfs._sources.gcs.wire import Response

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+)")
_CRC32C = re.compile(r"crc32c=([^,\s]+)")


class _Extent(NamedTuple):
    """What a reply says that its body holds: bytes `start:end` of `size`."""

    start: int
    end: int
    size: int


def _extent_of(response: Response) -> _Extent | None:
    """None if the reply does not say, or contradicts itself."""
    length = response.length
    if response.status == 200:
        if "content-range" not in response.headers:
            stated = response.headers.get("x-goog-stored-content-length", str(length))
            is_consistent = stated.isdecimal() and length in (None, int(stated))
            return _Extent(0, int(stated), int(stated)) if is_consistent else None
    elif response.status != 206:
        return None
    if match := _CONTENT_RANGE.fullmatch(response.headers.get("content-range", "")):
        start, last, size = map(int, match.groups())
        if start <= last < size and length in (None, last + 1 - start):
            return _Extent(start, last + 1, size)
    return None


def _crc32c_of(response: Response) -> int | None:
    match = _CRC32C.search(response.headers.get("x-goog-hash", ""))
    return decode_crc32c(match[1]) if match else None


def _encoding_of(response: Response, header: str = "content-encoding") -> str | None:
    encoding = response.headers.get(header)
    return None if encoding == "identity" else encoding


class _Download(Body):
    """A range that survives faults by asking again for what is left."""

    def __init__(
        self,
        session: Session,
        request: Callable[[int, int], Response],
        path: str,
        version: ObjectVersion,
        span: tuple[int, int],
        retry: bool,
    ) -> None:
        self.position, self.end = span
        self._request = request
        self._path = path
        self._version = version
        self._counters = session.counters
        self._backoff = Backoff(session.retry, path) if retry else None
        self._response: Response | None = None
        self._response_position = self._response_end = 0

    def attach(self, response: Response) -> None:
        """Read from `response` if it holds the next bytes of this version; otherwise raise."""
        self._response = response
        version = self._version
        if response.headers.get("x-goog-generation", version.generation) != version.generation:
            raise version_gone(self._path, version.generation)
        self._response_position, self._response_end = self._locate(response)

    def _locate(self, response: Response) -> tuple[int, int]:
        version, encoding = self._version, _encoding_of(response)
        stored = _encoding_of(response, "x-goog-stored-content-encoding")
        stored = stored or version.content_encoding
        if stored == "gzip" and encoding is None and response.status == 200:
            raise TranscodedError(Code.UNIMPLEMENTED, f"{self._path}: served only decompressed")
        if encoding not in (None, stored):
            raise TransientFault(f"the reply was re-encoded as {encoding}")
        extent = _extent_of(response)
        if extent is None and response.status == 200 and response.length is None:
            extent = _Extent(0, version.size, version.size)
        # An object may grow within its generation, which leaves its earlier bytes as they were.
        # In a reply that names no generation, the size is the only sign of other content.
        may_be_longer = version.is_growing or "x-goog-generation" in response.headers
        if (
            not extent
            or extent.size < version.size
            or (extent.size > version.size and not may_be_longer)
            or not extent.start <= self.position < extent.end
        ):
            raise TransientFault(f"asked for bytes from {self.position}, was sent {extent}")
        if extent.size == version.size and not version.is_growing:
            self.crc32c = _crc32c_of(response)
        return extent.start, extent.end

    def read(self, count: int) -> bytes:
        pieces = []
        stop = min(self.position + count, self.end)
        if self._backoff is not None:
            self._backoff.made_progress()  # the time between reads is the caller's own
        with about(self._path):
            while self.position < min(stop, self.end):
                try:
                    piece = self._receive(stop - self.position)
                except TransientFault as fault:
                    self.close()
                    if self._backoff is None:
                        raise
                    self._backoff.wait(fault)
                except Fault as fault:
                    if fault.code in (Code.NOT_FOUND, Code.FAILED_PRECONDITION, Code.OUT_OF_RANGE):
                        raise version_gone(self._path, self._version.generation) from None
                    raise
                else:
                    pieces.append(piece)
                    self.position += len(piece)
                    if self._backoff is not None:
                        self._backoff.made_progress()
        return b"".join(pieces)

    def _receive(self, count: int) -> bytes:
        if self._response is None or self._response_position == self._response_end:
            self.close()
            self.attach(self._request(self.position, self.end))
        # A server that ignores Range starts earlier than it was asked to.
        while self._response_position < self.position:
            if not self._read_response(min(self.position - self._response_position, MiB)):
                raise TransientFault("the reply was cut short")
        piece = self._read_response(min(count, self._response_end - self.position))
        if not piece:
            self._reached_end_of_reply()
        return piece

    def _reached_end_of_reply(self) -> None:
        raise TransientFault("the reply was cut short")

    def _read_response(self, count: int) -> bytes:
        assert self._response is not None
        try:
            piece = self._response.read(count)
        except NETWORK_ERRORS as error:
            raise network_fault(error) from None
        self._response_position += len(piece)
        self._counters.add("bytes_fetched", len(piece))
        return piece

    def close(self) -> None:
        if self._response is not None:
            self._response.close()
            self._response = None


class _TranscodedDownload(_Download):
    """A whole object as the server decompresses it. Only the reply's framing marks its end."""

    def _locate(self, response: Response) -> tuple[int, int]:
        is_framed = response.is_chunked or response.length is not None
        if response.status != 200 or _encoding_of(response) is not None or not is_framed:
            raise TransientFault("the reply is not the whole decompressed object")
        return 0, self.end

    def _reached_end_of_reply(self) -> None:
        self.end = self.position


class GCSSource(Source):
    def __init__(self, session: Session) -> None:
        self.session = session
        self.api = Api(session)

    @property
    def scope(self) -> str:
        return f"{self.session.endpoint} {self.session.credential.identity}"

    def host_scope(self) -> str:
        with about(self.session.endpoint):
            return f"{self.session.endpoint} {self.session.credential.host_identity()}"

    def server_time(self) -> float | None:
        return self.session.server_time()

    def stat(self, path: str, generation: str | None = None) -> ObjectVersion:
        version = self.api.stat(path, generation)
        if generation and generation.lstrip("0") not in ("", version.generation):
            raise version_gone(path, generation)  # the server ignored `generation=`
        return version

    def media_url(self, path: str, generation: str | None) -> str:
        route = f"/download{object_route(path)}"
        return self.session.url(route, alt="media", generation=generation or None)

    def _get(
        self, path: str, generation: str | None, headers: dict[str, str], **options: Any
    ) -> Response:
        return self.session.get_hedged(self.media_url(path, generation), headers, **options)

    def open_range(
        self, path: str, version: ObjectVersion, start: int, end: int, retry: bool = True
    ) -> _Download:
        # Accepting gzip is what stops GCS from decompressing a gzip-encoded object.
        accepted = "gzip" if version.content_encoding == "gzip" else "identity"

        def request(first: int, stop: int) -> Response:
            headers = {"Range": f"bytes={first}-{stop - 1}", "Accept-Encoding": accepted}
            return self._get(path, version.generation, headers)

        return _Download(self.session, request, path, version, (start, end), retry)

    def open_first(
        self, path: str, generation: str | None, start: int, end: int | None
    ) -> tuple[ObjectVersion, Body | None]:
        span = str(start) if end is None else f"{start}-{end - 1}"
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "gzip"}
        with about(path):
            response = self.session.retry.call(
                path, lambda: self._get(path, generation, headers, accept=(416,))
            )
        served = response.headers.get("x-goog-generation")
        if response.status == 416:  # says neither which generation it means, nor if that grows
            with contextlib.suppress(*NETWORK_ERRORS):
                response.read_decoded()  # keeps the connection
        extent = _extent_of(response)
        stored_encoding = _encoding_of(response, "x-goog-stored-content-encoding")
        if extent and served and generation in (None, served):
            is_growing = is_zonal(response.headers.get("x-goog-storage-class"))
            stored_size = response.headers.get("x-goog-stored-content-length", str(extent.size))
            if stored_encoding == _encoding_of(response) and stored_size == str(extent.size):
                version = ObjectVersion(
                    served,
                    extent.size,
                    crc32c=None if is_growing else _crc32c_of(response),
                    content_encoding=stored_encoding,
                    is_growing=is_growing,
                )
                first, stop, _ = slice(start, end).indices(extent.size)
                if extent.start <= first < min(stop, extent.end):
                    body = self.open_range(path, version, first, stop)
                    try:
                        body.attach(response)
                    except (Fault, StatusError):
                        body.close()
                    return version, body
        # The reply does not identify what it holds, as with some emulators and proxies.
        response.close()
        return self.stat(path, generation), None

    def open_inflated(self, path: str, version: ObjectVersion) -> Body:
        def request(first: int, stop: int) -> Response:
            return self._get(path, version.generation, {"Accept-Encoding": "identity"})

        return _TranscodedDownload(self.session, request, path, version, (0, sys.maxsize), True)
