"""The bare `RamFileBlockCache` over bytes in memory."""

from functools import partial
from typing import Any

from cases.access import in_threads, zipf_trace
from harness import KiB, MiB
from harness.case import Case, Dataset, Run, Trial, check

BLOCK_SIZE = 64 * KiB
READ_SIZE = 4 * KiB


def hits(threads: int, data: Dataset) -> Trial:
    """Warm 4 KiB reads, shared among the threads."""
    content = data.rng.randbytes(16 * MiB)
    slots = range(0, len(content), READ_SIZE)
    offsets = data.rng.choices(slots, k=data.scaled(200_000, at_least=threads))

    def trial(run: Run) -> None:
        cache = _cache_over(content, max_bytes=2 * len(content))

        def read_share(thread: int) -> None:
            for offset in offsets[thread::threads]:
                cache.read("file", offset, READ_SIZE)

        check(cache.read("file", 0, len(content)) == content)
        with run.timed():
            in_threads(threads, read_share, range(threads))
        run.figures["µs per hit"] = run.figures["seconds"] / len(offsets) * 1e6
        check(all(_reads_right(cache, content, offset) for offset in slots))
        cache.close()

    return trial


def hit_rate(percent: int, data: Dataset) -> Trial:
    """A Zipf trace over 1,024 blocks, with room for a percentage of them."""
    blocks = 1024
    content = data.rng.randbytes(blocks * BLOCK_SIZE)
    trace = zipf_trace(data.rng, blocks, data.scaled(20_000))

    def trial(run: Run) -> None:
        cache = _cache_over(content, max_bytes=blocks * percent // 100 * BLOCK_SIZE)
        with run.timed():
            right = all(_reads_right(cache, content, block * BLOCK_SIZE) for block in trace)
        check(right)
        run.figures["% hit rate"] = 100 * cache.stats().hit_rate
        cache.close()

    return trial


def _cache_over(content: bytes, max_bytes: int) -> Any:
    from gcsblockfs import RamFileBlockCache

    return RamFileBlockCache(BLOCK_SIZE, max_bytes, 0, lambda _, at, n: content[at : at + n])


def _reads_right(cache: Any, content: bytes, offset: int) -> bool:
    return cache.read("file", offset, READ_SIZE) == content[offset : offset + READ_SIZE]


_case = partial(Case, contenders=["ours"])
CASES = [
    *(_case(f"cache/hits-{n}-threads", partial(hits, n)) for n in (1, 2, 4, 8, 16)),
    *(
        _case(f"cache/zipf-{n}-percent", partial(hit_rate, n), run_once=True)
        for n in (1, 5, 10, 25, 50, 100)
    ),
]
