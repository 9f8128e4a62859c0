"""`write` returns while earlier data is on its way, within a bound."""

import contextlib
import threading
import tracemalloc

import pytest
from helpers import PATIENCE, KiB, MiB, operations, raises_code, random_bytes

from gcsblockfs import Code

PATH = "bucket/x"
CHUNK = 256 * KiB
PIECE = random_bytes(MiB)


@contextlib.contextmanager
def holding(server, operation):
    """Holds such requests until the block ends. Gives an event for the first one's arrival."""
    arrived, released = threading.Event(), threading.Event()

    def hold(_):
        arrived.set()
        released.wait(PATIENCE)

    server.inject("call", operation=operation, times=None, hook=hold)
    try:
        yield arrived
    finally:
        released.set()


def test_writing_goes_on_while_a_request_is_held(fs, server):
    with fs.open(PATH, "wb") as file, holding(server, "upload_chunk") as arrived:
        for _ in range(30):
            file.write(PIECE)
        assert arrived.wait(PATIENCE)
        assert [r.status for r in server.requests if r.operation == "upload_chunk"] == [0]
    assert server.get(PATH) == PIECE * 30
    assert operations(server).count("upload_chunk") <= 3


@pytest.mark.parametrize(("others", "bound"), [(0, 64 * MiB), (31, 8 * MiB)])
@pytest.mark.parametrize("options", [{}, {"parallel_upload": True}], ids=["stream", "parts"])
def test_a_writer_holds_no_more_than_its_share(fs, server, others, bound, options):
    with contextlib.ExitStack() as stack:
        for index in range(others):
            other = fs.open(f"bucket/{index}", "wb")
            stack.callback(other.discard)
            other.write(PIECE)
        file = fs.open(PATH, "wb", **options)
        stack.callback(file.discard)
        bound = max(bound, 16 * MiB) if options else bound
        written, held = 0, []

        # Long enough for an unbounded writer to run far ahead; a bounded one passes at any pace.
        for operation in ("start_upload", "start_multipart"):
            server.inject("delay", operation=operation, seconds=0.2)
        while written <= bound + 4 * MiB:
            written += file.write(PIECE)
            held.append(written - server.bytes_received)
    assert max(held) <= bound


def test_one_large_write_is_not_copied(fs, server):
    data = bytearray(PIECE * 8)
    with fs.open(PATH, "wb", block_size=CHUNK) as file:
        file.write(b"odd")
        server.inject("status", operation="upload_chunk")
        file.write(data)
        data.clear()  # which fails while anything still refers to its memory
    assert server.get(PATH) == b"odd" + PIECE * 8
    assert operations(server).count("upload_chunk") <= 5


def test_tiny_writes_cost_no_more_than_their_bytes(fs):
    with fs.open(PATH, "wb") as file:
        tracemalloc.start()
        for number in range(20_000):
            file.write(b"%9d\n" % number)
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert held < 400 * KiB


@pytest.mark.parametrize("ending", ["write", "close"])
def test_a_failure_in_the_background_surfaces(fs, server, ending):
    server.put(PATH, b"old")
    server.inject("status", operation="upload_chunk", status=403)
    file = fs.open(PATH, "wb", block_size=CHUNK)
    with holding(server, "start_upload"):
        file.write(PIECE[: 2 * CHUNK])
    with raises_code(Code.PERMISSION_DENIED, PATH):
        file.close() if ending == "close" else file.write(PIECE)
    with raises_code(Code.PERMISSION_DENIED) if ending == "write" else contextlib.nullcontext():
        file.close()
    assert (server.get(PATH), server.open_uploads, file.generation) == (b"old", 0, None)


@pytest.mark.parametrize("operation", ["start_upload", "upload_chunk"])
def test_discarding_cancels_what_is_on_its_way(fs, server, operation):
    with fs.transaction:
        file = fs.open(PATH, "wb", block_size=CHUNK)
        arrived = threading.Event()

        def hold_until_closed(_):
            arrived.set()
            while not file.closed:
                threading.Event().wait(0.005)

        server.inject("call", operation=operation, hook=hold_until_closed)
        file.write(PIECE[: 2 * CHUNK])
        assert arrived.wait(PATIENCE)
        file.discard()
    assert (server.names("bucket"), server.open_uploads) == ([], 0)
    assert operations(server).count("cancel_upload") == 1
