"""The `fields` parameter, which cuts a JSON reply down to the members that it names."""

import re
from functools import lru_cache
from typing import Any

from gcsblockfs.testing._messages import ApiError

# By member name, what to keep of that member; None keeps all of it.
Selection = dict[str, "Selection | None"]

_TOKEN = re.compile(r"[(),/]|[^(),/\s]+")
_PUNCTUATION = "(),/"


@lru_cache(maxsize=64)
def parse_selection(text: str) -> Selection | None:
    """Parse, say, "items(name,metadata/a),prefixes". The result is shared: do not change it."""
    if not text:
        return None
    tokens = _TOKEN.findall(text)[::-1]
    selection: Selection = {}
    try:
        _parse_list(tokens, selection)
        if not tokens:
            return selection
    except (IndexError, ValueError, RecursionError):
        pass
    raise ApiError(400, f"Invalid field selection {text}", "invalidParameter")


def _parse_list(tokens: list[str], into: Selection) -> None:
    _parse_member(tokens, into)
    while _skip(tokens, ","):
        _parse_member(tokens, into)


def _parse_member(tokens: list[str], into: Selection) -> None:
    name = tokens.pop()
    if name in _PUNCTUATION:
        raise ValueError(name)
    inner = into.setdefault(name, {}) or {}
    is_whole = into[name] is None
    if _skip(tokens, "/"):
        _parse_member(tokens, inner)
    elif _skip(tokens, "("):
        _parse_list(tokens, inner)
        if not _skip(tokens, ")"):
            raise ValueError(name)
    else:
        is_whole = True
    into[name] = None if is_whole else inner


def _skip(tokens: list[str], expected: str) -> bool:
    return tokens[-1:] == [expected] and bool(tokens.pop())


def select(value: Any, selection: Selection | None) -> Any:
    if selection is None or "*" in selection:
        return value
    if isinstance(value, list):
        return [select(member, selection) for member in value]
    if not isinstance(value, dict):
        return value
    return {
        name: value[name] if inner is None else select(value[name], inner)
        for name, inner in selection.items()
        if name in value
    }
