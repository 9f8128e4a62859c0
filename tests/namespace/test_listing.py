"""Listings: what they hold, what they cost, and how long they are trusted."""

from datetime import datetime

import pytest
from helpers import operations, raises_code

from gcsblockfs import Code

TREE = ["a/1.txt", "a/b/2.txt", "a/b/c/3.csv", "a/empty/", "ab", "top.csv"]


def full(names):
    return [f"bucket/{name}" for name in names.split()]


@pytest.fixture(autouse=True)
def tree(server):
    for name in TREE:
        server.put(f"bucket/{name}", b"" if name.endswith("/") else name.encode())


@pytest.mark.parametrize("form", ["bucket/a", "bucket/a/", "/bucket/a", "gs://bucket/a"])
def test_ls_gives_one_level_in_one_request(fs, server, form):
    listed = [(info["name"], info["type"], info["size"]) for info in fs.ls(form, detail=True)]
    assert listed == [
        ("bucket/a/1.txt", "file", 7),
        ("bucket/a/b", "directory", 0),
        ("bucket/a/empty", "directory", 0),
    ]
    assert operations(server) == ["list"]


def test_ls_of_a_file_an_empty_directory_and_a_prefix(fs):
    assert fs.ls("bucket/ab") == ["bucket/ab"]
    assert fs.ls("bucket/a/empty") == []
    assert fs.ls("bucket", prefix="a") == full("a ab")


@pytest.mark.parametrize("call", ["ls", "info", "size", "modified", "checksum"])
@pytest.mark.parametrize("path", ["bucket/to", "bucket/a/none", "absent", "absent/a"])
def test_a_missing_name_is_not_found(fs, call, path):
    with raises_code(Code.NOT_FOUND, path):
        getattr(fs, call)(path)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "a/1.txt a/b/2.txt a/b/c/3.csv"),
        ({"maxdepth": 1}, "a/1.txt"),
        ({"maxdepth": 2}, "a/1.txt a/b/2.txt"),
        ({"maxdepth": 1, "withdirs": True}, "a a/1.txt a/b a/empty"),
        ({"withdirs": True}, "a a/1.txt a/b a/b/2.txt a/b/c a/b/c/3.csv a/empty"),
        ({"prefix": "b/c"}, "a/b/c/3.csv"),
    ],
)
def test_find_is_one_listing(fs, server, options, expected):
    assert fs.find("bucket/a", **options) == full(expected)
    assert operations(server) == ["list"]


@pytest.mark.parametrize(
    ("pattern", "prefix", "expected"),
    [
        ("a*", "a", "a ab"),
        ("a/*", "a/", "a/1.txt a/b a/empty"),
        ("a/*/", "a/", "a/b a/empty"),
        ("a/*/*.txt", "a/", "a/b/2.txt"),
        ("a/b/[0-9].tx?", "a/b/", "a/b/2.txt"),
        ("**/*.csv", None, "a/b/c/3.csv top.csv"),
        ("a/b/**", "a/b/", "a/b a/b/2.txt a/b/c a/b/c/3.csv"),
        ("a/z*/x", "a/z", ""),
    ],
)
def test_glob_lists_once_under_its_literal_start(fs, server, pattern, prefix, expected):
    assert fs.glob(f"bucket/{pattern}") == full(expected)
    assert [(r.operation, r.query.get("prefix")) for r in server.requests] == [("list", prefix)]


def test_find_costs_pages_not_directories(fs, server):
    names = [f"bucket/many/{index:02}/x" for index in range(30)]
    for name in names:
        server.put(name, b"x")
    server.page_size = 10
    assert fs.find("bucket/many") == names
    assert operations(server) == ["list"] * 3


@pytest.mark.parametrize(
    ("call", "expected"),
    [("ls", full("a/b/2.txt a/b/c")), ("find", full("a/b/2.txt a/b/c/3.csv")), ("isdir", True)],
)
def test_an_empty_page_is_not_the_end(fs, server, call, expected):
    server.page_size = 1
    server.inject("empty_page", times=2)
    assert getattr(fs, call)("bucket/a/b") == expected
    assert server.faults_injected == 2


def test_a_listing_that_fails_midway_raises_and_is_not_kept(fs, server):
    server.page_size = 1
    server.inject("status", operation="list", status=403, skip=1)
    with raises_code(Code.PERMISSION_DENIED):
        fs.find("bucket/a/b")
    assert fs.find("bucket/a/b") == full("a/b/2.txt a/b/c/3.csv")


