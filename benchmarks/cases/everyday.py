"""Whole jobs from many fields, each done with its library's ordinary call.

Many have little that a cache can predict, so their mean is what a new user can expect.
"""

import io
import json
import multiprocessing
import struct
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import zip_longest
from pathlib import Path
from zlib import crc32

import numpy as np
from numpy.random import default_rng

from cases import everyday_data as makers
from cases.access import duckdb_on, installed_environment
from harness.case import Case, Job, Run, Target, at_most, faster
from harness.contenders import Store
from harness.data import Maker


def _shuffled(items: list[str]) -> list[str]:
    return default_rng(0).permutation(sorted(items)).tolist()


def _load_image(store: Store, path: str) -> int:
    from PIL import Image

    with store.fs.open(path) as file:
        return crc32(Image.open(io.BytesIO(file.read())).convert("RGB").tobytes())


def _local_sizes(folder: Path) -> list[tuple[str, int]]:
    return sorted((each.name, each.stat().st_size) for each in folder.rglob("*") if each.is_file())


def delta_log(run: Run) -> object:
    """A Delta table: its checkpoint, later commits, and three columns of the 56 files named."""
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    fs, root = run.store.fs, run.store.path("delta")
    with run.timed():
        last = json.loads(fs.cat(f"{root}/_delta_log/_last_checkpoint"))["version"]
        with fs.open(f"{root}/_delta_log/{last:020}.checkpoint.parquet") as file:
            actions = pq.read_table(file).to_pylist()
        for commit in sorted(fs.glob(f"{root}/_delta_log/{last // 10:019}*.json")):
            actions += map(json.loads, fs.cat(commit).splitlines())
        paths = sorted({f"{root}/{action['add']['path']}" for action in actions})
        table = ds.dataset(paths, filesystem=fs).to_table(["country", "quantity", "cents"])
    return len(table), int(table["cents"].to_numpy().sum())


def polars_scan(run: Run) -> object:
    """Polars over a pyarrow dataset: a filter and a group-by on 3 of 12 columns."""
    import polars as pl
    import pyarrow.dataset as ds

    with run.timed():
        orders = ds.dataset(run.store.path("dw/orders"), filesystem=run.store.fs)
        returned = pl.scan_pyarrow_dataset(orders).filter(pl.col("status") == "returned")
        return sorted(returned.group_by("country").agg(pl.sum("cents")).collect().rows())


def duckdb_join(run: Run) -> object:
    """DuckDB: a star join of 12 files of orders with two dimension tables."""
    with run.timed(), duckdb_on(run.store, "dw/orders/*.parquet", threads=2) as (db, orders):
        customers, products = (orders.replace("orders/*", n) for n in ("customers", "products"))
        return db.sql(
            f"SELECT segment, category, sum(cents * quantity) AS revenue FROM {orders} "
            f"JOIN {customers} USING (customer_id) JOIN {products} USING (product_id) "
            "WHERE channel = 'ios' GROUP BY ALL ORDER BY revenue DESC LIMIT 5"
        ).fetchall()


def manifest_images(run: Run) -> object:
    """Pillow: 80 images with hashed names, in the order of a manifest."""
    store = run.store
    with run.timed():
        names = store.read("manifest.txt").decode().splitlines()
        return [_load_image(store, store.path(name)) for name in names]


def image_folder(run: Run) -> object:
    """As torchvision's `ImageFolder`: list 50 classes, then load 160 shuffled images."""
    store, fs = run.store, run.store.fs
    with run.timed():
        classes = sorted(fs.ls(store.path("train"), detail=False))
        paths = _shuffled([path for each in classes for path in fs.ls(each, detail=False)])
        return [_load_image(store, path) for path in paths[: run.data.scaled(160)]]


def _load_images(store: Store, paths: list[str]) -> int:
    return sum(_load_image(store, path) for path in paths)


