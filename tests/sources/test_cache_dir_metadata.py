"""Metadata in `cache_dir`. A filesystem with a cache of its own stands for another process."""

import base64
import errno
import gc
import hashlib
import itertools
import json
import math
import os
import shutil
from pathlib import Path

import google_crc32c
import pytest
from helpers import KiB, operations, random_bytes
from scripts import run_script

BLOCK = 16 * KiB
PATHS = [f"bucket/set/{number // 10}/{number:02}" for number in range(30)]
_budgets = itertools.count(100 << 20)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def process(server, make_fs, folder):
    for path in PATHS:
        server.put(path, path.encode())

    def start(**options):
        defaults = {"cache_dir": folder, "cache_block_size": BLOCK, "metadata_ttl": math.inf}
        server.reset_counters()
        return make_fs(**{**defaults, "max_bytes": next(_budgets), "read_ahead": False, **options})

    return start


def epoch(fs):
    for path in PATHS:
        with fs.open(path) as file:
            assert file.read() == path.encode()


@pytest.mark.parametrize("is_listed", [False, True])
def test_first_epoch_costs_a_request_an_object_and_the_second_none(server, process, is_listed):
    if is_listed:
        process().find("bucket/set")
    epoch(process())
    assert operations(server) == ["read"] * len(PATHS)
    epoch(process())
    assert operations(server) == []


def test_a_listing_and_its_details_are_shared(server, process):
    found = process().find("bucket/set", detail=True)
    assert process().info(PATHS[7]) == found[PATHS[7]]
    assert operations(server) == []
    assert process().find("bucket/set", detail=True) == found
    assert operations(server) == []


def test_the_details_of_one_name_are_shared(server, process):
    server.put(PATHS[0], b"x", metadata={"a": "b"})
    info = process().info(PATHS[0])
    assert (process().info(PATHS[0]), operations(server)) == (info, [])


@pytest.mark.parametrize("is_listed", [False, True])
def test_it_expires_from_when_it_was_asked_for(server, process, clock, is_listed):
    first = process(metadata_ttl=60)
    first.find("bucket/set") if is_listed else None
    first.cat_file(PATHS[0])
    clock.advance(40)
    second = process(metadata_ttl=60)
    assert (second.cat_file(PATHS[0]), operations(server)) == (PATHS[0].encode(), [])
    clock.advance(20)
    assert (second.cat_file(PATHS[0]), operations(server)) == (PATHS[0].encode(), ["stat"])


def test_expired_metadata_does_not_download_stored_blocks_again(server, process):
    process().find("bucket/set")
    epoch(process())
    epoch(process(metadata_ttl=0))
    assert set(operations(server)) == {"stat"}


def test_a_young_version_is_still_confirmed(server, process):
    server.put(PATHS[0], b"old", age=0)
    assert process(metadata_ttl=5).cat_file(PATHS[0]) == b"old"
    server.put(PATHS[0], b"new", age=0)
    assert process(metadata_ttl=5).cat_file(PATHS[0]) == b"new"


def test_it_is_kept_by_credential(server, process):
    server.grant("first"), server.grant("second")
    first = process(token="first")
    first.find("bucket/set"), first.info(PATHS[0]), first.cat_file(PATHS[0])
    server.revoke("second")
    for call in ("info", "cat_file"):
        with pytest.raises(PermissionError):
            getattr(process(token="second"), call)(PATHS[0])
    with pytest.raises(PermissionError):
        process(token="second").find("bucket/set")


