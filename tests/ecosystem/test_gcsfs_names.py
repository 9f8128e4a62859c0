"""Each public name of gcsfs is either present, or listed in docs/from-gcsfs.md as missing."""

import re
from pathlib import Path

import pytest
from gcsfs.core import GCSFileSystem

PAGE = Path(__file__).parents[2] / "docs" / "from-gcsfs.md"


def listed_as_missing(kind):
    table = PAGE.read_text().partition("## What is missing")[2].partition("\n## ")[0]
    rows = re.findall(r"^\| (.+?) \| (.+?) \|", table, re.MULTILINE)
    return {name for of, names in rows if kind in of for name in re.findall(r"`(\w+)`", names)}


def missing(theirs, ours):
    return {name for name in dir(theirs) if not name.startswith("_")} - set(dir(ours))


@pytest.fixture
def gcsfs(server):
    return GCSFileSystem(project="p", skip_instance_cache=True, **server.storage_options)


def test_the_filesystem(gcsfs, fs):
    assert missing(gcsfs, fs) == listed_as_missing("filesystem")


@pytest.mark.parametrize(("kind", "mode"), [("reader", "rb"), ("writer", "wb")])
def test_files(server, gcsfs, fs, kind, mode):
    server.put("bucket/x", b"data")
    with gcsfs.open("bucket/x", mode) as theirs, fs.open("bucket/x", mode) as ours:
        assert missing(theirs, ours) == listed_as_missing(kind)
