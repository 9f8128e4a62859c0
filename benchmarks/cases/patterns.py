"""Access patterns over random bytes."""

import random
import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from cases.access import add_many, in_threads, read_at, scan, spells_out, zipf_trace
from cases.datasets import OBJECT, random_object
from harness import MB, KiB, MiB
from harness.case import Case, Run, at_most, check, faster
from harness.data import Dataset
from harness.server import media_route

SMALL_READ = 16 * KiB
RAW_STREAMS = 16
CPU_PER_GB = "CPU s per GB"

large_object = partial(random_object, 384 * MiB)
hot_object = partial(random_object, 32 * MiB)


def whole_object(read_size: int | None, run: Run) -> None:
    """384 MiB from start to end, in reads of one size or in one `cat_file`."""
    store, content = run.store, run.data.read(OBJECT)
    if store.contender == "limit":
        right = _time_raw_streams(run, content)
    elif read_size:
        with run.timed():
            right = spells_out(scan(store, OBJECT, read_size), content)
    else:
        with run.timed():
            whole = store.fs.cat_file(store.path(OBJECT), **store.read_options)
        right = whole == content
    check(right)
    run.figures["MB/s"] = len(content) / MB / run.figures["seconds"]
    run.figures[CPU_PER_GB] = run.figures["cpu_seconds"] / (len(content) / 1e9)


