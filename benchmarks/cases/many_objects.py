"""Jobs on a data set of many objects, each with its library's ordinary call."""

import asyncio
import json
import tarfile
from functools import partial
from zlib import crc32

import fsspec
import numpy as np
from numpy.random import default_rng

from cases import datasets, everyday_data
from cases.access import in_threads, read_at, zarr_location
from harness import KiB
from harness.case import Case, Job, Run, Target, at_most, check, faster
from harness.data import Maker, nothing
from harness.server import OUTPUT_FOLDER

#: On `vm` and `laptop` the long loops cover fewer objects, which leaves us less to gain.
SLOW_LINK_SCALES = {
    **dict.fromkeys(["hive_pandas", "hive_arrow", "hive_footers"], 0.25),
    **dict.fromkeys(["csv_loop", "rerun", "images_ordered", "images_shuffled", "shards"], 0.2),
    **dict.fromkeys(["zarr_read", "zarr_read_wide", "zarr_sparse", "zarr_write"], 0.2),
    **dict.fromkeys(["mfdataset", "reference_zarr"], 0.1),
    "walk": 0.5,
}
#: The others list or store small objects, which obstore does by XML calls that LocalGCS lacks.
WITH_OBSTORE = ("reference_zarr", "zarr_read", "zarr_read_wide", "awaited_reads", "shards")


def hive_pandas(run: Run) -> object:
    """pandas: 2 of 20 columns from half of 240 partitioned Parquet files."""
    import pandas as pd

    query = {"columns": ["c3", "c12"], "filters": [("year", ">=", 2022)]}
    with run.timed():
        frame = pd.read_parquet(run.store.path("hive"), filesystem=run.store.fs, **query)
    return np.sort(frame["c3"] + frame["c12"]).tobytes()


def hive_arrow(run: Run) -> object:
    """pyarrow: one column of 240 partitioned Parquet files, filtered by another."""
    import pyarrow.dataset as ds

    with run.timed():
        hive = ds.dataset(run.store.path("hive"), filesystem=run.store.fs, partitioning="hive")
        table = hive.to_table(columns=["c12"], filter=ds.field("c3") < 0.1)
    return np.sort(table["c12"].to_numpy()).tobytes()


def hive_footers(run: Run) -> object:
    """pyarrow: the footers of 60 Parquet files, in a loop."""
    import pyarrow.parquet as pq

    fs = run.store.fs
    with run.timed():
        paths = sorted(fs.find(run.store.path("hive/year=2020")))
        footers = [pq.read_metadata(path, filesystem=fs) for path in paths]
    return [(each.num_rows, each.row_group(0).column(0).statistics.max) for each in footers]


def csv_loop(run: Run) -> object:
    """pandas: 200 CSV files of 58 kB, by URL, in a loop."""
    import pandas as pd

    store = run.store
    with run.timed():
        urls = map(store.url, store.names(store.fs.glob(store.path("daily/*.csv"))))
        frame = pd.concat(pd.read_csv(url, storage_options=store.storage_options) for url in urls)
    return frame.to_numpy().tobytes()


def rerun(run: Run) -> object:
    """Read 100 files of 58 kB in a loop, and again after 10 s that are not counted."""
    fs = run.store.fs

    def notebook_cell() -> list[bytes]:
        return list(map(fs.cat_file, sorted(fs.glob(run.store.path("daily/0*.csv")))))

    with run.timed():
        first = notebook_cell()
        run.pause(10, counted=False)
        return first, notebook_cell()


def mfdataset(run: Run) -> object:
    """xarray: `open_mfdataset` of 30 NetCDF files of 4 MB, and one time series."""
    import xarray as xr

    fs = run.store.fs
    with run.timed():
        files = list(map(fs.open, sorted(fs.glob(run.store.path("nc/*.nc")))))
        with xr.open_mfdataset(files, engine="h5netcdf") as dataset:
            return dataset["v3"][:, 60, 100].compute(num_workers=2).to_numpy().tobytes()


