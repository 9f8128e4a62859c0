"""Real libraries read and write with only a URL and storage options, or `filesystem=`."""

import asyncio
import gzip
import io
import time
import warnings
import zipfile

import duckdb
import fsspec
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from helpers import operations
from upath import UPath

from gcsblockfs import GCSBlockFileSystem
from gcsblockfs._fs.read_file import ReadFile


@pytest.fixture
def options(fs):
    return dict(fs.storage_options)


@pytest.fixture
def frame():
    rows = np.arange(3000)
    return pd.DataFrame({"part": rows % 3, "id": rows, "x": rows / 8, "name": rows.astype(str)})


@pytest.fixture
def dataset():
    values = np.random.default_rng(0).random((6, 40, 50))
    return xr.Dataset({"t": (("time", "y", "x"), values)}, coords={"time": np.arange(6)})


@pytest.mark.parametrize(("name", "decode"), [("t.csv", bytes), ("t.csv.gz", gzip.decompress)])
def test_pandas_csv(server, options, frame, name, decode):
    url = f"gcsblock://bucket/{name}"
    frame.to_csv(url, index=False, storage_options=options)
    assert decode(server.get(f"bucket/{name}")).decode() == frame.to_csv(index=False)
    assert pd.read_csv(url, dtype={"name": str}, storage_options=options).equals(frame)


def test_pandas_partitioned_parquet(server, options, frame):
    url = "gcsblock://bucket/table"
    frame.to_parquet(url, partition_cols=["part"], storage_options=options)
    assert [name.split("/")[1] for name in server.names("bucket")] == [
        f"part={part}" for part in range(3)
    ]
    found = pd.read_parquet(url, filters=[("part", "==", 1)], storage_options=options)
    assert sorted(found["id"]) == list(range(1, 3000, 3))


@pytest.mark.options(metadata_ttl=5)
def test_reading_parquet_again_makes_no_request(server, options, frame):
    server.put("bucket/t.parquet", frame.to_parquet())
    assert pd.read_parquet("gcsblock://bucket/t.parquet", storage_options=options).equals(frame)
    assert operations(server) == ["stat", "read"]
    assert pd.read_parquet("gcsblock://bucket/t.parquet", storage_options=options).equals(frame)
    assert server.request_count == 2


def test_pyarrow_dataset_beside_directory_markers(server, fs, frame):
    table = pa.Table.from_pandas(frame)
    pyarrow.dataset.write_dataset(
        table, "bucket/d", filesystem=fs, format="parquet", partitioning=["part"]
    )
    server.put("bucket/d/", b"")
    server.put("bucket/d/1/", b"")
    fs.invalidate_cache()
    found = pyarrow.dataset.dataset("bucket/d", filesystem=fs, partitioning=["part"]).to_table()
    assert found.sort_by("id").select(["id", "x"]).equals(table.select(["id", "x"]))


def test_pyarrow_takes_the_url_with_an_fsspec_prefix(server, frame, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
    GCSBlockFileSystem.clear_instance_cache()
    server.put("bucket/t.parquet", frame.to_parquet())
    assert pq.read_table("fsspec+gcsblock://bucket/t.parquet").to_pandas().equals(frame)
    GCSBlockFileSystem.clear_instance_cache()


def test_polars(fs, options, frame):
    table = pl.from_pandas(frame)
    with fs.open("bucket/p/t.parquet", "wb") as file:
        table.write_parquet(file)
    with fs.open("bucket/t.csv", "wb") as file:
        table.write_csv(file)
    with fs.open("bucket/p/t.parquet") as file:
        assert pl.read_parquet(file).equals(table)
    with fs.open("bucket/t.csv") as file:
        assert pl.read_csv(file, schema=table.schema).equals(table)
    lazy = pl.scan_pyarrow_dataset(pyarrow.dataset.dataset("bucket/p", filesystem=fs))
    assert lazy.filter(pl.col("part") == 2).select("id").sum().collect().item() == 1_500_500


def test_duckdb(server, fs):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 4})
    connection.register_filesystem(fs)
    rows = "SELECT i AS id, hash(i) AS noise FROM range(400000) t(i)"
    connection.execute(f"COPY ({rows}) TO 'gcsblock://bucket/d/t.parquet' (ROW_GROUP_SIZE 20000)")
    connection.execute(f"COPY ({rows} LIMIT 5) TO 'gcsblock://bucket/t.csv'")
    assert server.names("bucket") == ["d/t.parquet", "t.csv"]
    summary = "SELECT sum(id), bit_xor(noise) FROM"
    expected = connection.execute(f"{summary} ({rows})").fetchall()
    for source in ("d/t.parquet", "d/*.parquet"):
        assert connection.execute(f"{summary} 'gcsblock://bucket/{source}'").fetchall() == expected
    assert connection.execute("SELECT sum(id) FROM 'gcsblock://bucket/t.csv'").fetchone() == (10,)


def test_duckdbs_threads_share_a_file_although_they_are_switched_after_each_seek(fs, monkeypatch):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 4})
    connection.register_filesystem(fs)
    rows, path = "SELECT hash(i) AS noise FROM range(400000) t(i)", "'gcsblock://bucket/t.parquet'"
    connection.execute(f"COPY ({rows}) TO {path} (ROW_GROUP_SIZE 10000)")
    position = ReadFile._position

    def move(file, offset):
        position.__set__(file, offset)
        time.sleep(0.001)  # gives up the GIL, as the interpreter may at any time

    monkeypatch.setattr(ReadFile, "_position", property(position.__get__, move))
    summary = "SELECT bit_xor(noise) FROM"
    expected = connection.execute(f"{summary} ({rows})").fetchone()
    assert connection.execute(f"{summary} {path}").fetchone() == expected


