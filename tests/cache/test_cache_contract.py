"""What `RamFileBlockCache` promises one thread."""

import array
import gc

import pytest
from cache_tools import Files, until
from helpers import raises_code, random_bytes

from gcsblockfs import Code, OutOfRangeError, RamFileBlockCache, StatusError

DATA = random_bytes(100)


@pytest.fixture
def files():
    return Files(a=DATA, b=DATA[::-1])


@pytest.fixture
def cache(files):
    return RamFileBlockCache(16, 1024, 0, files)


@pytest.mark.parametrize("step", [5, 16, 100, 4096])
def test_256_blocks_read_twice_are_each_fetched_once_aligned_and_whole(step):
    data = random_bytes(256 * 16)
    files = Files(a=data)
    cache = RamFileBlockCache(16, len(data), 0, files)
    for _ in range(2):
        for at in range(0, len(data), step):
            assert cache.read("a", at, min(step, len(data) - at)) == data[at : at + step]
    assert sorted(files.calls) == [("a", 16 * index, 16) for index in range(256)]
    stats = cache.stats()
    assert (stats.misses, stats.requests, stats.evictions) == (256, 256, 0)
    assert (stats.bytes_fetched, stats.bytes_served) == (len(data), 2 * len(data))


@pytest.mark.parametrize("max_bytes", [0, 1024])
@pytest.mark.parametrize(
    ("offset", "n"), [(0, 100), (15, 2), (90, 50), (99, 9), (100, 1), (101, 1), (500, 40)]
)
def test_read_is_ok_with_any_byte_and_out_of_range_with_none(files, max_bytes, offset, n):
    cache = RamFileBlockCache(16, max_bytes, 0, files)
    expected, buffer = DATA[offset : offset + n], bytearray(b"?" * n)
    count, status = cache.read_into("a", offset, buffer)
    assert (count, status.code) == (len(expected), Code.OK if expected else Code.OUT_OF_RANGE)
    assert buffer == expected.ljust(n, b"?")
    if expected:
        assert cache.read("a", offset, n) == expected
    else:
        with pytest.raises(OutOfRangeError) as caught:
            cache.read("a", offset, n)
        assert caught.value.partial == b""


def test_empty_read_fetches_nothing(cache, files):
    assert cache.read("a", 500, 0) == b""
    count, status = cache.read_into("a", 500, bytearray())
    assert (count, status.ok, files.calls) == (0, True, [])


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (StatusError(Code.DATA_LOSS, "no"), Code.DATA_LOSS),
        (FileNotFoundError("no"), Code.NOT_FOUND),
        (PermissionError("no"), Code.PERMISSION_DENIED),
        (TimeoutError("no"), Code.DEADLINE_EXCEEDED),
        (ConnectionResetError("no"), Code.UNAVAILABLE),
        (KeyError("no"), Code.UNKNOWN),
        (StopIteration("no"), Code.UNKNOWN),
    ],
)
def test_fetcher_failure_gets_the_nearest_code_and_is_not_cached(cache, files, error, code):
    def fail(name, offset):
        raise error

    files.hook = fail
    with raises_code(code, "no") as caught:
        cache.read("a", 0, 8)
    assert isinstance(error, StatusError) or caught.value.__cause__ is error
    assert (cache.cache_size, cache.stats().bytes_in_flight) == (0, 0)
    files.hook = None
    assert cache.read("a", 0, 8) == DATA[:8]


def test_failure_of_a_later_block_leaves_the_buffer_unchanged(cache, files):
    files.hook = lambda name, offset: 1 / (offset - 32)
    buffer = bytearray(48)
    count, status = cache.read_into("a", 0, buffer)
    assert (count, status.code, buffer) == (-1, Code.UNKNOWN, bytes(48))


def test_short_block_before_a_cached_one_fails_and_drops_the_file(cache, files):
    cache.read("a", 32, 16)
    files.contents["a"] = b"short"
    with raises_code(Code.FAILED_PRECONDITION):
        cache.read("a", 0, 4)
    assert cache.cache_size == 0
    assert cache.read("a", 0, 48) == b"short"


def test_short_block_in_the_middle_of_one_read_fails():
    cache = RamFileBlockCache(16, 1024, 0, lambda name, offset, n: bytes(n - (offset == 16)))
    with raises_code(Code.FAILED_PRECONDITION):
        cache.read("a", 0, 48)
    assert cache.cache_size == 0


def test_empty_block_past_the_end_does_not_discredit_the_last_block(cache):
    with raises_code(Code.OUT_OF_RANGE):
        cache.read("a", 160, 1)
    assert cache.read("a", 96, 16) == DATA[96:]


def test_long_read_stops_fetching_once_the_end_is_known(files):
    cache = RamFileBlockCache(16, 1 << 20, 0, files)
    assert cache.read("a", 0, 1 << 20) == DATA
    fetched = len(files.calls)
    assert fetched <= 16
    assert cache.read("a", 0, 1 << 20) == DATA
    assert len(files.calls) == fetched


@pytest.mark.parametrize(("offset", "n"), [(-1, 4), (0, -1), (-1, 0), (1.5, 4), (0, None)])
def test_bad_offset_or_count_is_invalid(cache, files, offset, n):
    with raises_code(Code.INVALID_ARGUMENT):
        cache.read("a", offset, n)
    assert files.calls == []


@pytest.mark.parametrize("buffer", [b"read-only", "text", None])
def test_unusable_buffer_is_invalid(cache, buffer):
    count, status = cache.read_into("a", 0, buffer)
    assert (count, status.code) == (-1, Code.INVALID_ARGUMENT)


