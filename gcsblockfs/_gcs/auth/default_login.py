"""The process's search for application default credentials, and when to repeat it."""

from __future__ import annotations

import os
import time
from dataclasses import dataclass
from pathlib import Path

import google.auth
import google.auth.credentials
import google.auth.exceptions

from gcsblockfs._base.flights import Flights
from gcsblockfs._base.signals import ignoring_system_errors
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._gcs.auth.keys import GoogleCredentials, credentials_from, read_key, safe_cause
from gcsblockfs._gcs.auth.token_request import once_for_all
from gcsblockfs._http.faults import Fault

_KEY_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS"
# A search that finds nothing takes up to 12 s, waiting for a metadata server.
_PATIENCE_SECONDS = 15
# So refused requests spend at most a twentieth of the time on searches.
_PAUSE_PER_SECOND_SEARCHED = 20


@dataclass
class _LoginSearch:
    credentials: GoogleCredentials
    project: str | None
    problem: str
    login_files: object
    repeat_after: float
    was_refused: bool = False

    def is_current(self) -> bool:
        """Credentials that work are kept. Otherwise a login counts from the next request on."""
        if self.credentials is not None and not self.was_refused:
            return True
        if self.login_files != _login_files():
            return False
        # A metadata server leaves no file, and on GKE it may start after the pod.
        is_due = self.was_refused and time.monotonic() >= self.repeat_after
        return self.credentials is not None or not is_due


class _DefaultSearch:
    def __init__(self) -> None:
        self._outcome: _LoginSearch | None = None
        self._flights = Flights(_PATIENCE_SECONDS)

    def credentials(self, is_required: bool) -> GoogleCredentials:
        """The default credentials, without scopes. None means anonymous."""
        seen = outcome = self._outcome

        def search_once() -> _LoginSearch:
            if self._outcome is None or self._outcome is seen:
                self._outcome = _search()
            return self._outcome

        if outcome is None or not outcome.is_current():
            outcome = once_for_all(self._flights, id(seen), search_once)
        # A key file that was named but is unusable is a mistake, not a wish to be anonymous.
        if outcome.credentials is None and (is_required or os.environ.get(_KEY_VARIABLE)):
            outcome.was_refused = True
            raise Fault(Code.UNAUTHENTICATED, outcome.problem)
        return outcome.credentials

    def note_refusal(self) -> None:
        if self._outcome is not None:
            self._outcome.was_refused = True

    def project(self) -> str | None:
        """That of the last search. Starts none."""
        return self._outcome.project if self._outcome else None


def _search() -> _LoginSearch:
    began, login_files = time.monotonic(), _login_files()
    found, project, problem = None, None, ""
    try:
        # google-auth would repeat the variable, and what it cannot decode, in its errors.
        if path := os.environ.get(_KEY_VARIABLE):
            found = credentials_from(read_key(Path(path)), [])
            if isinstance(found, google.auth.credentials.CredentialsWithQuotaProject):
                found = found.with_quota_project_from_environment()  # type: ignore[no-untyped-call]
            project = getattr(found, "project_id", None) or os.environ.get("GCLOUD_PROJECT")
        else:
            found, project = google.auth.default()
    except (StatusError, Fault) as error:
        cause = str(error.args[0]).removeprefix("token").lstrip(":= ")
        problem = f"{_KEY_VARIABLE}, which must be the path of a key: {cause}"
    except (google.auth.exceptions.GoogleAuthError, OSError, ValueError) as error:
        problem = safe_cause(error)
    now = time.monotonic()
    pause = _PAUSE_PER_SECOND_SEARCHED * int(now - began)  # none after a quick search
    return _LoginSearch(found, project, problem, login_files, now + pause)


def _login_files() -> object:
    """A value that changes when someone logs in with gcloud, or names or replaces a key file."""
    settings = os.environ.get("APPDATA", "") if os.name == "nt" else "~/.config"
    folder = os.environ.get("CLOUDSDK_CONFIG") or os.path.join(settings, "gcloud")
    login = os.path.join(folder, "application_default_credentials.json")
    return [(path, _file_state(path)) for path in (os.environ.get(_KEY_VARIABLE), login) if path]


def _file_state(path: str) -> object:
    path = os.path.expanduser(path)
    with ignoring_system_errors():
        found = os.stat(path)
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None


default_search = _DefaultSearch()
