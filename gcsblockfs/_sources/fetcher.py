"""The fetcher protocol, and the streaming form of it that the reading layer uses."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Protocol, Self, runtime_checkable

from gcsblockfs._base.buffers import BytesToFill
from gcsblockfs._base.link import Link
from gcsblockfs._base.status import Code, StatusError


@dataclass(frozen=True, slots=True)
class ObjectVersion:
    """One version of an object. `generation` must change whenever its bytes do."""

    generation: str
    size: int
    # Of the whole object as stored; reads of the whole object are checked against it.
    crc32c: int | None = field(default=None, kw_only=True)
    # "gzip" makes the object read as its decompressed content.
    content_encoding: str | None = field(default=None, kw_only=True)
    # True if bytes may be appended within this generation, so that `size` cannot be trusted later.
    is_growing: bool = field(default=False, kw_only=True)
    # More keys for `info()`, such as "mtime".
    details: Mapping[str, Any] | None = field(default=None, kw_only=True, compare=False, repr=False)
    # When its bytes were stored, in seconds since 1970 by the server's clock.
    written_at: float | None = field(default=None, kw_only=True, compare=False, repr=False)
    # Nothing is prefetched from "NEARLINE", "COLDLINE" and "ARCHIVE" without need.
    storage_class: str | None = field(default=None, kw_only=True, compare=False, repr=False)


def _restore(version: ObjectVersion, state: list[Any]) -> None:
    # A stored pickle may have fewer fields. Each later one defaults to None.
    for each, value in itertools.zip_longest(fields(version), state):
        object.__setattr__(version, each.name, value)


ObjectVersion.__setstate__ = _restore  # type: ignore[attr-defined]


@runtime_checkable
class ObjectFetcher(Protocol):
    """Where a filesystem's bytes come from. Both methods are called from many threads."""

    def stat(self, path: str) -> ObjectVersion:
        """The object's current version. Raises `FileNotFoundError` if there is no such object."""

    def fetch(self, path: str, generation: str, start: int, end: int) -> bytes:
        """Exactly the bytes `start:end`, which lie within the object, of that generation.

        Raises `FileNotFoundError` or a `FAILED_PRECONDITION` error if the generation is gone.
        """


class VersionGoneError(StatusError):
    """The version being read was overwritten or deleted."""


class TranscodedError(StatusError):
    """The server gives a gzip-encoded object only in its decompressed form."""


def version_gone(path: str, generation: str) -> VersionGoneError:
    return VersionGoneError(
        Code.FAILED_PRECONDITION,
        f"{path}: generation {generation} was overwritten or deleted while it was being read; "
        "open the object again",
    )


class Body(abc.ABC):
    """Bytes `position:end` of one version, to be read in order."""

    position: int
    end: int
    # The whole object's checksum, if it came with the bytes.
    crc32c: int | None = None

    @abc.abstractmethod
    def readinto(self, view: memoryview) -> int:
        """Put at least one byte into `view`, unless at `end`, and say how many."""

    def fill(self, view: memoryview) -> int:
        """Fill `view`, and return the count, which is short only at `end`."""
        filled = 0
        while filled < len(view) and (count := self.readinto(view[filled:])):
            filled += count
        return filled

    def read(self, count: int) -> bytes:
        """The next `count` bytes, fewer only at `end`."""
        target = BytesToFill(bytes(min(count, self.end - self.position)))
        filled = self.fill(view := target.getbuffer())
        view.release()
        return target.getvalue()[:filled]

    def close(self) -> None:  # noqa: B027 (most bodies hold nothing)
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class HostBlocks(Protocol):
    """The whole blocks of one version that this host keeps outside the process."""

    def has(self, index: int) -> bool: ...

    def read_at_once(self, index: int, view: memoryview) -> bool:
        """Fill `view` with a block, unless it is absent or would have to wait for a disk."""

    def has_room_for(self, count: int) -> bool:
        """Whether the host may keep as many bytes."""


class Source(abc.ABC):
    """An `ObjectFetcher` whose ranges arrive as streams, so blocks are usable as they land."""

    # What its requests travel over. Sources that share one share a scheduler.
    link: Link
    # Whether `checksum` can tell anything.
    has_checksums = False
    # Equal only for sources with the same objects and permissions.
    scope: str
    # A time that the server's clock has certainly reached, if it has told one. It does no I/O.
    server_time: Callable[[], float | None] = staticmethod(lambda: None)

    def host_scope(self) -> str:
        """A key like `scope` that is equal across the processes of a host. It may do I/O."""
        return self.scope

    @abc.abstractmethod
    def stat(self, path: str, generation: str | None = None) -> ObjectVersion:
        """The live version, or the one with the given generation."""

    @abc.abstractmethod
    def open_range(
        self, path: str, version: ObjectVersion, start: int, end: int, retry: bool = True
    ) -> Body:
        """A non-empty range within `version`. Reading raises `VersionGoneError` if it is gone."""

    def open_first(
        self,
        path: str,
        generation: str | None,
        start: int,
        end: int | None,
        retry: bool = True,
        unless: ObjectVersion | None = None,
    ) -> tuple[ObjectVersion, Body | None]:
        """Learn the version, with a range (a suffix if `start` < 0) if that costs no more requests.

        The range is not wanted if the version is still `unless`.
        """
        return self.stat(path, generation), None

    def host_blocks(self, path: str, version: ObjectVersion) -> HostBlocks | None:
        return None

    def checksum(self, path: str, version: ObjectVersion) -> int | None:
        """The crc32c of a version that came without one, if another request can tell it."""
        return None

    def open_inflated(self, path: str, version: ObjectVersion) -> Body:
        """The decompressed content of an object whose ranges raise `TranscodedError`."""
        raise NotImplementedError

    def forget(self, path: str, version: ObjectVersion) -> None:  # noqa: B027 (most keep nothing)
        """Drop whatever is kept of a version that turned out to be wrong."""
