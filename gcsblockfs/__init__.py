"""An fsspec filesystem for Google Cloud Storage, backed by one shared block cache in RAM."""

from __future__ import annotations

import importlib
import sys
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

__version__ = "0.2.0"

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

# Where each name is defined. Pickles and `to_json` say "gcsblockfs.NAME", so no name may leave.
_NAMES_BY_MODULE = {
    "_base.stats": ["Stats"],
    "_base.status": [
        *("Code", "OutOfRangeError", "ReadResult", "Status", "StatusError"),
        *("AlreadyExistsError", "DeadlineError", "NotFoundError", "RefusedError"),
        *("UnimplementedError", "UsageError"),
    ],
    "_cache.ram_cache": ["RamFileBlockCache"],
    "_sources.fetcher": ["ObjectFetcher", "ObjectVersion"],
    # Imported on first use, so that the bare cache loads nothing of fsspec, HTTP or GCS.
    "_sources.gcs.public": ["GCSFetcher"],
    "_faces.gcs_fs": ["GCSBlockFileSystem", "GSFileSystem", "register"],
    "_faces.ramcache_fs": ["RamCacheFileSystem"],
    "_faces.read_file": ["reopen_file"],
    "_faces.status_files": ["RandomAccessFile", "WritableFile"],
    "_faces.status_fs": ["FileStatistics", "StatusFileSystem"],
    "_faces.upath": ["GCSBlockPath"],
}


def _publish_loaded() -> None:
    """Give what has been imported so far its public path."""
    for module, names in _NAMES_BY_MODULE.items():
        for name in names:
            if found := getattr(sys.modules.get(f"{__name__}.{module}"), name, None):
                found.__module__ = __name__


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            found = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            _publish_loaded()
            globals()[name] = found
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_publish_loaded()
