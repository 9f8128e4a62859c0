"""An fsspec filesystem for Google Cloud Storage, backed by one shared block cache in RAM."""

from __future__ import annotations

import importlib
import pkgutil
import sys
import types
from typing import TYPE_CHECKING, Any

from gcsblockfs._base.stats import Stats
from gcsblockfs._base.status import Code, OutOfRangeError, ReadResult, Status, StatusError
from gcsblockfs._cache.ram_cache import RamFileBlockCache
from gcsblockfs._sources.fetcher import ObjectFetcher, ObjectVersion

if TYPE_CHECKING:
    from gcsblockfs._fs.gcs_fs import GCSBlockFileSystem, register
    from gcsblockfs._fs.metrics import export_metrics
    from gcsblockfs._fs.ramcache_fs import RamCacheFileSystem
    from gcsblockfs._fs.status_files import RandomAccessFile, WritableFile
    from gcsblockfs._fs.status_fs import FileStatistics, StatusFileSystem
    from gcsblockfs._gcs.public import GCSFetcher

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
    "export_metrics",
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
    "_gcs.public": ["GCSFetcher"],
    "_fs.gcs_fs": ["GCSBlockFileSystem", "GSFileSystem", "register"],
    "_fs.metrics": ["export_metrics"],
    "_fs.ramcache_fs": ["RamCacheFileSystem"],
    "_fs.read_file": ["reopen_file"],
    "_fs.status_files": ["RandomAccessFile", "WritableFile"],
    "_fs.status_fs": ["FileStatistics", "StatusFileSystem"],
    "_fs.compat.upath": ["GCSBlockPath"],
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


def _keep_stored_path(module: str, homes: dict[str, str]) -> None:
    """Let an import path that stored pickles and JSON name go on finding its objects."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(name)
        return pkgutil.resolve_name(homes[name])

    sys.modules[f"{__name__}.{module}"] = stand_in = types.ModuleType(f"{__name__}.{module}")
    vars(stand_in).update(__getattr__=find, __path__=[])


def _public(*names: str) -> dict[str, str]:
    return {name: f"{__name__}:{name}" for name in names}


for _module, _homes in {
    "_faces": {},
    "_faces.gcs_fs": _public("GCSBlockFileSystem", "GSFileSystem"),
    "_faces.ramcache_fs": _public("RamCacheFileSystem"),
    "_faces.read_file": {"_reopen": f"{__name__}:reopen_file"},
    "_faces.status_fs": _public("FileStatistics", "StatusFileSystem"),
    "_faces.upath": _public("GCSBlockPath"),
    "_reading": {},
    "_reading.versions": {"Name": f"{__name__}._catalog.answers:Name"},
    "_sources.gcs": {},
    "_sources.gcs.public": _public("GCSFetcher"),
}.items():
    _keep_stored_path(_module, _homes)
_publish_loaded()
