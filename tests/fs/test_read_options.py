"""Options, the environment, and bad input."""

import inspect
import os
import pydoc
import re
import subprocess
import sys

import pytest
from helpers import PATIENCE, KiB, MiB, raises_code, random_bytes
from reading_tools import PATH

from gcsblockfs import Code, GCSBlockFileSystem
from gcsblockfs._base.memory_limit import memory_limit
from gcsblockfs._base.settings import Settings, default_budget


def test_defaults():
    settings = Settings.parse()
    assert settings.max_bytes == default_budget(memory_limit())
    assert (settings.metadata_ttl, settings.cache_dir) == (None, None)
    assert (settings.inflate, settings.parallel_upload) == (True, False)
    assert (settings.timeout, settings.retry_deadline) == (20, 120)
    assert settings.read_ahead and settings.hedge


@pytest.mark.parametrize(
    ("given", "size"),
    [(5, 5), ("5", 5), (1e3, 1000), ("64MiB", 64 * MiB), ("1.5 kib", 1536), ("2GB", 2 * 10**9)],
)
def test_sizes_are_numbers_or_text(given, size):
    assert Settings.parse(max_bytes=given).max_bytes == size


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("max_bytes", value) for value in (-1, "lots", True, 1.5, float("inf"))],
        *[("metadata_ttl", value) for value in (-1, "soon", float("nan"))],
        *[("cache_block_size", 0), ("timeout", 0), ("retry_deadline", -1), ("hedge", 2)],
        *[("read_ahead", "maybe"), ("cache_dir", ""), ("cache_dir_max_bytes", 0), ("fetcher", 3)],
        *[("inflate", "gzip"), ("parallel_upload", 4), ("anon", "me"), ("cache_timeout", "x")],
    ],
)
def test_bad_value_is_named(make_fs, name, value):
    with raises_code(Code.INVALID_ARGUMENT, re.escape(f"{name}={value!r}")):
        make_fs(**{name: value})


def test_misspelt_option_gets_a_suggestion(make_fs):
    with raises_code(Code.INVALID_ARGUMENT, "'max_byte'.*'max_bytes'"):
        make_fs(max_byte=1)


def test_options_of_other_libraries_change_nothing(server, make_fs):
    server.put(PATH, random_bytes(MiB))
    fs = make_fs(asynchronous=True, block_size=50 * MiB)
    fs.open(PATH, cache_type="all", block_size=50 * MiB).read(1)
    assert fs.stats().bytes_cached == 256 * KiB


def test_environment_supplies_the_endpoint_and_defaults_without_an_import(server):
    server.put(PATH, random_bytes(100 * KiB))
    program = (
        "import fsspec\n"
        "for _ in range(2):\n"
        f"    with fsspec.open('gcsblock://{PATH}') as file: file.read(1)\n"
        "print(file.fs.stats().bytes_cached)"
    )
    environment = {
        **os.environ,
        "STORAGE_EMULATOR_HOST": server.url,
        "FSSPEC_GCSBLOCK_MAX_BYTES": "64KiB",
        "FSSPEC_GCSBLOCK_CACHE_BLOCK_SIZE": "4096",
        "FSSPEC_GCSBLOCK_METADATA_TTL": "0",
        "FSSPEC_GCSBLOCK_READ_AHEAD": "false",
        "FSSPEC_GCSBLOCK_HEDGE": "False",
    }
    output = subprocess.check_output(
        [sys.executable, "-c", program], env=environment, timeout=3 * PATIENCE
    )
    assert int(output) == 16 * KiB
    assert [request.operation for request in server.requests] == ["read", "stat"]
    assert not any("authorization" in request.headers for request in server.requests)


@pytest.mark.parametrize("prefix", ["", "/", "gcsblock://", "gs://", "gcs://"])
def test_every_spelling_of_a_path_reads(server, fs, prefix):
    server.put("bucket/a b/ü%2F#?+", b"found")
    assert fs.cat_file(f"{prefix}bucket/a b/ü%2F#?+") == b"found"


