"""Every name that a listing gives means its own object."""

import fsspec
import pytest
from helpers import raises_code

from gcsblockfs import Code, StatusFileSystem

NAMES = [
    *["a b", "trailing ", " leading", "hash#tag", "run#123", "what?", "q?generation=5", "a%20b"],
    *["a%2Fb", "a+b", "a&b=c", "x[1]", "x1", "star*", "starry", "{a,b}", "back\\slash"],
    *["caf\u00e9", "cafe\u0301", "\U0001f600", "two//slashes", "two/slashes", "/rooted"],
    *["both", "both/child", "dot/./x", "dot/../x", "slash/", "a::b", "tab\tbed"],
]
OBJECTS = {f"bucket/{name}": name.encode() for name in NAMES} | {"bucket/empty": b""}


@pytest.fixture
def filled(server):
    for path, data in OBJECTS.items():
        server.put(path, data)


def stored(server):
    return {f"bucket/{name}": server.get(f"bucket/{name}") for name in server.names("bucket")}


@pytest.mark.parametrize("ttl", [0, 5])
def test_each_listed_name_reads_its_own_bytes(make_fs, filled, ttl):
    fs = make_fs(metadata_ttl=ttl)
    assert fs.find("bucket") == sorted(OBJECTS)
    for path, data in OBJECTS.items():
        with fs.open(f"gcsblock://{path}") as file:
            assert (file.read(), fs.size(path), fs.isfile(path)) == (data, len(data), True), path
    assert fs.cat(list(OBJECTS)) == OBJECTS


def test_descending_by_ls_reaches_every_object(fs, filled):
    def files_under(path):
        for info in fs.ls(path, detail=True):
            yield from files_under(info["name"]) if info["type"] == "directory" else [info["name"]]

    assert sorted(files_under("bucket")) == sorted(OBJECTS)
    assert sum(len(files) for *_, files in fs.walk("bucket")) == len(OBJECTS)


def test_awkward_names_are_written_appended_moved_and_removed(fs, server):
    fs.pipe(OBJECTS)
    assert stored(server) == OBJECTS
    for path in OBJECTS:
        with fs.open(path, "ab") as file:
            file.write(b"!")
    moved = [path.replace("/", "/to/", 1) for path in OBJECTS]
    fs.mv(list(OBJECTS), moved)
    assert stored(server) == {
        new: OBJECTS[old] + b"!" for old, new in zip(OBJECTS, moved, strict=True)
    }
    fs.rm(moved)
    assert stored(server) == {}


def test_a_tree_of_awkward_names_is_copied_and_removed_whole(fs, server, filled):
    server.create_bucket("other")
    fs.copy("bucket/", "other/", recursive=True)
    assert server.names("other") == server.names("bucket")
    fs.rm("other", recursive=True)
    assert not fs.exists("other")


@pytest.mark.parametrize("name", ["hash#tag", "run#123", "a b", "a%20b", "a+b"])
def test_a_url_is_not_decoded_or_cut(server, filled, name):
    with fsspec.open(f"gcsblock://bucket/{name}", **server.storage_options) as file:
        assert file.read() == name.encode()


def test_in_a_list_a_name_beats_a_pattern(fs, server, filled):
    fs.rm(["bucket/x[1]", "bucket/star*"])
    assert set(OBJECTS) - set(stored(server)) == {"bucket/x[1]", "bucket/star*"}


@pytest.mark.parametrize("api", ["fsspec", "status"])
def test_removing_a_directory_named_like_a_pattern_spares_its_matches(fs, server, api):
    fs.pipe({"bucket/run[1]/x": b"", "bucket/run1/x": b""})
    if api == "fsspec":
        fs.rm(["bucket/run[1]"], recursive=True)
    else:
        StatusFileSystem(fs).delete_recursively("bucket/run[1]")
    assert server.names("bucket") == ["run1/x"]


@pytest.mark.parametrize("name", ["x[1]", "what?"])
def test_a_lone_name_that_looks_like_a_pattern_goes_where_it_is_sent(fs, server, tmp_path, name):
    server.put(f"bucket/{name}", b"data")
    fs.get(f"bucket/{name}", tmp_path / "file")
    assert (tmp_path / "file").read_bytes() == b"data"
    fs.mv(f"bucket/{name}", "bucket/plain")
    assert server.names("bucket") == ["plain"]


def test_an_object_wins_over_a_directory_of_its_name(fs, filled):
    assert (fs.isfile("bucket/both"), fs.isdir("bucket/both")) == (True, False)
    assert fs.isdir("bucket/both/")
    assert fs.ls("bucket/both") == ["bucket/both/child"]


@pytest.mark.parametrize("path", ["bucket/d/both", "bucket/d/b*", "bucket/d"])
def test_recursive_rm_takes_an_object_and_the_directory_of_its_name(fs, server, path):
    fs.pipe({"bucket/d/both": b"", "bucket/d/both/child": b""})
    fs.rm(path, recursive=True)
    assert server.names("bucket") == []


def test_a_marker_is_a_directory(fs, server):
    server.put("bucket/d/", b"")
    assert [(fs.isdir(path), fs.isfile(path)) for path in ("bucket/d", "bucket/d/")] == [
        (True, False)
    ] * 2
    assert (fs.ls("bucket"), fs.ls("bucket/d"), fs.find("bucket")) == (["bucket/d"], [], [])


@pytest.mark.parametrize(
    "path",
    ["bucket", "bucket/..", "bucket/a\nb", "bucket/\ud800", "bucket/" + "n" * 1025, "a b/c"],
    ids=["bucket", "dots", "newline", "surrogate", "long", "bad bucket"],
)
def test_an_impossible_name_is_refused_without_a_request(fs, server, path):
    with raises_code(Code.INVALID_ARGUMENT):
        fs.open(path, "wb")
    assert server.request_count == 0
