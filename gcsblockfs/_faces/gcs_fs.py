"""`GCSBlockFileSystem` itself, with the calls that copy, move and remove on the server."""

from __future__ import annotations

from typing import Any

import fsspec
from fsspec.callbacks import DEFAULT_CALLBACK, Callback

from gcsblockfs._faces.gcs_writing import GCSWriting
from gcsblockfs._faces.options import refuse_unknown
from gcsblockfs._faces.scheme_tables import enter_scheme_tables
from gcsblockfs._namespace import copying, making, removing
from gcsblockfs._namespace.paths import Path, Paths, as_given, is_bucket, prefix_of
from gcsblockfs._namespace.transfers import as_text


class GCSBlockFileSystem(GCSWriting):
    """Google Cloud Storage behind a block cache that the whole process shares.

    Paths are `gcsblock://bucket/name`, `gs://bucket/name` or `bucket/name`. Every option has a
    default that needs no tuning; docs/options.md lists them.
    """

    def cp_file(self, path1: Path, path2: Path, **kwargs: Any) -> None:
        """Copy one object on the server, with its metadata and its KMS key."""
        destination = self._live_path(path2)
        refuse_unknown(repr(destination), kwargs)
        copying.copy_file(self._ns, self._name(path1), destination)

    def copy(
        self,
        path1: Paths,
        path2: Paths,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        callback: Callback = DEFAULT_CALLBACK,
        **kwargs: Any,
    ) -> None:
        """Copy objects, trees or the matches of a pattern on the server, side by side."""
        refuse_unknown("copy", kwargs)
        source, target = (as_text(each, self._strip_protocol) for each in (path1, path2))
        copying.copy(self._ns, source, target, recursive, maxdepth, on_error, callback)

    def mv_file(self, path1: Path, path2: Path, **kwargs: Any) -> None:
        """Move one object, atomically within a bucket. A failure keeps the source."""
        destination = self._live_path(path2)
        refuse_unknown(repr(destination), kwargs)
        copying.move_file(self._ns, self._name(path1), destination)

    def mv(
        self,
        path1: Paths,
        path2: Paths,
        recursive: bool = False,
        maxdepth: int | None = None,
        callback: Callback = DEFAULT_CALLBACK,
        **kwargs: Any,
    ) -> None:
        """Move objects side by side, or a hierarchical bucket's folder in one operation."""
        refuse_unknown("mv", kwargs)
        source, target = (as_text(each, self._strip_protocol) for each in (path1, path2))
        copying.move(self._ns, source, target, recursive, maxdepth, callback)

    def rm_file(self, path: Path) -> None:
        """Delete one object. The path is never a pattern."""
        removing.remove_file(self._ns, self._name(path))

    def rm(
        self,
        path: Paths,
        recursive: bool = False,
        maxdepth: int | None = None,
        callback: Callback = DEFAULT_CALLBACK,
        **kwargs: Any,
    ) -> None:
        """Delete in batches. Raises if any delete is refused, or if nothing was there."""
        refuse_unknown("rm", kwargs)
        given = as_text(path, self._strip_protocol)
        removing.remove(self._ns, given, recursive, maxdepth, callback)

    def mkdir(
        self,
        path: Path,
        create_parents: bool = False,
        *,
        acl: str | None = None,
        default_acl: str | None = None,
        location: str | None = None,
        enable_versioning: bool = False,
        enable_object_retention: bool = False,
        enable_hierarchical_namespace: bool = False,
        iam_configuration: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Create a bucket. A directory needs no creating: it exists once something is in it.

        Other keywords, such as `storageClass`, are fields of the bucket's resource.
        """
        kwargs.pop("exist_ok", None)
        refuse_unknown("mkdir", {name: kwargs.pop(name) for name in [*kwargs] if "_" in name})
        if enable_hierarchical_namespace:
            kwargs["hierarchicalNamespace"] = {"enabled": True}
            uniform = {"uniformBucketLevelAccess": {"enabled": True}}  # which GCS then demands
            iam_configuration = {**uniform, **(iam_configuration or {})}
        resource = {
            "location": location or self._default_location,
            "versioning": {"enabled": True} if enable_versioning else None,
            "iamConfiguration": iam_configuration,
            **kwargs,
        }
        making.make_directory(
            self._ns,
            self._split_generation(path).path,
            create_parents,
            resource,
            predefinedAcl=acl,
            predefinedDefaultObjectAcl=default_acl,
            enableObjectRetention="true" if enable_object_retention else None,
        )

    def makedirs(self, path: Path, exist_ok: bool = False) -> None:
        """Let this process see a directory until `rm` or `rmdir`. Nothing is stored or asked."""
        making.make_directories(self._ns, as_given(self._strip_protocol(path)))

    def _create_directory(self, path: str) -> None:
        if is_bucket(path):
            self.mkdir(path)
        else:
            self.pipe_file(prefix_of(path), b"")

    def rmdir(self, path: Path) -> None:
        """Delete an empty bucket, or an empty directory with its marker or folder."""
        removing.remove_directory(self._ns, as_given(self._strip_protocol(path)))


class GSFileSystem(GCSBlockFileSystem):
    """What `register` installs: it also takes the settings that fsspec keeps for `gs` and `gcs`."""

    protocol = ("gs", "gcs", "gcsblock")


def register() -> None:
    """Make fsspec, webdataset and PyIceberg open `gs://` and `gcs://` URLs with gcsblockfs.

    It affects this process only.
    """
    for protocol in ("gs", "gcs"):
        fsspec.register_implementation(protocol, GSFileSystem, clobber=True)
    enter_scheme_tables()
