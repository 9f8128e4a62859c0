"""`ramcache::`: the same cache over any other fsspec filesystem."""

from __future__ import annotations

import contextlib
import io
import posixpath
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from glob import has_magic
from typing import IO, TYPE_CHECKING, Any, cast

import fsspec
from fsspec import AbstractFileSystem
from fsspec.utils import stringify_path

from gcsblockfs._base.ranges import Slice
from gcsblockfs._base.settings import Settings, parse_prefixes
from gcsblockfs._base.status import Code, StatusError, invalid, not_found
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.changes import changing
from gcsblockfs._catalog.freshness import Trust
from gcsblockfs._fs.caches import shared_cache
from gcsblockfs._fs.caching_fs import CachingFileSystem
from gcsblockfs._fs.compat.chaining import ChainedFileSystem
from gcsblockfs._fs.options import refuse_unknown
from gcsblockfs._namespace.entries import Info, file_info
from gcsblockfs._namespace.paths import (
    QUICK_STARS,
    Path,
    Paths,
    as_given,
    checked_length,
    has_many_stars,
    literal_start,
    widened_glob,
)
from gcsblockfs._namespace.planning import Expansions, Given
from gcsblockfs._namespace.transfers import as_list, as_text
from gcsblockfs._scheduler.scheduler import background
from gcsblockfs._sources.adapter import FetcherSource
from gcsblockfs._sources.fsspec_fetcher import FsspecFetcher, UncacheableError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_MOST_STARS = 8
# These are the target's business.
_NOT_OURS = ("hedge", "inflate", "parallel_upload", "retry_deadline")
_OPTIONS = [name for name in Settings.names() if name not in _NOT_OURS]


