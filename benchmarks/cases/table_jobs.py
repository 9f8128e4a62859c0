"""Jobs on a Parquet file: pandas and DuckDB."""

from typing import NamedTuple

import numpy as np

from cases.access import duckdb_on
from harness.case import Run
from harness.data import Dataset

NAME = "table.parquet"


class ParquetShape(NamedTuple):
    columns: int
    row_groups: int
    rows_per_group: int
    compression: str


PARQUET_SHAPES = [
    ParquetShape(columns=40, row_groups=10, rows_per_group=31_500, compression="snappy"),
    ParquetShape(columns=100, row_groups=32, rows_per_group=3_000, compression="zstd"),
    ParquetShape(columns=16, row_groups=4, rows_per_group=300_000, compression="none"),
]


def parquet_file(data: Dataset) -> None:
    import pandas as pd

    shape = data.pick(PARQUET_SHAPES)
    groups, rows = data.scaled(shape.row_groups), shape.rows_per_group
    rng = np.random.default_rng(0)

    def column() -> np.ndarray:
        # Each chunk has its own share of nulls, so chunks vary in size as real ones do.
        values = rng.random((groups, rows))
        values[rng.random((groups, rows)) < rng.uniform(0, 0.4, (groups, 1))] = np.nan
        return values.ravel()

    table = pd.DataFrame({f"c{index:03}": column() for index in range(shape.columns)})
    table.to_parquet(data.file(NAME), row_group_size=rows, compression=shape.compression)


def pandas_columns(run: Run) -> object:
    """pandas: 2 of 40 columns from 100 MB in 10 row groups; then a query that shares one."""
    import pandas as pd

    first, second, third = _columns_apart(run.data)
    queries = [[first, second], [second, third]]
    path, fs = run.store.path(NAME), run.store.fs
    with run.timed():
        frames = [pd.read_parquet(path, columns=query, filesystem=fs) for query in queries]
    return [frame.to_numpy().tobytes() for frame in frames]


def duckdb_queries(run: Run) -> object:
    """DuckDB: three queries on 100 MB of Parquet."""
    first, second, third = _columns_apart(run.data)
    with duckdb_on(run.store, NAME) as (connection, source), run.timed():
        queries = [
            f"SELECT avg({first}) FROM {source}",
            f"SELECT count(*) FROM {source} WHERE {second} > 0.5",
            f"SELECT median({third}) FROM {source}",
        ]
        # The last digits of a sum depend on the order in which threads finish.
        return [round(connection.execute(query).fetchone()[0], 10) for query in queries]


def _columns_apart(data: Dataset) -> list[str]:
    columns = data.pick(PARQUET_SHAPES).columns
    return [f"c{columns * tenths // 10:03}" for tenths in (1, 4, 8)]
