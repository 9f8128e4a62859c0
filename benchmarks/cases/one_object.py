"""Everyday jobs that take one pass at one object, each with its library's ordinary call."""

from itertools import islice
from zlib import crc32

import fsspec
from numpy.random import default_rng

from cases import datasets
from cases.access import duckdb_on, read_at
from cases.access import scan as pieces_of
from cases.datasets import LARGE_NAMES
from harness import KiB, MiB
from harness.case import Case, Job, Run, Target, at_most, faster
from harness.data import Maker
from harness.networks import REAL_NETWORKS

LARGE = LARGE_NAMES[0]
SMALL_READ = 4 * KiB
#: On `vm` and `laptop`, where gcsfs would take up to a minute for the whole.
SLOW_LINK_SCALES = {"cog_windows": 0.25, "hdf5_walk": 0.2, "zip_chain": 0.25}


def heads(run: Run) -> object:
    """The first 2 MiB of four large files, in reads of 64 KiB."""

    def head(name: str) -> list[bytes]:
        with run.store.open(name) as file:
            return [file.read(64 * KiB) for _ in range(32)]

    with run.timed():
        return list(map(head, LARGE_NAMES))


def first_8m(run: Run) -> object:
    """The first 8 MiB of a large file in one read, then 100 bytes of another."""
    store = run.store
    with run.timed():
        with store.open(LARGE) as file:
            start = file.read(8 * MiB)
        return start, store.fs.cat_file(store.path(LARGE_NAMES[-1]), 0, 100)


def scattered(run: Run) -> object:
    """40 random reads of 4 KiB in 64 MiB."""
    offsets = _random_offsets(run, seed=18, count=40)
    with run.timed(), run.store.open(LARGE) as file:
        return [read_at(file, offset, SMALL_READ) for offset in offsets]


def ranges(run: Run) -> object:
    """One `cat_ranges` of 200 random ranges of 4 KiB in 64 MiB."""
    starts = _random_offsets(run, seed=19, count=200)
    paths, ends = [run.store.path(LARGE)] * len(starts), [at + SMALL_READ for at in starts]
    with run.timed():
        return run.store.fs.cat_ranges(paths, starts, ends)


def scan(run: Run) -> object:
    """64 MiB in reads of 1 MiB."""
    with run.timed():
        return list(map(crc32, pieces_of(run.store, LARGE, MiB)))


def strided(run: Run) -> object:
    """16 KiB out of every 2 MiB, as for one field of fixed-size records."""
    with run.timed(), run.store.open(LARGE) as file:
        return [read_at(file, at, 16 * KiB) for at in range(0, run.data.size(LARGE), 2 * MiB)]


def backward(run: Run) -> object:
    """The last 2 MiB in reads of 64 KiB from the end, as `tail` searches a log."""
    size = run.data.size(LARGE)
    with run.timed(), run.store.open(LARGE) as file:
        return [read_at(file, size - step * 64 * KiB, 64 * KiB) for step in range(1, 33)]


def csv_head(run: Run) -> object:
    """pandas: the first 5,000 rows of 100 MB of CSV."""
    import pandas as pd

    url, options = run.store.url("big.csv"), run.store.storage_options
    with run.timed():
        frame = pd.read_csv(url, nrows=5000, storage_options=options)
    return frame.to_numpy().tobytes()


def first_lines(run: Run) -> object:
    """The first 20,000 lines of 100 MB of text, one at a time."""
    with run.timed(), run.store.open("big.csv", "rt") as file:
        return list(islice(file, 20_000))


def skip_duckdb(run: Run) -> object:
    """DuckDB: two columns in one of 12 row groups, which statistics single out."""
    with run.timed(), duckdb_on(run.store, "sorted.parquet", threads=2) as (connection, source):
        query = f"SELECT max(c3), max(c8) FROM {source} WHERE t BETWEEN 130000 AND 140000"
        return connection.sql(query).fetchall()


def column_batches(run: Run) -> object:
    """pyarrow: one of 12 columns, a row group at a time."""
    import pyarrow.parquet as pq

    with run.timed(), run.store.open("sorted.parquet") as raw, pq.ParquetFile(raw) as file:
        groups = [file.read_row_group(index, ["c5"]) for index in range(file.num_row_groups)]
    return [group["c5"].to_numpy().tobytes() for group in groups]


def cog_windows(run: Run) -> object:
    """rasterio: a thumbnail and three windows of a 115 MB GeoTIFF."""
    import rasterio
    from rasterio.windows import Window

    shrink = datasets.scene_side(run.data) / 8192
    boxes = [(700, 900, 1500, 1500), (5000, 3000, 1500, 1500), (2500, 6000, 1500, 1500)]
    windows = [Window(*(round(pixels * shrink) for pixels in box)) for box in boxes]
    with run.timed(), rasterio.open(run.store.path("scene.tif"), opener=run.store.fs) as scene:
        images = [scene.read(1, out_shape=(round(1024 * shrink),) * 2)]
        images += [scene.read(1, window=window) for window in windows]
    return [image.tobytes() for image in images]


def hdf5_walk(run: Run) -> object:
    """h5py: list the 160 datasets under two of six groups in 100 MB."""
    import h5py

    found = []

    def note(name: str, item: h5py.HLObject) -> None:
        found.append((name, getattr(item, "shape", ()), item.attrs.get("units")))

    with run.timed(), run.store.open("granule.h5") as raw, h5py.File(raw) as file:
        file["beam1"].visititems(note)
        file["beam4"].visititems(note)
    return found


def zip_chain(run: Run) -> object:
    """`zip://` over the store: every tenth of 1,000 members in 100 MB."""
    store = run.store
    url = f"zip://*/v3.bin::{store.url('a.zip')}"
    with run.timed(), fsspec.open_files(url, **{store.protocol: dict(store.options)}) as members:
        return [member.read() for member in members]


def _random_offsets(run: Run, seed: int, count: int) -> list[int]:
    return default_rng(seed).integers(0, run.data.size(LARGE) * 15 // 16, count).tolist()


def _case(
    job: Job, make: Maker, *targets: list[Target], floor: float = 0.9, **more: object
) -> Case:
    every = [*faster(floor, *REAL_NETWORKS), *(target for some in targets for target in some)]
    scales = dict.fromkeys(["vm", "laptop"], SLOW_LINK_SCALES.get(job.__name__, 1))
    return Case(f"one/{job.__name__}", make, job, every, scales=scales, **more)


CASES = [
    _case(heads, datasets.large_files, at_most(24, "MB", "laptop")),
    _case(first_8m, datasets.large_files, at_most(13, "MB", "laptop")),
    _case(scattered, datasets.large_files, at_most(3, "MB", "laptop")),
    _case(ranges, datasets.large_files, at_most(3, "MB", "laptop"), floor=0.7),
    _case(scan, datasets.large_files),
    _case(strided, datasets.large_files),
    _case(backward, datasets.large_files),
    _case(csv_head, datasets.big_csv, at_most(4, "MB", "laptop"), libraries=["pandas"]),
    _case(first_lines, datasets.big_csv),
    _case(skip_duckdb, datasets.sorted_parquet, faster(2), at_most(9, "MB"), libraries=["duckdb"]),
    _case(column_batches, datasets.sorted_parquet, libraries=["pyarrow.parquet", "pandas"]),
    _case(cog_windows, datasets.cloud_optimized_geotiff, faster(4.5), libraries=["rasterio"]),
    _case(hdf5_walk, datasets.hdf5_granule, faster(40), libraries=["h5py"]),
    _case(zip_chain, datasets.station_archive, faster(4)),
]
