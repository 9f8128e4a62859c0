"""Writers that race: for one name, and for one file."""

import gzip
import sys
import threading

import pytest
from helpers import PATIENCE, KiB, in_threads, raises_code

from gcsblockfs import Code, StatusError

PATH = "bucket/x"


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


def test_each_concurrent_append_lands(fs, server):
    landed = race(fs, "ab", None)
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


def test_a_retried_write_spares_a_rivals_newer_object(fs, server):
    server.inject("lose_reply", operation="upload")
    server.inject("call", operation="upload", hook=lambda _: server.put(PATH, b"rival"))
    fs.pipe_file(PATH, b"mine")
    assert (server.get(PATH), server.faults_injected) == (b"rival", 2)


@pytest.fixture
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    ("mode", "compression"), [("wb", None), ("w", None), ("wb", "gzip"), ("w+b", None)]
)
def test_threads_that_share_a_file_store_each_record_once(
    fs, server, frequent_switches, mode, compression
):
    def records(thread):
        return [f"{thread} {n} {'.' * (300 * KiB if n % 90 == 0 else n)}\n" for n in range(400)]

    with fs.open(PATH, mode, block_size=256 * KiB, compression=compression) as file:
        encode = str.encode if "b" in mode else str
        in_threads(lambda thread: [file.write(encode(each)) for each in records(thread)], range(4))
    lines = (gzip.decompress if compression else bytes)(server.get(PATH)).decode().splitlines(True)
    assert len(lines) == 1600
    for thread in range(4):
        assert [line for line in lines if line[0] == str(thread)] == records(thread)


def test_a_transaction_holds_only_its_own_threads_files(fs, server):
    def write(name):
        fs.pipe(f"bucket/{name}-piped", b"")
        fs.open(f"bucket/{name}-opened", "wb").close()

    def fail_in_a_transaction(name):
        with pytest.raises(KeyError), fs.transaction:
            write(name)
            raise KeyError

    with fs.transaction:
        write("mine")
        in_threads(write, ["other"])
        in_threads(fail_in_a_transaction, ["failed"])
        assert server.names("bucket") == ["other-opened", "other-piped"]
    assert server.names("bucket") == ["mine-opened", "mine-piped", "other-opened", "other-piped"]