CHANGES = {
    "write": lambda fs, server: fs.pipe_file(PATHS[0], b"new"),
    "refresh": lambda fs, server: (server.put(PATHS[0], b"new"), fs.invalidate_cache("bucket/set")),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("is_listed", [False, True])
def test_a_change_is_stamped_for_other_processes(server, process, monkeypatch, is_listed, change):
    fs = process()
    fs.find("bucket/set") if is_listed else None
    epoch(fs)
    with monkeypatch.context() as patch:  # as in another process, which has no memory of it
        patch.setattr("gcsblockfs._catalog.changes.OWN_WRITES.note", lambda *_: None)
        change(fs, server)
    assert process().cat_file(PATHS[0]) == b"new"
    assert process().find("bucket/set", detail=True)[PATHS[0]]["size"] == 3


def test_a_write_leaves_other_names_alone(server, process):
    epoch(fs := process())
    fs.pipe_file("bucket/set/0/log", b"x")
    epoch(process())
    assert operations(server) == []


def test_a_write_without_cache_dir_is_seen_within_the_process(process, make_fs):
    epoch(process()), process().find("bucket/set")
    gc.collect()  # so that no cache is left to stamp the folder
    make_fs().rm_file(PATHS[0])
    assert not process().exists(PATHS[0])
    assert process().find("bucket/set") == PATHS[1:]


def test_a_change_that_cannot_be_stamped_is_still_seen(server, process, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    epoch(fs := process())
    server.put(PATHS[0], b"new")
    monkeypatch.setattr(os, "pwrite", full)
    fs.invalidate_cache(PATHS[0])
    fs._versions.metadata._entries.clear()
    assert fs.cat_file(PATHS[0]) == b"new"


def test_a_write_does_not_bring_back_a_removed_folder(process, folder):
    epoch(fs := process())
    shutil.rmtree(folder)
    fs.pipe_file("bucket/other", b"x")
    assert not folder.exists()


@pytest.mark.parametrize("damage", [lambda b: b[:-3], lambda b: b.replace(b"1", b"2")[:-1] + b"!"])
def test_damaged_metadata_costs_requests(process, folder, damage):
    fs = process()
    epoch(fs), fs.find("bucket/set")
    for path in [*folder.rglob("*.lst"), *(folder / "gcsblockfs-v1" / "names").glob("??")]:
        path.write_bytes(damage(path.read_bytes()))
    epoch(process())
    assert process().find("bucket/set") == PATHS


def test_an_altered_record_is_not_believed(process, folder):
    assert process().size(PATHS[0]) == 15
    (journal,) = (folder / "gcsblockfs-v1" / "names").iterdir()
    journal.write_bytes(journal.read_bytes().replace(b'"size": 15', b'"size": 14'))
    assert b'"size": 14' in journal.read_bytes()
    assert process().size(PATHS[0]) == 15


def test_records_stay_within_their_share(server, process, folder):
    fs = process(metadata_ttl=0, cache_dir_max_bytes="8MiB")
    for _ in range(60):
        fs.size(PATHS[0])
    (journal,) = (folder / "gcsblockfs-v1" / "names").iterdir()
    assert journal.stat().st_size <= 4096
    assert (process().size(PATHS[0]), operations(server)) == (len(PATHS[0]), [])


@pytest.mark.parametrize("span", [(5, 9), (BLOCK - 1, 2 * BLOCK + 1), (-7, None), (None, None)])
def test_a_cold_read_is_one_request_and_is_stored(server, process, span):
    server.put("bucket/a", data := random_bytes(3 * BLOCK + 5))
    for expected in (["read"], []):
        assert process().cat_file("bucket/a", *span) == data[slice(*span)]
        assert operations(server) == expected


def test_blocks_without_records_are_served(server, process, folder):
    """As the first release left them: format 1, built here from its description."""
    generation = str(server.put("bucket/a", b"abcdef"))
    key = hashlib.sha256(f"{server.url} anon\0{generation}\0{6}\0{BLOCK}\0bucket/a".encode())
    digest = hashlib.sha256(key.digest() + b" 0").hexdigest()[:40]
    name = f"{digest[:2]}/{digest}.blk"
    for each in (folder, folder / "gcsblockfs-v1", folder / "gcsblockfs-v1" / digest[:2]):
        each.mkdir(0o700)
    seal = google_crc32c.value(name.encode() + b"abcdef").to_bytes(4, "big")
    (folder / "gcsblockfs-v1" / name).write_bytes(b"abcdef" + seal)
    fs = process()
    assert (fs.cat_file("bucket/a"), server.request_count) == (b"abcdef", 1)
    assert (fs.stats().cache_dir_hits, fs.stats().bytes_fetched) == (1, 0)


@pytest.mark.parametrize("trouble", ["full disk", "emptied", "cut short"])
def test_a_change_that_is_not_noted_leaves_no_stale_record(
    server, process, folder, monkeypatch, trouble
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    process().find("bucket/set"), process().cat_file(PATHS[0])
    with monkeypatch.context() as patch:
        if trouble == "full disk":
            patch.setattr(os, "pwrite", full), patch.setattr(os, "write", full)
        process().pipe_file(PATHS[0], b"new")
    if trouble != "full disk":
        os.truncate(folder / "gcsblockfs-v1/names/changes", 0 if trouble == "emptied" else 100)
        process().pipe_file("bucket/elsewhere", b"")
    assert process().cat_file(PATHS[0]) == b"new"


@pytest.mark.parametrize("option", ["metadata_ttl=1e99", "immutable='bucket'"])
def test_the_records_of_version_0_1_0_are_served(server, folder, option):
    sample = json.loads(Path(__file__).with_name("cache_dir_of_0.1.0.json").read_text())
    for name, content in sample.items():
        for each in reversed((folder / name).parents[: name.count("/") + 1]):
            each.mkdir(0o700, exist_ok=True)
        (folder / name).write_bytes(base64.b64decode(content))
    program = f"""
        class Fixed:  # the fetcher that the sample was made with, now out of reach
            identity = "sample"
            def stat(self, *_): raise ConnectionError
            fetch = stat
        time.time_ns = lambda: 2**62  # whatever today's date, the sample is older
        print(make_fs(fetcher=Fixed(), cache_dir={str(folder)!r}, {option}).cat_file("bucket/a"))
    """
    assert run_script(server, program) == b"b'abcdef'\n"
