"""`ramcache::` over other filesystems."""

import functools
import http.server
import os
import pickle
import threading

import fsspec
import pandas as pd
import pytest
import zarr
from fsspec.implementations.local import LocalFileSystem
from helpers import KiB, MiB, raises_code, random_bytes
from moto.server import ThreadedMotoServer

from gcsblockfs import Code, RamCacheFileSystem, StatusFileSystem

DATA = random_bytes(3 * MiB)


@pytest.fixture(scope="module")
def s3_options():
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    options = {"key": "test", "secret": "test"}
    options["endpoint_url"] = "http://{}:{}".format(*moto.get_host_and_port())
    fsspec.filesystem("s3", **options).mkdir("bucket")
    yield options
    moto.stop()


@pytest.fixture(params=["file", "memory", "gcs", "s3"])
def target(request, tmp_path):
    """The URL of an empty directory, and the options of a chain that ends there."""
    protocol, options = request.param, {}
    if protocol == "gcs":
        pytest.importorskip("gcsfs")
        options = request.getfixturevalue("server").storage_options
    elif protocol == "s3":
        options = request.getfixturevalue("s3_options")
    root = f"file://{tmp_path}" if protocol == "file" else f"{protocol}://bucket/{tmp_path.name}"
    return root, {protocol: options}


def connect(url, chain, **options):
    fs, path = fsspec.url_to_fs(f"ramcache::{url}", **chain, **options)
    fs.flush_caches()
    return fs, path


def test_a_second_open_is_served_from_the_cache(target):
    root, chain = target
    fs, path = connect(f"{root}/a", chain, metadata_ttl="inf")
    fs.pipe_file(path, DATA)
    for _ in range(2):
        before = fs.stats()
        with fsspec.open(f"ramcache::{root}/a", **chain, metadata_ttl="inf") as file:
            file.seek(MiB + 5)
            assert file.read(100) == DATA[MiB + 5 :][:100]
        used = fs.stats() - before
    assert (used.requests, used.hits, used.misses) == (0, 1, 0)
    assert fs.cat_ranges([path] * 2, [-5, 3], [None, 9]) == [DATA[-5:], DATA[3:9]]


def test_writes_pass_through_and_show_at_once(target, tmp_path_factory):
    root, chain = target
    fs, folder = connect(root, chain, metadata_ttl="inf")
    a, b = f"{folder}/a", f"{folder}/b"
    assert not fs.exists(a)
    for content in (b"one", b"two"):
        with fs.open(a, "wb") as file:
            file.write(content)
        assert fs.cat_file(a) == fs.fs.cat_file(a) == content
    fs.pipe(b, b"old")
    assert fs.cat([a, b]) == {a: b"two", b: b"old"}
    fs.mv(a, b)
    assert (fs.exists(a), fs.cat_file(b), fs.ls(folder, detail=False)) == (False, b"two", [b])
    local = tmp_path_factory.mktemp("local")
    fs.get(folder, f"{local}/copy", recursive=True)
    assert (local / "copy" / "b").read_bytes() == b"two"
    fs.rm(folder, recursive=True)
    with pytest.raises(FileNotFoundError):
        fs.cat_file(b)


@pytest.mark.parametrize("new", [DATA[::-1] + b"!", b"short"], ids=["longer", "shorter"])
def test_an_outside_overwrite_never_mixes_versions(target, new):
    root, chain = target
    fs, path = connect(f"{root}/a", chain, read_ahead=False)
    fs.fs.pipe_file(path, DATA)
    with fs.open(path) as file:
        assert file.read(10) == DATA[:10]
        fs.fs.pipe_file(path, new)
        file.seek(2 * MiB)
        with raises_code(Code.FAILED_PRECONDITION, "overwritten"):
            file.read(10)
    assert fs.cat_file(path) == new


@pytest.mark.skipif(pd.__version__.startswith("2."), reason="pandas 2 takes no chained URL")
def test_pandas(target):
    root, chain = target
    frame = pd.DataFrame({"x": range(100)})
    frame.to_parquet(f"ramcache::{root}/t.parquet", storage_options=chain)
    assert pd.read_parquet(f"ramcache::{root}/t.parquet", storage_options=chain).equals(frame)


def test_zarr(target):
    root, chain = target
    if "file" in chain:
        chain = {"file": {"auto_mkdir": True}}
    url = f"ramcache::{root}/a.zarr"
    zarr.create_array(url, shape=(4,), chunks=(2,), dtype="i4", storage_options=chain)[:2] = 7
    assert list(zarr.open_array(url, mode="r", storage_options=chain)[:]) == [7, 7, 0, 0]


def test_cache_dir_serves_what_memory_has_lost(target, tmp_path_factory):
    root, chain = target
    fs, path = connect(f"{root}/a", chain, cache_dir=tmp_path_factory.mktemp("tier") / "cache")
    fs.pipe_file(path, DATA)
    assert fs.cat_file(path) == DATA
    fs.flush_caches()
    before = fs.stats()
    assert fs.cat_file(path) == DATA
    used = fs.stats() - before
    assert (used.bytes_fetched, used.cache_dir_bytes_read) == (0, len(DATA))


