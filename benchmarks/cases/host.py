"""The `cache_dir` tier that a host's processes share. Here "ours" has it on, on tmpfs."""

import random
from collections.abc import Callable, Sequence
from functools import partial

import google_crc32c

from cases.access import add_many, read_at, scan, spells_out
from cases.datasets import OBJECT, random_object
from cases.patterns import large_object
from harness import MB, MiB
from harness.case import Case, Run, at_most, check, faster
from harness.contenders import Store
from harness.data import Dataset
from harness.server import BUCKET
from harness.workers import run_in_workers

WORKERS = 8
#: Each block file ends in this many bytes of checksum.
BLOCK_TRAILER = 4


def tier_scan(is_warm: bool, run: Run) -> None:
    """384 MiB in 1 MiB reads, with the folder empty (cold) or filled by another process."""
    content = run.data.read(OBJECT)
    edges = [_edges(content[at : at + MiB]) for at in range(0, len(content), MiB)]
    has_folder = _give_folder(run)
    if is_warm and has_folder:
        with run.server.unshaped():
            check(run_in_workers(run, _scan_task, [[content]], timed=False) == [True])
    if run.store.contender == "blockcache":
        run.store.fs.load_cache()  # It read the folder's index when that was still empty.
    if run.store.contender == "bare-loop":
        _time_bare_loop(run, len(content))
    else:
        # Comparing every byte costs as much as reading a local file and would flatter the ratio,
        # so the timed scan keeps the edges of each piece and another scan compares the rest.
        with run.timed():
            got = [_edges(piece) for piece in scan(run.store, OBJECT, MiB)]
        check(got == edges)
        with run.server.unshaped():
            check(_scan_task(run.store, content)())
    run.figures["MB/s"] = len(content) / MB / run.figures["seconds"]


def shared_object(is_later_run: bool, run: Run) -> None:
    """8 processes read the same 96 MiB in 1 MiB pieces, each in its own order."""
    content, rng = run.data.read(OBJECT), random.Random(0)
    checksums = {
        at: google_crc32c.value(content[at : at + MiB]) for at in range(0, len(content), MiB)
    }
    orders = [[rng.sample(list(checksums), len(checksums))] for _ in range(WORKERS)]
    if _give_folder(run) and is_later_run:
        run_in_workers(run, _read_pieces_task, orders, timed=False)
    check(run_in_workers(run, _read_pieces_task, orders) == [checksums] * WORKERS)
    run.figures["x the data"] = run.figures["MB"] * MB / len(content)


def samples(data: Dataset) -> None:
    add_many(data, "samples", data.scaled(1000, at_least=WORKERS), 100_000)


def second_epoch(run: Run) -> None:
    """The second epoch of 8 restarted workers over 1,000 listed objects of 100 kB."""
    checksums = {name: google_crc32c.value(run.data.read(name)) for name in run.data.names()}
    shuffles = [random.Random(seed).sample(list(checksums), len(checksums)) for seed in range(2)]
    first, second = ([[names[at::WORKERS]] for at in range(WORKERS)] for names in shuffles)
    if _give_folder(run, immutable=BUCKET):
        with run.server.unshaped():
            run_in_workers(run, _read_objects_task, first, timed=False)
    shares = run_in_workers(run, _read_objects_task, second)
    check({name: crc for share in shares for name, crc in share.items()} == checksums)


def _give_folder(run: Run, **options: str) -> bool:
    """Return whether the contender keeps what it reads in the run's folder."""
    has_folder = run.store.contender not in ("no-tier", "gcsfs", "local")
    tier = {"cache_dir": str(run.folder)} if has_folder else {}
    run.store = run.store.with_our_options(**tier, **options).started()
    return has_folder


def _time_bare_loop(run: Run, size: int) -> None:
    files, total = list(run.folder.rglob("*.blk")), 0
    with run.timed():
        for file in files:
            with open(file, "rb", buffering=0) as block:
                stored = block.read()
            google_crc32c.value(stored)
            total += len(stored) - BLOCK_TRAILER
    check(total == size, "size of the block files")


def _edges(piece: bytes) -> tuple[int, bytes, bytes]:
    return len(piece), piece[:16], piece[-16:]


def _scan_task(store: Store, content: bytes) -> Callable[[], bool]:
    return lambda: spells_out(scan(store, OBJECT, MiB), content)


def _read_pieces_task(store: Store, offsets: Sequence[int]) -> Callable[[], dict[int, int]]:
    def work() -> dict[int, int]:
        with store.open(OBJECT) as file:
            return {at: google_crc32c.value(read_at(file, at, MiB)) for at in offsets}

    return work


def _read_objects_task(store: Store, names: Sequence[str]) -> Callable[[], dict[str, int]]:
    # Stands for the listing that forked workers inherit, which gcsfs could not use after a fork.
    store.fs.ls(store.path("samples"))
    return lambda: {name: google_crc32c.value(store.read(name)) for name in names}


_everyone = ("ours", "no-tier", "gcsfs", "simplecache", "blockcache")
_with_limits = (*_everyone, "local", "bare-loop")
_case = partial(Case, rehearse=False, contenders=_everyone, default_contenders=_with_limits)
_shared = partial(random_object, 96 * MiB)
CASES = [
    _case("host/cold-scan", large_object, partial(tier_scan, False), faster(0.7, than="no-tier")),
    _case(
        "host/warm-scan",
        large_object,
        partial(tier_scan, True),
        faster(1 / 1.5, than="bare-loop"),
        contenders=_with_limits,
    ),
    _case("host/first-run", _shared, partial(shared_object, False), at_most(1.15, "x the data")),
    _case("host/later-run", _shared, partial(shared_object, True), at_most(0.05, "x the data")),
    _case("host/second-epoch", samples, second_epoch, faster(5)),
]
