"""Buckets, the generations in them, and preconditions.

`Store.lock` guards every bucket. It is re-entrant, so that a caller can make several steps
atomic. Hashing and sending happen outside it.
"""

import bisect
import random
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from gcsblockfs.testing._clock import Clock
from gcsblockfs.testing._messages import ApiError, optional_count
from gcsblockfs.testing._resources import Content, StoredObject, check_object_name, timestamp

# Generations look like GCS's but hop around a ring, so a client that orders them is caught.
# An odd step visits every place once; one above half the ring never rises twice in a row.
_GENERATION_BASE = 1_700_000_000_000_000
_GENERATION_RING = 2**46
_GENERATION_STEP = int(_GENERATION_RING * 0.618) | 1


@dataclass
class Bucket:
    """`names` is sorted, and holds exactly the keys of `live` and `noncurrent`.

    `folder_names` is the same for `folders`, whose keys end in a slash.
    """

    name: str
    clock: Clock
    versioning: bool = False
    requester_pays: bool = False
    hierarchical: bool = False
    zonal: bool = False
    public: bool = False
    created: float = field(init=False)
    names: list[str] = field(default_factory=list)
    live: dict[str, StoredObject] = field(default_factory=dict)
    noncurrent: dict[str, list[StoredObject]] = field(default_factory=dict)  # never an empty list
    folder_names: list[str] = field(default_factory=list)
    folders: dict[str, float] = field(default_factory=dict)  # when each was created
    operations: dict[str, dict[str, Any]] = field(default_factory=dict)  # finished renames

    def __post_init__(self) -> None:
        self.created = self.clock.now()

    def versions_locked(self, name: str) -> list[StoredObject]:
        live = [self.live[name]] if name in self.live else []
        return self.noncurrent.get(name, []) + live

    def add_locked(self, stored: StoredObject) -> None:
        if stored.name in self.live:
            self._retire_locked(stored.name)
        elif stored.name not in self.noncurrent:
            bisect.insort(self.names, stored.name)
        self.live[stored.name] = stored
        if self.hierarchical:
            self.add_folder_locked(stored.name[: stored.name.rfind("/") + 1])

    def add_folder_locked(self, name: str) -> None:
        """Make sure of a folder and all above it."""
        while name and name not in self.folders:
            self.folders[name] = self.clock.now()
            bisect.insort(self.folder_names, name)
            name = parent_folder(name)

    def set_hierarchical_locked(self, hierarchical: bool) -> None:
        self.hierarchical = hierarchical
        if hierarchical:
            for name in self.live:
                self.add_folder_locked(name[: name.rfind("/") + 1])
        else:
            self.folder_names.clear()
            self.folders.clear()

    def update_locked(self, old: StoredObject, new: StoredObject) -> None:
        if self.live.get(old.name) is old:
            self.live[old.name] = new
        else:
            versions = self.noncurrent[old.name]
            versions[versions.index(old)] = new

    def remove_locked(self, stored: StoredObject, *, permanently: bool) -> None:
        name = stored.name
        if self.live.get(name) is not stored:
            self.noncurrent[name].remove(stored)
            if not self.noncurrent[name]:
                del self.noncurrent[name]
        elif permanently:
            del self.live[name]
        else:
            self._retire_locked(name)
        if name not in self.live and name not in self.noncurrent:
            del self.names[bisect.bisect_left(self.names, name)]

    def clear_locked(self) -> None:
        self.names.clear()
        self.live.clear()
        self.noncurrent.clear()
        self.folder_names.clear()
        self.folders.clear()

    def _retire_locked(self, name: str) -> None:
        stored = self.live.pop(name)
        if self.versioning:
            fields = stored.fields | {"timeDeleted": timestamp(self.clock.now())}
            self.noncurrent.setdefault(name, []).append(replace(stored, fields=fields))


