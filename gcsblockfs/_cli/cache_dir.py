"""`cache info` and `cache clear`."""

from __future__ import annotations

import os
from argparse import Namespace

import fsspec.config

from gcsblockfs._base.settings import format_size, is_unset
from gcsblockfs._base.status import invalid
from gcsblockfs._cli.output import show
from gcsblockfs._sources.host.folder import FORMAT_VERSION, Folder
from gcsblockfs._sources.host.ledger import Ledger


def _open(arguments: Namespace) -> tuple[str, Folder | None]:
    """The folder's path, and the folder if it has ever been used as a cache."""
    path = arguments.folder or fsspec.config.conf.get("gcsblock", {}).get("cache_dir")
    if not path or is_unset(path):
        raise invalid("name a folder, or set FSSPEC_GCSBLOCK_CACHE_DIR")
    if not os.path.isdir(path := os.path.expanduser(path)):
        raise invalid(f"{path}: no such folder")
    try:
        return path, Folder(path, create=False)
    except FileNotFoundError:
        return path, None


def _contents(folder: Folder | None) -> str:
    files = list(folder.scan_all()) if folder else []
    blocks = sum(not file.name.endswith(".lst") for file in files)
    return f"{blocks} blocks, {format_size(sum(file.charge for file in files))}"


def info(arguments: Namespace) -> None:
    path, folder = _open(arguments)
    show(f"{path}: {_contents(folder)} (format {FORMAT_VERSION})")


def clear(arguments: Namespace) -> None:
    path, folder = _open(arguments)
    held = _contents(folder)
    if folder is not None:
        Ledger(folder).clear()
    show(f"{path}: removed {held}")
