"""From a key, in any form in which people pass one, to google-auth's credentials.

Text is sent as a bearer token only if it cannot be a key or a path. Errors never repeat a secret.
"""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Mapping
from typing import Any

import google.auth.credentials
import google.auth.exceptions
from google.auth import aws, identity_pool, impersonated_credentials, pluggable
from google.auth import external_account_authorized_user as workforce
from google.oauth2 import credentials as user_account
from google.oauth2 import service_account

from gcsblockfs._base.status import Code, invalid
from gcsblockfs._http.faults import Fault

# google-auth is only partly annotated. None stands for anonymous access.
GoogleCredentials = Any
Key = Mapping[str, Any]

_TOKEN_URI = "https://oauth2.googleapis.com/token"
_AWS_TOKEN_TYPE = "urn:ietf:params:aws:token-type:aws4_request"
_LARGEST_KEY = 1 << 20
_KEY_FIELDS = {"type", "private_key", "refresh_token"}
_FORMS = "'anon', 'cloud', 'google_default', a key, its path, or an access token"

_MISSPELT_METHOD = re.compile(
    r"anony\w*|(google|application)?[-_]?default|adc|gcloud|none|null|true|false", re.I
)
_PATH = re.compile(r"\A(~|\$|%|\.|[a-z]:)|[/\\]|\.(j[sno]\w{0,3}|p12|pem|key|txt)(\.\w+)?\Z", re.I)
_ACCESS_TOKEN = re.compile(r"(?!.*[\"'{}])[!-~]+")
# Either may hold a slash: Google's own tokens, and base64 too varied to be a path.
_SURELY_A_TOKEN = re.compile(r"ya29\.\S+|(?=.*\d)(?=([^A-Z]*[A-Z]){12})[A-Za-z\d+/]+=*")
_MAY_BE_SECRET = re.compile(r"\A1//|[A-Za-z\d]{32}|PRIVATE KEY|refresh_token|client_secret|[{\n]")
_KEY_WORDS = re.compile(rb"private_key|PRIVATE KEY|refresh_token|client_(secret|email)|_account")
_JWT_OR_GOOGLE_TOKEN = re.compile(r"ya29\.\S+|[\w-]+\.[\w-]+\.[\w-]*")


def safe_cause(error: BaseException) -> str:
    """The message of another library's error, which may repeat its input, unless it holds a key."""
    text = str(error.args[0]) if error.args else ""  # further arguments hold files and replies
    is_secret = re.search(
        r"PRIVATE KEY|[A-Za-z\d+/]{60}|(refresh_token|client_secret)['\"]\s*:", text
    )
    return type(error).__name__ if is_secret or not text else text


def read_key(token: Any) -> Key | str:
    """The content of a key, or an access token."""
    if isinstance(token, bytes):
        token = token.decode(errors="replace")
    if isinstance(token, os.PathLike):
        token = _read_file(os.fsdecode(token))
    elif isinstance(token, str):
        token = _read_text(token)
        if isinstance(token, str):
            return token
    if not isinstance(token, Mapping):
        raise invalid(f"token: expected {_FORMS}, not {type(token).__name__}")
    if not token.keys() & _KEY_FIELDS:
        raise invalid("token: the key has neither a private_key nor a refresh_token")
    return token


def _read_text(given: str) -> Any:
    text = given.lstrip("\ufeff").strip()
    if text.lower() in ("cache", "browser"):
        advice = "run `gcloud auth application-default login`"
        raise invalid(f"token={text!r} is gcsfs's own login; {advice}")
    for path in (given, text):
        if os.path.isfile(_expanded(path)):
            return _read_file(path)
    if text.startswith("{") and not text.endswith(".json"):
        return _parse(text, "token: the text")
    if (decoded := _from_base64(text)) is not None:
        return decoded
    if _is_part_of_key(text):
        raise invalid("token: the text is a key in base64, but cut short or damaged")
    if _MISSPELT_METHOD.fullmatch(text):
        raise invalid(f"token={given!r}: expected None, {_FORMS}")
    if _PATH.search(text) and not _SURELY_A_TOKEN.fullmatch(text):
        return _read_file(text)
    if not _ACCESS_TOKEN.fullmatch(text):
        raise invalid("token: the text is not a key in JSON, a key's path or an access token")
    return text


