"""`cp`, `mv` and `sync` agree with `get` and `put`, and go on past a file that fails."""

import os
import signal
import subprocess
import sys
import warnings

import pytest
from helpers import PATIENCE, MiB
from reading_tools import eventually

from gcsblockfs._cli.main import main

COMMANDS = {"cp": ["cp", "-r"], "mv": ["mv", "-r"], "sync": ["sync"]}


@pytest.fixture
def run(server, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        options = [f"-o{name}={value}" for name, value in server.storage_options.items()]
        return main([*words, *options]), capsys.readouterr().err

    return run


def on_disk(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.mark.parametrize("way", [*COMMANDS, "put"])
def test_uploads_agree(run, fs, server, tmp_path, way):
    (tmp_path / "in/empty").mkdir(parents=True), (tmp_path / "in/file").write_bytes(b"x")
    os.mkfifo("in/pipe")
    for name, to in {
        "broken": "nowhere",
        "circle": "circle",
        "up": "..",
        "link": "../real",
    }.items():
        os.symlink(to, f"in/{name}")
    (tmp_path / "real").write_bytes(b"x")
    if way == "put":
        with warnings.catch_warnings(record=True, action="always") as caught:
            fs.put("in/.", "bucket/out/.", recursive=True)
        code, said = 0, "\n".join(str(each.message) for each in caught)
    else:
        code, said = run(*COMMANDS[way], "in/.", "gs://bucket/out/.")
    assert (code, server.names("bucket")) == (0, ["out/file", "out/link"])
    assert [name for name in ("pipe", "broken", "circle", "/up") if name not in said] == []


@pytest.mark.parametrize("way", [*COMMANDS, "get"])
@pytest.mark.parametrize("hierarchical", [False, True])
def test_downloads_agree(run, fs, server, tmp_path, way, hierarchical):
    server.create_bucket("bucket", hierarchical=hierarchical)
    server.put("bucket/in/a/file", b"x"), server.put("bucket/in/full/", b"\n")
    if hierarchical:
        server.create_folder("bucket/in/a/b/empty")
    else:
        server.put("bucket/in/a/b/empty/", b"")
    if way == "get":
        fs.get("bucket/in", "out", recursive=True)
    else:
        assert run(*COMMANDS[way], "gs://bucket/in", "out")[0] == 0
    assert on_disk(tmp_path / "out") == ["a", "a/b", "a/b/empty", "a/file", "full"]
    if way == "mv":  # what was not copied stays
        assert server.names("bucket") == ["in/full/"]
        assert not hierarchical or not [each for each in server.folders("bucket") if "in/a" in each]


@pytest.mark.parametrize("way", [*COMMANDS, "copy"])
def test_copies_within_a_hierarchical_bucket_keep_empty_folders(run, fs, server, way):
    server.create_bucket("bucket", hierarchical=True)
    server.put("bucket/in/file", b"x"), server.create_folder("bucket/in/a/empty")
    if way == "copy":
        fs.copy("bucket/in", "bucket/out", recursive=True)
    else:
        assert run(*COMMANDS[way], "gs://bucket/in", "gs://bucket/out")[0] == 0
    assert (fs.isdir("bucket/out/a/empty"), fs.cat("bucket/out/file")) == (True, b"x")


@pytest.mark.parametrize("command", [["cp", "-r"], ["mv", "-r"], ["sync", "--delete"]], ids=str)
def test_the_rest_is_copied_and_nothing_deleted(run, server, tmp_path, command):
    good, bad = [f"{n:03}" for n in range(300)], ["000refused", "000gone", "../up", "x" * 300]
    server.put_many("bucket", [f"in/{name}" for name in good + bad], b"x")
    server.inject("status", operation="read", name="in/000refused", status=403, times=None)
    server.inject(
        "call",
        operation="read",
        name="in/000gone",
        hook=lambda _: server.delete("bucket/in/000gone"),
    )
    (tmp_path / "out").mkdir(), (tmp_path / "out/extra").touch()
    code, said = run(*command, "gs://bucket/in/", "out")
    assert (code, said.count("\n"), [name for name in bad if name not in said]) == (1, 4, [])
    assert (on_disk(tmp_path), len(server.names("bucket"))) == (
        ["out", *(f"out/{name}" for name in [*good, "extra"])],
        303,
    )


def test_a_local_name_that_gcs_cannot_hold_stops_no_other(run, server, tmp_path):
    for name in ("fine", "line\nbreak", os.fsdecode(b"\xff")):
        (tmp_path / name).touch()
    code, said = run("sync", ".", "gs://bucket/out")
    assert (code, said.count("\n"), server.names("bucket")) == (1, 2, ["out/fine"])


def test_sync_settles_on_a_name_with_two_slashes(run, server, tmp_path):
    server.put("bucket/in/a//b", b"x")
    for _ in range(2):
        server.reset_counters()
        assert run("sync", "--delete", "gs://bucket/in", "out") == (0, "")
    assert (on_disk(tmp_path / "out"), server.bytes_sent) == (["a", "a/b"], 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("is_upload", [False, True])
def test_a_signal_leaves_no_parts(server, tmp_path, number, is_upload):
    words = [str(tmp_path), "gs://bucket/in"]
    for name in "abc":
        if is_upload:
            (tmp_path / name).write_bytes(bytes(17 * MiB))
        else:
            server.put(f"bucket/in/{name}", bytes(MiB))
    server.inject("stall", operation="upload_part" if is_upload else "read", after=None, times=None)
    options = [f"-o{name}={value}" for name, value in server.storage_options.items()]
    command = [sys.executable, "-m", "gcsblockfs", "sync", "--parallel-upload", *options]
    with subprocess.Popen(
        command + (words if is_upload else words[::-1]),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        eventually(lambda: (server.open_uploads if is_upload else len(os.listdir(tmp_path))) == 3)
        process.send_signal(number)
        assert process.wait(PATIENCE) == 128 + number
    assert (server.open_uploads, on_disk(tmp_path)) == (0, [*"abc"] if is_upload else [])


@pytest.mark.parametrize("source", ["in/**", "in/*", "in/link/.", "precio[u]s"])
def test_mv_deletes_nothing_that_it_reaches_by_a_link_or_a_bracket(run, tmp_path, source):
    (tmp_path / "precious").mkdir(), (tmp_path / "in").mkdir(), (tmp_path / "precious/x").touch()
    (tmp_path / "in/link").symlink_to("../precious")
    run("mv", "-r", source, "gs://bucket/out")
    assert on_disk(tmp_path / "precious") == ["x"]


def test_sync_removes_the_folders_that_it_empties_with_one_listing(run, server, tmp_path):
    server.create_bucket("bucket", hierarchical=True)
    server.put_many("bucket", [f"out/{number}/x" for number in range(20)])
    server.create_folder("bucket/out/0/empty"), (tmp_path / "new").touch()
    assert run("sync", "--delete", ".", "gs://bucket/out") == (0, "")
    assert [request.operation for request in server.requests].count("list") == 2
    assert (server.names("bucket"), len(server.folders("bucket"))) == (["out/new"], 3)
