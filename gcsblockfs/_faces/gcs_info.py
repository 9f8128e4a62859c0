"""`GCSBlockFileSystem`, what one name is: a file, a directory or nothing."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.versions import Name
from gcsblockfs._faces.gcs_base import GCSBase
from gcsblockfs._faces.options import refuse_unknown
from gcsblockfs._namespace import stat
from gcsblockfs._namespace.entries import Info
from gcsblockfs._namespace.paths import Path
from gcsblockfs._namespace.transfers import FILES_AT_ONCE

# Where one of these cannot work, ignoring it would change the answer.
_NARROWING_OPTIONS = ("delimiter", "max_results", "prefix", "refresh", "versions")


class GCSInfo(GCSBase):
    @property
    def _ns(self) -> stat.Namespace:
        return stat.Namespace(
            self._reader, self._listings, self._api, self._split_generation, self.invalidate_cache
        )

    def _asked(
        self, path: Path, refresh: bool, options: dict[str, Any], generation: Any = None
    ) -> Name:
        """The name that a question is about, once its common arguments are dealt with."""
        name = self._split_generation(path, generation)
        if options:
            # fsspec's wrappers hand `detail` and `on_error` to every question.
            given = {k: v for k, v in options.items() if v and k not in ("detail", "on_error")}
            refuse_unknown(repr(name.path), given, _NARROWING_OPTIONS)
        if refresh:
            self.invalidate_cache(name.path)
        return name

    def _lands_inside(self, path: str) -> bool:
        return stat.lands_inside(self._ns, path)

    def info(
        self,
        path: Path,
        generation: int | str | None = None,
        *,
        refresh: bool = False,
        **kwargs: Any,
    ) -> Info:
        """An object's metadata under gcsfs's keys, or a directory's. The object wins."""
        return stat.info(self._ns, self._asked(path, refresh, kwargs, generation))

    def exists(
        self,
        path: Path,
        generation: int | str | None = None,
        *,
        refresh: bool = False,
        **kwargs: Any,
    ) -> bool:
        """Whether it is a file or a directory. Raises on a refusal or an outage."""
        return stat.look_up(self._ns, self._asked(path, refresh, kwargs, generation)) is not None

    def isfile(self, path: Path) -> bool:
        """Whether it is an object, and no marker. Raises on a refusal or an outage."""
        return stat.is_file(self._ns, self._split_generation(path))

    def isdir(self, path: Path) -> bool:
        """Whether it is a directory, and no object. Raises on a refusal or an outage."""
        return stat.is_directory(self._ns, self._split_generation(path))

    def size(self, path: Path) -> int:
        """How many bytes a read of the whole object gives; 0 for a directory."""
        return stat.size(self._ns, self._split_generation(path))

    def sizes(self, paths: Iterable[Path]) -> list[int]:
        """The `size` of each, asked side by side."""
        return run_all(self.size, list(paths), FILES_AT_ONCE)

    def modified(self, path: Path) -> datetime:
        """When the object or its metadata last changed."""
        return stat.time(self._ns, self._split_generation(path), "mtime")

    def created(self, path: Path) -> datetime:
        """When this version of the object was stored."""
        return stat.time(self._ns, self._split_generation(path), "ctime")

    def getxattr(self, path: Path, attr: str) -> str:
        """One value of the object's custom metadata. Raises `KeyError` if there is none."""
        return str(self.info(path).get("metadata", {})[attr])
