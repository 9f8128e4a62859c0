"""The folders of a path. Each ends in a slash, but for the root, which is empty."""

from __future__ import annotations

import os
from collections.abc import Sequence


def folder_of(path: str) -> str:
    """A path that ends in a slash is its own folder."""
    return path[: path.rfind("/") + 1]


def folders_above(path: str) -> list[str]:
    """The folders that hold `path`, from the nearest to the root."""
    folders, end = [], len(path)
    while (end := path.rfind("/", 0, end)) >= 0:
        folders.append(path[: end + 1])
    return [*folders, ""]


def common_start(paths: Sequence[str]) -> str:
    return os.path.commonprefix(paths)  # noqa: RUF071 (by character is meant)
