"""The file object, by Python's `io` rules."""

import _thread
import array
import io
import operator
import pickle
import queue
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow.parquet
import pytest
from helpers import PATIENCE, raises_code, random_bytes
from hypothesis import given, settings
from hypothesis import strategies as st
from reading_tools import PATH, MemoryFetcher, memory_fs

from gcsblockfs import Code

SHAPES = [
    {},
    {"max_bytes": 0},
    {"max_bytes": 0, "cache_block_size": 5},
    {"cache_block_size": 1},
    {"cache_block_size": 7},
    {"cache_block_size": 7, "max_bytes": 7},
    {"cache_block_size": 7, "max_bytes": 30},
]
contents = st.integers(0, 90).map(
    lambda size: bytes(byte if byte > 40 else 10 for byte in random_bytes(size, size))
)
sizes = st.integers(-1, 40)
steps = st.one_of(
    st.tuples(st.sampled_from(["read", "read1", "readline", "peek"]), sizes),
    st.tuples(st.sampled_from(["read", "readline", "readlines"]), st.none()),
    st.tuples(st.just("readinto"), st.integers(0, 60)),
    st.tuples(st.just("seek"), st.tuples(st.integers(0, 100), st.integers(0, 2))),
)


@pytest.mark.parametrize("options", SHAPES, ids=str)
@settings(max_examples=30)
@given(data=contents, steps=st.lists(steps, min_size=5, max_size=20))
def test_file_behaves_as_bytes_io_does(options, data, steps):
    model, file = io.BytesIO(data), memory_fs(MemoryFetcher(data), **options).open(PATH)
    for method, argument in steps:
        rest = data[model.tell() :]
        if method == "seek":
            target, whence = argument
            offset = target - (0, model.tell(), len(data))[whence]
            assert file.seek(offset, whence) == model.seek(offset, whence)
        elif method == "readinto":
            ours, theirs = bytearray(argument), bytearray(argument)
            assert (file.readinto(ours), ours) == (model.readinto(theirs), theirs)
        elif method == "peek":
            found = file.peek(argument)
            assert rest.startswith(found) and bool(found) == bool(rest)
        elif method == "read1":
            found, allowed = file.read1(argument), rest if argument < 0 else rest[:argument]
            assert allowed.startswith(found) and bool(found) == bool(allowed)
            model.read(len(found))
        else:
            assert getattr(file, method)(argument) == getattr(model, method)(argument)
        assert file.tell() == model.tell()


@pytest.mark.parametrize("options", SHAPES, ids=str)
def test_lines_and_characters_may_span_blocks(server, make_fs, options):
    text = "één\r\n\n日本語のテキスト\nno newline"
    server.put(PATH, text.encode())
    fs = make_fs(**options)
    assert list(fs.open(PATH)) == text.encode().splitlines(keepends=True)
    with fs.open(PATH, "rt", encoding="utf-8") as file:
        assert file.readline() == "één\n"
        cookie = file.tell()
        assert file.read() == text[5:]
        file.seek(cookie)
        assert list(file) == text[5:].splitlines(keepends=True)


@pytest.fixture
def file():
    return memory_fs(MemoryFetcher(random_bytes(4000)), cache_block_size=64).open(PATH)


def test_file_is_read_only(file):
    assert isinstance(file, io.BufferedIOBase)
    assert (file.readable(), file.seekable(), file.writable()) == (True, True, False)
    with pytest.raises(io.UnsupportedOperation):
        file.write(b"x")
    with pytest.raises(TypeError):
        file.readinto(b"read-only")


@pytest.mark.parametrize("count", [4, 100])
def test_readinto_fills_a_typed_buffer(file, count):
    buffer = array.array("d", [0] * count)
    assert file.readinto(buffer) == 8 * count
    assert buffer.tobytes() == random_bytes(4000)[: 8 * count]


@pytest.mark.parametrize(
    ("arguments", "named"), [((-1,), "-1"), ((-3, 1), "-3"), ((-4002, 2), "-2"), ((0, 7), "7")]
)
def test_bad_seek_is_named_and_moves_nothing(file, arguments, named):
    with raises_code(Code.INVALID_ARGUMENT, f"{PATH}.*{named}"):
        file.seek(*arguments)
    assert file.tell() == 0


