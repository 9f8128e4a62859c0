"""`fs.sync`, `--exclude` and `--no-clobber`. The tests of the command cover the rest of `sync`."""

import os
from pathlib import Path

import pytest
from helpers import MiB, in_threads, raises_code, random_bytes

from gcsblockfs import Code
from gcsblockfs._cli.main import main
from gcsblockfs._fs.syncing.places import GCS, Disk

NAMES = ["a.tmp", "b.bin", "d/c.tmp", "d/logs/e", "f/d/g", "logs"]


@pytest.fixture
def command(server):
    options = [f"--option={name}={value}" for name, value in server.storage_options.items()]
    return lambda name, *arguments: main([name, *options, *map(str, arguments)])


class Side:
    def __init__(self, server, tmp_path, kind, name):
        self.server, self.name, self.folder = server, name, tmp_path / name
        self.is_local = kind == "disk"
        self.url = str(self.folder) if self.is_local else f"gs://bucket/{name}"

    def put(self, names, data):
        for name in names:
            if self.is_local:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / name).write_bytes(data)
            else:
                self.server.put(f"bucket/{self.name}/{name}", data)

    def content(self):
        if self.is_local:
            files = (path for path in self.folder.rglob("*") if path.is_file())
            return {str(path.relative_to(self.folder)): path.read_bytes() for path in files}
        names = (name for name in self.server.names("bucket") if name.startswith(f"{self.name}/"))
        return {name.partition("/")[2]: self.server.get(f"bucket/{name}") for name in names}


@pytest.fixture(params=["gcs-disk", "disk-gcs", "gcs-gcs"])
def sides(server, tmp_path, request):
    kinds = zip(request.param.split("-"), ["source", "target"], strict=True)
    source, target = (Side(server, tmp_path, *each) for each in kinds)
    source.put(NAMES, b"new")
    return source, target


@pytest.mark.parametrize(
    ("exclude", "excluded"),
    [
        ("*.tmp", ["a.tmp", "d/c.tmp"]),
        (["logs"], ["d/logs/e", "logs"]),
        (["logs/"], ["d/logs/e"]),
        (["/d", "./b.bin"], ["b.bin", "d/c.tmp", "d/logs/e"]),
        (["d/*.tmp", "**/d/g"], ["d/c.tmp", "f/d/g"]),
    ],
)
def test_an_excluded_name_is_neither_copied_nor_deleted(fs, sides, exclude, excluded):
    source, target = sides
    target.put([*excluded[1:], "extra"], b"old")
    done = fs.sync(source.url, target.url, delete=True, exclude=exclude)
    wanted = {name: b"new" for name in NAMES if name not in excluded}
    assert target.content() == wanted | dict.fromkeys(excluded[1:], b"old")
    assert (len(done.copied), done.deleted) == (len(wanted), [f"{target.url}/extra"])
    assert fs.sync(source.url, target.url, exclude=exclude) == ([], [], len(wanted), 0)


@pytest.mark.parametrize("name", ["cp", "mv", "sync"])
def test_the_commands_exclude_and_do_not_clobber(command, sides, name):
    source, target = sides
    target.put(["b.bin"], b"old")
    flags = ["--exclude", "*.tmp", "--no-clobber", *["-r"] * (name != "sync")]
    assert command(name, *flags, f"{source.url}/", target.url) == 0
    assert target.content() == {"b.bin": b"old", **dict.fromkeys(NAMES[3:], b"new")}
    assert sorted(source.content()) == (NAMES[:3] if name == "mv" else NAMES)


@pytest.mark.parametrize("name", ["cp", "mv"])
def test_no_clobber_spares_an_object_that_appears_meanwhile(server, command, monkeypatch, name):
    def has(self, path):
        is_there = "b" in server.names("bucket")
        server.put("bucket/b", b"rival")
        return is_there

    monkeypatch.setattr(GCS, "has", has), server.put("bucket/a", b"ours")
    assert command(name, "--no-clobber", "gs://bucket/a", "gs://bucket/b") == 0
    assert (server.get("bucket/a"), server.get("bucket/b")) == (b"ours", b"rival")


def test_ranks_that_sync_together_download_once(server, make_fs, tmp_path):
    server.put_many("bucket", ["model/a", "model/b"], data := random_bytes(2 * MiB))

    def load(rank):
        make_fs(max_bytes=(20 + rank) * MiB).sync("gs://bucket/model", tmp_path / "m", delete=True)
        return {path.name: path.read_bytes() for path in (tmp_path / "m").iterdir()}

    assert in_threads(load, range(8)) == [{"a": data, "b": data}] * 8
    assert server.bytes_sent == 2 * len(data)


def test_errors_name_their_cause_and_delete_nothing(server, fs, tmp_path):
    with raises_code(Code.INVALID_ARGUMENT, "URL"):
        fs.sync("bucket/model", tmp_path)
    with raises_code(Code.NOT_FOUND, "bucket/model"):
        fs.sync("gs://bucket/model", tmp_path / "m")
    assert not list(tmp_path.iterdir())
    server.put_many("bucket", ["model/a", "model/b"]), (tmp_path / "a").mkdir()
    (tmp_path / "a" / "keep.tmp").touch(), (tmp_path / "extra").touch()
    with raises_code(Code.FAILED_PRECONDITION, "excluded"):
        fs.sync("gs://bucket/model", tmp_path, delete=True, exclude="*.tmp")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a", "b", "extra", "keep.tmp"]


def test_a_transaction_and_a_full_path_as_a_pattern_are_refused(fs, tmp_path):
    with raises_code(Code.FAILED_PRECONDITION, "transaction"), fs.transaction:
        fs.sync(tmp_path, "gs://bucket/model", delete=True)
    with raises_code(Code.INVALID_ARGUMENT, "write '/ckpt'"):
        fs.sync("gs://bucket/model", tmp_path, delete=True, exclude=f"{tmp_path}/ckpt")


def test_nothing_outside_the_destination_changes(server, fs, tmp_path):
    server.put("bucket/model/w", b"new")
    for folder in ("real/inner", "real/out", "out"):
        (tmp_path / folder).mkdir(parents=True)
    (blob := tmp_path / "out" / "blob").write_bytes(b"old")
    (tmp_path / "real/out/w").symlink_to(blob), (tmp_path / "link").symlink_to("real/inner")
    fs.sync("gs://bucket/model", f"{tmp_path}/link/../out", delete=True)
    assert (blob.read_bytes(), (tmp_path / "real/out/w").read_bytes()) == (b"old", b"new")


def test_mv_keeps_an_excluded_operand_and_loses_no_race(server, command, tmp_path, monkeypatch):
    def has(self, path):
        is_there = os.path.exists(path)
        Path(path).write_bytes(b"rival")
        return is_there

    monkeypatch.setattr(Disk, "has", has), server.put_many("bucket", ["a", "logs/b"])
    sources = ["gs://bucket/a", "gs://bucket/logs"]
    assert command("mv", "-r", "--no-clobber", "--exclude", "logs", *sources, tmp_path) == 0
    assert server.names("bucket") == ["a", "logs/b"]
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"rival"}
