"""What google-cloud-storage does for us: it encodes batches and signs URLs.

It sends through our session, so it shares the connections, credentials and counters.
"""

from __future__ import annotations

import importlib
import io
import sys
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import google.auth.credentials
import requests

from gcsblockfs._base.forking import without_fork
from gcsblockfs._base.status import Code
from gcsblockfs._gcs.resources import split_object_path
from gcsblockfs._gcs.session import Session, error_message
from gcsblockfs._http.faults import Fault, http_fault


class BatchCall(NamedTuple):
    """One request of a batch. `route` is relative to /storage/v1."""

    method: str
    route: str
    query: Mapping[str, str]
    headers: Mapping[str, str]


class _Transport:
    """The part of `requests.Session` that the SDK calls. It makes one attempt."""

    is_mtls = False

    def __init__(self, session: Session) -> None:
        self._session = session

    def request(
        self, method: str, url: str, headers: Mapping[str, str], data: str, **_: Any
    ) -> requests.Response:
        reply = self._session.exchange(method, url, headers, data.encode())
        response = requests.Response()
        response.status_code, response.raw = reply.status, io.BytesIO(reply.data)
        response.headers.update(reply.headers)
        return response


def _client(session: Session) -> Any:
    # Imported only now, since that takes a fifth of a program's start.
    if (name := "google.cloud.storage") not in sys.modules and sys.is_finalizing():
        raise Fault(Code.UNIMPLEMENTED, f"the program is ending, and cannot import {name}")
    storage = without_fork(importlib.import_module, name)
    # `_http` is documented, and every test of a batch fails without it.
    return storage.Client(
        project="-",
        credentials=google.auth.credentials.AnonymousCredentials(),  # type: ignore[no-untyped-call]
        client_options={"api_endpoint": session.endpoint},
        _http=_Transport(session),
    )


def send_batch(session: Session, calls: Sequence[BatchCall]) -> list[Fault | None]:
    """One attempt. Returns how each call failed, if it did."""
    batch = _client(session).batch()
    for call in calls:
        batch.api_request(call.method, call.route, dict(call.query), headers=dict(call.headers))
    try:
        replies = batch.finish(raise_exception=False)
    except (ValueError, LookupError, AttributeError) as error:
        raise Fault(Code.UNIMPLEMENTED, f"unreadable reply to a batch ({error!r})") from None
    return [
        http_fault(reply.status_code, error_message(reply.content))
        if reply.status_code >= 300
        else None
        for reply in replies
    ]


def signed_url(
    session: Session, path: str, generation: str | None, seconds: float, options: dict[str, Any]
) -> str:
    found = options.setdefault("credentials", session.credential.resolve())
    if not isinstance(found, google.auth.credentials.Signing) and "access_token" not in options:
        # An account without a key, as on Compute Engine, signs through the IAM API.
        options.update(session.credential.iam_signer(60))
    options.setdefault("api_access_endpoint", session.endpoint)
    bucket, name = split_object_path(path)
    blob = _client(session).bucket(bucket, session.user_project).blob(name)
    expiration = timedelta(seconds=seconds)
    return str(blob.generate_signed_url(expiration=expiration, generation=generation, **options))
