"""Ways of reading that several groups share."""

import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO, TypeVar

from harness.contenders import Store

Item = TypeVar("Item")
Value = TypeVar("Value")


def in_threads(
    threads: int, function: Callable[[Item], Value], items: Iterable[Item]
) -> list[Value]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def scan(store: Store, name: str, read_size: int) -> Iterator[bytes]:
    with store.open(name) as file:
        while piece := file.read(read_size):
            yield piece


def spells_out(pieces: Iterable[bytes], content: bytes, start: int = 0, end: int = -1) -> bool:
    """Whether the pieces make up `content[start:end]`, at the cost of a memcmp and no copy.

    Scans compare as they go: keeping the pieces for later would time page faults instead.
    """
    for piece in pieces:
        if not content.startswith(piece, start):
            return False
        start += len(piece)
    return start == (len(content) if end < 0 else end)


def zipf_trace(rng: random.Random, slots: int, length: int) -> list[int]:
    """Slots drawn with probability 1 / rank. The popular ones are not neighbours."""
    by_rank = rng.sample(range(slots), slots)
    return rng.choices(by_rank, [1 / rank for rank in range(1, slots + 1)], k=length)
