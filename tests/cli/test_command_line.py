import gzip
import io
import itertools
import json
import os
import subprocess
import sys
import zipfile

import fsspec
import pytest
from helpers import PATIENCE, MiB, operations, random_bytes

from gcsblockfs._cli import demo
from gcsblockfs._cli.main import main


@pytest.fixture
def options(server):
    return [f"--option={name}={value}" for name, value in server.storage_options.items()]


@pytest.fixture
def run(options, capsysbinary):
    def run(command, *arguments):
        extra = [] if command == "cache" else [*options, "-o", "metadata_ttl=0"]
        code = main([command, *extra, *map(str, arguments)])
        out, err = capsysbinary.readouterr()
        return code, out, err.decode()

    return run


@pytest.fixture
def tree(server):
    for name in ("a.txt", "d/b.txt", "d/e/c.bin"):
        server.put(f"bucket/{name}", name.encode())


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["gs://bucket"], ["gs://bucket/a.txt", "gs://bucket/d/"]),
        (["-r", "bucket/d"], ["gcsblock://bucket/d/b.txt", "gcsblock://bucket/d/e/c.bin"]),
        (["gs://bucket/**/*.txt"], ["gs://bucket/a.txt", "gs://bucket/d/b.txt"]),
        ([], ["gcsblock://bucket/"]),
    ],
)
def test_ls(run, tree, arguments, names):
    assert run("ls", *arguments) == (0, "".join(f"{name}\n" for name in names).encode(), "")


def test_long_listing_and_stat_give_sizes(run, tree):
    size, time, name = run("ls", "-l", "gs://bucket/a.txt")[1].decode().split()
    info = json.loads(run("stat", "gs://bucket/a.txt")[1])
    assert (size, name, info["size"]) == ("5", "gs://bucket/a.txt", 5)
    assert info["mtime"].startswith(time.removesuffix("Z"))


@pytest.mark.parametrize(
    ("span", "expected"), [(":", b"d/b.txt"), ("2:5", b"b.t"), ("-3:", b"txt"), ("90:", b"")]
)
def test_cat_takes_a_slice(run, tree, span, expected):
    assert run("cat", "gs://bucket/d/b.txt", f"--range={span}") == (0, expected, "")


