"""`register()` changes fsspec for the whole process, so it is tried in another."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys, fsspec, gcsblockfs
from gcsblockfs import GCSBlockFileSystem

assert not issubclass(fsspec.get_filesystem_class("gs"), GCSBlockFileSystem)
gcsblockfs.register()
fsspec.config.conf["gcs"] = {"endpoint_url": sys.argv[1], "token": "anon", "hedge": False}
for url in ("gs://bucket/a", "gcs://bucket/a"):
    with fsspec.open(url, cache_type="readahead", block_size=1 << 25, metadata_ttl=60) as file:
        print(file.read().decode(), file.full_name)
"""


def test_register_gives_gs_urls_the_cache_and_importing_does_not(server):
    pytest.importorskip("gcsfs")
    server.put("bucket/a", b"content")
    output = subprocess.check_output([sys.executable, "-c", PROGRAM, server.url], text=True)
    assert output.splitlines() == ["content gs://bucket/a"] * 2
    assert server.request_count == 1


def test_a_upath_gives_no_warning_as_the_first_use_in_a_process():
    program = "import upath; print(upath.UPath('gcsblock://bucket/a', token='anon').drive)"
    command = [sys.executable, "-W", "error::UserWarning", "-c", program]
    assert subprocess.check_output(command, text=True, timeout=60) == "bucket\n"
