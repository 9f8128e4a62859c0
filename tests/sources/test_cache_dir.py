"""The `cache_dir` tier as one process sees it."""

import errno
import logging
import os
import shutil
import stat

import pytest
from helpers import KiB, operations, raises_code, random_bytes
from reading_tools import PATH, MemoryFetcher, memory_fs

from gcsblockfs import Code, ObjectVersion, RamCacheFileSystem

BLOCK = 16 * KiB
DATA = random_bytes(8 * BLOCK + 5)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def tiered(server, make_fs, folder):
    server.put(PATH, DATA)
    return lambda **options: make_fs(**{"cache_dir": folder, "cache_block_size": BLOCK, **options})


def fetched_by(fs, path=PATH, data=DATA):
    """Read an object with nothing in memory, and return the bytes that came from the server."""
    fs.flush_caches()
    before = fs.stats()
    assert fs.cat_file(path) == data
    return (fs.stats() - before).bytes_fetched


def blocks_in(folder):
    return sorted(folder.rglob("*.blk"))


def warnings_in(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


def test_stored_blocks_outlive_a_flush_and_cost_only_metadata(server, tiered, caplog):
    fs = tiered()
    assert fetched_by(fs) == len(DATA)
    fs.flush_caches(), server.reset_counters()
    before = fs.stats()
    assert fs.open(PATH).read() == DATA
    spent = fs.stats() - before
    assert (spent.cache_dir_hits, spent.cache_dir_bytes_read) == (9, len(DATA))
    assert (operations(server), warnings_in(caplog)) == (["stat"], [])


@pytest.mark.options(metadata_ttl=5)
def test_unaligned_reads_with_no_memory_cache_use_the_folder(server, tiered):
    fs = tiered(max_bytes=0)
    for start, end in [(BLOCK - 1, 3 * BLOCK + 1), (5, 9), (-7, None), (None, None)]:
        assert fs.cat_file(PATH, start, end) == DATA[start:end]
    assert fs.stats().bytes_fetched >= len(DATA) == server.bytes_sent


def test_new_generation_is_never_served_old_blocks(server, tiered):
    fetched_by(fs := tiered())
    server.put(PATH, DATA[::-1])
    assert fetched_by(fs, data=DATA[::-1]) == len(DATA)


def test_each_credential_proves_its_own_right(server, tiered):
    server.grant("first"), server.grant("second")
    assert [fetched_by(tiered(token=each)) for each in ("first", "second")] == [len(DATA)] * 2
    server.revoke("first")
    with pytest.raises(PermissionError):
        fetched_by(tiered(token="first"))


def test_block_sizes_share_a_folder(tiered):
    systems = [tiered(cache_block_size=size) for size in (BLOCK, BLOCK + 1)]
    assert [fetched_by(fs) for fs in systems * 2] == [len(DATA)] * 2 + [0, 0]


def test_fetcher_needs_an_identity(folder):
    with raises_code(Code.INVALID_ARGUMENT, "identity"):
        memory_fs(MemoryFetcher(DATA), cache_dir=folder)


DAMAGE = {
    "emptied": lambda path, other: path.write_bytes(b""),
    "truncated": lambda path, other: path.write_bytes(path.read_bytes()[:-1]),
    "extended": lambda path, other: path.write_bytes(path.read_bytes() + b"!"),
    "altered": lambda path, other: path.write_bytes(b"!!" + path.read_bytes()[2:]),
    "swapped": lambda path, other: shutil.copy(other, path),
    "a link": lambda path, other: (path.unlink(), path.symlink_to(other)),
    "a pipe": lambda path, other: (path.unlink(), os.mkfifo(path)),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_damaged_blocks_cost_one_refetch_and_one_warning(tiered, folder, caplog, damage):
    fetched_by(fs := tiered())
    *victims, other = [path for path in blocks_in(folder) if path.stat().st_size > BLOCK][:3]
    for path in victims:
        damage(path, other)
    assert [fetched_by(fs), fetched_by(fs)] == [2 * BLOCK, 0]
    assert len(warnings_in(caplog)) == 1


def test_deleted_folder_is_made_again(tiered, folder, caplog):
    fetched_by(fs := tiered())
    shutil.rmtree(folder)
    assert [fetched_by(fs), fetched_by(fs)] == [len(DATA), 0]
    assert len(warnings_in(caplog)) == 1


@pytest.mark.parametrize("record", [b"", b"\xff" * 16, random_bytes(100)], ids=len)
def test_damaged_ledger_is_counted_afresh(server, tiered, folder, record):
    fetched_by(fs := tiered(cache_dir_max_bytes=12 * BLOCK))
    (folder / "gcsblockfs-v1" / "ledger").write_bytes(record)
    server.put(PATH, DATA[::-1])
    fetched_by(fs, data=DATA[::-1])
    assert 6 * BLOCK < sum(path.stat().st_size for path in blocks_in(folder)) <= 12 * BLOCK


def failing(number):
    def fail(*arguments, **options):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize(
    ("call", "replacement"),
    [
        ("writev", failing(errno.ENOSPC)),
        ("writev", lambda descriptor, pieces: os.write(descriptor, pieces[0][:3])),
        ("pwrite", failing(errno.ENOSPC)),
        ("mkdir", failing(errno.EROFS)),
        ("rename", failing(errno.EROFS)),
    ],
)
def test_full_or_read_only_disk_costs_one_warning(
    tiered, folder, caplog, monkeypatch, call, replacement
):
    with monkeypatch.context() as patch:
        patch.setattr(os, call, replacement)
        fs = tiered()
        assert [fetched_by(fs), fetched_by(fs)] == [len(DATA)] * 2
    assert not blocks_in(folder) and not list(folder.rglob("*.tmp"))
    assert [fetched_by(fs), fetched_by(fs)] == [len(DATA), 0]
    assert len(warnings_in(caplog)) == 1


def test_read_only_folder_still_serves_what_it_holds(tiered, folder, tmp_path, monkeypatch):
    fetched_by(tiered())
    copy, real_open = shutil.copytree(folder, tmp_path / "copy"), os.open

    def open_read_only(path, flags, *arguments, **options):
        opener = failing(errno.EROFS) if flags & os.O_ACCMODE else real_open
        return opener(path, flags, *arguments, **options)

    monkeypatch.setattr(os, "open", open_read_only)
    monkeypatch.setattr(os, "utime", failing(errno.EROFS))
    assert fetched_by(tiered(cache_dir=copy)) == 0


def test_files_are_private_and_no_name_becomes_a_path(server, tiered, folder, tmp_path):
    server.put(path := "bucket/secret/a..b", DATA)
    mask = os.umask(0)
    try:
        fetched_by(tiered(), path)
    finally:
        os.umask(mask)
    made = list(tmp_path.rglob("*"))
    assert len(blocks_in(folder)) == 9
    assert {stat.S_IMODE(each.stat().st_mode) for each in made} == {0o600, 0o700}
    assert not [each for each in made if "secret" in each.name or "bucket" in each.name]


@pytest.mark.parametrize("mode", [0o770, 0o707, 0o1777], ids=oct)
@pytest.mark.parametrize("inner", ["", "gcsblockfs-v1"])
def test_folder_that_others_can_write_to_is_refused(tiered, folder, mode, inner):
    (folder / "gcsblockfs-v1").mkdir(0o700, parents=True)
    folder.chmod(0o700), (folder / inner).chmod(mode)
    with raises_code(Code.PERMISSION_DENIED, "another user can write"):
        tiered()


def test_folder_of_another_user_is_refused(tiered, folder, monkeypatch):
    folder.mkdir(0o700)
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    with raises_code(Code.PERMISSION_DENIED, "another user owns"):
        tiered()


def test_eviction_takes_the_least_recently_used_and_no_foreign_file(server, tiered, folder):
    fs = tiered(cache_dir_max_bytes=10 * (BLOCK + 4096))
    paths, data = [f"bucket/{number}" for number in range(12)], DATA[:BLOCK]
    foreign = [
        folder / name
        for name in ("a.blk", "gcsblockfs-v1/00/a.blk", f"gcsblockfs-v2/00/{'0' * 40}.blk")
    ]
    for path in paths:
        server.put(path, data)
    for age, path in enumerate(paths[:10]):
        known = set(blocks_in(folder))
        fetched_by(fs, path, data)
        os.utime(*set(blocks_in(folder)) - known, (age + 1, age + 1))
    for path in foreign:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        path.write_bytes(b"mine"), os.utime(path, (0, 0))
    order = [0, 10, 11, 0, 9, 1]
    assert [fetched_by(fs, paths[n], data) // BLOCK for n in order] == [0, 1, 1, 0, 0, 1]
    fs._versions.source.shared.ledger().clear()
    assert blocks_in(folder) == sorted(foreign)


def test_budget_smaller_than_a_block_stores_nothing(tiered, folder):
    assert fetched_by(tiered(cache_dir_max_bytes=100)) == len(DATA)
    assert not blocks_in(folder)


def test_default_budget_is_a_quarter_of_the_free_space(tiered, folder, monkeypatch):
    free = "gcsblockfs._sources.host.folder.Folder.free_bytes"
    monkeypatch.setattr(free, lambda self: 16 * BLOCK)
    fetched_by(tiered())
    assert BLOCK < sum(path.stat().st_size for path in blocks_in(folder)) <= 4 * BLOCK


def test_lookups_and_stores_list_no_folder(server, tiered, monkeypatch):
    fetched_by(fs := tiered())
    server.put("bucket/other", DATA)
    for call in ("scandir", "listdir"):
        monkeypatch.setattr(os, call, lambda *_: 1 / 0)
    assert [fetched_by(fs, path) for path in (PATH, *["bucket/other"] * 2)] == [0, len(DATA), 0]


class Fixed(MemoryFetcher):
    identity = "fixed"

    def stat(self, path):
        return ObjectVersion("7", 6)


# b"abcdef" in blocks of 4. A change here needs a new format version.
VERSION_1 = {
    "gcsblockfs-v1/a2/a21a812572d573fc52606941baa198bf1af5180c.blk": b"abcda\x1d\x83\xf0",
    "gcsblockfs-v1/a0/a037186bdb368cf6b496b7c5b161b4814d6a5641.blk": b"ef\x98S\xf2\\",
}


def test_format_version_1_is_what_is_written(folder):
    memory_fs(Fixed(b"abcdef"), cache_dir=folder, cache_block_size=4).cat_file(PATH)
    stored = {str(path.relative_to(folder)): path.read_bytes() for path in blocks_in(folder)}
    assert stored == VERSION_1


def test_format_version_1_is_read(folder):
    fs = memory_fs(Fixed(b"wrong!"), cache_dir=folder, cache_block_size=4)
    for name, content in VERSION_1.items():
        (folder / name).parent.mkdir(0o700, exist_ok=True)
        (folder / name).write_bytes(content)
    assert fs.cat_file(PATH) == b"abcdef"


def test_ramcache_uses_the_folder_too(folder, tmp_path):
    (source := tmp_path / "source").write_bytes(DATA)
    fs = RamCacheFileSystem(target_protocol="file", cache_dir=folder, cache_block_size=BLOCK)
    assert [fetched_by(fs, str(source)) for _ in range(2)] == [len(DATA), 0]
