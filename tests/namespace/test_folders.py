"""Directories that exist though nothing is in them: real folders, and those only made."""

import pytest
from helpers import operations, raises_code

from gcsblockfs import Code


@pytest.fixture
def tree(server):
    server.create_bucket("hns", hierarchical=True)
    server.put("hns/a/1", b"1")
    server.put("hns/a/b/2", b"2")
    server.create_folder("hns/a/b/empty")


def test_an_empty_folder_is_a_directory(fs, tree):
    assert (fs.isdir("hns/a/b/empty"), fs.ls("hns/a/b/empty")) == (True, [])
    assert list(fs.walk("hns/a"))[1:] == [("hns/a/b", ["empty"], ["2"]), ("hns/a/b/empty", [], [])]


@pytest.mark.parametrize(
    ("path", "options", "left"),
    [
        ("hns/a", {}, []),
        ("hns/*", {}, []),
        ("hns/a/b/empty", {}, ["a/", "a/b/"]),
        ("hns/a", {"maxdepth": 1}, ["a/", "a/b/", "a/b/empty/"]),
    ],
)
def test_rm_takes_folders_too(fs, server, tree, path, options, left):
    fs.rm(path, recursive=True, **options)
    assert server.folders("hns") == left


def test_a_removed_tree_is_put_back_in_the_same_place(fs, server, tree, tmp_path):
    (tmp_path / "f").write_bytes(b"f")
    assert fs.isdir("hns/a")
    fs.rm("hns/a", recursive=True)
    fs.put(tmp_path, "hns/a", recursive=True)
    assert server.names("hns") == ["a/f"]


def test_rmdir_takes_an_empty_folder(fs, server, tree):
    assert fs.isdir("hns/a/b/empty")
    fs.rmdir("hns/a/b/empty")
    assert (server.folders("hns"), fs.exists("hns/a/b/empty")) == (["a/", "a/b/"], False)


@pytest.mark.parametrize(
    ("source", "target", "top"),
    [("a", "z", "z"), ("a/", "z/", "z"), ("a", "z/", "z/a"), ("a", "x/y/z", "x/y/z")],
)
def test_a_folder_is_renamed_in_one_operation(fs, server, tree, source, target, top):
    assert fs.cat("hns/a/1") == b"1"
    server.inject("unfinished_operation", times=2)
    fs.mv(f"hns/{source}", f"hns/{target}", recursive=True)
    assert server.names("hns") == [f"{top}/1", f"{top}/b/2"]
    assert operations(server).count("get_operation") == 3
    assert not {"move", "rewrite"} & set(operations(server))
    assert (fs.exists("hns/a/1"), fs.isdir(f"hns/{top}/b/empty")) == (False, True)


def test_a_folder_merges_into_one_that_exists(fs, server, tree):
    server.put("hns/z/old", b"")
    fs.mv("hns/a/", "hns/z/", recursive=True)
    assert server.names("hns") == ["z/1", "z/b/2", "z/old"]
    assert server.folders("hns") == ["z/", "z/b/", "z/b/empty/"]


def test_a_folder_moves_to_a_flat_bucket(fs, server, tree):
    fs.mv("hns/a", "bucket/z", recursive=True)
    assert (server.names("bucket"), server.folders("hns")) == (["z/1", "z/b/2"], [])


def test_a_rename_survives_a_lost_reply_and_reports_a_failure(fs, server, tree):
    server.inject("lose_reply", operation="rename_folder")
    fs.mv("hns/a", "hns/z", recursive=True)
    server.inject("failed_operation")
    with raises_code(Code.ABORTED, "could not be renamed"):
        fs.mv("hns/z", "hns/y", recursive=True)
    assert server.names("hns") == ["z/1", "z/b/2"]


def test_mkdir_can_make_a_hierarchical_bucket(fs, server):
    fs.mkdir("new", enable_hierarchical_namespace=True)
    fs.pipe("new/d/x", b"")
    assert server.folders("new") == ["d/"]


def test_a_made_directory_is_an_empty_one_for_the_whole_process(fs, make_fs, server):
    fs.makedirs("gs://bucket/logs/version_0/")
    assert server.request_count == 0
    other = make_fs(max_bytes="3MiB", metadata_ttl=0)
    assert [other.isdir(f"bucket/{name}") for name in ("logs", "logs/version_0", "lo")] == [
        True,
        True,
        False,
    ]
    assert other.ls("bucket/logs") == other.glob("bucket/*/v*") == ["bucket/logs/version_0"]
    assert other.ls("bucket/logs/version_0") == other.find("bucket/logs") == []
    assert list(other.walk("bucket/logs"))[1] == ("bucket/logs/version_0", [], [])
    assert server.names("bucket") == []


@pytest.mark.parametrize(
    "remove",
    [
        lambda fs: fs.rmdir("bucket/gone/d"),
        lambda fs: fs.rm("bucket/gone/d"),
        lambda fs: fs.rm("bucket/gone", recursive=True),
        lambda fs: fs.rm("bucket/gone/*", recursive=True),
        lambda fs: fs.mv("bucket/gone", "bucket/elsewhere", recursive=True),
    ],
)
def test_a_made_directory_lasts_until_it_is_removed(fs, remove):
    fs.makedirs("bucket/gone/d")
    remove(fs)
    assert not fs.exists("bucket/gone/d")


@pytest.mark.parametrize("call", ["put", "copy", "mv"])
def test_a_made_directory_does_not_change_where_things_land(fs, server, tmp_path, call):
    (tmp_path / "x").write_bytes(b"")
    server.put("bucket/source/x", b"")
    fs.makedirs("bucket/target")
    getattr(fs, call)(tmp_path if call == "put" else "bucket/source", "bucket/target", True)
    assert server.names("bucket")[-1] == "target/x"


def test_only_the_latest_made_directories_are_remembered(fs):
    for number in range(10_001):
        fs.makedirs(f"bucket/many/{number}")
    assert [fs.isdir(f"bucket/many/{name}") for name in ("0", "10000", "")] == [False, True, True]
    fs.rm("bucket/many", recursive=True)


@pytest.mark.parametrize(
    "take_away",
    [
        lambda fs, path: fs.rm(path),
        lambda fs, path: fs.rm_file(path),
        lambda fs, path: fs.mv(path, "bucket/elsewhere"),
    ],
)
def test_an_object_replaces_a_made_directory_of_its_name(fs, take_away):
    fs.makedirs("bucket/top/made/x")
    fs.pipe_file("bucket/top/made/x", b"1")
    assert fs.ls("bucket/top/made") == ["bucket/top/made/x"]
    assert list(fs.walk("bucket/top"))[1:] == [("bucket/top/made", [], ["x"])]
    take_away(fs, "bucket/top/made/x")
    assert (fs.exists("bucket/top/made/x"), fs.ls("bucket/top/made")) == (False, [])
