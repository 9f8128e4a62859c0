"""Mode `w+b` acts like a local file, and stores at `close`."""

import contextlib
import io
import random
import tempfile
import zipfile
from pathlib import Path

import fsspec
import h5netcdf
import h5py
import numpy as np
import pytest
from helpers import MiB, operations, raises_code

from gcsblockfs import Code

PATH = "bucket/x"
ON_DISK = 33 * MiB


@pytest.fixture
def spooled(tmp_path, monkeypatch):
    """Lists the temporary files that the process has open."""
    monkeypatch.setattr(tempfile, "tempdir", str(folder := tmp_path / "spool"))
    folder.mkdir()

    def count_open():  # by where they lead, since other threads open and close descriptors too
        targets = []
        for link in Path("/proc/self/fd").iterdir():
            with contextlib.suppress(OSError):
                targets.append(link.readlink())
        return sum(target.parent == folder.resolve() for target in targets)

    return lambda: (count_open(), list(folder.iterdir()))


@pytest.mark.parametrize("origin", [0, ON_DISK])
def test_it_acts_like_a_local_file(fs, server, tmp_path, origin):
    chance = random.Random(origin)

    def step(number):
        count, data = chance.randrange(9000), chance.randbytes(chance.randrange(6000))
        if number == 100:
            return lambda file: (file.seek(origin), file.write(data))
        base = origin if number > 100 else 0
        return chance.choice(
            [
                lambda file: file.write(data),
                lambda file: file.read(count),
                lambda file: file.readline(count - 1000 if count > 1000 else -1),
                lambda file: (file.readinto(buffer := bytearray(count)), buffer),
                lambda file: file.seek(base + count),
                lambda file: file.seek(count, io.SEEK_END),
                lambda file: file.truncate(base + count),
            ]
        )

    with fs.open(PATH, "w+b") as file, open(tmp_path / "x", "w+b", buffering=0) as local:
        for action in map(step, range(300)):
            assert (action(file), file.tell()) == (action(local), local.tell())
        assert server.request_count == 0
    assert server.get(PATH) == (tmp_path / "x").read_bytes()


def test_hdf5_and_netcdf(fs):
    values = np.arange(100_000).reshape(100, 1000)
    with fs.open(PATH, "w+b") as file, h5py.File(file, "w") as store:
        store.create_dataset("a", data=values, chunks=(10, 100), compression="gzip")
        store["a"][0, 0] = store["a"][99, 999]
    with fs.open(PATH) as file, h5py.File(file) as store:
        assert store["a"][:].sum() == values.sum() + 99_999
    with fsspec.core.OpenFile(fs, PATH, "w+b") as file, h5netcdf.File(file, "w") as store:
        store.dimensions = {"x": 1000}
        store.create_variable("v", ("x",), data=values[1])
    with fs.open(PATH) as file, h5netcdf.File(file) as store:
        assert list(store["v"][:]) == list(values[1])


def test_zipfile_goes_back_to_fill_in_sizes(fs, server):
    with fs.open(PATH, "wb+") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a", "text")
        assert archive.read("a") == b"text"
    archive = zipfile.ZipFile(io.BytesIO(server.get(PATH)))
    assert (archive.read("a"), archive.getinfo("a").flag_bits & 8) == (b"text", 0)
    assert operations(server) == ["upload"]


def test_an_exception_stores_nothing_and_frees_the_temporary_file(fs, server, spooled):
    with pytest.raises(KeyError), fs.open(PATH, "w+b") as file:
        file.write(b"data")
        assert spooled() == (0, [])
        file.truncate(ON_DISK)
        assert spooled() == (1, [])
        raise KeyError
    assert (spooled(), server.request_count) == ((0, []), 0)
    with pytest.raises(ValueError, match="closed file"):
        file.read()


def test_after_a_failure_of_the_disk_nothing_is_stored(fs, server, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    file = fs.open(PATH, "w+b")
    with pytest.raises(FileNotFoundError):
        file.truncate(ON_DISK)
    with raises_code(Code.ABORTED, "temporary file"):
        file.close()
    assert server.request_count == 0


def test_exclusive_creation_and_transactions(fs, server):
    with fs.transaction:
        with fs.open(PATH, "x+b") as file:
            file.write(bytes(MiB + 1))
        assert server.names("bucket") == []
    assert server.get(PATH) == bytes(MiB + 1)
    with pytest.raises(FileExistsError):
        fs.open(PATH, "x+b")


def test_what_cannot_work_is_refused(fs):
    with raises_code(Code.INVALID_ARGUMENT, "compressed"):
        fs.open(PATH, "w+b", compression="gzip")
    with fs.open(PATH, "w+b") as file:
        for call in (file.seek, file.truncate):
            with raises_code(Code.INVALID_ARGUMENT, PATH):
                call(-1)