def zipf(run: Run) -> None:
    """1,000 Zipf-distributed 16 KiB reads over 32 MiB on 8 threads, a new handle for each."""
    content = run.data.read(OBJECT)
    trace = zipf_trace(random.Random(0), len(content) // SMALL_READ, run.data.scaled(1000))
    offsets = [slot * SMALL_READ for slot in trace]

    def open_and_read(offset: int) -> bytes:
        with run.store.open(OBJECT) as file:
            return read_at(file, offset, SMALL_READ)

    with run.timed():
        pieces = in_threads(8, open_and_read, offsets)
    check(pieces == _slices(content, offsets, SMALL_READ))


def scattered(run: Run) -> None:
    """60 reads of 16 KiB over 384 MiB that never repeat."""
    offsets = _scattered_offsets(run.data)
    with run.timed(), run.store.open(OBJECT) as file:
        pieces = [read_at(file, offset, SMALL_READ) for offset in offsets]
    check(pieces == _slices(run.data.read(OBJECT), offsets, SMALL_READ))
    run.figures["ms per read"] = run.figures["seconds"] / len(offsets) * 1e3


def worst_read(run: Run) -> None:
    """The worst of 60 cold reads when two requests take 1 s longer."""
    offsets, delay_seconds = _scattered_offsets(run.data), 1.0
    delayed = offsets[len(offsets) // 3], offsets[2 * len(offsets) // 3]
    pieces, durations = [], []
    # A request that lost to its second copy may still be answered a whole delay later.
    with run.timed(quiet_seconds=delay_seconds), run.store.open(OBJECT) as file:
        for offset in offsets:
            if offset in delayed:
                fault = {"kind": "delay", "seconds": delay_seconds, "times": 1}
                run.server.control("inject", operation="read", **fault)
            start = time.perf_counter()
            pieces.append(read_at(file, offset, SMALL_READ))
            durations.append(time.perf_counter() - start)
    check(pieces == _slices(run.data.read(OBJECT), offsets, SMALL_READ))
    run.figures["s in all"] = run.figures["seconds"]
    run.figures["seconds"] = max(durations)
    run.figures["requests delayed"] = run.server.counters()["faults_injected"]


def tiny_objects(data: Dataset) -> None:
    add_many(data, "small", data.scaled(20), 10_000)


def small_object(run: Run) -> None:
    """Open and read a 10 kB object; 20 different ones in turn."""
    names = run.data.names()
    with run.timed():
        contents = list(map(run.store.read, names))
    check(contents == list(map(run.data.read, names)))
    run.figures["ms per object"] = run.figures["seconds"] / len(names) * 1e3


def cat_ranges(run: Run) -> None:
    """One `cat_ranges` of 500 ranges of 4 KiB within 32 MiB."""
    size, content = 4 * KiB, run.data.read(OBJECT)
    starts = random.Random(0).sample(range(len(content) - size), run.data.scaled(500))
    paths, ends = [run.store.path(OBJECT)] * len(starts), [start + size for start in starts]
    with run.timed():
        pieces = run.store.fs.cat_ranges(paths, starts, ends, on_error="raise")
    check(pieces == _slices(content, starts, size))


def warm_read(run: Run) -> None:
    """Warm `seek` + `read(4096)`; gcsfs has a warm `cache_type="blockcache"`."""
    size, content = 4 * KiB, run.data.read(OBJECT)
    offsets = random.Random(0).choices(range(len(content) - size), k=run.data.scaled(100_000))
    options = {"cache_type": "blockcache"} if run.store.protocol == "gcs" else {}
    with run.store.open(OBJECT, **options) as file:
        with run.server.unshaped():
            check(all(read_at(file, at, size) == content[at : at + size] for at in offsets))
        with run.timed():
            for offset in offsets:
                file.seek(offset)
                file.read(size)
    run.figures["µs per read"] = run.figures["seconds"] / len(offsets) * 1e6


def _scattered_offsets(data: Dataset) -> list[int]:
    """One read in each of 60 different stretches, so that no small cache block serves two."""
    rng = random.Random(0)
    stretches = rng.sample(range(data.size(OBJECT) // MiB), data.scaled(60, at_least=3))
    return [at * MiB + rng.randrange(MiB - SMALL_READ) for at in stretches]


def _slices(content: bytes, offsets: Sequence[int], size: int) -> list[bytes]:
    return [content[offset : offset + size] for offset in offsets]


def _time_raw_streams(run: Run, content: bytes) -> bool:
    connections = [run.server.connect() for _ in range(RAW_STREAMS)]

    def stream_is_right(index: int) -> bool:
        start, end = (len(content) * edge // RAW_STREAMS for edge in (index, index + 1))
        buffer, headers = memoryview(bytearray(MiB)), {"Range": f"bytes={start}-{end - 1}"}
        with closing(connections[index]) as connection:
            connection.request("GET", media_route(OBJECT), headers=headers)
            counts = iter(partial(connection.getresponse().readinto, buffer), 0)
            return spells_out((buffer[:count] for count in counts), content, start, end)

    with run.timed():
        return all(in_threads(RAW_STREAMS, stream_is_right, range(RAW_STREAMS)))


SCAN_TUNINGS = [
    {"concurrency": 16},
    {"cache_type": "readahead", "block_size": 64 * MiB, "concurrency": 16},
    {"cache_type": "background", "block_size": 32 * MiB, "concurrency": 8},
    {"cache_type": "all", "concurrency": 16},
]
SMALL_READ_TUNINGS = [{"cache_type": "none"}, {"cache_type": "all", "concurrency": 16}]

_case = partial(
    Case, rehearse=False, contenders=["ours", "gcsfs", "obstore", "tuned", "simplecache", "limit"]
)
_whole = partial(_case, make=large_object, scales={"laptop": 1 / 12}, tunings=SCAN_TUNINGS)
_cheap = [*at_most(0.8, CPU_PER_GB), *at_most(1.4, CPU_PER_GB, "region+TLS")]
CASES = [
    _whole("patterns/scan-64KiB", job=partial(whole_object, 64 * KiB), targets=faster(8)),
    _whole("patterns/scan-1MiB", job=partial(whole_object, MiB), targets=faster(4) + _cheap),
    _whole("patterns/scan-16MiB", job=partial(whole_object, 16 * MiB), targets=faster(2)),
    _whole(
        "patterns/cat-file",
        job=partial(whole_object, None),
        targets=faster(4),
        tunings=[{"concurrency": streams} for streams in (4, 16, 32)],
    ),
    _case("patterns/scattered", large_object, scattered, faster(0.9), tunings=SMALL_READ_TUNINGS),
    # Those that download everything when they open would have no cold read to delay.
    _case("patterns/worst-read", large_object, worst_read, faster(4), contenders=["ours", "gcsfs"]),
    _case("patterns/zipf", hot_object, zipf, faster(10), tunings=[{"cache_type": "none"}]),
    _case("patterns/cat-ranges", hot_object, cat_ranges, faster(2)),
    _case(
        "patterns/warm-read",
        hot_object,
        warm_read,
        faster(1.3),
        contenders=["ours", "gcsfs", "simplecache"],
    ),
    _case(
        "patterns/small-object", tiny_objects, small_object, faster(1.7), tunings=SMALL_READ_TUNINGS
    ),
]
