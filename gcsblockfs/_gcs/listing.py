"""What lies under a prefix, in name order. Paths begin with the bucket."""

from __future__ import annotations

import contextlib
import functools
import itertools
import marshal
import operator
import os
import weakref
import zlib
from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gcsblockfs._gcs.pages import Page
from gcsblockfs._gcs.resources import APPEND_PART, Resource, size_of, version_of
from gcsblockfs._sources.fetcher import ObjectVersion

# A string's header, the pointer to it and a size.
_BYTES_PER_NAME = 72
_BYTES_PER_LISTING = 1024
# Neighbours are alike and compress well together, but all of a chunk is unpacked to get at one.
_CHUNK = 32
_SAMPLE = 8
# The latest pages stay as they came, so that short listings never pay for packing.
_LOOSE_RESOURCES = 4096
_LOOSE_PAGES = 256

_loose: deque[tuple[weakref.ref[Resources], int]] = deque()


def _pack(resources: list[Resource]) -> bytes:
    return zlib.compress(marshal.dumps(resources), 1)


@functools.lru_cache(maxsize=16)
def _unpack(chunk: bytes) -> list[Resource]:
    return marshal.loads(zlib.decompress(chunk))  # type: ignore[no-any-return]


class Resources:
    """The resources of one page: about 100 bytes each, where the parsed JSON takes 2,500.

    `content` is a list of resources, or what `packed` gave for one.
    """

    def __init__(self, content: list[Resource] | tuple[bytes, ...]) -> None:
        self._content = content
        if isinstance(content, tuple):
            self.packed_bytes = sum(map(len, content))
            return
        sample = content[:: len(content) // _SAMPLE + 1]
        self.packed_bytes = len(_pack(sample)) * len(content) // max(1, len(sample))
        _loose.append((weakref.ref(self), max(len(content), _LOOSE_RESOURCES // _LOOSE_PAGES)))
        with contextlib.suppress(IndexError):
            while sum(count for _, count in _loose.copy()) > _LOOSE_RESOURCES:
                if (oldest := _loose.popleft()[0]()) is not None:
                    oldest.packed()

    def packed(self) -> tuple[bytes, ...]:
        if isinstance(content := self._content, list):
            starts = range(0, len(content), _CHUNK)
            content = self._content = tuple(_pack(content[i : i + _CHUNK]) for i in starts)
        return content

    def __getitem__(self, index: int) -> Resource:
        """A copy, of which the caller may change the top level."""
        if isinstance(content := self._content, list):
            return dict(content[index])
        return dict(_unpack(content[index // _CHUNK])[index % _CHUNK])


class Part(NamedTuple):
    """One page, in the form in which it is kept."""

    paths: list[str]
    sizes: Sequence[int]
    prefixes: list[str]
    resources: Resources
    # When the latest object was written, as GCS words it. Such texts sort as their times do.
    newest: str

    @classmethod
    def of(cls, bucket: str, page: Page) -> Part:
        return cls(
            [f"{bucket}/{item['name']}" for item in page.items],
            array("q", [size_of(bucket, item) for item in page.items]),
            [f"{bucket}/{prefix}" for prefix in page.prefixes],
            Resources(page.items),
            max([str(item.get("timeCreated")) for item in page.items], default=""),
        )


class _Rows:
    """The versions of several pages, numbered through."""

    def __init__(self, bucket: str, pages: list[Resources], starts: list[int]) -> None:
        self._bucket = bucket
        self.pages = pages
        self.starts = starts

    def __call__(self, row: int) -> ObjectVersion:
        page = bisect_right(self.starts, row) - 1
        return version_of(self._bucket, self.pages[page][row - self.starts[page]])


class _Objects:
    """Objects in the order of their paths.

    `rows` has the number under which `versions` knows each path.
    """

    def __init__(
        self,
        prefix: str,
        paths: list[str],
        sizes: Sequence[int],
        rows: Sequence[int],
        versions: Callable[[int], ObjectVersion],
        memory: int,
    ) -> None:
        self.prefix = prefix
        self.paths = paths
        self.sizes = sizes
        self._rows = rows
        self._versions = versions
        # The bytes that it keeps alive.
        self.memory = memory

    def __len__(self) -> int:
        return len(self.paths)

    def __contains__(self, path: str) -> bool:
        return self.index(path) is not None

    def path(self, index: int) -> str:
        return self.paths[index]

    def size(self, index: int) -> int:
        return self.sizes[index]

    def version(self, index: int) -> ObjectVersion:
        """Built on demand, with details."""
        return self._versions(self._rows[index])

    def index(self, path: str) -> int | None:
        index = bisect_left(self.paths, path)
        return index if index < len(self.paths) and self.paths[index] == path else None

    def _pick(self, indices: Sequence[int]) -> tuple[list[str], Sequence[int], Sequence[int]]:
        return (
            [self.paths[index] for index in indices],
            array("q", [self.sizes[index] for index in indices]),
            array("q", [self._rows[index] for index in indices]),
        )


class Members(_Objects):
    """The files that a caller was shown, and may be about to read."""

    pid: int
    total_bytes: int

    @classmethod
    def of(cls, objects: _Objects, indices: Sequence[int] | None = None) -> Members:
        columns = objects.paths, objects.sizes, objects._rows
        if indices is not None:
            columns = objects._pick(indices)
        members = cls(objects.prefix, *columns, objects._versions, objects.memory)
        members.pid, members.total_bytes = os.getpid(), sum(members.sizes)
        return members

    @classmethod
    def of_versions(cls, prefix: str, found: dict[str, ObjectVersion]) -> Members:
        paths = sorted(found)
        versions = [found[path] for path in paths]
        sizes, memory = [version.size for version in versions], 3000 * len(paths)
        rows = range(len(paths))
        return cls.of(_Objects(prefix, paths, sizes, rows, versions.__getitem__, memory))


def _starting_with(names: list[str], prefix: str) -> slice:
    start = bisect_left(names, prefix)
    return slice(start, bisect_right(names, prefix, start, key=lambda name: name[: len(prefix)]))


class Listing(_Objects):
    """The objects and prefixes that one listing gave.

    Its objects include directory markers. `prefixes` are those that the server sent.
    """

    prefixes: list[str]
    # The temporary objects of appends, which only a recursive `rm` sees.
    hidden: Sequence[tuple[str, ObjectVersion]] = ()
    _members: Members | None = None

    @classmethod
    def of(cls, prefix: str, parts: Sequence[Part]) -> Listing:
        paths: list[str] = []
        sizes = array("q")
        starts = []
        for part in parts:
            starts.append(len(paths))
            paths += part.paths
            sizes.extend(part.sizes)
        prefixes = sorted({each for part in parts for each in part.prefixes})
        memory = _BYTES_PER_LISTING + sum(part.resources.packed_bytes for part in parts)
        memory += sum(sum(map(len, n)) + _BYTES_PER_NAME * len(n) for n in (paths, prefixes))
        versions = _Rows(prefix.partition("/")[0], [part.resources for part in parts], starts)
        listing = cls(prefix, paths, sizes, range(len(paths)), versions, memory)
        listing.prefixes = prefixes
        if any(map(operator.gt, paths, itertools.islice(paths, 1, None))):  # some emulators
            order = sorted(range(len(paths)), key=paths.__getitem__)
            listing.paths, listing.sizes, listing._rows = listing._pick(order)
        if hidden := [(p, versions(row)) for row, p in enumerate(paths) if APPEND_PART in p]:
            shown = [row for row, path in enumerate(listing.paths) if APPEND_PART not in path]
            listing.paths, listing.sizes, listing._rows = listing._pick(shown)
            listing.hidden = hidden
        return listing

    def dump(self) -> Any:
        """A listing that `of` made, in types that `marshal` takes."""
        rows = self._versions
        assert isinstance(rows, _Rows)
        numbers = [array("q", each).tobytes() for each in (self.sizes, self._rows)]
        pages = [page.packed() for page in rows.pages]
        names = self.prefix, self.paths, self.prefixes
        return names, numbers, pages, rows.starts, self.memory

    @classmethod
    def load(cls, dumped: Any) -> Listing:
        (prefix, paths, prefixes), (sizes, rows), pages, starts, memory = dumped
        versions = _Rows(prefix.partition("/")[0], [*map(Resources, pages)], starts)
        listing = cls(prefix, paths, array("q", sizes), array("q", rows), versions, memory)
        listing.prefixes = prefixes
        return listing

    @property
    def is_empty(self) -> bool:
        return not (self.paths or self.prefixes or self.hidden)

    def has_under(self, prefix: str) -> bool:
        return any(
            (index := bisect_left(names, prefix)) < len(names) and names[index].startswith(prefix)
            for names in (self.paths, self.prefixes)
        )

    def cut(self, prefix: str) -> Listing:
        """The part that starts with `prefix`."""
        span = _starting_with(self.paths, prefix)
        columns = self.paths[span], self.sizes[span], self._rows[span]
        part = Listing(prefix, *columns, self._versions, self.memory)
        part.prefixes = self.prefixes[_starting_with(self.prefixes, prefix)]
        part.hidden = [each for each in self.hidden if each[0].startswith(prefix)]
        return part

    def members(self) -> Members:
        """The same object each time, within one process."""
        if self._members is None or self._members.pid != os.getpid():
            files = None
            if 0 in self.sizes:
                is_file = (s or p[-1] != "/" for p, s in zip(self.paths, self.sizes, strict=True))
                files = array("q", itertools.compress(itertools.count(), is_file))
            self._members = Members.of(self, None if files and len(files) == len(self) else files)
        return self._members
