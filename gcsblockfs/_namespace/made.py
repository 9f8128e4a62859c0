"""The directories that this process made, which no object shows yet.

Each step is one operation on a dict, so threads, signal handlers and forks need no lock.
"""

from __future__ import annotations

import contextlib
from collections import OrderedDict

from gcsblockfs._namespace.paths import is_bucket
from gcsblockfs._sources.paths import folder_of

# Beyond this many, the oldest is forgotten.
_LIMIT = 10_000
# No object can lie under a longer one.
LONGEST_PATH = 1250

# By endpoint and prefix: the prefixes that were made directly in it. Buckets are here as parents.
_made: OrderedDict[tuple[str, str], dict[str, None]] = OrderedDict()


def remember(endpoint: str, prefix: str) -> None:
    """Note a directory and its parents, which come after it so that they are forgotten later."""
    child: dict[str, None] = {}
    while prefix:
        _made.setdefault((endpoint, prefix), {}).update(child)
        with contextlib.suppress(KeyError):
            _made.move_to_end((endpoint, prefix))
        child, prefix = {prefix: None}, folder_of(prefix[:-1])
    with contextlib.suppress(KeyError):
        while len(_made) > _LIMIT:
            _drop(*_made.popitem(last=False)[0])


def forget_all() -> None:
    _made.clear()


def has(endpoint: str, prefix: str) -> bool:
    return (endpoint, prefix) in _made and not is_bucket(prefix)


def children(endpoint: str, start: str) -> list[str]:
    """Those that begin with `start`, and lie directly in its folder."""
    siblings = list(_made.get((endpoint, folder_of(start)), ()))
    return [each for each in siblings if each.startswith(start)]


def under(endpoint: str, start: str) -> list[str]:
    """All that begin with `start`."""
    found = children(endpoint, start)
    for each in found:  # it grows meanwhile
        found += children(endpoint, each)
    return [start, *found] if has(endpoint, start) else found


def is_empty(endpoint: str, prefix: str) -> bool:
    """Whether it was made, and nothing was made in it. An object of its name replaces it."""
    return has(endpoint, prefix) and not _made.get((endpoint, prefix))


def forget_replaced(endpoint: str, path: str) -> None:
    """Forget a directory that the object at `path` had replaced, now that the object has gone."""
    if is_empty(endpoint, f"{path}/"):
        forget(endpoint, f"{path}/")


def forget(endpoint: str, prefix: str) -> None:
    """Forget a directory and all under it."""
    for each in under(endpoint, prefix):
        _drop(endpoint, each)


def _drop(endpoint: str, prefix: str) -> None:
    _made.pop((endpoint, prefix), None)
    _made.get((endpoint, folder_of(prefix[:-1])), {}).pop(prefix, None)
