"""Growth of peak resident memory, each run in a fresh process."""

import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

import google_crc32c

from cases.access import in_threads, scan
from harness import MB, KiB, MiB
from harness.case import Case, Dataset, Run, Trial, check
from harness.contenders import Store
from harness.workers import Task, resident_mib, run_in_workers

GROWTH = "MiB of growth"
MAX_BYTES = 128 * MiB
OBJECT_SIZE = 96 * MiB
FEW_BLOCKS = 4
FEW_BLOCKS_SIZE = 256 * KiB


def scans(
    threads: int, object_size: int, read_size: int, options: dict[str, int], data: Dataset
) -> Trial:
    """Threads that each scan their own object, within one budget."""
    size = data.scaled(object_size)
    names = [f"scan/{index}.bin" for index in range(threads)]
    checksums = [_checksum([data.add_random(name, size)]) for name in names]

    def trial(run: Run) -> None:
        check(_measure(run, options, _scan_task, names, read_size) == checksums)

    return trial


def million_objects(data: Dataset) -> Trial:
    """A million distinct small objects, from a fetcher with no HTTP."""
    count = data.scaled(1_000_000, at_least=2)

    def trial(run: Run) -> None:
        # Bookkeeping that is bounded has stopped growing by half way.
        run.figures["MiB in the second half"] = _measure(run, {}, _distinct_objects_task, count)

    return trial


def gzip_inflation(data: Dataset) -> Trial:
    """A gzip-encoded object that inflates to 5 GiB, read in 1 MiB pieces."""
    piece, count = data.rng.randbytes(256) * (MiB // 256), data.scaled(5 * 1024)
    data.server.upload([("inflates.bin", _gzip_of_repeats(piece, count))], contentEncoding="gzip")

    def trial(run: Run) -> None:
        pieces_read = _measure(run, {"max_bytes": MAX_BYTES}, _inflate_task, piece)
        check(pieces_read in (count, None), "length")
        run.figures["refused" if pieces_read is None else "MiB inflated"] = pieces_read or 1

    return trial


def _measure(run: Run, options: dict[str, int], task: Task, *arguments: Any) -> Any:
    run.store = run.store.with_our_options(**options)
    [report] = run_in_workers(run, task, [arguments])
    run.figures[GROWTH] = report.peak_growth_mib
    return report.value


def _scan_task(store: Store, names: Sequence[str], size: int) -> Callable[[], list[int]]:
    return lambda: in_threads(len(names), lambda name: _checksum(scan(store, name, size)), names)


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


def _distinct_objects_task(store: Store, count: int) -> Callable[[], float]:
    fetcher = _NameAsContent()
    fs = store.with_our_options(fetcher=fetcher, max_bytes=MAX_BYTES).fs

    def read_objects(indexes: range) -> float:
        for index in indexes:
            path = store.path(f"many/{index}")
            check(fs.cat_file(path) == fetcher.content(path))
        return resident_mib()

    def work() -> float:
        half_way = read_objects(range(count // 2))
        return read_objects(range(count // 2, count)) - half_way

    return work


def _inflate_task(store: Store, piece: bytes) -> Callable[[], int | None]:
    from gcsblockfs import Code, StatusError

    def work() -> int | None:
        count = 0
        try:
            for got in scan(store, "inflates.bin", len(piece)):
                check(got == piece)
                count += 1
        except StatusError as error:
            if error.code != Code.RESOURCE_EXHAUSTED:
                raise
            return None  # A refusal keeps the promise too.
        return count

    return work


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


def _growth_limit(max_bytes: int) -> dict[str, float]:
    return {GROWTH: 1.25 * max_bytes / MiB + 64}


_tight = {"cache_block_size": FEW_BLOCKS_SIZE, "max_bytes": FEW_BLOCKS * FEW_BLOCKS_SIZE}
_ours_once = partial(Case, contenders=["ours"], run_once=True, at_most=_growth_limit(MAX_BYTES))
CASES = [
    *(
        Case(
            f"memory/scan-{threads}-threads",
            partial(scans, threads, OBJECT_SIZE, MiB, {"max_bytes": MAX_BYTES}),
            at_most=_growth_limit(MAX_BYTES) | {"MB": 1.1 * threads * OBJECT_SIZE / MB},
            contenders=["ours", "gcsfs"],
        )
        for threads in (2, 20)
    ),
    _ours_once(
        "memory/few-blocks",
        # Small reads, because those above half of the budget go around the cache.
        partial(scans, 8, 4 * MiB, 64 * KiB, _tight),
        at_most=_growth_limit(_tight["max_bytes"]),
    ),
    _ours_once("memory/million-objects", million_objects),
    _ours_once("memory/gzip-inflation", gzip_inflation),
]
