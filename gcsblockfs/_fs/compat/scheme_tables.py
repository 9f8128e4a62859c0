"""For webdataset and PyIceberg, which pick a GCS client from a table of their own, not fsspec's.

`test_webdataset` and `test_pyiceberg` fail without this.
"""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import fsspec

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
        is_set = str(options["requester_pays"]).lower() in ("true", "t", "yes", "y", "on", "1")
        options["requester_pays"] = is_set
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
    if _AfterImport not in sys.meta_path:
        sys.meta_path.insert(0, _AfterImport)
    for name in _ENTRIES:
        if module := sys.modules.get(name):
            _enter(name, module)


def _enter(name: str, module: ModuleType) -> None:
    table, entry = _ENTRIES[name]
    try:
        getattr(module, table).update(dict.fromkeys(_SCHEMES, entry(module)))
    except AttributeError as error:
        warnings.warn(f"{name} will not use gcsblockfs: {error}", RuntimeWarning, stacklevel=2)


class _AfterImport:
    """A finder that leaves the finding to the others, and acts once the module has run."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _ENTRIES:
            return None
        # Only the later finders: an earlier one that delegates like this would ask us again.
        later = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _EnteringLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _EnteringLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        self._loader.exec_module(module)
        _enter(module.__name__, module)
