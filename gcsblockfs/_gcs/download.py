"""GCS as a `Source`: which request to make for a version, a range, or both at once.

A request that names no generation carries a nonce, since Google may serve a public object's URL
stale for an hour.
"""

from __future__ import annotations

import contextlib
import sys
from dataclasses import replace

from gcsblockfs._base.forking import nonce
from gcsblockfs._base.link import Link, Meter
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.status import Code
from gcsblockfs._gcs.api import Api
from gcsblockfs._gcs.body import (
    Download,
    Extent,
    Metered,
    TranscodedDownload,
    encoding_of,
    extent_of,
)
from gcsblockfs._gcs.resources import crc32c_in, is_zonal, object_route, xml_route
from gcsblockfs._gcs.session import Session
from gcsblockfs._http.faults import Fault, about
from gcsblockfs._http.sockets import NetworkError
from gcsblockfs._http.wire import Response, parse_http_date
from gcsblockfs._sources.fetcher import Body, ObjectVersion, Source, version_gone

_NO_SUCH_KEY = b"<Code>NoSuchKey</Code>"
_UNSUPPORTED = (301, 302, 307, 308, 400, 405, 406, 410, 501)

# A reply, and what it holds if it says.
_FirstReply = tuple[Metered, ObjectVersion | None, Extent | None]


class _Endpoint:
    """What the process has learned of one server."""

    def __init__(self) -> None:
        self.link = Link()
        # Only the XML API sends a checksum with a range. None until it is seen to work, or not to.
        self.has_xml: bool | None = None
        # Without it, an object that is likely to be small is asked for with no range.
        self.is_range_unchecked = True
        self.expects_small = True
        # Those whose replies have come from Google's cache of public objects, even with a nonce.
        self.cached_buckets: set[str] = set()


_endpoints: Registry[_Endpoint] = Registry()


