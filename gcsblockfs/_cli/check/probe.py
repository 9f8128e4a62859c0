"""The requests of `check`: plain, counted, bounded, and with no cache or fallback in the way.

No verdict quotes the server or a name, since either may tell of an account, a key or a project.
"""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from gcsblockfs._base.forking import nonce
from gcsblockfs._base.settings import KiB
from gcsblockfs._base.status import Code
from gcsblockfs._gcs.deletes import Deletes, Target
from gcsblockfs._gcs.resources import crc32c_in, encode_crc32c
from gcsblockfs._gcs.sdk import send_batch
from gcsblockfs._gcs.session import Session
from gcsblockfs._http.faults import Fault
from gcsblockfs._sources import crc32c

SMALL_BYTES = 64 * KiB
DENIED = (401, 403)
NO_SUCH_ROUTE = (404, 405, 501)
# All but redirects, which are followed, and what a new token or a retry may cure.
_ANSWERS = (304, 308, 501, *(status for status in range(400, 500) if status not in (401, 408, 429)))

Resource = dict[str, Any]


class Broken(Exception):
    """The service does not behave as gcsblockfs assumes."""


class Skipped(Exception):
    """The assumption cannot be tried here."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def crc32c_of(data: bytes) -> str:
    return encode_crc32c(crc32c.crc32c_of([data]))


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    data: bytes
    seconds: float = 0.0

    def expect(self, *statuses: int) -> Answer:
        if self.status in statuses:
            return self
        if self.status in DENIED:
            raise Skipped(f"not permitted (HTTP {self.status})")
        raise Broken(f"HTTP {self.status}, not {' or '.join(map(str, statuses))}")

    def if_offered(self, *also_absent: int) -> Answer:
        """Skip the assumption if the endpoint lacks a feature that gcsblockfs can do without."""
        if self.status in NO_SUCH_ROUTE + also_absent:
            raise Skipped(f"not offered (HTTP {self.status}); gcsblockfs does without")
        return self

    def json(self) -> Resource:
        self.expect(200, 201)
        try:
            document: Resource = json.loads(self.data)
        except ValueError:
            raise Broken("the reply is not JSON") from None
        require(isinstance(document, dict), "the reply is not a JSON object")
        return document

    @property
    def crc32c(self) -> str | None:
        return None if (value := crc32c_in(self.headers)) is None else encode_crc32c(value)


class Probe:
    def __init__(self, session: Session, bucket: str, budget: int) -> None:
        self.session = session
        self.bucket = bucket
        self.route = f"/storage/v1/b/{bucket}"
        self.budget = budget
        self.bytes_moved = 0
        self.request_count = 0
        # Set by a signal handler. Stopping between requests leaves no write in doubt.
        self.is_stopping = False
        # Neither a signal nor the budget holds up the removal of what was written.
        self.is_cleaning_up = False

    def object_route(self, name: str) -> str:
        return f"{self.route}/o/{quote(name, safe='')}"

    def folder_route(self, name: str) -> str:
        return f"{self.route}/folders/{quote(name, safe='')}"

    def xml_route(self, name: str) -> str:
        return f"/{self.bucket}/{quote(name)}"

    def stat(self, name: str, **query: Any) -> Answer:
        return self.ask("GET", self.object_route(name), **query)

    def list(self, prefix: str, **query: Any) -> Answer:
        return self.ask("GET", f"{self.route}/o", prefix=prefix, **{"maxResults": 20, **query})

    def read(
        self, name: str, span: str | None = None, *, encoding: str = "gzip", **query: Any
    ) -> Answer:
        headers = {"Accept-Encoding": encoding} | ({"Range": f"bytes={span}"} if span else {})
        route = f"/download{self.object_route(name)}"
        return self.ask("GET", route, headers, alt="media", nonce=nonce(), **query)

    def delete_in_batch(self, *names: str) -> Sequence[Fault | None]:
        """Send the very batch that `rm` would, and return how each delete failed."""
        deletes = Deletes(self.session)
        calls = [deletes.call(Target(f"{self.bucket}/{name}")) for name in names]

        def attempt() -> Sequence[Fault | None]:
            self._count(0, 0)
            return send_batch(self.session, calls)

        try:
            return self.session.retry.call("a batch", attempt)
        except Fault as fault:
            if fault.status in (400, *NO_SUCH_ROUTE) or fault.code is Code.UNIMPLEMENTED:
                raise Skipped("not offered; gcsblockfs does without") from None
            if fault.status in DENIED:
                raise Skipped(f"not permitted (HTTP {fault.status})") from None
            raise

    def _count(self, sent: int, limit: int) -> None:
        """Count a request, unless the command is stopping or it would pass the budget."""
        if self.is_stopping and not self.is_cleaning_up:
            raise KeyboardInterrupt
        if self.bytes_moved + sent + limit > self.budget and not self.is_cleaning_up:
            raise Skipped("it would move more bytes than stated")
        self.request_count += 1
        self.bytes_moved += sent

    def ask(
        self,
        method: str,
        route: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | Resource | None = None,
        *,
        limit: int = 4 * SMALL_BYTES,
        **query: Any,
    ) -> Answer:
        """Send a request, and read at most `limit` bytes of its reply. `route` may be a URL."""
        url = self.session.url(route, **query) if route.startswith("/") else route
        sent = dict(headers or {})
        if isinstance(body, dict):
            sent["Content-Type"], body = "application/json", json.dumps(body).encode()
        if method != "GET" and route.startswith("/"):
            sent.setdefault("X-Goog-Gcs-Idempotency-Token", str(uuid.uuid4()))
        try:
            return self.session.retry.call(
                f"{method} request", lambda: self._attempt(method, url, sent, body, limit)
            )
        except Fault as fault:
            if fault.status == 401:
                return Answer(401, {}, b"")
            raise

    def _attempt(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, limit: int
    ) -> Answer:
        self._count(len(body or b""), limit)
        began = time.perf_counter()
        # An upload URI needs no credentials, and may lie on another host.
        response = self.session.open(
            method, url, headers, body, accept=_ANSWERS, signed="upload_id=" not in url
        )
        data = bytearray()
        try:
            while len(data) < limit and (
                piece := response.read(min(limit - len(data), SMALL_BYTES))
            ):
                data += piece
        finally:
            self.bytes_moved += len(data)
            response.close()
        return Answer(response.status, response.headers, bytes(data), time.perf_counter() - began)
