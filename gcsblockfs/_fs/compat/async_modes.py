"""For fsspec's `ReferenceFileSystem` and `DirFileSystem`.

They refuse an async filesystem whose `asynchronous` differs from their own, although ours serves
both modes. `test_wrappers_take_us_in_either_mode` fails without this.
"""

from __future__ import annotations


class EitherMode:
    """A flag that is in agreement with whatever a wrapping filesystem is."""

    def __init__(self, value: bool) -> None:
        self._value = value

    def __bool__(self) -> bool:
        return self._value

    def __eq__(self, other: object) -> bool:
        return other == self._value

    def __ne__(self, other: object) -> bool:
        return False

    def __xor__(self, other: object) -> bool:
        return False

    __rxor__ = __xor__

    def __hash__(self) -> int:
        return hash(self._value)

    def __repr__(self) -> str:
        return repr(self._value)


class NoSession:
    """What code that was written for gcsfs gets from `_set_session`, and closes."""

    async def close(self) -> None:
        """Does nothing."""
