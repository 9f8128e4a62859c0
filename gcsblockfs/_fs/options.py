"""Keyword arguments written for other filesystems: each is harmless, warned about, or refused."""

from __future__ import annotations

import difflib
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from fsspec.registry import known_implementations

from gcsblockfs._base.settings import Settings, parse_flag, parse_seconds
from gcsblockfs._base.status import invalid

# These tune a cache, a check, a client or a degree of parallelism that is automatic here.
_HARMLESS = frozenset(
    {
        "asynchronous",
        "auto_mkdir",
        "batch_size",
        "batchsize",
        "block_size",
        "blocksize",
        "cache_options",
        "cache_timeout",
        "cache_type",
        "check_connection",
        "chunk_size",
        "chunksize",
        "concurrency",
        "consistency",
        "default_block_size",
        "default_cache",
        "default_cache_type",
        "default_fill_cache",
        "finalize_on_close",
        "flush_interval_bytes",
        "listings_expiry_time",
        "loop",
        "max_concurrency",
        "max_paths",
        "max_prefetch_size",
        "pool_size",
        "secure_serialize",
        "size",
        "skip_instance_cache",
        "use_experimental_adaptive_prefetching",
        "use_listings_cache",
    }
)
# Settings of an HTTP client that is not ours, judged by what they hold.
_CLIENT_OPTIONS = ("client_kwargs", "config_kwargs")
_OUR_PROTOCOLS = ("gs", "gcs", "gcsblock")

# Each means something somewhere in the package, so where it cannot work it is refused.
_OURS = (
    *Settings.names(),
    *("access", "anon", "default_location", "endpoint_url", "fetcher", "project", "token"),
    *("requester_pays", "requests_timeout", "version_aware"),
    *("acl", "content_type", "fixed_key_metadata", "if_generation_match", "kms_key_name"),
    *("end", "generation", "maxdepth", "metadata", "on_error", "recursive", "start"),
)
# Where one of these cannot work, ignoring it would change the answer to a question.
_NARROWING = ("delimiter", "max_results", "prefix", "refresh", "versions")
# From `tokn` and `endpoint` up, but not `region` for `generation`.
_NEAR_MISS = 0.75

# Words of a name that may decide who asks and where, and what is stored or returned.
_ABOUT_PERMISSIONS = re.compile(
    r"token|secret|passw|cred|auth(?!or\b)|crypt|cert|impersonat|endpoint|universe"
    r"|\b(keys?|keyfile|anon\w*|acls?|kms|[cs][ms]ek|sse\w*|ssl|tls|verify|prox(y|ies)|scopes?"
    r"|account|user(name)?(?! agent)|profile|role|quota|billing|project|pays|access|public"
    r"|grants?|^host|^(base )?url|headers?|session|read ?only)\b"
)
_ABOUT_DATA = re.compile(
    r"generation|version|condition|retention|metadata|content|overwrite|compress|encoding|checksum"
    r"|\b(if|match|hold|storage class|cache control|custom time|expires|tags?|tagging|contexts"
    r"|mode|append|dry ?run|offset|length|range|additional)\b"
)


def refuse_unknown(subject: str, options: Mapping[str, Any], known: Iterable[str] = ()) -> None:
    """Judge the options that `subject` has no use for. `known` are those that it does take."""
    ignored = []
    for name, value in options.items():
        if name in _HARMLESS or value is None or (isinstance(value, dict) and not value):
            continue
        if name == "overwrite" and value is True:  # as every write does
            continue
        if isinstance(value, Mapping) and name in (*_CLIENT_OPTIONS, *_OUR_PROTOCOLS):
            for inner in value:
                if value[inner] is not None and _ABOUT_PERMISSIONS.search(_words(str(inner))):
                    raise invalid(f"{subject}: {inner!r} in the option {name!r} is not supported")
        elif isinstance(value, Mapping) and name in known_implementations:
            continue  # one dict of options, with a part for each protocol
        elif similar := _near_miss(name, [*known, *_OURS]):
            hint = "" if similar == name else f"; did you mean {similar!r}?"
            raise invalid(f"{subject}: the option {name!r} is not supported{hint}")
        elif _ABOUT_PERMISSIONS.search(_words(name)) or _ABOUT_DATA.search(_words(name)):
            risk = "without it, permissions or data could differ from what was meant"
            raise invalid(f"{subject}: the option {name!r} is not supported, and {risk}")
        else:
            ignored.append(repr(name))
    if ignored:
        # Always from this line and without the subject, so that Python shows it once.
        warnings.warn(f"gcsblockfs ignores unknown options: {', '.join(ignored)}", stacklevel=1)


def refuse_unknown_in_question(path: str, options: Mapping[str, Any]) -> None:
    """Judge the options of `info`, `ls` and the like, which all get the same from wrappers."""
    given = {k: v for k, v in options.items() if v and k not in ("detail", "on_error")}
    refuse_unknown(repr(path), given, _NARROWING)


def _near_miss(name: str, names: list[str]) -> str | None:
    return next(iter(difflib.get_close_matches(name.lower(), names, 1, _NEAR_MISS)), None)


def _words(name: str) -> str:
    return re.sub(r"[_-]|(?<=[a-z])(?=[A-Z])", " ", name).lower()


def turns_caching_off(options: Mapping[str, Any]) -> bool:
    """Whether the options of gcsfs's listing cache ask for `metadata_ttl=0`."""
    is_cached = options.get("use_listings_cache")
    if is_cached is not None and not parse_flag("use_listings_cache", is_cached):
        return True
    for name in ("cache_timeout", "listings_expiry_time"):
        if (value := options.get(name)) is not None:
            return value is False or str(value).startswith("-") or not parse_seconds(name, value)
    return False


def token_for(token: Any, anon: Any) -> Any:
    """The token to use. `anon=True` is how other filesystems say `token="anon"`."""
    if anon is None or not parse_flag("anon", anon):
        return token
    if token not in (None, "anon"):
        raise invalid("anon=True contradicts token=; pass only one of them")
    return "anon"