def test_our_own_write_shows_although_time_and_size_are_unchanged(tmp_path):
    fs, path = connect(f"file://{tmp_path}/a", {}, metadata_ttl="inf")
    for content in (b"one", b"two"):
        with fs.open(path, "wb") as file:
            file.write(content)
        os.utime(path, (1, 1))
        assert fs.cat_file(path) == content


def test_a_transaction_reaches_the_target_only_at_its_end(tmp_path):
    fs, path = connect(f"file://{tmp_path}/a", {}, metadata_ttl="inf")
    with fs.transaction:
        fs.pipe_file(path, b"whole")
        assert not fs.exists(path)
    assert fs.cat_file(path) == b"whole"


def test_a_wrapped_filesystem_pickles_and_takes_the_status_api(tmp_path):
    fs = pickle.loads(pickle.dumps(RamCacheFileSystem(fs=fsspec.filesystem("file"))))
    status = StatusFileSystem(fs)
    status.recursively_create_dir(f"{tmp_path}/d/e")
    with status.new_writable_file(f"{tmp_path}/d/a") as file:
        file.append(b"bytes")
    assert status.get_children(f"{tmp_path}/d") == ["a", "e"]
    assert status.new_random_access_file(f"{tmp_path}/d/a").read(1, 3) == b"yte"
    with raises_code(Code.NOT_FOUND):
        status.delete_file(f"{tmp_path}/missing")


def test_bad_options_are_named():
    with raises_code(Code.INVALID_ARGUMENT, "one target"):
        RamCacheFileSystem()
    with raises_code(Code.INVALID_ARGUMENT, "'max_byte'.*max_bytes"):
        fsspec.url_to_fs("ramcache::memory://a", max_byte=1)


class Site(http.server.SimpleHTTPRequestHandler):
    """Serves a folder, and like the standard library's own server ignores Range."""

    def send_head(self):
        if self.path in ("/403", "/503"):
            return self.send_error(int(self.path[1:]))
        return super().send_head()

    def send_header(self, keyword, value):
        if not (self.path == "/no-length" and keyword == "Content-Length"):
            super().send_header(keyword, value)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(tmp_path):
    handler = functools.partial(Site, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_http_ranges_are_cached(server):
    server.put("bucket/a", DATA)
    url = f"{server.url}/download/storage/v1/b/bucket/o/a?alt=media"
    fs, path = connect(url, {}, metadata_ttl="inf", read_ahead=False)
    assert fs.cat_file(path, MiB, MiB + 9) == DATA[MiB : MiB + 9]
    assert fs.stats().bytes_cached == 256 * KiB
    server.reset_counters()
    with fsspec.open(f"ramcache::{url}", metadata_ttl="inf") as file:
        file.seek(MiB + 100)
        assert file.read(9) == DATA[MiB + 100 : MiB + 109]
    assert server.request_count == 0


@pytest.mark.parametrize("name", ["ignores-range", "no-length"])
def test_a_plain_web_server_gives_the_right_bytes(site, tmp_path, name):
    (tmp_path / name).write_bytes(DATA)
    fs, path = connect(f"{site}/{name}", {})
    assert fs.cat_file(path, MiB, MiB + 9) == DATA[MiB : MiB + 9]
    with fs.open(path) as file:
        assert file.read() == DATA


@pytest.mark.parametrize(
    ("name", "code"),
    [("absent", Code.NOT_FOUND), ("403", Code.PERMISSION_DENIED), ("503", Code.UNAVAILABLE)],
)
def test_only_a_404_means_not_found_over_http(site, name, code):
    fs, path = connect(f"{site}/{name}", {})
    with raises_code(code, name):
        fs.cat_file(path)


class FrozenTime(LocalFileSystem):
    """Its versions do not show an overwrite of the same size."""

    def info(self, path, **options):
        return {**super().info(path, **options), "mtime": 1}


@pytest.mark.parametrize("has_cache_dir", [False, True])
def test_our_overwrite_shows_in_every_cache_although_the_version_stays(tmp_path, has_cache_dir):
    (path := tmp_path / "file").write_bytes(b"a" * MiB)
    folder = tmp_path / "cache" if has_cache_dir else None
    reader, writer = (
        RamCacheFileSystem(fs=FrozenTime(), max_bytes=size, cache_dir=folder, read_ahead=False)
        for size in (8 * MiB, 9 * MiB)
    )
    with reader.open(str(path)) as opened_before:
        reader.cat_file(str(path), 0, 300 * KiB)
        writer.pipe_file(str(path), b"b" * MiB)
        assert set(opened_before.read()) == set(reader.cat_file(str(path))) == set(b"b")
