"""The directories that this process made, which no object shows yet.

Each step is one operation on a dict, so threads, signal handlers and forks need no lock.
"""

from __future__ import annotations

import contextlib
from collections import OrderedDict

from gcsblockfs._namespace.paths import is_bucket

# Beyond this many, the oldest is forgotten.
_LIMIT = 10_000
# No object can lie under a longer one.
LONGEST_PATH = 1250

# Keyed by endpoint and prefix.
_made: OrderedDict[str, None] = OrderedDict()


def remember(endpoint: str, prefix: str) -> None:
    """With its parents, which come after it so that they are forgotten later."""
    while not is_bucket(prefix):
        key = f"{endpoint} {prefix}"
        _made[key] = None
        with contextlib.suppress(KeyError):
            _made.move_to_end(key)
            while len(_made) > _LIMIT:
                _made.popitem(last=False)
        prefix = prefix[: prefix.rindex("/", 0, -1) + 1]


def has(endpoint: str, prefix: str) -> bool:
    return f"{endpoint} {prefix}" in _made


def under(endpoint: str, start: str) -> list[str]:
    wanted = f"{endpoint} {start}"
    return [key[len(endpoint) + 1 :] for key in list(_made) if key.startswith(wanted)]


def is_empty(endpoint: str, prefix: str) -> bool:
    """Whether it was made, and nothing was made in it. An object of its name replaces it."""
    return has(endpoint, prefix) and len(under(endpoint, prefix)) == 1


def forget_replaced(endpoint: str, path: str) -> None:
    """The object at `path` has gone, and a directory that it replaced must not come back."""
    if is_empty(endpoint, f"{path}/"):
        forget(endpoint, f"{path}/")


def forget(endpoint: str, prefix: str) -> None:
    """With all under it."""
    for each in under(endpoint, prefix):
        _made.pop(f"{endpoint} {each}", None)