@pytest.mark.parametrize(
    "call",
    [
        *[("read", 1), ("read", 0), ("read1", 1), ("readline",), ("readline", 0), ("peek",)],
        *[("seek", 0), ("tell",), ("readinto", bytearray(1)), ("readinto", bytearray(999))],
    ],
    ids=lambda call: call[0],
)
def test_closed_file_refuses_even_cached_reads(file, call):
    file.read(), file.seek(0), file.readline(), file.seek(0)
    file.close(), file.close()
    with pytest.raises(ValueError, match=f"{PATH}.*closed file"):
        getattr(file, call[0])(*call[1:])


def test_pickled_file_keeps_its_position(server, fs):
    server.put(PATH, b"0123456789")
    file = fs.open(PATH)
    file.read(4)
    assert pickle.loads(pickle.dumps(file)).read() == b"456789"


def start_native(calls):
    """Make the calls on a thread with no Python frame. Returns a queue that gets their results."""
    results = queue.SimpleQueue()
    batches = map(list, [map(operator.call, calls)])
    _thread.start_new_thread(list, (map(results.put, batches),))
    return results


def test_native_threads_each_read_from_their_own_seek(file):
    data, offsets = random_bytes(4000), [128, 1024, 2048]
    # Python frames return before the next call, so each `seek` has no Python caller.
    together = partial(threading.Barrier(len(offsets) + 1).wait, PATIENCE)
    read, threads = partial(file.read, 10), []

    def start_the_others():
        threads.extend(start_native([partial(file.seek, at), together, read]) for at in offsets)

    # A Python thread takes part from within one native call, as DuckDB's caller does.
    own = list(map(operator.call, [partial(file.seek, 3072), start_the_others, together, read]))
    assert own[-1] == data[3072:3082]
    assert [each.get(timeout=PATIENCE)[-1] for each in threads] == [
        data[at : at + 10] for at in offsets
    ]


def test_a_seek_is_not_remembered_beyond_its_own_call(server, fs):
    pyarrow.parquet.write_table(pyarrow.table({"a": range(50_000)}), out := io.BytesIO())
    server.put(PATH, data := out.getvalue())
    file = fs.open(PATH)
    file.seek(3)
    pyarrow.parquet.read_table(file)
    at = file.tell()
    assert file.read(8) == data[at : at + 8]
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(file.seek, 10).result()
        second.submit(file.seek, 500).result()
        assert first.submit(file.read, 8).result() == data[500:508]


def test_a_file_has_the_attributes_of_gcsfs(server, fs):
    generation = server.put(PATH, b"a--b--c", contentType="text/plain", metadata={"k": "v"})
    with fs.open(PATH) as file:
        assert [file.readuntil(b"--"), file.loc, file.readuntil(b"?")] == [b"a--", 3, b"b--c"]
        assert (file.bucket, file.key, file.content_type) == ("bucket", "object", "text/plain")
        assert file.metadata == {"k": "v"}
        assert file.url() == fs.url(PATH, generation=generation)


def test_native_threads_racing_freely_get_their_own_bytes(file):
    data, interval = random_bytes(4000), sys.getswitchinterval()
    plans = [range(first, 3900, 4) for first in range(4)]
    sys.setswitchinterval(1e-5)
    try:
        threads = [
            start_native(
                [c for at in plan for c in (partial(file.seek, at), partial(file.read, 9))]
            )
            for plan in plans
        ]
        found = [each.get(timeout=PATIENCE)[1::2] for each in threads]
    finally:
        sys.setswitchinterval(interval)
    assert found == [[data[at : at + 9] for at in plan] for plan in plans]


def test_threads_that_take_turns_share_the_position(file):
    data = random_bytes(4000)
    start_native([partial(file.seek, 100)]).get(timeout=PATIENCE)
    assert file.read(10) == data[100:110]
    assert start_native([partial(file.read, 10)]).get(timeout=PATIENCE) == [data[110:120]]
