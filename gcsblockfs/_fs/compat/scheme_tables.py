"""For webdataset and PyIceberg, which pick a GCS client from a table of their own, not fsspec's.

`test_webdataset` and `test_pyiceberg` fail without this.
"""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import fsspec

from _gcsblockfs_startup import after_import
from gcsblockfs._base.settings import FLAGS

_SCHEMES = ("gs", "gcs", "gcsblock")

_ICEBERG_OPTIONS = {
    "gcs.access": "access",
    "gcs.cache-timeout": "cache_timeout",
    "gcs.consistency": "consistency",
    "gcs.default-bucket-location": "default_location",
    "gcs.oauth2.token": "token",
    "gcs.project-id": "project",
    "gcs.requester-pays": "requester_pays",
    "gcs.service.host": "endpoint_url",
    "gcs.session-kwargs": "session_kwargs",
    "gcs.version-aware": "version_aware",
}


def _open_shard(url: str, mode: str = "rb", bufsize: int = 0, **options: object) -> Any:
    return fsspec.filesystem(url.partition(":")[0]).open(url, mode)


def _iceberg_filesystem(properties: Mapping[str, Any]) -> fsspec.AbstractFileSystem:
    options = {ours: properties[its] for its, ours in _ICEBERG_OPTIONS.items() if its in properties}
    if "session_kwargs" in options:
        options["session_kwargs"] = json.loads(options["session_kwargs"])
    if "requester_pays" in options:  # other text would be taken for a project
        options["requester_pays"] = FLAGS.get(str(options["requester_pays"]).lower(), False)
    return fsspec.filesystem("gs", **options)


# By module: the name of its table, and the entry for each of our schemes.
_ENTRIES: dict[str, tuple[str, Callable[[ModuleType], object]]] = {
    "webdataset": ("gopen_schemes", lambda module: _open_shard),
    "pyiceberg.io": ("SCHEMA_TO_FILE_IO", lambda module: [module.FSSPEC_FILE_IO]),
    "pyiceberg.io.fsspec": ("SCHEME_TO_FS", lambda module: _iceberg_filesystem),
}


def enter_scheme_tables() -> None:
    """Enter us in each library's table: now if it is imported, and otherwise when it is.

    Importing them here would take seconds, and the caller's order of imports must not matter.
    """
    for name in _ENTRIES:
        after_import(name, _enter)


def _enter(module: ModuleType) -> None:
    name = module.__name__
    table, entry = _ENTRIES[name]
    try:
        getattr(module, table).update(dict.fromkeys(_SCHEMES, entry(module)))
    except AttributeError as error:
        warnings.warn(f"{name} will not use gcsblockfs: {error}", RuntimeWarning, stacklevel=2)
