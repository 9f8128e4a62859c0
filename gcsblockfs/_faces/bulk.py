"""Many-file calls: fsspec's own rules pair sources with destinations, and we run them at once."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from glob import has_magic
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.callbacks import Callback
from fsspec.utils import stringify_path

from gcsblockfs._base.status import StatusError, invalid
from gcsblockfs._base.workers import run_all

FILES_AT_ONCE = 100

_WILDCARD = re.compile(r"[*?[]")

Pair = tuple[str, str]
# Names, each with "file" or "directory", or None if it was given rather than found.
Expansion = Mapping[str, str | None]


def literal_start(pattern: str) -> str:
    """What every match of a glob pattern starts with."""
    return _WILDCARD.split(pattern, maxsplit=1)[0]


class Plan:
    """Stands in for a filesystem in fsspec's `get`, `put` or `copy`, noting what they do."""

    def __init__(self, fs: AbstractFileSystem, expand: Callable[..., Expansion]) -> None:
        self._fs = fs
        self._expand = expand
        self._strip_protocol = fs._strip_protocol
        self.types: dict[str, str | None] = {}
        self._pairs: list[Pair] = []

    def pairs(self, method: str, source: Any, destination: Any, **options: Any) -> list[Pair]:
        source, destination = _as_text(source), _as_text(destination)
        is_paired = isinstance(source, list) and isinstance(destination, list)
        if is_paired and len(source) != len(destination):
            raise invalid(f"{method}: {len(source)} sources for {len(destination)} destinations")
        try:
            if method != "put" and isinstance(source, str) and has_magic(source):
                source = self._as_name(source, **options)
            getattr(AbstractFileSystem, method)(self, source, destination, **options)
        except ValueError as error:  # such as a name that would lead out of the target folder
            raise error if isinstance(error, StatusError) else invalid(str(error)) from None
        return self._pairs

    def _as_name(self, source: str, recursive: bool, maxdepth: int | None) -> str:
        """Hide the wildcards of a plain name, or fsspec takes its destination for a folder."""
        own = self._strip_protocol(source).rstrip("/")
        names = self.expand_path(source, recursive, maxdepth)
        is_plain = all(name == own or name.startswith(f"{own}/") for name in names)
        return _WILDCARD.sub("_", source) if is_plain else source

    def expand_path(self, path: Any, recursive: bool, maxdepth: int | None) -> list[str]:
        if not self.types:
            self.types.update(self._expand(path, recursive, maxdepth))
        return sorted(self.types)

    def isdir(self, path: str) -> bool:
        known = self.types.get(path)
        return bool(self._fs.isdir(path)) if known is None else known == "directory"

    def _note(self, source: str, destination: str, **options: Any) -> None:
        self._pairs.append((source, destination))

    get_file = put_file = cp_file = _note


def _as_text(paths: Any) -> Any:
    if isinstance(paths, list | tuple):
        return [stringify_path(path) for path in paths]
    return stringify_path(paths)


def transfer_all(
    pairs: Sequence[Pair], transfer: Callable[[str, str, Callback], object], callback: Callback
) -> None:
    """Run the pairs at once. `callback` counts files, and each file gets a branch of it."""
    lock = threading.Lock()
    callback.set_size(len(pairs))

    def run(pair: Pair) -> None:
        with lock:
            branch = callback.branched(*pair)
        with branch as child:
            transfer(*pair, child)
        with lock:
            callback.relative_update(1)

    run_all(run, pairs, FILES_AT_ONCE)
