"""Pickles and JSON that version 0.1.0 wrote go on working, and new ones name public paths.

The samples hold placeholders for the endpoint and the generation, each as long as the real text.
"""

import base64
import json
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import pytest
from fsspec import AbstractFileSystem
from helpers import PATIENCE

import gcsblockfs
from gcsblockfs import (
    Code,
    FileStatistics,
    GCSBlockFileSystem,
    ObjectVersion,
    OutOfRangeError,
    Stats,
    Status,
    StatusError,
)

SAMPLES = json.loads(Path(__file__).with_name("stored_by_0.1.0.json").read_text())
ENDPOINT = "http://127.0.0.1:PORT_"
PATH, DATA = "bucket/d/x", b"0123456789"


def reads(fs):
    return fs.cat(PATH) == DATA


def resumes(file):
    return (file.tell(), file.read(), file.info()["size"]) == (4, DATA[4:], 10)


def traits(error):
    return type(error), error.code, error.errno, error.args, str(error)


WORKS = {
    "filesystem": lambda fs: type(fs) is GCSBlockFileSystem and reads(fs),
    "registered": lambda fs: "gs" in fs.protocol and reads(fs),
    "ramcache": reads,
    "with fetcher": reads,
    "file": resumes,
    "ramcache file": resumes,
    "unopened file": lambda file: file.open().read() == DATA,
    "mapper": lambda mapper: dict(mapper) == {"x": DATA},
    "path": lambda path: (path.read_bytes(), path.drive) == (DATA, "bucket"),
    "fetcher": lambda fetcher: fetcher.fetch(PATH, fetcher.stat(PATH).generation, 1, 3) == b"12",
    "version": lambda version: version == ObjectVersion("7", 10),
    "stats": lambda stats: (
        dict(stats - Stats()) == dict(Stats(hits=3, misses=1, requests=2)) and "75" in str(stats)
    ),
    "errors": lambda errors: (
        [traits(each) for each in errors] == [traits(StatusError(c, "cause")) for c in Code if c]
    ),
    "closed": lambda error: isinstance(error, ValueError) and "closed file" in repr(error),
    "short read": lambda error: type(error) is OutOfRangeError and error.partial == b"89",
    "result": lambda result: result == (2, Status(Code.OUT_OF_RANGE, "cause")),
    "status filesystem": lambda fs: fs.get_file_size(f"gs://{PATH}") == 10,
    "statistics": lambda found: type(found) is FileStatistics and found.length == 10,
}


@pytest.fixture
def stored(server):
    generation = str(server.put(PATH, DATA)).encode()
    url = server.url.ljust(len(ENDPOINT), "/").encode()

    def sample(name):
        data = base64.b64decode(SAMPLES["pickles"][name])
        return data.replace(ENDPOINT.encode(), url).replace(b"THE_GENERATION__", generation)

    return sample


@pytest.mark.parametrize("name", SAMPLES["pickles"])
def test_an_old_pickle_works_and_is_stored_again_under_public_names(stored, name):
    loaded = pickle.loads(stored(name))
    assert all(getattr(gcsblockfs, each) for each in gcsblockfs.__all__)  # which publishes them
    again = pickle.dumps(loaded)
    assert WORKS[name](loaded)
    assert WORKS[name](pickle.loads(again))
    texts = [text for _, text, _ in pickletools.genops(again) if isinstance(text, str)]
    assert {text for text in texts if text.startswith("gcsblockfs")} == {"gcsblockfs"}


@pytest.mark.parametrize("name", SAMPLES["json"])
def test_old_json_works_and_is_stored_again_under_public_names(server, name):
    server.put(PATH, DATA)
    fs = AbstractFileSystem.from_json(SAMPLES["json"][name].replace(ENDPOINT, server.url))
    assert WORKS[name](fs)
    assert isinstance(fs, gcsblockfs.GCSBlockFileSystem | gcsblockfs.RamCacheFileSystem)
    assert '"gcsblockfs:' in fs.to_json() and "gcsblockfs." not in fs.to_json()
    assert WORKS[name](AbstractFileSystem.from_json(fs.to_json()))


def test_new_pickles_load_in_a_process_that_has_imported_nothing(stored):
    everything = {name: pickle.loads(stored(name)) for name in SAMPLES["pickles"]}
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)['file'].read().decode())"
    output = subprocess.check_output(
        [sys.executable, "-c", program], input=pickle.dumps(everything), timeout=PATIENCE
    )
    assert output.strip() == DATA[4:]
