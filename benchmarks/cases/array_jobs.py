"""Jobs on arrays: NetCDF, Zarr and a checkpoint."""

import json
import math
import random
from typing import NamedTuple

import numpy as np

from cases.access import in_threads, read_at, zarr_location
from harness.case import Run
from harness.data import Dataset


class NetcdfShape(NamedTuple):
    variables: int
    steps: int
    side: int
    chunk_side: int
    compression: str | None


class ZarrShape(NamedTuple):
    shard_side: int
    chunk_side: int
    window_side: int
    compressors: str | None


NETCDF_SHAPES = [
    NetcdfShape(variables=24, steps=24, side=180, chunk_side=180, compression=None),
    NetcdfShape(variables=10, steps=40, side=256, chunk_side=128, compression="gzip"),
    NetcdfShape(variables=40, steps=60, side=64, chunk_side=64, compression=None),
]
ZARR_SHAPES = [
    ZarrShape(shard_side=1024, chunk_side=256, window_side=512, compressors="auto"),
    ZarrShape(shard_side=2048, chunk_side=128, window_side=300, compressors=None),
    ZarrShape(shard_side=1024, chunk_side=512, window_side=700, compressors="auto"),
]
# The number of layers, and the dimensions of each float32 tensor in a layer.
CHECKPOINT_SHAPES = [
    (48, [(1024, 512)]),
    (10, [(768,), (2304, 384), (768, 384), (3072, 384), (768, 1536)]),
    (120, [(256, 256), (512, 128)]),
]


def netcdf_file(data: Dataset) -> None:
    import h5netcdf

    shape = data.pick(NETCDF_SHAPES)
    steps, rng = data.scaled(shape.steps, at_least=2), np.random.default_rng(0)
    names = [f"field{index:02}" for index in range(shape.variables)]
    with h5netcdf.File(data.file("model.nc"), "w") as file:
        file.dimensions = {"time": steps, "y": shape.side, "x": shape.side}
        chunks = (1, shape.chunk_side, shape.chunk_side)
        for name in names:
            variable = file.create_variable(
                name, ("time", "y", "x"), "f4", chunks=chunks, compression=shape.compression
            )
            variable.attrs["units"] = "K"
        # Step by step, as a model writes: a variable's chunks lie a whole step apart.
        for step in range(steps):
            for name in names:
                file.variables[name][step] = rng.random((shape.side, shape.side), dtype="f4")
            file.flush()


def netcdf(run: Run) -> object:
    """xarray + h5netcdf: open 75 MB with 24 variables; one time series across 24 chunks."""
    import xarray as xr

    shape = run.data.pick(NETCDF_SHAPES)
    wanted, point = f"field{shape.variables // 3:02}", shape.side // 3
    with (
        run.timed(),
        run.store.open("model.nc") as file,
        xr.open_dataset(file, engine="h5netcdf") as dataset,
    ):
        return dataset[wanted].isel(y=point, x=point).to_numpy().tobytes()


def sharded_zarr(data: Dataset) -> None:
    import zarr

    shape = data.pick(ZARR_SHAPES)
    last_rows, _ = _windows(data)[-1]
    height = math.ceil(last_rows.stop / shape.shard_side) * shape.shard_side
    zarr.create_array(
        data.file("image.zarr"),
        data=np.random.default_rng(0).random((height, 4096), dtype="f4"),
        shards=(shape.shard_side,) * 2,
        chunks=(shape.chunk_side,) * 2,
        compressors=shape.compressors,
    )


def zarr_windows(run: Run) -> object:
    """Zarr 3, sharded: 10 overlapping windows."""
    import zarr

    location, windows = zarr_location(run.store, run.store.path("image.zarr")), _windows(run.data)
    with run.timed():
        array = zarr.open(mode="r", **location)
        got = [array[window] for window in windows]
    return [values.tobytes() for values in got]


def _windows(data: Dataset) -> list[tuple[slice, slice]]:
    """They drift down the array, so a larger scale is a longer walk over a taller array."""
    side, rng = data.pick(ZARR_SHAPES).window_side, random.Random(0)
    corners = [
        (300 + index * side // 8, 600 + rng.randrange(side * 3 // 4))
        for index in range(data.scaled(10, at_least=2))
    ]
    return [np.s_[y : y + side, x : x + side] for y, x in corners]


def safetensors_file(data: Dataset) -> None:
    from safetensors.numpy import save_file

    layers, layer_shapes = data.pick(CHECKPOINT_SHAPES)
    rng = np.random.default_rng(0)
    tensors = {
        f"layers.{layer:04}.weight{index}": rng.random(dimensions, dtype="f4")
        for layer in range(data.scaled(layers))
        for index, dimensions in enumerate(layer_shapes)
    }
    save_file(tensors, data.file("model.safetensors"))


def tensor_quarters(run: Run) -> object:
    """safetensors layout, 101 MB: 4 threads each read a quarter of every tensor."""
    ranks = 4

    # The library itself reads only local files, so loaders parse its header as here.
    def load_quarter(rank: int) -> dict[str, bytes]:
        with run.store.open("model.safetensors") as file:
            header_size = int.from_bytes(file.read(8), "little")
            quarters = {}
            for name, entry in json.loads(file.read(header_size)).items():
                start, end = entry["data_offsets"]
                size = (end - start) // ranks
                quarters[name] = read_at(file, 8 + header_size + start + rank * size, size)
            return quarters

    with run.timed():
        return in_threads(ranks, load_quarter, range(ranks))
