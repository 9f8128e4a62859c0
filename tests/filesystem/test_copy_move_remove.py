"""Copies, moves and deletes, which happen on the server."""

import pytest
from helpers import MiB, operations, raises_code, random_bytes

from gcsblockfs import Code


@pytest.fixture(autouse=True)
def tree(server):
    for name, data in {"a/1": b"1", "a/b/2": b"2", "a/empty/": b"", "ab": b"ab"}.items():
        server.put(f"bucket/{name}", data)


def test_a_large_copy_moves_no_data_through_the_client(fs, server):
    server.put("bucket/large", data := random_bytes(5 * MiB))
    server.create_bucket("other")
    fs.copy("bucket/large", "other/large")
    assert server.get("other/large") == data
    assert (operations(server).count("rewrite"), server.bytes_sent + server.bytes_received) == (
        2,
        0,
    )


def test_a_directory_moves_with_its_markers_and_unlisted_newcomers(fs, server):
    fs.find("bucket/a")
    server.put("bucket/a/new", b"")
    fs.mv("bucket/a", "bucket/z", recursive=True)
    assert server.names("bucket") == ["ab", "z/1", "z/b/2", "z/empty/", "z/new"]


@pytest.mark.parametrize(
    ("source", "target", "code"),
    [
        ("bucket/none", "bucket/z", Code.NOT_FOUND),
        ("bucket/ab", "absent/z", Code.NOT_FOUND),
        ("bucket/a", "bucket/z", Code.FAILED_PRECONDITION),
        (["bucket/a/1", "bucket/ab"], ["bucket/z", "bucket/z"], Code.INVALID_ARGUMENT),
        (["bucket/a/1", "bucket/ab"], ["bucket/ab", "bucket/a/1"], Code.INVALID_ARGUMENT),
        (["bucket/a/1", "bucket/ab"], ["bucket/z"], Code.INVALID_ARGUMENT),
    ],
)
def test_an_impossible_move_changes_nothing(fs, server, source, target, code):
    before = server.names("bucket")
    with raises_code(code):
        fs.mv(source, target)
    assert server.names("bucket") == before


@pytest.mark.parametrize("target", ["bucket/ab", "gs://bucket/ab", "bucket/"])
def test_a_move_onto_itself_keeps_the_object(fs, server, target):
    fs.mv("bucket/ab", target)
    assert server.get("bucket/ab") == b"ab"


@pytest.mark.parametrize("operation", ["rewrite", "delete"])
def test_a_refused_move_keeps_its_source(fs, server, operation):
    server.inject("status", operation=operation, status=403)
    with raises_code(Code.PERMISSION_DENIED):
        fs.mv("bucket/ab", "bucket/z")
    assert server.get("bucket/ab") == b"ab"


@pytest.mark.parametrize("operation", ["rewrite", "delete"])
def test_a_move_survives_a_lost_reply(fs, server, operation):
    server.inject("lose_reply", operation=operation)
    fs.mv("bucket/ab", "bucket/z")
    assert (server.get("bucket/z"), fs.exists("bucket/ab"), server.faults_injected) == (
        b"ab",
        False,
        1,
    )


def test_a_move_spares_a_source_that_was_rewritten_meanwhile(fs, server):
    server.inject("call", operation="delete", hook=lambda _: server.put("bucket/ab", b"newer"))
    with raises_code(Code.FAILED_PRECONDITION):
        fs.mv("bucket/ab", "bucket/z")
    assert server.get("bucket/ab") == b"newer"


def test_a_recursive_copy_to_a_missing_bucket_raises(fs):
    with raises_code(Code.NOT_FOUND):
        fs.copy("bucket/a", "absent/z", recursive=True)


@pytest.mark.parametrize(
    ("path", "options", "left"),
    [
        ("a", {"recursive": True}, ["ab"]),
        ("a/", {"recursive": True}, ["ab"]),
        ("a/*", {"recursive": True}, ["ab"]),
        ("a/*", {}, ["a/b/2", "a/empty/", "ab"]),
        ("a", {"recursive": True, "maxdepth": 1}, ["a/b/2", "a/empty/", "ab"]),
        ("ab", {"recursive": True}, ["a/1", "a/b/2", "a/empty/"]),
        ("*", {"recursive": True}, []),
    ],
)
def test_rm_takes_only_what_is_named(fs, server, path, options, left):
    fs.rm(f"bucket/{path}", **options)
    assert server.names("bucket") == left


@pytest.mark.parametrize("recursive", [False, True])
@pytest.mark.parametrize("path", ["bucket/none", "bucket/none*", ["bucket/no", "bucket/ne"]])
def test_rm_of_nothing_is_not_found(fs, path, recursive):
    with raises_code(Code.NOT_FOUND):
        fs.rm(path, recursive=recursive)


def test_rm_deletes_a_hundred_to_a_request(fs, server):
    paths = [f"bucket/many/{index}" for index in range(205)]
    for path in paths:
        server.put(path, b"")
    fs.rm(paths)
    assert (len(server.names("bucket")), server.request_count) == (4, 3)


@pytest.mark.parametrize(
    ("kind", "operation"), [("status", "delete"), ("status", "batch"), ("lose_reply", "batch")]
)
def test_a_batch_survives_a_transient_fault(fs, server, kind, operation):
    server.inject(kind, operation=operation)
    fs.rm(["bucket/a/1", "bucket/ab"])
    assert (server.names("bucket"), server.faults_injected) == (["a/b/2", "a/empty/"], 1)


def test_a_refused_delete_is_an_error_and_the_rest_go(fs, server):
    server.inject("status", operation="delete", name="a/b/2", status=403)
    with raises_code(Code.PERMISSION_DENIED, "a/b/2"):
        fs.rm("bucket/a", recursive=True)
    assert fs.find("bucket") == ["bucket/a/b/2", "bucket/ab"]


def test_rmdir_takes_only_an_empty_directory(fs, server):
    for path in ("bucket/a", "bucket/a/b", "bucket"):
        with raises_code(Code.FAILED_PRECONDITION):
            fs.rmdir(path)
    fs.rmdir("bucket/a/empty")
    assert server.names("bucket") == ["a/1", "a/b/2", "ab"]


def test_making_a_directory_creates_nothing(fs, server):
    fs.mkdir("bucket/new")
    fs.makedirs("bucket/new/deeper", exist_ok=True)
    assert len(server.names("bucket")) == 4
    with raises_code(Code.NOT_FOUND):
        fs.mkdir("absent/new")


def test_merge_concatenates_once_despite_a_lost_reply(fs, server):
    server.inject("lose_reply", operation="compose")
    fs.merge("bucket/z", ["bucket/ab", "bucket/a/1"])
    assert fs.cat("bucket/z") == b"ab1"
