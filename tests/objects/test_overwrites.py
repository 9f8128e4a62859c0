"""An object that changes under a reader gives one version or an error, never a mix."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import PATIENCE, KiB, MiB, operations, raises_code, random_bytes

from gcsblockfs import Code, StatusFileSystem

PATH = "bucket/key"
OLD = random_bytes(2 * MiB)
NEW = {
    "same size": random_bytes(2 * MiB, 1),
    "shorter": random_bytes(300 * KiB, 2),
    "longer": random_bytes(3 * MiB, 3),
}
changes = pytest.mark.parametrize("change", [*NEW, "deleted"])
overwrites = pytest.mark.parametrize("change", NEW)


@pytest.fixture
def fs(server, make_fs):
    server.put(PATH, OLD)
    return make_fs(read_ahead=False)


def apply(server, change):
    return server.delete(PATH) if change == "deleted" else server.put(PATH, NEW[change])


@changes
def test_an_open_handle_gives_old_bytes_or_fails(server, fs, change):
    with fs.open(PATH) as file:
        apply(server, change)
        assert file.read(100) == OLD[:100]
        with raises_code(Code.FAILED_PRECONDITION) as caught:
            file.read()
        assert not isinstance(caught.value, FileNotFoundError)
    if change != "deleted":
        assert fs.open(PATH).read() == NEW[change]


@changes
def test_a_handle_keeps_its_version_in_a_versioned_bucket(server, fs, change):
    server.create_bucket("bucket", versioning=True)
    with fs.open(PATH) as file:
        apply(server, change)
        assert file.read() == OLD


@changes
def test_a_change_between_two_retries_fails_a_handle(server, fs, change):
    with fs.open(PATH) as file:
        server.inject("cut", operation="read", after=300 * KiB)
        server.inject("call", operation="read", hook=lambda request: apply(server, change))
        with raises_code(Code.FAILED_PRECONDITION):
            file.read(MiB)


@changes
def test_a_change_between_two_retries_restarts_cat_file(server, fs, change):
    server.inject("cut", operation="read", after=300 * KiB)
    server.inject("call", operation="read", hook=lambda request: apply(server, change))
    if change == "deleted":
        with pytest.raises(FileNotFoundError):
            fs.cat_file(PATH)
    else:
        assert fs.cat_file(PATH) == NEW[change]


@overwrites
@pytest.mark.parametrize("call", ["open", "cat_file", "cat_ranges", "get_file"])
def test_a_call_that_meets_stale_metadata_recovers(server, fs, tmp_path, change, call):
    fs.info(PATH)
    apply(server, change)
    if call == "open":
        found = fs.open(PATH).read()
    elif call == "cat_file":
        found = fs.cat_file(PATH)
    elif call == "cat_ranges":
        found = b"".join(fs.cat_ranges([PATH] * 2, [0, 100], [100, None], on_error="raise"))
    else:
        fs.get_file(PATH, str(tmp_path / "copy"))
        found = (tmp_path / "copy").read_bytes()
    assert found == NEW[change]


def test_every_open_that_met_stale_metadata_recovers(server, fs):
    fs.info(PATH)
    apply(server, "longer")
    files = [fs.open(PATH) for _ in range(3)]
    fs.pipe_file(f"{PATH}.index", b"a neighbour")
    assert [file.read(100) for file in files] == [NEW["longer"][:100]] * 3


def test_a_handle_does_not_move_to_our_own_later_write(fs):
    fs.info(PATH)
    with fs.open(PATH) as file:
        fs.pipe_file(PATH, NEW["same size"])
        with raises_code(Code.FAILED_PRECONDITION):
            file.read(100)
    assert fs.cat_file(PATH) == NEW["same size"]


def test_threads_that_share_a_file_agree_on_its_version(server, fs):
    """One thread gets the stale version's cached bytes while another moves to the live one."""
    fs.cat_file(PATH, 0, 100)
    apply(server, "same size")
    binding = fs.open(PATH)._binding
    has_read, has_moved = threading.Event(), threading.Event()

    def read_slowly(content):
        data = content.read(0, 100)
        has_read.set()
        assert has_moved.wait(PATIENCE)
        return data

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(binding.use, read_slowly)
        assert has_read.wait(PATIENCE)
        later = binding.use(lambda content: content.read(MiB, MiB + 100))
        has_moved.set()
        new = NEW["same size"]
        assert (slow.result(PATIENCE), later) == (new[:100], new[MiB:][:100])


def test_a_random_access_file_keeps_its_version(server, fs):
    file = StatusFileSystem(fs).new_random_access_file(PATH)
    assert file.read(0, 100) == OLD[:100]
    apply(server, "same size")
    with raises_code(Code.FAILED_PRECONDITION):
        file.read(MiB, 100)


@pytest.mark.options(metadata_ttl=5)
def test_use_does_not_extend_the_ttl(server, fs, clock):
    fs.cat_file(PATH)
    apply(server, "same size")
    for _ in range(4):
        clock.advance(1)
        assert fs.cat_file(PATH) == OLD
    clock.advance(1)
    assert fs.cat_file(PATH) == NEW["same size"]


@pytest.mark.options(metadata_ttl=5)
def test_an_expired_version_is_renewed_without_data(server, fs, clock):
    fs.cat_file(PATH)
    clock.advance(6)
    server.reset_counters()
    assert fs.open(PATH).read() == OLD
    assert operations(server) == ["stat"]


@pytest.mark.parametrize("size", [0, 1000, 256 * KiB, MiB + 1])
def test_an_object_that_grows_has_no_stale_tail(server, fs, size):
    server.put(PATH, OLD[:size], storageClass="RAPID")
    assert fs.cat_file(PATH) == OLD[:size]
    server.grow(PATH, OLD[size : size + 10])
    assert fs.cat_file(PATH, -20) == OLD[: size + 10][-20:]
    server.grow(PATH, OLD[size + 10 :])
    assert fs.open(PATH).read() == OLD
    assert fs.size(PATH) == len(OLD)


def test_a_handle_reads_on_while_its_object_grows(server, fs):
    server.put(PATH, OLD, storageClass="RAPID")
    with fs.open(PATH) as file:
        server.grow(PATH, b"more")
        assert file.read() == OLD


def test_an_empty_object_has_its_generation(server, fs):
    generation = server.put(PATH, b"")
    assert fs.open(PATH).generation == str(generation)
