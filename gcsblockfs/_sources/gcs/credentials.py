"""The `token=` option: whose rights a request carries, and keeping its token fresh."""

from __future__ import annotations

import hashlib
import json
import os
import re
import threading
import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import google.auth
import google.auth.credentials
import google.auth.exceptions
import requests
from google.auth import compute_engine, external_account
from google.auth.transport.requests import Request
from google.oauth2 import credentials as user_account
from google.oauth2 import service_account

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.status import Code, invalid
from gcsblockfs._sources.gcs.faults import Fault, TransientFault, http_fault

# google-auth is only partly annotated. None stands for anonymous access.
GoogleCredentials = Any

_ACCESS_LEVELS = ("read_only", "read_write", "full_control")
_TOKEN_URI = "https://oauth2.googleapis.com/token"
HOW_TO_LOG_IN = (
    "the request was anonymous; to log in, run `gcloud auth application-default login`, "
    "set GOOGLE_APPLICATION_CREDENTIALS, or pass token="
)


class Credential:
    """One identity, shared by every thread and filesystem that names it."""

    def __init__(self, identity: str, load: Callable[[], GoogleCredentials]) -> None:
        self.identity = identity
        self._load = load
        self._loaded: tuple[GoogleCredentials] | None = None
        self._nonce = uuid.uuid4().hex
        self._refreshes = 0
        self._last_fault: Fault | None = None
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def resolve(self) -> GoogleCredentials:
        if self._loaded is None:
            with self._lock:
                self._loaded = self._loaded or (self._load(),)
        return self._loaded[0]

    def host_identity(self) -> str:
        """Like `identity`, but the same in another process that holds the same credentials."""
        found = self.resolve()
        if found is None:
            return "anon"
        # The metadata server has one default account, whose address a refresh fills in.
        if isinstance(found, compute_engine.Credentials):
            return "cloud"
        if isinstance(found, external_account.Credentials) and found.info.get("credential_source"):
            return _digest([found.info, found.scopes])
        if account := getattr(found, "service_account_email", None):
            subject = getattr(found, "_subject", None)
            return _fingerprint(found) or _digest([type(found).__module__, account, subject])
        # Credentials that do not say whose they are share nothing.
        return _fingerprint(found) or self._nonce

    def authorize(self, headers: dict[str, str], timeout: float | None) -> int | None:
        """Sign `headers`. Returns the `refresh` argument for this token; None if anonymous."""
        found = self.resolve()
        if found is None:
            return None
        seen = self._refreshes
        if not found.valid:
            self.refresh(seen, timeout)
            seen = self._refreshes
        found.apply(headers)
        return seen

    def refresh(self, seen: int, timeout: float | None) -> None:
        """Get a new token. Threads that saw the same old one share one attempt and its outcome."""
        with self._lock:
            if self._refreshes == seen:
                self._last_fault = _try_refresh(self.resolve(), timeout)
                self._refreshes += 1
            fault = self._last_fault
        if isinstance(fault, TransientFault):
            raise TransientFault(str(fault))
        if fault is not None:
            raise Fault(fault.code, str(fault))


def _try_refresh(found: GoogleCredentials, timeout: float | None) -> Fault | None:
    # A session of its own, so that no socket is left for a forked child to share.
    with requests.Session() as session:
        session.max_redirects = 0  # a 307 would post the secret to wherever it points
        try:
            found.refresh(_TimedRequest(session, timeout))
        except (google.auth.exceptions.GoogleAuthError, OSError) as error:
            # Further arguments hold the endpoint's reply, which may include tokens.
            cause = f"could not get an access token: {error.args[0] if error.args else error!r}"
            is_network = any(
                isinstance(each, google.auth.exceptions.TransportError)
                for each in (error, error.__cause__)
            )
            if is_network or getattr(error, "retryable", False):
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

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        reply = super().__call__(*args, **{**kwargs, "timeout": self._timeout})  # type: ignore[no-untyped-call]
        # Or google-auth would retry beneath our own retries, sleeping past their deadline.
        if isinstance(fault := http_fault(reply.status, ""), TransientFault):
            raise google.auth.exceptions.TransportError(str(fault))  # type: ignore[no-untyped-call]
        return reply


class _DefaultSearch:
    """Application default credentials. The search can take 12 s, so it runs once per process."""

    def __init__(self) -> None:
        self._outcome: tuple[GoogleCredentials, str | None, str] | None = None
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def _search(self) -> tuple[GoogleCredentials, str | None, str]:
        with self._lock:
            if self._outcome is None:
                try:
                    self._outcome = (*google.auth.default(), "")
                except google.auth.exceptions.GoogleAuthError as error:
                    self._outcome = (None, None, str(error))
            return self._outcome

    def credentials(self, scopes: list[str], is_required: bool) -> GoogleCredentials:
        found, _, problem = self._search()
        if found is not None:
            return _with_scopes(found, scopes)
        # A key file that was named but is unusable is a mistake, not a wish to be anonymous.
        if is_required or os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise Fault(Code.UNAUTHENTICATED, problem)
        return None

    def project(self) -> str | None:
        return self._outcome[1] if self._outcome else None


