"""Many names: renewal by the page, long listings, the budget, and what a reader was shown."""

import gc
import hashlib
import math
import os
import random
import time
import tracemalloc
import weakref
from bisect import bisect_left

import pytest
from helpers import in_threads, operations
from reading_tools import eventually

from gcsblockfs import ObjectVersion
from gcsblockfs._catalog import changes, metadata
from gcsblockfs._catalog.answers import Name
from gcsblockfs._gcs import paging
from gcsblockfs._gcs.listing import Listing, Part
from gcsblockfs._gcs.pages import Page, Query

PATHS = [f"bucket/set/{number // 20}/{number:02}.csv" for number in range(60)]


@pytest.fixture
def dataset(server):
    for path in PATHS:
        server.put(path, path.encode())


@pytest.mark.parametrize("order", [1, -1], ids=["forwards", "backwards"])
@pytest.mark.parametrize(("page_size", "pages"), [(1000, 1), (20, 3)])
def test_expired_names_are_renewed_by_the_page(server, dataset, fs, clock, page_size, pages, order):
    server.page_size = page_size
    fs.find("bucket/set")
    server.put(PATHS[30], b"new")
    clock.advance(5), server.reset_counters()
    sizes = {}
    for path in PATHS[::order]:
        sizes[path] = fs.info(path)["size"]
        eventually(lambda: fs._scheduler.is_idle)
    assert sizes == {**{path: len(path) for path in PATHS}, PATHS[30]: 3}
    assert operations(server).count("list") == pages
    assert server.request_count <= 3 * pages + 2


def test_polling_one_name_never_lists(server, dataset, fs, clock):
    fs.find("bucket/set"), server.reset_counters()
    for _ in range(5):
        clock.advance(5), fs.size(PATHS[0])
    assert operations(server) == ["stat"] * 5


def resolve(fs, paths):
    fs._prefetcher.resolve(paths, fs._freshness.for_call())
    eventually(lambda: fs._scheduler.is_idle)


@pytest.mark.parametrize(("count", "expected"), [(2, ["stat"] * 2), (30, ["list"])])
@pytest.mark.options(metadata_ttl=5)
def test_renewal_ahead_takes_the_cheaper_way(server, dataset, fs, clock, count, expected):
    fs.find("bucket/set"), clock.advance(5), server.reset_counters()
    resolve(fs, PATHS[:count])
    assert [fs.size(path) for path in PATHS[:count]] == [len(PATHS[0])] * count
    assert operations(server) == expected


@pytest.mark.options(metadata_ttl=5, read_ahead=False)
def test_renewal_survives_a_refused_listing_and_a_deleted_name(server, dataset, fs, clock):
    fs.find("bucket/set"), clock.advance(5), server.delete(PATHS[0])
    server.inject("status", status=403, operation="list")
    resolve(fs, PATHS[:20])
    server.reset_counters()
    assert all(map(fs.size, PATHS[1:20])) and operations(server) == []
    assert not fs.exists(PATHS[0])


@pytest.mark.options(metadata_ttl=5)
def test_threads_share_a_listing_and_a_probe(server, dataset, fs):
    server.latency = 0.02  # so that they overlap; one that comes late finds it cached
    assert all(in_threads(lambda _: fs._for_call().listings.has_children("bucket/set/"), range(8)))
    assert in_threads(lambda _: fs.find("bucket/set"), range(8)) == [PATHS] * 8
    assert operations(server) == ["list", "list"]