def loader_images(run: Run) -> object:
    """As a `DataLoader`: the parent lists 1,500 images, and four forked workers load 400."""
    store, fork = run.store, multiprocessing.get_context("fork")
    with run.timed(), ProcessPoolExecutor(4, fork) as pool:
        paths = _shuffled(store.fs.glob(store.path("train/*/*.JPEG")))[: run.data.scaled(400)]
        # gcsfs demands that each worker make its own filesystem.
        load = partial(_load_images, store.with_our_options())
        return list(pool.map(load, [paths[worker::4] for worker in range(4)]))


def big_epoch(run: Run) -> object:
    """The first 150 clips of a shuffled epoch over 800 MB, which exceed the cache."""
    store = run.store
    with run.timed():
        names = _shuffled(store.names(store.fs.ls(store.path("clips"), detail=False)))
        return [crc32(store.read(name)) for name in names[: run.data.scaled(150)]]


def tfrecord_mix(run: Run) -> object:
    """As tf.data's `interleave`: a record in turn from four of 16 shuffled shards."""
    fs = run.store.fs

    def records(path: str) -> Iterator[bytes]:
        with io.BufferedReader(fs.open(path), 256 << 10) as file:
            while header := file.read(12):
                yield file.read(struct.unpack_from("<Q", header)[0] + 4)

    with run.timed():
        paths = _shuffled(fs.glob(run.store.path("tfds/*.tfrecord-*")))
        groups = (zip_longest(*map(records, paths[at : at + 4])) for at in range(0, 16, 4))
        return sum(crc32(record) for group in groups for turn in group for record in turn)


def token_rows(run: Run) -> object:
    """As a memory-mapped token set: six files' sizes, then 128 random rows of 8 KiB."""
    fs, rng = run.store.fs, default_rng(0)
    paths = list(map(run.store.path, makers.TOKEN_FILES))
    with run.timed():
        rows = min(map(fs.size, paths)) // 8192
        places = [(paths[rng.integers(6)], 8192 * int(rng.integers(rows))) for _ in range(128)]
        return [crc32(fs.cat_file(path, at, at + 8192)) for path, at in places]


def get_model(run: Run) -> object:
    """`get` of a model's folder, 146 MB in 13 files, as a server does when it starts."""
    with run.timed():
        run.store.fs.get(run.store.path("model"), str(run.folder / "model"), recursive=True)
    return _local_sizes(run.folder)


def mds_shards(run: Run) -> object:
    """As MosaicML streaming: an index, then `get_file` of 32 shards in a shuffled order."""
    store = run.store
    with run.timed():
        for name in _shuffled(json.loads(store.fs.cat_file(store.path("mds/index.json")))):
            store.fs.get_file(store.path(f"mds/{name}"), str(run.folder / name))
    return _local_sizes(run.folder)


def slide_patches(run: Run) -> object:
    """tifffile and Zarr: a slide's thumbnail, then 20 random patches at full size."""
    import tifffile
    import zarr

    with run.timed(), run.store.open(makers.SLIDE) as file, tifffile.TiffFile(file) as tiff:
        levels = zarr.open(tiff.aszarr(), mode="r")
        corners = default_rng(0).integers(0, levels["0"].shape[0] - 512, (20, 2))
        patches = [levels["2"][:], *(levels["0"][y : y + 512, x : x + 512] for y, x in corners)]
    return [crc32(patch.tobytes()) for patch in patches]


def zarr_series(run: Run) -> object:
    """xarray without Dask: the time series of one point, across 360 chunks."""
    import xarray as xr

    url, options = run.store.url("era5.zarr"), run.store.storage_options
    with run.timed():
        dataset = xr.open_zarr(url, chunks=None, storage_options=options)
        return dataset["2m_temperature"].sel(y=47, x=8).to_numpy().tobytes()


def zarr_dask(run: Run) -> object:
    """xarray on four Dask threads: one month's highest wind speed, from two variables."""
    import xarray as xr

    url, options = run.store.url("era5.zarr"), run.store.storage_options
    with run.timed():
        dataset = xr.open_zarr(url, storage_options=options)
        month = dataset.isel(time=slice(run.data.scaled(124), run.data.scaled(236)))
        speed = np.hypot(*(month[name] for name in makers.WIND))
        return speed.max("time").compute(num_workers=4).to_numpy().tobytes()


