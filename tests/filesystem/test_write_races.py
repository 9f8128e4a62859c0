"""Appending and exclusive creation, against rivals."""

import threading

import pytest
from helpers import PATIENCE, in_threads, operations, raises_code

from gcsblockfs import Code, StatusError

PATH = "bucket/x"


def append(fs, data):
    with fs.open(PATH, "ab") as file:
        file.write(data)


def test_an_append_moves_only_the_new_bytes(fs, server):
    generation = server.put(PATH, b"old")
    with fs.open(PATH, "ab") as file:
        assert file.tell() == 3
        file.write(b"+1")
    assert (server.get(PATH), server.names("bucket")) == (b"old+1", ["x"])
    assert (server.bytes_sent, server.bytes_received) == (0, 2)
    (compose,) = [request for request in server.requests if request.operation == "compose"]
    assert compose.query["ifGenerationMatch"] == str(generation)


def test_appending_nothing_changes_nothing(fs, server):
    server.put(PATH, b"old")
    append(fs, b"")
    assert operations(server) == ["stat"]


@pytest.mark.parametrize("exists", [True, False])
def test_an_append_follows_a_rival_that_came_first(fs, server, exists):
    if exists:
        server.put(PATH, b"old")
    server.inject("call", operation="compose", hook=lambda _: server.put(PATH, b"rival"))
    append(fs, b"+mine")
    assert (server.get(PATH), server.names("bucket")) == (b"rival+mine", ["x"])


def test_an_append_that_keeps_losing_is_an_error(fs, server):
    server.inject("call", operation="compose", times=None, hook=lambda _: server.put(PATH, b"r"))
    with raises_code(Code.ABORTED, PATH):
        append(fs, b"+mine")
    assert (server.get(PATH), server.names("bucket")) == (b"r", ["x"])


@pytest.mark.parametrize("operation", ["upload", "compose", "delete"])
@pytest.mark.parametrize("fault", ["lose_reply", "reset", "status"])
def test_an_append_lands_once_despite_a_fault(fs, server, fault, operation):
    server.put(PATH, b"old")
    server.inject(fault, operation=operation)
    append(fs, b"+new")
    assert (server.get(PATH), server.names("bucket"), server.faults_injected) == (
        b"old+new",
        ["x"],
        1,
    )


def test_a_refused_append_leaves_no_temporary_object(fs, server):
    server.put(PATH, b"old")
    server.inject("status", operation="compose", status=403)
    with raises_code(Code.PERMISSION_DENIED, PATH):
        append(fs, b"+new")
    assert (server.get(PATH), server.names("bucket")) == (b"old", ["x"])


def test_a_gzip_encoded_object_refuses_appends(fs, server):
    server.put(PATH, b"", contentEncoding="gzip")
    with raises_code(Code.FAILED_PRECONDITION, "gzip"):
        fs.open(PATH, "ab")


def race(fs, mode, tolerated):
    """The bytes of the writers that succeeded, out of six that close together."""
    barrier = threading.Barrier(6, timeout=PATIENCE)

    def write(index):
        try:
            with fs.open(PATH, mode) as file:
                file.write(bytes([index]))
                barrier.wait()
        except StatusError as error:
            assert error.code is tolerated
            return b""
        return bytes([index])

    return b"".join(in_threads(write, range(6)))


def test_each_concurrent_append_lands_or_fails(fs, server):
    landed = race(fs, "ab", Code.ABORTED)
    assert (bytes(sorted(server.get(PATH))), server.names("bucket")) == (landed, ["x"])


def test_one_of_many_exclusive_writers_wins(fs, server):
    won = race(fs, "xb", Code.ALREADY_EXISTS)
    assert (len(won), server.get(PATH)) == (1, won)


def test_exclusive_creation_ignores_a_cached_absence(fs, server, tmp_path):
    assert not fs.exists(PATH)
    server.put(PATH, b"rival")
    (tmp_path / "x").write_bytes(b"mine")
    for create in (
        lambda: fs.open(PATH, "x"),
        lambda: fs.pipe_file(PATH, b"mine", mode="create"),
        lambda: fs.put_file(tmp_path / "x", PATH, mode="create"),
    ):
        with pytest.raises(FileExistsError):
            create()
    assert server.get(PATH) == b"rival"


def test_an_exclusive_write_knows_its_own_object_after_a_lost_reply(fs, server):
    server.inject("lose_reply", operation="upload_chunk")
    fs.pipe_file(PATH, b"mine", mode="create")
    assert (server.get(PATH), server.faults_injected) == (b"mine", 1)


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_if_generation_match_guards_a_write(fs, server, mode):
    generation = server.put(PATH, b"")
    with fs.open(PATH, mode, if_generation_match=generation) as file:
        file.write(b"first")
    with (
        raises_code(Code.FAILED_PRECONDITION),
        fs.open(PATH, mode, if_generation_match=generation) as file,
    ):
        file.write(b"second")
    assert (server.get(PATH), server.names("bucket")) == (b"first", ["x"])
