"""Jobs on arrays: NetCDF, Zarr and a checkpoint."""

import json
import math
from typing import NamedTuple

import numpy as np

from cases.access import in_threads, read_at
from harness.case import Dataset, Run, Trial, check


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


def netcdf(data: Dataset) -> Trial:
    """xarray + h5netcdf: open 75 MB with 24 variables; one time series across 24 chunks."""
    import h5netcdf
    import xarray as xr

    shape = data.pick(NETCDF_SHAPES)
    steps, point = data.scaled(shape.steps, at_least=2), shape.side // 3
    names = [f"field{index:02}" for index in range(shape.variables)]
    wanted, expected = names[len(names) // 3], []
    rng = np.random.default_rng(0)
    with h5netcdf.File(data.folder / "model.nc", "w") as file:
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
                field = rng.random((shape.side, shape.side), dtype="f4")
                file.variables[name][step] = field
                if name == wanted:
                    expected.append(field[point, point])
            file.flush()

    def trial(run: Run) -> None:
        with (
            run.timed(),
            run.store.open("model.nc") as file,
            xr.open_dataset(file, engine="h5netcdf") as dataset,
        ):
            series = dataset[wanted].isel(y=point, x=point).to_numpy()
        check(np.array_equal(series, expected), "values")

    return trial


def zarr_windows(data: Dataset) -> Trial:
    """Zarr 3, sharded: 10 overlapping windows."""
    import zarr

    shape = data.pick(ZARR_SHAPES)
    # The windows drift down the array, so a larger scale is a longer walk over a taller array.
    count, side, width = data.scaled(10, at_least=2), shape.window_side, 4096
    corners = [
        (300 + index * side // 8, 600 + data.rng.randrange(side * 3 // 4)) for index in range(count)
    ]
    windows = [np.s_[y : y + side, x : x + side] for y, x in corners]
    height = math.ceil((corners[-1][0] + side) / shape.shard_side) * shape.shard_side
    values = np.random.default_rng(0).random((height, width), dtype="f4")
    zarr.create_array(
        data.folder / "image.zarr",
        data=values,
        shards=(shape.shard_side,) * 2,
        chunks=(shape.chunk_side,) * 2,
        compressors=shape.compressors,
    )

    def trial(run: Run) -> None:
        url, options = run.store.url("image.zarr"), run.store.options or None
        with run.timed():
            array = zarr.open(url, mode="r", storage_options=options)
            got = [array[window] for window in windows]
        check(np.array_equal(got, [values[window] for window in windows]), "values")

    return trial


def tensor_quarters(data: Dataset) -> Trial:
    """safetensors layout, 101 MB: 4 threads each read a quarter of every tensor."""
    from safetensors.numpy import save_file

    ranks = 4
    layers, layer_shapes = data.pick(CHECKPOINT_SHAPES)
    rng = np.random.default_rng(0)
    tensors = {
        f"layers.{layer:04}.weight{index}": rng.random(dimensions, dtype="f4")
        for layer in range(data.scaled(layers))
        for index, dimensions in enumerate(layer_shapes)
    }
    save_file(tensors, data.folder / "model.safetensors")

    def trial(run: Run) -> None:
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
            loaded = in_threads(ranks, load_quarter, range(ranks))
        for name, tensor in tensors.items():
            check(b"".join(quarters[name] for quarters in loaded) == tensor.tobytes())

    return trial
