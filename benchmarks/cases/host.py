"""The `cache_dir` tier that a host's processes share. Here "ours" has it on, on tmpfs."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import google_crc32c

from cases.access import read_at, scan, spells_out
from harness import MB, MiB
from harness.case import Case, Dataset, Run, Trial, check
from harness.contenders import Store
from harness.workers import run_in_workers

NAME = "object.bin"
WORKERS = 8
SHARED_SIZE = 96 * MiB
WITH_FOLDER = ("ours", "simplecache", "blockcache")


def tier_scan(is_warm: bool, data: Dataset) -> Trial:
    """384 MiB in 1 MiB reads, with the folder empty (cold) or filled by an earlier scan."""
    content = data.add_random(NAME, data.scaled(384 * MiB))
    edges = [_edges(content[at : at + MiB]) for at in range(0, len(content), MiB)]

    def trial(run: Run) -> None:
        def check_whole_scan() -> None:
            with run.server.unshaped():
                check(spells_out(scan(_restart(run), NAME, MiB), content))

        if is_warm and run.store.contender in WITH_FOLDER:
            check_whole_scan()
        store = _restart(run)
        # Comparing every byte costs as much as reading a local file and would flatter the ratio,
        # so the timed scan keeps the edges of each piece and another scan compares the rest.
        with run.timed():
            got = [_edges(piece) for piece in scan(store, NAME, MiB)]
        check(got == edges)
        check_whole_scan()
        run.figures["MB/s"] = len(content) / MB / run.figures["seconds"]

    return trial


def shared_object(is_later_run: bool, data: Dataset) -> Trial:
    """8 processes read the same 96 MiB in 1 MiB pieces, each in its own order."""
    content = data.add_random(NAME, data.scaled(SHARED_SIZE))
    checksums = {
        at: google_crc32c.value(content[at : at + MiB]) for at in range(0, len(content), MiB)
    }
    orders = [[data.rng.sample(list(checksums), len(checksums))] for _ in range(WORKERS)]

    def trial(run: Run) -> None:
        _restart(run)
        if is_later_run and run.store.contender in WITH_FOLDER:
            run_in_workers(run, _read_pieces_task, orders, timed=False)
        reports = run_in_workers(run, _read_pieces_task, orders)
        check(all(report.value == checksums for report in reports))
        run.figures["x the data"] = run.figures["MB"] * MB / len(content)

    return trial


def second_epoch(data: Dataset) -> Trial:
    """The second epoch of 8 restarted workers over 1,000 listed objects of 100 kB."""
    objects = data.add_many("samples", data.scaled(1000, at_least=WORKERS), 100_000)
    checksums = {name: google_crc32c.value(content) for name, content in objects.items()}
    shuffles = [data.rng.sample(list(objects), len(objects)) for _ in range(2)]
    first, second = ([[names[at::WORKERS]] for at in range(WORKERS)] for names in shuffles)

    def trial(run: Run) -> None:
        _restart(run, metadata_ttl=math.inf)
        if run.store.contender in WITH_FOLDER:
            with run.server.unshaped():
                run_in_workers(run, _read_objects_task, first, timed=False)
        reports = run_in_workers(run, _read_objects_task, second)
        check({name: crc for report in reports for name, crc in report.value.items()} == checksums)

    return trial


def _restart(run: Run, **options: float) -> Store:
    """Leave the contender nothing but its folder."""
    tier = {"cache_dir": str(run.folder)} if run.store.contender == "ours" else {}
    run.store = run.store.with_our_options(**tier, **options).started()
    return run.store


def _edges(piece: bytes) -> tuple[int, bytes, bytes]:
    return len(piece), piece[:16], piece[-16:]


def _read_pieces_task(store: Store, offsets: Sequence[int]) -> Callable[[], dict[int, int]]:
    def work() -> dict[int, int]:
        with store.open(NAME) as file:
            return {at: google_crc32c.value(read_at(file, at, MiB)) for at in offsets}

    return work


def _read_objects_task(store: Store, names: Sequence[str]) -> Callable[[], dict[str, int]]:
    # Stands for the listing that forked workers inherit, which gcsfs could not use after a fork.
    store.fs.ls(store.path("samples"))
    return lambda: {name: google_crc32c.value(store.read(name)) for name in names}


_everyone = ("ours", "no-tier", "gcsfs", "simplecache", "blockcache")
_with_local = (*_everyone, "local")
_case = partial(Case, contenders=_everyone, default_contenders=_with_local)
CASES = [
    _case("host/cold-scan", partial(tier_scan, False), 0.7, "no-tier"),
    _case("host/warm-scan", partial(tier_scan, True), 0.5, "local", contenders=_with_local),
    _case("host/first-run", partial(shared_object, False), at_most={"x the data": 1.15}),
    _case("host/later-run", partial(shared_object, True), at_most={"x the data": 0.05}),
    _case("host/second-epoch", second_epoch, 5),
]
