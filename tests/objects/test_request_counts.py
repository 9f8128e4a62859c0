"""What each way of reading costs in requests and bytes."""

import threading

import pytest
from helpers import PATIENCE, KiB, MiB, in_threads, operations, random_bytes
from reading_tools import PATH, settled

DATA = random_bytes(6 * MiB + 123)


def read_all(fs, path=PATH):
    with fs.open(path) as file:
        return file.read()


@pytest.mark.parametrize("read", [read_all, lambda fs: fs.cat_file(PATH)], ids=["open", "cat"])
@pytest.mark.parametrize("size", [0, 1, 10_000, 256 * KiB])
@pytest.mark.options(metadata_ttl=5)
def test_small_object_costs_one_request_and_then_none(server, fs, read, size):
    server.put(PATH, DATA[:size])
    assert [read(fs), read(fs)] == [DATA[:size]] * 2
    # An empty object's reply is a 416, which names no generation.
    assert operations(server) == (["read"] if size else ["read", "stat"])


def test_open_fetches_256_kib_and_pins_later_requests(server, fs):
    generation = server.put(PATH, DATA)
    with fs.open(PATH, block_size=50 * MiB) as file:
        assert fs.stats().bytes_fetched == 256 * KiB
        file.seek(3 * MiB)
        assert file.read(10) == DATA[3 * MiB : 3 * MiB + 10]
    assert [request.query.get("generation") for request in server.requests] == [
        None,
        str(generation),
    ]
    assert settled(fs).bytes_fetched == 512 * KiB


@pytest.mark.parametrize("read", [read_all, lambda fs: fs.cat_file(PATH)], ids=["open", "cat"])
@pytest.mark.options(metadata_ttl=5)
def test_expired_metadata_is_renewed_without_data(server, fs, clock, read):
    server.put(PATH, DATA[:1000])
    read(fs)
    clock.advance(4.9)
    read(fs)
    clock.advance(0.2)
    assert [read(fs), read(fs)] == [DATA[:1000]] * 2
    assert operations(server) == ["read", "stat"]


@pytest.mark.parametrize(("ttl", "expected"), [(0, b"new"), (5, b"new"), (float("inf"), b"old")])
def test_overwrite_is_seen_once_metadata_expires(server, make_fs, clock, ttl, expected):
    fs = make_fs(metadata_ttl=ttl)
    server.put(PATH, b"old")
    read_all(fs)
    server.put(PATH, b"new")
    assert read_all(fs) == (b"old" if ttl else b"new")
    clock.advance(6)
    assert read_all(fs) == expected


def test_flush_caches_forgets_blocks_and_metadata(server, fs):
    server.put(PATH, b"old")
    read_all(fs)
    server.put(PATH, b"new")
    fs.flush_caches()
    assert fs.stats().bytes_cached == 0
    assert read_all(fs) == b"new"


@pytest.mark.parametrize("is_known", [False, True])
@pytest.mark.parametrize("count", [8, 200 * KiB])
def test_tail_read_is_one_request_that_brings_the_footer(server, fs, is_known, count):
    server.put(PATH, DATA)
    if is_known:
        fs.info(PATH)
        server.reset_counters()
    assert fs.cat_file(PATH, start=-count) == DATA[-count:]
    assert operations(server) == ["read"]
    assert settled(fs).bytes_fetched <= 512 * KiB


def test_footer_after_its_length_costs_no_request(server, fs):
    server.put(PATH, DATA)
    with fs.open(PATH) as file:
        for count in (8, 200 * KiB):
            file.seek(-count, 2)
            assert file.read() == DATA[-count:]
    assert operations(server) == ["read", "read"]


def test_adjacent_misses_share_a_request(server, make_fs):
    server.put(PATH, DATA)
    fs = make_fs(read_ahead=False)
    fs.info(PATH)
    assert fs.cat_file(PATH, 2 * MiB, 3 * MiB) == DATA[2 * MiB : 3 * MiB]
    assert operations(server) == ["stat", "read"]


