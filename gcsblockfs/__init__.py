"""An fsspec filesystem for Google Cloud Storage, backed by one shared block cache in RAM."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from gcsblockfs._base.stats import Stats
from gcsblockfs._base.status import Code, OutOfRangeError, ReadResult, Status, StatusError
from gcsblockfs._cache.ram_cache import RamFileBlockCache
from gcsblockfs._sources.fetcher import ObjectFetcher, ObjectVersion

if TYPE_CHECKING:
    from gcsblockfs._faces.gcs_fs import GCSBlockFileSystem, register
    from gcsblockfs._faces.ramcache_fs import RamCacheFileSystem
    from gcsblockfs._faces.status_files import RandomAccessFile, WritableFile
    from gcsblockfs._faces.status_fs import FileStatistics, StatusFileSystem
    from gcsblockfs._sources.gcs.public import GCSFetcher

__version__ = "0.1.0"

__all__ = [
    "Code",
    "FileStatistics",
    "GCSBlockFileSystem",
    "GCSFetcher",
    "ObjectFetcher",
    "ObjectVersion",
    "OutOfRangeError",
    "RamCacheFileSystem",
    "RamFileBlockCache",
    "RandomAccessFile",
    "ReadResult",
    "Stats",
    "Status",
    "StatusError",
    "StatusFileSystem",
    "WritableFile",
    "register",
]

# Imported on first use, so that the bare cache loads nothing of fsspec, HTTP or GCS.
_MODULE_OF = {
    "FileStatistics": "_faces.status_fs",
    "GCSBlockFileSystem": "_faces.gcs_fs",
    "GCSFetcher": "_sources.gcs.public",
    "RamCacheFileSystem": "_faces.ramcache_fs",
    "RandomAccessFile": "_faces.status_files",
    "StatusFileSystem": "_faces.status_fs",
    "WritableFile": "_faces.status_files",
    "register": "_faces.gcs_fs",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
