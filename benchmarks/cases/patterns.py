"""Access patterns over random bytes."""

import time
from collections.abc import Sequence
from contextlib import closing
from functools import partial

from cases.access import in_threads, read_at, scan, spells_out, zipf_trace
from harness import MB, KiB, MiB
from harness.case import Case, Dataset, Run, Trial, check
from harness.server import media_route

NAME = "object.bin"
LARGE_SIZE = 384 * MiB
HOT_SIZE = 32 * MiB
SMALL_READ = 16 * KiB
RAW_STREAMS = 16


def whole_object(read_size: int | None, data: Dataset) -> Trial:
    """384 MiB from start to end, in reads of one size or in one `cat_file`."""
    content = data.add_random(NAME, data.scaled(LARGE_SIZE, at_least=MiB))

    def trial(run: Run) -> None:
        store = run.store
        if store.contender == "limit":
            right = _time_raw_streams(run, content)
        elif read_size:
            with run.timed():
                right = spells_out(scan(store, NAME, read_size), content)
        else:
            with run.timed():
                whole = store.fs.cat_file(store.path(NAME), **store.read_options)
            right = whole == content
        check(right)
        run.figures["MB/s"] = len(content) / MB / run.figures["seconds"]

    return trial


def zipf(data: Dataset) -> Trial:
    """1,000 Zipf-distributed 16 KiB reads over 32 MiB on 8 threads, a new handle for each."""
    content = data.add_random(NAME, data.scaled(HOT_SIZE, at_least=MiB))
    trace = zipf_trace(data.rng, len(content) // SMALL_READ, data.scaled(1000))
    offsets = [slot * SMALL_READ for slot in trace]

    def trial(run: Run) -> None:
        def open_and_read(offset: int) -> bytes:
            with run.store.open(NAME) as file:
                return read_at(file, offset, SMALL_READ)

        with run.timed():
            pieces = in_threads(8, open_and_read, offsets)
        check(pieces == _slices(content, offsets, SMALL_READ))

    return trial


def scattered(data: Dataset) -> Trial:
    """60 reads of 16 KiB over 384 MiB that never repeat."""
    content, offsets = _scattered_reads(data)

    def trial(run: Run) -> None:
        with run.timed(), run.store.open(NAME) as file:
            pieces = [read_at(file, offset, SMALL_READ) for offset in offsets]
        check(pieces == _slices(content, offsets, SMALL_READ))
        run.figures["ms per read"] = run.figures["seconds"] / len(offsets) * 1e3

    return trial


def worst_read(data: Dataset) -> Trial:
    """The worst of 60 cold reads when two requests take 1 s longer."""
    content, offsets = _scattered_reads(data)
    delay_seconds = 1.0
    delayed = offsets[len(offsets) // 3], offsets[2 * len(offsets) // 3]

    def trial(run: Run) -> None:
        pieces, durations = [], []
        # A request that lost to its second copy may still be answered a whole delay later.
        with run.timed(quiet_seconds=delay_seconds), run.store.open(NAME) as file:
            for offset in offsets:
                if offset in delayed:
                    fault = {"kind": "delay", "seconds": delay_seconds, "times": 1}
                    run.server.control("inject", operation="read", **fault)
                start = time.perf_counter()
                pieces.append(read_at(file, offset, SMALL_READ))
                durations.append(time.perf_counter() - start)
        check(pieces == _slices(content, offsets, SMALL_READ))
        run.figures["s in all"] = run.figures["seconds"]
        run.figures["seconds"] = max(durations)
        run.figures["requests delayed"] = run.server.counters()["faults_injected"]

    return trial


def small_object(data: Dataset) -> Trial:
    """Open and read a 10 kB object; 20 different ones in turn."""
    objects = data.add_many("small", data.scaled(20), 10_000)

    def trial(run: Run) -> None:
        with run.timed():
            got = {name: run.store.read(name) for name in objects}
        check(got == objects)
        run.figures["ms per object"] = run.figures["seconds"] / len(objects) * 1e3

    return trial


def cat_ranges(data: Dataset) -> Trial:
    """One `cat_ranges` of 500 ranges of 4 KiB within 32 MiB."""
    size = 4 * KiB
    content = data.add_random(NAME, data.scaled(HOT_SIZE, at_least=MiB))
    starts = data.rng.sample(range(len(content) - size), data.scaled(500))
    ends = [start + size for start in starts]

    def trial(run: Run) -> None:
        paths = [run.store.path(NAME)] * len(starts)
        with run.timed():
            pieces = run.store.fs.cat_ranges(paths, starts, ends, on_error="raise")
        check(pieces == _slices(content, starts, size))

    return trial


def warm_read(data: Dataset) -> Trial:
    """Warm `seek` + `read(4096)`; gcsfs has a warm `cache_type="blockcache"`."""
    size = 4 * KiB
    content = data.add_random(NAME, HOT_SIZE)
    offsets = data.rng.choices(range(len(content) - size), k=data.scaled(100_000))

    def trial(run: Run) -> None:
        options = {"cache_type": "blockcache"} if run.store.protocol == "gcs" else {}
        with run.store.open(NAME, **options) as file:
            check(all(read_at(file, at, size) == content[at : at + size] for at in offsets))
            with run.timed():
                for offset in offsets:
                    file.seek(offset)
                    file.read(size)
        run.figures["µs per read"] = run.figures["seconds"] / len(offsets) * 1e6

    return trial


def _scattered_reads(data: Dataset) -> tuple[bytes, list[int]]:
    """One read in each of 60 different stretches, so that no small cache block serves two."""
    content = data.add_random(NAME, data.scaled(LARGE_SIZE, at_least=4 * MiB))
    stretches = data.rng.sample(range(len(content) // MiB), data.scaled(60, at_least=3))
    return content, [at * MiB + data.rng.randrange(MiB - SMALL_READ) for at in stretches]


def _slices(content: bytes, offsets: Sequence[int], size: int) -> list[bytes]:
    return [content[offset : offset + size] for offset in offsets]


def _time_raw_streams(run: Run, content: bytes) -> bool:
    connections = [run.server.connect() for _ in range(RAW_STREAMS)]

    def stream_is_right(index: int) -> bool:
        start, end = (len(content) * edge // RAW_STREAMS for edge in (index, index + 1))
        buffer, headers = memoryview(bytearray(MiB)), {"Range": f"bytes={start}-{end - 1}"}
        with closing(connections[index]) as connection:
            connection.request("GET", media_route(NAME), headers=headers)
            counts = iter(partial(connection.getresponse().readinto, buffer), 0)
            return spells_out((buffer[:count] for count in counts), content, start, end)

    for connection in connections:
        connection.connect()  # The other contenders start connected too.
    with run.timed():
        return all(in_threads(RAW_STREAMS, stream_is_right, range(RAW_STREAMS)))


SCAN_TUNINGS = [
    {"concurrency": 16},
    {"cache_type": "readahead", "block_size": 64 * MiB, "concurrency": 16},
    {"cache_type": "background", "block_size": 32 * MiB, "concurrency": 8},
    {"cache_type": "all", "concurrency": 16},
]
SMALL_READ_TUNINGS = [{"cache_type": "none"}, {"cache_type": "all", "concurrency": 16}]

CASES = [
    Case("patterns/scan-64KiB", partial(whole_object, 64 * KiB), 4, tunings=SCAN_TUNINGS),
    Case("patterns/scan-1MiB", partial(whole_object, MiB), 2, tunings=SCAN_TUNINGS),
    Case("patterns/scan-16MiB", partial(whole_object, 16 * MiB), 1.3, tunings=SCAN_TUNINGS),
    Case(
        "patterns/cat-file",
        partial(whole_object, None),
        3,
        tunings=[{"concurrency": streams} for streams in (4, 16, 32)],
    ),
    Case("patterns/zipf", zipf, 10, tunings=[{"cache_type": "none"}]),
    Case("patterns/scattered", scattered, 0.9, tunings=SMALL_READ_TUNINGS),
    Case("patterns/small-object", small_object, 1.7, tunings=SMALL_READ_TUNINGS),
    Case("patterns/cat-ranges", cat_ranges, 2),
    Case("patterns/warm-read", warm_read, 1, contenders=["ours", "gcsfs", "simplecache"]),
    # Those that download everything when they open would have no cold read to delay.
    Case("patterns/worst-read", worst_read, 4, contenders=["ours", "gcsfs"]),
]
