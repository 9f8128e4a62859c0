"""What every filesystem of the package has: reading through the shared cache."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from glob import has_magic
from typing import IO, Any, Literal, TypeVar, cast

from fsspec import AbstractFileSystem, url_to_fs
from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.utils import isfilelike, stringify_path

from gcsblockfs._base.advice import Setting
from gcsblockfs._base.clock import RequestTime
from gcsblockfs._base.counters import Counters
from gcsblockfs._base.forking import is_worker
from gcsblockfs._base.ranges import Slice
from gcsblockfs._base.settings import Settings
from gcsblockfs._base.signals import raised_by_signal_handler
from gcsblockfs._base.stats import Details, Stats
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._base.trace import Tracer
from gcsblockfs._base.waiting import Steps, block_on, gather
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.freshness import Trust, steps_of
from gcsblockfs._catalog.versions import Versions
from gcsblockfs._fs.caches import Cache
from gcsblockfs._fs.construction import FileSystemClass
from gcsblockfs._fs.job import join_job
from gcsblockfs._fs.local_files import staged
from gcsblockfs._fs.options import refuse_unknown
from gcsblockfs._fs.read_file import ReadFile
from gcsblockfs._fs.replaying import replaying
from gcsblockfs._fs.secrets import public_options
from gcsblockfs._gcs.api import Api
from gcsblockfs._namespace.entries import Info, file_info
from gcsblockfs._namespace.paths import Path, Paths, as_given
from gcsblockfs._namespace.planning import Expansions, Given, merged
from gcsblockfs._namespace.transfers import FILES_AT_ONCE, as_text, get_all
from gcsblockfs._objects.first_fetch import FirstFetches
from gcsblockfs._objects.sizing import Sizing
from gcsblockfs._objects.stored import Stored
from gcsblockfs._prefetch.plans import prefetch_many, prefetch_one
from gcsblockfs._prefetch.prefetcher import Prefetcher
from gcsblockfs._prefetch.visits import Visits
from gcsblockfs._read.reader import Content, Reader
from gcsblockfs._read.resolver import Resolver
from gcsblockfs._scheduler.scheduler import background, scheduler_of
from gcsblockfs._sources.fetcher import Source

T = TypeVar("T")

# One bound for all ranges, or one for each.
Bounds = int | Iterable[int | None] | None


class CachingFileSystem(AbstractFileSystem, metaclass=FileSystemClass):  # type: ignore[misc]
    """What `GCSBlockFileSystem` and `RamCacheFileSystem` share: every way of reading."""

    def __init__(
        self,
        settings: Settings,
        cache: Cache,
        source: Source,
        api: Api | None = None,
        is_billed: bool = False,
    ) -> None:
        """`api` is given if `source` is GCS itself."""
        AbstractFileSystem.__init__(self)  # not `AsyncFileSystem`'s, which starts an event loop
        if settings.cache_dir is not None:
            source = _with_host_tier(source, settings.cache_dir, settings, cache.store.counters)
        self._shared, store = cache, cache.store
        self._scheduler = scheduler = scheduler_of(source.link)
        self._versions = versions = Versions(cache.metadata, source, settings, api)
        self._freshness = versions.freshness
        self._sizing = sizing = Sizing(store, scheduler, settings, is_billed)
        locate = partial(Stored, source, store, scheduler, sizing, cache.checksums)
        first_fetches = FirstFetches(versions, store, scheduler, locate, sizing.has_cache_dir)
        parts = versions, store, scheduler, sizing, first_fetches, locate
        self._prefetcher = Prefetcher(*parts, cache.predictors)
        self._visits = Visits(self._prefetcher)
        resolver = Resolver(*parts, self._prefetcher.opening_range)
        self._reader = Reader(versions, scheduler, resolver, self._visits, locate, cache)
        join_job(cache, sizing)

    def _name(self, path: Any, generation: Any = None) -> Name:
        """The object that a user's path means."""
        raise NotImplementedError

    def _expand(
        self, given: Given, recursive: bool, maxdepth: int | None, **options: bool
    ) -> Expansions:
        """What each path means. The options are `Expander`'s."""
        raise NotImplementedError

    def _lands_inside(self, path: str) -> bool:
        """Whether every process takes `path` for a directory to put things in."""
        return bool(self.isdir(path))

    def _create_directory(self, path: str) -> None:
        """Make a directory that exists although it is empty."""
        self.makedirs(path, exist_ok=True)

    def _remove_contents(self, root: str) -> None:
        """Delete all that is in a top-level directory."""
        self.rm(self.ls(root, detail=False), recursive=True)

    def to_dict(self, *, include_password: bool = True) -> dict[str, Any]:
        """The class and its options. Without `include_password`, they hold no key or token."""
        if include_password:
            return dict(super().to_dict())
        # fsspec itself leaves out only an option named `password`.
        public, names = object.__new__(type(self)), inspect.signature(type(self)).parameters
        options = dict(zip(names, self.storage_args, strict=False)) | self.storage_options
        public.storage_args, public.storage_options = (), public_options(options)
        return dict(AbstractFileSystem.to_dict(public))

    def stats(self) -> Stats:
        """The counters of the cache, which filesystems with the same cache settings share.

        Printed, they also show the link as measured and the one thing most worth changing.
        """
        link, store, sizing = self._scheduler.link, self._shared.store, self._sizing
        stats = store.stats()
        details = Details(
            link.latency if link.has_latency else None,
            link.bandwidth if link.has_bandwidth else None,
            store.account.allowance(),
            Setting(store.max_bytes, sizing.is_sparing, is_worker() and not sizing.has_cache_dir),
            dict([*store.counters.totals().items(), *store.counters.labelled().items()]),
        )
        return replace(stats, _details=details)

    @contextlib.contextmanager
    def trace(self, path: Path) -> Iterator[None]:
        """Write the block's requests and waits to a local file that Perfetto opens.

        It covers every filesystem that shares this one's cache, and keeps the last 100,000 events.
        """
        counters = self._shared.store.counters
        with open(os.path.expanduser(path), "w", encoding="utf-8") as file:
            outer, tracer = counters.tracer, Tracer()
            counters.tracer = tracer
            try:
                yield
            finally:
                counters.tracer = outer
                tracer.write(file)

    def replay(self, path: Path) -> contextlib.AbstractContextManager[None]:
        """Prefetch the block along the recording at `path`, if there is one, and record it there.

        `path` is a local file or a URL. It covers every filesystem that shares this one's cache,
        and workers that are forked inside the block.
        """
        if not isinstance(text := stringify_path(path), str) or not text:
            raise invalid(f"replay: expected the path or URL of a recording, not {path!r}")
        return replaying(self._prefetcher, text, self._filesystem_of)

    def _filesystem_of(self, url: str) -> AbstractFileSystem:
        return url_to_fs(url)[0]

    def flush_caches(self) -> None:
        """Empty this process's blocks and metadata. `cache_dir` is left alone."""
        self._shared.flush()

    def invalidate_cache(self, path: Path | None = None) -> None:
        """Ask again for the metadata of `path` and all under it. Unchanged objects stay cached."""
        self._shared.metadata.expire("" if path is None else as_given(self._strip_protocol(path)))

    def prefetch(
        self,
        path: Path | Iterable[Path],
        ranges: Iterable[Slice] | None = None,
        wait: bool = False,
    ) -> None:
        """Start loading an object, a list of them, a pattern or a directory into the cache.

        Many objects are fetched in their order, as far ahead of their reader as the budget allows.
        `ranges` limits each to these `(start, end)` pairs. It is a hint: what fails is fetched
        when it is read. With `wait`, it returns once all that fits has arrived.
        """
        try:
            pairs = [(None, None)] if ranges is None else [(a, b) for a, b in ranges]
        except (TypeError, ValueError):
            raise invalid(f"{path!r}: ranges must be (start, end) pairs: {ranges!r}") from None
        slices, prefetcher = [_slice(path, *each) for each in pairs], self._prefetcher
        began = self._freshness.start()
        trust = _as_step(began, self._freshness.for_call)
        if isinstance(path, str | os.PathLike) or not isinstance(path, Iterable):
            expand = partial(_as_step, began, self._files_of, path)
            prefetch_one(prefetcher, self._prefetchable(path), expand, slices, wait, trust)
        else:
            prefetch_many(prefetcher, [self._name(each) for each in path], slices, wait, trust)

    def _prefetchable(self, path: Path) -> Name | None:
        """The object that `path` may name, or None if it can only be a directory."""
        text = as_given(self._strip_protocol(path))
        return None if text.endswith("/") or (text and "/" not in text) else self._name(path)

    def _files_of(self, path: Path) -> list[Name]:
        expansion = merged(self._expand(as_text(path, self._strip_protocol), True, None))
        return [Name(name) for name, kind in sorted(expansion.items()) if kind != "directory"]

    def _open_for_reading(self, name: Name) -> ReadFile:
        return ReadFile(self, name, *self._reader.open(name))

    def _details_of(self, content: Content) -> Info:
        version = content.version
        if version.details is None:
            with contextlib.suppress(FileNotFoundError):
                name, versions = Name(content.path), self._versions
                live = versions.get(name, versions.trust_for(name), with_details=True)
                version = live if live.generation == version.generation else version
        return file_info(content.path, version, content.size)

    def ukey(self, path: Path) -> str:
        """A text that is the same for as long as the object's version is."""
        info = self.info(path)
        identity = (info["name"], info.get("generation"), info["size"])
        return hashlib.sha256(repr(identity).encode()).hexdigest()

    def checksum(self, path: Path) -> int:
        """A number that is the same for as long as the object's version is."""
        return int(self.ukey(path)[:32], 16)

    def cat_file(
        self,
        path: Path,
        start: int | None = None,
        end: int | None = None,
        generation: int | str | None = None,
        **kwargs: Any,
    ) -> bytes:
        """The bytes that `content[start:end]` would give."""
        return block_on(self._reading_file(path, None, start, end, generation, **kwargs))

    def head(self, path: Path, size: int = 1024) -> bytes:
        """The first `size` bytes."""
        return self.cat_file(path, 0, size)

    def tail(self, path: Path, size: int = 1024) -> bytes:
        """The last `size` bytes."""
        return self.cat_file(path, -size, None if size else 0)

    def cat_ranges(
        self,
        paths: list[Path] | list[str],
        starts: Bounds,
        ends: Bounds,
        max_gap: int | None = None,
        on_error: Literal["return", "raise"] = "return",
        **kwargs: Any,
    ) -> list[bytes | Exception]:
        """Fetch all ranges at once. Neighbours are joined anyway, so `max_gap` has no effect."""
        return block_on(self._reading_ranges(paths, starts, ends, on_error, **kwargs))

    def cat(
        self,
        path: Path | list[Path] | list[str],
        recursive: bool = False,
        on_error: Literal["raise", "omit", "return"] = "raise",
        callback: Callback | None = None,
        **kwargs: Any,
    ) -> bytes | dict[str, bytes | Exception]:
        """One object's bytes, or a dict by name for a list, a pattern or a directory.

        `callback` counts objects.
        """
        paths, trust = self._paths_to_cat(path, recursive, kwargs.pop("maxdepth", None))
        return block_on(self._reading_files(paths, trust, on_error, callback, **kwargs))

    # The reads that the blocking methods and the coroutines share. `bulk` is the trust of a call
    # that names many objects.

    async def _reading_slices(
        self, name: Name, slices: list[Slice], bulk: Trust | None
    ) -> list[bytes]:
        return await self._reader.cat(name, [_slice(name.path, *s) for s in slices], bulk)

    async def _reading_file(
        self,
        path: Path,
        bulk: Trust | None,
        start: int | None = None,
        end: int | None = None,
        generation: int | str | None = None,
        **kwargs: Any,
    ) -> bytes:
        if kwargs:
            refuse_unknown(repr(str(path)), kwargs)
        name = self._name(path, generation)
        return (await self._reading_slices(name, [(start, end)], bulk))[0]

    def _reading_as_cat_file(self, path: Path, bulk: Trust | None, **kwargs: Any) -> Steps[bytes]:
        """Read an object, through `cat_file` itself if a subclass or a patch has replaced that."""
        if getattr(self.cat_file, "__func__", None) is _OWN_CAT_FILE:
            return self._reading_file(path, bulk, **kwargs)
        return background.call(
            partial(_as_step, bulk and bulk.began, self.cat_file, path, **kwargs)
        )

    async def _reading_ranges(
        self, paths: Sequence[Path], starts: Bounds, ends: Bounds, on_error: str, **kwargs: Any
    ) -> list[bytes | Exception]:
        refuse_unknown("cat_ranges", kwargs)
        if not isinstance(paths, list):
            raise TypeError(f"cat_ranges: paths must be a list, not {type(paths).__name__}")
        firsts, lasts = (
            list(each) if isinstance(each, Iterable) else [each] * len(paths)
            for each in (starts, ends)
        )
        if not len(paths) == len(firsts) == len(lasts):
            raise invalid(
                f"cat_ranges: {len(paths)} paths, {len(firsts)} starts, {len(lasts)} ends"
            )
        positions: dict[Path, list[int]] = {}
        for position, path in enumerate(paths):
            positions.setdefault(path, []).append(position)
        found: dict[int, bytes | Exception] = {}
        bulk = self._freshness.for_call() if len(positions) > 1 else None

        async def fetch(path: Path) -> None:
            try:
                slices = [(firsts[position], lasts[position]) for position in positions[path]]
                pieces = await self._reading_slices(self._name(path), slices, bulk)
                found.update(zip(positions[path], pieces, strict=True))
            except Exception as error:
                if on_error != "return" or raised_by_signal_handler(error):
                    raise
                found.update(dict.fromkeys(positions[path], error))

        await gather(map(fetch, positions), FILES_AT_ONCE)
        return [found[position] for position in range(len(paths))]

    def _paths_to_cat(
        self, path: Path | list[Path] | list[str], recursive: bool, maxdepth: Any
    ) -> tuple[list[str], Trust | None]:
        """The objects that `cat` reads, and their shared trust unless `path` is the only one."""
        if isinstance(path, list) and not path:
            return [], None
        began = self._freshness.start()
        given = as_text(path, self._strip_protocol)
        expansion = merged(
            _as_step(began, self._expand, given, recursive, maxdepth, needs_star=True)
        )
        paths = sorted(name for name, kind in expansion.items() if kind != "directory")
        is_single = paths == [given]
        return paths, None if is_single else _as_step(began, self._freshness.for_call)

    async def _reading_files(
        self,
        paths: list[str],
        bulk: Trust | None,
        on_error: str,
        callback: Callback | None,
        **kwargs: Any,
    ) -> bytes | dict[str, bytes | Exception]:
        progress = callback or DEFAULT_CALLBACK
        progress.set_size(len(paths))
        if paths and bulk is None:
            data = await self._reading_as_cat_file(paths[0], None, **kwargs)
            progress.relative_update()
            return data

        async def fetch(name: str) -> bytes | Exception:
            data: bytes | Exception
            try:
                data = await self._reading_as_cat_file(name, bulk, **kwargs)
            except Exception as error:
                if on_error == "raise" or raised_by_signal_handler(error):
                    raise
                data = error
            progress.relative_update()
            return data

        found = zip(paths, await gather(map(fetch, paths), FILES_AT_ONCE), strict=True)
        is_kept = on_error == "return"
        return {name: data for name, data in found if is_kept or not isinstance(data, Exception)}

    def get_file(
        self,
        rpath: Path,
        lpath: Path | IO[bytes] | None = None,
        callback: Callback | None = DEFAULT_CALLBACK,
        outfile: IO[bytes] | None = None,
        generation: int | str | None = None,
        **kwargs: Any,
    ) -> None:
        """Download an object. Nothing reaches `lpath` until all of it has passed its checksum."""
        refuse_unknown(str(rpath), kwargs)
        if outfile is None and isfilelike(lpath):
            outfile = cast("IO[bytes]", lpath)
        progress = callback or DEFAULT_CALLBACK
        is_directory = partial(self.isdir, rpath)
        with steps_of(self._freshness.start(), names_many=False):
            try:  # before any folder is made
                name = self._name(rpath, generation)
                trust = self._visits.trust_for(name)
                version = self._reader.version_to_download(name, trust)
            except StatusError:
                if outfile is not None or not is_directory():
                    raise
                version = None
            if version and outfile is None and name.path.endswith("/") and is_directory():
                version = None
        if version is None:
            os.makedirs(cast("Path", lpath), exist_ok=True)
            return

        def report(written: int, size: int) -> None:
            if written == 0:
                progress.set_size(size)
            progress.absolute_update(written)

        # What the callback asks of the filesystem are calls of its own.
        with steps_of(None), staged(name.path, lpath, outfile) as file:
            self._reader.download(name, version, trust, file, report)

    def get(
        self,
        rpath: Paths,
        lpath: Paths | IO[bytes],
        recursive: bool = False,
        callback: Callback = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        """Download objects, patterns or, with `recursive`, directories, many at a time."""
        source = as_text(rpath, self._strip_protocol)
        began = self._freshness.start()
        names_many = recursive or isinstance(source, list) or has_magic(source)

        def step(method: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
            with steps_of(began, names_many):
                return method(*args, **kwargs)

        get_all(
            source,
            lpath,
            partial(step, self._expand, source, recursive, maxdepth, with_folders=True),
            partial(step, self.isdir),
            recursive and maxdepth is None,
            partial(step, self.get_file, **kwargs),
            callback,
        )


_OWN_CAT_FILE = CachingFileSystem.cat_file


def _as_step(
    began: RequestTime | None, method: Callable[..., T], /, *args: Any, **kwargs: Any
) -> T:
    """Call a method as one step of a call that names many objects."""
    with steps_of(began):
        return method(*args, **kwargs)


def _slice(path: object, start: Any, end: Any) -> Slice:
    try:
        return (
            None if start is None else operator.index(start),
            None if end is None else operator.index(end),
        )
    except TypeError:
        raise invalid(f"{path!r}: start={start!r} and end={end!r} must be integers") from None


def _with_host_tier(source: Source, path: str, settings: Settings, counters: Counters) -> Source:
    if os.name != "posix":
        raise StatusError(Code.UNIMPLEMENTED, f"cache_dir={path!r}: needs POSIX file locks")
    from gcsblockfs._sources.host.tier import HostTier

    return HostTier(source, path, settings, counters)
