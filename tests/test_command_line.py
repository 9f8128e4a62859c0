import io
import json
import subprocess
import sys
import zipfile

import fsspec
import pytest
from helpers import PATIENCE, MiB, random_bytes

from gcsblockfs._cli.main import main


@pytest.fixture
def options(server):
    return [f"--option={name}={value}" for name, value in server.storage_options.items()]


@pytest.fixture
def run(options, capsysbinary):
    def run(command, *arguments):
        extra = [] if command == "cache" else [*options, "-o", "metadata_ttl=0"]
        code = main([command, *map(str, arguments), *extra])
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
        (["ls", "-o", "max_bytes=lots"], "max_bytes='lots'"),
        (["cache", "info", "/absent/folder"], "no such folder"),
        (["demo", "gs://bucket/absent"], "NOT_FOUND"),
    ],
)
def test_a_failure_is_one_line_and_exit_code_1(run, tree, arguments, cause):
    code, out, err = run(*arguments)
    assert (code, out, err.count("\n")) == (1, b"", 1)
    assert cause in err


@pytest.mark.parametrize(
    ("arguments", "code"), [(["--help"], 0), ([], 2), (["cat", "gs://b/a", "--range=5"], 2)]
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


@pytest.mark.parametrize(("source", "total"), [("d", "/4 "), ("a.txt", "/5.00 ")])
def test_cp_shows_progress_on_a_terminal(run, tree, tmp_path, monkeypatch, source, total):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    code, _, err = run("cp", "-r", f"gs://bucket/{source}", tmp_path)
    assert code == 0
    assert "100%" in err
    assert total in err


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
    ("content", "title"),
    [(None, "10 members"), (zip_archive(), "1 members"), (bytes(MiB), "10 scattered")],
    ids=["built-in", "own zip", "own object"],
)
def test_demo(run, server, content, title):
    server.put("bucket/own", content or b"")
    url = ["gs://bucket/own"] if content else []
    code, out, _ = run("demo", *url, "-o", "hedge=false")
    rows = {line.split()[0]: line.split() for line in out.decode().splitlines()}
    assert code == 0
    assert title in out.decode()
    assert int(rows["uncached"][3]) > int(rows["cold"][3]) > 0
    assert rows["warm"][4:] == ["0", "B", "100%"]
