"""Growth of peak resident memory."""

import random
import struct
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import google_crc32c

from cases.access import add_many, in_threads, scan
from harness import MB, KiB, MiB
from harness.case import Case, Run, Target, at_most, check
from harness.contenders import Store
from harness.data import Dataset, nothing
from harness.networks import NETWORKS
from harness.server import OUTPUT_FOLDER
from harness.workers import peak_resident_mib, resident_mib

GROWTH = "MiB of growth"
MAX_BYTES = 128 * MiB
OBJECT_SIZE = 96 * MiB
FEW_BLOCKS = 4
FEW_BLOCKS_SIZE = 256 * KiB
MIXED_THREADS = 32
MIXED_MAX_BYTES = 16 * MiB
LONGEST_MIXED_READ = 2 * MiB


def objects(count: int, size: int, data: Dataset) -> None:
    add_many(data, "scan", count, data.scaled(size))


def scans(read_size: int, options: dict[str, int], run: Run) -> None:
    """Threads that each scan their own object, within one budget."""
    names = run.data.names()
    with _watching_growth(run, **options) as store:
        got = in_threads(len(names), lambda name: _checksum(scan(store, name, read_size)), names)
    check(got == [_checksum([run.data.read(name)]) for name in names])


def own_buffers(run: Run) -> None:
    """32 threads of scans and random reads, with `readinto`, on a budget of 16 MiB."""
    contents = {name: run.data.read(name) for name in run.data.names()}
    # Filled, so that they are resident before growth is measured.
    buffers = [memoryview(bytearray(b"x") * LONGEST_MIXED_READ) for _ in range(MIXED_THREADS)]

    def read_for_a_while(thread: int) -> None:
        rng = random.Random(thread)
        for _ in range(run.data.scaled(20)):
            name, content = rng.choice(list(contents.items()))
            is_scan = rng.random() < 0.5
            size = rng.choice([4 * KiB, 64 * KiB, 100_001, MiB, LONGEST_MIXED_READ])
            with store.open(name) as file:
                for step in range(12):
                    offset = step * size if is_scan else rng.randrange(len(content))
                    file.seek(offset)
                    count = file.readinto(buffers[thread][:size])
                    check(count == len(range(len(content))[offset : offset + size]), "length")
                    check(not count or content.startswith(buffers[thread][:count], offset))

    with _watching_growth(run, max_bytes=MIXED_MAX_BYTES) as store:
        in_threads(MIXED_THREADS, read_for_a_while, range(MIXED_THREADS))


def million_objects(run: Run) -> None:
    """A million distinct small objects, from a fetcher with no HTTP."""
    count, fetcher = run.data.scaled(1_000_000, at_least=2), _NameAsContent()

    def read_objects(indexes: range) -> float:
        for index in indexes:
            path = store.path(f"many/{index}")
            check(store.fs.cat_file(path) == fetcher.content(path))
        return resident_mib()

    with _watching_growth(run, fetcher=fetcher, max_bytes=MAX_BYTES) as store:
        half_way = read_objects(range(count // 2))
        # Bookkeeping that is bounded has stopped growing by half way.
        run.figures["MiB in the second half"] = read_objects(range(count // 2, count)) - half_way


def listed_names(data: Dataset) -> None:
    data.add_names(f"flat/sample-{index:07}.jpg" for index in range(data.scaled(500_000)))


def long_listing(run: Run) -> None:
    """`find` of 500,000 names, with no latency."""
    with run.server.unshaped(), _watching_growth(run) as store:
        found = store.fs.find(store.path("flat"))
    check(len(set(found)) == len(found) == run.data.scaled(500_000), "names")


def gzip_inflation(run: Run) -> None:
    """A gzip-encoded object that inflates to 5 GiB, read in 1 MiB pieces."""
    from gcsblockfs import Code, StatusError

    piece, count = random.Random(0).randbytes(256) * (MiB // 256), run.data.scaled(5 * 1024)
    name = f"{OUTPUT_FOLDER}/inflates.bin"
    run.server.upload([(name, _gzip_of_repeats(piece, count))], contentEncoding="gzip")
    with _watching_growth(run, max_bytes=MAX_BYTES) as store:
        try:
            matches = [got == piece for got in scan(store, name, len(piece))]
        except StatusError as error:
            if error.code != Code.RESOURCE_EXHAUSTED:
                raise
            run.figures["refused"] = 1  # A refusal keeps the promise too.
        else:
            check(matches == [True] * count)
            run.figures["MiB inflated"] = count


@contextmanager
def _watching_growth(run: Run, **options: Any) -> Iterator[Store]:
    store = run.store.with_our_options(**options).started()
    before = resident_mib()
    with run.timed():
        yield store
    run.figures[GROWTH] = peak_resident_mib() - before


class _NameAsContent:
    """A fetcher whose every object holds its own name, so that it has nothing to remember."""

    def stat(self, path: str) -> Any:
        from gcsblockfs import ObjectVersion

        return ObjectVersion(generation="1", size=len(self.content(path)))

    def fetch(self, path: str, generation: str, start: int, end: int) -> bytes:
        return self.content(path)[start:end]

    @staticmethod
    def content(path: str) -> bytes:
        return path.rpartition("/")[2].encode().ljust(100)


def _checksum(pieces: Iterable[bytes]) -> int:
    return reduce(google_crc32c.extend, pieces, 0)


def _gzip_of_repeats(piece: bytes, count: int) -> bytes:
    """One gzip member. After a full flush, deflated data stands alone and can be repeated."""
    deflate = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    deflated = deflate.compress(piece) + deflate.flush(zlib.Z_FULL_FLUSH)
    crc = reduce(lambda value, _: zlib.crc32(piece, value), range(count), 0)
    header = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
    trailer = struct.pack("<II", crc, len(piece) * count % 2**32)
    return header + deflated * count + deflate.flush() + trailer


def _bound(max_bytes: int) -> list[Target]:
    return at_most(1.25 * max_bytes / MiB + 64, GROWTH, *NETWORKS)


_tight = {"cache_block_size": FEW_BLOCKS_SIZE, "max_bytes": FEW_BLOCKS * FEW_BLOCKS_SIZE}
_both = partial(Case, rehearse=False, contenders=["ours", "gcsfs"])
_ours_once = partial(Case, rehearse=False, contenders=["ours"], run_once=True)
CASES = [
    *(
        _both(
            f"memory/scan-{threads}-threads",
            partial(objects, threads, OBJECT_SIZE),
            partial(scans, MiB, {"max_bytes": MAX_BYTES}),
            _bound(MAX_BYTES) + at_most(1.1 * threads * OBJECT_SIZE / MB, "MB"),
        )
        for threads in (2, 20)
    ),
    _ours_once(
        "memory/own-buffers", partial(objects, 12, 16 * MiB), own_buffers, _bound(MIXED_MAX_BYTES)
    ),
    _ours_once(
        "memory/few-blocks",
        partial(objects, 8, 4 * MiB),
        # Small reads, because those above half of the budget go around the cache.
        partial(scans, 64 * KiB, _tight),
        _bound(_tight["max_bytes"]),
    ),
    _ours_once("memory/million-objects", nothing, million_objects, _bound(MAX_BYTES)),
    _ours_once("memory/gzip-inflation", nothing, gzip_inflation, _bound(MAX_BYTES)),
    _ours_once("memory/long-listing", listed_names, long_listing, at_most(300, GROWTH, *NETWORKS)),
]
