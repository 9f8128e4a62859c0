"""`GCSBlockFileSystem` itself, with the calls that copy, move and remove on the server."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Sequence
from typing import Any

import fsspec
from fsspec.callbacks import DEFAULT_CALLBACK, Callback

from gcsblockfs._base.ranges import split
from gcsblockfs._base.status import Code, StatusError, invalid, not_found
from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.versions import Name
from gcsblockfs._faces.bulk import Pair, Plan, literal_start, transfer_all
from gcsblockfs._faces.gcs_info import is_bucket, prefix_of
from gcsblockfs._faces.gcs_writing import GCSWriting
from gcsblockfs._faces.options import refuse_unknown
from gcsblockfs._objects.shared import changing
from gcsblockfs._sources.gcs.api import DELETES_PER_BATCH

# More would pass the thousand writes a second at which a bucket starts.
_BATCHES_AT_ONCE = 4


class GCSBlockFileSystem(GCSWriting):
    """Google Cloud Storage behind a block cache that the whole process shares.

    Paths are `gcsblock://bucket/name`, `gs://bucket/name` or `bucket/name`. Every option has a
    default that needs no tuning; docs/options.md lists them.
    """

    def _expand_live(
        self, path: Any, recursive: bool, maxdepth: int | None
    ) -> dict[str, str | None]:
        """With directory markers, and afresh: a stale listing would leave objects behind."""
        for each in self._strip_protocol(list(path) if isinstance(path, list | tuple) else [path]):
            if recursive or self._is_pattern(each):
                self.invalidate_cache(literal_start(each))
        return self._expand(path, recursive, maxdepth, markers=True)

    def _object_pairs(self, source: Any, target: Any, **options: Any) -> list[Pair]:
        plan = Plan(self, self._expand_live)
        pairs = [
            (self._strip_protocol(origin), self._strip_protocol(destination))
            for origin, destination in plan.pairs("copy", source, target, **options)
            if plan.types.get(origin) != "directory"
        ]
        # A directory's own marker has no counterpart at the top of a bucket.
        pairs = [(a, b) for a, b in pairs if a != b and not (a.endswith("/") and is_bucket(b))]
        if overlap := {origin for origin, _ in pairs} & {destination for _, destination in pairs}:
            raise invalid(f"{min(overlap)}: is both a source and a destination")
        return pairs

    def cp_file(self, path1: Any, path2: Any, **kwargs: Any) -> None:
        source, destination = self._name(path1), self._live_path(path2)
        refuse_unknown(destination, kwargs)
        with changing(destination):
            self._api.copy(source, destination)

    def copy(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        callback: Callback = DEFAULT_CALLBACK,
        **kwargs: Any,
    ) -> None:
        def copy_one(source: str, destination: str, child: Callback) -> None:
            try:
                self.cp_file(source, destination, **kwargs)
            except FileNotFoundError:
                # A source may vanish after the listing; a missing destination bucket never passes.
                may_skip = on_error == "ignore" or (on_error is None and recursive)
                self.invalidate_cache(source)
                if not may_skip or self.exists(source):
                    raise

        pairs = self._object_pairs(path1, path2, recursive=recursive, maxdepth=maxdepth)
        transfer_all(pairs, copy_one, callback)

    def mv_file(self, path1: Any, path2: Any, **kwargs: Any) -> None:
        """Copy, then delete the very generation that was copied. A failure keeps the source."""
        source, destination = self._name(path1), self._live_path(path2)
        refuse_unknown(destination, kwargs)
        generation = self._api.stat(*source).generation
        if source.path != destination:
            with changing(destination):
                self._api.copy((source.path, generation), destination)
            with changing(source.path), contextlib.suppress(FileNotFoundError):
                self._api.delete(source, if_generation_match=generation)

    def mv(
        self,
        path1: Any,
        path2: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        callback: Callback = DEFAULT_CALLBACK,
        **kwargs: Any,
    ) -> None:
        if path1 == path2:
            return
        pairs = self._object_pairs(path1, path2, recursive=recursive, maxdepth=maxdepth)
        if len({destination for _, destination in pairs}) < len(pairs):
            raise invalid(f"{path2}: several sources would be moved to one name")
        if not pairs and not recursive and isinstance(path1, str) and self.isdir(path1):
            raise StatusError(
                Code.FAILED_PRECONDITION, f"{path1}: a directory needs recursive=True"
            )
        transfer_all(pairs, lambda a, b, child: self.mv_file(a, b, **kwargs), callback)

    def rm_file(self, path: Any) -> None:
        name = self._name(path)
        with changing(name.path):
            self._api.delete(name)

    def rm(
        self,
        path: Any,
        recursive: bool = False,
        maxdepth: int | None = None,
        callback: Callback = DEFAULT_CALLBACK,
        **kwargs: Any,
    ) -> None:
        """Delete in batches. Raises if any delete is refused, or if nothing was there."""
        refuse_unknown("rm", kwargs)
        given = self._strip_protocol(list(path) if isinstance(path, list | tuple) else [path])
        if not given:
            return
        expansion = self._expand_live(path, recursive, maxdepth)
        for each in given:
            if expansion.get(each) == "directory" and self.isfile(each):
                expansion[each] = "file"  # an object that shares its name with the directory
        objects = [
            name for name in expansion if expansion[name] != "directory" and not is_bucket(name)
        ]
        missing = self._delete([self._name(name) for name in objects], callback)
        buckets = [name for name in expansion if is_bucket(name) and maxdepth is None]
        for bucket in buckets:
            self.rmdir(bucket)
        if not buckets and not any(expansion.values()) and missing == len(objects):
            raise not_found(", ".join(given))

    def _delete(self, names: Sequence[Name], callback: Callback) -> int:
        """Try every name, raise the first failure, and return how many were already missing."""

        def delete_batch(batch: Sequence[Name]) -> list[StatusError]:
            with changing(*(name.path for name in batch)):
                failures = self._api.delete_batch(batch)
            with lock:
                callback.relative_update(len(batch))
            return list(failures.values())

        lock = threading.Lock()
        callback.set_size(len(names))
        batches = [names[start:end] for start, end in split(0, len(names), DELETES_PER_BATCH)]
        errors = [
            error for found in run_all(delete_batch, batches, _BATCHES_AT_ONCE) for error in found
        ]
        refusals = [error for error in errors if error.code is not Code.NOT_FOUND]
        if len(refusals) > 1:
            raise StatusError(
                refusals[0].code, f"{refusals[0].message} (and {len(refusals) - 1} more)"
            )
        if refusals:
            raise refusals[0]
        return len(errors)

    def mkdir(
        self,
        path: Any,
        create_parents: bool = False,
        *,
        acl: str | None = None,
        default_acl: str | None = None,
        location: str | None = None,
        enable_versioning: bool = False,
        enable_object_retention: bool = False,
        iam_configuration: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Create a bucket. Directories need no creating: they exist once something is in them."""
        bucket, key, _ = self.split_path(path)
        if key:
            try:
                self.info(bucket)
                return
            except PermissionError:  # it is there, and writing in it may well be allowed
                return
            except FileNotFoundError:
                if not create_parents:
                    raise
        kwargs.pop("exist_ok", None)
        resource = {
            "location": location or self._default_location,
            "versioning": {"enabled": True} if enable_versioning else None,
            "iamConfiguration": iam_configuration,
            **kwargs,
        }
        with changing(bucket, below=True):
            self._api.create_bucket(
                bucket,
                {field: value for field, value in resource.items() if value is not None},
                predefinedAcl=acl,
                predefinedDefaultObjectAcl=default_acl,
                enableObjectRetention="true" if enable_object_retention else None,
            )

    def _create_directory(self, path: str) -> None:
        if is_bucket(path):
            self.mkdir(path)
        else:
            self.pipe_file(prefix_of(path), b"")

    def rmdir(self, path: Any) -> None:
        """Delete an empty bucket, or an empty directory's marker."""
        path = self._strip_protocol(path)
        if is_bucket(path):
            with changing(path.rstrip("/"), below=True):
                self._api.delete_bucket(path.rstrip("/"))
            return
        prefix = prefix_of(path)
        listing = self._api.list_first(prefix, 2)
        if listing.prefixes or any(name != prefix or found.size for name, found in listing.objects):
            raise StatusError(Code.FAILED_PRECONDITION, f"{path}: the directory is not empty")
        if listing:
            self.rm_file(prefix)


class GSFileSystem(GCSBlockFileSystem):
    """What `register` installs: it also takes the settings that fsspec keeps for `gs` and `gcs`."""

    protocol = ("gs", "gcs", "gcsblock")


def register() -> None:
    """Make fsspec open `gs://` and `gcs://` URLs with gcsblockfs, in this process."""
    for protocol in ("gs", "gcs"):
        fsspec.register_implementation(protocol, GSFileSystem, clobber=True)