def test_cp_in_every_direction(run, server, tree, tmp_path):
    assert run("cp", "-r", "gs://bucket/d", tmp_path / "down") == (0, b"", "")
    assert (tmp_path / "down/e/c.bin").read_bytes() == b"d/e/c.bin"
    (tmp_path / "[1].txt").write_bytes(b"brackets")
    assert run("cp", "-r", tmp_path / "down", "gs://bucket/up")[0] == 0
    assert run("cp", tmp_path / "[1].txt", "gs://bucket/up")[0] == 0
    assert run("cp", "gs://bucket/a.txt", "gs://bucket/up/")[0] == 0
    assert server.names("bucket")[3:] == ["up/[1].txt", "up/a.txt", "up/b.txt", "up/e/c.bin"]


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def on_disk(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def in_bucket(server, start):
    names = [name for name in server.names("bucket") if name.startswith(start)]
    return {name.removeprefix(start): server.get(f"bucket/{name}") for name in names}


def test_sizes_for_people(run, server):
    server.put("bucket/d/large", bytes(3 * MiB // 2))
    assert run("ls", "-lh", "gs://bucket/d")[1].split()[:2] == [b"1.5", b"MiB"]
    assert run("ls", "-h", "gs://bucket/d") == run("ls", "-lh", "gs://bucket/d")
    assert run("du", "-sh", "gs://bucket")[1] == b"1.5 MiB\tgs://bucket/\n"


def test_du(run, server, tree):
    assert run("du", "gs://bucket")[1].decode().splitlines() == [
        "9\tgs://bucket/d/e/",
        "16\tgs://bucket/d/",
        "21\tgs://bucket/",
    ]
    assert run("du", "-s", "gs://bucket/*")[1] == b"5\tgs://bucket/a.txt\n16\tgs://bucket/d/\n"
    server.put("bucket/packed", packed := gzip.compress(bytes(5000)), contentEncoding="gzip")
    assert int(run("du", "gs://bucket/packed")[1].split()[0]) == len(packed)


def test_cat_takes_patterns_but_prefers_a_name(run, server, tree):
    assert run("cat", "gs://bucket/**/*.txt", "gs://bucket/d/*")[1] == b"a.txtd/b.txtd/b.txt"
    server.put("bucket/[a].txt", b"brackets")
    assert run("cat", "gs://bucket/[a].txt")[1] == b"brackets"


def test_cp_streams(run, server, tree, monkeypatch):
    data = random_bytes(3 * MiB)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert run("cp", "-", "gs://bucket/piped") == (0, b"", "")
    assert run("cp", "gs://bucket/piped", "gs://bucket/a.txt", "-") == (0, data + b"a.txt", "")


@pytest.mark.parametrize("command", [["cp", "-r"], ["sync"]], ids=str)
def test_parallel_upload_is_opt_in(run, server, tmp_path, command):
    write(tmp_path, {"large": (data := random_bytes(MiB) * 40)})
    for name, flags in (("whole", []), ("parts", ["--parallel-upload"])):
        assert run(*command, *flags, f"{tmp_path}/", f"gs://bucket/{name}")[0] == 0
        assert server.get(f"bucket/{name}/large") == data
        assert (b"md5Hash" in run("stat", f"gs://bucket/{name}/large")[1]) == (not flags)


@pytest.mark.parametrize("command", ["cp", "mv"])
def test_several_sources_in_every_direction(run, server, tmp_path, command):
    files = {"[1].txt": b"one", "1.txt": b"decoy", "d[x]/e/deep": b"deep"}
    write(tmp_path / "in", files)
    del files["1.txt"]
    steps = [tmp_path / "in", "gs://bucket/up", "gs://bucket/over", tmp_path / "out"]
    for here, there in itertools.pairwise(steps):
        assert run(command, "-r", f"{here}/[1].txt", f"{here}/d[x]", there) == (0, b"", "")
    assert on_disk(tmp_path / "out") == files
    left = files if command == "cp" else {}
    assert in_bucket(server, "up/") == in_bucket(server, "over/") == left
    assert on_disk(tmp_path / "in") == {**left, "1.txt": b"decoy"}
    assert (tmp_path / "in/d[x]").exists() == (command == "cp")


@pytest.mark.parametrize("destination", ["new", "new/", "old"])
@pytest.mark.parametrize("source", ["a.txt", "d", "d/", "*.txt", "**/*.txt", "d/*"])
def test_mv_lands_where_cp_does(run, tree, tmp_path, source, destination):
    for command in ("cp", "mv"):
        (tmp_path / command / "old").mkdir(parents=True)
        place = f"{tmp_path}/{command}/{destination}"
        assert run(command, "-r", f"gs://bucket/{source}", place)[0] == 0
    assert on_disk(tmp_path / "mv") == on_disk(tmp_path / "cp") != {}


def test_mv_takes_markers_along_or_away(run, server, tree, tmp_path):
    server.put("bucket/d/e/", b"")
    assert run("mv", "-r", "gs://bucket/d", "gs://bucket/x")[0] == 0
    assert server.names("bucket") == ["a.txt", "x/b.txt", "x/e/", "x/e/c.bin"]
    assert run("mv", "-r", "gs://bucket/x", tmp_path)[0] == 0
    assert server.names("bucket") == ["a.txt"]
    assert run("mv", "-r", "gs://bucket", tmp_path)[0] == 0
    assert server.names("bucket") == []


@pytest.mark.parametrize("command", ["cp", "mv"])
def test_two_sources_never_land_on_one_name(run, server, tree, command):
    server.put("bucket/d/a.txt", b"other")
    code, _, err = run(command, "gs://bucket/a.txt", "gs://bucket/d/a.txt", "gs://bucket/x")
    assert (code, "both be saved" in err, in_bucket(server, "x")) == (1, True, {})


def test_mv_keeps_a_source_that_failed_or_changed(run, server, tmp_path):
    write(tmp_path, {"log": b"old"})
    server.inject("status", operation="upload", status=403)
    assert run("mv", tmp_path / "log", "gs://bucket/log")[0] == 1
    server.inject("call", operation="upload", hook=lambda _: write(tmp_path, {"log": b"newer"}))
    assert "was kept" in run("mv", tmp_path / "log", "gs://bucket/log")[2]
    assert on_disk(tmp_path) == {"log": b"newer"}

    server.put("bucket/d/log", b"old")
    server.inject("call", operation="read", hook=lambda _: server.put("bucket/d/log", b"new"))
    server.create_bucket("bucket", versioning=True)
    run("mv", "-r", "gs://bucket/d", tmp_path)
    assert server.get("bucket/d/log") == b"new"


def test_mv_deletes_nothing_through_a_link(run, tmp_path):
    write(tmp_path, {"real/kept": b"kept", "d/moved": b"moved"})
    (tmp_path / "d/link").symlink_to(tmp_path / "real")
    assert "is a link" in run("mv", "-r", tmp_path / "d/link", "gs://bucket/x")[2]
    assert "skipped" in run("mv", "-r", tmp_path / "d", "gs://bucket/x")[2]
    assert on_disk(tmp_path) == {"real/kept": b"kept"}


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        (["gs://bucket/a.txt", "gs://bucket/d/*"], ["[a].txt", "d/e/c.bin"]),
        (["gs://bucket/[a].txt"], ["a.txt", "d/b.txt", "d/e/c.bin"]),
        (["-r", "gs://bucket/d"], ["[a].txt", "a.txt"]),
        (["gs://bucket/**"], []),
        (["-r", "gs://bucket/**"], []),
    ],
)
def test_rm(run, server, tree, arguments, left):
    server.put("bucket/[a].txt", b"")
    assert run("rm", *arguments) == (0, b"", "")
    assert server.names("bucket") == left


WANTED = {"same": b"same", "d/size": b"longer", "d/checksum": b"abc", "new/[1]": b""}
PRESENT = {"same": b"same", "d/size": b"short", "d/checksum": b"abd", "old/[s]ame": b"extra"}


@pytest.fixture(params=["up", "down", "within"])
def folders(request, server, tmp_path):
    """The arguments of a sync from WANTED to PRESENT, and a look at the destination."""
    write(tmp_path / "from", WANTED)
    write(tmp_path / "to", PRESENT)
    for start, files in (("from", WANTED), ("to", PRESENT), ("tomb", {"stone": b"beside"})):
        for name, data in files.items():
            server.put(f"bucket/{start}/{name}", data)
    source = tmp_path / "from" if request.param == "up" else "gs://bucket/from"
    if request.param == "down":
        yield (source, tmp_path / "to"), lambda: on_disk(tmp_path / "to")
    else:
        yield (source, "gs://bucket/to"), lambda: in_bucket(server, "to/")
    assert server.get("bucket/tomb/stone") == b"beside"


def test_sync_moves_what_differs_and_deletes_only_when_told(run, server, folders):
    places, found = folders
    code, out, _ = run("sync", "--dry-run", "--delete", *places)
    assert [line.split()[0] for line in out.splitlines()] == [*[b"copy"] * 3, b"delete", b"3"]
    assert (code, found()) == (0, PRESENT)

    assert run("sync", *places)[1].endswith(b"3 copied (9 B), 0 deleted, 1 unchanged\n")
    assert found() == {**PRESENT, **WANTED}
    assert not [request for request in server.requests if (request.name or "").endswith("/same")]

    server.reset_counters()
    assert run("sync", *places)[1] == b"0 copied (0 B), 0 deleted, 4 unchanged\n"
    assert set(operations(server)) == {"list"}
    assert run("sync", "--delete", *places)[0] == 0
    assert found() == WANTED


@pytest.mark.parametrize("fault", [{"kind": "status", "status": 403}, {"kind": "cut"}], ids=str)
def test_a_listing_that_breaks_off_deletes_nothing(run, server, folders, fault):
    places, found = folders
    server.page_size = 2
    server.inject(**fault, operation="list", skip=1, times=None)
    assert run("sync", "--delete", *places, "-o", "retry_deadline=0.01")[0] == 1
    assert found() == PRESENT
    server.clear_faults()
    server.inject(**fault, operation="list", skip=2, times=None)
    assert run("rm", "-r", "gs://bucket/from", "-o", "retry_deadline=0.01")[0] == 1
    assert in_bucket(server, "from/") == WANTED


def test_a_failed_copy_deletes_nothing(run, server, folders):
    places, found = folders
    for operation in ("upload", "read", "rewrite"):
        server.inject("status", operation=operation, status=403, times=None)
    assert run("sync", "--delete", *places)[0] == 1
    assert "old/[s]ame" in found()


def test_sync_spares_what_was_written_meanwhile(run, server, folders, tmp_path):
    def rewrite(request):
        write(tmp_path / "to", {"old/[s]ame": b"rewritten"})
        server.put("bucket/to/old/[s]ame", b"rewritten")

    places, found = folders
    for operation in ("upload", "read", "rewrite"):
        server.inject("call", operation=operation, hook=rewrite)
    assert "written meanwhile" in run("sync", "--delete", *places)[2]
    assert found() == {**WANTED, "old/[s]ame": b"rewritten"}


def test_an_unreadable_folder_deletes_nothing(run, server, tree, tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions would not stop root
        if path.endswith("/d/"):
            raise PermissionError(path)
        return real(path)

    write(tmp_path, {"d/b.txt": b""})
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert run("sync", "--delete", tmp_path, "gs://bucket")[0] == 1
    assert len(server.names("bucket")) == 3


def test_sync_neither_follows_nor_deletes_behind_a_link(run, server, tree, tmp_path):
    write(tmp_path, {"outside/mine": b"mine", "top/a.txt": b"a.txt"})
    (tmp_path / "top/d").symlink_to(tmp_path / "outside")
    assert "top/d: skipped" in run("sync", "--delete", tmp_path / "top", "gs://bucket")[2]
    assert len(server.names("bucket")) == 3
    assert "in the way" in run("sync", "--delete", "gs://bucket", tmp_path / "top")[2]
    assert on_disk(tmp_path / "outside") == {"mine": b"mine"}


@pytest.mark.parametrize("command", [["sync"], ["mv", "-r"]], ids=str)
@pytest.mark.parametrize("name", ["../escaped", "e//c.bin", "./b.txt", "b.txt/below"])
def test_names_that_a_disk_cannot_hold_are_refused(run, server, tree, tmp_path, command, name):
    server.put(f"bucket/d/{name}", b"data")
    assert "INVALID_ARGUMENT" in run(*command, "gs://bucket/d", tmp_path / "in")[2]
    assert on_disk(tmp_path) == {"in/b.txt": b"d/b.txt", "in/e/c.bin": b"d/e/c.bin"}
    assert len(server.names("bucket")) == 4


def test_sync_turns_files_into_folders_and_back(run, tree, tmp_path):
    write(tmp_path, before := {"a.txt/inside": b"1", "d": b"2"})
    assert "in the way" in run("sync", "gs://bucket", tmp_path)[2]
    assert on_disk(tmp_path) == before
    assert run("sync", "--delete", "gs://bucket", tmp_path)[0] == 0
    assert sorted(on_disk(tmp_path)) == ["a.txt", "d/b.txt", "d/e/c.bin"]


def test_sync_compares_a_gzip_encoded_object_by_its_content(run, server, tmp_path):
    server.put("bucket/packed", gzip.compress(b"content"), contentEncoding="gzip")
    write(tmp_path, {"packed": b"CONTENT"})
    assert b"1 copied" in run("sync", "gs://bucket", tmp_path)[1]
    assert on_disk(tmp_path) == {"packed": b"content"}
    assert b"0 copied" in run("sync", "gs://bucket", tmp_path)[1]
    assert b"0 copied" in run("sync", tmp_path, "gs://bucket")[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cat", "gs://bucket/absent"], "NOT_FOUND: bucket/absent"),
        (["ls", "gs://absent"], "NOT_FOUND: absent"),
        (["ls", "-r", "gs://bucket/absent"], "NOT_FOUND: bucket/absent"),
        (["stat", "s3://bucket/a"], "'s3:' is no bucket name"),
        (["cp", "gs://bucket/d", "copy"], "copy it with -r"),
        (["cp", "/absent/file", "gs://bucket/x"], "/absent/file"),
        (["cp", "a", "b"], "neither"),
        (["cp", "a", "gs://bucket/a.txt", "gs://bucket/x"], "all URLs or all local"),
        (["cp", "gs://bucket/a.txt", "gs://bucket/d", "gs://bucket/x"], "copy it with -r"),
        (["cp", "gs://bucket/a.txt", "gs://bucket/absent", "gs://bucket/x"], "bucket/absent"),
        (["cp", "-", "gs://bucket/d/"], "whole name"),
        (["cp", "-", "a", "gs://bucket/x"], "only source"),
        (["cat", "gs://bucket/*.absent"], "NOT_FOUND"),
        (["cat", "gs://bucket/d*"], "only directories"),
        (["du", "gs://bucket/absent"], "NOT_FOUND: bucket/absent"),
        (["mv", "gs://bucket/d", "gs://bucket/x"], "move it with -r"),
        (["mv", "gs://bucket/absent", "gs://bucket/absent"], "NOT_FOUND"),
        (["mv", "gs://bucket/a.txt", "-"], "use cp"),
        (["mv", "-r", "gs://bucket/d", "gs://bucket/d/e", "gs://bucket/x"], "overlap"),
        (["rm", "gs://bucket/a.txt", "gs://bucket/d"], "remove it with -r"),
        (["rm", "gs://bucket/a.txt", "gs://bucket/absent"], "NOT_FOUND: bucket/absent"),
        (["rm", "-r", "gs://bucket/"], "whole bucket"),
        (["rm", "-r", "gs://*"], "whole bucket"),
        (["rm", "-r", "bucket/d"], "no URL"),
        (["sync", "--delete", "gs://bucket/absent", "gs://bucket/d"], "no such directory"),
        (["sync", "--delete", "gs://bucket/a.txt", "gs://bucket/d"], "no such directory"),
        (["sync", "--delete", "/absent/folder", "gs://bucket/d"], "no such directory"),
        (["sync", "--delete", "", "gs://bucket/d"], "empty path"),
        (["sync", "--delete", "gs://bucket/d/e", "gs://bucket/d"], "overlap"),
        (["sync", "gs://bucket/d", "gs://absent/d"], "NOT_FOUND"),
        (["ls", "-o", "max_bytes=lots"], "max_bytes='lots'"),
        (["cache", "info", "/absent/folder"], "no such folder"),
        (["demo", "gs://bucket/absent"], "NOT_FOUND"),
    ],
)
def test_a_failure_is_one_line_and_exit_code_1(run, server, tree, arguments, cause):
    code, out, err = run(*arguments)
    assert (code, out, err.count("\n")) == (1, b"", 1)
    assert cause.replace("'", "") in err.replace("'", "")
    assert server.names("bucket") == ["a.txt", "d/b.txt", "d/e/c.bin"]


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--help"], 0),
        (["ls", "-h"], 0),
        ([], 2),
        (["cat", "gs://b/a", "--range=5"], 2),
        (["sync", "--del", "a", "b"], 2),
    ],
)
def test_usage(arguments, code, capsys):
    with pytest.raises(SystemExit) as exit_:
        main(arguments)
    assert exit_.value.code == code
    assert "usage: gcsblockfs" in "".join(capsys.readouterr())


