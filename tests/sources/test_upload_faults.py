"""Uploads survive what is transient, and store nothing otherwise."""

import pytest
from helpers import KiB, MiB, raises_code, random_bytes

from gcsblockfs import Code

CHUNK = 512 * KiB
DATA = random_bytes(2 * CHUNK + 300 * KiB)
PATH = "bucket/x"
TRANSIENT = [("status", {"status": 429}), ("status", {}), ("reset", {}), ("lose_reply", {})]
PARTIAL = [("partial_chunk", {"keep": keep}) for keep in (0, 256 * KiB)]


def write(fs, data=DATA):
    with fs.open(PATH, "wb", block_size=CHUNK) as file:
        for start in range(0, len(data), 100 * KiB):
            file.write(data[start : start + 100 * KiB])


@pytest.mark.parametrize(("kind", "params"), TRANSIENT)
@pytest.mark.parametrize(("operation", "size"), [("upload", 300 * KiB), ("start_upload", None)])
def test_a_first_request_is_repeated(fs, server, kind, params, operation, size):
    server.inject(kind, operation=operation, times=2, **params)
    write(fs, DATA[:size])
    assert (server.get(PATH), server.faults_injected) == (DATA[:size], 2)


@pytest.mark.parametrize("chunk", [0, 1, 2])
@pytest.mark.parametrize(("kind", "params"), TRANSIENT + PARTIAL)
def test_any_chunk_is_resumed(fs, server, kind, params, chunk):
    server.inject(kind, operation="upload_chunk", skip=chunk, times=2, **params)
    write(fs)
    assert server.get(PATH) == DATA
    assert server.faults_injected >= 1
    assert server.bytes_received <= len(DATA) + 2 * CHUNK


def test_put_resumes_from_what_the_server_kept(fs, server, tmp_path):
    (tmp_path / "x").write_bytes(data := random_bytes(9 * MiB))
    server.inject("partial_chunk", keep=8 * MiB)
    fs.put_file(tmp_path / "x", PATH)
    assert (server.get(PATH) == data, server.bytes_received) == (True, 10 * MiB)


@pytest.mark.parametrize(("operation", "size"), [("upload", 10), ("upload_chunk", None)])
def test_damaged_data_is_not_stored(fs, server, operation, size):
    server.put(PATH, b"old")
    server.inject("corrupt", operation=operation)
    with raises_code(Code.DATA_LOSS, PATH):
        write(fs, DATA[:size])
    assert (server.get(PATH), server.open_uploads) == (b"old", 0)


@pytest.mark.parametrize(
    ("status", "code"),
    [(503, Code.UNAVAILABLE), (403, Code.PERMISSION_DENIED), (404, Code.ABORTED)],
)
def test_after_a_failed_write_close_stores_nothing(make_fs, server, status, code):
    server.put(PATH, b"old")
    file = make_fs(retry_deadline=1).open(PATH, "wb", block_size=CHUNK)
    server.inject("status", operation="upload_chunk", status=status, times=None)
    with raises_code(code, PATH) as caught:
        file.write(DATA)
    assert "upload_id" not in str(caught.value)
    server.clear_faults()
    for call in (lambda: file.write(b"more"), file.close):
        with raises_code(code):
            call()
    assert (server.get(PATH), server.open_uploads) == (b"old", 0)


@pytest.mark.parametrize("size", [1, None])
def test_a_missing_bucket_is_not_found(fs, size):
    with raises_code(Code.NOT_FOUND), fs.open("absent/x", "wb", block_size=CHUNK) as file:
        file.write(DATA[:size])


@pytest.mark.parametrize("how", ["put", "pipe", "wb", "w+b"])
def test_a_lost_upload_starts_again_while_its_bytes_are_at_hand(fs, server, tmp_path, how):
    server.inject("lose_upload", operation="upload_chunk", times=2)
    (tmp_path / "x").write_bytes(DATA)
    if how == "put":
        fs.put_file(tmp_path / "x", PATH, mode="create")
    elif how == "pipe":
        fs.pipe_file(PATH, DATA, mode="create")
    else:
        with fs.open(PATH, how, block_size=CHUNK, if_generation_match=0) as file:
            file.write(DATA)
    assert (server.get(PATH), server.faults_injected) == (DATA, 2)


@pytest.mark.parametrize("params", [{"skip": 1}, {"times": None}])
def test_otherwise_a_lost_upload_is_an_error(fs, server, params):
    server.inject("lose_upload", operation="upload_chunk", **params)
    with raises_code(Code.ABORTED, "410"):
        write(fs)
    assert server.names("bucket") == []


def test_the_right_to_create_is_enough(make_fs, server, tmp_path):
    server.grant("creator", ["create"])
    fs = make_fs(token="creator")
    (tmp_path / "x").write_bytes(b"put")
    fs.put(tmp_path / "x", "bucket/put")
    fs.pipe("bucket/pipe", b"pipe")
    for mode in ("wb", "xb", "w+b"):
        with fs.open(f"bucket/{mode}", mode, block_size=CHUNK) as file:
            file.write(DATA)
    assert server.names("bucket") == ["pipe", "put", "w+b", "wb", "xb"]