@pytest.mark.parametrize("path", ["gcsblock://", "gcsblock:///name", "s3://bucket/name", 7])
def test_malformed_path_is_invalid_and_sends_nothing(server, fs, path):
    for read in (fs.cat_file, fs.open):
        with raises_code(Code.INVALID_ARGUMENT):
            read(path)
    assert server.request_count == 0


@pytest.mark.parametrize("path", ["bucket/absent", "no-bucket/name"])
def test_missing_object_or_bucket_is_named(fs, path):
    for read in (fs.cat_file, fs.open):
        with pytest.raises(FileNotFoundError, match=path):
            read(path)


def test_offset_that_is_no_integer_is_named(fs):
    with raises_code(Code.INVALID_ARGUMENT, r"start=1\.5"):
        fs.cat_file(PATH, 1.5)


V2 = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw"
V1 = "40 1 0:36 {} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"
NO_LIMIT_IN_V1 = 2**63 - 4096


@pytest.mark.parametrize(
    ("groups", "mounts", "limits", "mebibytes"),
    [
        ("0::/", V2, {"memory.max": 256 * MiB}, 64),
        ("0::/", V2, {"memory.max": "max"}, 512),
        ("0::/", V2, {"memory.max": 8192 * MiB}, 512),
        ("0::/a/b", V2, {"a/memory.max": 400 * MiB, "a/b/memory.max": "max"}, 100),
        ("0::/a/b", V2, {"a/b/memory.max": 400 * MiB, "a/c/memory.max": MiB}, 100),
        ("4:memory:/a", V1.format("/"), {"memory/a/memory.limit_in_bytes": NO_LIMIT_IN_V1}, 512),
        (
            "4:memory:/docker/id/job\n1:cpu,cpuacct:/other\n0::/",
            V1.format("/docker/id") + "\n" + V2,
            {
                "memory/memory.limit_in_bytes": 800 * MiB,
                "memory/job/memory.limit_in_bytes": 40 * MiB,
            },
            10,
        ),
        ("4:memory:/a", V1.format("/b"), {"memory/memory.limit_in_bytes": 40 * MiB}, 10),
        ("nonsense", "nonsense - cgroup2", {"memory.max": MiB}, 512),
        (None, None, {}, 512),
    ],
)
def test_the_default_budget_suits_the_control_group(tmp_path, groups, mounts, limits, mebibytes):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, text in {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts, **files}.items():
        if text is not None:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
    assert default_budget(memory_limit(tmp_path)) == mebibytes * MiB


def test_the_limit_sets_the_default_budget_only(monkeypatch):
    monkeypatch.setattr("gcsblockfs._base.settings.memory_limit", lambda: 64 * MiB)
    assert Settings.parse().max_bytes == 16 * MiB
    assert Settings.parse(max_bytes="1GiB").max_bytes == 1024 * MiB


def test_help_shows_every_option_with_its_real_default():
    parameters = inspect.signature(GCSBlockFileSystem).parameters
    shown = {name: parameters[name].default for name in Settings.names()}
    assert Settings.parse(**shown) == Settings.parse()
    unset = {name for name, default in shown.items() if default is None}
    assert unset == {"max_bytes", "metadata_ttl", "immutable", "cache_dir", "cache_dir_max_bytes"}
    text = pydoc.plain(pydoc.render_doc(GCSBlockFileSystem))
    assert "GCSBlockFileSystem(project:" in "".join(text.replace("|", "").split())
    assert [name for name in parameters if not re.search(rf"  \**{name}: [A-Za-z]", text)] == []


def test_none_means_the_default(server):
    server.put(PATH, b"data")
    options = dict.fromkeys(inspect.signature(GCSBlockFileSystem).parameters)
    fs = GCSBlockFileSystem(**{**options, **server.storage_options}, skip_instance_cache=True)
    assert fs._settings == Settings.parse()
    assert fs.cat_file(PATH) == b"data"


@pytest.mark.parametrize(("timeout", "used"), [({}, 3), ({"timeout": 20.0}, 20)])
def test_timeout_outranks_requests_timeout_only_if_given(make_fs, timeout, used):
    assert make_fs(requests_timeout=3, **timeout)._settings.timeout == used
