"""Signed, counted and logged requests to one endpoint."""

from __future__ import annotations

import html
import json
import logging
import math
import os
import re
import time
import uuid
from collections.abc import Callable, Mapping, Sized
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urljoin, urlsplit

from gcsblockfs._base.counters import LISTING, LOOKUP, READ, WRITE, Counters
from gcsblockfs._base.settings import FLAGS, MiB, Settings, is_unset
from gcsblockfs._base.status import Code, invalid
from gcsblockfs._gcs import outages
from gcsblockfs._gcs.auth.anonymous import credential_for
from gcsblockfs._http.connections import Connections, connections_to
from gcsblockfs._http.dialling import is_loopback, is_private
from gcsblockfs._http.faults import Fault, RetryPolicy, TransientFault, http_fault, is_transient
from gcsblockfs._http.sockets import NetworkError
from gcsblockfs._http.wire import ExcessError, RequestContent, Response, parse_http_date

logger = logging.getLogger("gcsblockfs")

HOW_TO_LOG_IN = (
    "the request was anonymous; to log in, run `gcloud auth application-default login`, "
    "set GOOGLE_APPLICATION_CREDENTIALS, or pass token="
)
_REDIRECTS_FOLLOWED = 3
_LONGEST_ERROR_BODY = MiB
# An upload URI works without credentials, and a proxy's error page may quote it.
_UPLOAD_ID = re.compile(r"(?<=upload_id=)[^&\s\"']+")
_XML_ERROR_PART = re.compile(r"<(Code|Message|Details)>([^<]*)</\1>")
_REQUESTER_PAYS = re.compile("requester.?pays", re.IGNORECASE)
# What the API's documentation shows after the host, and what we add ourselves.
_API_PATH = re.compile(r"(/download|/upload)?/storage/v1(/b)?$")
_JSON_TARGET = re.compile(r"(?:/download|/upload)?/storage/v1/b/?([^/?]*)([^?]*)\??(.*)")
_NAME_IN_QUERY = re.compile(r"(?:^|&)(?:prefix|name)=([^&]*)")
_IDEMPOTENCY_TOKEN = "X-Goog-Gcs-Idempotency-Token"

# A function, where the body is a stream, so that it can be sent again.
RequestBody = bytes | bytearray | memoryview | Callable[[], RequestContent] | None


class Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    data: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.data)
        except (ValueError, RecursionError):
            raise Fault(Code.UNKNOWN, "the reply is not JSON; is endpoint_url right?") from None


