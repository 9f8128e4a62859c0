"""A `cache_dir` that is smaller than the data still saves its share of each epoch."""

import itertools
import os
import random
import time

import pytest
from helpers import KiB

SIZE, COUNT = 16 * KiB - 4, 400


@pytest.fixture
def read(server, make_fs, tmp_path, monkeypatch):
    """Read these objects with an empty memory, and return the share of bytes that was saved.

    With `by_hits` it is the share of blocks that the folder held. That leaves out a download
    which begins only because so small a folder has dropped the record of a name.
    """
    server.put_many("bucket", [f"{index}x" for index in range(2 * COUNT)], bytes(SIZE))
    options = {"cache_dir": tmp_path / "c", "cache_dir_max_bytes": COUNT // 2 * 16 * KiB}
    fs, ticks = make_fs(read_ahead=False, **options), itertools.count(time.time_ns(), 10**9)
    folder = type(fs._versions.source.shared.folder)
    # Each step takes a second, however quick the machine is.
    monkeypatch.setattr("time.time_ns", ticks.__next__)
    write, utime = folder.write, os.utime
    monkeypatch.setattr(folder, "write", lambda *a: write(*a[:3], a[3] or next(ticks)))
    monkeypatch.setattr("os.utime", lambda f, **k: utime(f, **{"ns": (next(ticks),) * 2, **k}))

    def read(indices, by_hits=False):
        fs.flush_caches(), server.reset_counters()
        before = fs.stats()
        assert all(len(fs.cat_file(f"bucket/{index}x")) == SIZE for index in indices)
        if by_hits:
            return (fs.stats() - before).cache_dir_hits / len(indices)
        return 1 - server.bytes_sent / SIZE / len(indices)

    return read


@pytest.mark.parametrize("is_shuffled", [False, True])
def test_half_of_the_data_saves_two_fifths(read, is_shuffled):
    orders = [random.Random(seed).sample(range(COUNT), COUNT) for seed in range(5)]
    savings = [read(order if is_shuffled else range(COUNT)) for order in orders]
    assert min(savings[1:]) >= 0.4, savings


def test_a_hot_set_is_kept_whether_it_is_new_or_has_been_evicted(read):
    read(range(COUNT)), read(range(COUNT))
    new, evicted = range(COUNT, COUNT + 120), range(50)
    assert [read(new, by_hits=True) for _ in range(2)] == [0, 1]
    assert [read(evicted, by_hits=True) for _ in range(4)][3] == 1
