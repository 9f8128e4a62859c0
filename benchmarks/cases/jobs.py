"""Nine jobs that come back to their data, each made and read by its own library.

Each job has a list of shapes. The first is the one that the targets were set for.
"""

from collections.abc import Sequence

from cases import array_jobs as arrays
from cases import record_jobs as records
from cases import table_jobs as tables
from harness import KiB, MiB
from harness.case import Case, Job, at_most, faster
from harness.contenders import Tuning
from harness.data import Maker

WHOLE_FILE = {"cache_type": "all", "concurrency": 16}
NO_CACHE = {"cache_type": "none"}
SEEKING = [
    NO_CACHE,
    {"cache_type": "blockcache", "block_size": 256 * KiB},
    {"cache_type": "blockcache", "block_size": 8 * MiB},
    {"cache_type": "readahead", "block_size": 32 * MiB, "concurrency": 8},
    WHOLE_FILE,
]
REOPENING = [NO_CACHE, {"cache_type": "readahead", "block_size": 256 * KiB}, WHOLE_FILE]
STREAMING = [
    {"cache_type": "readahead", "block_size": 8 * MiB},
    {"cache_type": "background", "block_size": 8 * MiB},
    WHOLE_FILE,
]

# The simplecache:: of fsspec 2026.9.0 raises on Zarr's suffix ranges. DuckDB can reach it only as
# simplecache://, a prefix that it passes on to gcsfs as the bucket.
# obstore lists by an XML call that LocalGCS lacks.
CANNOT_RUN = {"duckdb": "simplecache", "zarr": "simplecache", "small-files": "obstore"}
LIBRARIES = {
    "netcdf": ["xarray", "h5netcdf", "h5py", "dask.array", "zarr"],
    "pandas": ["pandas", "pyarrow.dataset", "pyarrow.parquet"],
    "duckdb": ["duckdb"],
    "zarr": ["zarr"],
}
SCALES = {"safetensors": {"laptop": 0.25}, "small-files": {"laptop": 0.5}}


def _job(name: str, make: Maker, job: Job, most_mb: int, tunings: Sequence[Tuning]) -> Case:
    contenders = "ours", "gcsfs", "obstore", "tuned", "simplecache", "limit"
    return Case(
        f"jobs/{name}",
        make,
        job,
        targets=[*faster(1.8), *faster(1, "loopback"), *at_most(most_mb, "MB")],
        libraries=LIBRARIES.get(name, ()),
        scales=SCALES.get(name, {}),
        tunings=tunings,
        contenders=[each for each in contenders if each != CANNOT_RUN.get(name)],
    )


CASES = [
    _job("netcdf", arrays.netcdf_file, arrays.netcdf, 25, SEEKING),
    _job("pandas", tables.parquet_file, tables.pandas_columns, 40, SEEKING),
    _job("duckdb", tables.parquet_file, tables.duckdb_queries, 40, SEEKING),
    _job("zipfile", records.zip_archive, records.zip_members, 12, REOPENING),
    _job("tarfile", records.tar_archive, records.tar_epochs, 23, STREAMING),
    # Zarr never opens a file, so gcsfs has nothing to tune.
    _job("zarr", arrays.sharded_zarr, arrays.zarr_windows, 21, []),
    _job("small-files", records.small_objects, records.small_files, 21, [NO_CACHE]),
    _job("safetensors", arrays.safetensors_file, arrays.tensor_quarters, 111, SEEKING),
    _job("json-lines", records.json_lines_file, records.json_lines, 32, STREAMING),
]