def test_names_are_escaped_on_a_terminal_only(run, server, monkeypatch):
    server.put("bucket/\x1b[2J\x9bé", b"")
    assert run("ls", "gs://bucket")[1].decode() == "gs://bucket/\x1b[2J\x9bé\n"
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run("ls", "gs://bucket")[1].decode() == "gs://bucket/\\x1b[2J\\x9bé\n"
    assert "\x9b" not in run("stat", "gs://bucket/\x1b[2J\x9bé")[1].decode()


@pytest.mark.parametrize(("source", "total"), [("d", "/2 "), ("a.txt", "/5.00 ")])
def test_cp_shows_progress_on_a_terminal(run, tree, tmp_path, monkeypatch, source, total):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    code, _, err = run("cp", "-r", f"gs://bucket/{source}", tmp_path)
    assert code == 0
    assert "100%" in err
    assert total in err


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("rm -r gs://bucket/d", ["deleting: 100%"]),
        ("mv -r gs://bucket/d gs://bucket/x", ["moving: 100%"]),
        ("sync gs://bucket/d .", ["listing gs://bucket/d/", "copying: 100%", "16 B"]),
    ],
)
def test_long_work_shows_progress(run, tree, tmp_path, monkeypatch, command, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    code, _, err = run(*command.split())
    assert (code, [word for word in words if word not in err]) == (0, [])


def test_a_closed_pipe_is_quiet(server, options):
    server.put("bucket/large", bytes(4 * MiB))
    command = [sys.executable, "-m", "gcsblockfs", "cat", "gs://bucket/large", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"\0"
        process.stdout.close()
        assert (process.stderr.read(), process.wait(PATIENCE)) == (b"", 141)


def test_cache_info_and_clear_leave_other_files(run, server, make_fs, tmp_path, monkeypatch):
    tmp_path.chmod(0o700)
    (tmp_path / "mine.txt").write_text("kept")
    assert b"0 blocks" in run("cache", "info", tmp_path)[1]
    server.put("bucket/a", random_bytes(MiB))
    make_fs(cache_dir=tmp_path).cat_file("bucket/a")
    monkeypatch.setitem(fsspec.config.conf, "gcsblock", {"cache_dir": str(tmp_path)})
    assert b"4 blocks, 1.0 MiB" in run("cache", "info")[1]
    assert b"removed 4 blocks" in run("cache", "clear", tmp_path)[1]
    assert b"0 blocks" in run("cache", "info", tmp_path)[1]
    assert (tmp_path / "mine.txt").read_text() == "kept"


def zip_archive():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("member", random_bytes(1000))
    return archive.getvalue()


@pytest.mark.parametrize(
    ("url", "titles"),
    [
        ([], ["10 members", "a folder of 40"]),
        (["gs://bucket/own/zip"], ["1 members"]),
        (["gs://bucket/own/plain"], ["10 scattered"]),
        (["gs://bucket/own"], ["up to 40 files"]),
    ],
    ids=["built-in", "own zip", "own object", "own folder"],
)
def test_demo(run, server, monkeypatch, url, titles):
    monkeypatch.setattr(demo, "_LATENCY_SECONDS", 0.001)
    server.put("bucket/own/zip", zip_archive(), age=3600)
    server.put("bucket/own/plain", bytes(MiB), age=3600)
    code, out, _ = run("demo", *url, "-o", "hedge=false", "-o", "metadata_ttl=60")
    tables = out.decode().split("Reading ")[1:]
    assert code == 0
    if not url:
        rows = {line.split()[0]: line.split() for line in tables.pop().splitlines()}
        assert rows["replayed"][4:6] == ["400.0", "KiB"]
    for title, table in zip(titles, tables, strict=True):
        rows = {line.split()[0]: line.split() for line in table.strip().splitlines()}
        assert table.startswith(title)
        assert int(rows["uncached"][3]) > int(rows["warm"][3])
        assert int(rows["cold"][3]) > 0
        assert rows["warm"][4:] == ["0", "B", "100%"]
        if "files" not in table:
            assert int(rows["uncached"][3]) > int(rows["cold"][3])
