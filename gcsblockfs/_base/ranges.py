"""Range arithmetic. Every range is half-open."""

from __future__ import annotations

import bisect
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


def aligned(start: int, end: int, unit: int) -> Span:
    return start - start % unit, round_up(end, unit)


def merged(spans: Iterable[Span], gap: int = 0) -> list[Span]:
    """The non-empty spans in order, joined where at most `gap` bytes lie between them."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if start >= end:
            continue
        if joined and start <= joined[-1][1] + gap:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def overlaps(ordered: Sequence[Span], start: int, end: int) -> bool:
    """Whether any of the disjoint, ordered spans shares a byte with `start:end`."""
    position = bisect.bisect_left(ordered, (end,))
    return position > 0 and ordered[position - 1][1] > start


def without(spans: Iterable[Span], holes: Sequence[Span]) -> list[Span]:
    """What is left of the spans outside the disjoint, ordered `holes`."""
    left = []
    for start, end in spans:
        for first, last in holes[max(0, bisect.bisect_left(holes, (start,)) - 1) :]:
            if first >= end:
                break
            left.append((start, first))
            start = max(start, last)
        left.append((start, end))
    return [(start, end) for start, end in left if start < end]


def total(spans: Iterable[Span]) -> int:
    count = 0
    for start, end in spans:
        count += end - start
    return count


def limited(spans: Iterable[Span], most: int) -> list[Span]:
    """The first `most` bytes of the spans."""
    kept = []
    for start, end in spans:
        if most <= 0:
            break
        kept.append((start, min(end, start + most)))
        most -= end - start
    return kept


def split(start: int, end: int, part_size: int) -> list[Span]:
    return [(offset, min(offset + part_size, end)) for offset in range(start, end, part_size)]
