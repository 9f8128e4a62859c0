"""What to ask for when a file is opened, from how the last files of its type were read."""

from __future__ import annotations

from gcsblockfs._base.ranges import Slice
from gcsblockfs._base.table import Table
from gcsblockfs._objects.sizing import EDGE_BYTES

_TYPES = 32
_FILES_COMPARED = 2


def extension(path: str) -> str:
    """The letters that follow the last dot of the last part: "tfrecord" for `a.tfrecord-01`."""
    _, dot, rest = path[path.rfind("/") + 1 :].rpartition(".")
    return rest.partition("-")[0].rstrip("0123456789") if dot else ""


class Opening:
    """How one file has been read so far."""

    __slots__ = ("head", "is_footer_first", "size")

    def __init__(self, size: int, first_offset: int) -> None:
        self.size = size
        self.is_footer_first = first_offset >= max(size - EDGE_BYTES, size // 2)
        # How much of its start has been read with no gap.
        self.head = 0


class Openings:
    def __init__(self) -> None:
        self._recent: Table[str, tuple[Opening, ...]] = Table(_TYPES)

    def add(self, path: str, size: int, first_offset: int) -> Opening:
        kind, opening = extension(path), Opening(size, first_offset)
        self._recent.put(kind, (opening, *self._recent.get(kind, ()))[:_FILES_COMPARED])
        return opening

    def first_range(self, path: str) -> Slice | None:
        """The footer, or a longer start than usual, or None if the last files do not agree."""
        recent = self._recent.get(extension(path), ())
        if len(recent) < _FILES_COMPARED:
            return None
        if all(each.is_footer_first and not each.head for each in recent):
            return -1, None
        # Sizes vary, and asking past an object's end costs nothing.
        whole = 4 * max(each.size for each in recent)
        head = min(whole if each.head >= each.size else each.head for each in recent)
        return (0, head) if head > EDGE_BYTES else None
