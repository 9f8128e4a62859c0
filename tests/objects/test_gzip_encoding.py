"""Objects stored with `Content-Encoding: gzip` read as their decompressed content."""

import gzip

import pytest
from helpers import KiB, raises_code, random_bytes
from reading_tools import PATH

from gcsblockfs import Code, GCSFetcher
from gcsblockfs._read import inflated

DATA = random_bytes(450 * KiB).hex().encode()
STORED = gzip.compress(DATA[:1000], 1) + gzip.compress(DATA[1000:], 1)


# GCS always decompresses the second kind, and ignores ranges for it.
@pytest.fixture(params=["text/plain", "application/gzip"])
def encoded(server, request):
    server.put(PATH, STORED, contentEncoding="gzip", contentType=request.param)


@pytest.mark.parametrize("options", [{}, {"max_bytes": 0}], ids=str)
def test_every_way_of_reading_gives_the_content(encoded, make_fs, tmp_path, options):
    fs = make_fs(**options)
    assert fs.cat_file(PATH, -10) == DATA[-10:]
    assert fs.cat_file(PATH) == DATA
    assert fs.cat_ranges([PATH] * 2, [600_000, 5], [600_010, 9]) == [
        DATA[600_000:600_010],
        DATA[5:9],
    ]
    fs.get_file(PATH, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == DATA
    with fs.open(PATH) as file:
        assert file.size == fs.size(PATH) == len(DATA)
        for at in (700_000, 10, 262_140):
            file.seek(at)
            assert file.read(20) == DATA[at : at + 20]


def test_empty_read_at_the_end_does_not_shift_later_reads(encoded, fs):
    with fs.open(PATH) as file:
        file.read(10)
        file.seek(0, 2)
        assert file.read() == b""
        file.seek(300_000)
        assert file.read(20) == DATA[300_000:300_020]


def test_stored_bytes_are_fetched_once(server, fs):
    server.put(PATH, STORED, contentEncoding="gzip")
    assert [fs.cat_file(PATH), fs.open(PATH).read()] == [DATA] * 2
    assert fs.stats().bytes_fetched == fs.stats().bytes_cached == len(STORED)


def test_one_read_is_limited_but_pieces_and_get_file_are_not(encoded, fs, monkeypatch, tmp_path):
    monkeypatch.setattr(inflated, "LARGEST_INFLATED_READ", 500 * KiB)
    for read in (lambda: fs.cat_file(PATH), fs.open(PATH).read):
        with raises_code(Code.RESOURCE_EXHAUSTED, "get_file"):
            read()
    with fs.open(PATH) as file:
        assert file.read(500 * KiB) + file.read() == DATA
    fs.get_file(PATH, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == DATA


@pytest.mark.parametrize("stored", [b"not gzip", STORED[:-20]], ids=["plain", "truncated"])
def test_bytes_that_do_not_inflate_are_data_loss(server, fs, stored):
    server.put(PATH, stored, contentEncoding="gzip")
    with raises_code(Code.DATA_LOSS, PATH):
        fs.cat_file(PATH)


def test_gzip_file_without_the_encoding_is_left_alone(server, fs):
    server.put(PATH, STORED, contentType="application/gzip")
    assert fs.cat_file(PATH) == STORED


def test_fetcher_reads_encoded_objects_unless_gcs_hides_the_stored_bytes(server, make_fs):
    server.put(PATH, STORED, contentEncoding="gzip")
    server.put("bucket/hidden", STORED, contentEncoding="gzip", contentType="application/gzip")
    fs = make_fs(fetcher=GCSFetcher(**server.storage_options))
    assert fs.cat_file(PATH) == DATA
    with raises_code(Code.UNIMPLEMENTED, "bucket/hidden"):
        fs.cat_file("bucket/hidden")
