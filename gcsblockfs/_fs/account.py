"""`fs.credentials`, in the shape that code written for gcsfs expects."""

from __future__ import annotations

from typing import Any

from google.auth.credentials import Credentials

from gcsblockfs._gcs.session import Session
from gcsblockfs._http.faults import about


class Account:
    """Whose permissions a filesystem's requests carry. Credentials are looked for on first use."""

    def __init__(self, session: Session, token: Any, access: str, timeout: float) -> None:
        self._session = session
        self._timeout = None if timeout == float("inf") else timeout
        self.token = token
        self.access = access

    @property
    def credentials(self) -> Credentials | None:
        """google-auth's `Credentials`, fit for another Google client; None if anonymous."""
        with about("credentials"):
            found: Credentials | None = self._session.credential.resolve()
        return found

    @property
    def project(self) -> str | None:
        """The `project` option, or else the project of the credentials."""
        with about("project"):
            return self._session.project

    def maybe_refresh(self) -> None:
        """Get a new access token, unless the present one is still good."""
        self.apply({})

    def apply(self, out: dict[str, str]) -> None:
        """Add to `out` the headers that authorize a request."""
        with about("credentials"):
            self._session.credential.authorize(out, self._timeout)
