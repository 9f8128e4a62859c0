"""The same calls on gcsfs and on us. Each difference is a row of docs/from-gcsfs.md."""

import contextlib
import re
from pathlib import Path

import pytest
from gcsfs.core import GCSFileSystem

from gcsblockfs import StatusError

TREE = {"a/1.txt": b"one\n", "a/b/2.txt": b"two", "a/b/c/3.csv": b"3", "ab": b"", "s p%20+": b"s"}
PAGE = Path(__file__).parents[2] / "docs" / "from-gcsfs.md"

pytestmark = pytest.mark.filterwarnings("ignore:Append mode")


@pytest.fixture
def on_both(server, make_fs):
    """What a call returns or raises and what it leaves in the bucket, for gcsfs and then for us."""

    def run(fs, call, extra):
        for name in server.names("bucket"):
            server.delete(f"bucket/{name}")
        for name, data in {**TREE, **extra}.items():
            server.put(f"bucket/{name}", data)
        try:
            result = call(fs)
        except Exception as error:
            result = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
            assert fs is theirs or isinstance(error, StatusError), error
        server.clear_faults()
        return result, {name: server.get(f"bucket/{name}") for name in server.names("bucket")}

    theirs = GCSFileSystem(project="p", skip_instance_cache=True, **server.storage_options)
    return lambda call, extra=None: [
        run(fs, call, extra or {}) for fs in (theirs, make_fs(project="p"))
    ]


def write(fs, mode, path="bucket/a/1.txt", fail=False, **options):
    with contextlib.suppress(KeyError), fs.open(path, mode, **options) as file:
        file.write(b"new" if "b" in mode else "n\u00e9w\n")
        if fail:
            raise KeyError


def shape(infos):
    return sorted((info["name"], info["type"], info["size"]) for info in infos)


SAME = {
    "ls": lambda fs: [shape(fs.ls(f"bucket{p}", detail=True)) for p in ("", "/a", "/a/", "/ab")],
    "ls missing": lambda fs: fs.ls("bucket/none"),
    "buckets": lambda fs: (fs.ls(""), fs.buckets),
    "info keys": lambda fs: {key: type(value) for key, value in fs.info("bucket/ab").items()},
    "info directory": lambda fs: fs.info("bucket/a/b"),
    "info missing": lambda fs: fs.info("bucket/none"),
    "kinds": lambda fs: [
        (fs.exists(path), fs.isfile(path), fs.isdir(path))
        for path in (
            "bucket",
            "bucket/a",
            "bucket/a/",
            "bucket/ab",
            "bucket/s",
            "absent",
            "absent/x",
        )
    ],
    "find": lambda fs: [fs.find(f"bucket/{path}") for path in ("", "a", "ab", "none")],
    "find options": lambda fs: [
        fs.find("bucket/a", withdirs=True),
        fs.find("bucket/a", maxdepth=2),
        fs.find("bucket/a", prefix="b"),
    ],
    "glob": lambda fs: [
        fs.glob(f"bucket/{p}") for p in ("*", "a*", "a/*/*", "**/*.txt", "a/**", "ab", "z*")
    ],
    "walk": lambda fs: [(root, sorted(d), sorted(f)) for root, d, f in fs.walk("bucket")],
    "du": lambda fs: (
        fs.du("bucket/a"),
        fs.du("bucket/a", total=False),
        fs.sizes(["bucket/a/1.txt"]),
    ),
    "cat": lambda fs: [fs.cat(p) for p in ("bucket/s p%20+", "bucket/**/*.txt", ["bucket/ab"])],
    "cat omit": lambda fs: fs.cat(["bucket/ab", "bucket/none"], on_error="omit"),
    "cat missing": lambda fs: fs.cat("bucket/none"),
    "head and tail": lambda fs: (fs.head("bucket/a/1.txt", 2), fs.tail("bucket/a/1.txt", 2)),
    "paths": lambda fs: (fs.url("bucket/s p%20+").rstrip("&"), fs.split_path("gs://bucket/a/b")),
    "write": lambda fs: (write(fs, "wb"), fs.info("bucket/a/1.txt")["contentType"]),
    "write text": lambda fs: write(fs, "w", encoding="latin-1", newline="\r\n"),
    # Not through a file: gcsfs's failed one keeps a buffer exported, which crashes Python 3.12.1.
    "create existing": lambda fs: fs.pipe_file("bucket/a/1.txt", b"new", mode="create"),
    "pipe": lambda fs: (fs.pipe("bucket/n.txt", b"n"), fs.info("bucket/n.txt")["contentType"])[1],
    "touch": lambda fs: fs.touch("bucket/a/1.txt"),
    "xattrs": lambda fs: (fs.setxattrs("bucket/ab", k="v"), fs.getxattr("bucket/ab", "k")),
    "merge": lambda fs: fs.merge("bucket/m", ["bucket/a/1.txt", "bucket/a/b/2.txt"]),
    "copy": lambda fs: fs.copy("bucket/a", "bucket/z", recursive=True),
    "mv": lambda fs: fs.mv("bucket/a/1.txt", "bucket/z"),
    "mv tree": lambda fs: fs.mv("bucket/a", "bucket/z", recursive=True),
    "mv missing": lambda fs: fs.mv("bucket/none", "bucket/z"),
    "rm": lambda fs: [fs.rm("bucket/a/b", recursive=True), fs.rm_file("bucket/ab")][1],
    "rm missing": lambda fs: fs.rm("bucket/none"),
    "mkdir": lambda fs: (fs.mkdir("bucket/new"), fs.makedirs("bucket/new/er", exist_ok=True)),
}


