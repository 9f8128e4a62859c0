"""`GCSBlockFileSystem`, opening and writing objects."""

from __future__ import annotations

import contextlib
import mimetypes
import os
import shutil
import stat
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.compression import compr
from fsspec.core import get_compression

from gcsblockfs._base.ranges import round_up, split
from gcsblockfs._base.settings import MiB, parse_size
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._faces.bulk import FILES_AT_ONCE, Plan, transfer_all
from gcsblockfs._faces.gcs_info import is_bucket, prefix_of
from gcsblockfs._faces.gcs_patterns import GCSPatterns
from gcsblockfs._faces.options import refuse_unknown
from gcsblockfs._faces.read_file import ReadFile
from gcsblockfs._faces.write_file import CompressedWriter, TextWriter, WriteFile
from gcsblockfs._objects.shared import changing
from gcsblockfs._sources.gcs.append import Append
from gcsblockfs._sources.gcs.faults import about
from gcsblockfs._sources.gcs.resources import describe
from gcsblockfs._sources.gcs.upload import CHUNK_UNIT, Destination, Payload, Upload

# Each request's bytes are read twice, for the checksum and to be sent; this many stay in the
# page cache in between.
_REQUEST_BYTES = 256 * MiB
_CREATE_MODES = {"overwrite": "wb", "create": "xb"}


