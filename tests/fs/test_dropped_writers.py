"""A writer that nobody closes is stored whole, with a warning."""

import gc
import gzip
import pickle
import subprocess
import sys

import pytest
from helpers import PATIENCE


def test_pickle_dump_into_an_unnamed_file(fs, server):
    with pytest.warns(ResourceWarning, match="bucket/x"):
        pickle.dump([1, 2], fs.open("bucket/x", "wb"))
    assert pickle.loads(server.get("bucket/x")) == [1, 2]


@pytest.mark.parametrize("in_cycle", [False, True])
@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("mode", ["wb", "w"])
def test_every_layer_is_flushed(fs, server, mode, compression, in_cycle):
    holder = [fs.open("bucket/x", mode, compression=compression)]
    holder[0].write(b"text" if "b" in mode else "text")
    if in_cycle:
        holder.append(holder)
    with pytest.warns(ResourceWarning, match="bucket/x"):
        del holder
        if in_cycle:
            gc.collect()
    assert (gzip.decompress if compression else bytes)(server.get("bucket/x")) == b"text"


AT_EXIT = """
import gzip, io, os, sys, fsspec
options = {"endpoint_url": sys.argv[1], "token": "anon"}
fs = fsspec.filesystem("gcsblock", **options)
files = [
    fs.open("bucket/text", "w"),
    fs.open("bucket/appended", "a"),
    fs.open("bucket/text.gz", "w", compression="gzip"),
    io.TextIOWrapper(fs.open("bucket/wrapped", "wb")),
    gzip.open(fs.open("bucket/wrapped.gz", "wb"), "wt"),
    fsspec.open("gcsblock://bucket/url.gz", "w", compression="gzip", **options).open(),
]
for file in files:
    file.write("data")
binary = fs.open("bucket/binary", "wb")
binary.write(b"data")
fs.open("bucket/uncommitted", "wb", autocommit=False).write(b"data")
"""


def test_files_left_open_at_exit_are_stored_whole(server):
    command = [sys.executable, "-W", "always::ResourceWarning", "-c", AT_EXIT, server.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert done.returncode == 0, done.stderr
    assert "unclosed file bucket/binary" in done.stderr
    found = {
        name: (gzip.decompress if name.endswith(".gz") else bytes)(server.get(f"bucket/{name}"))
        for name in server.names("bucket")
    }
    names = ["text", "appended", "text.gz", "wrapped", "wrapped.gz", "url.gz", "binary"]
    assert found == dict.fromkeys(names, b"data")
