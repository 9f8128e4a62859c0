"""`cat_file` and `cat_ranges` select what a Python slice does."""

import itertools

import pytest
from helpers import raises_code, random_bytes
from reading_tools import PATH, settled

from gcsblockfs import Code

DATA = random_bytes(100)
BOUNDS = [None, 0, 17, 100, 150, -1, -40, -150]
SLICES = list(itertools.product(BOUNDS, BOUNDS))
SHAPES = [{}, {"max_bytes": 0}, {"cache_block_size": 16}, {"cache_block_size": 16, "max_bytes": 40}]


@pytest.mark.parametrize("options", SHAPES, ids=str)
@pytest.mark.parametrize("data", [DATA, b""], ids=["data", "empty"])
def test_cold_cat_file_slices(server, make_fs, options, data):
    server.put(PATH, data)
    fs = make_fs(**options)
    for start, end in SLICES:
        settled(fs)
        fs.flush_caches()
        assert fs.cat_file(PATH, start, end) == data[start:end], (start, end)


@pytest.mark.parametrize("options", SHAPES, ids=str)
def test_cat_ranges_slices(server, make_fs, options):
    server.put(PATH, DATA)
    slices = SLICES[::-3]
    found = make_fs(**options).cat_ranges([PATH] * len(slices), *zip(*slices, strict=True))
    assert found == [DATA[start:end] for start, end in slices]


def test_cat_ranges_returns_or_raises_each_failure(server, fs):
    server.put(PATH, DATA)
    found = fs.cat_ranges([PATH, "bucket/absent", PATH], 1, [2, 3, 4])
    assert (found[0], found[1].code, found[2]) == (DATA[1:2], Code.NOT_FOUND, DATA[1:4])
    with pytest.raises(FileNotFoundError):
        fs.cat_ranges([PATH, "bucket/absent"], 0, 1, on_error="raise")
    with raises_code(Code.INVALID_ARGUMENT, "2 paths, 1 starts"):
        fs.cat_ranges([PATH, PATH], [0], [1, 2])


def test_head_and_tail(server, fs):
    server.put(PATH, DATA)
    assert (fs.head(PATH, 3), fs.tail(PATH, 3), fs.tail(PATH, 0)) == (DATA[:3], DATA[-3:], b"")
