"""The objects that several cases read, each written by its format's own library."""

import io
import json
import tarfile
import zipfile
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import default_rng

from harness import MiB
from harness.data import Dataset

if TYPE_CHECKING:
    import pandas as pd

OBJECT = "object.bin"
LARGE_NAMES = [f"large/{letter}" for letter in "wxyz"]
#: Stands in the reference index for the URL of the store that reads it.
ROOT_MARK = "ROOT_URL/"
NETCDF_VARIABLES = [f"v{index}" for index in range(6)]
NETCDF_STEPS, NETCDF_GRID = 8, (120, 240)
ZARR_CHUNK = (32, 32)


def random_object(size: int, data: Dataset) -> None:
    data.add(OBJECT, default_rng(0).bytes(data.scaled(size, at_least=4 * MiB)))


def large_files(data: Dataset) -> None:
    """Four of 64 MiB."""
    for seed, name in enumerate(LARGE_NAMES):
        data.add(name, default_rng(seed).bytes(data.scaled(64 * MiB, at_least=2 * MiB)))


def big_csv(data: Dataset) -> None:
    """100 MB in 8 columns."""
    text = _random_table(3, data.scaled(65_000, at_least=500), 8).to_csv(index=False)
    header, _, rows = text.encode().partition(b"\n")
    data.add("big.csv", header + b"\n" + rows * 10)


def sorted_parquet(data: Dataset) -> None:
    """144 MB sorted by `t`, in 12 row groups of 12 column chunks of 1 MB."""
    rows = 125_000
    table = _random_table(2, rows * data.scaled(12, at_least=2), 11)
    table["t"] = np.arange(len(table))
    layout = {"row_group_size": rows, "use_dictionary": False, "compression": None}
    table.to_parquet(data.file("sorted.parquet"), **layout)


def scene_side(data: Dataset) -> int:
    return 512 * max(2, round(16 * data.scale**0.5))


def cloud_optimized_geotiff(data: Dataset) -> None:
    """115 MB: 8,192 pixels square, in deflated tiles of 512, with overviews."""
    import rasterio

    side = scene_side(data)
    grid = {"crs": "EPSG:32633", "transform": rasterio.Affine.scale(10, -10)}
    band = {"width": side, "height": side, "count": 1, "dtype": "uint16"}
    layout = {"driver": "COG", "compress": "deflate", "level": 1, "overview_resampling": "nearest"}
    with rasterio.open(data.file("scene.tif"), "w", **grid, **band, **layout) as scene:
        scene.write(default_rng(8).integers(0, 256, (side, side), "u2"), 1)


def hdf5_granule(data: Dataset) -> None:
    """100 MB: 6 beams of 10 groups of 8 gzipped datasets in small chunks."""
    import h5py

    rng, layout = default_rng(5), {"chunks": (500,), "compression": "gzip", "compression_opts": 1}
    with h5py.File(data.file("granule.h5"), "w") as file:
        for beam, segment, index in product(range(6), range(data.scaled(10)), range(8)):
            name, values = f"beam{beam}/seg{segment}/d{index}", rng.random(58_000, "f4")
            file.create_dataset(name, data=values, **layout).attrs["units"] = "m"


def station_archive(data: Dataset) -> None:
    """A zip of 100 MB: 10 variables for each of 100 stations."""
    contents = _random_contents(11, 10 * data.scaled(100, at_least=2), 20_000, 180_000)
    with zipfile.ZipFile(data.file("a.zip"), "w") as archive:
        for index, content in enumerate(contents):
            station, variable = divmod(index, 10)
            archive.writestr(zipfile.ZipInfo(f"s{station:03}/v{variable}.bin"), content)


def hive_table(data: Dataset) -> None:
    """131 MB: 5 files of 20 columns for each month of 4 years."""
    partitions = product(range(2020, 2024), range(1, data.scaled(12) + 1), range(5))
    for seed, (year, month, part) in enumerate(partitions):
        file = data.file(f"hive/year={year}/month={month}/part-{part}.parquet")
        _random_table(seed, 3300, 20).to_parquet(file, use_dictionary=False)


def daily_csvs(data: Dataset) -> None:
    """200 of 58 kB."""
    for day in range(data.scaled(200, at_least=4)):
        _random_table(day, 600, 5).to_csv(data.file(f"daily/{day:03}.csv"), index=False)


