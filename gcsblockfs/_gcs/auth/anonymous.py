"""Requests that carry no identity, and the choice between that and a login."""

from __future__ import annotations

import importlib
from typing import Any

from gcsblockfs._base.forking import without_fork
from gcsblockfs._base.status import Code, invalid
from gcsblockfs._http.faults import Fault

_ACCESS_LEVELS = ("read_only", "read_write", "full_control")


class Credential:
    """Whose permissions a request carries. By itself, nobody's."""

    identity = "anon"

    def resolve(self) -> Any:
        """google-auth's credentials, or None for anonymous access."""

    def host_identity(self) -> str:
        """An identity that is the same in another process with the same credentials."""
        return self.identity

    def default_project(self) -> str | None:
        """The project that was found together with default credentials."""

    def authorize(self, headers: dict[str, str], timeout: float | None) -> int | None:
        """Sign `headers`. Returns the `refresh` argument for this token; None if anonymous."""

    def refresh(self, seen: int, timeout: float | None) -> None:
        """Get a new token."""

    def note_refusal(self) -> None:
        """The service or the token endpoint turned these credentials down."""

    def iam_signer(self, timeout: float | None) -> dict[str, str]:
        """The SDK's arguments for signing a URL through IAM, as an account without a key must."""
        cause = "signing needs a service account; pass its key as token="
        raise Fault(Code.FAILED_PRECONDITION, cause)


ANONYMOUS = Credential()


def credential_for(token: Any, access: str) -> Credential:
    """The shared credential for a `token=` value. Makes no request."""
    if access not in _ACCESS_LEVELS:
        raise invalid(f"access={access!r}: expected one of {', '.join(_ACCESS_LEVELS)}")
    if isinstance(token, str) and token.strip().lower() == "anon":
        return ANONYMOUS
    # Imported only now, since google-auth and its cryptography take a fifth of a program's start.
    logins = without_fork(importlib.import_module, "gcsblockfs._gcs.auth.credentials")
    found: Credential = logins.login_for(token, access)
    return found
