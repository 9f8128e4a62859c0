"""An in-memory fetcher and some waits for the tests of the read path."""

import itertools
import time
import zlib

from helpers import PATIENCE, MiB

from gcsblockfs import GCSBlockFileSystem, ObjectVersion

PATH = "bucket/object"
_distinct = itertools.count(1)


class MemoryFetcher:
    """Serves `data` under every name. `hook(start, end)` runs before each fetch."""

    identity = None

    def __init__(self, data):
        self.data = data
        self.fetches = []
        self.hook = None
        self.generation = str(zlib.crc32(data[:1000]))

    def stat(self, path):
        return ObjectVersion(self.generation, len(self.data))

    def fetch(self, path, generation, start, end):
        self.fetches.append((start, end))
        if self.hook:
            self.hook(start, end)
        return self.data[start:end]

    @property
    def bytes_fetched(self):
        return sum(end - start for start, end in self.fetches)


def memory_fs(fetcher, **options):
    """A filesystem over `fetcher` with an empty cache, for which no server is needed."""
    defaults = {"max_bytes": 200 * MiB + next(_distinct), "metadata_ttl": float("inf")}
    unused = {"token": "anon", "endpoint_url": "http://127.0.0.1", "skip_instance_cache": True}
    fs = GCSBlockFileSystem(fetcher=fetcher, **{**defaults, **unused, **options})
    fs.flush_caches()
    return fs


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.001)


def settled(fs):
    """The counters, once nothing is on its way."""
    eventually(lambda: fs.stats().bytes_in_flight == 0)
    return fs.stats()