@pytest.mark.options(metadata_ttl=5)
def test_siblings_are_what_the_caller_was_shown(server, dataset, fs, clock):
    def shown(path):
        members, index = fs._shared.predictors.shown.siblings(fs._versions.scope, path)
        assert (members.path(index), members.version(index).size) == (path, len(path))
        assert (members.total_bytes, members.pid) == (len(path) * len(members), os.getpid())
        return weakref.ref(members)().paths

    server.put("bucket/set/1/", b"")
    assert fs._shared.predictors.shown.siblings(fs._versions.scope, PATHS[21]) is None
    fs.ls("bucket/set/1")
    assert shown(PATHS[21]) == PATHS[20:40]
    fs.find("bucket/set"), fs.ls("bucket/set/1"), clock.advance(30)
    assert shown(PATHS[21]) == PATHS
    fs.find("bucket/set"), fs._for_call().note_matches(PATHS[1::10])
    assert (shown(PATHS[21]), shown(PATHS[22])) == (PATHS[1::10], PATHS)


class Names:
    """An `Api` over sorted names, which counts its requests."""

    def __init__(self, names, obeys_offsets=True):
        self.names, self.obeys_offsets = sorted(names), obeys_offsets
        self.requests = 0

    def pages(self, prefix, start=None, end=None, **_):
        low, high = 0, len(self.names)
        if self.obeys_offsets:
            low = bisect_left(self.names, start or "")
            high = bisect_left(self.names, end) if end else high
        for first in range(low, max(high, low + 1), 1000):
            self.requests += 1
            items = [{"name": name} for name in self.names[first : min(first + 1000, high)]]
            yield Page(items, [], first + 1000 >= high)


def list_in_rounds(api, monkeypatch):
    """The names, and how many round trips it took: all that is asked for at once is one."""
    waiting, rounds = [], []

    class Arrivals(list):
        put = list.append

        def get(self):
            if not self:
                rounds.append(len(waiting))
                while waiting:
                    waiting.pop(0)()
            return self.pop(0)

    monkeypatch.setattr(paging, "spawn", waiting.append)
    monkeypatch.setattr(paging, "SimpleQueue", Arrivals)
    parts = paging.list_parts(api, Query("b/d/", flat=True))
    names = [path[2:] for part in parts for path in part.paths]
    return names, len(rounds) + api.requests - sum(rounds)


