"""A call about one name touches no other."""

import os
import pickle

import duckdb
import pytest
from helpers import raises_code

from gcsblockfs import Code
from gcsblockfs._namespace import local_tree


@pytest.mark.parametrize("name", ["run[1]", "run?"])
def test_rm_mv_and_cat_take_no_neighbour_for_a_missing_name(fs, server, name):
    server.put("bucket/run1/x", b"neighbour")
    for call in (
        lambda: fs.rm(f"bucket/{name}", recursive=True),
        lambda: fs.rm([f"bucket/{name}/x"]),
        lambda: fs.mv(f"bucket/{name}", "bucket/moved", recursive=True),
        lambda: fs.cat(f"bucket/{name}/x"),
    ):
        with pytest.raises(FileNotFoundError):
            call()
    mapper = fs.get_mapper(f"bucket/{name}")
    assert (mapper.get("x"), mapper.getitems(["x"], on_error="omit")) == (None, {})
    assert server.names("bucket") == ["run1/x"]


def test_a_star_makes_a_pattern_of_all_but_an_existing_folder(fs, server):
    server.put_many("bucket", ["run1/a", "run1/b", "run[1]/a"])
    fs.rm("bucket/run[1]/*")
    assert server.names("bucket") == ["run1/a", "run1/b"]
    fs.rm("bucket/run1/[a]*")
    assert server.names("bucket") == ["run1/b"]


@pytest.mark.parametrize("source", ["bucket/data", "bucket/data/", "bucket/dat*", ["bucket/data"]])
def test_a_download_writes_nothing_beside_its_own_folder(fs, server, tmp_path, source):
    server.put_many("bucket", ["data/../.bashrc", "data/fine"], b"theirs")
    (tmp_path / ".bashrc").write_bytes(b"mine")
    with raises_code(Code.INVALID_ARGUMENT, ".bashrc"):
        fs.get(source, tmp_path, recursive=True)
    assert (os.listdir(tmp_path), (tmp_path / ".bashrc").read_bytes()) == ([".bashrc"], b"mine")


def test_names_that_differ_in_case_need_a_disk_that_tells_them_apart(
    fs, server, tmp_path, monkeypatch
):
    server.put_many("bucket", ["d/README", "d/readme"])
    fs.get("bucket/d", tmp_path / "both", recursive=True)
    assert sorted(os.listdir(tmp_path / "both")) == ["README", "readme"]
    monkeypatch.setattr(local_tree, "_ignores_case", lambda _: True)
    with raises_code(Code.INVALID_ARGUMENT, "both be saved"):
        fs.get("bucket/d", tmp_path / "one", recursive=True)


def test_a_download_does_not_write_through_a_hard_link(fs, server, tmp_path):
    server.put("bucket/x", b"data")
    (tmp_path / "snapshot").touch(), os.link(tmp_path / "snapshot", tmp_path / "x")
    fs.get("bucket/x", tmp_path / "x")
    assert [(tmp_path / name).read_bytes() for name in ("snapshot", "x")] == [b"", b"data"]


@pytest.mark.parametrize("source", [".", "./", "sub/..", "../top/.", ["."]])
def test_an_upload_puts_no_dots_into_names(fs, server, tmp_path, monkeypatch, source):
    (tmp_path / "top/sub").mkdir(parents=True), (tmp_path / "top/sub/x").touch()
    monkeypatch.chdir(tmp_path / "top")
    fs.put(source, "bucket/out/", recursive=True)
    assert server.names("bucket") == ["out/sub/x"]


@pytest.mark.parametrize("maxdepth", [None, 9])
def test_no_folder_lists_itself_or_an_empty_name(fs, server, maxdepth):
    server.put_many("bucket", names := ["logs//b", "logs//c/d", "logs/a", "x/y", "z/y"], b"x")
    assert fs.ls("bucket/logs") == ["bucket/logs//b", "bucket/logs//c", "bucket/logs/a"]
    walked = list(fs.walk("bucket", maxdepth))
    assert "" not in [name for _, folders, files in walked for name in folders + files]
    found = [f"{root}/{name}" for root, _, files in walked for name in files]
    assert sorted(found) == [f"bucket/{name}" for name in names]
    assert "bucket/logs//" not in fs.find("bucket", withdirs=True)


LISTS = {
    "tops": lambda fs: fs.ls("bucket/d"),
    "slashes": lambda fs: ["bucket/d/e/", "bucket/d/x"],
    "all": lambda fs: fs.find("bucket/d", withdirs=True)[1:],
}


@pytest.fixture(params=[False, True], ids=["flat", "hierarchical"])
def tree(server, request):
    server.create_bucket("bucket", hierarchical=request.param)
    server.put_many("bucket", ["d/e/f/x", "d/e/x", "d/x"], b"x")


@pytest.mark.parametrize("listed", LISTS)
def test_rm_takes_a_list_that_holds_directories(fs, server, tree, listed):
    fs.rm(LISTS[listed](fs), recursive=True)
    assert (server.names("bucket"), fs.exists("bucket/d/e")) == ([], False)


@pytest.mark.parametrize("listed", ["tops", "all"])
@pytest.mark.parametrize("is_paired", [False, True])
def test_mv_takes_a_list_that_holds_directories(fs, server, tree, listed, is_paired):
    paths = LISTS[listed](fs)
    target = [path.replace("/d/", "/to/") for path in paths] if is_paired else "bucket/to"
    fs.mv(paths, target, recursive=True)
    assert (server.names("bucket"), fs.exists("bucket/d/e")) == (
        ["to/e/f/x", "to/e/x", "to/x"],
        False,
    )


def test_without_recursive_a_list_passes_over_its_directories(fs, server, tree):
    fs.mv(fs.ls("bucket/d"), "bucket/to")
    fs.rm(fs.ls("bucket/d/e"))
    assert server.names("bucket") == ["d/e/f/x", "to/x"]


def test_duckdb_writes_partitions_to_a_new_folder(fs, server):
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.register_filesystem(fs)
    query = "SELECT range AS n, range % 2 AS k FROM range(4)"
    database.execute(f"COPY ({query}) TO 'gcsblock://bucket/new' (FORMAT parquet, PARTITION_BY k)")
    assert [name.rpartition("/")[0] for name in server.names("bucket")] == ["new/k=0", "new/k=1"]


def test_a_closed_reader_pickles(fs, server):
    server.put("bucket/x", b"data")
    with fs.open("bucket/x") as file:
        file.seek(1)
    assert pickle.loads(pickle.dumps(file)).read() == b"ata"


def test_paired_lists_never_move_two_objects_to_one_name(fs, server):
    server.put_many("bucket", ["a", "e/x"])
    with raises_code(Code.INVALID_ARGUMENT, "both be saved"):
        fs.mv(["bucket/a", "bucket/e"], ["bucket/o/x", "bucket/o"], recursive=True)
    with raises_code(Code.FAILED_PRECONDITION, "recursive"):
        fs.mv(["bucket/e"], "bucket/o")
    assert server.names("bucket") == ["a", "e/x"]


@pytest.mark.parametrize("target", ["bucket/a/..", "bucket/./a", "bucket/a/../"])
def test_a_destination_with_dots_is_refused(fs, server, target):
    with raises_code(Code.INVALID_ARGUMENT, "part of"):
        fs.put(__file__, target)
