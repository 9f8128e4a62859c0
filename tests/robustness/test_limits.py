"""Memory stays as documented, cost grows with the job, and absurd input is refused at once."""

import asyncio
import contextlib
import gc
import gzip
import os
import re
import socket
import sys
import tracemalloc
import weakref
from functools import partial

import pytest
from fsspec.utils import glob_translate
from helpers import KiB, MiB, operations, raises_code, random_bytes
from hypothesis import given
from hypothesis import strategies as st
from reading_tools import eventually

from gcsblockfs import Code, RamCacheFileSystem, RamFileBlockCache, StatusError, StatusFileSystem
from gcsblockfs._catalog.changes import changing
from gcsblockfs._namespace.paths import glob_regex
from gcsblockfs._read import inflated


def test_open_files_keep_few_blocks_beyond_the_budget(server, make_fs):
    server.put_many("bucket", names := [f"{n}x" for n in range(100)], bytes(MiB))
    fs = make_fs(max_bytes=MiB, read_ahead=False)
    files = [fs.open(f"bucket/{name}") for name in names]
    assert [file.read(100) for file in files] == [bytes(100)] * 100
    assert sum(len(file._binding.content._summed) for file in files) == 32
    assert files[-1].read() == bytes(MiB - 100)


@pytest.mark.parametrize("fault", [{"status": 503}, {"status": 403, "times": None}], ids=str)
@pytest.mark.parametrize("names", ["a", "ab"])
def test_a_retried_or_failed_pipe_lets_go_of_its_data(server, fs, fault, names):
    class Data(bytearray):
        pass

    server.inject("status", **fault)
    reference = weakref.ref(data := Data(KiB))
    gc.disable()
    try:
        try:
            fs.pipe({f"bucket/{name}": data for name in names})
        except PermissionError:
            assert fault["status"] == 403
        del data
        eventually(lambda: reference() is None)
    finally:
        gc.enable()


def test_a_listing_beyond_the_budget_is_not_kept(server, fs):
    server.put_many("bucket", map(str, range(100)))
    fs._shared.metadata.budget = 4 * KiB
    assert len(fs.ls("bucket")) == 100
    assert fs._shared.predictors.shown.siblings(fs._versions.scope, "bucket/1") is None


def test_a_dropped_filesystem_closes_its_cache_dir(server, fs, tmp_path):
    def descriptors():
        paths = []
        for number in os.listdir("/proc/self/fd"):
            with contextlib.suppress(FileNotFoundError):  # other threads close theirs
                paths.append(os.readlink(f"/proc/self/fd/{number}"))
        return [path for path in paths if path.startswith(str(tmp_path))]

    options = {**fs.storage_options, "skip_instance_cache": True}
    kept = [type(fs)(**{**options, "cache_dir": tmp_path / str(number)}) for number in range(10)]
    assert len(descriptors()) == 3 * len(kept)
    del kept
    gc.collect()
    assert descriptors() == []


def test_emptying_a_bucket_takes_batches(server, fs):
    server.put_many("bucket", [f"{n}{rest}" for n in range(100) for rest in ("", "x/", "y/z")])
    StatusFileSystem(fs).delete_recursively("gs://bucket")
    assert operations(server).count("list") + operations(server).count("stat") <= 4
    assert fs.ls("bucket") == []


def test_a_file_s_end_is_checked_once_while_nothing_is_loaded(monkeypatch):
    cache = RamFileBlockCache(16, KiB, 0, lambda _, at, n: bytes(100)[at : at + n])
    assert cache.read("f", 0, 200) == bytes(100)
    monkeypatch.setattr(cache._store, "blocks_of", None)
    assert cache.read("f", 90, 50) == bytes(10)


def test_overlapping_ranges_of_a_gzip_object_inflate_it_once(server, fs, monkeypatch):
    data = bytes(range(256)) * 4 * KiB
    server.put("bucket/z", gzip.compress(data), contentEncoding="gzip")
    passes, inflate = [], inflated._inflate
    monkeypatch.setattr(inflated, "_inflate", lambda raw: passes.append(1) or inflate(raw))
    found = fs.cat_ranges(["bucket/z"] * 20, list(range(20)), len(data) - 1)
    assert (found, len(passes)) == ([data[start:-1] for start in range(20)], 2)


