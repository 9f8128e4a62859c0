"""No damaged object is returned whole or scanned to its end, though ranges carry no checksum."""

import gzip
import os
from functools import partial

import google_crc32c
import pytest
from helpers import KiB, MiB, operations, raises_code, random_bytes
from reading_tools import PATH

from gcsblockfs import Code, StatusFileSystem
from gcsblockfs._sources.crc32c import join_crc32c

DATA = random_bytes(3 * MiB + 5)


def in_pieces(read):
    return b"".join(iter(read, b""))


def scan_readinto(fs):
    file, buffer = fs.open(PATH), bytearray(700_000)
    return in_pieces(lambda: bytes(buffer[: file.readinto(buffer)]))


def scan_random_access(fs):
    file = StatusFileSystem(fs).new_random_access_file(PATH)
    return b"".join(file.read(at, min(MiB, len(DATA) - at)) for at in range(0, len(DATA), MiB))


SCANS = {
    "read": lambda fs: in_pieces(partial(fs.open(PATH).read, 10_000)),
    "lines": lambda fs: b"".join(fs.open(PATH)),
    "readinto": scan_readinto,
    "cat_file": lambda fs: b"".join(
        fs.cat_file(PATH, at, at + MiB) for at in range(0, 4 * MiB, MiB)
    ),
    "status": scan_random_access,
}


@pytest.mark.parametrize("scan", SCANS)
@pytest.mark.parametrize("max_bytes", [64 * MiB, MiB, 0])
@pytest.mark.parametrize("without", [[], ["xml"]], ids=["xml", "json"])
@pytest.mark.options(metadata_ttl=5)  # or the fault could hit a confirmation, which has no bytes
def test_a_damaged_scan_fails_by_its_end_and_nothing_stays_cached(
    server, make_fs, scan, max_bytes, without
):
    server.without = without
    server.put(PATH, DATA)
    fs = make_fs(max_bytes=max_bytes)
    server.inject("corrupt", operation="read", skip=2)
    with raises_code(Code.DATA_LOSS, PATH):
        SCANS[scan](fs)
    assert SCANS[scan](fs) == DATA


def test_a_file_that_failed_its_check_keeps_failing_until_it_starts_again(server, fs):
    server.put(PATH, DATA)
    server.inject("corrupt", operation="read")
    file = fs.open(PATH)
    file.read(MiB)
    for _ in range(2):
        with raises_code(Code.DATA_LOSS):
            file.read()
    file.seek(0)
    assert file.read() == DATA


@pytest.mark.parametrize("without", [[], ["xml"]], ids=["xml", "json"])
@pytest.mark.parametrize(
    "read", [lambda fs, p: fs.cat_file(p), lambda fs, p: fs.open(p).read(9999)]
)
def test_a_small_object_is_checked_in_one_request(server, fs, without, read):
    server.without = without
    for name in "abc":
        server.put(f"bucket/{name}", DATA[:9999])
    read(fs, "bucket/a")  # finds out what the endpoint offers
    server.reset_counters()
    assert read(fs, "bucket/b") == DATA[:9999]
    assert operations(server) == ["read"]
    server.inject("corrupt", operation="read")
    assert read(fs, "bucket/c") == DATA[:9999]


@pytest.mark.parametrize("size", [10 * KiB, len(DATA)])
@pytest.mark.parametrize("how", ["get", "cat"])
def test_objects_that_a_listing_gives_no_checksum_for_are_checked(server, fs, tmp_path, size, how):
    server.put(
        "bucket/d/a", DATA[:size], kmsKeyName="projects/p/locations/l/keyRings/r/cryptoKeys/k"
    )
    assert "crc32c" not in fs.ls("bucket/d", detail=True)[0]
    server.inject("corrupt", operation="read", times=None)
    with raises_code(Code.DATA_LOSS):
        fs.get("bucket/d", tmp_path, recursive=True) if how == "get" else fs.cat_file("bucket/d/a")
    assert not [name for _, _, names in os.walk(tmp_path) for name in names]


@pytest.mark.parametrize("cut", [0, 1, 1000, len(DATA)])
def test_checksums_of_parts_join(cut):
    first, second = map(google_crc32c.value, (DATA[:cut], DATA[cut:]))
    assert join_crc32c(first, second, len(DATA) - cut) == google_crc32c.value(DATA)


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_zonal_object_is_not_cut_to_its_lagging_metadata(server, fs, tmp_path, is_listed):
    server.put(PATH, b"", storageClass="RAPID")
    server.grow(PATH, DATA[:5000], lag=True)
    if is_listed:
        fs.ls("bucket")
    assert fs.size(PATH) == 5000
    assert fs.cat_file(PATH) == fs.open(PATH).read() == DATA[:5000]
    fs.get_file(PATH, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == DATA[:5000]


def test_inflate_false_gives_the_stored_bytes(server, make_fs):
    server.put(PATH, stored := gzip.compress(b"a,b\n" * 1000), contentEncoding="gzip")
    fs = make_fs(inflate=False)
    assert fs.cat_file(PATH) == fs.open(PATH).read() == stored
    assert fs.size(PATH) == len(stored)
    assert make_fs().cat_file(PATH) == b"a,b\n" * 1000


@pytest.mark.options(metadata_ttl=5)
def test_seeking_to_the_end_costs_nothing_and_a_stale_size_is_caught(server, fs):
    server.put(PATH, DATA)
    fs.info(PATH)
    server.put(PATH, b"shorter")
    server.reset_counters()
    file = fs.open(PATH)
    assert (file.seek(0, 2), server.request_count) == (len(DATA), 0)
    file.seek(len(DATA) - 8)
    with raises_code(Code.FAILED_PRECONDITION):
        file.read(8)
