"""The local side of `get` and `put`."""

import os
import stat
import subprocess
import sys
import tempfile

import pytest
from helpers import PATIENCE, raises_code

from gcsblockfs import Code


@pytest.fixture
def stored(server):
    server.put("bucket/x", b"data")
    return "bucket/x"


@pytest.mark.parametrize("call", ["get", "get_file"])
@pytest.mark.parametrize("by_name", [True, False])
def test_get_fills_an_open_temporary_file(fs, stored, tmp_path, call, by_name):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        getattr(fs, call)(stored, file.name if by_name else file)
        assert os.pread(file.fileno(), 9, 0) == b"data"


def test_a_damaged_download_leaves_an_empty_file_empty(fs, server, stored, tmp_path):
    server.inject("corrupt", operation="read", times=None)
    (target := tmp_path / "f").touch()
    with raises_code(Code.DATA_LOSS):
        fs.get(stored, target)
    assert (target.read_bytes(), list(tmp_path.iterdir())) == (b"", [target])


@pytest.mark.parametrize("mode", [0o600, 0o755, 0o444])
def test_get_replaces_a_file_whole_and_keeps_its_mode(fs, stored, tmp_path, mode):
    (target := tmp_path / "f").write_bytes(b"old content")
    target.chmod(mode)
    with target.open("rb") as reader:
        fs.get(stored, target)
        assert reader.read() == b"old content"
    assert (target.read_bytes(), stat.S_IMODE(target.stat().st_mode)) == (b"data", mode)


@pytest.mark.parametrize("old", [None, b"", b"old"])
def test_get_follows_a_link(fs, stored, tmp_path, old):
    if old is not None:
        (tmp_path / "real").write_bytes(old)
    (link := tmp_path / "link").symlink_to("real")
    fs.get(stored, link)
    assert (link.is_symlink(), (tmp_path / "real").read_bytes()) == (True, b"data")


def test_a_marker_with_content_is_saved_as_its_folder(fs, server, tmp_path):
    for name in ("d/", "d/sub/", "d/sub/x"):
        server.put(f"bucket/{name}", b"placeholder")
    fs.get("bucket/d", tmp_path / "out", recursive=True)
    assert (tmp_path / "out/sub/x").read_bytes() == b"placeholder"


@pytest.mark.parametrize("names", [["../../x"], ["a//b", "a/b"], ["a", "a/b"]])
def test_names_that_cannot_be_saved_are_refused_first(fs, server, tmp_path, names):
    for name in [*names, "fine"]:
        server.put(f"bucket/d/{name}", b"1")
    with raises_code(Code.INVALID_ARGUMENT):
        fs.get("bucket/d", tmp_path / "in" / "out", recursive=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("source", "target", "name"),
    [
        ("scan[1].txt", "bucket/out", "out"),
        (["scan[1].txt"], "bucket/d/", "d/scan[1].txt"),
        ("../run[1]", "bucket/d", "d/scan[1].txt"),
        ("*].txt", "bucket/d/", "d/scan[1].txt"),
    ],
)
def test_put_takes_an_existing_name_as_it_is(
    fs, server, tmp_path, monkeypatch, source, target, name
):
    for folder in ("run1", "run[1]"):
        (tmp_path / folder).mkdir()
        for file in ("scan1.txt", "scan[1].txt"):
            (tmp_path / folder / file).write_text(f"{folder}/{file}")
    monkeypatch.chdir(tmp_path / "run[1]")
    fs.put(source, target, recursive=True)
    assert server.get(f"bucket/{name}") == b"run[1]/scan[1].txt"


def test_put_names_each_linked_folder_that_it_skips(fs, server, tmp_path):
    for folder in ("tree", "outside"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "f").touch()
    for link in ("one", "two"):
        (tmp_path / "tree" / link).symlink_to("../outside")
    with pytest.warns(UserWarning, match="link to a folder") as caught:
        fs.put(tmp_path / "tree", "bucket/d", recursive=True)
    assert ["tree/one" in str(each.message) for each in caught] == [True, False]
    fs.put(tmp_path / "tree" / "one", "bucket/named", recursive=True)
    assert server.names("bucket") == ["d/f", "named/f"]


@pytest.mark.parametrize("name", ["none", "none*"])
@pytest.mark.parametrize("recursive", [False, True])
def test_put_of_nothing_is_an_error(fs, tmp_path, name, recursive):
    with pytest.raises(FileNotFoundError, match="none"):
        fs.put(tmp_path / name, "bucket/d", recursive=recursive)


def test_a_tree_travels_within_a_low_limit_on_open_files(server, tmp_path):
    for number in range(120):
        server.put(f"bucket/d/{number}", b"x")
    server.latency = 0.01
    program = f"""
import resource, gcsblockfs
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
fs = gcsblockfs.GCSBlockFileSystem(**{server.storage_options!r})
fs.get("bucket/d/", {str(tmp_path)!r}, recursive=True)
fs.put({f"{tmp_path}/"!r}, "bucket/e", recursive=True)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE)
    assert len(server.names("bucket")) == 240