def test_walk_can_be_pruned_and_reversed(fs):
    seen = []
    for root, directories, files in fs.walk("bucket/a"):
        seen.append((root, list(directories), files))
        if "c" in directories:
            directories.remove("c")
    assert seen == [
        ("bucket/a", ["b", "empty"], ["1.txt"]),
        ("bucket/a/b", ["c"], ["2.txt"]),
        ("bucket/a/empty", [], []),
    ]
    assert [root for root, *_ in fs.walk("bucket/a/b", topdown=False)] == full("a/b/c a/b")
    assert list(fs.walk("bucket/none")) == []


@pytest.mark.options(metadata_ttl=5)
def test_du_adds_up_one_listing(fs, server):
    assert fs.du("bucket/a") == 7 + 9 + 11
    assert fs.du("bucket/a/b", total=False) == {"bucket/a/b/2.txt": 9, "bucket/a/b/c/3.csv": 11}
    assert operations(server) == ["list"]


@pytest.mark.options(metadata_ttl=5)
def test_a_listing_answers_for_the_names_in_it(fs, server):
    for path in fs.find("bucket/a"):
        assert fs.info(path)["size"] == len(path) - len("bucket/")
    assert fs.isdir("bucket/a/b/c")
    assert operations(server) == ["list"]


@pytest.mark.options(metadata_ttl=5)
def test_a_listing_is_trusted_until_its_ttl(fs, server, clock):
    before = fs.ls("bucket/a/b")
    server.put("bucket/a/b/new", b"")
    clock.advance(4.9)
    assert fs.ls("bucket/a/b") == before
    clock.advance(0.2)
    assert fs.ls("bucket/a/b") == [*before, "bucket/a/b/new"]
    assert operations(server) == ["list", "list"]


@pytest.mark.parametrize("how", ["refresh", "invalidate_cache", "flush_caches", "no ttl"])
def test_a_listing_can_be_asked_afresh(make_fs, server, how):
    fs = make_fs(metadata_ttl=0 if how == "no ttl" else float("inf"))
    fs.ls("bucket/a/b")
    server.put("bucket/a/b/new", b"")
    getattr(fs, how, lambda: None)()
    assert "bucket/a/b/new" in fs.ls("bucket/a/b", refresh=how == "refresh")


def test_changing_a_result_leaves_the_cache_alone(fs, server):
    server.put("bucket/m/x", b"1", metadata={"k": "v"})
    (info,) = fs.ls("bucket/m", detail=True)
    info["metadata"]["k"] = info["size"] = "changed"
    assert (fs.size("bucket/m/x"), fs.getxattr("bucket/m/x", "k")) == (1, "v")


def test_times_and_checksum_belong_to_one_version(fs):
    assert isinstance(fs.created("bucket/ab"), datetime)
    assert fs.modified("bucket/ab") == fs.info("bucket/ab")["mtime"]
    first = fs.checksum("bucket/ab")
    fs.flush_caches()
    assert fs.checksum("bucket/ab") == first
    fs.pipe("bucket/ab", b"AB")
    assert fs.checksum("bucket/ab") != first


def test_buckets_are_listed_created_and_removed(make_fs, server):
    fs, server.page_size = make_fs(project="p"), 1
    assert not fs.exists("second")
    fs.mkdir("second")
    assert fs.isdir("second")
    assert fs.ls("") == fs.buckets == ["bucket/", "second/"]
    assert fs.glob("b*/t*") == ["bucket/top.csv"]
    with raises_code(Code.ALREADY_EXISTS):
        fs.mkdir("second")
    fs.rmdir("second")
    assert not fs.exists("second")


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_listing_asks_for_no_links_and_still_gives_every_field(fs, server, is_refused):
    server.put(path := "bucket/linked/a b", b"x", metadata={"k": "v"}, cacheControl="no-cache")
    if is_refused:
        server.inject(
            "call", operation="list", hook=lambda request: request.query.update(fields="(")
        )
    assert fs.ls("bucket/linked", detail=True) == [fs.info(path)]
    assert "Link" not in server.requests[0].query["fields"]
    assert (fs.info(path)["mediaLink"].startswith(server.url), server.request_count) == (
        True,
        3 + is_refused,
    )
