"""A block, or a part of one, and its states.

    pending --> ready      `ready_to` is set, and the bytes never change again
            --> failed     `error` is set: every waiter gets it
            --> abandoned  neither is set: waiters claim the span afresh

A block's own lock is held from its creation until it leaves `pending`, so waiting for a block is
acquiring its lock. A reference to a block pins it: its memory is not reused, even after eviction.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator
from typing import Any

from gcsblockfs._base.waiting import Latch

# Reads within one piece save a single round trip between them.
PIECE_BYTES = 8 << 10


class Mark:
    """Why a block is here although no read asked for it. The next read of the block removes it."""

    __slots__ = ()


# Arrived with the object's version. Its first read counts as the miss.
OPENED = Mark()
# Passed by a scan that cannot fit, or that `cache_dir` keeps; evicted before anything else.
SPENT = Mark()


class Block(Latch):
    """Bytes `start:end` of a file, within one multiple of the block size and the next."""

    __slots__ = (
        "__weakref__",
        "claimed_at",
        "end",
        "error",
        "fetch",
        "file",
        "mark",
        "memory",
        "ready_to",
        "shift",
        "start",
        "unread",
    )

    def __init__(self, file: str, start: int, end: int, mark: Mark | None = None) -> None:
        super().__init__()
        self.file = file
        self.start = start
        self.end = end
        self.mark = mark
        # Byte `n` of the file is `memory[n + shift]`. A mapping is lent by the pool, to be filled.
        self.memory: bytes | mmap.mmap = b""
        self.shift = -start
        # Below `end` only where a file of unknown size turns out to stop short.
        self.ready_to = -1
        self.error: BaseException | None = None
        # Whoever is to settle it. The cache never looks inside.
        self.fetch: Any = None
        self.claimed_at = 0.0
        # A bit for each piece that was charged to the account, and that no read has touched yet.
        self.unread = 0

    def pieces(self, start: int, end: int) -> int:
        """The bits of the pieces that hold any of the span."""
        first = (max(start, self.start) - self.start) // PIECE_BYTES
        last = (min(end, self.end) - 1 - self.start) // PIECE_BYTES
        return (2 << last) - (1 << first) if first <= last else 0

    @property
    def is_ready(self) -> bool:
        return self.ready_to >= 0

    @property
    def is_prefetched(self) -> bool:
        return self.mark is not None and self.mark is not OPENED and self.mark is not SPENT

    def fill(self, data: bytes | None) -> None:
        """Become ready: with `data`, or else with what was put into its own memory."""
        if data is not None:
            self.memory, self.shift = data, -self.start
        self.ready_to = self.end if data is None else self.start + len(data)

    def view(self, start: int, end: int) -> memoryview:
        """Its share of `start:end`, valid only for as long as the block is referred to."""
        first = max(start, self.start) + self.shift
        return memoryview(self.memory)[first : max(first, min(end, self.end) + self.shift)]


def views(blocks: list[Block], start: int, end: int) -> Iterator[memoryview]:
    """`start:end` in pieces, from the ready blocks that hold it. They are in order."""
    for block in blocks:
        if start < block.end and start < end:
            yield block.view(start, end)
            start = block.end


def joint_view(blocks: Iterable[Block], most: int) -> memoryview | None:
    """The lent memory of the leading blocks that adjoin in it as they do in their file."""
    rest = iter(blocks)
    first = next(rest)
    if not isinstance(first.memory, mmap.mmap):
        return None
    end = first.end
    for block in rest:
        is_next = block.start == end and block.memory is first.memory and block.shift == first.shift
        if not is_next or block.end - first.start > most:
            break
        end = block.end
    return memoryview(first.memory)[first.start + first.shift : end + first.shift]


def join(blocks: list[Block], start: int, end: int) -> bytes:
    if len(blocks) == 1:
        block = blocks[0]
        return block.memory[start + block.shift : min(end, block.end) + block.shift]
    return b"".join(views(blocks, start, end))