def reference_zarr(run: Run) -> object:
    """xarray: that time series through a kerchunk index, in 240 ranges."""
    import xarray as xr

    store = run.store
    with run.timed():
        index = store.fs.cat_file(store.path("refs.json")).decode()
        options = {
            "fo": json.loads(index.replace(datasets.ROOT_MARK, store.url(""))),
            "remote_protocol": store.protocol,
            "remote_options": store.options | {"asynchronous": True},
            "asynchronous": True,
        }
        with xr.open_dataset(
            "reference://", engine="zarr", consolidated=False, storage_options=options
        ) as dataset:
            series = dataset["v3"][:, 60, 100].to_numpy()
    check(not np.isnan(series).any(), "values: Zarr filled in for chunks that it did not find")
    return series.tobytes()


def zarr_read(run: Run) -> object:
    """Zarr: read 2,000 chunks of 4 kB."""
    import zarr

    location = zarr_location(run.store, run.store.path("small.zarr"))
    with run.timed():
        return zarr.open_array(mode="r", **location)[:].tobytes()


def zarr_read_wide(run: Run) -> object:
    """Zarr: read those with a concurrency of 128."""
    import zarr

    with zarr.config.set({"async.concurrency": 128}):
        return zarr_read(run)


def zarr_sparse(run: Run) -> object:
    """Zarr: read 1,000 chunks, of which nine in ten are missing."""
    import zarr

    with run.timed():
        location = zarr_location(run.store, run.store.path("mask.zarr"))
        return zarr.open_array(**location, mode="r")[:].tobytes()


def zarr_write(run: Run) -> object:
    """Zarr: write 2,000 chunks of 4 kB, and list them."""
    import zarr

    store, values = run.store, datasets.zarr_values(run.data)
    target = f"{store.output}/new.zarr"
    location = zarr_location(store, target)
    with run.timed():
        zarr.create_array(data=values, chunks=datasets.ZARR_CHUNK, **location)
        paths = sorted(store.fs.find(target))
    names = [path.removeprefix(f"{store.output}/") for path in paths]
    if store.is_local:
        return names, list(map(store.fs.cat_file, paths))
    return names, run.server.download(f"{OUTPUT_FOLDER}/{name}" for name in names)


def awaited_reads(run: Run) -> None:
    """200 reads of 20 kB, awaited together."""
    store, names = run.store, run.data.names("records")

    async def read_all() -> list[bytes]:
        fs = fsspec.filesystem(store.protocol, asynchronous=True, **store.options)
        read = fs._cat_file if fs.async_impl else partial(asyncio.to_thread, fs.cat_file)
        with run.timed():
            return await asyncio.gather(*(read(store.path(name)) for name in names))

    # The loop stays open: closing it would make gcsfs complain of its session.
    contents = asyncio.new_event_loop().run_until_complete(read_all())
    check(contents == list(map(run.data.read, names)))


