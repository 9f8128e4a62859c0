"""`UPath("gcsblock://bucket/key")`. Only universal-pathlib imports this, by entry point.

It does not know that a bucket is a drive unless it has a class for the protocol.
`test_upath_takes_the_bucket_as_its_drive_and_does_not_warn` fails without this.
"""

from __future__ import annotations

import fsspec
from upath._flavour import WrappedFileSystemFlavour
from upath.implementations.cloud import CloudPath

from gcsblockfs import GCSBlockFileSystem

# upath warns about a protocol whose class fsspec has not loaded yet.
fsspec.get_filesystem_class("gcsblock")


class GCSBlockPath(CloudPath):  # type: ignore[misc]
    __module__ = "gcsblockfs"
    __slots__ = ()

    # The bucket is the drive, as for gs://. upath has no public way to say so.
    parser = WrappedFileSystemFlavour(
        GCSBlockFileSystem, netloc_is_anchor=True, supports_empty_parts=True
    )
