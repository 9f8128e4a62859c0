"""fsspec's async interface, over the same cache and scheduler as the blocking methods.

Reads wait on the caller's event loop. Every other call runs its blocking twin on one of a bounded
number of threads, and holds none while it waits for its turn.
"""

from __future__ import annotations

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from functools import partial
from typing import Any, Literal, TypeVar

from fsspec.asyn import AsyncFileSystem, get_loop
from fsspec.callbacks import Callback

from gcsblockfs._base.settings import parse_flag
from gcsblockfs._base.status import invalid
from gcsblockfs._base.waiting import on_loop
from gcsblockfs._catalog.loops import awaiting_thread
from gcsblockfs._fs.async_files import AsyncReadFile, AsyncWriteFile
from gcsblockfs._fs.caching_fs import Bounds, CachingFileSystem
from gcsblockfs._fs.compat.async_modes import EitherMode, NoSession
from gcsblockfs._fs.options import refuse_unknown
from gcsblockfs._fs.read_file import ReadFile
from gcsblockfs._fs.transactions import context_for_worker
from gcsblockfs._namespace.paths import Path
from gcsblockfs._scheduler.scheduler import background

T = TypeVar("T")


def _twin(method: str, remote: int = 0) -> Callable[..., Coroutine[Any, Any, Any]]:
    """The coroutine that runs a blocking method on a thread.

    `remote` is the position of the argument that names objects.
    """

    async def call(self: Coroutines, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("batch_size", None)
        return await self._in_background(
            partial(getattr(self, method), *args, **kwargs),
            args[remote] if len(args) > remote else "",
        )

    call.__name__ = call.__qualname__ = f"_{method}"
    call.__doc__ = f"`{method}`, as a coroutine."
    return call


class Coroutines(CachingFileSystem, AsyncFileSystem):  # type: ignore[misc]
    """A coroutine `_name` for each blocking method `name`."""

    # The blocking methods are the originals, so they work inside a running loop and after `fork`.
    mirror_sync_methods = False
    batch_size = None

    def _take_async_options(self, options: Mapping[str, Any]) -> None:
        given = options.get("asynchronous")
        self.asynchronous = EitherMode(given is not None and parse_flag("asynchronous", given))
        self._loop = options.get("loop")

    @property
    def loop(self) -> asyncio.AbstractEventLoop | None:
        """A loop for `fsspec.asyn.sync`. The coroutines themselves run on any loop."""
        return None if self.asynchronous else self._loop or get_loop()

    async def _in_background(self, function: Callable[[], T], paths: Any) -> T:
        """The first of `paths` tells in which bucket's queue it waits."""
        context = context_for_worker()
        context.run(awaiting_thread.set, threading.get_ident())
        path = next(iter(paths), "") if isinstance(paths, list | dict) else paths
        bucket = f"{str(path).rpartition('://')[2].lstrip('/')}/"
        return await on_loop(background.call(partial(context.run, function), bucket))

    async def _set_session(self) -> NoSession:
        """Do nothing, for code written for gcsfs. Connections belong to the process."""
        return NoSession()

    async def _cat_file(
        self, path: Path, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        """`cat_file`, as a coroutine."""
        return await on_loop(self._reading_as_cat_file(path, None, start=start, end=end, **kwargs))

    async def _cat_ranges(
        self,
        paths: list[Path],
        starts: Bounds,
        ends: Bounds,
        max_gap: int | None = None,
        batch_size: int | None = None,
        on_error: Literal["return", "raise"] = "return",
        **kwargs: Any,
    ) -> list[bytes | Exception]:
        """`cat_ranges`, as a coroutine."""
        return await on_loop(self._reading_ranges(paths, starts, ends, on_error, **kwargs))

    async def _cat(
        self,
        path: Path | list[Path],
        recursive: bool = False,
        on_error: Literal["raise", "omit", "return"] = "raise",
        batch_size: int | None = None,
        callback: Callback | None = None,
        **kwargs: Any,
    ) -> bytes | dict[str, bytes | Exception]:
        """`cat`, as a coroutine."""
        expand = partial(self._paths_to_cat, path, recursive, kwargs.pop("maxdepth", None))
        paths, trust = await self._in_background(expand, path)
        return await on_loop(self._reading_files(paths, trust, on_error, callback, **kwargs))

    async def _walk(self, path: Path, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """`walk`, as an asynchronous generator."""
        folders = self.walk(path, *args, **kwargs)
        while (folder := await self._in_background(partial(next, folders, None), path)) is not None:
            yield folder

    async def open_async(
        self, path: Path, mode: str = "rb", **kwargs: Any
    ) -> AsyncReadFile | AsyncWriteFile:
        """A binary file whose `read`, `write` and `close` are coroutines."""
        if "b" not in mode or "+" in mode or kwargs.pop("compression", None):
            raise invalid(
                f"{str(path)!r}: open_async takes a plain binary mode, and no compression"
            )
        if mode != "rb":

            def open_writer() -> Any:
                # The caller may be cancelled, and never get the file.
                file = self.open(path, mode, _must_be_closed=True, **kwargs)
                file.tell()  # which takes a request the first time that an appender is asked
                return file

            file = await self._in_background(open_writer, path)
            file._writer.must_be_closed = False
            return AsyncWriteFile(file)
        name = self._name(path, kwargs.pop("generation", None))
        refuse_unknown(repr(name.path), kwargs)
        return AsyncReadFile(ReadFile(self, name, *await on_loop(self._reader.opening(name))))

    _copy = _twin("copy")
    _cp_file = _twin("cp_file")
    _du = _twin("du")
    _exists = _twin("exists")
    _expand_path = _twin("expand_path")
    _find = _twin("find")
    _get = _twin("get")
    _get_file = _twin("get_file")
    _getxattr = _twin("getxattr")
    _glob = _twin("glob")
    _info = _twin("info")
    _isdir = _twin("isdir")
    _isfile = _twin("isfile")
    _ls = _twin("ls")
    _makedirs = _twin("makedirs")
    _merge = _twin("merge")
    _mkdir = _twin("mkdir")
    _mv = _twin("mv")
    _mv_file = _twin("mv_file")
    _pipe = _twin("pipe")
    _pipe_file = _twin("pipe_file")
    _put = _twin("put", 1)
    _put_file = _twin("put_file", 1)
    _rm = _twin("rm")
    _rm_file = _twin("rm_file")
    _rmdir = _twin("rmdir")
    _setxattrs = _twin("setxattrs")
    _size = _twin("size")
    _sizes = _twin("sizes")
