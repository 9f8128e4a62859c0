"""An object appears whole or not at all, in every mode."""

import bz2
import gzip
import lzma
import zipfile
from io import BytesIO

import fsspec
import pytest
from helpers import KiB, MiB, operations, raises_code, random_bytes

from gcsblockfs import Code

CHUNK = 256 * KiB
PATH = "bucket/x"


@pytest.mark.parametrize("mode", ["wb", "xb", "ab"])
@pytest.mark.parametrize(
    "sizes", [[], [1], [CHUNK], [CHUNK, CHUNK], [1, 3 * CHUNK, 0, CHUNK - 1, 7], [2 * CHUNK]]
)
def test_writes_of_any_size_are_stored_at_close(fs, server, mode, sizes):
    pieces = [random_bytes(size, seed) for seed, size in enumerate(sizes)]
    with fs.open(PATH, mode, block_size=CHUNK) as file:
        assert [file.write(piece) for piece in pieces] == sizes
        file.flush()
        assert (file.tell(), server.names("bucket")) == (sum(sizes), [])
        assert sum(sizes) - server.bytes_received <= 2 * CHUNK + 64 * KiB
    assert server.get(PATH) == b"".join(pieces)
    assert (server.names("bucket"), server.open_uploads) == (["x"], 0)


def test_a_small_write_is_one_request(fs, server):
    fs.pipe(PATH, b"1")
    fs.write_bytes(PATH, b"2")
    fs.write_text(PATH, "3")
    fs.touch(PATH)
    assert (operations(server), server.get(PATH)) == (["upload"] * 4, b"")


def test_a_buffer_may_be_reused_after_write(fs, server):
    buffer = bytearray(b"abcd")
    with fs.open(PATH, "wb") as file:
        assert file.write(memoryview(buffer).cast("H")) == 4
        buffer[:] = b"changed"
    assert server.get(PATH) == b"abcd"


@pytest.mark.parametrize("size", [10, 2 * CHUNK])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("mode", ["wb", "w", "ab", "a"])
def test_an_exception_leaves_the_old_object(fs, server, mode, compression, size):
    generation, data = server.put(PATH, b"old"), random_bytes(size)
    options = {"block_size": CHUNK, "compression": compression}
    with pytest.raises(KeyboardInterrupt), fs.open(PATH, mode, **options) as file:
        file.write(data if "b" in mode else data.hex())
        raise KeyboardInterrupt
    assert file.closed
    file.close()
    assert fs.info(PATH)["generation"] == str(generation)
    assert (server.names("bucket"), server.open_uploads) == (["x"], 0)


@pytest.mark.parametrize("mode", ["wb", "wt"])
@pytest.mark.parametrize(
    ("suffix", "expand"),
    [
        ("gz", gzip.decompress),
        ("bz2", bz2.decompress),
        ("xz", lzma.decompress),
        ("zip", lambda data: zipfile.ZipFile(BytesIO(data)).read("file")),
    ],
)
def test_a_compressed_file_is_stored_when_its_block_ends(fs, server, mode, suffix, expand):
    with fs.open(f"{PATH}.{suffix}", mode, compression="infer") as file:
        file.write(b"text" if "b" in mode else "text")
    assert expand(server.get(f"{PATH}.{suffix}")) == b"text"


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("mode", ["wb", "w"])
def test_a_refused_upload_raises_from_the_block(fs, server, mode, compression):
    server.inject("status", status=403)
    with raises_code(Code.PERMISSION_DENIED, PATH), fs.open(PATH, mode, compression=compression):
        pass


def test_an_explicit_close_commits(fs, server):
    with pytest.raises(KeyError), fs.open(PATH, "wb") as file:
        file.write(b"closed")
        file.close()
        raise KeyError
    assert server.get(PATH) == b"closed"


def test_a_closed_file_refuses_writes_and_stores_once(fs, server):
    with fs.open(PATH, "wb") as file:
        pass
    file.close()
    with pytest.raises(ValueError, match="closed file"):
        file.write(b"late")
    assert operations(server) == ["upload"]


@pytest.mark.parametrize("mode", ["r+", "a+b", "w+", "wbt", "", "rw"])
def test_an_unsupported_mode_is_refused(fs, mode):
    with raises_code(Code.INVALID_ARGUMENT, "mode"):
        fs.open(PATH, mode)


def test_a_bad_encoding_stores_nothing(fs, server):
    with pytest.raises(LookupError):
        fs.open(PATH, "w", encoding="no such codec")
    assert server.request_count == 0


@pytest.mark.parametrize("size", [0, CHUNK + 1, 8 * MiB + 1])
def test_pipe_and_put_store_any_size(fs, server, tmp_path, size):
    (tmp_path / "x").write_bytes(data := random_bytes(size))
    fs.pipe("bucket/piped", data)
    fs.put(tmp_path / "x", "bucket/put")
    assert server.get("bucket/piped") == server.get("bucket/put") == data


def test_touch_without_truncation_keeps_the_data(fs, server):
    server.put(PATH, b"old")
    with raises_code(Code.UNIMPLEMENTED):
        fs.touch(PATH, truncate=False)
    fs.touch("bucket/new", truncate=False)
    assert (server.get(PATH), server.get("bucket/new")) == (b"old", b"")


def write_in_every_way(fs, tmp_path):
    (tmp_path / "put").write_bytes(b"put")
    fs.put(tmp_path / "put", "bucket/put")
    fs.pipe({"bucket/pipe1": b"1", "bucket/pipe2": b"2"})
    with fs.open("bucket/large", "wb", block_size=CHUNK) as file:
        file.write(bytes(2 * CHUNK + 1))
    with fsspec.core.OpenFile(fs, "bucket/text", "w", compression="gzip") as file:
        file.write("text")
    with fs.open(PATH, "a") as file:
        file.write("+new")


def test_a_transaction_stores_everything_at_its_end(fs, server, tmp_path):
    server.put(PATH, b"old")
    with fs.transaction:
        write_in_every_way(fs, tmp_path)
        assert fs.cat("bucket/*") == {PATH: b"old"}
    found = fs.cat("bucket/*")
    assert gzip.decompress(found.pop("bucket/text")) == b"text"
    assert list(found.values()) == [bytes(2 * CHUNK + 1), b"1", b"2", b"put", b"old+new"]


def test_a_failed_transaction_stores_nothing(fs, server, tmp_path):
    server.put(PATH, b"old")
    with pytest.raises(KeyError), fs.transaction:
        write_in_every_way(fs, tmp_path)
        raise KeyError
    assert (server.names("bucket"), server.get(PATH), server.open_uploads) == (["x"], b"old", 0)
    fs.pipe(PATH, b"after")
    assert server.get(PATH) == b"after"


def test_a_file_that_failed_in_a_transaction_stays_out_of_it(fs, server):
    with fs.transaction:
        with pytest.raises(KeyError), fs.open(PATH, "w") as file:
            file.write("partial")
            raise KeyError
        fs.pipe("bucket/good", b"")
    assert server.names("bucket") == ["good"]


def test_a_detached_text_file_leaves_its_bytes_with_the_file_under_it(fs, server):
    text = fs.open(PATH, "w")
    text.write("text,")
    with text.detach() as file:
        del text
        file.write(b"bytes")
    assert server.get(PATH) == b"text,bytes"