def test_typed_buffer_is_filled_by_bytes(cache):
    buffer = array.array("H", [0] * 10)
    assert cache.read_into("a", 3, buffer).bytes_read == 20
    assert buffer.tobytes() == DATA[3:23]


@pytest.mark.parametrize(
    ("position", "name"), list(enumerate(["block_size", "max_bytes", "max_staleness", "fetcher"]))
)
def test_bad_setting_is_named(files, position, name):
    arguments = [16, 64, 0, files]
    arguments[position] = -1
    with raises_code(Code.INVALID_ARGUMENT, f"{name}=-1"):
        RamFileBlockCache(*arguments)


@pytest.mark.parametrize("max_bytes", [0, 64])
@pytest.mark.parametrize("reply", [bytes(17), None, "text", 4])
def test_too_many_bytes_or_no_bytes_from_the_fetcher_is_internal(max_bytes, reply):
    cache = RamFileBlockCache(16, max_bytes, 0, lambda *_: reply)
    with raises_code(Code.INTERNAL):
        cache.read("a", 0, 16)
    assert cache.cache_size == 0


def test_fetcher_may_reuse_its_buffer():
    buffer = bytearray(b"first")
    cache = RamFileBlockCache(16, 64, 0, lambda *_: memoryview(buffer))
    cache.read("a", 0, 5)
    buffer[:] = b"later"
    assert cache.read("a", 0, 5) == b"first"


@pytest.mark.parametrize(
    ("block_size", "max_bytes", "n"), [(0, 64, 9), (16, 0, 9), (16, 32, 33), (64, 32, 9)]
)
def test_uncacheable_read_is_one_call_with_the_callers_range(files, block_size, max_bytes, n):
    cache = RamFileBlockCache(block_size, max_bytes, 0, files)
    assert [cache.read("a", 3, n) for _ in range(2)] == [DATA[3 : 3 + n]] * 2
    assert (files.calls, cache.cache_size) == ([("a", 3, n)] * 2, 0)
    assert cache.is_cache_enabled == (block_size > 0 and max_bytes > 0)


def test_read_of_more_blocks_than_fit_goes_in_waves(files):
    cache = RamFileBlockCache(16, 32, 0, files)
    assert cache.read("a", 8, 32) == DATA[8:40]
    assert (sorted(files.offsets), cache.cache_size) == ([0, 16, 32], 32)


def test_least_recently_used_block_is_evicted(files):
    cache = RamFileBlockCache(16, 32, 0, files)
    for offset in (0, 16, 0, 32, 0, 16):
        cache.read("a", offset, 1)
    assert files.offsets == [0, 16, 32, 16]
    assert (cache.stats().hits, cache.stats().evictions) == (2, 2)


def test_short_block_is_charged_its_real_size(cache):
    cache.read("a", 80, 99)
    assert cache.cache_size == 20


def test_changed_signature_drops_only_that_file(cache, files):
    assert cache.validate_and_update_file_signature("a", 1)
    cache.read("a", 0, 16), cache.read("b", 0, 16)
    assert cache.validate_and_update_file_signature("a", 1)
    assert cache.cache_size == 32
    assert not cache.validate_and_update_file_signature("a", 2)
    assert cache.validate_and_update_file_signature("a", 2)
    cache.read("a", 0, 16), cache.read("b", 0, 16)
    assert [name for name, _, _ in files.calls] == ["a", "b", "a"]


def test_signatures_are_bounded_but_kept_for_files_with_blocks(cache):
    cache.validate_and_update_file_signature("a", 1)
    cache.read("a", 0, 16)
    for number in range(20_000):
        cache.validate_and_update_file_signature(str(number), 1)
    assert len(cache._signatures) < 10_000
    assert not cache.validate_and_update_file_signature("a", 2)
    assert cache.cache_size == 0


def test_empty_blocks_do_not_pile_up():
    cache = RamFileBlockCache(16, 64, 0, lambda *_: b"")
    for number in range(5000):
        cache.read_into(str(number), 0, bytearray(1))
    assert len(cache._store._table.files) < 5000


def test_remove_file_flush_and_close_drop_blocks(cache):
    cache.read("a", 0, 32), cache.read("b", 0, 16)
    cache.remove_file("a"), cache.remove_file("unknown")
    assert cache.cache_size == 16
    cache.flush()
    assert cache.cache_size == 0
    cache.read("a", 0, 32)
    cache.close(), cache.close()
    assert cache.read("a", 1, 2) == DATA[1:3]
    assert (cache.cache_size, cache.is_cache_enabled) == (0, False)


@pytest.mark.parametrize(("max_staleness", "refetched"), [(10, [16]), (0, [])])
def test_one_stale_block_drops_its_whole_file(files, clock, max_staleness, refetched):
    with RamFileBlockCache(16, 1024, max_staleness, files, timer=clock) as cache:
        cache.read("a", 0, 1), cache.read("a", 0, 1)  # the clock reads 0, which is just a time
        clock.advance(10)
        cache.read("a", 16, 1), cache.read("a", 0, 1)
        assert files.offsets == [0, 16]
        clock.advance(1)
        cache.read("a", 16, 1)
        assert files.offsets[2:] == refetched


def test_stale_files_are_pruned_without_a_read(files, clock):
    with RamFileBlockCache(16, 1024, 10, files, timer=clock) as cache:
        cache.read("a", 0, 32)
        clock.advance(6)
        cache.read("b", 0, 16)
        clock.advance(6)
        until(lambda: cache.cache_size == 16)
    assert not cache._pruner.is_alive()


def test_pruner_ends_with_a_cache_that_was_never_closed(files):
    cache = RamFileBlockCache(16, 1024, 10, files)
    cache.read("a", 0, 1)
    pruner = cache._pruner
    del cache
    gc.collect()
    until(lambda: not pruner.is_alive())
