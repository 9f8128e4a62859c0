"""The memory that this process's control group allows, on Linux."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


@functools.cache  # the default budget selects the shared cache, so it must not move
def memory_limit(root: Path = Path("/")) -> int | None:
    """The lowest limit of the group and of those that it is nested in, in either version."""
    limits = [text for path in _limit_files(root) for text in _lines(path)]
    return min((int(text) for text in limits if text.isdecimal()), default=None)  # not "max"


def _limit_files(root: Path) -> Iterator[Path]:
    groups = {}
    for line in _lines(root / "proc/self/cgroup"):
        controllers, _, group = line.partition(":")[2].partition(":")
        groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(group)))
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if filesystem[:1] == ["cgroup2"]:
            controller, name = "", "memory.max"
        elif filesystem[:1] == ["cgroup"] and "memory" in filesystem[-1].split(","):
            controller, name = "memory", "memory.limit_in_bytes"
        else:
            continue
        if controller in groups and len(mount) > 4:
            # A container often has only its own part of the tree mounted.
            own, top, folder = groups[controller], mount[3], root / mount[4].lstrip("/")
            below = own.relative_to(top).parts if own.is_relative_to(top) else ()
            for depth in range(len(below) + 1):
                yield folder.joinpath(*below[:depth], name)


def _lines(path: Path) -> list[str]:
    try:
        return os.fsdecode(path.read_bytes()).splitlines()
    except OSError:
        return []
