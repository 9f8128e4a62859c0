"""Many-file calls: concurrency, progress, and what reaches the local disk."""

import io
import threading

import pytest
from fsspec.callbacks import Callback, TqdmCallback
from helpers import PATIENCE, MiB, operations, raises_code

from gcsblockfs import Code

FILES = {f"bucket/d/{index}": bytes(index + 1) for index in range(4)}


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def calls(fs, server, tmp_path):
    for path, data in FILES.items():
        server.put(path, data)
        (tmp_path / path[-1]).write_bytes(data)
    return {
        "put": lambda **options: fs.put(f"{tmp_path}/*", "bucket/e/", **options),
        "get": lambda **options: fs.get("bucket/d/*", f"{tmp_path}/e/", **options),
        "copy": lambda **options: fs.copy("bucket/d/*", "bucket/e/", **options),
        "mv": lambda **options: fs.mv("bucket/d/*", "bucket/e/", **options),
        "rm": lambda **options: fs.rm("bucket/d/*", **options),
        "pipe": lambda **options: fs.pipe(FILES, **options),
        "cat": lambda: fs.cat("bucket/d/*"),
    }


@pytest.mark.parametrize(
    ("call", "operation"),
    [
        ("put", "upload"),
        ("pipe", "upload"),
        ("get", "read"),
        ("cat", "read"),
        ("copy", "rewrite"),
        ("mv", "move"),
    ],
)
def test_files_travel_at_once(calls, server, call, operation):
    barrier = threading.Barrier(len(FILES), timeout=PATIENCE)
    server.inject("call", operation=operation, times=len(FILES), hook=lambda _: barrier.wait())
    calls[call]()
    assert (barrier.broken, server.faults_injected) == (False, len(FILES))


@pytest.mark.parametrize(
    ("call", "expected"), [("put", ["upload"] * 4), ("get", ["list"] + ["read"] * 4)]
)
def test_each_small_file_costs_one_request(calls, server, call, expected):
    calls[call]()
    assert operations(server) == expected


@pytest.mark.parametrize("call", ["put", "pipe", "get", "copy", "mv", "rm"])
def test_a_progress_bar_counts_files(calls, call):
    screen = io.StringIO()
    with TqdmCallback(tqdm_kwargs={"file": screen}) as callback:
        calls[call](callback=callback)
    assert "4/4" in screen.getvalue()


@pytest.mark.parametrize("size", [0, 5, 9 * MiB])
def test_a_single_transfer_counts_bytes(fs, tmp_path, size):
    (tmp_path / "x").write_bytes(bytes(size))
    up, down = Callback(), Callback()
    fs.put_file(tmp_path / "x", "bucket/x", callback=up)
    fs.get_file("bucket/x", tmp_path / "y", callback=down)
    assert (up.size, up.value, down.size, down.value) == (size,) * 4


@pytest.mark.parametrize("source", ["bucket/d", "bucket/d/", "bucket/d/**", "bucket/d/*"])
@pytest.mark.parametrize("name", ["../../escaped", "sub/../../../escaped", "../../out2/x"])
def test_a_recursive_get_refuses_to_leave_its_target(fs, server, tmp_path, source, name):
    server.put("bucket/d/good", b"good")
    server.put(f"bucket/d/{name}", b"bad")
    (target := tmp_path / "one" / "two" / "out").mkdir(parents=True)
    with raises_code(Code.INVALID_ARGUMENT):
        fs.get(source, target, recursive=True)
    assert files_in(tmp_path) == []


def test_a_name_that_looks_absolute_stays_in_the_target(fs, server, tmp_path):
    server.put(f"bucket/d/{tmp_path}/escaped", b"")
    fs.get("bucket/d", tmp_path / "out", recursive=True)
    assert files_in(tmp_path) == [f"out{tmp_path}/escaped"]


@pytest.mark.parametrize("names", [("a/b", "a//b"), ("a", "./a"), ("a", "a/b/c")])
def test_names_that_clash_on_disk_are_refused_before_any_download(fs, server, tmp_path, names):
    for name in names:
        server.put(f"bucket/d/{name}", b"x")
    with raises_code(Code.INVALID_ARGUMENT):
        fs.get("bucket/d", tmp_path / "out", recursive=True)
    assert files_in(tmp_path) == []


def test_a_marker_becomes_an_empty_folder(fs, server, tmp_path):
    server.put("bucket/d/empty/", b"")
    fs.get("bucket/d", tmp_path / "out", recursive=True)
    assert (tmp_path / "out" / "empty").is_dir()


@pytest.mark.parametrize(
    ("kind", "params", "code"),
    [("corrupt", {}, Code.DATA_LOSS), ("status", {"status": 403}, Code.PERMISSION_DENIED)],
)
def test_a_failed_download_leaves_the_old_file(fs, server, tmp_path, kind, params, code):
    server.put("bucket/x", bytes(MiB))
    (tmp_path / "x").write_bytes(b"old")
    server.inject(kind, operation="read", times=None, **params)
    with raises_code(code):
        fs.get_file("bucket/x", tmp_path / "x")
    assert (files_in(tmp_path), (tmp_path / "x").read_bytes()) == (["x"], b"old")
