"""Each of gcsfs's options works, is ignored, or is refused by name."""

import inspect
import subprocess
import sys

import pytest
from gcsfs.core import GCSFileSystem
from helpers import PATIENCE, KiB, operations, raises_code

from gcsblockfs import Code

IGNORED = {"cache_type": "readahead", "consistency": "md5", "cache_options": {"trim": False}}


def test_every_constructor_option_of_gcsfs_is_accepted(make_fs, server):
    options = {
        "project": "p",
        "access": "read_write",
        "block_size": 256 * KiB,
        "consistency": "md5",
        "cache_type": "readahead",
        "cache_timeout": 60,
        "secure_serialize": False,
        "check_connection": True,
        "requests_timeout": 30,
        "requester_pays": False,
        "asynchronous": True,
        "session_kwargs": {"trust_env": True},
        "loop": object(),
        "timeout": 30,
        "default_location": "EU",
        "version_aware": True,
        **server.storage_options,
    }
    assert set(inspect.signature(GCSFileSystem.__init__).parameters) - {*options} == {
        "self",
        "kwargs",
    }
    fs = make_fs(**options)
    with fs.open("bucket/x", "wb") as file:
        file.write(bytes(300 * KiB))
    assert operations(server) == ["start_upload", "upload_chunk", "upload_chunk"]
    assert fs.cat("bucket/x") == bytes(300 * KiB)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"session_kwargs": {"headers": {"a": "b"}}}, "session_kwargs"),
        ({"max_byte": 1}, "did you mean 'max_bytes'"),
    ],
)
def test_a_constructor_option_that_cannot_work_is_named(make_fs, options, message):
    with raises_code(Code.INVALID_ARGUMENT, message):
        make_fs(**options)


def test_tuning_options_are_ignored(fs, server, tmp_path):
    with fs.open("bucket/x", "wb", **IGNORED) as file:
        file.write(b"data")
    with fs.open("bucket/x", block_size=1, **IGNORED) as file:
        assert file.read() == b"data"
    fs.get("bucket/x", tmp_path / "x", batch_size=2, concurrency=2)
    fs.put(tmp_path / "x", "bucket/y", batch_size=2, chunksize=1)
    fs.rm("bucket/x", batchsize=20)
    assert server.names("bucket") == ["y"]


@pytest.mark.parametrize(
    ("mode", "operation"), [("wb", "upload"), ("xb", "start_upload"), ("ab", "compose")]
)
def test_acl_and_key_reach_the_server(fs, server, mode, operation):
    fs.open("bucket/x", mode, acl="private", kms_key_name="key").close()
    (query,) = [request.query for request in server.requests if request.operation == operation]
    acl = "destinationPredefinedAcl" if mode == "ab" else "predefinedAcl"
    assert (query[acl], query["kmsKeyName"]) == ("private", "key")


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("timeout", lambda fs: fs.open("bucket/x", "rb", timeout=5)),
        ("timeout", lambda fs: fs.open("bucket/x", "wb", timeout=5)),
        ("metadata", lambda fs: fs.open("bucket/x", "rb", metadata={"a": "b"})),
        ("contenttype", lambda fs: fs.pipe("bucket/x", b"", contenttype="a/b")),
        ("colour", lambda fs: fs.pipe("bucket/x", b"", fixed_key_metadata={"colour": "red"})),
        ("acl", lambda fs: fs.cp_file("bucket/x", "bucket/y", acl="private")),
    ],
)
def test_a_call_option_that_cannot_work_is_named(fs, server, name, call):
    with raises_code(Code.INVALID_ARGUMENT, name):
        call(fs)
    assert server.request_count == 0


REGISTER = """
import sys, fsspec, gcsblockfs
gcsblockfs.register()
for protocol in ("gs", "gcs"):
    fs, path = fsspec.url_to_fs(f"{protocol}://bucket/x", endpoint_url=sys.argv[1], token="anon")
    print(isinstance(fs, gcsblockfs.GCSBlockFileSystem), fs.cat(path).decode())
"""


def test_register_takes_over_gs_urls(server):
    server.put("bucket/x", b"data")
    command = [sys.executable, "-c", REGISTER, server.url]
    assert subprocess.check_output(command, text=True, timeout=3 * PATIENCE) == "True data\n" * 2
