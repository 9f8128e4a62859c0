"""With default options a call sees every change that ended before it began, except in a loop."""

import asyncio
import os
import time
from collections import Counter

import fsspec
import pytest
from fsspec.callbacks import Callback
from helpers import MiB, in_threads, operations, raises_code, random_bytes
from reading_tools import eventually

from gcsblockfs import Code, GCSFetcher, RamCacheFileSystem, StatusFileSystem

PATH = "bucket/run/last.pt"
PARTS = [f"bucket/data/part-{number:02}" for number in range(30)]


def read(fs, path):
    with fs.open(path) as file:
        return file.read()


def downloaded(fs, path, folder):
    fs.get_file(path, folder / "copy")
    return (folder / "copy").read_bytes()


USES = {
    "cat_file": lambda fs, _: fs.cat_file(PATH),
    "cat": lambda fs, _: fs.cat([PATH])[PATH],
    "pattern": lambda fs, _: fs.cat("bucket/run/*")[PATH],
    "ranges": lambda fs, _: b"".join(fs.cat_ranges([PATH] * 2, [0, 2], [2, 99], on_error="raise")),
    "open": lambda fs, _: read(fs, PATH),
    "awaited": lambda fs, _: asyncio.run(fs._cat_file(PATH)),
    "get_file": lambda fs, folder: downloaded(fs, PATH, folder),
    "status": lambda fs, _: bytes(StatusFileSystem(fs).new_read_only_memory_region_from_file(PATH)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("kind", ["plain", "versioning", "public", "cache_dir", "fetcher"])
def test_an_old_object_that_is_replaced_or_deleted_reads_so(server, make_fs, tmp_path, kind, use):
    server.create_bucket("bucket", versioning=kind == "versioning", public=kind == "public")
    fs = make_fs(
        cache_dir=tmp_path / "cache" if kind == "cache_dir" else None,
        fetcher=GCSFetcher(**server.storage_options) if kind == "fetcher" else None,
    )
    for content in (b"step 1", b"step 2", b"step 3, longer", b"4"):
        server.put(PATH, content)
        assert (use(fs, tmp_path), fs.size(PATH)) == (content, len(content))
        fs.ls("bucket/run")
    server.delete(PATH)
    with pytest.raises(FileNotFoundError):
        use(fs, tmp_path)


def test_a_public_object_shows_our_own_writes(server, fs):
    server.create_bucket("bucket", public=True)
    assert not fs.exists(PATH)
    with pytest.raises(FileNotFoundError):
        fs.cat_file(PATH)
    fs.pipe_file(PATH, b"0")
    for _ in range(3):
        fs.pipe_file(PATH, b"%d" % (int(fs.cat_file(PATH)) + 1))
    assert server.get(PATH) == b"3"


def test_listings_metadata_and_folders_are_fresh(server, fs):
    def seen():
        walked = [name for _, _, names in fs.walk("bucket/run") for name in names]
        return len(fs.ls("bucket/run")), len(fs.glob("bucket/*/*")), fs.du("bucket"), len(walked)

    server.put(PATH, b"x", metadata={"step": "1"})
    assert (seen(), fs.getxattr(PATH, "step"), fs.isdir("bucket/run")) == ((1,) * 4, "1", True)
    server.put("bucket/run/more", b"x"), server.put(PATH, b"x", metadata={"step": "2"})
    assert (seen(), fs.getxattr(PATH, "step")) == ((2,) * 4, "2")
    server.delete(PATH), server.delete("bucket/run/more")
    assert not fs.isdir("bucket/run")


@pytest.mark.parametrize("use", [lambda fs: fs.cat_file(PATH), lambda fs: read(fs, PATH)])
@pytest.mark.parametrize("has_cache_dir", [False, True])
def test_a_hit_costs_no_bytes_and_a_change_one_request(
    server, make_fs, tmp_path, use, has_cache_dir
):
    fs = make_fs(cache_dir=tmp_path if has_cache_dir else None)
    server.put(PATH, b"old"), use(fs), server.reset_counters()
    assert (use(fs), server.request_count, server.bytes_sent) == (b"old", 1, 0)
    server.put(PATH, b"newer"), server.reset_counters()
    assert (use(fs), server.request_count) == (b"newer", 1)


def test_a_read_that_is_partly_cached_asks_with_its_request_for_the_rest(server, make_fs):
    fs, data = make_fs(read_ahead=False), random_bytes(4 * MiB)
    server.put(PATH, data), fs.cat_file(PATH, MiB, 2 * MiB), server.reset_counters()
    assert fs.cat_file(PATH, MiB, 3 * MiB) == data[MiB : 3 * MiB]
    assert (server.request_count, server.bytes_sent) == (1, MiB)


@pytest.mark.parametrize(
    "call",
    [
        lambda fs, folder: fs.get("bucket/data", str(folder), recursive=True),
        lambda fs, folder: fs.get("bucket/data/*", str(folder)),
        lambda fs, folder: fs.cat("bucket/data", recursive=True),
        lambda fs, folder: asyncio.run(fs._cat("bucket/data/*")),
    ],
)
def test_the_steps_of_one_call_share_its_listing(server, fs, tmp_path, call):
    [server.put(path, b"old") for path in PARTS]
    call(fs, tmp_path)
    asked = Counter(operations(server)) - Counter(["list_folders"])
    assert asked == {"list": 1, "read": len(PARTS)}


def test_a_callback_makes_calls_of_its_own(server, fs, tmp_path):
    class Polling(Callback):
        def relative_update(self, inc=1):
            server.put(PATH, b"newer")
            sizes.append(fs.size(PATH))

    sizes = []
    server.put(PATH, b"old")
    fs.get("bucket/run/*", f"{tmp_path}/", callback=Polling())
    assert sizes == [5]


def test_ramcache_sees_a_rewritten_file(tmp_path):
    fs, path = RamCacheFileSystem(fs=fsspec.filesystem("file")), tmp_path / "counter"
    for number in range(20):
        path.write_bytes(b"%03d" % number)
        assert int(fs.cat_file(str(path))) == number
    now = int(time.time())
    for content in (b"one", b"two"):  # as where times have whole seconds
        path.write_bytes(content), os.utime(path, (now, now))
        assert fs.cat_file(str(path)) == content


# Loops


@pytest.fixture
def parts(server, fs):
    """A listed set of old objects, whose blocks are all cached."""
    [server.put(path, b"old") for path in PARTS]
    fs.cat(fs.find("bucket/data")), server.reset_counters()
    return PARTS


def after_a_change(server, fs, path):
    server.put(path, b"new")
    return fs.cat_file(path)


def test_a_loop_asks_three_times_and_then_reads_as_one_batch(server, fs, parts):
    assert [after_a_change(server, fs, path) for path in parts[:3]] == [b"new"] * 3
    eventually(lambda: fs._scheduler.is_idle)
    assert [fs.cat_file(path) for path in parts[3:]] == [b"old"] * 27
    assert server.request_count <= 10


@pytest.mark.parametrize(
    "between",
    [
        lambda server, fs, clock: clock.advance(1),
        lambda server, fs, clock: fs.cat_file(PARTS[0]),
        lambda server, fs, clock: fs.pipe_file(PARTS[29], b"ours"),
    ],
    ids=["a pause", "coming back", "our own write"],
)
def test_what_ends_the_trust_of_a_loop(server, fs, clock, parts, between):
    [fs.cat_file(path) for path in parts[:10]]
    between(server, fs, clock)
    assert after_a_change(server, fs, parts[10]) == b"new"


def test_a_recently_written_member_ends_it_too(server, fs, parts):
    server.put(parts[20], b"young", age=0)
    [fs.cat_file(path) for path in parts[:5]]
    assert [after_a_change(server, fs, path) for path in parts[5:10]] == [b"new"] * 5


def test_a_second_round_sees_what_changed_for_the_price_of_a_page(server, fs, parts):
    [fs.cat_file(path) for path in parts]
    server.put(parts[20], b"new", age=0), server.reset_counters()
    assert [fs.cat_file(path) for path in parts].count(b"new") == 1
    assert server.request_count < len(parts) / 2


def test_a_visit_ends_with_a_whole_read_or_any_other_call(server, fs, parts):
    [fs.cat_file(path) for path in parts[:10]]
    assert after_a_change(server, fs, parts[9]) == b"new"
    for other in (fs.exists, fs.glob, lambda path: asyncio.run(fs._exists(path))):
        [fs.size(path) for path in parts[:20]], other("bucket/_SUCCESS")
        server.put(parts[19], content := server.get(parts[19]) + b"!")
        assert fs.size(parts[19]) == len(content)


def test_a_loop_uses_no_answer_older_than_five_seconds(server, fs, clock, parts):
    [fs.cat_file(path) for path in parts[:5]], server.put(parts[11], b"new")
    for path in parts[5:12]:
        clock.advance(0.9)
        found = fs.cat_file(path)
    assert found == b"new"


def test_a_batch_call_is_no_part_of_a_loop(server, fs, parts):
    [fs.cat_file(path) for path in parts[:10]], server.put(parts[20], b"newer")
    assert fs.sizes(parts[15:])[5] == 5
    server.put(parts[20], b"newest")
    assert fs.cat(parts[15:])[parts[20]] == b"newest"


def test_a_prefetched_list_is_confirmed_ahead_of_its_reader(server, make_fs):
    fs = make_fs(read_ahead=False)
    [server.put(path, b"old") for path in PARTS]
    fs.prefetch(PARTS, wait=True), server.put(PARTS[20], b"new")
    [fs.cat_file(path) for path in PARTS[:3]]
    eventually(lambda: fs._scheduler.is_idle)
    server.reset_counters()
    assert [fs.cat_file(path) for path in PARTS[3:]].index(b"new") == 17
    assert operations(server) == ["read"]


def write_to_file(fs, path):
    with fs.open(path, "wb") as file:
        file.write(b"ours")


@pytest.mark.parametrize(
    "write",
    [
        lambda fs, path: fs.pipe_file(path, b"ours"),
        write_to_file,
        lambda fs, path: fs.cp_file("bucket/ours", path),
        lambda fs, path: fs.mv("bucket/ours", path),
    ],
    ids=["pipe", "open", "cp", "mv"],
)
@pytest.mark.parametrize("has_rival", [False, True])
def test_a_write_over_what_a_loop_read_unasked_loses_no_update(server, fs, parts, write, has_rival):
    server.put("bucket/ours", b"ours"), [fs.cat_file(path) for path in parts[:10]]
    eventually(lambda: fs._scheduler.is_idle)
    server.put(parts[10], b"rival") if has_rival else None
    assert fs.cat_file(parts[10]) == b"old"
    if has_rival:
        with raises_code(Code.FAILED_PRECONDITION):
            write(fs, parts[10])
        assert fs.cat_file(parts[10]) == b"rival"
    write(fs, parts[10])
    assert server.get(parts[10]) == b"ours"
    fs.pipe_file(parts[10], b"again")


# immutable


@pytest.mark.parametrize("prefix", ["bucket/data", "gs://bucket/data/", ["x/y", "/bucket/data"]])
def test_immutable_objects_need_no_request_and_their_neighbours_stay_fresh(server, make_fs, prefix):
    fs, beside = make_fs(immutable=prefix), "bucket/data.ckpt"
    server.put(PARTS[0], b"data", age=0), server.put(beside, b"old")
    fs.cat_file(PARTS[0]), fs.cat_file(beside), server.reset_counters()
    assert (read(fs, PARTS[0]), fs.size(PARTS[0]), operations(server)) == (b"data", 4, [])
    assert after_a_change(server, fs, beside) == b"new"
    assert (fs.ls("bucket/data"), fs.exists(PARTS[1])) == (PARTS[:1], False)
    server.put(PARTS[1], b"more")
    assert (fs.exists(PARTS[1]), fs.ls("bucket/data")) == (True, PARTS[:2])


@pytest.mark.parametrize("how", ["named", "listed", "matched"])
def test_a_later_process_reads_immutable_objects_during_an_outage(
    server, make_fs, clock, tmp_path, how
):
    options = {"immutable": "bucket/data", "cache_dir": tmp_path}
    first = make_fs(max_bytes=70 * MiB, **options)
    [server.put(path, b"old") for path in PARTS]
    if how != "named":
        first.find("bucket") if how == "listed" else first.glob("bucket/**/part-*")
    [first.cat_file(path) for path in PARTS], clock.advance(86_400)
    server.inject("status", status=503, times=None)
    later = make_fs(max_bytes=71 * MiB, **options)
    assert [read(later, path) for path in PARTS] == [b"old"] * len(PARTS)


@pytest.mark.parametrize("value", ["", True, "bucket/*.csv", ["bucket/a", 3], "gs://"])
def test_immutable_must_name_folders(make_fs, value):
    with raises_code(Code.INVALID_ARGUMENT, match="immutable"):
        make_fs(immutable=value)


def test_a_stale_read_guards_the_object_until_its_reader_reads_again(server, fs, parts, tmp_path):
    for path in parts[:10]:
        fs.cat_file(path)
    old = after_a_change(server, fs, path := parts[10])
    assert old != server.get(path)
    in_threads(fs.cat_file, [path]), downloaded(fs, path, tmp_path), fs.setxattrs(path, a="1")
    for change in [fs.rm, fs.rm_file, *[lambda path: fs.pipe(path, old)] * 2]:
        with raises_code(Code.FAILED_PRECONDITION):
            change(path)
    fs.pipe(path, (new := fs.cat_file(path)) + b"+")
    assert server.get(path) == new + b"+"


def test_a_loop_asks_about_what_it_has_open_for_writing(server, fs, parts):
    with fs.open(parts[10], "wb"):
        for path in parts[:10]:
            fs.cat_file(path)
        assert after_a_change(server, fs, parts[10]) == server.get(parts[10])


def test_a_name_is_read_afresh_under_a_lock(server, fs, parts):
    for path in parts[:10]:
        read(fs, path)
    server.put(parts[9], b"new")
    fs.pipe_file("bucket/lock", b"", "create")
    assert read(fs, parts[9]) == b"new"


def test_a_cached_immutable_object_is_downloaded_with_no_request(server, make_fs, tmp_path):
    server.put(PATH, b"weights")
    (fs := make_fs(immutable="bucket/run")).cat_file(PATH)
    server.reset_counters()
    assert (downloaded(fs, PATH, tmp_path), server.request_count) == (b"weights", 0)


def test_a_folder_that_changes_is_not_advised_as_immutable(server, fs):
    server.put(PATH, b"old")
    for _ in range(300):  # so many that a pause in the first read cannot outweigh them
        fs.cat_file(PATH)
    assert "immutable='bucket/run/'" in str(fs.stats())
    server.put(PATH, b"new"), fs.cat_file(PATH)
    assert "immutable" not in str(fs.stats())


def test_a_listed_small_object_is_downloaded_with_one_request(server, fs, tmp_path):
    server.put(PATH, b"old"), fs.ls("bucket/run"), server.put(PATH, b"newer")
    server.reset_counters()
    assert (downloaded(fs, PATH, tmp_path), server.request_count) == (b"newer", 1)