class RamCacheFileSystem(CachingFileSystem, ChainedFileSystem):  # type: ignore[misc]
    """Reads go through the shared block cache. All else goes to the target, and invalidates.

    Use it as `ramcache::s3://bucket/key`, or wrap a filesystem with `RamCacheFileSystem(fs=...)`.
    """

    protocol = "ramcache"

    def __init__(
        self,
        target_protocol: str | None = None,
        target_options: dict[str, Any] | None = None,
        fs: AbstractFileSystem | None = None,
        fo: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Give either `target_protocol` or `fs`.

        Args:
            target_protocol: The protocol of the filesystem to cache, such as "s3".
            target_options: The options that it is made with.
            fs: A filesystem to cache.
            fo: The path that fsspec passes along a chained URL. It has no effect.
            **kwargs: The cache's options, such as `max_bytes`, `metadata_ttl` and `cache_dir`, as
                for `GCSBlockFileSystem`.
        """
        if (fs is None) == (target_protocol is None):
            raise invalid("ramcache needs one target: ramcache::URL, target_protocol= or fs=")
        options = {name: kwargs.pop(name, None) for name in _OPTIONS}
        refuse_unknown(f"ramcache (the target's go under {target_protocol}=)", kwargs, _OPTIONS)
        create = partial(fsspec.filesystem, target_protocol, **(target_options or {}))
        self._fetcher = FsspecFetcher(create if fs is None else lambda: fs)
        # fsspec parses a chain with the class's method, and paths with the instance's.
        self._strip_protocol = partial(_strip_both, self.fs._strip_protocol)
        self._parent = self.fs._parent
        options["immutable"] = parse_prefixes(options["immutable"], self._strip_protocol)
        if is_serial := self._fetcher.target.is_serial:
            # The program may be using the target itself between its reads.
            options["read_ahead"] = options["read_ahead"] or False
        cache = shared_cache(settings := Settings.parse(**options))
        source = FetcherSource(self._fetcher, cache.store.counters, is_shared_by_host=True)
        source.link.is_serial = is_serial
        self._is_reusable = fs is not None or self.fs.cachable
        super().__init__(settings, cache, source)
        self.root_marker = self.fs.root_marker

    @property
    def fs(self) -> AbstractFileSystem:
        """The target: the filesystem that is cached."""
        return self._fetcher.target.fs

    def _lister(self) -> AbstractFileSystem:
        """The target, which by default must not answer from listings that it has cached."""
        if self._freshness.ttl is None and not isinstance(self.fs, CachingFileSystem):
            self.fs.invalidate_cache()
        return self.fs

    def _in_turn(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the target from what may be one of many threads."""
        with self._fetcher.target.turn:
            return method(*args, **kwargs)

    def unstrip_protocol(self, name: str) -> str:
        """`name` as a chained URL."""
        return f"ramcache::{self.fs.unstrip_protocol(self._strip_protocol(name))}"

    def _name(self, path: Any, generation: Any = None) -> Name:
        refuse_unknown(str(path), {"generation": generation})
        return Name(checked_length(as_given(self._strip_protocol(path))))

    def _expand(
        self, given: Given, recursive: bool, maxdepth: int | None, **options: bool
    ) -> Expansions:
        lister, each = self._lister(), dict[str, Any]()
        for path in as_list(given):
            if "*" not in path and options.get("needs_star"):
                names = (lister.find(path, maxdepth) if recursive else []) or [path]
            else:
                # fsspec's own `expand_path` goes through our `glob`.
                expander = self if self._would_backtrack(path, QUICK_STARS) else lister
                try:
                    names = expander.expand_path(path, recursive, maxdepth)
                except FileNotFoundError:
                    names = []
            each[path] = {n: "directory" if recursive and self.isdir(n) else None for n in names}
        if not any(each.values()):
            raise not_found(", ".join(each))
        return each

    def _mistaken_names(self, given: Paths) -> list[str]:
        """Those with no `*`, such as `run[1]`, that the target would take for patterns."""
        paths = [] if isinstance(self.fs, CachingFileSystem) else as_list(as_text(given))
        return [path for path in paths if "*" not in path and has_magic(path)]

    def _would_backtrack(self, pattern: Path, most: int) -> bool:
        return not isinstance(self.fs, CachingFileSystem) and has_many_stars(str(pattern), most)

    def _refuse_many_stars(self, given: Paths) -> None:
        """For the calls in which the target expands patterns by itself."""
        for path in as_list(as_text(given)):
            if self._would_backtrack(path, _MOST_STARS):
                raise invalid(f"{path!r}: too many stars for the target; pass the result of `glob`")

    def invalidate_cache(self, path: Path | None = None) -> None:
        """Ask again for the metadata of `path` and all under it, here and in the target."""
        super().invalidate_cache(path)
        self.fs.invalidate_cache(path)

    @contextlib.contextmanager
    def _changing(self, *paths: Any, below: bool = False) -> Iterator[None]:
        """Invalidate the paths after a change. With `below`, they may be folders or patterns."""
        names = [self._name(path) for path in paths]
        starts = [literal_start(name.path).rstrip("/") if below else name.path for name in names]
        replaced = [(name.path, self._versions.last_seen(name)) for name in names]
        if (stored := self._versions.stored) is not None:  # another cache may have put blocks there
            replaced += [(name.path, stored.last_seen(name.path)) for name in names]
        try:
            with changing(*starts, below=below):
                yield
        finally:
            for path, version in replaced:
                if version is not None:
                    self._versions.source.forget(path, version)

    def _changing_trees(self, *given: Paths) -> contextlib.AbstractContextManager[None]:
        paths = [path for each in given for path in (each if isinstance(each, list) else [each])]
        return self._changing(*paths, below=True)

    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> Any:
        if mode != "rb":
            with self._changing(path):
                return _TargetFile(
                    self.fs._open(path, mode, **kwargs), partial(self._changing, path)
                )
        try:
            return self._open_for_reading(self._name(path))
        except UncacheableError:
            return self.fs.open(path, mode)

    async def _reading_slices(
        self, name: Name, slices: list[Slice], bulk: Trust | None
    ) -> list[bytes]:
        try:
            return await super()._reading_slices(name, slices, bulk)
        except UncacheableError:
            data: bytes = await background.call(partial(self._in_turn, self.fs.cat_file, name.path))
            return [data[start:end] for start, end in slices]

    def get_file(
        self, rpath: Path, lpath: Path | IO[bytes] | None = None, *args: Any, **kwargs: Any
    ) -> None:
        """Download a file, through the cache if its version can be told."""
        try:
            super().get_file(rpath, lpath, *args, **kwargs)
        except UncacheableError:
            self._in_turn(self.fs.get_file, rpath, lpath, *args, **kwargs)

    def info(self, path: Path, **kwargs: Any) -> Info:
        """A file's metadata, or the target's for a directory."""
        name, versions = self._name(path), self._versions
        try:
            version = versions.get(name, versions.trust_for(name), with_details=True)
        except StatusError as error:
            if error.code not in (Code.FAILED_PRECONDITION, Code.UNIMPLEMENTED):
                raise
            # It is a directory, or cannot be cached.
            return dict(self._in_turn(self.fs.info, name.path, **kwargs))
        return file_info(name.path, version, version.size)

    def _type_of(self, path: Any) -> str | None:
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
            return None

    def exists(self, path: Path, **kwargs: Any) -> bool:
        """Whether it is a file or a directory. Raises on a refusal or an outage."""
        return self._type_of(path) is not None

    def isfile(self, path: Path) -> bool:
        """Whether it is there, and no directory. Raises on a refusal or an outage."""
        return self._type_of(path) not in (None, "directory")

    def isdir(self, path: Path) -> bool:
        """Whether it is a directory. Raises on a refusal or an outage."""
        return self._type_of(path) == "directory"

    def pipe_file(self, path: Path, value: ReadableBuffer, *args: Any, **kwargs: Any) -> None:
        """Store `value` as a file of the target."""
        if self._intrans:
            super().pipe_file(path, value, *args, **kwargs)
            return
        with self._changing(path):
            self.fs.pipe_file(self._strip_protocol(path), value, *args, **kwargs)

    # The target answers these, with its own options and defaults.

    def ls(self, path: Path = "", *args: Any, **kwargs: Any) -> list[str] | list[Info]:
        """The names in a directory, or their `info` with `detail`. HTTP calls the path `url`."""
        path = kwargs.pop("url", path)
        return cast("list[str] | list[Info]", self._lister().ls(path, *args, **kwargs))

    def find(self, path: Path, *args: Any, **kwargs: Any) -> list[str] | dict[str, Info]:
        """The names under `path`; with `detail`, a dict of their `info`."""
        return cast("list[str] | dict[str, Info]", self._lister().find(path, *args, **kwargs))

    def glob(self, path: Path, *args: Any, **kwargs: Any) -> list[str] | dict[str, Info]:
        """The matches of a pattern; with `detail`, a dict of their `info`."""
        if not self._would_backtrack(path, QUICK_STARS):
            return cast("list[str] | dict[str, Info]", self._lister().glob(path, *args, **kwargs))
        kwargs.update(zip(["maxdepth"], args, strict=False))
        found = widened_glob(self._lister(), stringify_path(path), **kwargs)
        return found if kwargs.get("detail") else list(found)

    def du(self, path: Path, *args: Any, **kwargs: Any) -> int | dict[str, int]:
        """The bytes under `path`: their `total`, or those of each name."""
        return cast("int | dict[str, int]", self._lister().du(path, *args, **kwargs))

    def modified(self, path: Path, *args: Any, **kwargs: Any) -> datetime:
        """When the file last changed."""
        return cast("datetime", self._lister().modified(path, *args, **kwargs))

    def created(self, path: Path, *args: Any, **kwargs: Any) -> datetime:
        """When the file was created."""
        return cast("datetime", self._lister().created(path, *args, **kwargs))

    def sign(self, path: Path, *args: Any, **kwargs: Any) -> str:
        """A URL that works without credentials, if the target can make one."""
        return cast("str", self.fs.sign(path, *args, **kwargs))

    # The target does these and gives their results. What is cached of their paths is dropped.

    def mkdir(self, path: Path, *args: Any, **kwargs: Any) -> object:
        """Create a directory."""
        with self._changing(path):
            return self.fs.mkdir(path, *args, **kwargs)

    def makedirs(self, path: Path, *args: Any, **kwargs: Any) -> object:
        """Create a directory and its missing parents."""
        with self._changing(path):
            return self.fs.makedirs(path, *args, **kwargs)

    def rmdir(self, path: Path, *args: Any, **kwargs: Any) -> object:
        """Delete an empty directory."""
        with self._changing_trees(path):
            return self.fs.rmdir(path, *args, **kwargs)

    def touch(self, path: Path, *args: Any, **kwargs: Any) -> object:
        """Create an empty file, or update a file's time."""
        with self._changing(path):
            return self.fs.touch(path, *args, **kwargs)

    def rm(
        self, path: Paths, recursive: bool = False, maxdepth: int | None = None, **kwargs: Any
    ) -> object:
        """Delete files, trees or the matches of a pattern."""
        self._refuse_many_stars(path)
        target, names = self._lister(), dict.fromkeys(self._mistaken_names(path))
        options = {"recursive": recursive, **({"maxdepth": maxdepth} if maxdepth else {}), **kwargs}
        is_plain = not recursive and not any(map(has_magic, as_list(as_text(path))))
        with self._changing(*as_list(as_text(path)), below=not is_plain):
            if not names:
                return target.rm(path, **options)
            for name in names:
                files = target.find(name, maxdepth) if recursive and target.isdir(name) else [name]
                for file in files:
                    target.rm_file(file)
                for folder, _, _ in target.walk(name, maxdepth, topdown=False) if recursive else ():
                    with contextlib.suppress(OSError):  # it went with its last file
                        target.rmdir(folder)
            others = [each for each in as_list(as_text(path)) if each not in names]
            return target.rm(others, **options) if others else None

    def rm_file(self, path: Path, *args: Any, **kwargs: Any) -> object:
        """Delete one file."""
        with self._changing(path):
            return self.fs.rm_file(path, *args, **kwargs)

    def put(self, lpath: Paths, rpath: Paths, *args: Any, **kwargs: Any) -> object:
        """Upload local files, folders or patterns."""
        self._refuse_many_stars(lpath)
        with self._changing_trees(rpath):
            return self.fs.put(lpath, rpath, *args, **kwargs)

    def put_file(self, lpath: Path, rpath: Path, *args: Any, **kwargs: Any) -> object:
        """Upload one local file."""
        with self._changing(rpath):
            return self.fs.put_file(lpath, rpath, *args, **kwargs)

    def copy(self, path1: Paths, path2: Paths, *args: Any, **kwargs: Any) -> object:
        """Copy files, trees or the matches of a pattern."""
        self._refuse_many_stars(path1)
        with self._changing_trees(path2):
            return self._lister().copy(path1, path2, *args, **kwargs)

    def cp_file(self, path1: Path, path2: Path, *args: Any, **kwargs: Any) -> object:
        """Copy one file."""
        with self._changing(path2, posixpath.join(str(path2), posixpath.basename(str(path1)))):
            # Some targets put it inside `path2`, if that is a directory.
            return self.fs.cp_file(path1, path2, *args, **kwargs)

    def mv(self, path1: Paths, path2: Paths, *args: Any, **kwargs: Any) -> object:
        """Move files, trees or the matches of a pattern."""
        self._refuse_many_stars(path1)
        for name in self._mistaken_names(path1):
            if others := set(self._lister().glob(name)) - {self._strip_protocol(name)}:
                raise invalid(
                    f"{name!r}: the target would take it for a pattern, and move {min(others)!r}"
                )
        with self._changing_trees(path1, path2):
            return self._lister().mv(path1, path2, *args, **kwargs)

    mv_file = mv


def _strip_both(strip_target: Callable[[Any], str], path: Any) -> Any:
    if isinstance(path, list):
        return [_strip_both(strip_target, each) for each in path]
    if isinstance(path, str):
        path = path.removeprefix("ramcache::").removeprefix("ramcache://")
    return strip_target(path)


class _TargetFile(io.BufferedIOBase):
    """One of the target's own files, whose path is invalidated whenever its bytes may land."""

    closed = False

    def __init__(
        self, file: Any, changing_path: Callable[[], contextlib.AbstractContextManager[None]]
    ) -> None:
        self._file = file
        self._changing = changing_path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def __exit__(self, *exception: Any) -> None:
        with self._changing():
            self._file.__exit__(*exception)
            self.close()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            with self._changing():
                self._file.close()

    def flush(self) -> None:
        with self._changing():
            self._file.flush()

    def commit(self) -> None:
        with self._changing():
            self._file.commit()


def _forwarded(method: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self._file, method)(*args)


# `io` has defaults for these, so `__getattr__` never sees them.
for _method in (
    "read",
    "read1",
    "readable",
    "seek",
    "seekable",
    "tell",
    "truncate",
    "writable",
    "write",
):
    setattr(_TargetFile, _method, _forwarded(_method))