class Session:
    def __init__(
        self,
        settings: Settings,
        counters: Counters,
        *,
        project: str | None = None,
        access: str = "full_control",
        token: Any = None,
        endpoint_url: str | None = None,
        requester_pays: bool | str = False,
    ) -> None:
        emulator = os.environ.get("STORAGE_EMULATOR_HOST", "").strip()
        if emulator in ("", "default"):
            emulator = ""
        elif token is None:
            token = "anon"
        self.endpoint = _choose_endpoint(endpoint_url, emulator)
        self.credential = credential_for(token, access)
        self.connections = self._connect(self.endpoint)
        self._elsewhere = self.connections  # an upload URI may lie on another origin
        self.counters = counters
        self.hedge = settings.hedge
        self.retry = RetryPolicy(
            settings.retry_deadline, counters, settings.clock, settings.clock.sleep
        )
        self.timeout = settings.timeout
        self._token_timeout = None if settings.timeout == math.inf else settings.timeout
        self._project = project or os.environ.get("GCSFS_DEFAULT_PROJECT")
        self.requester_pays = _parse_requester_pays(requester_pays)
        self._server_time: float | None = None

    @property
    def project(self) -> str | None:
        return (
            self._project
            or getattr(self.credential.resolve(), "project_id", None)
            or os.environ.get("GOOGLE_CLOUD_PROJECT")
            or self.credential.default_project()
        )

    @property
    def user_project(self) -> str | None:
        """Who is billed in a requester-pays bucket."""
        if isinstance(self.requester_pays, str) or not self.requester_pays:
            return self.requester_pays or None
        if (project := self.project) is None:
            raise Fault(Code.INVALID_ARGUMENT, "requester_pays=True needs a project= to bill")
        return project

    def server_time(self) -> float | None:
        """A time that the server's clock has certainly reached, if it has told one."""
        return self._server_time

    def url(self, route: str, **query: Any) -> str:
        query["userProject"] = self.user_project
        given = [f"{name}={_quoted(value)}" for name, value in query.items() if value is not None]
        return f"{self.endpoint}{route}?{'&'.join(given)}"

    def open(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: RequestBody = None,
        *,
        signed: bool = True,
        accept: tuple[int, ...] = (),
        patience: float = 0,
        hedge: bool = False,
    ) -> Response:
        """One attempt, up to the reply's headers. A status that is not 2xx or accepted raises.

        The server may be silent for `patience` seconds, even if `timeout` is shorter.
        """
        timeout = max(self.timeout, patience)
        may_refresh, redirects = True, 0
        while True:
            sent = {"User-Agent": "gcsblockfs", **headers}
            try:
                token = self.credential.authorize(sent, self._token_timeout) if signed else None
            except TransientFault as failure:
                failure.may_have_landed = False
                raise
            operation, path = self._subject_of(method, url)
            place = self.endpoint, path.partition("/")[0]
            try:
                response = self._send(method, url, sent, body, timeout, hedge, operation, path)
            except TransientFault as failure:
                outages.note_failure(place, failure, self.retry.clock())
                raise
            if not is_transient(status := response.status):
                outages.note_answer(place, self.retry.clock())
            if status < 300 or status in accept:
                return response
            if isinstance(fault := _fault_of(response), TransientFault):
                outages.note_failure(place, fault, self.retry.clock())
            fault.is_xml = "xml" in response.headers.get("content-type", "")
            if status == 401 and token is not None and may_refresh:
                may_refresh = False
                try:
                    self.credential.refresh(token, self._token_timeout)
                except TransientFault as failure:
                    failure.may_have_landed = False
                    raise
                except Fault as failure:
                    raise Fault(failure.code, f"{fault}; {failure}", status) from None
            elif status < 400 and (location := response.headers.get("location")):
                url, redirects = urljoin(url, location), redirects + 1
                if not url.startswith(self.endpoint + "/") or redirects > _REDIRECTS_FOLLOWED:
                    host = urlsplit(url).netloc
                    raise Fault(Code.UNAVAILABLE, f"refused to follow a redirect to {host}", status)
            elif status in (401, 403) and signed and token is None:
                self.credential.note_refusal()
                fault.args = (f"{fault} ({HOW_TO_LOG_IN})",)
                break
            elif status == 409 and method == "PATCH":  # another change was under way
                raise TransientFault(str(fault), Code.ABORTED, status, may_have_landed=False)
            elif status == 400 and not self.requester_pays and _REQUESTER_PAYS.search(str(fault)):
                hint = "to pay for the request, pass requester_pays=True or the project to bill"
                raise Fault(fault.code, f"{fault} ({hint})", status)
            else:
                break
        try:
            raise fault
        finally:
            del fault  # or its traceback would keep this frame, and so the body, in a cycle

    def _subject_of(self, method: str, url: str) -> tuple[str, str]:
        """A request's operation, and the path that it is about, as far as its URL tells."""
        target = url[len(self.endpoint) :]
        if not (found := _JSON_TARGET.match(target)):  # the XML API, or a batch
            path = "" if target.startswith("/batch/") else target[1:].partition("?")[0]
            return READ if method == "GET" else WRITE, unquote(path)
        bucket, route, query = found.groups()
        kind, _, name = route[1:].partition("/")
        operation = READ if "alt=media" in query else LOOKUP if name or not kind else LISTING
        if not name and (named := _NAME_IN_QUERY.search(query)):
            name = named[1]
        path = f"{bucket}/{unquote(name.partition('/')[0])}"
        return operation if method == "GET" else WRITE, path

    def _send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: RequestBody,
        timeout: float,
        hedge: bool,
        operation: str,
        path: str,
    ) -> Response:
        began, outcome, size = time.perf_counter(), "failed", 0
        try:
            content = body() if callable(body) else body
            connections = self._connections_to(url)
            target = url[len(connections.origin) :]
            bucket = path.partition("/")[0]
            response = connections.send(
                method, target, headers, content, timeout, self.counters, hedge, bucket
            )
            outcome = str(response.status)
            if operation == WRITE:
                size = len(content) if isinstance(content, Sized) else 0
                size = int(headers.get("Content-Length", size))
            elif operation == READ and response.status < 300:
                size = response.length or 0
            self._server_time = parse_http_date(response.headers.get("date")) or self._server_time
            return response
        finally:
            self.counters.note_request(operation, outcome, path, size)
            tracer = self.counters.tracer
            if tracer is not None or logger.isEnabledFor(logging.DEBUG):
                # The query of an upload URI is a secret.
                shown = url if method == "GET" else url.partition("?")[0]
                span = headers.get("Range") or headers.get("Content-Range") or "-"
                milliseconds = 1000 * (time.perf_counter() - began)
                logger.debug("%s %s %s: %s in %.0f ms", method, shown, span, outcome, milliseconds)
                if tracer is not None:
                    name = f"{method} {unquote(urlsplit(url).path)}"
                    tracer.add_request(name, began, {"range": span, "status": outcome})

    def _connections_to(self, url: str) -> Connections:
        for known in (self.connections, self._elsewhere):
            if url.startswith(f"{known.origin}/"):
                return known
        found = self._elsewhere = self._connect(url)
        return found

    def _connect(self, url: str) -> Connections:
        return connections_to(url, self.credential.identity != "anon" and is_private(url))

    def exchange(
        self, method: str, url: str, headers: Mapping[str, str], body: RequestBody, **options: Any
    ) -> Reply:
        """One attempt, with its whole reply."""
        response = self.open(method, url, headers, body, **options)
        try:
            data = response.read_decoded()
            if (operation := self._subject_of(method, url)[0]) in (LOOKUP, LISTING):
                self.counters.add_labelled(("bytes", operation), len(data))
            return Reply(response.status, response.headers, data)
        finally:
            response.close()

    def call(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: RequestBody = None,
        needs_token: bool = False,
        **options: Any,
    ) -> Reply:
        """A request that is safe to repeat, retried until it has a whole reply.

        All attempts at a change carry one token, by which GCS knows a repeat. If nothing else
        makes a repeat safe, `needs_token` raises `TokenExpired` before GCS would have forgotten it.
        """
        if method not in ("GET", "HEAD"):
            headers = {_IDEMPOTENCY_TOKEN: str(uuid.uuid4()), **headers}
        subject = f"{method} {url.partition('?')[0]}"
        return self.retry.call(
            subject, lambda: self.exchange(method, url, headers, body, **options), needs_token
        )

    def call_with_json(
        self, method: str, url: str, resource: Mapping[str, Any], **options: Any
    ) -> Reply:
        headers = {"Content-Type": "application/json; charset=UTF-8"}
        return self.call(method, url, headers, json.dumps(resource).encode(), **options)


