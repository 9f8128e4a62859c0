"""The format of a recording, version 1; docs/replay.md describes it.

A recording is somebody's input, so nothing in it is believed.
"""

from __future__ import annotations

import contextlib
import gzip
import io
import itertools
import json
import os
import zlib
from array import array
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.settings import MiB, format_size
from gcsblockfs._base.signals import is_from_system

MAGIC = b"gcsblockfs-replay "
_HEADER = MAGIC + b"1\n"
# Of the lines, before compression. A million reads of a few objects take about 25 MB.
LARGEST_RECORDING = 128 * MiB
_LONGEST_LINE = 64 << 10
_LINES_PER_WRITE = 1000
_SUBJECTS_REMEMBERED = 100_000

# An object, or a name that was looked up; one level of a folder; and all that lies under a prefix.
OBJECT, LEVEL, TREE = "object", "level", "tree"


class Subject(NamedTuple):
    kind: str
    path: str
    # An object's generation, which is empty if there was none; or a listing's glob, if it had one.
    detail: str


class Recording:
    """The requests of all sequences, one after another, in columns. An empty span is a lookup."""

    def __init__(self) -> None:
        self.subjects: list[Subject] = []
        self.starts, self.ends = array("q"), array("q")
        # The position at which each sequence begins.
        self.sequences: list[int] = []

    def __len__(self) -> int:
        return len(self.subjects)


def parse(data: bytes) -> Recording:
    """Parse a recording, or raise a `ValueError` that says what is wrong."""
    if not data.startswith(_HEADER):
        is_later = data.startswith(MAGIC) and b"\n" in data[: len(MAGIC) + 8]
        raise ValueError("it is of a later version" if is_later else "it is no recording")
    recording, named, size = Recording(), dict[int, Subject](), 0
    try:
        with io.BufferedReader(gzip.GzipFile(fileobj=io.BytesIO(data[len(_HEADER) :]))) as lines:
            while line := lines.readline(_LONGEST_LINE):
                if (size := size + len(line)) > LARGEST_RECORDING:
                    raise OverflowError(f"it is over {format_size(LARGEST_RECORDING)}")
                match json.loads(line):
                    case [int(number), int(start), int(end)] if 0 <= start <= end < 1 << 62:
                        if subject := named.get(number):  # threads may write lines out of turn
                            recording.subjects.append(subject)
                            recording.starts.append(start)
                            recording.ends.append(end)
                    case [int(number), "object" | "level" | "tree" as kind, str(path), str(detail)]:
                        named[number] = Subject(kind, path, detail)
                    case []:
                        recording.sequences.append(len(recording))
                        named.clear()
                    case _:
                        raise ValueError
    except OverflowError as error:
        raise ValueError(str(error)) from None
    except (ValueError, OSError, EOFError, RecursionError, zlib.error):
        raise ValueError("it is damaged") from None
    if not size:
        raise ValueError("it is damaged")
    return recording


def collect(folder: str) -> tuple[bytes, int]:
    """The recording of all that `Recorder`s have left in a folder, and its number of requests."""
    room, count, pieces = LARGEST_RECORDING, 0, [_HEADER]
    compressor = zlib.compressobj(1, wbits=31)
    for name in sorted(os.listdir(folder)):
        with open(os.path.join(folder, name), "rb") as file:
            lines = (b"[]\n" + file.read(room))[:room]
        lines = lines[: lines.rfind(b"\n") + 1]  # a killed process may have left half a line
        room -= len(lines)
        count += lines.count(b"]\n") - lines.count(b'"]\n') - bool(lines)
        pieces.append(compressor.compress(lines))
    return b"".join([*pieces, compressor.flush()]), count


class Recorder:
    """Appends one process's sequence to a file of its own. It uses only atomic operations."""

    def __init__(self, folder: str, is_buffered: bool) -> None:
        self._folder = folder
        self._descriptor: int | None = None
        self._begin(is_buffered)
        repair_after_fork(self)

    def _begin(self, is_buffered: bool) -> None:
        self.close()
        self._most_lines = _LINES_PER_WRITE if is_buffered else 0
        self._lines: deque[str] = deque()
        self._numbers: dict[Subject, int] = {}
        self._next_numbers = itertools.count()
        self._room = LARGEST_RECORDING

    def after_fork(self) -> None:
        self._begin(is_buffered=False)  # a worker may end without running any code of ours

    def add(self, subject: Subject, start: int, end: int) -> None:
        if self._room <= 0:
            return
        if (number := self._numbers.get(subject)) is None:
            if len(self._numbers) >= _SUBJECTS_REMEMBERED:
                self._numbers = {}
            self._lines.append(f"{json.dumps([number := next(self._next_numbers), *subject])}\n")
            self._numbers[subject] = number
        self._lines.append(f"[{number},{start},{end}]\n")
        if len(self._lines) > self._most_lines:
            self.flush()

    def flush(self) -> None:
        """Write what is buffered. If the disk refuses, the sequence ends there."""
        data = "".join(_drained(self._lines)).encode()
        self._room -= len(data)
        try:
            if self._descriptor is None and data:
                path = os.path.join(self._folder, f"{os.getpid():010}-{os.urandom(4).hex()}")
                self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            if self._descriptor is not None and os.write(self._descriptor, data) < len(data):
                self._room = 0
        except OSError as error:
            if not is_from_system(error):
                raise
            self._room = 0

    def close(self) -> None:
        descriptor, self._descriptor, self._room = self._descriptor, None, 0
        if descriptor is not None:
            os.close(descriptor)


def _drained(lines: deque[str]) -> Iterable[str]:
    with contextlib.suppress(IndexError):
        while True:
            yield lines.popleft()