class Store:
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.object_age = 0.0  # of what `put` stores
        self.with_md5 = True
        self.lock = threading.RLock()
        self.buckets: dict[str, Bucket] = {}
        # Servers that reuse a port must not look to a client's cache like the same data.
        self._ring_position = random.SystemRandom().randrange(_GENERATION_RING)

    def bucket(self, name: str) -> Bucket:
        bucket = self.buckets.get(name)
        if bucket is None:
            raise ApiError(404, "The specified bucket does not exist.", xml_code="NoSuchBucket")
        return bucket

    def ensure_bucket(self, name: str) -> Bucket:
        if not name or "/" in name:
            raise ApiError(400, f"Invalid bucket name: {name!r}")
        with self.lock:
            return self.buckets.setdefault(name, Bucket(name, self.clock))

    def find(self, bucket_name: str, name: str, generation: int | None = None) -> StoredObject:
        with self.lock:
            bucket = self.bucket(bucket_name)
            live = bucket.live.get(name)
            if live and generation in (None, live.generation):
                return live
            for stored in bucket.noncurrent.get(name, ()):
                if stored.generation == generation:
                    return stored
        check_object_name(name)
        raise ApiError(404, f"No such object: {bucket_name}/{name}")

    def select(self, bucket_name: str, name: str, query: dict[str, Any]) -> StoredObject:
        """Find the generation that a query names, and hold it to the query's preconditions."""
        stored = self.find(bucket_name, name, optional_count(query, "generation"))
        check_preconditions(stored, query)
        return stored

    def write(
        self,
        bucket_name: str,
        name: str,
        content: Content,
        fields: dict[str, Any],
        preconditions: dict[str, str],
        age: float = 0.0,
    ) -> StoredObject:
        check_object_name(name)
        with self.lock:
            bucket = self.bucket(bucket_name)
            check_preconditions(bucket.live.get(name), preconditions)
            self._ring_position = (self._ring_position + _GENERATION_STEP) % _GENERATION_RING
            generation = _GENERATION_BASE + self._ring_position
            now = self.clock.now() - age
            stored = StoredObject(bucket_name, name, generation, content, fields, now, now)
            bucket.add_locked(stored)
        return stored

    def put(
        self,
        bucket_name: str,
        names: Iterable[str],
        data: bytes,
        fields: dict[str, Any],
        age: float | None,
    ) -> list[int]:
        """Write without the API's restrictions, making the bucket if need be."""
        names = sorted(names)  # each then goes at the end of a new folder, which moves no others
        for name in names:
            check_object_name(name)
        if self.ensure_bucket(bucket_name).zonal:
            fields = {"storageClass": "RAPID"} | fields
        fields = {key: value for key, value in fields.items() if value is not None}
        content = Content.of(data, with_md5=self.with_md5 and fields.get("storageClass") != "RAPID")
        age = self.object_age if age is None else age
        return [self.write(bucket_name, n, content, fields, {}, age).generation for n in names]

    def grow(self, bucket_name: str, name: str, data: bytes, *, lag: bool) -> None:
        while True:
            old = self.find(bucket_name, name)
            content = Content.of(old.content.data + data, with_md5=False)
            with self.lock:
                if self.find(bucket_name, name) is old:
                    if lag:
                        new = replace(old, content=content, described=old.described or old.content)
                    else:
                        new = replace(
                            old, content=content, described=None, updated=self.clock.now()
                        )
                    self.bucket(bucket_name).update_locked(old, new)
                    return

    def delete(self, bucket_name: str, name: str, query: dict[str, str]) -> None:
        with self.lock:
            stored = self.select(bucket_name, name, query)
            self.bucket(bucket_name).remove_locked(stored, permanently="generation" in query)


def parent_folder(folder: str) -> str:
    return folder[: folder.rfind("/", 0, -1) + 1]


def index_after(names: list[str], prefix: str, low: int = 0) -> int:
    """Return where the sorted names that start with a prefix end."""
    return bisect.bisect_right(names, prefix, low, key=lambda name: name[: len(prefix)])


def names_under(names: list[str], prefix: str) -> list[str]:
    return names[bisect.bisect_left(names, prefix) : index_after(names, prefix)]


def check_preconditions(stored: StoredObject | None, query: dict[str, Any]) -> None:
    """Raise 412 or 304 as the query demands. A missing object counts as generation 0."""
    generation, metageneration = (stored.generation, stored.metageneration) if stored else (0, 0)
    if optional_count(query, "ifGenerationMatch") not in (None, generation) or (
        optional_count(query, "ifMetagenerationMatch") not in (None, metageneration)
    ):
        raise ApiError(412, "At least one of the pre-conditions you specified did not hold.")
    if optional_count(query, "ifGenerationNotMatch") == generation or (
        optional_count(query, "ifMetagenerationNotMatch") == metageneration
    ):
        raise ApiError(304)
