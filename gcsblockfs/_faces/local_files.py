"""Where downloads land on the local disk."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._faces.bulk import Expansion, Pair


@contextlib.contextmanager
def staged(source: str, lpath: Any, outfile: Any) -> Iterator[BinaryIO]:
    """A temporary file, whose content goes to the destination if the block ends well."""
    if outfile is None and os.path.isdir(lpath):
        raise StatusError(Code.FAILED_PRECONDITION, f"{source}: {lpath} is a local folder")
    # A device or a pipe must be written to, not replaced.
    if outfile is not None or (os.path.exists(lpath) and not os.path.isfile(lpath)):
        with tempfile.TemporaryFile() as file, contextlib.ExitStack() as stack:
            yield file
            file.seek(0)
            shutil.copyfileobj(
                file, stack.enter_context(open(lpath, "wb")) if outfile is None else outfile
            )
        return
    folder = os.path.dirname(os.path.abspath(lpath))
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".gcsblockfs-{uuid.uuid4().hex}.part")
    try:
        with open(temporary, "x+b") as file:
            yield file
        os.replace(temporary, lpath)
    except BaseException:
        with contextlib.suppress(OSError):
            os.remove(temporary)
        raise


def distinct_local_paths(pairs: Sequence[Pair], types: Expansion) -> list[Pair]:
    """Normalise the destinations, refusing names such as `a//b` and `a/b` that would collide."""
    owners: dict[str, Pair] = {}
    for source, destination in pairs:
        if types.get(source) != "directory":
            other = owners.setdefault(os.path.abspath(destination), (source, destination))
            if other[1] != destination:
                raise invalid(f"{other[0]!r} and {source!r} would both be saved as {other[1]!r}")
    return [(source, os.path.abspath(destination)) for source, destination in pairs]
