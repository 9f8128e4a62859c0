"""The local disk and GCS behind one interface, for the copies that go between them."""

from __future__ import annotations

import abc
import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, TYPE_CHECKING, Any

from gcsblockfs._base.settings import MiB
from gcsblockfs._base.status import invalid, not_found
from gcsblockfs._fs.syncing.display import Display
from gcsblockfs._gcs.deletes import Target
from gcsblockfs._namespace import removing, stat
from gcsblockfs._namespace.entries import DIRECTORY, Entry, version_of
from gcsblockfs._namespace.local_tree import LocalSearch, absolute
from gcsblockfs._namespace.paths import as_given
from gcsblockfs._namespace.patterns import Expander, kinds
from gcsblockfs._namespace.planning import Expansions
from gcsblockfs._sources.crc32c import crc32c_of

if TYPE_CHECKING:
    from gcsblockfs._fs.gcs_fs import GCSBlockFileSystem


@dataclass(frozen=True, slots=True)
class File:
    path: str
    size: int
    # Differs once the file has been written again.
    version: object
    # Like `size`, these describe the stored bytes. The disk knows neither.
    crc32c: int | None = None
    encoding: str | None = None


@dataclass
class Found:
    """What some paths mean."""

    expansions: Expansions = field(default_factory=dict)
    files: dict[str, File] = field(default_factory=dict)
    # Links to folders, broken links, pipes and devices, each with what it is.
    skipped: dict[str, str] = field(default_factory=dict)
    # Of the files and folders that could not be looked at.
    errors: list[OSError] = field(default_factory=list)
    # The names of `expansions` that are not to be copied.
    excluded: set[str] = field(default_factory=set)


def is_url(operand: str) -> bool:
    return "://" in operand and not operand.startswith(("file://", "local://"))


def folders_above(name: str) -> Iterator[str]:
    """The folders that hold a name, with no final slash. For `a/b/c`: `a/b`, then `a`."""
    while name := name.rpartition("/")[0]:
        yield name


def _crc32c(stream: IO[bytes]) -> int:
    return crc32c_of(iter(lambda: stream.read(MiB), b""))


class Place(abc.ABC):
    def __init__(self, display: Display) -> None:
        self._display = display

    @abc.abstractmethod
    def path(self, operand: str) -> str:
        """The full path that an argument means."""

    @abc.abstractmethod
    def label(self, path: str) -> str:
        """A path as the user would write it."""

    @abc.abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abc.abstractmethod
    def has(self, path: str) -> bool:
        """Whether a copy to `path` would replace something."""

    @abc.abstractmethod
    def find(self, paths: list[str], recursive: bool, **options: bool) -> Found:
        """Expand paths, with `Expander`'s options. One that means nothing is not found."""

    @abc.abstractmethod
    def content_size(self, file: File) -> int:
        """The length of what reading the file gives."""

    @abc.abstractmethod
    def content_crc32c(self, file: File) -> int: ...

    @abc.abstractmethod
    def remove_unchanged(self, files: Sequence[File]) -> list[File]:
        """Remove the files but for those written since they were found, which are returned."""

    @abc.abstractmethod
    def remove_empty_folders(self, folders: set[str], roots: list[str]) -> None:
        """Remove those that hold nothing. They end in a slash, and lie in the trees `roots`."""


class Disk(Place):
    def path(self, operand: str) -> str:
        if not operand:
            raise invalid("an empty path names nothing; the current folder is '.'")
        return absolute(operand)

    def label(self, path: str) -> str:
        return path

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def has(self, path: str) -> bool:
        return os.path.lexists(path)

    def find(self, paths: list[str], recursive: bool, **options: bool) -> Found:
        flags: Any = {name: options.get(name, False) for name in ("is_literal", "needs_star")}
        search = LocalSearch(recursive, **flags)
        with self._display.notice(f"listing {paths[0]}"):
            found = Found(search.each(paths), {}, search.skipped, search.errors)
            for path, expansion in found.expansions.items():
                if not expansion and not search.skipped:
                    raise not_found(path)
                for name in (name for name, kind in expansion.items() if kind == "file"):
                    try:
                        found.files[name] = self._file(name)
                    except OSError as error:
                        found.errors.append(error)
        return found

    def _file(self, path: str) -> File:
        status = os.stat(path)
        return File(path, status.st_size, (status.st_ino, status.st_size, status.st_mtime_ns))

    def content_size(self, file: File) -> int:
        return file.size

    def content_crc32c(self, file: File) -> int:
        with open(file.path, "rb", buffering=0) as stream:
            return _crc32c(stream)

    def remove_unchanged(self, files: Sequence[File]) -> list[File]:
        changed = []
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                if self._file(file.path) == file and os.path.isfile(file.path):
                    os.remove(file.path)
                else:
                    changed.append(file)
        return changed

    def remove_empty_folders(self, folders: set[str], roots: list[str]) -> None:
        for folder in sorted(folders, reverse=True):
            with contextlib.suppress(OSError):  # it is not empty
                os.rmdir(folder)


class GCS(Place):
    def __init__(self, fs: GCSBlockFileSystem, protocol: str, display: Display) -> None:
        super().__init__(display)
        self._fs = fs
        self._protocol = protocol

    def path(self, operand: str) -> str:
        return as_given(self._fs._strip_protocol(operand))

    def label(self, path: str) -> str:
        return f"{self._protocol}://{path}"

    def is_folder(self, path: str) -> bool:
        return self._fs._lands_inside(path)

    def has(self, path: str) -> bool:
        try:
            self._fs._api.stat(path)
        except FileNotFoundError:
            return False
        return True

    def find(self, paths: list[str], recursive: bool, **options: bool) -> Found:
        ns, files = self._fs._for_change(), {}
        with self._display.notice(f"listing {self.label(paths[0])}"):
            each = Expander(ns, recursive, None, with_folders=True, **options).each(paths)
        for path, expanded in each.items():
            if not expanded:
                raise not_found(path)
            for name, entry in expanded.items():
                entry = expanded[name] = entry or self._entry(ns, name)
                if not isinstance(entry, str):
                    live = version_of(entry)
                    stored = live.crc32c, live.content_encoding
                    files[name] = File(name, live.size, live.generation, *stored)
        return Found({path: kinds(expanded) for path, expanded in each.items()}, files)

    def _entry(self, ns: stat.Namespace, path: str) -> Entry:
        if (found := stat.look_up(ns, ns.parse(path), with_details=True)) is None:
            raise not_found(path)
        return DIRECTORY if isinstance(found, dict) else found

    def content_size(self, file: File) -> int:
        return int(self._fs.size(file.path)) if file.encoding == "gzip" else file.size

    def content_crc32c(self, file: File) -> int:
        if file.crc32c is not None and file.encoding != "gzip":
            return file.crc32c
        with self._fs.open(file.path) as stream:
            return _crc32c(stream)

    def remove_unchanged(self, files: Sequence[File]) -> list[File]:
        ns = self._fs._for_change()
        targets = {Target(*ns.parse(file.path), str(file.version)): file for file in files}
        with self._display.progress("deleting") as callback:
            left = removing.delete_all(ns, list(targets), callback)
        return [targets[target] for target in left if self._fs.isfile(targets[target].path)]

    def remove_empty_folders(self, folders: set[str], roots: list[str]) -> None:
        removing.remove_if_empty(self._fs._for_change(), folders, roots if folders else [])


def place_of(fs: GCSBlockFileSystem, operand: str, display: Display) -> Place:
    return GCS(fs, operand.partition("://")[0], display) if is_url(operand) else Disk(display)