def test_cat_ranges_joins_neighbours_and_fetches_no_block_twice(server, fs):
    server.put(PATH, DATA)
    starts = [(index * 7919 * KiB) % (4 * MiB - 4096) for index in range(500)]
    ends = [start + 4096 for start in starts]
    for _ in range(2):
        found = fs.cat_ranges([PATH] * 500, starts, ends)
        assert found == [DATA[start : start + 4096] for start in starts]
    assert server.request_count <= 6
    assert settled(fs).bytes_fetched <= 4 * MiB


def test_cat_ranges_of_many_objects_finishes_when_first_fetches_fill_the_budget(server, make_fs):
    fs = make_fs(max_bytes=4 * 4096, cache_block_size=4096)
    together = threading.Barrier(4, timeout=PATIENCE)
    content = fs._reader.content

    def after_every_first_fetch(*arguments):
        together.wait()
        return content(*arguments)

    fs._reader.content = after_every_first_fetch
    paths = [f"{PATH}{number}" for number in range(4)]
    for path in paths:
        server.put(path, DATA[:20_000])
    found = []
    reader = threading.Thread(
        target=lambda: found.extend(
            fs.cat_ranges(paths * 2, [9000] * 4 + [0] * 4, [9010] * 4 + [10] * 4)
        ),
        daemon=True,
    )
    reader.start()
    reader.join(PATIENCE)
    assert found == [DATA[9000:9010]] * 4 + [DATA[:10]] * 4


@pytest.mark.parametrize("how", ["cat_file", "read", "readinto"])
def test_large_read_is_split_and_not_cached(server, make_fs, how):
    server.put(PATH, DATA)
    fs = make_fs(max_bytes=8 * MiB)
    if how == "readinto":
        assert fs.open(PATH).readinto(found := bytearray(len(DATA))) == len(DATA)
    else:
        found = fs.cat_file(PATH) if how == "cat_file" else read_all(fs)
    assert found == DATA
    assert server.request_count >= 3
    assert settled(fs).bytes_cached <= 2 * MiB  # what came before the size was known
    assert fs.stats().bytes_fetched <= len(DATA) + 256 * KiB


@pytest.mark.options(metadata_ttl=5)
def test_streams_of_a_large_read_run_at_once(server, make_fs):
    server.put(PATH, DATA)
    fs = make_fs(max_bytes=8 * MiB)
    fs.info(PATH)
    together = threading.Barrier(3, timeout=PATIENCE)
    server.inject("call", operation="read", times=3, hook=lambda request: together.wait())
    assert fs.cat_file(PATH) == DATA
    assert not together.broken


def test_absence_is_remembered_under_a_long_ttl(server, make_fs, clock):
    fs = make_fs(metadata_ttl=5.5)
    for _ in range(3):
        with pytest.raises(FileNotFoundError):
            fs.cat_file(PATH)
    assert not fs.isfile(PATH)
    assert operations(server) == ["read"]
    server.put(PATH, b"here")
    clock.advance(6)
    assert fs.cat_file(PATH) == b"here"


def test_zero_budget_fetches_every_read_exactly(server, make_fs):
    server.put(PATH, DATA)
    fs = make_fs(max_bytes=0)
    assert [fs.cat_file(PATH, 1000, 1010) for _ in range(2)] == [DATA[1000:1010]] * 2
    stats = fs.stats()
    assert (server.request_count, server.bytes_sent, stats.bytes_cached) == (2, 20, 0)


@pytest.mark.options(metadata_ttl=5)
def test_instances_and_threads_with_equal_settings_share_one_cache(server, make_fs):
    server.put(PATH, DATA[: 200 * KiB])
    systems = [*in_threads(lambda _: make_fs(), [0]), *(make_fs() for _ in range(7))]
    assert read_all(systems[0]) == DATA[: 200 * KiB]
    assert set(in_threads(read_all, systems)) == {DATA[: 200 * KiB]}
    assert server.request_count == 1
    read_all(make_fs(cache_block_size="128KiB"))
    assert server.request_count == 2


def test_threads_that_miss_together_fetch_each_byte_once(server, make_fs):
    server.put(PATH, DATA)
    fs = make_fs()
    fs.info(PATH)
    assert set(in_threads(lambda _: fs.cat_file(PATH), range(6))) == {DATA}
    assert settled(fs).bytes_fetched == len(DATA)