def _quoted(value: Any) -> str:
    text = str(value)
    return text if text.isascii() and text.isalnum() else quote(text, safe="")


def _choose_endpoint(endpoint_url: Any, emulator: str) -> str:
    if endpoint_url:
        return _parse_endpoint("endpoint_url", endpoint_url)
    if emulator:
        return _parse_endpoint("STORAGE_EMULATOR_HOST", emulator, "http")
    if override := os.environ.get("API_ENDPOINT_OVERRIDE"):
        return _parse_endpoint("API_ENDPOINT_OVERRIDE", override)
    universe = os.environ.get("GOOGLE_CLOUD_UNIVERSE_DOMAIN", "").strip() or "googleapis.com"
    return _parse_endpoint("GOOGLE_CLOUD_UNIVERSE_DOMAIN", f"https://storage.{universe}")


def _parse_endpoint(name: str, typed: Any, default_scheme: str | None = None) -> str:
    """Parse an endpoint. With no scheme it is https, so that no token is sent in the clear."""
    typed = without_login(typed) if isinstance(typed, str) else typed
    text = typed.strip() if isinstance(typed, str) else ""
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        host = parts.hostname
        if host and parts.port != 0 and not re.search(r"[\s?#]", text):
            scheme = parts.scheme or default_scheme or ("http" if is_loopback(host) else "https")
            if scheme in ("http", "https") and not parts.netloc.endswith(":"):
                return f"{scheme}://{parts.netloc}{_API_PATH.sub('', parts.path.rstrip('/'))}"
    except ValueError:
        pass
    raise invalid(f"{name}={typed!r}: expected a URL such as 'https://host:port'")


def without_login(url: str) -> str:
    """GCS takes no user name or password in a URL, and none may show in logs."""
    return re.sub(r"\A(\s*\w+://)?(?:[^/]*|[^/:]*:(?!\d+/).*)@", r"\1", url)


def _parse_requester_pays(value: Any) -> bool | str:
    """A flag, which arrives as text from environment variables, or the project to bill."""
    text = str(value).strip()
    if not text or is_unset(text):
        return False
    if text.lower() in FLAGS:
        return FLAGS[text.lower()]
    if isinstance(value, str | int) and re.fullmatch(r"[\w.:-]+", text):
        return text
    raise invalid(f"requester_pays={value!r}: expected True, False or the project to bill")


def _fault_of(response: Response) -> Fault:
    try:
        message = error_message(response.read_decoded(_LONGEST_ERROR_BODY))
    except ExcessError as excess:
        fault = http_fault(response.status, str(excess))
        if isinstance(fault, TransientFault):
            fault.is_over_limit = True
        return fault
    except NetworkError:
        message = ""  # the status is the answer
    finally:
        response.close()
    return http_fault(response.status, message)


def error_message(body: bytes) -> str:
    """The server's reason, from an error of the JSON API, of the XML API, or in plain text."""
    try:
        text = str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError, RecursionError):
        text = body.decode(errors="replace")
        if parts := _XML_ERROR_PART.findall(text):
            text = html.unescape(": ".join(part for _, part in parts))
    # No group in the replacement: `re` would import a module for it, which fails at exit.
    return _UPLOAD_ID.sub("<hidden>", " ".join(text.split()))[:400]