def images_ordered(run: Run) -> object:
    """Open and read the first 200 of 400 listed files of 65 kB, in order."""
    store = run.store
    with run.timed():
        names = store.names(store.fs.find(store.path("images")))
        return list(map(store.read, names[: len(names) // 2]))


def images_shuffled(run: Run) -> object:
    """One shuffled epoch over 400 files of 65 kB, on one thread."""
    fs = run.store.fs
    with run.timed():
        paths = default_rng(15).permutation(sorted(fs.find(run.store.path("images"))))
        return list(map(fs.cat_file, paths.tolist()))


def images_threads(run: Run) -> object:
    """Every third of 400 listed files of 65 kB, on 4 threads."""
    store = run.store
    with run.timed():
        return in_threads(4, store.read, store.names(store.fs.find(store.path("images")))[::3])


def shards(run: Run) -> object:
    """tarfile: stream 20 shards of 5 MB, named by a counter and never listed."""

    def stream(name: str) -> list[int]:
        with run.store.open(name) as file, tarfile.open(fileobj=file, mode="r|*") as archive:
            return [crc32(archive.extractfile(entry).read()) for entry in archive]

    names = run.data.names("shards")
    with run.timed():
        return list(map(stream, names))


def shard_headers(run: Run) -> object:
    """The first 4 KiB of 20 listed files of 5 MB."""
    store = run.store

    def header(name: str) -> bytes:
        with store.open(name) as file:
            return read_at(file, 0, 4 * KiB)

    with run.timed():
        return list(map(header, store.names(store.fs.ls(store.path("shards"), detail=False))))


def walk(run: Run) -> object:
    """`walk` over 1,200 objects in 149 folders."""
    store = run.store
    with run.timed():
        levels = list(store.fs.walk(store.path("tree")))
    return store.names(f"{folder}/{name}" for folder, _, names in levels for name in names)


def listed_info(run: Run) -> object:
    """List 300 files, then ask for the size of each between 20 ms of other work."""
    fs, sizes = run.store.fs, []
    with run.timed():
        for path in fs.find(run.store.path("tree/a0")):
            sizes.append(fs.size(path))
            run.pause(0.02)
    return sorted(sizes)


def glob_read(run: Run) -> object:
    """`glob` for one file in each of 30 folders, and read them in a loop."""
    fs = run.store.fs
    with run.timed():
        paths = sorted(fs.glob(run.store.path("tree/a1/*/*/f0.json")))
        return run.store.names(paths), list(map(fs.cat_file, paths))


def find_flat(run: Run) -> None:
    """`find` of 100,000 names in one folder."""
    store = run.store
    with run.timed():
        found = store.fs.find(store.path("flat"))
    check(found == list(map(store.path, datasets.flat_names(run.data))), "names")


def _case(job: Job, make: Maker, *targets: list[Target], **more: object) -> Case:
    every = [*faster(0.9, "vm", "laptop"), *(target for some in targets for target in some)]
    more.setdefault(
        "scales", dict.fromkeys(["vm", "laptop"], SLOW_LINK_SCALES.get(job.__name__, 1))
    )
    contenders = ["ours", "gcsfs", "limit"] if more.get("rehearse", True) else ["ours", "gcsfs"]
    if job.__name__ in WITH_OBSTORE:
        contenders.append("obstore")
    return Case(f"many/{job.__name__}", make, job, every, contenders=contenders, **more)


_parquet = partial(_case, libraries=["pandas", "pyarrow.dataset", "pyarrow.parquet"])
_xarray = partial(_case, libraries=["xarray", "dask.array", "h5netcdf", "h5py", "zarr"])
_zarr = partial(_case, libraries=["zarr"])
_self_checked = partial(_case, rehearse=False)
CASES = [
    _parquet(hive_pandas, datasets.hive_table, faster(4)),
    _parquet(hive_arrow, datasets.hive_table, faster(5)),
    _parquet(hive_footers, datasets.hive_table, faster(5)),
    _case(csv_loop, datasets.daily_csvs, faster(8), libraries=["pandas"]),
    _case(rerun, datasets.daily_csvs, faster(10)),
    _xarray(mfdataset, datasets.daily_netcdfs, faster(14)),
    _xarray(reference_zarr, datasets.daily_netcdfs, faster(1)),
    _zarr(zarr_read, datasets.small_chunks, faster(3)),
    _zarr(zarr_read_wide, datasets.small_chunks, faster(0.9)),
    _zarr(zarr_sparse, everyday_data.sparse_zarr, faster(0.95)),
    _zarr(zarr_write, nothing, faster(0.95)),
    _self_checked(awaited_reads, datasets.records, faster(0.9)),
    _case(images_ordered, datasets.images, faster(10), at_most(21, "MB")),
    _case(images_shuffled, datasets.images, faster(7)),
    _case(images_threads, datasets.images),
    _case(shards, datasets.tar_shards, faster(18)),
    _case(shard_headers, datasets.tar_shards),
    _case(walk, datasets.folder_tree, faster(15)),
    _case(listed_info, datasets.folder_tree, faster(0.95)),
    _case(glob_read, datasets.folder_tree),
    _self_checked(find_flat, datasets.flat_folder, faster(2.5, "vm"), scales={"laptop": 0.2}),
]
