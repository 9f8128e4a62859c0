"""`parallel_upload=True`: parts side by side, and still the whole object or nothing."""

import signal
import threading

import pytest
from fsspec.callbacks import Callback
from helpers import PATIENCE, MiB, operations, raises_code, random_bytes

from gcsblockfs import Code

PATH = "bucket/a b/c#?"
DATA = random_bytes(17 * MiB + 5)
KEY = "projects/p/locations/l/keyRings/r/cryptoKeys/k"


@pytest.fixture
def fs(make_fs, server):
    server.without = ["md5"]
    return make_fs(parallel_upload=True, retry_deadline=5)


def write(fs, data=DATA, mode="wb", **options):
    with fs.open(PATH, mode, **options) as file:
        for start in range(0, len(data), MiB + 1):
            file.write(data[start : start + MiB + 1])
    return file


def is_stored(server, data=DATA):
    return (server.get(PATH) == data, server.open_uploads, server.open_parts) == (True, 0, [])


@pytest.mark.parametrize("how", ["open", "seekable", "pipe", "put", "transaction"])
def test_parts_travel_at_once_and_keep_the_metadata(make_fs, server, tmp_path, how):
    fs, barrier = make_fs(), threading.Barrier(2, timeout=PATIENCE)
    server.inject("call", operation="upload_part", times=2, hook=lambda _: barrier.wait())
    options = {"content_type": "a/b", "metadata": {"k": "v"}, "kms_key_name": KEY}
    options.update(fixed_key_metadata={"cache_control": "no-store"}, parallel_upload=True)
    assert not fs.exists(PATH)
    if how == "pipe":
        fs.pipe(PATH, DATA, **options)
    elif how == "put":
        (tmp_path / "x").write_bytes(DATA)
        fs.put_file(tmp_path / "x", PATH, callback=(progress := Callback()), **options)
        assert progress.value == len(DATA)
    elif how == "transaction":
        with fs.transaction:
            write(fs, **options)
            assert server.names("bucket") == []
    else:
        file = write(fs, mode="wb" if how == "open" else "w+b", **options)
        assert file.generation == fs.info(PATH)["generation"]
    assert (is_stored(server), barrier.broken, server.faults_injected) == (True, False, 2)
    info = fs.info(PATH)
    found = [info[key] for key in ("contentType", "metadata", "cacheControl")]
    assert (found, info["kmsKeyName"].startswith(KEY)) == (["a/b", {"k": "v"}, "no-store"], True)


def test_a_small_object_is_still_one_request(fs, server):
    write(fs, DATA[: 8 * MiB])
    assert operations(server) == ["upload"]


@pytest.mark.parametrize(
    "options",
    [
        {"parallel_upload": False},
        {"mode": "xb"},
        {"if_generation_match": 0},
        {"metadata": {"Upper": "v"}},
        {"metadata": {"k": "\u00e9"}},
    ],
    ids=str,
)
def test_one_stream_where_parts_would_change_the_result(fs, server, options):
    write(fs, **options)
    assert is_stored(server) and "start_multipart" not in operations(server)
    assert fs.info(PATH).get("metadata") == options.get("metadata")


@pytest.mark.parametrize("reason", ["endpoint", "rights"])
def test_one_stream_where_parts_are_refused(make_fs, server, reason):
    server.without = ["xml"] if reason == "endpoint" else []
    server.grant("creator", ["create"])
    write(make_fs(parallel_upload=True, token="creator"))
    assert is_stored(server) and "upload_part" not in operations(server)


@pytest.mark.parametrize("fault", ["corrupt", "status", "lose_reply"])
def test_a_part_is_retried_on_its_own(fs, server, fault):
    server.inject(fault, operation="upload_part")
    fs.pipe(PATH, DATA)
    assert is_stored(server) and operations(server).count("upload_part") == 4


def test_a_reply_with_another_checksum_fails_the_part(fs, server):
    headers = {"x-goog-hash": "crc32c=AAAAAA=="}
    server.inject("headers", operation="upload_part", times=None, headers=headers)
    with raises_code(Code.DATA_LOSS, "part"):
        fs.pipe(PATH, DATA)
    assert (server.names("bucket"), server.open_uploads) == ([], 0)


@pytest.mark.parametrize(
    ("fault", "params"), [("lose_reply", {}), ("headers", {"headers": {"x-goog-generation": None}})]
)
def test_an_upload_knows_its_own_object_without_being_told(fs, server, fault, params):
    server.inject(fault, operation="complete_multipart", **params)
    assert write(fs).generation == fs.info(PATH)["generation"]
    assert is_stored(server)


@pytest.mark.parametrize(
    ("operation", "status", "code"),
    [
        ("upload_part", 403, Code.PERMISSION_DENIED),
        ("upload_part", 404, Code.ABORTED),
        ("complete_multipart", 503, Code.UNAVAILABLE),
    ],
)
def test_a_failure_aborts_the_upload(fs, server, operation, status, code):
    server.put(PATH, b"old")
    server.inject("status", operation=operation, status=status, times=None)
    server.inject("status", operation="abort_multipart")
    with raises_code(code, "bucket/a b"):
        write(fs)
    assert is_stored(server, b"old")


def test_an_exception_aborts_the_upload(fs, server):
    class Interrupting(Callback):
        def absolute_update(self, value):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fs.pipe_file(PATH, DATA, callback=Interrupting())
    with pytest.raises(KeyError), fs.open(PATH, "wb") as file:
        for _ in range(4):
            file.write(DATA)
        raise KeyError
    assert operations(server).count("abort_multipart") == 2
    assert (server.names("bucket"), server.open_uploads, server.open_parts) == ([], 0, [])


def test_an_interrupt_aborts_the_uploads_of_all_files(fs, server):
    started, released = threading.Barrier(2, timeout=PATIENCE), threading.Event()

    def interrupt_and_hold(request):
        if request.query["partNumber"] == "1" and started.wait() == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(PATIENCE)

    server.inject("call", operation="upload_part", times=None, hook=interrupt_and_hold)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fs.pipe({"bucket/a": DATA, "bucket/b": DATA})
        assert (server.open_uploads, server.names("bucket")) == (0, [])
    finally:
        signal.signal(signal.SIGINT, previous)
        released.set()
