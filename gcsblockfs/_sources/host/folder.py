"""The folder's format, version 1; docs/cache-dir.md describes it.

    cache_dir/gcsblockfs-v1/ledger            bytes in use, and the locks
    cache_dir/gcsblockfs-v1/ab/<40 hex>.blk   one block, then its 4-byte checksum

Only names of this shape are ever read or removed. Every access goes through the descriptor of a
folder whose owner and mode were checked, so one put in its place is never trusted.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import google_crc32c

from gcsblockfs._base.ranges import round_up
from gcsblockfs._base.status import Code, StatusError

FORMAT_VERSION = 1
SHARDS = 256

_SUBFOLDER = f"gcsblockfs-v{FORMAT_VERSION}"
_OUR_FILE = re.compile(r"[0-9a-f]{40}\.(blk|[0-9a-f]{16}\.tmp)")
_CHECKSUM_BYTES = 4
_PAGE = 4096


class DamagedBlockError(OSError):
    pass


class StoredFile(NamedTuple):
    last_used_ns: int
    name: str
    charge: int


def block_name(version_key: bytes, index: int) -> str:
    digest = hashlib.sha256(b"%b %d" % (version_key, index)).hexdigest()[:40]
    return f"{digest[:2]}/{digest}.blk"


def charge_of(block_bytes: int) -> int:
    """What a block takes of the disk, which hands out whole pages."""
    return round_up(block_bytes + _CHECKSUM_BYTES, _PAGE)


def _checksum(name: str, data: bytes) -> bytes:
    # It covers the name, so that a sound file under another block's name is caught too.
    value: int = google_crc32c.extend(google_crc32c.value(name.encode()), data)
    return value.to_bytes(_CHECKSUM_BYTES, "big")


def _open_private(path: str, name: str, parent: int | None, create: bool) -> int:
    if create and parent is None:
        os.makedirs(name, 0o700, exist_ok=True)
    elif create:
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=parent)
    no_link = 0 if parent is None else os.O_NOFOLLOW
    descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | no_link, dir_fd=parent)
    status = os.fstat(descriptor)
    if status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return descriptor
    os.close(descriptor)
    problem = "can write to" if status.st_uid == os.geteuid() else "owns"
    raise StatusError(
        Code.PERMISSION_DENIED,
        f"cache_dir={path!r}: another user {problem} it; name a folder of your own (mode 700), "
        f"or one that does not exist yet, such as {os.path.join(path, 'my-cache')!r}",
    )


class Folder:
    """An open, checked folder. Its descriptor closes when the last thread lets go of it."""

    def __init__(self, path: str, create: bool = True) -> None:
        parent = _open_private(path, path, None, create)
        try:
            self.descriptor = _open_private(path, _SUBFOLDER, parent, create)
        finally:
            os.close(parent)
        weakref.finalize(self, os.close, self.descriptor).atexit = False

    def open(self, name: str, flags: int) -> int:
        return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=self.descriptor)

    def free_bytes(self) -> int:
        disk = os.fstatvfs(self.descriptor)
        return disk.f_bavail * disk.f_frsize

    def has(self, name: str) -> bool:
        return os.access(name, os.F_OK, dir_fd=self.descriptor)

    def read(self, name: str, length: int) -> bytes | None:
        """The block, now marked as used, or None if it is absent. A damaged one is removed."""
        try:
            descriptor = self.open(name, os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            data = os.read(descriptor, length)
            if os.read(descriptor, _CHECKSUM_BYTES + 1) != _checksum(name, data):
                self.remove(name)
                raise DamagedBlockError(f"{name} was truncated or altered")
            with contextlib.suppress(OSError):  # a read-only disk still serves
                os.utime(descriptor)
            return data if len(data) == length else None
        finally:
            os.close(descriptor)

    def write(self, name: str, data: bytes) -> None:
        temporary = f"{name.removesuffix('blk')}{os.urandom(8).hex()}.tmp"
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        try:
            descriptor = self.open(temporary, flags)
        except FileNotFoundError:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name.partition("/")[0], 0o700, dir_fd=self.descriptor)
            descriptor = self.open(temporary, flags)
        try:
            if os.writev(descriptor, [data, _checksum(name, data)]) < len(data) + _CHECKSUM_BYTES:
                raise OSError("the disk is full")
            os.rename(temporary, name, src_dir_fd=self.descriptor, dst_dir_fd=self.descriptor)
        except BaseException:
            self.remove(temporary)
            raise
        finally:
            os.close(descriptor)

    def remove(self, name: str) -> bool:
        try:
            os.unlink(name, dir_fd=self.descriptor)
        except OSError:
            return False
        return True

    def scan(self, shard: int) -> Iterator[StoredFile]:
        """Our files in one of the `SHARDS` subfolders, leftovers of killed writers included."""
        try:
            descriptor = self.open(f"{shard:02x}", os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return
        try:
            with os.scandir(descriptor) as entries:
                for entry in entries:
                    if _OUR_FILE.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                        with contextlib.suppress(FileNotFoundError):
                            status = entry.stat()
                            charge = round_up(status.st_size, _PAGE)
                            name = f"{shard:02x}/{entry.name}"
                            yield StoredFile(status.st_mtime_ns, name, charge)
        finally:
            os.close(descriptor)

    def scan_all(self) -> Iterator[StoredFile]:
        for shard in range(SHARDS):
            yield from self.scan(shard)