def daily_netcdfs(data: Dataset) -> None:
    """30 of 4 MB, with a compressed chunk for each variable and step, and a reference index."""
    import xarray as xr

    rng, dimensions = default_rng(4), ("time", "lat", "lon")
    layout = {"zlib": True, "complevel": 1, "chunksizes": (1, *NETCDF_GRID)}
    for day in range(data.scaled(30, at_least=2)):
        axes = {
            "time": day * NETCDF_STEPS + np.arange(NETCDF_STEPS),
            "lat": np.arange(NETCDF_GRID[0], dtype=float),
            "lon": np.arange(NETCDF_GRID[1], dtype=float),
        }
        shape = NETCDF_STEPS, *NETCDF_GRID
        variables = {name: (dimensions, rng.random(shape, "f4")) for name in NETCDF_VARIABLES}
        xr.Dataset(variables, axes).to_netcdf(
            data.file(f"nc/{day:02}.nc"),
            engine="h5netcdf",
            encoding={name: dict(layout) for name in variables},
        )
    data.add("refs.json", json.dumps({"version": 1, "refs": _references(data)}).encode())


def _references(data: Dataset) -> dict[str, object]:
    """The NetCDF files as one Zarr group, in kerchunk's format."""
    import h5py

    names = data.names("nc")
    array = {
        "zarr_format": 2,
        "shape": [len(names) * NETCDF_STEPS, *NETCDF_GRID],
        "chunks": [1, *NETCDF_GRID],
        "dtype": "<f4",
        "order": "C",
        "fill_value": "NaN",
        "compressor": None,
        "filters": [{"id": "zlib", "level": 1}],
    }
    references: dict[str, object] = {".zgroup": json.dumps({"zarr_format": 2})}
    for variable in NETCDF_VARIABLES:
        references[f"{variable}/.zarray"] = json.dumps(array)
        references[f"{variable}/.zattrs"] = '{"_ARRAY_DIMENSIONS": ["time", "lat", "lon"]}'
    for day, name in enumerate(names):
        with h5py.File(data.file(name)) as file:
            for variable, step in product(NETCDF_VARIABLES, range(NETCDF_STEPS)):
                chunk = file[variable].id.get_chunk_info_by_coord((step, 0, 0))
                key = f"{variable}/{day * NETCDF_STEPS + step}.0.0"
                references[key] = [ROOT_MARK + name, chunk.byte_offset, chunk.size]
    return references


def zarr_values(data: Dataset) -> np.ndarray:
    return default_rng(6).random((data.scaled(40) * ZARR_CHUNK[0], 50 * ZARR_CHUNK[1]), "f4")


def small_chunks(data: Dataset) -> None:
    """A Zarr array in 2,000 chunks of 4 kB."""
    import zarr

    zarr.create_array(data.file("small.zarr"), data=zarr_values(data), chunks=ZARR_CHUNK)


def images(data: Dataset) -> None:
    """400 of 20 to 110 kB in 4 folders."""
    contents = _random_contents(15, data.scaled(400, at_least=8), 20_000, 110_000)
    for index, content in enumerate(contents):
        data.add(f"images/class{index % 4}/{index:04}.jpg", content)


def records(data: Dataset) -> None:
    """200 of 20 kB."""
    for index, content in enumerate(_random_contents(16, data.scaled(200), 20_000, 20_001)):
        data.add(f"records/{index:04}.bin", content)


def tar_shards(data: Dataset) -> None:
    """20 of 5 MB."""
    for shard in range(data.scaled(20, at_least=2)):
        with tarfile.open(data.file(f"shards/train-{shard:05}.tar"), "w") as archive:
            for index, content in enumerate(_random_contents(shard, 50, 60_000, 140_000)):
                entry = tarfile.TarInfo(f"{index:05}.jpg")
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))


def folder_tree(data: Dataset) -> None:
    """1,200 tiny objects, ten to a leaf, in 149 folders."""
    for a, b, c, index in product(range(4), range(data.scaled(6)), range(5), range(10)):
        suffix = "dat" if index else "json"
        data.add(f"tree/a{a}/b{b}/c{c}/f{index}.{suffix}", bytes(100 + index))


def flat_names(data: Dataset) -> list[str]:
    return [f"flat/sample-{index:07}.jpg" for index in range(data.scaled(100_000))]


def flat_folder(data: Dataset) -> None:
    data.add_names(flat_names(data))


def _random_table(seed: int, rows: int, columns: int) -> "pd.DataFrame":
    import pandas as pd

    values = default_rng(seed).random((rows, columns))
    return pd.DataFrame(values, columns=[f"c{index}" for index in range(columns)])


def _random_contents(seed: int, count: int, shortest: int, too_long: int) -> Iterator[bytes]:
    rng = default_rng(seed)
    return map(rng.bytes, rng.integers(shortest, too_long, count).tolist())