class GCSSource(Source):
    has_checksums = True

    def __init__(self, session: Session) -> None:
        self.session = session
        self.api = Api(session)
        self._endpoint = _endpoints.get(session.endpoint, _Endpoint)
        self.link = self._endpoint.link
        self.scope = f"{session.endpoint} {session.credential.identity}"
        self.server_time = session.server_time

    def host_scope(self) -> str:
        with about(self.session.endpoint):
            return f"{self.session.endpoint} {self.session.credential.host_identity()}"

    def stat(self, path: str, generation: str | None = None) -> ObjectVersion:
        version = self.api.stat(path, generation)
        if generation and generation.lstrip("0") not in ("", version.generation):
            raise version_gone(path, generation)  # the server ignored `generation=`
        return self._with_true_size(path, version) if version.is_growing else version

    def _with_true_size(self, path: str, version: ObjectVersion) -> ObjectVersion:
        """The metadata of an object that is still being written lags behind its data."""
        url, headers = self.media_url(path, version.generation), {"Range": "bytes=0-0"}
        with about(repr(path)):
            reply = self.session.retry.call(path, lambda: self._get(url, headers, (403, 416)))
            with contextlib.closing(reply):
                extent = extent_of(reply.response)
                if reply.response.status == 206:
                    _short_body(reply.response)
        if extent is None or extent.size <= version.size:
            return version
        details = {**(version.details or {}), "size": extent.size}
        return replace(version, size=extent.size, details=details)

    def checksum(self, path: str, version: ObjectVersion) -> int | None:
        if version.is_growing:
            return None
        try:
            described = self.stat(path, version.generation)
        except FileNotFoundError:
            raise version_gone(path, version.generation) from None
        return described.crc32c

    def media_url(self, path: str, generation: str | None, **query: str | None) -> str:
        route = f"/download{object_route(path)}"
        return self.session.url(route, alt="media", generation=generation or None, **query)

    def _get(self, url: str, headers: dict[str, str], accept: tuple[int, ...] = ()) -> Metered:
        meter = Meter(self.link)
        try:
            response = self.session.open(
                "GET", url, headers, accept=accept, hedge=self.session.hedge
            )
        except BaseException:
            meter.close()
            raise
        meter.replied(response.length)
        return Metered(response, meter)

    def open_range(
        self, path: str, version: ObjectVersion, start: int, end: int, retry: bool = True
    ) -> Download:
        # Accepting gzip is what stops GCS from decompressing a gzip-encoded object.
        accepted = "gzip" if version.content_encoding == "gzip" else "identity"
        needs_checksum = version.crc32c is None and not version.is_growing

        def request(first: int, stop: int) -> Metered:
            headers = {"Range": f"bytes={first}-{stop - 1}", "Accept-Encoding": accepted}
            if needs_checksum and stop - first == version.size:
                del headers["Range"]
            return self._get(self.media_url(path, version.generation), headers)

        return Download(self.session, request, path, version, (start, end), retry)

    def open_first(
        self,
        path: str,
        generation: str | None,
        start: int,
        end: int | None,
        retry: bool = True,
        unless: ObjectVersion | None = None,
    ) -> tuple[ObjectVersion, Body | None]:
        attempts = 0

        def attempt() -> _FirstReply:
            nonlocal attempts
            attempts += 1
            if unless is not None:
                return self._reply_if_changed(path, unless, start, end)
            return self._first_reply(path, generation, start, end, is_retry=attempts > 1)

        with about(repr(path)):
            reply, version, extent = self.session.retry.call(path, attempt) if retry else attempt()
        if version is not None and extent is not None:
            first, stop, _ = slice(start, end).indices(version.size)
            if first < stop:
                body = self.open_range(path, version, first, stop, retry)
                body.adopt(reply, extent)
                return version, body
        reply.close()
        # An empty or deleted object, or a proxy's reply that does not say what it holds.
        return version or self.stat(path, generation), None

    def _reply_if_changed(
        self, path: str, known: ObjectVersion, start: int, end: int | None
    ) -> _FirstReply:
        """One request that confirms `known`, or else brings a range of the live version."""
        headers = _range_headers(start, end)
        if start == 0 and end is not None and 0 < known.size <= end:
            del headers["Range"]  # the JSON API sends a checksum only with the whole object
        url = self.media_url(path, None, ifGenerationNotMatch=known.generation, nonce=nonce())
        reply, _, _ = answer = self._identified(url, None, headers, (304, 412))
        if reply.response.status != 304:
            return answer
        # The metadata may have changed within the generation.
        return reply, replace(known, details=None), None

    def _first_reply(
        self, path: str, generation: str | None, start: int, end: int | None, is_retry: bool
    ) -> _FirstReply:
        headers, endpoint = _range_headers(start, end), self._endpoint
        tries_xml = endpoint.has_xml or (endpoint.has_xml is None and not is_retry)
        tries_xml = tries_xml and path.partition("/")[0] not in endpoint.cached_buckets
        if tries_xml and (answer := self._xml_reply(path, generation, headers)):
            return answer
        is_unranged = endpoint.is_range_unchecked and endpoint.expects_small and start == 0
        if is_unranged and not (tries_xml and endpoint.has_xml):
            del headers["Range"]
        url = self.media_url(path, generation, nonce=nonce())
        answer = self._identified(url, generation, headers)
        reply, version, _ = answer
        if tries_xml and endpoint.has_xml is None:
            endpoint.has_xml = False
        if reply.response.status == 206:
            endpoint.is_range_unchecked = version is not None and version.crc32c is None
        if start == 0 and end is not None:
            endpoint.expects_small = version is not None and version.size <= end
        return answer

    def _xml_reply(
        self, path: str, generation: str | None, headers: dict[str, str]
    ) -> _FirstReply | None:
        """The XML API's reply to a first read, or None where the JSON API has to decide."""
        url = self.session.url(xml_route(path), generation=generation or None, nonce=nonce())
        try:
            reply, version, _ = answer = self._identified(url, generation, headers, (404,))
        except Fault as fault:
            # Only these can mean that the server, a gateway or the bucket has no such route.
            is_unclear = fault.status in _UNSUPPORTED or (
                fault.status == 403 and not self._endpoint.has_xml and not fault.is_xml
            )
            if is_unclear:
                return None
            raise
        if "age" in reply.response.headers:  # only on the JSON API is the nonce known to work
            self._endpoint.cached_buckets.add(path.partition("/")[0])
            reply.close()
            return None
        if reply.response.status == 404:
            is_missing = _NO_SUCH_KEY in _short_body(reply.response)
            reply.close()
            if is_missing:
                raise Fault(Code.NOT_FOUND, "HTTP 404: No such object", 404)
            return None
        if version is not None:
            self._endpoint.has_xml = True
        elif reply.response.status != 416 and not self._endpoint.has_xml:
            reply.close()
            return None
        return answer

    def _identified(
        self,
        url: str,
        generation: str | None,
        headers: dict[str, str],
        accept: tuple[int, ...] = (),
    ) -> _FirstReply:
        reply = self._get(url, headers, (416, *accept))
        try:
            if reply.response.status == 416:  # says neither its generation, nor if that grows
                _short_body(reply.response)
            extent = extent_of(reply.response)
            return reply, extent and _version_of(reply.response, extent, generation), extent
        except BaseException:
            reply.close()
            raise

    def open_inflated(self, path: str, version: ObjectVersion) -> Body:
        def request(first: int, stop: int) -> Metered:
            url = self.media_url(path, version.generation)
            return self._get(url, {"Accept-Encoding": "identity"})

        return TranscodedDownload(self.session, request, path, version, (0, sys.maxsize), True)


def _range_headers(start: int, end: int | None) -> dict[str, str]:
    span = str(start) if end is None else f"{start}-{end - 1}"
    return {"Range": f"bytes={span}", "Accept-Encoding": "gzip"}


def _short_body(response: Response) -> bytes:
    """Reading it keeps the connection."""
    try:
        return response.read_decoded(4096)
    except NetworkError:
        return b""


def _version_of(response: Response, extent: Extent, generation: str | None) -> ObjectVersion | None:
    """The version that a media reply holds, if it says so beyond doubt."""
    headers = response.headers
    served = headers.get("x-goog-generation")
    if not served or generation not in (None, served):
        return None
    encoding = encoding_of(response)
    if "x-goog-stored-content-encoding" in headers:
        if encoding != encoding_of(response, "x-goog-stored-content-encoding"):
            return None
    elif response.status == 200 and (encoding or response.length is None):
        return None  # the server or a proxy may have changed the encoding
    if headers.get("x-goog-stored-content-length", str(extent.size)) != str(extent.size):
        return None
    storage_class = headers.get("x-goog-storage-class")
    modified = parse_http_date(headers.get("last-modified"))
    return ObjectVersion(
        served,
        extent.size,
        crc32c=None if is_zonal(storage_class) else crc32c_in(headers),
        content_encoding=encoding,
        is_growing=is_zonal(storage_class),
        # The header has whole seconds, and an object must never seem older than it is.
        written_at=None if modified is None else modified + 1,
        storage_class=storage_class,
    )
