"""Where downloads land on the local disk."""

from __future__ import annotations

import contextlib
import io
import os
import random
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._faces.bulk import Expansion, Pair

_random = random.Random()  # seeded by the system once, not for every file


@contextlib.contextmanager
def staged(source: str, lpath: Any, outfile: Any) -> Iterator[BinaryIO]:
    """A temporary file, whose content goes to the destination if the block ends well."""
    kind = stat.S_IFREG
    if outfile is None:
        with contextlib.suppress(FileNotFoundError):
            kind = stat.S_IFMT(os.stat(lpath).st_mode)
    if kind == stat.S_IFDIR:
        raise StatusError(Code.FAILED_PRECONDITION, f"{source}: {lpath} is a local folder")
    # A device or a pipe must be written to, not replaced.
    if outfile is not None or kind != stat.S_IFREG:
        with tempfile.TemporaryFile() as file, contextlib.ExitStack() as stack:
            yield file
            file.seek(0)
            if outfile is None:
                outfile = stack.enter_context(open(lpath, "wb"))
            shutil.copyfileobj(file, outfile)
        return
    folder = os.path.dirname(os.path.abspath(lpath))
    temporary = os.path.join(folder, f".gcsblockfs-{os.getpid()}-{_random.getrandbits(64):x}.part")
    try:
        with _create(temporary) as file:
            yield file
        os.replace(temporary, lpath)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(temporary)
        raise


def _create(path: str) -> BinaryIO:
    try:
        return open(path, "x+b", io.DEFAULT_BUFFER_SIZE)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        return open(path, "x+b", io.DEFAULT_BUFFER_SIZE)


def distinct_local_paths(pairs: Sequence[Pair], types: Expansion) -> list[Pair]:
    """Normalise the destinations, refusing names such as `a//b` and `a/b` that would collide."""
    owners: dict[str, Pair] = {}
    for source, destination in pairs:
        if types.get(source) != "directory":
            other = owners.setdefault(os.path.abspath(destination), (source, destination))
            if other[1] != destination:
                raise invalid(f"{other[0]!r} and {source!r} would both be saved as {other[1]!r}")
    folders = {os.path.dirname(path) for path in owners}
    while folders:
        if clashes := folders & owners.keys():
            raise invalid(f"{owners[min(clashes)][0]!r} would be saved as both a file and a folder")
        folders = {os.path.dirname(folder) for folder in folders} - folders
    return [(source, os.path.abspath(destination)) for source, destination in pairs]
