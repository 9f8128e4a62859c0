"""How much to ask for on a miss. Rounding a read up is a prefetch too, and is paid in link time."""

from __future__ import annotations

from gcsblockfs._base.ranges import Span, aligned, clamp, merged
from gcsblockfs._base.settings import KiB, MiB

# What an open fetches, what footers nearly always fit in, and enough to time the link by.
EDGE_BYTES = 256 * KiB
_HEADER_BYTES = MiB
# Rounding may lengthen a miss by this share of a round trip.
_ROUNDING_SHARE = 16
# Bounds the parts that one block can fall into.
_PARTS_PER_BLOCK = 512
# Among requests that run side by side, one more costs about this share of a round trip.
_REQUEST_SHARE = 64
# Large reads and read-ahead are split over about this many connections.
STREAMS = 16
# A smaller request saves less time than it costs in CPU; a larger one delays its last blocks.
_SMALLEST_REQUEST = MiB
LARGEST_REQUEST = 8 * MiB


def unit_for(bdp: int, block_size: int, misses: int = 1) -> int:
    """What each of `misses` simultaneous misses is rounded to: the block, or a part of it."""
    affordable, unit = bdp // (_ROUNDING_SHARE * misses), block_size
    while unit > affordable and unit % 2 == 0 and unit * _PARTS_PER_BLOCK > block_size:
        unit //= 2
    return unit


def request_cost(bdp: int) -> int:
    """The widest gap that is cheaper to fetch than to skip."""
    return bdp // _REQUEST_SHARE


def widened(missing: list[Span], size: int, bdp: int, unit: int) -> list[Span]:
    """The spans to ask for: rounded, and joined where a gap costs less than a request."""
    rounded = (aligned(*span, unit) for span in missing)
    return merged(((start, min(end, size)) for start, end in rounded), request_cost(bdp))


def to_edge(start: int, end: int, size: int, bdp: int) -> Span:
    """The span with the header or footer that it lies in, which is usually wanted next."""
    edge, header = min(EDGE_BYTES, bdp // 4), min(_HEADER_BYTES, bdp // 4)
    if end <= edge:
        return 0, min(size, edge)
    if start >= size - edge:
        return max(0, size - edge), size
    return (start, min(size, header)) if end <= header else (start, end)


def request_size(total: int, block_size: int, bdp: int | None = None) -> int:
    """How long each request for `total` bytes is. Prefetches give `bdp`, to stay short to drop."""
    size = clamp(total // STREAMS, _SMALLEST_REQUEST, LARGEST_REQUEST)
    size = size if bdp is None else min(size, max(EDGE_BYTES, bdp // 4))
    return max(block_size, size - size % block_size)
