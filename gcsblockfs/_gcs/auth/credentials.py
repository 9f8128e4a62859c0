"""The `token=` option: whose permissions a request carries, and keeping its token fresh."""

from __future__ import annotations

import hashlib
import json
import uuid
from functools import partial
from typing import Any

import google.auth.credentials
from google.auth import compute_engine, external_account
from google.auth import external_account_authorized_user as workforce
from google.oauth2 import credentials as user_account
from google.oauth2 import service_account

from gcsblockfs._base.flights import Flights
from gcsblockfs._base.registry import Registry
from gcsblockfs._gcs.auth.anonymous import ANONYMOUS, Credential
from gcsblockfs._gcs.auth.default_login import default_search
from gcsblockfs._gcs.auth.keys import GoogleCredentials, credentials_from, read_key
from gcsblockfs._gcs.auth.token_request import once_for_all, try_refresh
from gcsblockfs._http.faults import Fault, TransientFault

_IAM_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_REFRESH_PATIENCE_SECONDS = 10


class _Login(Credential):
    """One identity, shared by every thread and filesystem that names it."""

    def __init__(self, identity: str, given: Any, scopes: list[str]) -> None:
        self.identity = identity
        self._given = given
        self._scopes = scopes
        # What the credentials were built from, and those.
        self._built: tuple[Any, GoogleCredentials] = (None, None)
        self._host_identity: tuple[GoogleCredentials, str] = (None, "anon")
        self._refreshes = 0
        self._last_fault: Fault | None = None
        self._flights = Flights(_REFRESH_PATIENCE_SECONDS)

    def _source(self) -> Any:
        """A key, an access token or google-auth's credentials. None means anonymous."""
        return self._given

    def resolve(self) -> GoogleCredentials:
        source, known = self._source(), self._built

        def build() -> tuple[Any, GoogleCredentials]:
            if self._built[0] is not source:
                self._built = source, credentials_from(source, self._scopes)
            return self._built

        return (known if known[0] is source else once_for_all(self._flights, id(source), build))[1]

    def default_project(self) -> str | None:
        return default_search.project()

    def host_identity(self) -> str:
        """The identity across processes. A new login changes it, so ask at each use."""
        found, known = self.resolve(), self._host_identity
        if known[0] is not found:
            known = self._host_identity = found, _host_identity(found)
        return known[1]

    def authorize(self, headers: dict[str, str], timeout: float | None) -> int | None:
        found = self.resolve()
        if found is None:
            return None
        seen = self._refreshes
        while not found.valid:
            self.refresh(seen, timeout)
            seen, refreshed, found = self._refreshes, found, self.resolve() or found
            if found is refreshed:
                break
        found.apply(headers)
        return seen

    def refresh(self, seen: int, timeout: float | None) -> None:
        """Get a new token. Threads that saw the same old one share one attempt and its outcome."""
        if (found := self.resolve()) is None:
            return

        def attempt() -> Fault | None:
            if self._refreshes == seen:
                self._last_fault = try_refresh(found, timeout)
                self._refreshes += 1
            return self._last_fault

        fault = once_for_all(self._flights, "refresh", attempt)
        while self._refreshes == seen:  # it joined a caller with an older token, who needed none
            fault = once_for_all(self._flights, "refresh", attempt)
        self._raise_copy(fault)

    def iam_signer(self, timeout: float | None) -> dict[str, str]:
        found = self.resolve()
        if getattr(found, "service_account_email", None) is None:
            return super().iam_signer(timeout)
        # IAM refuses a token that is scoped to storage.
        if isinstance(found, google.auth.credentials.Scoped):
            found = found.with_scopes(_IAM_SCOPES)  # type: ignore[no-untyped-call]
        if not found.valid:
            refresh = partial(try_refresh, found, timeout)
            self._raise_copy(once_for_all(self._flights, ("sign", id(found)), refresh))
        return {"service_account_email": found.service_account_email, "access_token": found.token}

    def _raise_copy(self, fault: Fault | None) -> None:
        if isinstance(fault, TransientFault):
            raise TransientFault(str(fault))
        if fault is not None:
            self.note_refusal()
            raise Fault(fault.code, str(fault))


class _DefaultCredential(_Login):
    """Follows the process's search for default credentials, whose outcome a login can change."""

    def _source(self) -> GoogleCredentials:
        return default_search.credentials(is_required=self._given is not None)

    def note_refusal(self) -> None:
        default_search.note_refusal()


_shared: Registry[Credential] = Registry()


def login_for(token: Any, access: str) -> Credential:
    scopes = [f"https://www.googleapis.com/auth/devstorage.{access}"]
    method = token.strip().lower() if isinstance(token, str) else None
    if isinstance(token, google.auth.credentials.AnonymousCredentials):
        return ANONYMOUS
    if token is None or method == "google_default":
        identity = f"{method} {access}"
        return _shared.get(identity, lambda: _DefaultCredential(identity, token, scopes))
    if method == "cloud":
        identity, token, scopes = method, compute_engine.Credentials(), []  # type: ignore[no-untyped-call]
    elif isinstance(token, google.auth.credentials.Credentials):
        if (known := _fingerprint(token)) is None:
            # The shared credential holds `token`, so its id is not reused while this entry lives.
            return _shared.get((id(token), access), lambda: _Login(uuid.uuid4().hex, token, scopes))
        # One principal may have several projects that pay, and they must not be merged.
        projects = [getattr(token, name, None) for name in ("quota_project_id", "project_id")]
        identity = _digest([known, projects])
    else:
        identity = _digest(token := read_key(token))
    identity = f"{identity} {access}"
    return _shared.get(identity, lambda: _Login(identity, token, scopes))


def _host_identity(found: GoogleCredentials) -> str:
    """The credentials' identity across processes. A change here orphans `cache_dir`'s blocks."""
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
    return _fingerprint(found) or uuid.uuid4().hex


def _fingerprint(found: GoogleCredentials) -> str | None:
    """A digest that copies of the same credentials share, or None for unknown kinds."""
    if type(found) is user_account.Credentials and not found.refresh_handler:
        return _digest([found.refresh_token or found.token, found.client_id, found.scopes])
    if type(found) is service_account.Credentials and found.signer.key_id:
        subject = getattr(found, "_subject", None)
        return _digest([found.service_account_email, found.signer.key_id, subject, found.scopes])
    if type(found) is workforce.Credentials and found.refresh_token:
        return _digest([found.refresh_token, found.client_id, found.token_url, found.scopes])
    return None


def _digest(secret: Any) -> str:
    return hashlib.sha256(json.dumps(secret, sort_keys=True, default=str).encode()).hexdigest()
