"""Leaving keys and passwords out of a filesystem's description."""

from __future__ import annotations

from typing import Any

from gcsblockfs._gcs.session import without_login

_METHODS = ("anon", "cloud", "google_default")


def public_options(options: dict[str, Any]) -> dict[str, Any]:
    """The options without keys and tokens, also within those of a wrapped filesystem."""
    public = {}
    for name, value in options.items():
        if name == "password" or (name == "token" and value not in (None, *_METHODS)):
            continue
        if isinstance(value, dict):
            value = public_options(value)
        elif hasattr(value, "storage_options"):
            value = value.to_dict(include_password=False)
        public[name] = without_login(value) if name == "endpoint_url" and value else value
    return public
