"""The folder's format, version 1; docs/cache-dir.md describes it.

    cache_dir/gcsblockfs-v1/ledger            bytes in use, and the locks
    cache_dir/gcsblockfs-v1/evictions         which blocks were evicted
    cache_dir/gcsblockfs-v1/ab/<40 hex>.blk   one block, then its 4-byte checksum
    cache_dir/gcsblockfs-v1/ab/<40 hex>.lst   one listing, likewise
    cache_dir/gcsblockfs-v1/names/            journals of versions and listings, and change times

Only names of this shape are ever read or removed. Every access goes through the descriptor of a
folder whose owner and mode were checked, so one put in its place is never trusted.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import re
import stat
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gcsblockfs._base.forking import nonce
from gcsblockfs._base.ranges import round_up
from gcsblockfs._base.signals import is_from_system
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._sources.crc32c import crc32c_of

FORMAT_VERSION = 1
SHARDS = 256
NAMES = "names"
LISTINGS = "listings"
CHANGE_TIMES = f"{NAMES}/changes"

_SUBFOLDER = f"gcsblockfs-v{FORMAT_VERSION}"
_OUR_FILE = re.compile(r"[0-9a-f]{40}\.(blk|lst|[0-9a-f]{16}\.tmp)")
_CHECKSUM_BYTES = 4
_PAGE = 4096


# Like `os.readv`, but it may decline.
VectorRead = Callable[[int, Sequence[memoryview | bytearray]], int | None]


class StoredFile(NamedTuple):
    last_used_ns: int
    name: str
    charge: int


def block_name(version_key: bytes, index: int) -> str:
    digest = hashlib.sha256(b"%b %d" % (version_key, index)).hexdigest()[:40]
    return f"{digest[:2]}/{digest}.blk"


def listing_name(key: bytes) -> str:
    digest = hashlib.sha256(key).hexdigest()[:40]
    return f"{digest[:2]}/{digest}.lst"


def charge_of(block_bytes: int) -> int:
    """What a block takes of the disk, which hands out whole pages."""
    return round_up(block_bytes + _CHECKSUM_BYTES, _PAGE)


def checksum(name: str, data: bytes | memoryview) -> bytes:
    # It covers the name, so that an intact file under another block's name is caught too.
    return crc32c_of((name.encode(), data)).to_bytes(_CHECKSUM_BYTES, "big")


def succeeds(call: Callable[..., object], *arguments: object, **options: object) -> bool:
    try:
        call(*arguments, **options)
    except OSError as error:
        if is_from_system(error):
            return False
        raise
    return True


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

    def create(self, name: str, flags: int) -> int:
        """Open a file, making it and its subfolder if need be."""
        try:
            return self.open(name, flags | os.O_CREAT)
        except FileNotFoundError:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name.partition("/")[0], 0o700, dir_fd=self.descriptor)
            return self.open(name, flags | os.O_CREAT)

    def read_into(self, name: str, view: memoryview, read: VectorRead) -> bool:
        """Fill `view` with the block and mark it as used. False if absent, or `read` declines."""
        try:
            descriptor = self.open(name, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            trailer = bytearray(_CHECKSUM_BYTES + 1)
            if (count := read(descriptor, [view, trailer])) is None:
                return False
            if count != len(view) + _CHECKSUM_BYTES or trailer[:-1] != checksum(name, view):
                raise self._discard(name)
            succeeds(os.utime, descriptor)  # a read-only disk still serves
            return True
        finally:
            os.close(descriptor)

    def read_checked(self, name: str) -> memoryview | None:
        """Read a sealed file of unknown length, and mark it as used. None if it is absent."""
        if (content := self.read_all(name)) is None:
            return None
        data = memoryview(content)[:-_CHECKSUM_BYTES]
        if content[-_CHECKSUM_BYTES:] != checksum(name, data):
            raise self._discard(name)
        succeeds(os.utime, name, dir_fd=self.descriptor)
        return data

    def _discard(self, name: str) -> OSError:
        self.remove(name)
        return OSError(errno.EBADMSG, f"{name} was truncated or altered")

    def read_all(self, name: str) -> bytes | None:
        try:
            descriptor = self.open(name, os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            return os.read(descriptor, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)

    def write(self, name: str, data: memoryview, last_used_ns: int | None = None) -> None:
        self.replace(name, [data, checksum(name, data)])
        if last_used_ns is not None:
            succeeds(os.utime, name, ns=(last_used_ns, last_used_ns), dir_fd=self.descriptor)

    def replace(self, name: str, pieces: list[bytes | memoryview]) -> None:
        temporary = f"{name.partition('.')[0]}.{nonce()}.tmp"
        descriptor = self.create(temporary, os.O_WRONLY | os.O_EXCL)
        try:
            if os.writev(descriptor, pieces) < sum(map(len, pieces)):
                raise OSError(errno.ENOSPC, "the disk is full")
            os.rename(temporary, name, src_dir_fd=self.descriptor, dst_dir_fd=self.descriptor)
        except BaseException:
            self.remove(temporary)
            raise
        finally:
            os.close(descriptor)

    def remove_names(self) -> None:
        """Remove the journals.

        The change times stay, since a record being written may need them.
        """
        for name in (*(f"{shard:02x}" for shard in range(SHARDS)), LISTINGS):
            self.remove(f"{NAMES}/{name}")

    def remove(self, name: str) -> bool:
        return succeeds(os.unlink, name, dir_fd=self.descriptor)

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