default_search = _DefaultSearch()
_shared: Registry[Credential] = Registry()


def credential_for(token: Any, access: str) -> Credential:
    """The shared credential for a `token=` value. Makes no request."""
    if access not in _ACCESS_LEVELS:
        raise invalid(f"access={access!r}: expected one of {', '.join(_ACCESS_LEVELS)}")
    scopes = [f"https://www.googleapis.com/auth/devstorage.{access}"]
    load: Callable[[], GoogleCredentials]
    if token == "anon" or isinstance(token, google.auth.credentials.AnonymousCredentials):
        return _shared.get("anon", lambda: Credential("anon", lambda: None))
    if token is None or token == "google_default":
        identity, load = str(token), partial(default_search.credentials, scopes, token is not None)
    elif token == "cloud":
        identity, load = token, compute_engine.Credentials
    elif isinstance(token, google.auth.credentials.Credentials):
        load = partial(_with_scopes, token, scopes)
        if (known := _fingerprint(token)) is None:
            # The shared credential holds `token`, so its id is not reused while this entry lives.
            return _shared.get((id(token), access), lambda: Credential(uuid.uuid4().hex, load))
        identity = known
    else:
        key = _read_key(token)
        identity, load = _digest(key), partial(_from_key, key, scopes)
    identity = f"{identity} {access}"
    return _shared.get(identity, lambda: Credential(identity, load))


def _read_key(token: Any) -> Mapping[str, Any] | str:
    """The content of a key, or a raw access token. Errors never repeat a secret."""
    if isinstance(token, str) and token in ("cache", "browser"):
        raise invalid(
            f"token={token!r} is gcsfs's own login; run `gcloud auth application-default login`"
        )
    if isinstance(token, os.PathLike) or (
        isinstance(token, str) and (token.endswith(".json") or os.path.isfile(token))
    ):
        try:
            with open(os.path.expanduser(token), "rb") as file:
                key = json.loads(file.read())
        except (OSError, ValueError) as error:
            raise invalid(f"token={os.fspath(token)!r}: cannot read the key: {error}") from None
    elif isinstance(token, str):
        if not re.fullmatch(r"[!-~]+", token.strip()):
            raise invalid("token: the text is neither a key file's path nor an access token")
        return token.strip()
    else:
        key = token
    if not isinstance(key, Mapping):
        raise invalid(f"token: expected text, a dict or Credentials, not {type(key).__name__}")
    if not key.keys() & {"type", "private_key", "refresh_token"}:
        raise invalid("token: the key has neither a private_key nor a refresh_token")
    return key


def _from_key(key: Mapping[str, Any] | str, scopes: list[str]) -> GoogleCredentials:
    user: Any = user_account.Credentials
    service: Any = service_account.Credentials
    if isinstance(key, str):
        return user(key)
    try:
        if "private_key" in key:
            return service.from_service_account_info(key, scopes=scopes)
        if "refresh_token" in key:
            return user(
                None,
                refresh_token=key["refresh_token"],
                client_id=key["client_id"],
                client_secret=key["client_secret"],
                token_uri=key.get("token_uri", _TOKEN_URI),
                quota_project_id=key.get("quota_project_id"),
            )
        return google.auth.load_credentials_from_dict(dict(key), scopes=scopes)[0]  # type: ignore[no-untyped-call]
    except (ValueError, KeyError, google.auth.exceptions.GoogleAuthError) as error:
        cause = f"token: unusable key: {type(error).__name__}: {error.args[0]}"
        raise Fault(Code.UNAUTHENTICATED, cause) from None


def _with_scopes(found: GoogleCredentials, scopes: list[str]) -> GoogleCredentials:
    return google.auth.credentials.with_scopes_if_required(found, scopes)  # type: ignore[no-untyped-call]


def _fingerprint(found: GoogleCredentials) -> str | None:
    """Equal for copies of the same credentials, as unpickling makes; None for unknown kinds."""
    if type(found) is user_account.Credentials and not found.refresh_handler:
        return _digest([found.refresh_token or found.token, found.client_id, found.scopes])
    if type(found) is service_account.Credentials and found.signer.key_id:
        subject = getattr(found, "_subject", None)
        return _digest([found.service_account_email, found.signer.key_id, subject, found.scopes])
    return None


def _digest(secret: Any) -> str:
    return hashlib.sha256(json.dumps(secret, sort_keys=True, default=str).encode()).hexdigest()