def _read_file(path: str) -> Key:
    subject = "token: the file" if _MAY_BE_SECRET.search(path) else f"token={path!r}"
    try:
        with open(_expanded(path), "rb") as file:
            content = file.read(_LARGEST_KEY)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "not a valid path"
    else:
        return _parse(content, subject)
    raise invalid(f"{subject}: cannot read the key: {cause}")


def _expanded(path: str) -> str:
    return os.path.expanduser(path) if "\0" not in path else path


def _parse(content: str | bytes, subject: str) -> Key:
    try:
        # A shell or a template often turns the private key's "\n" into line breaks.
        key = json.loads(content, strict=False)
    except (ValueError, RecursionError):
        key = None
    if not isinstance(key, dict):
        raise invalid(f"{subject}: cannot read the key: it is not a JSON object")
    return key


def _from_base64(text: str) -> Key | None:
    """Secret stores and CI variables commonly hold a key in this form."""
    try:
        key = json.loads(base64.b64decode("".join(text.split()) + "==", altchars=b"-_"))
    except (ValueError, RecursionError):
        return None
    return key if isinstance(key, dict) and key.keys() & _KEY_FIELDS else None


def _is_part_of_key(text: str) -> bool:
    if _JWT_OR_GOOGLE_TOKEN.fullmatch(text):
        return False
    letters = re.sub(r"[^A-Za-z\d+/_-]", "", text)
    # Letters may be missing at the start, so each alignment is tried.
    shifted = (letters[start:][: (len(letters) - start) // 4 * 4] for start in range(4))
    decoded = (base64.b64decode(each, b"-_").replace(b"\0", b"") for each in shifted)
    return letters.startswith("MII") or any(map(_KEY_WORDS.search, decoded))


def credentials_from(key: Key | str | GoogleCredentials, scopes: list[str]) -> GoogleCredentials:
    """Build credentials from a key or a token. Unlike google-auth's loader it makes no request."""
    if isinstance(key, str):
        return user_account.Credentials(key)  # type: ignore[no-untyped-call]
    try:
        found = _build(key) if isinstance(key, Mapping) else key
        return google.auth.credentials.with_scopes_if_required(found, scopes)  # type: ignore[no-untyped-call]
    except KeyError as error:
        cause = f"it has no {error}"
    except (ValueError, TypeError, AttributeError, google.auth.exceptions.GoogleAuthError) as error:
        cause = safe_cause(error)
    raise Fault(Code.UNAUTHENTICATED, f"token: unusable key: {cause}")


def _build(key: Key) -> GoogleCredentials:
    maker: Any
    kind = key.get("type")
    # The type comes first: a workforce login has a refresh token too, for a URL of its own.
    if kind == "external_account_authorized_user":
        maker = workforce.Credentials.from_info
    elif kind == "impersonated_service_account":
        maker = impersonated_credentials.Credentials.from_impersonated_service_account_info
    elif kind == "external_account":
        maker = identity_pool.Credentials.from_info
        if key.get("subject_token_type") == _AWS_TOKEN_TYPE:
            maker = aws.Credentials.from_info
        elif "executable" in key["credential_source"]:
            maker = pluggable.Credentials.from_info
    elif "private_key" in key or kind == "service_account":
        maker = service_account.Credentials.from_service_account_info
        return maker(key)
    elif "refresh_token" in key or kind == "authorized_user":
        maker = user_account.Credentials
        return maker(
            None,
            refresh_token=key["refresh_token"],
            client_id=key["client_id"],
            client_secret=key["client_secret"],
            token_uri=key.get("token_uri", _TOKEN_URI),
            quota_project_id=key.get("quota_project_id"),
        )
    else:
        raise ValueError(f"the type {kind!r} is not supported")
    return maker(dict(key)).with_quota_project_from_environment()
