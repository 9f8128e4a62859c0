"""Making buckets and directories."""

from __future__ import annotations

from typing import Any

from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.changes import changing
from gcsblockfs._gcs.resources import Resource
from gcsblockfs._namespace import made, stat
from gcsblockfs._namespace.paths import bucket_of, is_bucket, prefix_of
from gcsblockfs._namespace.stat import Namespace


def make_directories(ns: Namespace, path: str) -> None:
    if not is_bucket(path) and len(path) <= made.LONGEST_PATH:
        made.remember(ns.api.endpoint, prefix_of(path))


def bucket_resource(
    location: str | None,
    is_versioned: bool,
    is_hierarchical: bool,
    iam_configuration: Resource | None,
) -> Resource:
    if is_hierarchical:  # GCS then demands uniform access
        uniform = {"uniformBucketLevelAccess": {"enabled": True}}
        iam_configuration = {**uniform, **(iam_configuration or {})}
    return {
        "location": location,
        "versioning": {"enabled": True} if is_versioned else None,
        "hierarchicalNamespace": {"enabled": True} if is_hierarchical else None,
        "iamConfiguration": iam_configuration,
    }


def make_directory(
    ns: Namespace, path: str, create_parents: bool, resource: Resource, **query: Any
) -> None:
    """Create a bucket, which `resource` and `query` describe, or remember a directory."""
    bucket, is_needed = bucket_of(path), is_bucket(path)
    try:
        if not is_needed:
            stat.info(ns, Name(bucket))
    except PermissionError:  # it is there, and writing in it may well be allowed
        pass
    except FileNotFoundError:
        if not create_parents:
            raise
        is_needed = True
    if is_needed:
        given = {field: value for field, value in resource.items() if value is not None}
        with changing(bucket, below=True):
            ns.api.create_bucket(bucket, given, **query)
    make_directories(ns, path)
