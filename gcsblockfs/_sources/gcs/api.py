"""Metadata, listings, copies and deletes.

google-cloud-storage builds and parses the requests. It sends them through our session, so they
share its connections, credentials, counters and retries; its own retries are off.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import google.auth.credentials
import requests
from google.cloud import storage
from google.cloud.storage.batch import Batch

from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._sources.fetcher import ObjectVersion
from gcsblockfs._sources.gcs.faults import Backoff, Fault, TransientFault, about, http_fault
from gcsblockfs._sources.gcs.pages import Page, pages
from gcsblockfs._sources.gcs.resources import (
    Resource,
    bucket_route,
    malformed,
    object_route,
    split_object_path,
    split_path,
    version_of,
)
from gcsblockfs._sources.gcs.session import Reply, Session, error_message

DELETES_PER_BATCH = 100  # GCS's limit

# An object's path, and a generation where one is meant.
Reference = tuple[str, str | None]

# `attempts` is how often this thread's latest SDK request was sent, which the SDK does not pass on.
_latest = threading.local()


@dataclass
class Listing:
    """What lies under a prefix. Paths begin with the bucket, and `prefixes` end in a slash."""

    objects: list[tuple[str, ObjectVersion]] = field(default_factory=list)
    prefixes: list[str] = field(default_factory=list)

    def extend(self, page: Listing) -> None:
        self.objects += page.objects
        self.prefixes += page.prefixes

    def __len__(self) -> int:
        return len(self.objects) + len(self.prefixes)


class _Transport:
    """The part of `requests.Session` that the SDK calls."""

    is_mtls = False

    def __init__(self, session: Session) -> None:
        self._session = session

    def request(
        self, method: str, url: str, headers: Mapping[str, str], data: Any = None, **_: Any
    ) -> requests.Response:
        body = data.encode() if isinstance(data, str) else data or None
        _latest.attempts = 0

        def counted_body() -> Any:
            _latest.attempts += 1
            return body

        reply = self._session.call(method, url, headers, counted_body)
        response = requests.Response()
        response.status_code, response._content = reply.status, reply.data
        response.headers.update(reply.headers)
        response.encoding = "utf-8"
        return response


class _DeleteBatch(Batch):  # type: ignore[misc]
    def finish(self, raise_exception: bool = True) -> None:
        self.replies: list[requests.Response] = super().finish(raise_exception=False)


@contextmanager
def _sdk_call(subject: str) -> Iterator[None]:
    with about(subject):
        try:
            yield
        except (json.JSONDecodeError, KeyError) as error:
            cause = f"unreadable reply ({error!r}); is the endpoint right?"
            raise Fault(Code.UNKNOWN, cause) from None


def _resource(reply: Reply) -> Resource:
    if not isinstance(resource := reply.json(), dict):
        raise malformed("not a JSON object")
    return resource


class Api:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._built_client: Any = None

    @property
    def _client(self) -> Any:
        if self._built_client is None:
            client = storage.Client(
                project="-",
                credentials=google.auth.credentials.AnonymousCredentials(),  # type: ignore[no-untyped-call]
                client_options={"api_endpoint": self._session.endpoint},
                _http=_Transport(self._session),
            )
            # Or the SDK fetches each bucket's metadata for telemetry, which readers may not do.
            client._bucket_metadata_cache = None
            self._built_client = client
        return self._built_client

    def _bucket(self, name: str) -> Any:
        return self._client.bucket(split_path(name)[0], self._session.user_project)

    def _blob(self, path: str, generation: str | None = None) -> Any:
        bucket, name = split_object_path(path)
        return self._bucket(bucket).blob(name, generation=generation and int(generation))

    def _get(self, route: str, **query: Any) -> Resource:
        return _resource(self._session.call("GET", self._session.url(route, **query), {}))

    def stat(self, path: str, generation: str | None = None) -> ObjectVersion:
        with about(repr(path)):
            resource = self._get(object_route(path), generation=generation or None)
        return version_of(path.partition("/")[0], resource)

    def pages(
        self,
        prefix: str,
        *,
        flat: bool,
        versions: bool = False,
        start: str | None = None,
        end: str | None = None,
        match_glob: str | None = None,
        page_size: int | None = None,
        fields: str | None = None,
    ) -> Iterator[Page]:
        """Everything whose path starts with `prefix`; one level of it unless `flat`.

        A page may be empty without being the last. `start` (inclusive), `end` (exclusive) and
        `match_glob` lack the bucket, as a page's names do, and an emulator may ignore them.
        """
        with about(repr(prefix)):
            yield from pages(
                self._session,
                f"{bucket_route(prefix)}/o",
                prefix=split_path(prefix)[1] or None,
                delimiter=None if flat else "/",
                includeFoldersAsPrefixes=None if flat else "true",
                versions="true" if versions else None,
                startOffset=start,
                endOffset=end,
                matchGlob=match_glob,
                maxResults=page_size,
                fields=fields and f"items({fields}),prefixes,nextPageToken",
                prettyPrint="false",
            )

    def list_pages(
        self, prefix: str, *, flat: bool, versions: bool = False, page_size: int | None = None
    ) -> Iterator[Listing]:
        bucket = prefix.partition("/")[0]
        for page in self.pages(prefix, flat=flat, versions=versions, page_size=page_size):
            yield Listing(
                [(f"{bucket}/{each['name']}", version_of(bucket, each)) for each in page.items],
                [f"{bucket}/{each}" for each in page.prefixes],
            )

    def list_first(self, prefix: str, count: int) -> Listing:
        """At least `count` entries of one level, if there are as many."""
        first = Listing()
        for page in self.list_pages(prefix, flat=False, page_size=count):
            first.extend(page)
            if len(first) >= count:
                break
        return first

    def is_directory(self, prefix: str) -> bool:
        """Whether something lies under `prefix`, which ends in a slash, or it is a folder."""
        if name := split_path(prefix)[1]:
            # An empty folder shows only from above, where rights on the prefix alone do not reach.
            with suppress(PermissionError):
                first = self._first_name(prefix[:-1], start=name, end=f"{name[:-1]}0")
                if first in (None, name):  # otherwise the endpoint ignores offsets
                    return first == name
        return self._first_name(prefix) is not None

    def _first_name(self, prefix: str, **bounds: Any) -> str | None:
        for page in self.pages(prefix, flat=False, page_size=1, **bounds):
            if names := page.prefixes + [each["name"] for each in page.items]:
                return min(names)
        return None

    def list_buckets(self) -> list[Resource]:
        with about("the list of buckets"):
            found = pages(self._session, "/storage/v1/b", project=self._session.project or "-")
            return [resource for page in found for resource in page.items]

    def get_bucket(self, name: str) -> Resource:
        with about(repr(name)):
            return self._get(bucket_route(name), projection="noAcl")

    def create_bucket(self, name: str, resource: Resource, **query: Any) -> None:
        with about(name):
            url = self._session.url("/storage/v1/b", project=self._session.project or "-", **query)
            self._session.call_with_json("POST", url, {**resource, "name": split_path(name)[0]})

    def delete_bucket(self, name: str) -> None:
        with _sdk_call(name), _lost_reply_is_success():
            try:
                self._bucket(name).delete(retry=None)
            except Fault as fault:
                if fault.code is Code.ALREADY_EXISTS:  # HTTP 409: it is not empty
                    fault.code = Code.FAILED_PRECONDITION
                raise

    def copy(self, source: Reference, destination: str) -> None:
        with _sdk_call(f"{source[0]} -> {destination}"):
            origin, target, token = self._blob(*source), self._blob(destination), None
            while token := target.rewrite(origin, token=token, retry=None)[0]:
                pass

    def compose(
        self, path: str, parts: Sequence[Reference], resource: Resource, **query: Any
    ) -> None:
        """Raises a `Fault`, since what a lost reply means depends on the caller."""
        sources = [
            {"name": split_object_path(part)[1], **({"generation": number} if number else {})}
            for part, number in parts
        ]
        url = self._session.url(f"{object_route(path)}/compose", **query)
        self._session.call_with_json(
            "POST", url, {"sourceObjects": sources, "destination": resource}
        )

    def patch(self, path: str, changes: Resource) -> Resource:
        with about(path):
            url = self._session.url(object_route(path))
            return dict(self._session.call_with_json("PATCH", url, changes).json())

    def delete(self, reference: Reference, if_generation_match: str | None = None) -> None:
        with _sdk_call(reference[0]), _lost_reply_is_success():
            self._blob(*reference).delete(if_generation_match=if_generation_match, retry=None)

    def delete_batch(self, references: Sequence[Reference]) -> dict[Reference, StatusError]:
        """Delete up to `DELETES_PER_BATCH` objects, and return the failures."""
        if len(references) == 1:
            try:
                self.delete(references[0])
            except StatusError as error:
                return {references[0]: error}
            return {}
        failures: dict[Reference, StatusError] = {}
        backoff = Backoff(self._session.retry, f"deleting {references[0][0]}")
        try:
            while references:
                with _sdk_call(references[0][0]):
                    faults = self._send_deletes(references)
                    transient, is_repeat = {}, backoff.failures or _latest.attempts > 1
                    for reference, fault in faults.items():
                        if isinstance(fault, TransientFault):
                            transient[reference] = fault
                        elif not (is_repeat and fault.code is Code.NOT_FOUND):  # a lost reply
                            message = f"{reference[0]}: {fault}"
                            failures[reference] = StatusError(fault.code, message)
                    references = list(transient)
                    if references:
                        backoff.wait(transient[references[0]])
        except StatusError as error:
            if error.code is Code.NOT_FOUND:  # of the batch route, not of an object
                error = StatusError(Code.UNIMPLEMENTED, f"{error.message} (batch deletes)")
            failures.update(dict.fromkeys(references, error))
        return failures

    def _send_deletes(self, references: Sequence[Reference]) -> dict[Reference, Fault]:
        with _DeleteBatch(self._client) as batch:
            for reference in references:
                self._blob(*reference).delete(retry=None)
        if len(batch.replies) != len(references):
            raise Fault(Code.UNKNOWN, "the batch's reply does not answer every delete")
        return {
            reference: http_fault(reply.status_code, error_message(reply.content))
            for reference, reply in zip(references, batch.replies, strict=True)
            if reply.status_code >= 300
        }

    def sign(self, reference: Reference, seconds: float, **options: Any) -> str:
        with about(reference[0]):
            found = options.setdefault("credentials", self._session.credential.resolve())
            can_sign = isinstance(found, google.auth.credentials.Signing)
            if not can_sign and "access_token" not in options:
                if not hasattr(found, "service_account_email"):
                    raise Fault(Code.FAILED_PRECONDITION, "signing needs a service account")
                # An account without a key, as on Compute Engine, signs through the IAM API.
                self._session.credential.authorize({}, None)
                options.update(
                    service_account_email=found.service_account_email, access_token=found.token
                )
            options.setdefault("api_access_endpoint", self._session.endpoint)
            url = self._blob(reference[0]).generate_signed_url(
                expiration=timedelta(seconds=seconds), generation=reference[1], **options
            )
            return str(url)


@contextmanager
def _lost_reply_is_success() -> Iterator[None]:
    """A repeated delete finds nothing if its own first attempt worked."""
    try:
        yield
    except Fault as fault:
        if not (fault.code is Code.NOT_FOUND and fault.follows_retry):
            raise
