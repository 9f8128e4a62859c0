"""Replies that hold other bytes than were asked for, and checksums."""

import pytest
from helpers import KiB, MiB, operations, raises_code, random_bytes
from raw_servers import RawServer, checksum_of, reply

from gcsblockfs import Code

DATA = random_bytes(3 * MiB + 17)
PATH = "bucket/key"
BENT = [
    {"kind": "ignore_range"},
    {"kind": "wrong_range", "shift": 1},
    {"kind": "wrong_range", "shift": -1000},
    {"kind": "short_range"},
    {"kind": "wrong_length"},
]


def through_handle(fs, start, end):
    with fs.open(PATH) as file:
        file.seek(start)
        return file.read(end - start)


def download(fs, folder):
    fs.get_file(PATH, str(folder / "copy"))
    return (folder / "copy").read_bytes()


def read_into(fs, folder):
    with fs.open(PATH) as file:
        buffer = bytearray(file.size)
        return buffer[: file.readinto(buffer)]


WHOLE_READS = {
    "cat_file": lambda fs, folder: fs.cat_file(PATH),
    "read": lambda fs, folder: fs.open(PATH).read(),
    "readinto": read_into,
    "cat_ranges": lambda fs, folder: fs.cat_ranges([PATH] * 2, [0, 0], [None, 0], on_error="raise")[
        0
    ],
    "get_file": download,
}


@pytest.mark.parametrize("fault", BENT, ids=str)
@pytest.mark.parametrize("times", [2, None], ids=["burst", "lasting"])
@pytest.mark.parametrize("options", [{}, {"max_bytes": 0}], ids=["cached", "uncached"])
def test_a_bent_range_never_yields_wrong_bytes(server, make_fs, fault, times, options):
    server.put(PATH, DATA)
    fs = make_fs(retry_deadline=2, **options)
    is_hopeless = times is None and (fault["kind"] == "wrong_length" or fault.get("shift") == 1)
    start, end = MiB + 5, 2 * MiB + 9
    for read in (lambda: fs.cat_file(PATH, start, end), lambda: through_handle(fs, start, end)):
        fs.flush_caches()
        server.inject(operation="read", times=times, **fault)
        if is_hopeless or (times is None and fault.get("shift") == -1000):
            with raises_code(Code.UNAVAILABLE):
                read()
        else:
            assert read() == DATA[start:end]
    assert server.faults_injected >= 2


def test_a_server_that_ignores_the_generation_is_noticed(server, make_fs):
    old = server.put(PATH, DATA)
    with make_fs(read_ahead=False).open(PATH) as file:
        server.put(PATH, DATA[::-1])
        server.inject("ignore_generation", times=None)
        file.seek(MiB)
        with raises_code(Code.FAILED_PRECONDITION):
            file.read(10)
    with raises_code(Code.FAILED_PRECONDITION):
        make_fs(version_aware=True).cat_file(PATH, generation=old)


@pytest.mark.parametrize(
    "wrong",
    [
        reply(200, b"<html>Please log in to the network</html>"),
        reply(206, b"other", content_range="bytes 0-4/9"),
    ],
    ids=["portal", "longer object"],
)
@pytest.mark.options(metadata_ttl=5)
def test_an_unlabelled_reply_of_another_size_is_not_data(make_fs, wrong):
    resource = reply(200, b'{"name": "key", "bucket": "bucket", "size": "5", "generation": "7"}')
    with RawServer(resource, wrong, reply(200, b"right", **checksum_of(b"right"))) as raw:
        fs = make_fs(endpoint_url=raw.url)
        fs.info(PATH)
        assert fs.cat_file(PATH) == b"right"


@pytest.mark.parametrize("read", WHOLE_READS)
@pytest.mark.parametrize("size", [100 * KiB, 3 * MiB])
@pytest.mark.parametrize("options", [{}, {"max_bytes": 0}], ids=["cached", "uncached"])
def test_a_corrupt_whole_read_is_retried_then_data_loss(
    server, make_fs, tmp_path, read, size, options
):
    server.put(PATH, DATA[:size])
    fs = make_fs(**options)
    fs.info(PATH)
    server.inject("corrupt", operation="read", times=None)
    with raises_code(Code.DATA_LOSS):
        WHOLE_READS[read](fs, tmp_path)
    assert fs.stats().bytes_cached == 0
    assert not list(tmp_path.iterdir())
    server.clear_faults()
    server.inject("corrupt", operation="read")
    assert WHOLE_READS[read](fs, tmp_path) == DATA[:size]


@pytest.mark.parametrize("read", ["cat_file", "get_file"])
@pytest.mark.parametrize("size", [100 * KiB, 3 * MiB])
def test_a_cold_read_finds_the_checksum_itself(server, fs, tmp_path, read, size):
    server.put(PATH, DATA[:size])
    server.inject("corrupt", operation="read")
    assert WHOLE_READS[read](fs, tmp_path) == DATA[:size]
    assert operations(server).count("read") > 1


def test_pieces_of_a_small_object_are_checked_and_retried(server, fs):
    server.put(PATH, DATA[:1000])
    server.inject("corrupt", operation="read", times=2)
    assert fs.cat_ranges([PATH] * 2, [0, 500], [500, 1000]) == [DATA[:500], DATA[500:1000]]
