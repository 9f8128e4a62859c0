"""The fixture `local_gcs`. Every pytest run loads this file, so the fixture does the importing."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from gcsblockfs.testing import LocalGCS

_PROTOCOLS = ("gcsblock", "gs", "gcs")


@pytest.fixture
def local_gcs(tmp_path_factory: pytest.TempPathFactory) -> Iterator[LocalGCS]:
    """A fresh, running `LocalGCS`, at which filesystems that are made with no options point."""
    from fsspec.config import conf

    from gcsblockfs.testing import LocalGCS

    with LocalGCS() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", server.url)
        # A developer's own settings may name a real endpoint, a key or a `cache_dir`.
        patch.setenv("FSSPEC_CONFIG_DIR", str(tmp_path_factory.mktemp("fsspec")))
        for protocol in _PROTOCOLS:
            patch.delitem(conf, protocol, raising=False)
        for name in list(os.environ):
            if name.startswith("FSSPEC_") and name.split("_")[1].lower() in _PROTOCOLS:
                patch.delenv(name)
        _forget_servers()
        try:
            yield server
        finally:
            _forget_servers()


def _forget_servers() -> None:
    """Drop what the process knows of earlier servers, one of which may have had the same port."""
    from gcsblockfs import GCSBlockFileSystem, RamCacheFileSystem
    from gcsblockfs._fs.caches import caches
    from gcsblockfs._namespace import made

    classes: list[Any] = [GCSBlockFileSystem, RamCacheFileSystem]
    while classes:
        classes[-1].clear_instance_cache()
        classes += classes.pop().__subclasses__()
    for cache in caches():
        cache.flush()
    made.forget_all()
