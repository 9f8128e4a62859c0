"""One pass over the whole filesystem.

It runs against the local server, or, if GCSBLOCKFS_TEST_BUCKET names a real bucket, against that
with your default credentials. It touches only a prefix of its own, and removes it.
"""

import contextlib
import os
import uuid

import pytest
from helpers import KiB, random_bytes

from gcsblockfs import GCSBlockFileSystem


@pytest.fixture
def place(request):
    if bucket := os.environ.get("GCSBLOCKFS_TEST_BUCKET"):
        fs = GCSBlockFileSystem(skip_instance_cache=True)
    else:
        fs, bucket = request.getfixturevalue("fs"), "bucket"
    root = f"{bucket}/gcsblockfs-test-{uuid.uuid4().hex}"
    yield fs, root
    with contextlib.suppress(FileNotFoundError):
        fs.rm(root, recursive=True)


def test_write_read_list_append_move_and_delete(place, tmp_path):
    fs, root = place
    large, small, data = f"{root}/d/large", f"{root}/a b#?.txt", random_bytes(900 * KiB)
    with fs.open(large, "xb", block_size=256 * KiB) as file:
        file.write(data)
    fs.pipe({small: b"one", f"{root}/empty": b""}, metadata={"k": "v"})
    with pytest.raises(FileExistsError):
        fs.pipe_file(f"{root}/empty", b"again", mode="create")

    fs.flush_caches()
    spans = [(0, 10), (300 * KiB, 600 * KiB), (-5, None), (len(data) - 1, len(data) + 9)]
    starts, ends = zip(*spans, strict=True)
    assert fs.cat_ranges([large] * 4, starts, ends) == [data[start:end] for start, end in spans]
    assert fs.cat_file(f"{root}/empty") == b""
    fs.get_file(large, tmp_path / "large")
    assert (tmp_path / "large").read_bytes() == data
    assert fs.ls(root) == [small, f"{root}/d", f"{root}/empty"]

    with fs.open(small, "ab") as file:
        file.write(b" two")
    fs.mv([small], [f"{root}/moved"])
    with fs.open(f"{root}/moved") as file:
        assert (file.read(), fs.getxattr(f"{root}/moved", "k")) == (b"one two", "v")
    assert fs.find(root) == [large, f"{root}/empty", f"{root}/moved"]

    fs.rm(root, recursive=True)
    assert fs.find(root) == []
