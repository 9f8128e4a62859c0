"""Other processes' writes. `server.put` is such a process."""

import threading
import time

import pytest
from helpers import PATIENCE, in_threads, operations

from gcsblockfs._base.flights import _Flight
from gcsblockfs._catalog.answers import Name
from gcsblockfs.testing import LocalGCS

PATH = "bucket/run/last.pt"
USES = {
    "cat": lambda fs: len(fs.cat_file(PATH)),
    "open": lambda fs: len(fs.open(PATH).read()),
    "info": lambda fs: fs.info(PATH)["size"],
    "size": lambda fs: fs.size(PATH),
}
each_use = pytest.mark.parametrize("use", USES.values(), ids=USES)


@each_use
def test_a_name_is_missing_only_after_asking(server, fs, use):
    assert not fs.exists(PATH)
    with pytest.raises(FileNotFoundError):
        use(fs)
    server.put(PATH, b"new")
    assert use(fs) == 3


def test_a_folder_is_missing_only_after_asking(server, fs):
    assert (fs.isdir("bucket/run"), fs.find("bucket/run"), fs.ls("bucket")) == (False, [], [])
    with pytest.raises(FileNotFoundError):
        fs.ls("bucket/run")
    server.put(PATH, b"new")
    assert fs.isdir("bucket/run")
    assert fs.find("bucket/run") == fs.ls("bucket/run") == [PATH]


def test_what_a_listing_lacks_is_asked_for_and_then_listed(server, fs):
    server.put("bucket/run/a", b"a")
    fs.find("bucket"), fs.ls("bucket/run")
    server.put(PATH, b"new"), server.put("bucket/other/b", b"b")
    assert fs.find("bucket/other") == ["bucket/other/b"]
    assert fs.exists(PATH)
    assert PATH in fs.ls("bucket/run")


def test_a_longer_ttl_trusts_absences_and_young_versions(server, make_fs):
    fs = make_fs(metadata_ttl=6)
    server.put(PATH, b"old", age=0)
    for _ in range(2):
        server.reset_counters()
        assert fs.cat_file(PATH) == b"old" and not fs.exists("bucket/absent")
    assert operations(server) == []


@each_use
@pytest.mark.parametrize("learn", [*USES.values(), lambda fs: fs.find("bucket")], ids=[*USES, "ls"])
def test_a_young_version_is_confirmed_at_each_use(server, fs, learn, use):
    server.put(PATH, b"old", age=0)
    learn(fs), use(fs)
    server.put(PATH, b"newer", age=0)
    assert use(fs) == 5


@each_use
@pytest.mark.parametrize("skew", [0, -5000, 5000])
@pytest.mark.options(metadata_ttl=5)
def test_age_is_what_was_seen_on_the_servers_clock(make_fs, use, skew):
    now = int(time.time()) + skew
    with LocalGCS(clock=lambda: now) as server:
        server.create_bucket("bucket"), server.put(PATH, b"old")
        fs = make_fs(**server.storage_options)
        counts = []
        for seconds in (0, 8, 0, 3, 0):
            server.advance(seconds)
            fs.exists("bucket/tells-the-time"), server.reset_counters()
            use(fs)
            counts.append(server.request_count)
        assert counts == [1, 1, 1, 1, 0]


def test_a_version_of_unknown_age_counts_as_young(server, fs):
    server.put(PATH, b"old")
    server.inject("headers", headers={"Last-Modified": None})
    assert fs.cat_file(PATH) == b"old"
    server.put(PATH, b"new")
    assert fs.cat_file(PATH) == b"new"


@pytest.mark.parametrize("before", [None, b"old"], ids=["absent", "young"])
@pytest.mark.options(metadata_ttl=5)
def test_an_answer_already_on_its_way_is_not_shared(server, fs, monkeypatch, before):
    def size():
        try:
            return fs.size(PATH)
        except FileNotFoundError:
            return None

    def slow_stat(*name):
        try:
            return stat(*name)
        finally:
            answered.set()
            assert joined.wait(PATIENCE)

    def wait(*flight):
        joined.set()
        return real_wait(*flight)

    def later():
        assert answered.wait(PATIENCE)
        server.put(PATH, b"newer", age=0)
        return size()

    answered, joined, real_wait = threading.Event(), threading.Event(), _Flight.join
    source = fs._versions.source
    stat = source.stat
    monkeypatch.setattr(source, "stat", slow_stat)
    monkeypatch.setattr(_Flight, "join", wait)
    server.put(PATH, before, age=0) if before else None
    assert in_threads(lambda call: call(), [size, later])[1] == 5


@pytest.mark.options(metadata_ttl=5)
def test_a_folder_costs_no_request_each_time(server, fs):
    server.put(PATH, b"x")
    assert fs.isdir("bucket/run")
    server.reset_counters()
    assert fs.isdir("bucket/run") and fs.exists("bucket/run") and not fs.isfile("bucket/run")
    assert (fs.info("bucket/run")["type"], operations(server)) == ("directory", [])


def test_refreshing_a_folder_does_not_stop_a_file_from_recovering(server, fs):
    server.put(PATH, b"old"), server.put("bucket/other/a", b"a")
    fs.info(PATH)
    server.put(PATH, b"new")
    with fs.open(PATH) as file:
        fs.ls("bucket/other", refresh=True), fs.invalidate_cache()
        assert file.read() == b"new"


@pytest.mark.options(metadata_ttl=5)
def test_reads_do_not_keep_old_details_alive(server, fs, clock):
    server.put(PATH, b"x")
    versions, name = fs._versions, Name(PATH)
    full = versions.get(name, fs._freshness.for_call(), with_details=True)
    for expected in ([], ["stat"]):
        clock.advance(3), server.reset_counters()
        bare = type(full)(full.generation, full.size, written_at=full.written_at)
        versions.record(versions.now(), name, bare)
        assert versions.known(name, fs._freshness.for_call()).crc32c == full.crc32c is not None
        assert (fs.info(PATH)["etag"], operations(server)) == (full.details["etag"], expected)
