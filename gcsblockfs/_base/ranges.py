"""Range arithmetic. Every range is half-open."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

Span = tuple[int, int]
# The bounds of a Python slice: open, negative or beyond the end.
Slice = tuple[int | None, int | None]


def round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def clamp(value: int, lowest: int, highest: int) -> int:
    return max(lowest, min(value, highest))


def slice_span(start: int | None, end: int | None, size: int) -> Span:
    """The bytes that `data[start:end]` would select from `size` bytes."""
    first, last, _ = slice(start, end).indices(size)
    return first, max(first, last)


def blocks_of(start: int, end: int, block_size: int) -> range:
    """The indices of the blocks that hold any of the span."""
    return range(start // block_size, -(-end // block_size)) if start < end else range(0)


def blocks_of_spans(spans: Iterable[Span], block_size: int) -> list[int]:
    """The indices of the blocks that hold any of the spans, each once, in the spans' order."""
    return list({i: None for start, end in spans for i in blocks_of(start, end, block_size)})


def split(start: int, end: int, part_size: int) -> list[Span]:
    return [(offset, min(offset + part_size, end)) for offset in range(start, end, part_size)]


def join_blocks(blocks: Sequence[bytes], skip: int, count: int) -> bytes:
    """Up to `count` bytes from consecutive blocks, starting `skip` bytes into the first."""
    if len(blocks) == 1:
        return blocks[0][skip : skip + count]
    # Whole `bytes` pieces, unlike memoryviews, let a large join run without the GIL.
    pieces = [blocks[0][skip:], *blocks[1:]]
    excess = sum(map(len, pieces)) - count
    if excess > 0:
        pieces[-1] = pieces[-1][:-excess]
    return b"".join(pieces)