def test_a_line_of_a_gzip_object_stops_at_the_limit(server, fs, monkeypatch):
    monkeypatch.setattr(inflated, "LARGEST_INFLATED_READ", MiB)
    server.put("bucket/z", gzip.compress(bytes(4 * MiB)), contentEncoding="gzip")
    with fs.open("bucket/z") as file, raises_code(Code.RESOURCE_EXHAUSTED, "bucket/z"):
        file.readline()


PART = st.lists(st.sampled_from(["*", "a", "b", "?", "[!a]", "[*]"]), min_size=1).map("".join)


@given(
    st.lists(st.just("**") | PART.filter(lambda part: "**" not in part), min_size=1, max_size=6),
    st.lists(st.text("ab/*", max_size=8), max_size=30),
)
def test_patterns_match_what_fsspec_s_do(parts, names):
    ours, theirs = glob_regex("/".join(parts)), re.compile(glob_translate("/".join(parts)))
    assert [*filter(ours.match, names)] == [*filter(theirs.match, names)]


@pytest.mark.parametrize(
    ("step", "name"), [("*a", "a" * 900), ("**/a/", "a/" * 400)], ids=["*", "**"]
)
def test_many_stars_do_not_backtrack(step, name):
    assert glob_regex(step * 30 + "b").match(name) is None


@pytest.mark.parametrize(
    "name", ["a/" * 500 + "f", "a" + "/" * 1000 + "f"], ids=["deep", "slashes"]
)
def test_a_walk_goes_deeper_than_the_stack(server, fs, name):
    server.put(f"bucket/{name}", b"x")
    assert sum(len(files) for _, _, files in fs.walk("bucket")) == 1


def test_absurd_arguments_are_refused_before_any_request(server, make_fs):
    fs = make_fs()
    with raises_code(Code.INVALID_ARGUMENT, "100007 characters"):
        fs.exists("bucket/" + "a/" * 50_000)
    with raises_code(Code.INVALID_ARGUMENT, "not 300"):
        fs.merge("bucket/all", [f"bucket/{number}" for number in range(300)])
    for option, value in [
        ("cache_block_size", "9" * 400),
        ("block_size", 10**400),
        ("timeout", 10**400),
    ]:
        with raises_code(Code.INVALID_ARGUMENT, option):
            make_fs(**{option: value})
    assert server.request_count == 0
    assert make_fs(timeout=1e300).ls("bucket") == []


def test_a_refused_pipe_lets_go_of_its_buffer(server, fs):
    class Buffer(bytearray):
        pass

    server.put("bucket/taken", b"")
    watched = weakref.ref(buffer := Buffer(1000))
    gc.disable()
    try:
        with contextlib.suppress(FileExistsError):
            fs.pipe_file("bucket/taken", buffer, mode="create")
        del buffer
        assert watched() is None
    finally:
        gc.enable()


def test_an_open_gzip_file_holds_little(server, fs):
    server.put("bucket/z", gzip.compress(random_bytes(1 << 20)), contentEncoding="gzip")
    fs.cat_file("bucket/z"), tracemalloc.start()
    files = [fs.open("bucket/z") for _ in range(20)]
    assert all(len(file.read(100)) == 100 for file in files)
    held, _ = tracemalloc.get_traced_memory()[0], tracemalloc.stop()
    assert held < 20 * 400_000


def test_an_awaited_line_keeps_to_the_limit_on_gzip(server, fs, monkeypatch):
    async def first_line():
        return await (await fs.open_async("bucket/z")).readline()

    monkeypatch.setattr("gcsblockfs._read.inflated.LARGEST_INFLATED_READ", 1 << 20)
    server.put("bucket/z", gzip.compress(bytes(2 << 20)), contentEncoding="gzip")
    with raises_code(Code.RESOURCE_EXHAUSTED):
        asyncio.run(first_line())


def test_a_local_pattern_with_many_stars_does_not_backtrack(server, fs, tmp_path):
    (tmp_path / ("a" * 200)).touch(), (tmp_path / ("a" * 20 + "b")).touch()
    fs.put(f"{tmp_path}/{'*a' * 12}*b", "bucket/")
    assert server.names("bucket") == ["a" * 20 + "b"]


