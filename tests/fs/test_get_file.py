import io

import pytest
from fsspec.callbacks import Callback
from helpers import MiB, raises_code, random_bytes
from reading_tools import PATH

from gcsblockfs import Code

DATA = random_bytes(5 * MiB + 1)


@pytest.mark.parametrize("size", [0, 100, len(DATA)])
def test_download_reports_progress(server, fs, tmp_path, size):
    server.put(PATH, DATA[:size])
    target, progress = tmp_path / "new" / "copy", Callback()
    fs.get_file(PATH, target, callback=progress)
    assert target.read_bytes() == DATA[:size]
    assert list(target.parent.iterdir()) == [target]
    assert (progress.size, progress.value) == (size, size)
    assert fs.stats().bytes_fetched == size


def test_downloads_do_not_displace_what_was_read(server, make_fs, tmp_path):
    fs = make_fs(max_bytes=4 * len(DATA), metadata_ttl=60)
    server.put_many("bucket", ["hot", *"qwertyuiop"], DATA)
    fs.cat_file("bucket/hot")
    for name in "qwertyuiop":
        fs.get_file(f"bucket/{name}", tmp_path / name)
    server.reset_counters()
    assert (fs.cat_file("bucket/hot"), server.request_count) == (DATA, 0)


def test_download_into_an_open_file(server, fs):
    server.put(PATH, DATA)
    fs.get_file(PATH, target := io.BytesIO())
    assert target.getvalue() == DATA


def test_missing_object_creates_nothing(fs, tmp_path):
    with pytest.raises(FileNotFoundError, match=PATH):
        fs.get_file(PATH, tmp_path / "new" / "copy")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("size", [100, 2 * MiB])
def test_corrupt_download_leaves_the_old_file(server, fs, tmp_path, size):
    server.put(PATH, DATA[:size])
    server.inject("corrupt", operation="read", times=None)
    (target := tmp_path / "copy").write_bytes(b"old")
    with raises_code(Code.DATA_LOSS):
        fs.get_file(PATH, target)
    assert (list(tmp_path.iterdir()), target.read_bytes()) == ([target], b"old")
