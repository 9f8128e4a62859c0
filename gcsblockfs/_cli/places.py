"""The local disk and GCS behind one interface, for the commands that work between them."""

from __future__ import annotations

import abc
import base64
import contextlib
import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import google_crc32c

from gcsblockfs._base.settings import MiB
from gcsblockfs._base.status import invalid, not_found
from gcsblockfs._cli.progress import notice, progress
from gcsblockfs._faces.gcs_fs import GCSBlockFileSystem
from gcsblockfs._namespace.paths import as_given, prefix_of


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
class Tree:
    """All that is under `root`, which ends in a slash, by names relative to it."""

    root: str
    files: dict[str, File] = field(default_factory=dict)
    # Links to folders, broken links, pipes and devices: what they hold is not known.
    skipped: set[str] = field(default_factory=set)


def is_url(operand: str) -> bool:
    return "://" in operand


def folders_above(name: str) -> Iterator[str]:
    """For `a/b/c`: `a/b`, then `a`."""
    while name := name.rpartition("/")[0]:
        yield name


def matching_infos(fs: GCSBlockFileSystem, url: str) -> list[dict[str, Any]]:
    """What `url` names, or else what it matches as a pattern. Never empty."""
    if not glob.has_magic(url) or fs.exists(url):
        return [fs.info(url)]
    if not (found := fs.glob(url, detail=True)):
        raise not_found(url)
    return [found[name] for name in sorted(found)]


def _crc32c(stream: IO[bytes]) -> int:
    value = 0
    while data := stream.read(MiB):
        value = google_crc32c.extend(value, data)
    return value


class Place(abc.ABC):
    @abc.abstractmethod
    def path(self, operand: str) -> str:
        """The full path that an argument means."""

    @abc.abstractmethod
    def label(self, path: str) -> str:
        """A path as the user would write it."""

    @abc.abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abc.abstractmethod
    def matches(self, operand: str) -> dict[str, File | None]:
        """The paths that an argument names or matches, with None for a folder. Never empty."""

    @abc.abstractmethod
    def tree(self, path: str) -> Tree:
        """A fresh and complete listing, or an error. A missing folder is empty."""

    @abc.abstractmethod
    def content_size(self, file: File) -> int:
        """The length of what reading the file gives."""

    @abc.abstractmethod
    def content_crc32c(self, file: File) -> int: ...

    @abc.abstractmethod
    def remove_unchanged(self, files: Sequence[File], roots: Sequence[str]) -> list[File]:
        """Remove the files but for those written since they were listed, which are returned.

        `roots` are the trees that they were listed in, if any.
        """

    @abc.abstractmethod
    def remove_empty_folders(self, root: str) -> None:
        """Remove `root` and the folders under it, as far as they hold no file."""


class Disk(Place):
    def path(self, operand: str) -> str:
        if not operand:
            raise invalid("an empty path names nothing; the current folder is '.'")
        return os.path.abspath(os.path.expanduser(operand)).replace(os.sep, "/")

    def label(self, path: str) -> str:
        return path

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def matches(self, operand: str) -> dict[str, File | None]:
        paths = [self.path(operand)]
        if not os.path.lexists(paths[0]):
            paths = sorted(map(self.path, glob.glob(operand, recursive=True))) or paths
        return {path: None if os.path.isdir(path) else self._file(path) for path in paths}

    def _file(self, path: str) -> File:
        status = os.stat(path)
        return File(path, status.st_size, (status.st_ino, status.st_size, status.st_mtime_ns))

    def tree(self, path: str) -> Tree:
        tree = Tree(prefix_of(path))
        try:
            os.stat(path)
        except FileNotFoundError:
            return tree
        folders = [""]
        with notice(f"listing {path}"):
            while folders:
                with os.scandir(tree.root + (folder := folders.pop())) as entries:
                    for entry in entries:
                        name = folder + entry.name
                        if entry.is_dir(follow_symlinks=False):
                            folders.append(f"{name}/")
                        elif entry.is_file():
                            tree.files[name] = self._file(tree.root + name)
                        else:
                            tree.skipped.add(name)
        return tree

    def content_size(self, file: File) -> int:
        return file.size

    def content_crc32c(self, file: File) -> int:
        with open(file.path, "rb", buffering=0) as stream:
            return _crc32c(stream)

    def remove_unchanged(self, files: Sequence[File], roots: Sequence[str]) -> list[File]:
        changed = []
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                if self._file(file.path) == file and os.path.isfile(file.path):
                    os.remove(file.path)
                else:
                    changed.append(file)
        for folder in sorted({up for file in files for up in folders_above(file.path)})[::-1]:
            if folder.startswith(tuple(roots)):
                with contextlib.suppress(OSError):  # it is not empty
                    os.rmdir(folder)
        return changed

    def remove_empty_folders(self, root: str) -> None:
        for folder, _, _ in os.walk(root, topdown=False):
            with contextlib.suppress(OSError):  # it is not empty
                os.rmdir(folder)


