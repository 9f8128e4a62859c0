"""`GCSBlockFileSystem`, opening and writing objects."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.compression import compr
from fsspec.core import get_compression

from gcsblockfs._base.settings import parse_flag, parse_size
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._faces.gcs_patterns import GCSPatterns
from gcsblockfs._faces.options import refuse_unknown
from gcsblockfs._faces.read_file import ReadFile
from gcsblockfs._faces.transactions import PerThread
from gcsblockfs._faces.write_file import CompressedWriter, SeekableWriteFile, TextWriter, WriteFile
from gcsblockfs._namespace.paths import Path
from gcsblockfs._namespace.transfers import as_text, plan_put, transfer_all
from gcsblockfs._objects import writing
from gcsblockfs._objects.writer import as_bytes_view, checked_fields
from gcsblockfs._objects.writing import Batch, Defer, Write
from gcsblockfs._sources.gcs.upload import Destination

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_CREATE_MODES = {"overwrite": "wb", "create": "xb"}


class GCSWriting(GCSPatterns):
    _intrans = PerThread(False)
    _transaction = PerThread(None)

    def open(
        self,
        path: Path,
        mode: str = "rb",
        block_size: int | str | None = None,
        cache_options: Mapping[str, Any] | None = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Open an object to read (`r`), replace (`w`), create (`x`) or append to (`a`).

        `w+b` and `x+b` give a writer that also seeks and reads. An exception inside
        `with fs.open(...)` leaves the old object as it was.
        """
        binary_mode = _binary_mode(path, mode)
        if mode == "rb" and compression is None:  # fsspec's `open` imports, which fails at exit
            kwargs.pop("autocommit", None)
            return self._open(path, mode, block_size=block_size, **kwargs)
        if binary_mode == "rb":
            return super().open(path, mode, block_size, cache_options, compression, **kwargs)
        path = self._strip_protocol(path)
        codec = get_compression(path, compression)
        if codec and "+" in mode:
            raise invalid(f"{str(path)!r}: mode={mode!r}: a compressed file cannot seek; use 'wb'")
        text = {key: kwargs.pop(key, None) for key in ("encoding", "errors", "newline")}
        autocommit = kwargs.pop("autocommit", not self._intrans)
        file: Any = self._open(path, binary_mode, block_size, autocommit, **kwargs)
        try:
            file = CompressedWriter(file, compr[codec]) if codec else file
            file = file if "b" in mode else TextWriter(file, **text)
        except BaseException:
            file.discard()
            raise
        if not autocommit:
            self.transaction.files.append(file)
        return file

    def _open(
        self,
        path: Path,
        mode: str = "rb",
        block_size: int | str | None = None,
        autocommit: bool = True,
        generation: int | str | None = None,
        **kwargs: Any,
    ) -> ReadFile | WriteFile:
        if mode == "rb":
            name = self._name(path, generation)
            refuse_unknown(repr(name.path), kwargs)
            return self._open_for_reading(name)
        mode = _binary_mode(path, mode)
        named_like = None if mode == "ab" else self._live_path(path, generation)
        write = self._write(path, mode, named_like, generation, block_size=block_size, **kwargs)
        kind = SeekableWriteFile if "+" in mode else WriteFile
        return kind(write, mode, autocommit, partial(self.url, write.destination.path))

    def _live_path(self, path: Path, generation: int | str | None = None) -> str:
        name = self._name(path, generation)
        if name.generation is not None:
            raise invalid(f"{name.path}: cannot write to generation {name.generation}")
        return name.path

    def _write(
        self,
        path: Path,
        mode: str,
        named_like: str | None,
        generation: int | str | None = None,
        *,
        content_type: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        fixed_key_metadata: Mapping[str, Any] | None = None,
        acl: str | None = None,
        kms_key_name: str | None = None,
        if_generation_match: int | str | None = None,
        parallel_upload: bool | None = None,
        block_size: int | str | None = None,
        **kwargs: Any,
    ) -> Write:
        """Check the options of a write. Its content type is guessed from `named_like`."""
        path = self._live_path(path, generation)
        refuse_unknown(repr(path), kwargs)
        required = None
        if if_generation_match is not None:
            required = int(self._name(path, if_generation_match).generation or 0)
        if mode.startswith("x"):
            if required:
                raise invalid(f"{path!r}: if_generation_match contradicts creating the object")
            required = 0
        if content_type is None and named_like is not None:
            content_type = writing.guess_content_type(named_like)
        fields = checked_fields(path, content_type, metadata, fixed_key_metadata)
        is_parallel, largest_request = self._settings.parallel_upload, self._chunk_bytes
        if parallel_upload is not None:
            is_parallel = parse_flag("parallel_upload", parallel_upload)
        if block_size not in (None, "default", 0):
            largest_request = parse_size("block_size", block_size)
        destination = Destination(path, fields, required, acl, kms_key_name)
        return Write(self._session, self._api, destination, is_parallel, largest_request)

    def _deferral(self) -> Defer:
        """How a write joins this thread's transaction, from whichever thread it runs on."""
        return self.transaction.files.append if self._intrans else None

    def pipe_file(
        self,
        path: Path,
        value: ReadableBuffer,
        mode: str = "overwrite",
        callback: Callback | None = None,
        **kwargs: Any,
    ) -> None:
        """Store `value` as an object. `mode="create"` refuses to replace one."""
        self._pipe_one(self._deferral(), path, value, callback, mode, **kwargs)

    def _pipe_one(
        self,
        defer: Defer,
        path: Path,
        value: ReadableBuffer | None,
        callback: Callback | None,
        mode: str = "overwrite",
        **kwargs: Any,
    ) -> None:
        write = self._write(path, _open_mode(path, mode), None, **kwargs)
        write.from_bytes(as_bytes_view(write.destination.path, value), callback, defer)

    def pipe(
        self,
        path: Path | Mapping[str, ReadableBuffer],
        value: ReadableBuffer | None = None,
        callback: Callback | None = None,
        **kwargs: Any,
    ) -> None:
        """Store one object, or a dict of them at once. `callback` counts objects."""
        values: Mapping[Any, Any] = path if isinstance(path, Mapping) else {path: value}
        if values is path and value is not None:
            raise invalid("pipe: give either a dict, or a path and a value")
        defer = self._deferral()

        def pipe_one(_: str, each: str, progress: Callback) -> None:
            if defer is None:
                self.pipe_file(each, values[each], callback=progress, **kwargs)
            else:
                self._pipe_one(defer, each, values[each], progress, **kwargs)

        with Batch() as batch:
            pairs = [(each, each) for each in values]
            transfer_all(pairs, partial(batch.run, pipe_one), callback or DEFAULT_CALLBACK)

    def put_file(
        self,
        lpath: Path,
        rpath: Path,
        callback: Callback | None = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        **kwargs: Any,
    ) -> None:
        """Store a local file as an object. `callback` counts bytes."""
        self._put_one(self._deferral(), lpath, rpath, callback, mode, **kwargs)

    def _put_one(
        self,
        defer: Defer,
        lpath: Path,
        rpath: Path,
        callback: Callback | None,
        mode: str = "overwrite",
        **kwargs: Any,
    ) -> None:
        if not stat.S_ISDIR(os.stat(lpath).st_mode):
            write = self._write(rpath, _open_mode(rpath, mode), os.fspath(lpath), **kwargs)
            write.from_file(os.fspath(lpath), callback, defer)

    def put(
        self,
        lpath: Path | Sequence[Path],
        rpath: Path | Sequence[Path],
        recursive: bool = False,
        callback: Callback = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        """Upload files, folders or patterns, many at once. `callback` counts files."""
        remote = as_text(rpath, self._strip_protocol)
        pairs = plan_put(lpath, remote, recursive, maxdepth, self._lands_inside)
        defer = self._deferral()
        put_one = self.put_file if defer is None else partial(self._put_one, defer)
        with Batch() as batch:
            transfer_all(pairs, partial(batch.run, partial(put_one, **kwargs)), callback)

    def touch(self, path: Path, truncate: bool = True, **kwargs: Any) -> None:
        """Store an empty object. With `truncate=False`, only where there is none."""
        if not truncate and self.exists(path):
            raise StatusError(Code.UNIMPLEMENTED, f"{path!r}: cannot update only an object's time")
        self.pipe_file(path, b"", "overwrite" if truncate else "create", **kwargs)

    def setxattrs(
        self,
        path: Path,
        content_type: str | None = None,
        fixed_key_metadata: Mapping[str, Any] | None = None,
        *,
        content_encoding: str | None = None,
        **kwargs: str | None,
    ) -> dict[str, str]:
        """Change an object's metadata. Other keywords are custom keys; None deletes one."""
        path = self._live_path(path)
        changes = checked_fields(path, content_type, kwargs, fixed_key_metadata)
        if content_encoding is not None:
            changes.setdefault("contentEncoding", content_encoding)
        return writing.change_metadata(self._session, path, changes)

    def merge(self, path: Path, paths: Sequence[Path], acl: str | None = None) -> None:
        """Concatenate up to 32 objects of one bucket, on the server."""
        parts = [self._name(each) for each in paths]
        writing.merge(self._session, self._api, self._live_path(path), parts, acl)


def _binary_mode(path: Path, mode: str) -> str:
    kind = mode.replace("t" if "b" not in mode else "b", "", 1)
    if kind not in ("r", "w", "x", "a") and (kind not in ("w+", "x+") or "b" not in mode):
        raise invalid(
            f"{str(path)!r}: mode={mode!r}: expected r, w, x or a, with b or t; or w+b or x+b"
        )
    return f"{kind}b"


def _open_mode(path: Path, mode: str) -> str:
    if mode not in _CREATE_MODES:
        raise invalid(f"{str(path)!r}: mode={mode!r}: expected 'overwrite' or 'create'")
    return _CREATE_MODES[mode]
