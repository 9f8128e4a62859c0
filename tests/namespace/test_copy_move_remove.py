"""Copies, moves and deletes, which happen on the server."""

import pytest
from helpers import MiB, operations, raises_code, random_bytes

from gcsblockfs import Code

KEY = "projects/p/locations/us/keyRings/r/cryptoKeys/k"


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


@pytest.mark.parametrize("operation", ["move", "rewrite", "delete"])
def test_a_refused_move_keeps_its_source(fs, server, operation):
    server.without = [] if operation == "move" else ["move"]
    server.inject("status", operation=operation, status=403)
    with raises_code(Code.PERMISSION_DENIED):
        fs.mv("bucket/ab", "bucket/z")
    assert server.get("bucket/ab") == b"ab"


@pytest.mark.parametrize("tokens", [[], ["idempotency_tokens"]])
@pytest.mark.parametrize("operation", ["move", "rewrite", "delete"])
def test_a_move_survives_a_lost_reply(fs, server, operation, tokens):
    server.without = tokens + ["move"] * (operation != "move")
    server.inject("lose_reply", operation=operation)
    fs.mv("bucket/ab", "bucket/z")
    assert (server.get("bucket/z"), fs.exists("bucket/ab"), server.faults_injected) == (
        b"ab",
        False,
        1,
    )


def test_a_move_spares_a_source_that_was_rewritten_meanwhile(fs, server):
    server.without = ["move"]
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


def changes(server):
    return [each for each in operations(server) if each not in ("stat", "list")]


def test_a_move_within_a_bucket_is_one_request(fs, server):
    fs.mv_file("bucket/ab", "bucket/y")
    assert operations(server) == ["move"]
    fs.mv("bucket/y", "bucket/z")
    assert (changes(server), server.get("bucket/z")) == (["move"] * 2, b"ab")
    assert not fs.exists("bucket/y")


def test_an_endpoint_without_moves_is_asked_once(fs, server):
    server.inject("status", operation="move", status=501, times=None)
    fs.mv_file("bucket/ab", "bucket/y")
    fs.mv_file("bucket/y", "bucket/z")
    assert changes(server) == ["move", "rewrite", "delete", "rewrite", "delete"]
    assert server.get("bucket/z") == b"ab"


@pytest.mark.parametrize("without", [[], ["move"]])
@pytest.mark.parametrize("target", ["bucket/z", "other/z"])
@pytest.mark.parametrize("call", ["mv", "copy", "cp_file"])
def test_a_kms_key_goes_with_the_object(fs, server, call, target, without):
    server.without = without
    server.create_bucket("other")
    server.put("bucket/secret", b"s", kmsKeyName=f"{KEY}/cryptoKeyVersions/1")
    getattr(fs, call)("bucket/secret", target)
    assert fs.info(target)["kmsKeyName"].startswith(KEY)


def test_a_copy_takes_the_key_of_the_live_version(fs, server):
    fs.info("bucket/ab")
    server.put("bucket/ab", b"new", kmsKeyName=f"{KEY}/cryptoKeyVersions/1")
    fs.copy("bucket/ab", "bucket/z")
    assert (fs.cat("bucket/z"), fs.info("bucket/z")["kmsKeyName"][: len(KEY)]) == (b"new", KEY)


def test_a_key_that_cannot_serve_another_bucket_is_dropped_aloud(fs, server):
    server.create_bucket("other")
    server.put("bucket/secret", b"s", kmsKeyName=KEY)
    server.inject("status", operation="rewrite", status=400)
    with pytest.warns(UserWarning, match="default key"):
        fs.copy("bucket/secret", "other/z")
    assert server.get("other/z") == b"s"


def test_a_silent_rewrite_outlasts_the_timeout(make_fs, server):
    server.inject("slow_rewrite", operation="rewrite", rate=4)
    make_fs(timeout=0.25, retry_deadline=0).cp_file("bucket/ab", "bucket/z")
    assert (server.get("bucket/z"), changes(server)) == (b"ab", ["rewrite"])


@pytest.mark.parametrize(
    ("path", "recursive", "operation", "without"),
    [
        ("bucket/a/1", False, "delete", []),
        (["bucket/a/1", "bucket/a/b/2"], False, "batch", []),
        ("bucket/a", True, "batch", ["idempotency_tokens"]),
        ("bucket/a/?", False, "delete", ["idempotency_tokens"]),
    ],
)
def test_a_repeated_delete_spares_a_rivals_object(fs, server, path, recursive, operation, without):
    server.without = without
    server.inject("lose_reply", operation=operation)
    server.inject("call", operation=operation, hook=lambda _: server.put("bucket/a/1", b"rival"))
    fs.rm(path, recursive=recursive)
    assert (server.get("bucket/a/1"), server.faults_injected) == (b"rival", 2)


@pytest.mark.parametrize("path", ["bucket/none", ["bucket/no", "bucket/ne"]])
def test_a_throttled_delete_is_not_taken_for_done(fs, server, path):
    server.inject("status", operation="delete", status=429)
    with raises_code(Code.NOT_FOUND):
        fs.rm(path)


def test_a_lasting_412_shows_and_is_not_taken_for_a_rival(fs, server):
    server.inject("status", operation="delete", name="a/1", status=412, times=None)
    with raises_code(Code.FAILED_PRECONDITION, "'bucket/a/1': HTTP 412"):
        fs.rm("bucket/a", recursive=True)


def test_rm_needs_no_batch_route(fs, server):
    server.without = ["batch"]
    fs.rm("bucket/a", recursive=True)
    assert server.names("bucket") == ["ab"]


def test_a_batch_asks_for_nothing_else(fs, server):
    fs.rm(["bucket/a/1", "bucket/none"])
    assert server.request_count == 1


def test_mkdir_knows_its_own_bucket_after_a_lost_reply(fs, server):
    server.inject("lose_reply", operation="create_bucket")
    fs.mkdir("second")
    server.advance(60)
    server.inject("status", operation="create_bucket", status=503)
    with raises_code(Code.ALREADY_EXISTS):
        fs.mkdir("second")


@pytest.mark.parametrize("name", ["x[1]", "x?"])
def test_an_existing_name_beats_the_pattern_that_it_looks_like(fs, server, name):
    server.put(f"bucket/{name}", b"own")
    server.put("bucket/x1", b"match")
    assert fs.cat(f"bucket/{name}") == b"own"
    fs.rm(f"bucket/{name}")
    assert server.names("bucket")[-2:] == ["ab", "x1"]
