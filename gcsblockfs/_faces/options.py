"""Keyword arguments written for gcsfs: each works, is harmless, or is refused by name."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from gcsblockfs._base.status import invalid

# These tune a cache, a check or a degree of parallelism that is automatic here.
_IGNORED = frozenset(
    {
        "asynchronous",
        "batch_size",
        "batchsize",
        "block_size",
        "cache_options",
        "cache_timeout",
        "cache_type",
        "check_connection",
        "chunk_size",
        "chunksize",
        "concurrency",
        "consistency",
        "listings_expiry_time",
        "loop",
        "max_paths",
        "max_prefetch_size",
        "secure_serialize",
        "size",
        "use_experimental_adaptive_prefetching",
        "use_listings_cache",
    }
)


def refuse_unknown(subject: str, options: Mapping[str, Any], known: Iterable[str] = ()) -> None:
    for name, value in options.items():
        if (
            name not in _IGNORED
            and value is not None
            and not (isinstance(value, dict) and not value)
        ):
            similar = difflib.get_close_matches(name, list(known), n=1)
            hint = f"; did you mean {similar[0]!r}?" if similar else ""
            raise invalid(f"{subject}: the option {name!r} is not supported{hint}")
