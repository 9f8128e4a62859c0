"""The body of a ranged GET: the hot path.

No reply is believed. Its generation, range and length are checked against what was asked, and a
body that breaks off is resumed at the same generation.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from gcsblockfs._base.link import Meter
from gcsblockfs._base.settings import KiB
from gcsblockfs._base.status import Code
from gcsblockfs._gcs.resources import LARGEST_OBJECT_BYTES, crc32c_in, malformed
from gcsblockfs._gcs.session import Session
from gcsblockfs._http.faults import Backoff, Fault, TransientFault, about
from gcsblockfs._http.wire import Response
from gcsblockfs._sources.fetcher import Body, ObjectVersion, TranscodedError, version_gone

_CONTENT_RANGE = re.compile(r"bytes (\d{1,30})-(\d{1,30})/(\d{1,30})")
# Fewer bytes than this before each timeout are a stall, not a slow transfer.
_PROGRESS_BYTES = 16 * KiB
# No deflate stream inflates by more.
_MOST_INFLATION = 1032


class Extent(NamedTuple):
    """What a reply says that its body holds: bytes `start:end` of `size`."""

    start: int
    end: int
    size: int


class Metered(NamedTuple):
    response: Response
    meter: Meter

    def close(self) -> None:
        self.response.close()
        self.meter.close()


def extent_of(response: Response) -> Extent | None:
    """The bytes that a reply holds, or None if it does not say or contradicts itself."""
    length, extent = response.length, None
    if response.status == 200 and "content-range" not in response.headers:
        stated = response.headers.get("x-goog-stored-content-length", str(length))[:30]
        if stated.isdecimal() and length in (None, int(stated)):
            extent = Extent(0, int(stated), int(stated))
    elif response.status in (200, 206) and (
        match := _CONTENT_RANGE.fullmatch(response.headers.get("content-range", ""))
    ):
        start, last, size = map(int, match.groups())
        if start <= last < size and length in (None, last + 1 - start):
            extent = Extent(start, last + 1, size)
    if extent and extent.size > LARGEST_OBJECT_BYTES:
        raise malformed(f"a size of {extent.size}")
    return extent


def encoding_of(response: Response, header: str = "content-encoding") -> str | None:
    encoding = response.headers.get(header)
    return None if encoding == "identity" else encoding


class Download(Body):
    """A range that survives faults by asking again for what is left."""

    def __init__(
        self,
        session: Session,
        request: Callable[[int, int], Metered],
        path: str,
        version: ObjectVersion,
        span: tuple[int, int],
        retry: bool,
    ) -> None:
        self.position, self.end = span
        self.crc32c = version.crc32c
        self._request = request
        self._path = path
        self._version = version
        self._counters = session.counters
        self._backoff = Backoff(session.retry, path) if retry else None
        self._progress_at = self.position
        self._reply: Metered | None = None
        self._reply_position = self._reply_end = 0

    def attach(self, reply: Metered) -> None:
        """Read from `reply` if it holds the next bytes of this version; otherwise raise."""
        self._reply = reply
        generation = self._version.generation
        if reply.response.headers.get("x-goog-generation", generation) != generation:
            raise version_gone(self._path, generation)
        self._reply_position, self._reply_end = self._locate(reply.response)

    def adopt(self, reply: Metered, extent: Extent) -> None:
        """Read on from the very reply that the version was learned from."""
        if extent.start <= self.position < extent.end:
            self._reply, self._reply_position, self._reply_end = reply, extent.start, extent.end
        else:
            reply.close()

    def _locate(self, response: Response) -> tuple[int, int]:
        version, encoding = self._version, encoding_of(response)
        stored = encoding_of(response, "x-goog-stored-content-encoding")
        stored = stored or version.content_encoding
        if stored == "gzip" and encoding is None and response.status == 200:
            raise TranscodedError(Code.UNIMPLEMENTED, f"{self._path!r}: served only decompressed")
        if encoding not in (None, stored):
            raise TransientFault(f"the reply was re-encoded as {encoding}")
        extent = extent_of(response)
        if extent is None and response.status == 200 and response.length is None:
            extent = Extent(0, version.size, version.size)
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
        if extent.size == version.size and not version.is_growing and self.crc32c is None:
            self.crc32c = crc32c_in(response.headers)
        return extent.start, extent.end

    def readinto(self, view: memoryview) -> int:
        backoff = self._backoff
        if backoff and (
            not backoff.failures or self.position - self._progress_at >= _PROGRESS_BYTES
        ):
            self._note_progress(backoff)  # the time between reads is the caller's own
        while self.position < self.end:
            try:
                count = self._receive(view[: self.end - self.position])
            except Fault as fault:
                self.close()
                with about(repr(self._path)):
                    self._recover(fault)
            else:
                self.position += count
                return count
        return 0

    def _note_progress(self, backoff: Backoff) -> None:
        backoff.made_progress()
        self._progress_at = self.position

    def _recover(self, fault: Fault) -> None:
        if fault.code in (Code.NOT_FOUND, Code.FAILED_PRECONDITION, Code.OUT_OF_RANGE):
            raise version_gone(self._path, self._version.generation) from None
        if self._backoff is None or not isinstance(fault, TransientFault):
            raise fault
        if self.position > self._progress_at and fault.code is not Code.DEADLINE_EXCEEDED:
            self._note_progress(self._backoff)
        self._backoff.wait(fault)

    def _receive(self, view: memoryview) -> int:
        if self._reply is None or self._reply_position == self._reply_end:
            self.close()
            self.attach(self._request(self.position, self.end))
        # A server that ignores Range starts earlier than it was asked to.
        while (early := self.position - self._reply_position) > 0:
            if not self._read_reply(memoryview(bytearray(min(early, 256 * KiB)))):
                raise TransientFault("the reply was cut short")
        count = self._read_reply(view[: self._reply_end - self.position])
        if not count:
            self._reached_end_of_reply()
        return count

    def _reached_end_of_reply(self) -> None:
        raise TransientFault("the reply was cut short")

    def _read_reply(self, view: memoryview) -> int:
        assert self._reply is not None
        response, meter = self._reply
        count = response.readinto(view[: meter.untimed] if meter.untimed else view)
        meter.received(count)
        self._reply_position += count
        self._counters.add("bytes_fetched", count)
        if self._reply_position == self._reply_end:
            meter.close()
        return count

    def close(self) -> None:
        if self._reply is not None:
            self._reply.close()
            self._reply = None


class TranscodedDownload(Download):
    """A whole object as the server decompresses it. Only the reply's framing marks its end."""

    def attach(self, reply: Metered) -> None:
        reply.meter.untimed = 0  # it is read at the caller's pace, not the link's
        reply.meter.close()
        super().attach(reply)

    def _locate(self, response: Response) -> tuple[int, int]:
        is_framed = response.is_chunked or response.length is not None
        if response.status != 200 or encoding_of(response) is not None or not is_framed:
            raise TransientFault("the reply is not the whole decompressed object")
        return 0, self.end

    def _read_reply(self, view: memoryview) -> int:
        if self._reply_position > _MOST_INFLATION * self._version.size:
            raise malformed(f"more than {self._version.size} stored bytes can inflate to")
        return super()._read_reply(view)

    def _reached_end_of_reply(self) -> None:
        self.end = self.position
