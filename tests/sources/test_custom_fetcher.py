import pickle
import signal

import pytest
from helpers import MiB, raises_code, random_bytes
from reading_tools import PATH, MemoryFetcher, memory_fs

from gcsblockfs import (
    Code,
    GCSBlockFileSystem,
    GCSFetcher,
    ObjectFetcher,
    ObjectVersion,
    StatusError,
)

DATA = random_bytes(1000)


@pytest.mark.options(metadata_ttl=5)
def test_fetcher_keeps_the_cache_and_gets_only_ranges_within_the_object(server, make_fs):
    fs = make_fs(fetcher=(fetcher := MemoryFetcher(DATA)))
    assert [fs.open(PATH).read(MiB), fs.cat_file(PATH, -5)] == [DATA, DATA[-5:]]
    assert (fs.size(PATH), fetcher.fetches, server.request_count) == (1000, [(0, 1000)], 0)
    assert (fs.stats().requests, fs.stats().bytes_fetched) == (2, 1000)


def test_fetchers_that_print_alike_share_neither_instance_nor_blocks(server):
    class Alike(MemoryFetcher):
        def __repr__(self):
            return "Alike"

        def stat(self, path):
            return ObjectVersion("1", 3)

    systems = [
        GCSBlockFileSystem(fetcher=Alike(data), **server.storage_options)
        for data in (b"one", b"two")
    ]
    assert [fs.cat_file(PATH) for fs in systems] == [b"one", b"two"]
    GCSBlockFileSystem.clear_instance_cache()


@pytest.mark.parametrize(
    ("method", "outcome", "code"),
    [
        ("stat", FileNotFoundError(), Code.NOT_FOUND),
        ("stat", KeyError(), Code.UNKNOWN),
        ("stat", ("1", 1000), Code.INTERNAL),
        ("stat", ObjectVersion("1", -1), Code.INTERNAL),
        ("stat", ObjectVersion("1", None), Code.INTERNAL),
        ("stat", ObjectVersion("1", 1000, crc32c=1), Code.DATA_LOSS),
        ("fetch", FileNotFoundError(), Code.FAILED_PRECONDITION),
        ("fetch", PermissionError(), Code.PERMISSION_DENIED),
        ("fetch", DATA[1:], Code.INTERNAL),
        ("fetch", DATA + b"!", Code.INTERNAL),
        ("fetch", None, Code.INTERNAL),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_failure_or_wrong_answer_gets_a_code_and_is_not_cached(method, outcome, code):
    def misbehave(*arguments):
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    setattr(fetcher := MemoryFetcher(DATA), method, misbehave)
    fs = memory_fs(fetcher)
    with raises_code(code, PATH):
        fs.cat_file(PATH)
    assert fs.stats().bytes_cached == 0


def test_gcs_fetcher_reads_one_generation(server):
    generation = str(server.put(PATH, DATA))
    fetcher = pickle.loads(pickle.dumps(GCSFetcher(**server.storage_options)))
    assert isinstance(fetcher, ObjectFetcher)
    assert (fetcher.stat(PATH).generation, fetcher.stat(PATH).size) == (generation, 1000)
    assert [fetcher.fetch(PATH, generation, 10, end) for end in (10, 20)] == [b"", DATA[10:20]]
    server.put(PATH, b"replaced")
    with raises_code(Code.FAILED_PRECONDITION):
        fetcher.fetch(PATH, generation, 0, 4)
    with pytest.raises(FileNotFoundError):
        fetcher.stat("bucket/absent")


@pytest.mark.options(metadata_ttl=5)
def test_wrapped_gcs_fetcher_is_cached(server, make_fs):
    class Inverting(GCSFetcher):
        def stat(self, path):
            stored = super().stat(path)
            return ObjectVersion(stored.generation, stored.size)

        def fetch(self, *arguments):
            return super().fetch(*arguments).swapcase()

    server.put(PATH, b"Hello")
    plain, wrapped = make_fs(), make_fs(fetcher=Inverting(**server.storage_options, hedge=False))
    assert [fs.cat_file(PATH) for fs in (plain, wrapped) * 2] == [b"Hello", b"hELLO"] * 2
    assert server.request_count == 3


@pytest.mark.parametrize("failing", ["stat", "fetch"])
def test_a_fetcher_may_share_a_decorator_with_a_signal_handler(make_fs, failing):
    def logged(function):
        return lambda *arguments: function(*arguments)

    def fail(*_):
        raise ConnectionError("one blip")

    methods = {
        "stat": lambda *_: ObjectVersion("1", 1000),
        "fetch": logged(fail),
        failing: logged(fail),
    }
    before = signal.signal(signal.SIGTERM, logged(lambda *_: None))
    try:
        fs = make_fs(fetcher=type("Fetcher", (), methods)())
        for call in (fs.cat_file, fs.size if failing == "stat" else fs.cat_file):
            with pytest.raises(StatusError, match="one blip"):
                call("bucket/x")
    finally:
        signal.signal(signal.SIGTERM, before)
