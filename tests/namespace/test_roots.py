"""A root that ends in a slash is the same root, whoever joins names to it."""

import pickle

import fsspec
import pytest
from fsspec.implementations.dirfs import DirFileSystem

ROOT = "gcsblock://bucket/root/"


def test_dirfs_reads_writes_and_lists(fs, server):
    inside = DirFileSystem(ROOT, fs)
    inside.pipe("a/b", b"1")
    assert (server.names("bucket"), inside.find(""), inside.cat("a/b")) == (
        ["root/a/b"],
        ["a/b"],
        b"1",
    )


def test_a_mapper(fs, server):
    mapper = fs.get_mapper(ROOT)
    mapper["a/b"] = b"1"
    assert (server.names("bucket"), dict(mapper)) == (["root/a/b"], {"a/b": b"1"})


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_zarr(server):
    zarr = pytest.importorskip("zarr")
    group = zarr.open_group(ROOT, mode="w", storage_options=server.storage_options)
    group.create_array("x", shape=(2,), dtype="i1")[:] = 7
    assert list(zarr.consolidate_metadata(group.store).metadata.consolidated_metadata.metadata) == [
        "x"
    ]
    again = zarr.open_group(ROOT, use_consolidated=False, storage_options=server.storage_options)
    assert [(name, array[0]) for name, array in again.arrays()] == [("x", 7)]
    assert not [name for name in server.names("bucket") if "//" in name]


def test_dask(server):
    frames, pandas = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    frame = frames.from_pandas(pandas.DataFrame({"a": [1, 2]}), npartitions=2)
    frame.to_parquet(ROOT, storage_options=server.storage_options)
    assert server.names("bucket") == ["root/part.0.parquet", "root/part.1.parquet"]
    assert len(frames.read_parquet(ROOT, storage_options=server.storage_options)) == 2


def test_a_root_that_is_handed_back_keeps_its_slash(server, tmp_path):
    (tmp_path / "f").touch()
    fs, path = fsspec.url_to_fs(ROOT, **server.storage_options)
    fs.put(tmp_path / "f", path)
    assert server.names("bucket") == ["root/f"]
    assert type(pickle.loads(pickle.dumps(path))) is str


@pytest.mark.parametrize("name", ["a//b", "slash/", "two//"])
def test_slashes_in_an_objects_name_stay(fs, server, name):
    server.put(f"bucket/{name}", b"own")
    server.put(f"bucket/{name.replace('//', '/').rstrip('/')}", b"other")
    with fsspec.open(f"gcsblock://bucket/{name}", **server.storage_options) as file:
        assert file.read() == fs.cat(f"bucket/{name}") == b"own"


def test_ls_of_a_root_joined_to_an_empty_name(fs, server):
    server.put("bucket/root/x", b"")
    assert fs.ls(f"{ROOT}/") == ["bucket/root/x"]