def expected(run: Run) -> object:
    """As Snakemake: `exists`, then `info`, for two outputs in each of 40 folders."""
    fs, samples = run.store.fs, makers.samples(run.data)[: run.data.scaled(40)]
    names = [f"results/{each}/{each}.{suffix}" for each in samples for suffix in ("bam", "vcf.gz")]
    with run.timed():
        return [fs.exists(path) and fs.info(path)["size"] for path in map(run.store.path, names)]


def upath_runs(run: Run) -> object:
    """UPath: `iterdir` through 24 runs, two JSON files of each, then `rglob` for checkpoints."""
    from upath import UPath

    with run.timed():
        root = UPath(run.store.url("experiments"), **run.store.options)
        rows = [
            ((folder / "metrics.json").read_text(), (folder / "config.json").read_text())
            for experiment in root.iterdir()
            for folder in experiment.iterdir()
            if folder.is_dir() and (folder / "metrics.json").exists()
        ]
        return sorted(rows), sum(path.stat().st_size for path in root.rglob("*.pt"))


def put_folder(run: Run) -> object:
    """`put` of a local folder of 400 small files."""
    fs, target = run.store.fs, f"{run.store.output}/site"
    with run.timed():
        fs.put(str(run.data.folder / "site"), target, recursive=True)
        return fs.du(target)


def startup(run: Run) -> object:
    """A short script, three times: a new interpreter, its imports, one small read, its exit."""
    store = run.store
    program = (
        "import fsspec, json\n"
        f"with fsspec.open({store.url('settings.json')!r}, 'r', **{store.options!r}) as file:\n"
        "    print(json.load(file)['model'])"
    )
    command, environment = [sys.executable, "-P", "-c", program], installed_environment(run.folder)
    subprocess.check_output(command, env=environment)
    with run.timed():
        return [subprocess.check_output(command, env=environment) for _ in range(3)]


def _case(job: Job, make: Maker, least: float = 0.95, *more: list[Target], **options) -> Case:
    targets = [*faster(least), *faster(0.9, "vm", "laptop"), *(t for some in more for t in some)]
    return Case(
        f"everyday/{job.__name__}", make, job, targets, contenders=["ours", "gcsfs"], **options
    )


_SLOW_LINKS = {"vm": 0.5, "laptop": 0.25}
_bulky = partial(_case, scales={"laptop": 0.25})
_long = partial(_case, scales=_SLOW_LINKS)
_parquet = partial(_bulky, libraries=["pyarrow.dataset", "pyarrow.parquet"])
_images = partial(_long, libraries=["PIL.Image"])
_xarray = partial(_bulky, libraries=["xarray", "dask.array", "zarr"])
CASES = [
    _parquet(delta_log, makers.delta_table, 3.5),
    _parquet(polars_scan, makers.warehouse, 0.95, at_most(14, "MB")),
    _bulky(duckdb_join, makers.warehouse, 0.95, at_most(40, "MB"), libraries=["duckdb"]),
    _images(manifest_images, makers.hashed_images),
    _images(image_folder, makers.class_folders, 1.15),
    _images(loader_images, makers.class_folders),
    _long(big_epoch, makers.voice_clips),
    _bulky(tfrecord_mix, makers.tfrecords, 2),
    _case(token_rows, makers.token_files, 0.95, at_most(20, "MB")),
    _bulky(get_model, makers.model_folder),
    _bulky(mds_shards, makers.mds_shards, 1.5),
    _bulky(slide_patches, makers.slide, libraries=["tifffile", "zarr"]),
    _xarray(zarr_series, makers.reanalysis),
    _xarray(zarr_dask, makers.reanalysis, 1.6),
    _long(expected, makers.pipeline_results, 3),
    _long(upath_runs, makers.experiments, 3, libraries=["upath"]),
    _case(put_folder, makers.web_site),
    _case(startup, makers.settings_file),
]
