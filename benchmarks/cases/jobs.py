"""The real jobs: each file is made and read by its own library, with the ordinary call.

Each job has a list of shapes. The first is the one that the targets were set for.
"""

from functools import partial

from cases import array_jobs, record_jobs, table_jobs
from harness import KiB, MiB
from harness.case import Case

SHAPE_COUNT = 3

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

_job = partial(Case, speedup=1.8, rehearse=True)
# The simplecache:: of fsspec 2026.9.0 raises on Zarr's suffix ranges. DuckDB can reach it only as
# simplecache://, a prefix that it passes on to gcsfs as the bucket.
_job_without_simplecache = partial(_job, contenders=["ours", "gcsfs", "tuned", "limit"])
CASES = [
    _job("jobs/netcdf", array_jobs.netcdf, at_most={"MB": 25}, tunings=SEEKING),
    _job("jobs/pandas", table_jobs.pandas_columns, at_most={"MB": 40}, tunings=SEEKING),
    _job_without_simplecache(
        "jobs/duckdb", table_jobs.duckdb_queries, at_most={"MB": 40}, tunings=SEEKING
    ),
    _job("jobs/zipfile", record_jobs.zip_members, at_most={"MB": 12}, tunings=REOPENING),
    _job("jobs/tarfile", record_jobs.tar_epochs, at_most={"MB": 23}, tunings=STREAMING),
    # Zarr never opens a file, so gcsfs has nothing to tune.
    _job_without_simplecache("jobs/zarr", array_jobs.zarr_windows, at_most={"MB": 21}),
    _job("jobs/small-files", record_jobs.small_files, at_most={"MB": 21}, tunings=[NO_CACHE]),
    _job("jobs/safetensors", array_jobs.tensor_quarters, at_most={"MB": 111}, tunings=SEEKING),
    _job("jobs/json-lines", record_jobs.json_lines, at_most={"MB": 32}, tunings=STREAMING),
]
