"""Checking a whole object against its crc32c."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

import google_crc32c

from gcsblockfs._base.status import Code, StatusError

T = TypeVar("T")

_ATTEMPTS = 3


class CorruptError(StatusError):
    pass


def check_crc32c(path: str, pieces: Iterable[bytes], expected: int | None) -> None:
    if expected is None:
        return
    actual = 0
    for piece in pieces:
        actual = google_crc32c.extend(actual, piece)
    if actual != expected:
        raise CorruptError(
            Code.DATA_LOSS, f"{path}: the bytes have crc32c {actual:08x}, not {expected:08x}"
        )


def until_sound(attempt: Callable[[], T], discard: Callable[[], None]) -> T:
    """Repeat `attempt` a few times while it finds corruption, discarding what is kept each time."""
    failures = 0
    while True:
        try:
            return attempt()
        except CorruptError:
            discard()
            failures += 1
            if failures == _ATTEMPTS:
                raise