def test_h5py(options):
    values = np.arange(200_000.0).reshape(400, 500)
    image = io.BytesIO()  # HDF5 seeks while it writes, which no object store allows
    with h5py.File(image, "w") as file:
        file.create_dataset("v", data=values, chunks=(50, 50), compression="gzip")
    with fsspec.open("gcsblock://bucket/t.h5", "wb", **options) as raw:
        raw.write(image.getvalue())
    with fsspec.open("gcsblock://bucket/t.h5", **options) as raw, h5py.File(raw) as file:
        assert np.array_equal(file["v"][100:300, 7], values[100:300, 7])


def test_xarray_netcdf(fs, options, dataset):
    fs.pipe_file("bucket/t.nc", dataset.to_netcdf(engine="h5netcdf"))
    url = "gcsblock://bucket/t.nc"
    with xr.open_dataset(url, engine="h5netcdf", storage_options=options) as found:
        assert found.equals(dataset)


def test_xarray_zarr(options, dataset):
    url = "gcsblock://bucket/t.zarr"
    dataset.to_zarr(url, consolidated=False, storage_options=options)
    dataset.to_zarr(url, mode="w", consolidated=False, storage_options=options)
    assert xr.open_zarr(url, consolidated=False, storage_options=options).equals(dataset)


def write_and_read_zarr(options):
    url, layout = "gcsblock://bucket/a.zarr", {"shards": (40, 40), "chunks": (10, 10)}
    array = zarr.create_array(
        url, shape=(80, 80), dtype="i4", fill_value=-1, storage_options=options, **layout
    )
    expected = np.full((80, 80), -1)
    array[:30] = expected[:30] = np.arange(2400).reshape(30, 80)
    array[5, 5] = expected[5, 5] = 7
    found = zarr.open_array(url, mode="r", storage_options=options)
    assert np.array_equal(found[3:70, 2:60], expected[3:70, 2:60])


def test_zarr_sharded_with_absent_chunks(options):
    write_and_read_zarr(options)


def test_zarr_inside_a_running_event_loop(options):
    async def cell():
        write_and_read_zarr(options)

    asyncio.run(cell())


def test_numpy(options):
    values = np.random.default_rng(0).random((300, 400))
    with fsspec.open("gcsblock://bucket/a.npy", "wb", **options) as file:
        np.save(file, values)
    with fsspec.open("gcsblock://bucket/a.npz", "wb", **options) as file:
        np.savez_compressed(file, values=values)
    with fsspec.open("gcsblock://bucket/a.npy", **options) as file:
        assert np.array_equal(np.load(file), values)
    with fsspec.open("gcsblock://bucket/a.npz", **options) as file:
        assert np.array_equal(np.load(file)["values"], values)


def test_upath_takes_the_bucket_as_its_drive_and_does_not_warn(server, options):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        folder = UPath("gcsblock://bucket/d", **options)
        file = folder / "é.txt"
        file.write_text("text", encoding="utf-8")
        assert (file.drive, file.name, file.parent) == ("bucket", "é.txt", folder)
        assert str(file) == "gcsblock://bucket/d/é.txt"
        assert (file.read_bytes(), file.stat().st_size) == (b"text", 4)
        assert list(folder.iterdir()) == list(folder.glob("*.txt")) == [file]
        assert list(folder.parent.iterdir()) == [folder]
        assert folder.is_dir()
        file.rename(folder / "b.txt")
        assert server.names("bucket") == ["d/b.txt"]
        (folder / "b.txt").unlink()
        assert not folder.exists()


def test_zip_chain(server, options):
    url = "zip://inner/a.txt::gcsblock://bucket/t.zip"
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("inner/a.txt", "member")
    server.put("bucket/t.zip", archive.getvalue())
    with fsspec.open(url, gcsblock=options) as file:
        assert file.read() == b"member"


@pytest.mark.parametrize("layer", ["simplecache", "filecache", "blockcache"])
def test_disk_cache_chains_keep_their_copy(server, fs, options, tmp_path, layer):
    url = f"{layer}::gcsblock://bucket/t.bin"
    chain = {"gcsblock": options, layer: {"cache_storage": str(tmp_path)}}
    with fsspec.open("gcsblock://bucket/t.bin", "wb", **options) as file:
        file.write(b"0123456789")
    for _ in range(2):
        fs.flush_caches()
        server.reset_counters()
        with fsspec.open(url, **chain) as file:
            assert file.read() == b"0123456789"
    assert any(path.read_bytes() == b"0123456789" for path in tmp_path.iterdir())


def test_simplecache_writes_through(server, options, tmp_path):
    chain = {"gcsblock": options, "simplecache": {"cache_storage": str(tmp_path)}}
    with fsspec.open("simplecache::gcsblock://bucket/t.bin", "wb", **chain) as file:
        file.write(b"staged")
    assert server.get("bucket/t.bin") == b"staged"


def test_reads_follow_tell_after_pyarrow_has_used_the_file(fs, server):
    pq.write_table(pa.table({"a": range(50_000), "b": range(50_000)}), table := io.BytesIO())
    server.put("bucket/t.parquet", table.getvalue())

    def call(method, argument):
        return method(argument)

    def job(file):
        parquet = pq.ParquetFile(file, pre_buffer=True)
        call(file.seek, 0), parquet.read(), file.seek(100)
        return call(file.read, 4), call(file.read, 4), file.tell()

    assert {job(fs.open("bucket/t.parquet")) for _ in range(20)} == {job(table)}
