"""Option values: their defaults, and parsing that names what was wrong."""

from __future__ import annotations

import math
import numbers
import operator
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from gcsblockfs._base.clock import SYSTEM_CLOCK, Clock
from gcsblockfs._base.memory_limit import memory_limit
from gcsblockfs._base.status import invalid

KiB = 1 << 10
MiB = 1 << 20
GiB = 1 << 30

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_LARGEST_SIZE = 1 << 62
# A longer time is as good as for ever, and the system's timers refuse it.
_LONGEST_SECONDS = 1e9
FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def parse_size(name: str, value: Any) -> int:
    """Read a byte count such as `4096`, `"64MiB"` or `"1.5 GB"`."""
    size: Any = value if isinstance(value, numbers.Real) and not isinstance(value, bool) else -1
    if isinstance(value, str) and (match := _SIZE.fullmatch(value)):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        size = min(float(number) * (1024 if binary else 1000) ** power, 2.0 * _LARGEST_SIZE) // 1
    if _LARGEST_SIZE < size < math.inf:
        raise invalid(f"{name} is too large: expected at most {format_size(_LARGEST_SIZE)}")
    if 0 <= size < math.inf and size == int(size):
        return int(size)
    raise invalid(f"{name}={value!r}: expected a size of 0 or more, such as 4096 or '64MiB'")


def parse_seconds(name: str, value: Any) -> float:
    try:
        seconds = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        seconds = math.nan
    except OverflowError:
        raise invalid(f"{name} is too large: expected a number of seconds") from None
    if not seconds >= 0:
        raise invalid(f"{name}={value!r}: expected 0 or more seconds")
    return seconds if seconds < _LONGEST_SECONDS else math.inf


def parse_flag(name: str, value: Any) -> bool:
    """Read a boolean, which arrives as text from environment variables and config files."""
    flag = FLAGS.get(str(value).lower())
    if flag is None:
        raise invalid(f"{name}={value!r}: expected True or False")
    return flag


def parse_count(subject: str, name: str, value: Any) -> int:
    """Check an offset or a length."""
    try:
        count = operator.index(value)
    except TypeError:
        count = -1
    if count < 0:
        raise invalid(f"{subject}: {name} must be an integer of 0 or more, not {value!r}")
    return count


def _parse_read_ahead(name: str, value: Any) -> bool | Literal["thrifty"]:
    if str(value).lower() == "thrifty":
        return "thrifty"
    if str(value).lower() not in FLAGS:
        raise invalid(f"{name}={value!r}: expected True, False or 'thrifty'")
    return parse_flag(name, value)


def is_unset(value: Any) -> bool:
    """An environment variable or `-o` can say `None` only as text."""
    return value is None or (isinstance(value, str) and value.strip().lower() in ("none", "null"))


def _parse_folder(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise invalid(f"{name}={value!r}: expected the path of a folder")
    return os.path.abspath(os.path.expanduser(value))


def parse_prefixes(value: Any, strip_protocol: Callable[[Any], str]) -> tuple[str, ...]:
    """Read the option `immutable` as paths that each end in one slash."""
    if is_unset(value):
        return ()
    given = value if isinstance(value, list | tuple) else [value]
    for each in given:
        is_path = isinstance(each, str | os.PathLike) or hasattr(each, "path")
        if not (is_path and str(each).strip() and strip_protocol(each)) or "*" in str(each):
            raise invalid(f"immutable={each!r}: expected a folder such as 'bucket/dataset'")
    return tuple(f"{strip_protocol(each).rstrip('/')}/" for each in given)


_PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "max_bytes": parse_size,
    "cache_block_size": parse_size,
    "metadata_ttl": parse_seconds,
    "immutable": lambda _, prefixes: prefixes,  # each filesystem parses its own paths
    "read_ahead": _parse_read_ahead,
    "hedge": parse_flag,
    "inflate": parse_flag,
    "parallel_upload": parse_flag,
    "timeout": parse_seconds,
    "retry_deadline": parse_seconds,
    "cache_dir": _parse_folder,
    "cache_dir_max_bytes": parse_size,
    "clock": lambda _, clock: clock,
}


def default_budget(limit: int | None) -> int:
    """`max_bytes` for a process that may use `limit` bytes in all."""
    return 512 * MiB if limit is None else min(512 * MiB, limit // 4)


@dataclass(frozen=True)
class Settings:
    """The options that every filesystem of the package takes; see docs/options.md."""

    max_bytes: int = field(default_factory=lambda: default_budget(memory_limit()))
    cache_block_size: int = 256 * KiB
    metadata_ttl: float | None = None
    immutable: tuple[str, ...] = ()
    read_ahead: bool | Literal["thrifty"] = True
    hedge: bool = True
    inflate: bool = True
    parallel_upload: bool = False
    timeout: float = 20.0
    retry_deadline: float = 120.0
    cache_dir: str | None = None
    cache_dir_max_bytes: int | None = None
    # Dates metadata and paces retries. Not an option: tests pass it as `_clock`.
    clock: Clock = SYSTEM_CLOCK

    @classmethod
    def parse(cls, **options: Any) -> Settings:
        """Build settings from a user's values, where `None`, also as text, means the default."""
        given = {name: value for name, value in options.items() if not is_unset(value)}
        settings = cls(**{name: _PARSERS[name](name, value) for name, value in given.items()})
        for name in ("cache_block_size", "timeout", "cache_dir_max_bytes"):
            if getattr(settings, name) == 0:
                raise invalid(f"{name}={given[name]!r}: must be above 0")
        return settings

    @classmethod
    def names(cls) -> list[str]:
        return [each.name for each in fields(cls) if each.name != "clock"]


def format_size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"