class GCSWriting(GCSPatterns):
    def open(
        self,
        path: Any,
        mode: str = "rb",
        block_size: Any = None,
        cache_options: Any = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Open an object to read (`r`), replace (`w`), create (`x`) or append to (`a`).

        An exception inside `with fs.open(...)` leaves the old object as it was.
        """
        kind = mode.replace("t" if "b" not in mode else "b", "", 1)
        if kind not in ("r", "w", "x", "a"):
            raise invalid(f"{path}: mode={mode!r}: expected r, w, x or a, with b or t")
        if kind == "r":
            return super().open(path, mode, block_size, cache_options, compression, **kwargs)
        path = self._strip_protocol(path)
        codec = get_compression(path, compression)
        text = {key: kwargs.pop(key, None) for key in ("encoding", "errors", "newline")}
        autocommit = kwargs.pop("autocommit", not self._intrans)
        file: Any = self._open(path, f"{kind}b", block_size, autocommit, **kwargs)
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
        path: str,
        mode: str = "rb",
        block_size: Any = None,
        autocommit: bool = True,
        generation: Any = None,
        **kwargs: Any,
    ) -> ReadFile | WriteFile:
        if mode == "rb":
            name = self._name(path, generation)
            refuse_unknown(name.path, kwargs)
            return self._open_for_reading(name)
        destination = self._destination(path, mode, path, generation, **kwargs)
        if mode == "xb":
            self._refuse_existing(destination.path)
        if mode == "ab":
            upload: Upload = Append(self._session, self._api, destination)
        else:
            upload = Upload(self._session, destination)
        is_given = block_size not in (None, "default", 0)
        chunk_bytes = parse_size("block_size", block_size) if is_given else self._chunk_bytes
        return WriteFile(
            destination.path, mode, upload, round_up(chunk_bytes, CHUNK_UNIT), autocommit
        )

    def _refuse_existing(self, path: str) -> None:
        # An early answer only. The upload's precondition decides, also for those who may not ask.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            self._api.stat(path)
            raise StatusError(Code.ALREADY_EXISTS, f"{path}: the object already exists")

    def _live_path(self, path: Any, generation: Any = None) -> str:
        name = self._name(path, generation)
        if name.generation is not None:
            raise invalid(f"{name.path}: cannot write to generation {name.generation}")
        return name.path

    def _destination(
        self,
        path: Any,
        mode: str,
        named_like: str | None,
        generation: Any = None,
        *,
        content_type: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        fixed_key_metadata: Mapping[str, Any] | None = None,
        acl: str | None = None,
        kms_key_name: str | None = None,
        if_generation_match: Any = None,
        **kwargs: Any,
    ) -> Destination:
        path = self._live_path(path, generation)
        refuse_unknown(path, kwargs, ["content_type", "metadata", "fixed_key_metadata", "acl"])
        if if_generation_match is not None:
            if_generation_match = int(self._name(path, if_generation_match).generation or 0)
        if mode == "xb" and if_generation_match:
            raise invalid(f"{path}: if_generation_match contradicts creating the object")
        if content_type is None and named_like is not None and mode != "ab":
            content_type = mimetypes.guess_type(named_like)[0]
        resource = describe(content_type, metadata, fixed_key_metadata)
        required = 0 if mode == "xb" else if_generation_match
        return Destination(path, resource, required, acl, kms_key_name)

    def _upload(
        self, destination: Destination, payload: Payload, on_progress: Callable[[int], None] | None
    ) -> None:
        upload = Upload(self._session, destination)
        *leading, last = split(0, payload.size, _REQUEST_BYTES) or [(0, 0)]
        try:
            for span in leading:
                upload.send(payload.part(*span), on_progress)
            with changing(destination.path):
                upload.finish(payload.part(*last), on_progress)
        except Exception:
            upload.cancel()
            raise

    def pipe_file(self, path: Any, value: Any, mode: str = "overwrite", **kwargs: Any) -> None:
        try:
            view = memoryview(value)
        except TypeError:
            raise TypeError(f"{path}: expected bytes, not {type(value).__name__}") from None
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        if self._intrans:
            with self.open(path, _open_mode(path, mode), **kwargs) as file:
                file.write(view)
        else:
            destination = self._destination(path, _open_mode(path, mode), None, **kwargs)
            self._upload(destination, Payload.of(view), None)

    def pipe(self, path: Any, value: Any = None, **kwargs: Any) -> None:
        items = list(path.items()) if isinstance(path, Mapping) else [(path, value)]
        run_all(lambda item: self.pipe_file(*item, **kwargs), items, FILES_AT_ONCE)

    def put_file(
        self,
        lpath: Any,
        rpath: Any,
        callback: Callback | None = DEFAULT_CALLBACK,
        mode: str = "overwrite",
        **kwargs: Any,
    ) -> None:
        status = os.stat(lpath)
        if stat.S_ISDIR(status.st_mode):
            return
        progress, mode = callback or DEFAULT_CALLBACK, _open_mode(rpath, mode)
        destination = self._destination(rpath, mode, os.fspath(lpath), **kwargs)
        with open(lpath, "rb", buffering=0) as source:
            progress.set_size(status.st_size)
            # A pipe cannot be read twice, and files under /proc claim to be empty.
            if self._intrans or not stat.S_ISREG(status.st_mode) or not status.st_size:
                kwargs["content_type"] = destination.resource.get("contentType")
                with self.open(rpath, mode, **kwargs) as file:
                    shutil.copyfileobj(source, file)
            else:
                payload = Payload(status.st_size, partial(_read_exactly, source))
                if payload.size <= CHUNK_UNIT:  # or it would be read twice
                    payload = Payload.of(payload.read(0, payload.size))
                self._upload(destination, payload, progress.absolute_update)
            progress.absolute_update(status.st_size)

    def put(
        self,
        lpath: Any,
        rpath: Any,
        recursive: bool = False,
        callback: Callback = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        if isinstance(rpath, str) and is_bucket(self._strip_protocol(rpath)):
            rpath = prefix_of(rpath)  # known to be a directory, even to one who may not list it
        plan = Plan(self, self._expand)
        pairs = plan.pairs("put", lpath, rpath, recursive=recursive, maxdepth=maxdepth)
        transfer_all(pairs, partial(self.put_file, **kwargs), callback)

    def touch(self, path: Any, truncate: bool = True, **kwargs: Any) -> None:
        if not truncate and self.exists(path):
            raise StatusError(Code.UNIMPLEMENTED, f"{path}: cannot update only an object's time")
        self.pipe_file(path, b"", "overwrite" if truncate else "create", **kwargs)

    def setxattrs(
        self,
        path: Any,
        content_type: str | None = None,
        fixed_key_metadata: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> dict[str, str]:
        """Change an object's metadata. Other keywords are custom keys; None deletes one."""
        path = self._live_path(path)
        with changing(path):
            stored = self._api.patch(path, describe(content_type, kwargs, fixed_key_metadata))
        return dict(stored.get("metadata", {}))

    def merge(self, path: Any, paths: list[Any], acl: str | None = None) -> None:
        """Concatenate up to 32 objects of one bucket, on the server."""
        path, parts = self._live_path(path), [self._name(each) for each in paths]
        if any(part.path.partition("/")[0] != path.partition("/")[0] for part in parts):
            raise invalid(f"{path}: the parts must be in the same bucket")
        # Pinned, or a retry after a lost reply would merge its own result if that is a part.
        live = [
            part if part.generation else (part.path, self._api.stat(part.path).generation)
            for part in parts
        ]
        with changing(path), about(path):
            self._api.compose(path, live, {}, destinationPredefinedAcl=acl)


def _open_mode(path: Any, mode: str) -> str:
    if mode not in _CREATE_MODES:
        raise invalid(f"{path}: mode={mode!r}: expected 'overwrite' or 'create'")
    return _CREATE_MODES[mode]


def _read_exactly(source: Any, start: int, end: int) -> bytes:
    source.seek(start)
    data: bytes = source.read(end - start)
    if len(data) != end - start:
        raise StatusError(Code.ABORTED, f"{source.name}: it shrank while it was being uploaded")
    return data