class GCS(Place):
    def __init__(self, fs: GCSBlockFileSystem, protocol: str) -> None:
        self._fs = fs
        self._protocol = protocol

    def path(self, operand: str) -> str:
        return as_given(self._fs._strip_protocol(operand))

    def label(self, path: str) -> str:
        return f"{self._protocol}://{path}"

    def is_folder(self, path: str) -> bool:
        return bool(self._fs.isdir(path))

    def matches(self, operand: str) -> dict[str, File | None]:
        return {
            info["name"]: self._file(info) if info["type"] == "file" else None
            for info in matching_infos(self._fs, operand)
        }

    def _file(self, info: dict[str, Any]) -> File:
        crc32c = int.from_bytes(base64.b64decode(info["crc32c"])) if "crc32c" in info else None
        encoding = info.get("contentEncoding")
        return File(info["name"], info["size"], info["generation"], crc32c, encoding)

    def _find(self, root: str, withdirs: bool = False) -> dict[str, dict[str, Any]]:
        self._fs.invalidate_cache(root)
        with notice(f"listing {self.label(root)}"):
            return dict(self._fs.find(root, withdirs=withdirs, detail=True))

    def tree(self, path: str) -> Tree:
        found = self._find(root := prefix_of(path))
        return Tree(root, {name.removeprefix(root): self._file(found[name]) for name in found})

    def content_size(self, file: File) -> int:
        return int(self._fs.size(file.path)) if file.encoding == "gzip" else file.size

    def content_crc32c(self, file: File) -> int:
        if file.crc32c is not None and file.encoding != "gzip":
            return file.crc32c
        with self._fs.open(file.path) as stream:
            return _crc32c(stream)

    def remove_unchanged(self, files: Sequence[File], roots: Sequence[str]) -> list[File]:
        if not files:
            return []
        live = {path: info for root in roots for path, info in self._find(root).items()}
        for file in files:
            if not file.path.startswith(tuple(roots)):
                self._fs.invalidate_cache(file.path)
                with contextlib.suppress(FileNotFoundError):
                    live[file.path] = self._fs.info(file.path)
        present = [file for file in files if file.path in live]
        changed = [file for file in present if live[file.path].get("generation") != file.version]
        paths = {file.path for file in present} - {file.path for file in changed}
        # `rm` would take such a name for a pattern if its object had just gone.
        for path in (like_patterns := set(filter(glob.has_magic, paths))):
            with contextlib.suppress(FileNotFoundError):
                self._fs.rm_file(path)
        with progress("deleting") as callback, contextlib.suppress(FileNotFoundError):
            self._fs.rm(sorted(paths - like_patterns), callback=callback)
        return changed

    def remove_empty_folders(self, root: str) -> None:
        found = self._find(root, withdirs=True)
        files = [path for path, info in found.items() if info["type"] == "file"]
        bucket = root.partition("/")[0]
        kept = {bucket, *files, *(folder for path in files for folder in folders_above(path))}
        for folder in sorted(found.keys() - kept, reverse=True):
            with contextlib.suppress(FileNotFoundError):  # it went with its last child
                self._fs.rmdir(folder)


def place_of(fs: GCSBlockFileSystem, operand: str) -> Place:
    return GCS(fs, operand.partition("://")[0]) if is_url(operand) else Disk()
