"""What every filesystem of the package has: reading through the shared cache."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import operator
import os
from collections.abc import Callable, Iterable
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.utils import isfilelike

from gcsblockfs._base.ranges import Slice
from gcsblockfs._base.settings import Settings
from gcsblockfs._base.stats import Counters, Stats
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.versions import Name
from gcsblockfs._faces.bulk import FILES_AT_ONCE, Expansion, Plan, transfer_all
from gcsblockfs._faces.local_files import distinct_local_paths, staged
from gcsblockfs._faces.options import refuse_unknown
from gcsblockfs._faces.read_file import ReadFile
from gcsblockfs._objects.reader import Content, Reader
from gcsblockfs._objects.shared import shared_cache
from gcsblockfs._sources.fetcher import ObjectVersion, Source

Info = dict[str, Any]


def file_info(path: str, version: ObjectVersion, size: int) -> Info:
    """A dict that the caller may change."""
    info = {"generation": version.generation, **(version.details or {})}
    if "metadata" in info:
        info["metadata"] = copy.copy(info["metadata"])
    info.update(name=path, size=size, type="file")
    return info


class CachingFileSystem(AbstractFileSystem):  # type: ignore[misc]
    def __init__(self, settings: Settings, create_source: Callable[[Counters], Source]) -> None:
        super().__init__()
        cache = shared_cache(settings)
        source = create_source(cache.store.counters)
        if settings.cache_dir is not None:
            source = _with_host_tier(source, settings.cache_dir, settings, cache.store.counters)
        self._reader = Reader(cache, source, settings)

    def _name(self, path: Any, generation: Any = None) -> Name:
        """The object that a user's path means."""
        raise NotImplementedError

    def _expand(self, path: Any, recursive: bool, maxdepth: int | None) -> Expansion:
        raise NotImplementedError

    def _create_directory(self, path: str) -> None:
        """Make a directory that exists although it is empty."""
        self.makedirs(path, exist_ok=True)

    def stats(self) -> Stats:
        """The counters of the cache, which filesystems with the same cache settings share."""
        return self._reader.cache.store.stats()

    def flush_caches(self) -> None:
        """Empty this process's blocks and metadata. `cache_dir` is left alone."""
        self._reader.cache.flush()

    def invalidate_cache(self, path: Any = None) -> None:
        """Ask again for the metadata of `path` and all under it. Unchanged objects stay cached."""
        self._reader.cache.metadata.expire("" if path is None else self._strip_protocol(path))

    def prefetch(
        self, path: Any, ranges: Iterable[Slice] | None = None, wait: bool = False
    ) -> None:
        """Start loading `(start, end)` ranges of an object, or all of it, into the cache.

        A hint: it takes at most half of `max_bytes`, and what fails is fetched when it is read.
        """
        name = self._name(path)
        try:
            slices = [(None, None)] if ranges is None else [(a, b) for a, b in ranges]
        except (TypeError, ValueError):
            raise invalid(f"{name.path}: ranges must be (start, end) pairs: {ranges!r}") from None
        self._reader.prefetch(name, [_slice(name, *each) for each in slices], wait)

    def _open_for_reading(self, name: Name) -> ReadFile:
        return ReadFile(self, name, *self._reader.open(name))

    def _details_of(self, content: Content) -> Info:
        version = content.version
        if version.details is None:
            with contextlib.suppress(FileNotFoundError):
                live = self._reader.versions.get(Name(content.path), with_details=True)
                version = live if live.generation == version.generation else version
        return file_info(content.path, version, content.size)

    def ukey(self, path: Any) -> str:
        info = self.info(path)
        identity = (info["name"], info.get("generation"), info["size"])
        return hashlib.sha256(repr(identity).encode()).hexdigest()

    def checksum(self, path: Any) -> int:
        """A number that is the same for as long as the object's version is."""
        return int(self.ukey(path)[:32], 16)

    def cat_file(
        self,
        path: Any,
        start: int | None = None,
        end: int | None = None,
        generation: Any = None,
        **kwargs: Any,
    ) -> bytes:
        """The bytes that `content[start:end]` would give."""
        refuse_unknown(str(path), kwargs)
        return self._cat_slices(self._name(path, generation), [(start, end)])[0]

    def head(self, path: Any, size: int = 1024) -> bytes:
        return self.cat_file(path, 0, size)

    def tail(self, path: Any, size: int = 1024) -> bytes:
        return self.cat_file(path, -size, None if size else 0)

    def _cat_slices(self, name: Name, slices: list[Slice]) -> list[bytes]:
        return self._reader.cat_slices(name, [_slice(name, *each) for each in slices])

    def cat_ranges(
        self,
        paths: list[Any],
        starts: Any,
        ends: Any,
        max_gap: int | None = None,
        on_error: str = "return",
        **kwargs: Any,
    ) -> list[bytes | Exception]:
        """Fetch all ranges at once. Neighbours are joined anyway, so `max_gap` has no effect."""
        refuse_unknown("cat_ranges", kwargs)
        if not isinstance(paths, list):
            raise TypeError(f"cat_ranges: paths must be a list, not {type(paths).__name__}")
        starts, ends = (
            list(each) if isinstance(each, Iterable) else [each] * len(paths)
            for each in (starts, ends)
        )
        if not len(paths) == len(starts) == len(ends):
            raise invalid(f"cat_ranges: {len(paths)} paths, {len(starts)} starts, {len(ends)} ends")
        positions: dict[Any, list[int]] = {}
        for position, path in enumerate(paths):
            positions.setdefault(path, []).append(position)
        found: dict[int, bytes | Exception] = {}

        def fetch(path: Any) -> None:
            try:
                slices = [(starts[position], ends[position]) for position in positions[path]]
                pieces = self._cat_slices(self._name(path), slices)
                found.update(zip(positions[path], pieces, strict=True))
            except Exception as error:
                if on_error != "return":
                    raise
                found.update(dict.fromkeys(positions[path], error))

        run_all(fetch, list(positions), FILES_AT_ONCE)
        return [found[position] for position in range(len(paths))]

    def cat(
        self, path: Any, recursive: bool = False, on_error: str = "raise", **kwargs: Any
    ) -> Any:
        if isinstance(path, list) and not path:
            return {}
        expansion = self._expand(path, recursive, kwargs.pop("maxdepth", None))
        paths = sorted(name for name, kind in expansion.items() if kind != "directory")
        if not isinstance(path, list) and paths == [self._strip_protocol(path)]:
            return self.cat_file(paths[0], **kwargs)

        def fetch(name: str) -> bytes | Exception:
            try:
                return self.cat_file(name, **kwargs)
            except Exception as error:
                if on_error == "raise":
                    raise
                return error

        found = zip(paths, run_all(fetch, paths, FILES_AT_ONCE), strict=True)
        return {name: data for name, data in found if on_error == "return" or type(data) is bytes}

    def get_file(
        self,
        rpath: Any,
        lpath: Any = None,
        callback: Callback | None = DEFAULT_CALLBACK,
        outfile: Any = None,
        generation: Any = None,
        **kwargs: Any,
    ) -> None:
        """Download an object. Nothing reaches `lpath` until all of it has passed its checksum."""
        refuse_unknown(str(rpath), kwargs)
        if outfile is None and isfilelike(lpath):
            outfile = lpath
        if outfile is None and self.isdir(rpath):
            os.makedirs(lpath, exist_ok=True)
            return
        name, progress = self._name(rpath, generation), callback or DEFAULT_CALLBACK
        self._reader.versions.get(name, with_details=True)  # fails before any folder is made

        def report(written: int, size: int) -> None:
            if written == 0:
                progress.set_size(size)
            progress.absolute_update(written)

        with staged(name.path, lpath, outfile) as file:
            self._reader.download(name, file, report)

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Callback = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        plan = Plan(self, self._expand)
        pairs = plan.pairs("get", rpath, lpath, recursive=recursive, maxdepth=maxdepth)

        def download(source: str, destination: str, child: Callback) -> None:
            if plan.types.get(source) == "directory":
                os.makedirs(destination, exist_ok=True)
            else:
                self.get_file(source, destination, callback=child, **kwargs)

        transfer_all(distinct_local_paths(pairs, plan.types), download, callback)


def _slice(name: Name, start: Any, end: Any) -> Slice:
    try:
        return (
            None if start is None else operator.index(start),
            None if end is None else operator.index(end),
        )
    except TypeError:
        raise invalid(f"{name.path}: start={start!r} and end={end!r} must be integers") from None


def _with_host_tier(source: Source, path: str, settings: Settings, counters: Counters) -> Source:
    if os.name != "posix":
        raise StatusError(Code.UNIMPLEMENTED, f"cache_dir={path!r}: needs POSIX file locks")
    from gcsblockfs._sources.host.tier import HostTier

    return HostTier(source, path, settings, counters)