def test_many_stars_do_not_backtrack_on_the_server(server, fs):
    server.put_many("bucket", ["a" * 200, "a" * 20 + "b"])
    assert fs.glob(f"bucket/{'*a' * 12}*b") == [f"bucket/{'a' * 20}b"]
    assert fs.glob(f"bucket/{'**/' * 12}{'*a' * 12}*b") == [f"bucket/{'a' * 20}b"]


def test_many_stars_do_not_backtrack_through_ramcache(tmp_path):
    (tmp_path / ("a" * 200)).touch(), (match := tmp_path / ("a" * 20 + "b")).write_bytes(b"x")
    fs, pattern = RamCacheFileSystem("file"), f"file://{tmp_path}/{'*a' * 12}*b"
    assert fs.glob(pattern) == list(fs.glob(pattern, detail=True)) == [str(match)]
    assert fs.cat(pattern) == {str(match): b"x"}
    for call in (
        fs.rm,
        partial(fs.copy, path2=str(tmp_path)),
        partial(fs.put, rpath=str(tmp_path)),
    ):
        with raises_code(Code.INVALID_ARGUMENT, "too many stars"):
            call(pattern)


@pytest.mark.parametrize(
    "pattern",
    ["**/*-*-*-*/**", "*-*-*-*", "*-*-*-*/", "1-*-*-*-*", "**/**/**/**/f", "**/**/**/**/"],
)
def test_a_widened_pattern_matches_what_the_target_would(tmp_path, pattern):
    (tmp_path / "1-2-3-4-5/inner").mkdir(parents=True)
    for name in ("1-2-3-4-5/inner/f", "1-2-3-4.txt", "other"):
        (tmp_path / name).touch()
    fs, pattern = RamCacheFileSystem("file"), f"{tmp_path}/{pattern}"
    assert fs.glob(pattern) == fs.fs.glob(pattern) != []


def test_a_widened_pattern_lists_no_more_of_a_bucket(server, fs):
    server.put_many("bucket", ["2024-1-2-3-4", "2025-1-2-3-4"])
    server.page_size = 1
    assert RamCacheFileSystem(fs=fs).glob("bucket/2024-*-*-*-*") == ["bucket/2024-1-2-3-4"]
    assert operations(server) == ["list"]


def test_a_write_drops_the_blocks_of_every_version_in_every_cache(server, make_fs):
    server.put_many("bucket", ["a", "b"], b"data")
    caches = [make_fs(max_bytes=MiB + number) for number in range(2)]
    for fs in caches:
        fs.cat_file("bucket/a", generation=fs.info("bucket/a")["generation"])
        fs.cat_file("bucket/b")
    caches[0].rm_file("bucket/a")
    assert [fs.stats().bytes_cached for fs in caches] == [4, 4]
    assert [list(fs._shared.store.versions) for fs in caches] == [["bucket/b"]] * 2


def test_a_failed_connection_lets_go_of_the_data(make_fs):
    class Data(bytearray):
        pass

    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        fs = make_fs(endpoint_url=f"http://127.0.0.1:{unused.getsockname()[1]}", retry_deadline=0)
        reference = weakref.ref(data := Data(KiB))
        gc.disable()
        try:
            with contextlib.suppress(StatusError):
                fs.pipe_file("bucket/a", data)
            del data
            assert reference() is None
        finally:
            gc.enable()


def test_a_write_calls_none_of_our_code_for_an_idle_cache(server, make_fs, clock):
    def calls_of_a_write():
        calls = []
        sys.setprofile(
            lambda frame, event, _: calls.append(frame.f_code.co_filename * (event == "call"))
        )
        try:
            with changing("bucket/7"):
                pass
        finally:
            sys.setprofile(None)
        return sum("gcsblockfs" in name for name in calls)

    server.put("bucket/7", b"data")
    caches = [make_fs(max_bytes=MiB + number) for number in range(50)]
    assert {fs.cat_file("bucket/7") for fs in caches} == {b"data"}
    clock.advance(2), calls_of_a_write(), gc.collect()
    among_many = calls_of_a_write()
    del caches[1:]
    gc.collect()
    assert 0 < among_many <= calls_of_a_write()