@pytest.mark.parametrize("name", SAME)
def test_a_call_behaves_as_in_gcsfs(on_both, name):
    theirs, ours = on_both(SAME[name])
    assert ours == theirs


def after(change, path="bucket/a/1.txt"):
    return lambda fs, server: (change(fs), server.get(path))[1]


def refused(call):
    return lambda fs, server: (server.inject("status", status=403, times=None), call(fs))[1]


def seen_later(fs, server):
    fs.ls("bucket/a")
    server.put("bucket/a/later", b"")
    if hasattr(fs, "stats"):
        fs._shared.metadata.clock.advance(5)
    return "bucket/a/later" in fs.ls("bucket/a")


MARKER = {"m/": b""}
# The page's row: the call, what else is in the bucket, gcsfs's result and ours.
DIFFERENT = {
    "An exception inside `with fs.open(...)`": (
        after(lambda fs: write(fs, "wb", fail=True)),
        {},
        b"new",
        b"one\n",
    ),
    "Mode `ab`": (after(lambda fs: write(fs, "ab")), {}, b"new", b"one\nnew"),
    "Writing UTF-16 with `fs.open`": (
        lambda fs, server: (write(fs, "w", encoding="utf-16"), len(server.get("bucket/a/1.txt")))[
            1
        ],
        {},
        8,
        10,
    ),
    "A directory marker in `find`": (lambda fs, _: fs.find("bucket/m"), MARKER, ["bucket/m/"], []),
    "A directory marker in `ls`": (lambda fs, _: fs.ls("bucket/m"), MARKER, ["bucket/m"], []),
    "`isfile` or `isdir` when refused": (
        refused(lambda fs: fs.isfile("bucket/ab")),
        {},
        False,
        PermissionError,
    ),
    "`exists` when refused": (
        refused(lambda fs: fs.exists("bucket/ab")),
        {},
        OSError,
        PermissionError,
    ),
    "`walk` when refused": (
        refused(lambda fs: list(fs.walk("bucket"))),
        {},
        [("bucket", [], [])],
        PermissionError,
    ),
    "`rmdir` of a directory that is not empty": (
        lambda fs, _: fs.rmdir("bucket/a"),
        {},
        None,
        OSError,
    ),
    "A list of paths that holds `x[1]`": (
        lambda fs, _: list(fs.cat(["bucket/x[1]"])),
        {"x[1]": b"", "x1": b""},
        ["bucket/x1"],
        ["bucket/x[1]"],
    ),
    "`cat` of a pattern that matches a directory": (
        lambda fs, _: fs.cat("bucket/a/*"),
        {},
        FileNotFoundError,
        {"bucket/a/1.txt": b"one\n"},
    ),
    "A URL that ends in `#123`": (
        lambda fs, _: fs._get_kwargs_from_urls("gs://bucket/x#123"),
        {},
        {"version_aware": True},
        {},
    ),
    "A listing after another client's write": (seen_later, {}, False, True),
}


@pytest.mark.parametrize("row", DIFFERENT)
def test_an_intended_difference(on_both, server, row):
    call, extra, *expected = DIFFERENT[row]
    assert [result for result, _ in on_both(lambda fs: call(fs, server), extra)] == expected


def test_the_page_lists_exactly_these_differences():
    table = PAGE.read_text().partition("## Differences in behaviour")[2].partition("\n## ")[0]
    assert re.findall(r"^\| (.+?) \|", table, re.MULTILINE)[1:] == list(DIFFERENT)
