"""Calling google-auth's slow work: once for all threads, under our timeout and trusted CAs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import google.auth.exceptions
import requests
from google.auth.transport.requests import Request

from gcsblockfs._base.flights import Flights
from gcsblockfs._base.forking import without_fork
from gcsblockfs._base.status import Code
from gcsblockfs._base.workers import begin
from gcsblockfs._gcs.auth.keys import GoogleCredentials, safe_cause
from gcsblockfs._http.dialling import TrustedCAs, is_private
from gcsblockfs._http.faults import Fault, TransientFault, http_fault

T = TypeVar("T")


def once_for_all(flights: Flights, key: Hashable, work: Callable[[], T]) -> T:
    """Share `work` off the main thread, where google-auth would retype a signal handler's error."""
    share = partial(flights.share, key, lambda _: work(), least_wait=flights.patience)
    return begin(share)() if threading.current_thread() is threading.main_thread() else share()


def try_refresh(found: GoogleCredentials, timeout: float | None) -> Fault | None:
    """Make one attempt to get an access token, and return how it failed."""
    # A session of its own, so that no socket is left for a forked child to share.
    with requests.Session() as session:
        session.max_redirects = 0  # a 307 would post the secret to wherever it points
        if (trust := TrustedCAs.of_environment()).further:
            session.mount("https://", _AlsoTrusting(trust))
        request = _TimedRequest(session, timeout)
        try:
            without_fork(found.refresh, request)
        except (google.auth.exceptions.GoogleAuthError, OSError) as error:
            # Further arguments hold the endpoint's reply, which may include tokens.
            cause = f"could not get an access token: {safe_cause(error)}"
            is_network = any(
                isinstance(each, google.auth.exceptions.TransportError)
                for each in (error, error.__cause__)
            )
            # google-auth reports a metadata server's refusal as it does a broken network.
            if (is_network and not request.was_refused) or getattr(error, "retryable", False):
                return TransientFault(cause)
            return Fault(Code.UNAUTHENTICATED, cause)
        except (TypeError, ValueError, LookupError) as error:  # such as a portal's HTML page
            cause = f"could not get an access token: unreadable reply ({type(error).__name__})"
            return Fault(Code.UNAUTHENTICATED, cause)
    return None


class _TimedRequest(Request):
    def __init__(self, session: requests.Session, timeout: float | None) -> None:
        super().__init__(session)
        self._timeout = timeout
        self.was_refused = False

    def __call__(self, url: str, *args: Any, **kwargs: Any) -> Any:
        self.was_refused, kwargs["timeout"] = False, self._timeout
        if is_private(url):
            kwargs["proxies"] = {"no_proxy": urlsplit(url).hostname}
        reply = super().__call__(url, *args, **kwargs)  # type: ignore[no-untyped-call]
        # Or google-auth would retry beneath our own retries, sleeping past their deadline.
        if isinstance(fault := http_fault(reply.status, ""), TransientFault):
            raise google.auth.exceptions.TransportError(str(fault))  # type: ignore[no-untyped-call]
        self.was_refused = reply.status >= 400
        return reply


class _AlsoTrusting(requests.adapters.HTTPAdapter):
    """requests adds its own bundle, but ignores SSL_CERT_FILE and SSL_CERT_DIR."""

    def __init__(self, trust: TrustedCAs) -> None:
        super().__init__()
        self._trust = trust

    def build_connection_pool_key_attributes(self, *args: Any, **kwargs: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*args, **kwargs)
        return host, {**pool, "ssl_context": self._trust.load()[0]}
