"""The bare `RamFileBlockCache` over bytes in memory."""

import random
from functools import partial
from typing import Any

from cases.access import in_threads, zipf_trace
from harness import KiB, MiB
from harness.case import Case, Run, check
from harness.data import nothing

BLOCK_SIZE = 64 * KiB
READ_SIZE = 4 * KiB


def hits(threads: int, run: Run) -> None:
    """Warm 4 KiB reads, shared among the threads."""
    rng = random.Random(0)
    content = rng.randbytes(16 * MiB)
    slots = range(0, len(content), READ_SIZE)
    offsets = rng.choices(slots, k=run.data.scaled(200_000, at_least=threads))
    cache = _cache_over(content, max_bytes=2 * len(content))

    def read_share(thread: int) -> None:
        for offset in offsets[thread::threads]:
            cache.read("file", offset, READ_SIZE)

    check(cache.read("file", 0, len(content)) == content)
    with run.timed():
        in_threads(threads, read_share, range(threads))
    run.figures["µs per hit"] = run.figures["seconds"] / len(offsets) * 1e6
    check(all(_reads_right(cache, content, offset) for offset in slots))


def hit_rate(percent: int, run: Run) -> None:
    """A Zipf trace over 1,024 blocks, with room for a percentage of them."""
    blocks, rng = 1024, random.Random(0)
    content = rng.randbytes(blocks * BLOCK_SIZE)
    trace = zipf_trace(rng, blocks, run.data.scaled(20_000))
    cache = _cache_over(content, max_bytes=blocks * percent // 100 * BLOCK_SIZE)
    with run.timed():
        right = all(_reads_right(cache, content, block * BLOCK_SIZE) for block in trace)
    check(right)
    run.figures["% hit rate"] = 100 * cache.stats().hit_rate


def _cache_over(content: bytes, max_bytes: int) -> Any:
    from gcsblockfs import RamFileBlockCache

    return RamFileBlockCache(BLOCK_SIZE, max_bytes, 0, lambda _, at, n: content[at : at + n])


def _reads_right(cache: Any, content: bytes, offset: int) -> bool:
    return cache.read("file", offset, READ_SIZE) == content[offset : offset + READ_SIZE]


_case = partial(Case, rehearse=False, contenders=["ours"])
CASES = [
    *(_case(f"cache/hits-{n}-threads", nothing, partial(hits, n)) for n in (1, 2, 4, 8, 16)),
    *(
        _case(f"cache/zipf-{n}-percent", nothing, partial(hit_rate, n), run_once=True)
        for n in (1, 5, 10, 25, 50, 100)
    ),
]
