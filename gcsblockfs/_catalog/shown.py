"""The listings that callers were shown, from which their next reads are predicted."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from gcsblockfs._base.clock import RequestTime
from gcsblockfs._base.table import Table
from gcsblockfs._gcs.listing import Members
from gcsblockfs._sources.paths import folder_of, folders_above

_PER_FOLDER = 4
# A wide listing this much older than a narrow one belongs to other work.
SAME_WORK_SECONDS = 60.0


class _Showing(NamedTuple):
    asked_at: RequestTime
    kind: Hashable
    members: Members
    is_choice: bool


def _memory(key: object, showings: tuple[_Showing, ...]) -> int:
    # A choice shares the memory of the listing that it was made from.
    return sum({each.members.memory for each in showings})


class Shown:
    def __init__(self) -> None:
        self._by_folder: Table[tuple[str, str], tuple[_Showing, ...]] = Table(_memory)

    def clear(self) -> None:
        self._by_folder.clear()

    def add(
        self, scope: str, asked_at: RequestTime, members: Members, is_choice: bool, budget: int
    ) -> None:
        """Remember a listing that was shown. `is_choice` if the caller picked it by a pattern."""
        if len(members) < 2 or members.memory > budget:
            return
        key = (scope, folder_of(members.prefix))
        kind = (members.prefix, members.path(0), is_choice)
        others = [each for each in self._by_folder.get(key, ()) if each.kind != kind]
        showings = (_Showing(asked_at, kind, members, is_choice), *others[: _PER_FOLDER - 1])
        self._by_folder.put(key, showings)
        self._by_folder.trim(budget)

    def siblings(self, scope: str, path: str) -> tuple[Members, int] | None:
        if not self._by_folder.weight:
            return None
        found = [
            (showing, index)
            for folder in folders_above(path)
            for showing in self._by_folder.get((scope, folder), ())
            if (index := showing.members.index(path)) is not None
        ]
        if not found:
            return None
        found.sort(key=lambda each: each[0].asked_at, reverse=True)
        best, index = found[0]
        if not best.is_choice:
            earliest = best.asked_at.time - SAME_WORK_SECONDS
            recent = (each for each in found if each[0].asked_at.time >= earliest)
            best, index = min(recent, key=lambda each: len(each[0].members.prefix))
        return best.members, index