SHAPES = {
    "counted": lambda n: f"d/img-{n:07}.jpg",
    "unpadded": lambda n: f"d/{n}",
    "hashed": lambda n: "d/" + hashlib.md5(b"%d" % n).hexdigest(),
    "dated": lambda n: f"d/day=2024-{n // 5600 + 1:02}-{n // 200 % 28 + 1:02}/part-{n % 200:04}",
    "letters": lambda n: "d/" + "".join(random.Random(n).choices("abcdéfgh_XYZ-", k=3)) + str(n),
    "chunks": lambda n: f"d/c/{n // 250}/{n % 250}",
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_long_listing_runs_side_by_side(monkeypatch, shape):
    api = Names(map(shape, range(60_000)))
    names, rounds = list_in_rounds(api, monkeypatch)
    assert names == api.names
    assert rounds <= 60 / 2.5 and api.requests <= 60 * 2


def test_a_short_listing_costs_only_its_pages(monkeypatch):
    api = Names(map(SHAPES["counted"], range(5000)))
    assert (list_in_rounds(api, monkeypatch)[0], api.requests) == (api.names, 5)


def test_a_server_that_ignores_offsets_lists_each_name_once(monkeypatch):
    api = Names(map(SHAPES["hashed"], range(12_000)), obeys_offsets=False)
    assert list_in_rounds(api, monkeypatch)[0] == api.names


def test_split_listings_over_http_keep_folders_and_files(server, fs, monkeypatch):
    monkeypatch.setattr(paging, "SPLIT_AFTER_NAMES", 20)
    server.page_size = 10
    paths = sorted(f"bucket/d/{n:03}{['', '/a', '.x'][n % 3]}" for n in range(300))
    for path in paths:
        server.put(path, b"x")
    assert fs.ls("bucket/d") == [path.removesuffix("/a") for path in paths]
    assert fs.find("bucket/d") == paths


def real_resource(number):
    name, generation = f"images/train/{number:08}.jpg", 1700000000000000 + number * 104729
    digest, time = (
        hashlib.md5(name.encode()).hexdigest(),
        f"2024-01-02T03:04:05.{number % 1000:03}Z",
    )
    link = f"https://storage.googleapis.com/storage/v1/b/bucket/o/{name}"
    return {
        "id": f"bucket/{name}/{generation}",
        "name": name,
        "generation": str(generation),
        "selfLink": link,
        "mediaLink": f"{link}?generation={generation}&alt=media",
        "md5Hash": digest[:24],
        "crc32c": digest[24:],
        "etag": digest[::2],
        "size": str(number),
        "timeCreated": time,
        "updated": time,
        "kind": "storage#object",
        "bucket": "bucket",
    }


def bytes_kept_by(build):
    gc.collect(), tracemalloc.start()
    try:
        kept = build()
        gc.collect()
        return kept, tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_a_million_listed_names_fit_the_budget():
    def build():
        pages = ([*map(real_resource, range(n, n + 1000))] for n in range(0, 5000, 1000))
        parts = [Part.of("bucket", Page(items, [], False)) for items in pages]
        [part.resources.packed() for part in parts]
        return Listing.of("bucket/", parts)

    listing, used = bytes_kept_by(build)
    assert used <= 1.1 * listing.memory <= metadata.BUDGET_BYTES / 200
    assert listing.version(1234).details["mediaLink"] == real_resource(1234)["mediaLink"]


@pytest.mark.options(metadata_ttl=5)
def test_a_million_names_that_were_read_fit_the_budget_and_no_more(fs, monkeypatch):
    def build():
        for number in range(10_000):
            version = ObjectVersion(str(10**15 + number), number, crc32c=7, written_at=1.0)
            versions.record(versions.now(), Name(f"bucket/train/{number:08}.jpg"), version)

    versions, budget = fs._versions, metadata.BUDGET_BYTES // 200
    monkeypatch.setattr(metadata, "MAX_NAMES", 50)
    monkeypatch.setattr(versions.metadata, "budget", budget)
    assert bytes_kept_by(build)[1] <= 1.25 * budget
    assert versions.known(Name("bucket/train/00005000.jpg"), fs._freshness.for_call()).size == 5000
    assert versions.known(Name("bucket/train/00000000.jpg"), fs._freshness.for_call()) is None


@pytest.mark.parametrize(("limit", "mebibytes"), [(None, 384), (64 << 30, 384), (1 << 30, 128)])
def test_the_budget_is_at_most_an_eighth_of_the_memory_limit(monkeypatch, limit, mebibytes):
    monkeypatch.setattr(metadata, "memory_limit", lambda: limit)
    assert metadata.MetadataCache(time.monotonic).budget == mebibytes << 20


@pytest.mark.options(metadata_ttl=5)
def test_old_listings_make_room_under_a_memory_limit(server, dataset, make_fs, monkeypatch):
    monkeypatch.setattr(metadata, "memory_limit", lambda: 80_000)
    fs = make_fs()
    for number in (0, 1, 2, 2, 0):
        fs.ls(f"bucket/set/{number}")
    assert operations(server) == ["list"] * 4


def test_a_write_is_not_forgotten_among_many(server, dataset, make_fs, monkeypatch):
    monkeypatch.setattr(changes, "NAMES_PER_ERA", 4)
    fs = make_fs(metadata_ttl=math.inf)
    fs.find("bucket/set"), fs.pipe_file(PATHS[0], b"new")
    for number in range(12):
        fs.pipe_file(f"bucket/out/{number}", b"")
    assert fs.size(PATHS[0]) == 3


@pytest.mark.options(metadata_ttl=5)
def test_a_write_leaves_the_other_names_of_a_listing_known(server, dataset, fs):
    fs.find("bucket/set"), fs.pipe_file(PATHS[0], b"new"), server.reset_counters()
    assert (fs.size(PATHS[1]), operations(server)) == (len(PATHS[1]), [])
    assert fs.du("bucket/set/0") == 3 + 19 * len(PATHS[1])
