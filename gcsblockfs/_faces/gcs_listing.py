"""`GCSBlockFileSystem`, listings: a tree of directories over GCS's flat names."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from gcsblockfs._faces.gcs_info import GCSInfo
from gcsblockfs._namespace import listing
from gcsblockfs._namespace.listing import Level
from gcsblockfs._namespace.paths import Path
from gcsblockfs._namespace.walking import walk


class GCSListing(GCSInfo):
    @property
    def buckets(self) -> list[str]:
        """The project's buckets, each with a trailing slash."""
        return [info["name"] for info in listing.buckets(self._ns)]

    def ls(
        self,
        path: Path,
        detail: bool = False,
        prefix: str = "",
        versions: bool = False,
        refresh: bool = False,
        *,
        max_results: int | None = None,
        **kwargs: Any,
    ) -> list[Any]:
        """One level, or its first `max_results` entries. Sizes are the stored ones."""
        name = self._asked(path, refresh, kwargs)
        return listing.ls(self._ns, name, Level.of(prefix, versions, max_results), detail)

    def find(
        self,
        path: Path,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        prefix: str = "",
        versions: bool = False,
        *,
        refresh: bool = False,
        **kwargs: Any,
    ) -> Any:
        """The sorted names under `path`; with `detail`, a dict of their `info`."""
        name = self._asked(path, refresh, kwargs)
        return listing.find(self._ns, name, prefix, maxdepth, versions, withdirs, detail)

    def walk(
        self,
        path: Path,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: str | Callable[[OSError], object] = "omit",
        detail: bool = False,
        *,
        prefix: str = "",
        versions: bool = False,
        refresh: bool = False,
        max_results: int | None = None,
        **kwargs: Any,
    ) -> Iterator[tuple[str, Any, Any]]:
        """As fsspec's, but "omit" passes over only what is missing, not refusals or outages."""
        name, level = self._asked(path, refresh, kwargs), Level.of(prefix, versions, max_results)
        return walk(self._ns, name, level, maxdepth, topdown, on_error, detail)

    def du(
        self,
        path: Path,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        *,
        prefix: str = "",
        versions: bool = False,
        refresh: bool = False,
        **kwargs: Any,
    ) -> int | dict[str, int]:
        """The stored bytes under `path`: their `total`, or those of each name."""
        name = self._asked(path, refresh, kwargs)
        return listing.du(self._ns, name, prefix, maxdepth, versions, withdirs, total)
