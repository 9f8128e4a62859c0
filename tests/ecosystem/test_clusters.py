"""Dask clusters and data loaders: worker processes that each keep a cache."""

import multiprocessing

import dask.array
import dask.dataframe
import fsspec
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from helpers import PATIENCE, KiB, random_bytes


def test_dask_workers_keep_their_caches_across_tasks(server):
    options = {**server.storage_options, "metadata_ttl": "inf", "hedge": False}
    for part in range(6):
        frame = pd.DataFrame({"x": np.arange(1000) + 1000 * part})
        server.put(f"bucket/table/{part}.parquet", frame.to_parquet())
    cluster = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1"}
    with Client(**cluster, dashboard_address=None) as client:

        def totals():
            return sum(client.run(lambda: fsspec.filesystem("gcsblock").stats()).values())

        url = "gcsblock://bucket/a.zarr"
        dask.array.arange(4000, chunks=500).to_zarr(url, storage_options=options)
        array = dask.array.from_zarr(url, storage_options=options)
        table = dask.dataframe.read_parquet("gcsblock://bucket/table", storage_options=options)
        client.run(lambda: fsspec.filesystem("gcsblock", token="anon"))
        for _ in range(2):
            before = totals()
            for worker in client.scheduler_info()["workers"]:
                for data, expected in ((table.x, 17_997_000), (array, 7_998_000)):
                    assert client.compute(data.sum(), workers=[worker]).result() == expected
            used = totals() - before
        assert (used.bytes_fetched, used.misses) == (0, 0)
        assert used.hits >= 2 * (6 + 8)


class Records:
    """A map-style dataset, which a loader hands to its workers by fork or by pickle."""

    size = 100 * KiB

    def __init__(self, fs):
        self.file = fs.open("bucket/records")

    def __getitem__(self, index):
        self.file.seek(index * self.size)
        return self.file.read(self.size)


def load(dataset, indices, results):
    results.put({index: dataset[index] for index in indices})


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_loader_workers_read_through_the_parents_open_file(server, fs, start_method):
    data = random_bytes(30 * Records.size)
    server.put("bucket/records", data)
    dataset = Records(fs)
    assert dataset[29] == data[29 * Records.size :]
    context = multiprocessing.get_context(start_method)
    results = context.Queue()
    workers = [
        context.Process(target=load, args=(dataset, range(rank, 30, 2), results), daemon=True)
        for rank in range(2)
    ]
    for worker in workers:
        worker.start()
    records = results.get(timeout=3 * PATIENCE) | results.get(timeout=3 * PATIENCE)
    assert b"".join(records[index] for index in range(30)) == data
    for worker in workers:
        worker.join(PATIENCE)
        assert worker.exitcode == 0
    assert dataset[11] == data[11 * Records.size : 12 * Records.size]
