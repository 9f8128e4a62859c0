"""`ramcache::` is right over filesystems that were not made for threads."""

import io
import os
import tarfile
import zipfile

import fsspec
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper
from helpers import MiB, in_threads, random_bytes

from gcsblockfs import RamCacheFileSystem

DATA = random_bytes(6 * MiB)


def write_tar(file, members, mode="w"):
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, data in members.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    file.seek(0)
    return file


def scan(file, size=MiB):
    return b"".join(iter(lambda: file.read(size), b""))


@pytest.mark.parametrize("kind", ["tar", "tar.gz"])
def test_threads_read_the_members_of_a_tar(tmp_path, kind):
    members = {f"m{number}": DATA[number:] for number in range(4)}
    with open(path := tmp_path / f"a.{kind}", "w+b") as file:
        write_tar(file, members, "w:gz" if "gz" in kind else "w")
    fs = fsspec.url_to_fs(f"ramcache::tar://::{path}")[0]
    assert in_threads(lambda name: scan(fs.open(name)) == members[name], members) == [True] * 4


@pytest.mark.parametrize("size", [10_000, MiB, -1])
def test_a_deflated_member_is_read_once(size):
    class Counted(io.BytesIO):
        count = 0

        def read(self, size=-1):
            self.count += len(data := super().read(size))
            return data

    with zipfile.ZipFile(file := Counted(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m", DATA)
    fs = RamCacheFileSystem(fs=fsspec.filesystem("zip", fo=file))
    assert (scan(fs.open("m"), size) == DATA, file.count < 1.1 * len(DATA)) == (True, True)


@pytest.mark.parametrize("metadata_ttl", [None, 60])
def test_archives_in_turn_share_no_blocks(tmp_path, metadata_ttl):
    for number in range(10):
        data = b"%d" % number
        with open(tmp_path / "new", "w+b") as file:
            write_tar(file, {"m": data})
        os.replace(tmp_path / "new", tmp_path / "a.tar")
        with fsspec.open(f"ramcache::tar://m::{tmp_path}/a.tar", metadata_ttl=metadata_ttl) as file:
            assert file.read() == data
        target = fsspec.filesystem("tar", fo=write_tar(io.BytesIO(), {"m": data}))
        fs = RamCacheFileSystem(fs=target, metadata_ttl=metadata_ttl, skip_instance_cache=True)
        assert fs.cat_file("m") == data


def test_pyarrows_filesystems_are_read(tmp_path):
    (tmp_path / "f").write_bytes(DATA)
    fs = RamCacheFileSystem(fs=ArrowFSWrapper(pyarrow.fs.LocalFileSystem()))
    assert scan(fs.open(f"{tmp_path}/f")) == DATA


def test_a_name_with_brackets_is_no_pattern_to_the_target(tmp_path):
    fs = RamCacheFileSystem(fs=fsspec.filesystem("file", auto_mkdir=True))
    fs.pipe({f"{tmp_path}/{name}/sub/x": b"x" for name in ("run1", "run[1]")})
    with pytest.raises(ValueError, match="pattern"):
        fs.mv(f"{tmp_path}/run[1]", f"{tmp_path}/moved", recursive=True)
    fs.rm(f"{tmp_path}/run[1]", recursive=True)
    found = fs.cat([f"{tmp_path}/*/sub/x", f"{tmp_path}/*.absent"])
    assert (os.listdir(tmp_path), list(found)) == (["run1"], [f"{tmp_path}/run1/sub/x"])
