"""`ramcache::`: the same cache over any other fsspec filesystem."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import fsspec
from fsspec import AbstractFileSystem
from fsspec.implementations.chained import ChainedFileSystem

from gcsblockfs._base.ranges import Slice
from gcsblockfs._base.settings import Settings
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._catalog.versions import Name
from gcsblockfs._faces.caching_fs import CachingFileSystem
from gcsblockfs._faces.options import refuse_unknown
from gcsblockfs._namespace.entries import Info, file_info
from gcsblockfs._namespace.paths import as_given, literal_start
from gcsblockfs._namespace.transfers import Expansion
from gcsblockfs._objects.shared import changing
from gcsblockfs._scheduler.scheduler import background
from gcsblockfs._sources.adapter import FetcherSource
from gcsblockfs._sources.fsspec_fetcher import FsspecFetcher, UncacheableError

# These are the target's business.
_NOT_OURS = ("hedge", "inflate", "parallel_upload", "retry_deadline")
_OPTIONS = [name for name in Settings.names() if name not in _NOT_OURS]


def _passed_on(method: str) -> Callable[..., Any]:
    def call(self: RamCacheFileSystem, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.fs, method)(*args, **kwargs)

    return call


def _passed_on_as_write(method: str, *changed: tuple[int, str]) -> Callable[..., Any]:
    """`changed` gives the position and the keyword of each argument that names what changes."""

    def call(self: RamCacheFileSystem, *args: Any, **kwargs: Any) -> Any:
        given = [args[at] if at < len(args) else kwargs.get(key, "") for at, key in changed]
        paths = [p for each in given for p in (each if isinstance(each, list) else [each])]
        with self._changing(*paths, below=True):
            return getattr(self.fs, method)(*args, **kwargs)

    return call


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
        if (fs is None) == (target_protocol is None):
            raise invalid("ramcache needs one target: ramcache::URL, target_protocol= or fs=")
        settings = Settings.parse(**{name: kwargs.pop(name, None) for name in _OPTIONS})
        refuse_unknown(f"ramcache (the target's go under {target_protocol}=)", kwargs, _OPTIONS)
        create = partial(fsspec.filesystem, target_protocol, **(target_options or {}))
        self._fetcher = FsspecFetcher(create if fs is None else lambda: fs)
        super().__init__(settings, partial(FetcherSource, self._fetcher, is_shared_by_host=True))
        self.root_marker = self.fs.root_marker
        # fsspec parses a chain with the class's method, and paths with the instance's.
        self._strip_protocol = partial(_strip_both, self.fs._strip_protocol)
        self._parent = self.fs._parent

    @property
    def fs(self) -> AbstractFileSystem:
        return self._fetcher.target

    def unstrip_protocol(self, name: str) -> str:
        return f"ramcache::{self.fs.unstrip_protocol(self._strip_protocol(name))}"

    def _name(self, path: Any, generation: Any = None) -> Name:
        refuse_unknown(str(path), {"generation": generation})
        return Name(as_given(self._strip_protocol(path)))

    def _expand(self, path: Any, recursive: bool, maxdepth: int | None) -> Expansion:
        names = self.fs.expand_path(self._strip_protocol(path), recursive, maxdepth)
        return {n: "directory" if recursive and self.isdir(n) else None for n in names}

    def invalidate_cache(self, path: Any = None) -> None:
        super().invalidate_cache(path)
        self.fs.invalidate_cache(path)

    @contextlib.contextmanager
    def _changing(self, *paths: Any, below: bool = False) -> Iterator[None]:
        """With `below`, the paths may be directories or patterns."""
        names = [self._name(path) for path in paths]
        starts = [literal_start(name.path).rstrip("/") if below else name.path for name in names]
        replaced = [(name.path, self._reader.versions.last_seen(name)) for name in names]
        try:
            with changing(*starts, below=below):
                yield
        finally:
            for path, version in replaced:
                if version is not None:
                    self._reader.source.forget(path, version)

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
        self, name: Name, slices: list[Slice], is_in_bulk: bool
    ) -> list[bytes]:
        try:
            return await super()._reading_slices(name, slices, is_in_bulk)
        except UncacheableError:
            data: bytes = await background.call(partial(self.fs.cat_file, name.path))
            return [data[start:end] for start, end in slices]

    def get_file(self, rpath: Any, lpath: Any = None, *args: Any, **kwargs: Any) -> None:
        try:
            super().get_file(rpath, lpath, *args, **kwargs)
        except UncacheableError:
            self.fs.get_file(rpath, lpath, *args, **kwargs)

    def info(self, path: Any, **kwargs: Any) -> Info:
        name = self._name(path)
        try:
            version = self._reader.versions.get(name, with_details=True)
        except StatusError as error:
            if error.code not in (Code.FAILED_PRECONDITION, Code.UNIMPLEMENTED):
                raise
            return dict(self.fs.info(name.path, **kwargs))  # a directory, or uncacheable
        return file_info(name.path, version, version.size)

    def _type_of(self, path: Any) -> str | None:
        try:
            return str(self.info(path)["type"])
        except FileNotFoundError:
            return None

    def exists(self, path: Any, **kwargs: Any) -> bool:
        return self._type_of(path) is not None

    def isfile(self, path: Any) -> bool:
        return self._type_of(path) not in (None, "directory")

    def isdir(self, path: Any) -> bool:
        return self._type_of(path) == "directory"

    def pipe_file(self, path: Any, value: Any, *args: Any, **kwargs: Any) -> None:
        if self._intrans:
            super().pipe_file(path, value, *args, **kwargs)
            return
        with self._changing(path):
            self.fs.pipe_file(self._strip_protocol(path), value, *args, **kwargs)

    ls = _passed_on("ls")
    find = _passed_on("find")
    glob = _passed_on("glob")
    du = _passed_on("du")
    modified = _passed_on("modified")
    created = _passed_on("created")
    sign = _passed_on("sign")

    mkdir = _passed_on_as_write("mkdir", (0, "path"))
    makedirs = _passed_on_as_write("makedirs", (0, "path"))
    rmdir = _passed_on_as_write("rmdir", (0, "path"))
    touch = _passed_on_as_write("touch", (0, "path"))
    rm = _passed_on_as_write("rm", (0, "path"))
    rm_file = _passed_on_as_write("rm_file", (0, "path"))
    put = _passed_on_as_write("put", (1, "rpath"))
    put_file = _passed_on_as_write("put_file", (1, "rpath"))
    copy = _passed_on_as_write("copy", (1, "path2"))
    cp_file = _passed_on_as_write("cp_file", (1, "path2"))
    mv = mv_file = _passed_on_as_write("mv", (0, "path1"), (1, "path2"))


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
