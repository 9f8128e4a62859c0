"""The contenders, and how each reaches a case's objects through fsspec."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

import fsspec

from harness.server import BUCKET, OUTPUT_FOLDER

CONTENDERS = {
    "ours": "gcsblockfs with default options (in the host group, with cache_dir)",
    "gcsfs": "gcsfs with default options",
    "no-read-ahead": "gcsblockfs with read_ahead=False",
    "thrifty": 'gcsblockfs with read_ahead="thrifty"',
    "ttl": "gcsblockfs with metadata_ttl=5",
    "immutable": "gcsblockfs with the bucket declared immutable",
    "replay": "gcsblockfs on a job's second run, cold, with the recording of its first",
    "other": "as ours, from the source tree given by --other-tree",
    "obstore": "obstore through its fsspec class; for Zarr, through Zarr's ObjectStore",
    "tuned": "gcsfs at the best of a case's hand-tuned settings",
    "simplecache": "simplecache:: over gcsfs",
    "limit": "the same job on local bytes plus one round trip; 16 raw streams for scans",
    "transfer_manager": "google-cloud-storage's parallel upload of a local file (checkpoints)",
    "no-tier": "gcsblockfs without cache_dir (host group)",
    "blockcache": "blockcache:: over gcsfs (host group)",
    "local": "a local file (host group)",
    "bare-loop": "read and checksum the block files of a cache_dir (host group)",
    "urllib3": "a urllib3 pool (wire group)",
    "sdk": "google-cloud-storage's Blob.download_as_bytes (wire group)",
}
#: These can run whatever "ours" can.
OUR_VARIANTS = {
    "no-read-ahead": {"read_ahead": False},
    "thrifty": {"read_ahead": "thrifty"},
    "ttl": {"metadata_ttl": 5},
    "immutable": {"immutable": BUCKET},
    "replay": {},
    "other": {},
}

Tuning = Mapping[str, Any]


@dataclass(frozen=True)
class Store:
    """One contender's view of the objects, for one run."""

    contender: str
    protocol: str
    root: str
    #: The folder to write to.
    output: str
    options: dict[str, Any]
    #: Keywords for `open` and `cat_file`, where gcsfs has no constructor argument.
    read_options: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def fs(self) -> fsspec.AbstractFileSystem:
        return fsspec.url_to_fs(self.url(""), **self.options)[0]

    @property
    def is_ours(self) -> bool:
        return self.protocol == "gcsblock"

    @property
    def is_local(self) -> bool:
        return self.protocol == "file"

    @property
    def storage_options(self) -> dict[str, Any] | None:
        """A copy, since libraries add to it; and None for a local file, as they demand."""
        return dict(self.options) or None

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def url(self, name: str) -> str:
        return f"{self.protocol}://{self.path(name)}"

    def names(self, paths: Iterable[str]) -> list[str]:
        """The sorted object names of a listing's paths."""
        return sorted(path.removeprefix(self.path("")) for path in paths)

    def open(self, name: str, mode: str = "rb", **options: Any) -> IO[Any]:
        return self.fs.open(self.path(name), mode, **self.read_options, **options)

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def with_our_options(self, **options: Any) -> Self:
        """A copy with no filesystem yet. The rivals have no such options and stay as they are."""
        return replace(self, options=self.options | (options if self.is_ours else {}))

    def started(self) -> Self:
        """With its imports done and its filesystem made, which takes no request."""
        _ = self.fs
        return self


def make_store(contender: str, url: str, files: Path, folder: Path, tuning: Tuning) -> Store:
    """`files` holds a local copy of the objects; `folder` is for a cache on disk."""

    def remote(protocol: str, options: dict[str, Any], **read_options: Any) -> Store:
        output = f"{BUCKET}/{OUTPUT_FOLDER}"
        return Store(contender, protocol, BUCKET, output, options, read_options)

    anonymous = {"endpoint_url": url, "token": "anon"}
    if contender in ("ours", "no-tier", "bare-loop", *OUR_VARIANTS):
        return remote("gcsblock", anonymous | OUR_VARIANTS.get(contender, {}))
    match contender:
        case "gcsfs" | "tuned":
            per_read = {key: tuning[key] for key in tuning.keys() & {"concurrency"}}
            per_filesystem = {key: tuning[key] for key in tuning.keys() - per_read.keys()}
            return remote("gcs", anonymous | per_filesystem, **per_read)
        case "simplecache" | "blockcache":
            options = {"gcs": anonymous, contender: {"cache_storage": str(folder)}}
            return remote(f"{contender}::gcs", options)
        case "obstore":
            import obstore.fsspec

            obstore.fsspec.register("gs")
            return remote("gs", _obstore_options(url))
        case _:
            return Store(contender, "file", str(files), str(folder), {})


def _obstore_options(url: str) -> dict[str, Any]:
    # An account with OAuth turned off keeps every kind of request from seeking credentials.
    empty = dict.fromkeys(["client_email", "private_key", "private_key_id"], "")
    account = {"gcs_base_url": url, "disable_oauth": True, **empty}
    return {
        "config": {"service_account_key": json.dumps(account)},
        "client_options": {"allow_http": True, "timeout": "600s"},
    }


def sdk_bucket(url: str) -> Any:
    """The bucket as google-cloud-storage sees it."""
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    client = storage.Client("bench", AnonymousCredentials(), client_options={"api_endpoint": url})
    return client.bucket(BUCKET)
