"""The contenders, and how each reaches a case's objects through fsspec."""

import gc
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

import fsspec

from harness.server import BUCKET

CONTENDERS = {
    "ours": "gcsblockfs with default options (in the host group, with cache_dir)",
    "gcsfs": "gcsfs with default options",
    "tuned": "gcsfs at the best of a case's hand-tuned settings",
    "simplecache": "simplecache:: over gcsfs",
    "limit": "the same job on local bytes plus one round trip; 16 raw streams for scans",
    "no-tier": "gcsblockfs without cache_dir (host group)",
    "blockcache": "blockcache:: over gcsfs (host group)",
    "local": "a local file (host group)",
}
WARM_UP_OBJECTS = {f"warm-up/{index}": b"warm" for index in range(16)}

Tuning = Mapping[str, Any]


@dataclass(frozen=True)
class Store:
    """One contender's view of the objects, for one run."""

    contender: str
    protocol: str
    root: str
    options: dict[str, Any]
    #: Keywords for `open` and `cat_file`, where gcsfs has no constructor argument.
    read_options: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def fs(self) -> fsspec.AbstractFileSystem:
        return fsspec.url_to_fs(self.url(""), **self.options)[0]

    @property
    def is_ours(self) -> bool:
        return self.protocol == "gcsblock"

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def url(self, name: str) -> str:
        return f"{self.protocol}://{self.path(name)}"

    def open(self, name: str, mode: str = "rb", **options: Any) -> IO[Any]:
        return self.fs.open(self.path(name), mode, **self.read_options, **options)

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def with_our_options(self, **options: Any) -> Self:
        """A copy with no filesystem yet. The rivals have no such options and stay as they are."""
        return replace(self, options=self.options | (options if self.is_ours else {}))

    def started(self) -> Self:
        """A copy with a fresh filesystem and nothing cached in memory; folders on disk stay.

        Our connection pool belongs to the process and outlives a run. To put every contender on
        that footing, each first reads a few tiny objects at once, which also does its imports.
        """
        for protocol in self.protocol.split("::"):
            fsspec.get_filesystem_class(protocol).clear_instance_cache()
        store = replace(self)
        fs = store.fs
        if self.protocol != "file":
            with ThreadPoolExecutor(len(WARM_UP_OBJECTS)) as pool:
                list(pool.map(fs.cat_file, map(store.path, WARM_UP_OBJECTS)))
            store.read(next(iter(WARM_UP_OBJECTS)))
        store.flush()
        gc.collect()
        return store

    def flush(self) -> None:
        if self.is_ours:
            self.fs.flush_caches()


def make_store(contender: str, url: str, files: Path, folder: Path, tuning: Tuning) -> Store:
    """`files` holds a local copy of the objects; `folder` is for a cache on disk."""
    remote = {"endpoint_url": url, "token": "anon"}
    match contender:
        case "ours" | "no-tier":
            return Store(contender, "gcsblock", BUCKET, remote)
        case "gcsfs" | "tuned":
            per_read = {key: tuning[key] for key in tuning.keys() & {"concurrency"}}
            per_filesystem = {key: tuning[key] for key in tuning.keys() - per_read.keys()}
            return Store(contender, "gcs", BUCKET, remote | per_filesystem, per_read)
        case "simplecache" | "blockcache":
            options = {"gcs": remote, contender: {"cache_storage": str(folder)}}
            return Store(contender, f"{contender}::gcs", BUCKET, options)
        case _:
            return Store(contender, "file", str(files), {})
