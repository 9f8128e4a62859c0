"""Libraries for arrays and rasters that are handed the filesystem, or that make one themselves."""

import fsspec
import h5py
import numpy as np
import pytest
import rasterio
import xarray as xr
import zarr
from fsspec.implementations.reference import ReferenceFileSystem
from kerchunk.hdf import SingleHdf5ToZarr
from rasterio.windows import Window


@pytest.fixture
def options(fs):
    return dict(fs.storage_options)


@pytest.fixture
def weather():
    values = np.random.default_rng(0).random((6, 40, 50))
    return xr.Dataset({"t": (("time", "y", "x"), values)}, coords={"time": np.arange(6)})


def netcdf(dataset):
    encoding = {"t": {"chunksizes": (1, 20, 50)}}
    return bytes(dataset.to_netcdf(engine="h5netcdf", encoding=encoding))


def test_open_mfdataset(server, fs, options, weather):
    for day in range(3):
        server.put(f"bucket/days/{day}.nc", netcdf(weather.isel(time=slice(2 * day, 2 * day + 2))))
    files = [fs.open(path) for path in fs.glob("bucket/days/*.nc")]
    with xr.open_mfdataset(files, engine="h5netcdf") as found:
        assert found.load().equals(weather)
    urls = [f"gcsblock://bucket/days/{day}.nc" for day in range(3)]
    with xr.open_mfdataset(urls, engine="h5netcdf", storage_options=options) as found:
        assert found.load().equals(weather)


def test_hdf5_and_netcdf_write_straight_to_a_bucket(fs, weather):
    with fs.open("bucket/t.h5", "w+b") as raw, h5py.File(raw, "w") as file:
        file.create_dataset("t", data=weather["t"].values, chunks=(1, 20, 50))
    with fs.open("bucket/t.h5") as raw, h5py.File(raw) as file:
        assert np.array_equal(file["t"][:], weather["t"])
    with fs.open("bucket/t.nc", "w+b") as raw:
        weather.to_netcdf(raw, engine="h5netcdf")
    with fs.open("bucket/t.nc") as raw, xr.open_dataset(raw, engine="h5netcdf") as found:
        assert found.equals(weather)


def test_rasterio_reads_a_window_without_the_rest(server, make_fs):
    pixels = np.random.default_rng(0).integers(0, 255, (1, 2048, 2048), dtype="u1")
    layout = {"width": 2048, "height": 2048, "count": 1, "dtype": "uint8", "tiled": True}
    with rasterio.MemoryFile() as image:
        with image.open(driver="GTiff", transform=rasterio.Affine.scale(2), **layout) as writer:
            writer.write(pixels)
        server.put("bucket/scene.tif", image.read())
    with rasterio.open("bucket/scene.tif", opener=make_fs(read_ahead=False)) as scene:
        window = scene.read(1, window=Window(300, 600, 100, 100))
    assert np.array_equal(window, pixels[0, 600:700, 300:400])
    assert server.bytes_sent < pixels.nbytes / 2


@pytest.fixture
def references(server, options, weather):
    server.put("bucket/t.nc", netcdf(weather))
    with fsspec.open(url := "gcsblock://bucket/t.nc", **options) as file:
        return SingleHdf5ToZarr(file, url, inline_threshold=0).translate()


def test_kerchunk(references, options, weather):
    remote = {"remote_protocol": "gcsblock", "remote_options": options}
    with xr.open_dataset(references, engine="kerchunk", storage_options=remote) as found:
        assert found.load().equals(weather)


def test_a_reference_filesystem_over_ours(references, fs, weather):
    found = ReferenceFileSystem(references, fs=fs).cat(["t/0.0.0", "t/5.1.0"])
    values = weather["t"].values
    assert found == {"t/0.0.0": values[0, :20].tobytes(), "t/5.1.0": values[5, 20:].tobytes()}


def test_zarr_over_a_reference_filesystem(references, make_fs, weather):
    virtual = ReferenceFileSystem(references, fs=make_fs(asynchronous=True), asynchronous=True)
    store = zarr.storage.FsspecStore(virtual, read_only=True, path="")
    assert np.array_equal(zarr.open_group(store, mode="r", zarr_format=2)["t"][:], weather["t"])


def test_zarr_takes_the_filesystem_as_a_store(server, make_fs, weather):
    store = zarr.storage.FsspecStore(make_fs(asynchronous=True), path="bucket/t.zarr")
    values = weather["t"].values
    zarr.create_array(store, name="old", data=values, chunks=(2, 20, 50))
    group = zarr.open_group(store, mode="w")
    group.create_array("t", data=values, chunks=(1, 20, 25), shards=(3, 40, 50))
    assert list(group) == ["t"]
    assert np.array_equal(zarr.open_group(store, mode="r")["t"][1:5, 7], values[1:5, 7])
    assert not [name for name in server.names("bucket") if "old" in name]
