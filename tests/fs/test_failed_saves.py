"""A save that fails leaves the old object. One that succeeds is stored and reads back."""

import asyncio
import contextlib
import dataclasses
import gc
import gzip
import io
import json
import subprocess
import zipfile

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import PATIENCE, MiB, raises_code
from scripts import command

from gcsblockfs import Code

PATH, OLD = "bucket/o", b"the old object"
URL = f"gcsblock://{PATH}"
TABLE = pa.table({"a": [1]})
drops_a_writer = pytest.mark.filterwarnings("ignore::ResourceWarning")


@pytest.fixture(autouse=True)
def old_object(server):
    server.put(PATH, OLD)


@contextlib.contextmanager
def closed_in_finally(file):
    try:
        yield file
    finally:
        file.close()


@contextlib.contextmanager
def closed_by_a_stack(file):
    with contextlib.ExitStack() as stack:
        stack.callback(file.close)
        yield file


WRAPPERS = {
    "fsspec.open": lambda fs, options: fsspec.open(URL, "wb", **options),
    "compressed": lambda fs, options: fsspec.open(URL, "wb", compression="gzip", **options),
    "ramcache": lambda fs, options: fsspec.open(f"ramcache::{URL}", "wb", gcsblock=options),
    "buffered": lambda fs, _: io.BufferedWriter(fs.open(PATH, "wb")),
    "closing": lambda fs, _: contextlib.closing(fs.open(PATH, "w+b")),
    "generator": lambda fs, _: closed_in_finally(fs.open(PATH, "wb", compression="bz2")),
    "stack": lambda fs, _: closed_by_a_stack(fs.open(PATH, "wb")),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("error", [KeyError(), KeyboardInterrupt(), SystemExit(1)], ids=repr)
def test_an_exception_in_anybodys_with_block_leaves_the_old_object(fs, server, wrapper, error):
    with (
        pytest.raises(type(error)) as caught,
        WRAPPERS[wrapper](fs, server.storage_options) as file,
    ):
        file.write(b"half")
        raise type(error)(*error.args)
    assert server.get(PATH) == OLD
    assert [PATH in note for note in caught.value.__notes__] == [True]
    with WRAPPERS[wrapper](fs, server.storage_options) as file:
        file.write(b"whole")
    assert server.get(PATH) != OLD


def test_an_exception_that_takes_no_note_arrives_as_itself(fs, server):
    @dataclasses.dataclass(frozen=True)
    class FrozenError(Exception):
        pass

    with pytest.raises(FrozenError), fs.open(PATH, "wb"):
        raise FrozenError
    assert server.get(PATH) == OLD


class Unprintable:
    def __str__(self):
        raise TypeError


def text_inside(fs, _):
    with fs.open(PATH, "wb") as file, io.TextIOWrapper(file) as text:
        json.dump({"a": 1, "b": {1}}, text)


def parquet_rows(fs, _):
    with pq.ParquetWriter(PATH, TABLE.schema, filesystem=fs) as writer:
        writer.write_table(TABLE)
        raise TypeError


async def awaited(fs):
    @contextlib.asynccontextmanager
    async def opened():
        file = await fs.open_async(PATH, "wb")
        try:
            yield file
        finally:
            await file.close()

    async with opened() as file:
        await file.write(b"half")
        raise TypeError


SAVES = {
    "to_csv": lambda _, o: pd.DataFrame({"a": [Unprintable()]}).to_csv(URL, storage_options=o),
    "to_feather": lambda _, o: pd.DataFrame({"a": [1, "x"]}).to_feather(URL, storage_options=o),
    "to_parquet": lambda _, o: pd.DataFrame({"a": [{}]}).to_parquet(URL, storage_options=o),
    "ParquetWriter": parquet_rows,
    "TextIOWrapper": text_inside,
    "async with": lambda fs, _: asyncio.run(awaited(fs)),
}


@drops_a_writer
@pytest.mark.parametrize("save", SAVES)
def test_a_librarys_failed_save_leaves_the_old_object(fs, server, save):
    with pytest.raises((TypeError, pa.ArrowException)):
        SAVES[save](fs, server.storage_options)
    gc.collect()
    assert server.get(PATH) == OLD


def test_a_log_that_is_closed_in_finally_is_stored(fs, server):
    class Failing(contextlib.nullcontext):
        def __exit__(self, *_):
            raise ValueError

    with contextlib.suppress(ValueError):
        log = fs.open(PATH, "w")
        try:
            log.write("so far")
            with Failing():
                raise KeyError
        finally:
            log.close()
    assert server.get(PATH) == b"so far"


def test_a_checkpoint_that_is_saved_because_of_an_exception_is_stored(fs, server):
    def save(*_):
        with fsspec.open(URL, "wb", **server.storage_options) as file:
            file.write(b"rescued")

    with pytest.raises(KeyError), contextlib.ExitStack() as stack:
        stack.callback(save)
        raise KeyError
    assert server.get(PATH) == b"rescued"


@pytest.mark.parametrize("wrapper", ["own", "fsspec.open"])
def test_exit_zero_and_a_closed_generator_store_the_file(fs, server, wrapper):
    def opened():
        return WRAPPERS.get(wrapper, lambda *_: fs.open(PATH, "wb"))(fs, server.storage_options)

    def sink():
        with opened() as file:
            while True:
                file.write((yield))

    with pytest.raises(SystemExit), opened() as file:
        file.write(b"whole")
        raise SystemExit(0)
    assert server.get(PATH) == b"whole"
    next(lines := sink()), lines.send(b"line"), lines.close()
    assert server.get(PATH) == b"line"


AT_WORK = """
started = threading.Event()
def work():
    file = fs.open("bucket/o", "wb")
    file.write(b"half"), started.set(), time.sleep(60)
threading.Thread(target=work, daemon=True).start(), started.wait()
"""
UNCLOSED = {
    "crash": ("json.dump({'a': 1, 'b': {1}}, fs.open('bucket/o', 'w'))", b'{"a": 1, "b": '),
    "wrapped": ("f = io.TextIOWrapper(fs.open('bucket/o', 'wb')); f.write('half'); 1 / 0", b"half"),
    "empty": ("fs.open('bucket/o', 'w')", b""),
    "empty and wrapped": ("io.TextIOWrapper(fs.open('bucket/o', 'wb'))", b""),
    "thread": (
        "threading.Thread(target=lambda: json.dump([1, {1}], fs.open('bucket/o', 'w'))).start()",
        b"[1, ",
    ),
    "daemon": (AT_WORK, b"half"),
}


@pytest.mark.parametrize("case", UNCLOSED)
def test_a_doubtful_unclosed_writer_creates_an_object_but_replaces_none(server, case):
    code, content = UNCLOSED[case]
    program = command(server, f"import io, json\nfs = make_fs()\n{code}")
    done = subprocess.run(program, capture_output=True, timeout=PATIENCE, check=False)
    assert (server.get(PATH), b"was not replaced" in done.stderr) == (OLD, True)
    server.delete(PATH)
    subprocess.run(program, capture_output=True, timeout=PATIENCE, check=False)
    assert server.get(PATH) == content


@drops_a_writer
def test_a_dropped_writer_with_data_is_stored(fs, server):
    json.dump([1], fs.open(PATH, "w"))
    assert server.get(PATH) == b"[1]"
    io.TextIOWrapper(fs.open(PATH, "wb")).write("pending")
    assert server.get(PATH) == b"pending"


@pytest.mark.parametrize("size", [1, MiB, 20 * MiB])
@pytest.mark.parametrize("mode", ["a", "ab"])
def test_a_failed_append_keeps_what_was_flushed(fs, server, mode, size):
    data = b"x" * size
    with pytest.raises(KeyError), fs.open(PATH, mode) as log:
        log.write(data if "b" in mode else data.decode()), log.flush()
        log.write(b"half" if "b" in mode else "half")
        raise KeyError
    assert (server.get(PATH) == OLD + data, server.names("bucket")) == (True, ["o"])


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_failed_compressed_append_stays_readable(fs, server, is_ours):
    server.put(PATH, gzip.compress(b"old "))
    opener = fs.open if is_ours else fsspec.open
    options = {"compression": "gzip", **({} if is_ours else server.storage_options)}
    with pytest.raises(KeyError), opener(URL, "at", **options) as log:
        print("flushed", file=log, flush=True)
        raise KeyError
    assert gzip.decompress(server.get(PATH)) == b"old flushed\n"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-32", "utf-8-sig"])
def test_pandas_writes_one_byte_order_mark(server, encoding):
    options = {"encoding": encoding, "index": False, "storage_options": server.storage_options}
    pd.DataFrame({"a": [1]}).to_csv(URL, **options)
    pd.DataFrame({"a": [2]}).to_csv(URL, mode="a", header=False, **options)
    assert server.get(PATH) == "a\n1\n2\n".encode(encoding)


@pytest.mark.parametrize(("mode", "data"), [("wb", b"data"), ("w", "data")])
def test_a_write_after_a_refused_seek_stores_nothing(fs, server, mode, data):
    with raises_code(Code.ABORTED, r"w\+b"), fs.open(PATH, mode) as file:
        file.write(data)
        with pytest.raises(io.UnsupportedOperation, match=r"w\+b"):
            file.seek(0)
        with contextlib.suppress(OSError):
            file.write(data)
    assert server.get(PATH) == OLD


def test_zipfile_still_streams(fs, server):
    with fs.open(PATH, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("member", b"data")
    assert zipfile.ZipFile(io.BytesIO(server.get(PATH))).read("member") == b"data"


@pytest.mark.parametrize("dtype", ["datetime64[s]", "timedelta64[ns]", ">i4", "i2,f8"])
def test_any_contiguous_buffer_is_taken(fs, server, dtype):
    array = np.ones((2, 3), dtype)
    with fs.open(PATH, "wb", compression="gzip") as file:
        assert file.write(array) == array.nbytes
    fs.pipe("bucket/piped", array)
    assert gzip.decompress(server.get(PATH)) == server.get("bucket/piped") == array.tobytes()
