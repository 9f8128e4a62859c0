"""The arithmetic of paths, which begin with the bucket. A prefix ends in a slash."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.utils import glob_translate

from gcsblockfs._base.status import invalid

Path = str | os.PathLike[str]
Paths = Path | Sequence[Path]

# Far beyond any name or URL. Work on the folders of a path grows with the square of its length.
_LONGEST_PATH = 8192
# fsspec matches a pattern quickly with up to this many stars in a part, or parts that are `**`.
QUICK_STARS = 3
# In the output of `glob_translate`: a wildcard, and the fixed text up to the next of its kind.
_STAR = re.compile(r"\[\^/\]\*((?:\[\^/\]|[^/])*?)(?=\[\^/\]\*)")
_TWO_STARS = re.compile(r"\(\?:\.\+/\)\?(.*?)(?=\(\?:\.\+/\)\?)", re.DOTALL)
_WILDCARD = re.compile(r"[*?[]")


class _Root(str):
    """A path without its trailing slashes, which remembers them."""

    given: str

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)


def as_root(path: str) -> str:
    """What `_strip_protocol` returns for `path`.

    Libraries add "/name" to that, so it must not end in a slash. But they also hand it back
    unchanged, and then the slash matters: it means a directory, or is part of an object's name.
    """
    if not path.endswith("/"):
        return path
    root = _Root(path.rstrip("/"))
    root.given = path
    return root


def as_given(path: str) -> str:
    """The reverse of `as_root`."""
    return path.given if type(path) is _Root else path


def prefix_of(path: str) -> str:
    return path if path.endswith("/") else f"{path}/"


def directory_name(prefix: str) -> str:
    # "a//" keeps both slashes: with one removed it would be read back as the directory "a".
    return prefix if prefix.endswith("//") else prefix[:-1]


def bucket_of(path: str) -> str:
    return path.partition("/")[0]


def is_bucket(path: str) -> bool:
    return not path.partition("/")[2]


def is_marker(path: str, size: int) -> bool:
    """A marker shows as its directory, never as a file."""
    return size == 0 and path.endswith("/")


def literal_start(pattern: str) -> str:
    """What every match of a glob pattern starts with."""
    return _WILDCARD.split(pattern, maxsplit=1)[0]


def glob_regex(pattern: str) -> re.Pattern[str]:
    """A pattern as fsspec means it. Each wildcard but the last takes the least, and never more."""
    try:
        text = _STAR.sub(r"(?>[^/]*?\1)", glob_translate(pattern))
        return re.compile(_TWO_STARS.sub(r"(?>(?:.+?/)??\1)", text))
    except (ValueError, re.error) as error:
        raise invalid(f"{pattern!r}: {error}") from None


def has_many_stars(pattern: str, most: int) -> bool:
    """Whether one part has more than `most` stars, or more than `most` parts are `**`."""
    parts = pattern.split("/")
    return parts.count("**") > most or any(part.count("*") > most for part in parts)


def widened_glob(fs: AbstractFileSystem, pattern: str, **options: Any) -> dict[str, Any]:
    """The `info` of each match in another filesystem, for a pattern on which fsspec backtracks.

    That is given a wider pattern, and the names that it finds are matched here.
    """
    parts = [
        f"{literal_start(p)}*" if p.count("*") > QUICK_STARS else p for p in pattern.split("/")
    ]
    if parts.count("**") > QUICK_STARS:
        del parts[parts.index("**") + 1 :]
    regex = glob_regex(fs._strip_protocol(pattern).rstrip("/") + "/" * pattern.endswith("/"))
    suffix = "/" if pattern.endswith(("/", "/**")) else ""
    found = {}
    for name, info in fs.glob("/".join(parts), **{**options, "detail": True}).items():
        is_directory = info["type"] == "directory"
        if regex.match(name.rstrip("/") + suffix if is_directory else name):
            found[name.rstrip("/") if is_directory and not suffix else name] = info
    return found


def checked_length(path: str) -> str:
    if len(path) > _LONGEST_PATH:
        raise invalid(f"{path[:60]!r}...: a path of {len(path)} characters is too long")
    return path


def check_depth(maxdepth: int | None) -> None:
    if maxdepth is not None and maxdepth < 1:
        raise invalid(f"maxdepth={maxdepth}: must be at least 1")
