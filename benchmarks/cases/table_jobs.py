"""Jobs on a Parquet file: pandas and DuckDB."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from harness.case import Dataset, Run, Trial, check

if TYPE_CHECKING:
    import pandas as pd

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


def pandas_columns(data: Dataset) -> Trial:
    """pandas: 2 of 40 columns from 100 MB in 10 row groups; then a query that shares one."""
    import pandas as pd

    table = _write_parquet(data)
    first, second, third = table.columns
    queries = [[first, second], [second, third]]

    def trial(run: Run) -> None:
        path, fs = run.store.path(NAME), run.store.fs
        with run.timed():
            frames = [pd.read_parquet(path, columns=query, filesystem=fs) for query in queries]
        for query, frame in zip(queries, frames, strict=True):
            check(frame.equals(table[query]), "values")

    return trial


def duckdb_queries(data: Dataset) -> Trial:
    """DuckDB: three queries on 100 MB of Parquet."""
    import duckdb

    table = _write_parquet(data)
    first, second, third = table.columns
    answers = {
        f"SELECT avg({first}) FROM {{}}": table[first].mean(),
        f"SELECT count(*) FROM {{}} WHERE {second} > 0.5": (table[second] > 0.5).sum(),
        f"SELECT median({third}) FROM {{}}": table[third].median(),
    }
    # Without httpfs, the registered filesystem is the only way to the URL.
    config = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}

    def trial(run: Run) -> None:
        fs, path = run.store.fs, run.store.path(NAME)
        with duckdb.connect(config=config) as connection:
            # DuckDB's threads seek and read one handle with no lock, which goes wrong on Python's
            # local files. So the limit uses DuckDB's own reader.
            if run.store.protocol != "file":
                connection.register_filesystem(fs)
                protocol = fs.protocol if isinstance(fs.protocol, str) else fs.protocol[0]
                path = f"{protocol}://{path}"
            source = f"read_parquet('{path}')"
            with run.timed():
                got = [connection.execute(query.format(source)).fetchone()[0] for query in answers]
        check(np.allclose(got, list(answers.values()), rtol=1e-10, atol=0), "values")

    return trial


def _write_parquet(data: Dataset) -> "pd.DataFrame":
    """Write the file and return the three columns that the queries use, which lie apart."""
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
    table.to_parquet(data.folder / NAME, row_group_size=rows, compression=shape.compression)
    return table.iloc[:, [shape.columns * tenths // 10 for tenths in (1, 4, 8)]].copy()
