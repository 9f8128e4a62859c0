"""The resources of a listing page: about 100 bytes each, where the parsed JSON takes 2,500."""

from __future__ import annotations

import contextlib
import functools
import marshal
import weakref
import zlib
from collections import deque

from gcsblockfs._gcs.resources import Resource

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
    """The resources of one page of a listing, kept compactly.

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
