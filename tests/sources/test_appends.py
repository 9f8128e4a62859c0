"""An append lands once, after whatever is then the end, in few requests."""

import pytest
from helpers import KiB, in_threads, operations, raises_code, random_bytes
from scripts import run_script

from gcsblockfs import Code

PATH = "bucket/x"
LONG = random_bytes(300 * KiB)
KEY = "projects/p/locations/l/keyRings/r/cryptoKeys/k"
# An object's content, and the request that extends it.
both_ways = pytest.mark.parametrize(
    ("old", "change"), [(b"old", "upload"), (LONG, "compose")], ids=["short", "long"]
)


def append(fs, data, **options):
    with fs.open(PATH, "ab" if isinstance(data, bytes) else "a", **options) as file:
        file.write(data)
    return file


def state(server):
    return server.get(PATH), server.names("bucket")


@pytest.mark.parametrize("data", [b"+2", "+2"])
@pytest.mark.parametrize(
    ("old", "expected"),
    [
        (None, ["stat", "upload"]),
        (b"old", ["stat", "upload"]),
        (LONG, ["upload", "compose", "delete"]),
    ],
    ids=["new", "short", "long"],
)
def test_requests_after_the_first_append(fs, server, old, expected, data):
    if old:
        server.put(PATH, old)
    append(fs, b"+1")
    server.reset_counters()
    file = append(fs, data)
    assert (operations(server), server.bytes_sent) == (expected, 0)
    assert server.bytes_received < 10
    assert state(server) == ((old or b"") + b"+1+2", ["x"])
    assert file.generation == fs.info(PATH)["generation"]
    assert getattr(file, "buffer", file).tell() == len(server.get(PATH))


def test_a_log_grows_from_short_to_long(fs, server):
    pieces = [random_bytes(100 * KiB, seed) for seed in range(5)]
    for piece in pieces:
        server.reset_counters()
        append(fs, piece)
        assert server.request_count <= (4 if piece is pieces[2] else 3)
    assert state(server) == (b"".join(pieces), ["x"])


@both_ways
def test_appending_nothing_changes_nothing(fs, server, old, change):
    generation = server.put(PATH, old)
    assert append(fs, b"").generation == str(generation)
    assert operations(server) == ["stat"]


@both_ways
@pytest.mark.parametrize("now", [None, b"", b"rival", LONG + b"rival"], ids=range(4))
def test_what_happened_between_two_appends_is_seen(fs, server, old, change, now):
    server.put(PATH, old)
    for asks in (False, True):
        append(fs, b"+1")
        server.delete(PATH) if now is None else server.put(PATH, now, storageClass="NEARLINE")
        with fs.open(PATH, "ab") as file:
            assert not asks or file.tell() == len(now or b"")
            file.write(b"+2")
        assert state(server) == ((now or b"") + b"+2", ["x"])
        assert fs.info(PATH)["storageClass"] == ("STANDARD" if now is None else "NEARLINE")


@both_ways
def test_metadata_and_key_are_kept(fs, server, old, change):
    fs.pipe(PATH, old, kms_key_name=KEY, content_type="text/x-log", metadata={"a": "1"})
    append(fs, b"+1")
    with fs.open(PATH, "ab") as file:
        file.write(b"+2")
        fs.setxattrs(PATH, b="2")
    with fs.open(PATH, "ab") as file:
        file.metadata["c"] = "3"
    info = fs.info(PATH)
    assert (info["contentType"], info["metadata"]) == ("text/x-log", {"a": "1", "b": "2", "c": "3"})
    assert (info["kmsKeyName"].startswith(KEY), server.get(PATH)) == (True, old + b"+1+2")
    assert {r.query.get("kmsKeyName") for r in server.requests if r.operation == "upload"} == {KEY}


@both_ways
@pytest.mark.parametrize("rival", [b"rival", LONG + b"rival"], ids=["short", "long"])
def test_an_append_follows_a_rival_that_came_first(fs, server, old, change, rival):
    server.put(PATH, old)
    server.inject("call", operation=change, hook=lambda _: server.put(PATH, rival))
    append(fs, b"+mine")
    assert state(server) == (rival + b"+mine", ["x"])


def test_an_append_follows_a_rival_that_created_the_object(fs, server):
    server.inject("call", operation="upload", hook=lambda _: server.put(PATH, b"rival"))
    append(fs, b"+mine")
    assert state(server) == (b"rival+mine", ["x"])


def lose_races(server, times):
    for operation in ("upload", "compose"):
        options = {"operation": operation, "name": "x", "times": times}
        server.inject("call", hook=lambda _: server.put(PATH, b"r"), **options)


def test_an_append_backs_off_until_it_wins(fs, server, clock):
    lose_races(server, 10)
    append(fs, b"+mine")
    assert (state(server), clock() > 0) == ((b"r+mine", ["x"]), True)


def test_an_append_that_keeps_losing_is_an_error(make_fs, server):
    lose_races(server, None)
    with raises_code(Code.ABORTED, f"{PATH}.*nothing was appended"):
        append(make_fs(retry_deadline=3), b"+mine")
    assert state(server) == (b"r", ["x"])


@both_ways
def test_no_append_of_many_threads_is_refused(fs, server, old, change):
    server.put(PATH, old)
    in_threads(lambda thread: [append(fs, bytes([thread])) for _ in range(5)], range(16))
    assert sorted(server.get(PATH)[len(old) :]) == sorted([*range(16)] * 5)
    assert operations(server).count(change) == 80


@pytest.mark.parametrize("without", [[], ["idempotency_tokens"]])
@pytest.mark.parametrize("fault", ["lose_reply", "reset", "status"])
@pytest.mark.parametrize(
    ("old", "operation"),
    [(b"old", "read"), (b"old", "upload"), (LONG, "upload"), (LONG, "compose"), (LONG, "delete")],
    ids=range(5),
)
def test_an_append_lands_once_despite_a_fault(fs, server, fault, old, operation, without):
    server.without = without
    server.put(PATH, old)
    server.inject(fault, operation=operation)
    append(fs, b"+new")
    assert (state(server), server.faults_injected) == ((old + b"+new", ["x"]), 1)


@both_ways
@pytest.mark.parametrize(
    ("fault", "end"), [("lose_reply", b"+mine+rival"), ("reset", b"+rival+mine")]
)
def test_a_lost_reply_while_a_rival_appends(fs, server, old, change, fault, end):
    server.without = ["idempotency_tokens"]
    server.put(PATH, old)
    server.inject(fault, operation=change)
    rival = f"with make_fs().open({PATH!r}, 'ab') as file: file.write(b'+rival')"
    server.inject("call", operation=change, hook=lambda _: run_script(server, rival))
    append(fs, b"+mine")
    assert state(server) == (old + end, ["x"])


@both_ways
def test_equal_bytes_under_another_programs_append_leave_doubt(fs, server, old, change):
    server.put(PATH, old)
    server.inject("reset", operation=change)
    server.inject("call", operation=change, hook=lambda _: server.put(PATH, old + b"tick" * 2))
    with raises_code(Code.ABORTED, "may have landed"):
        append(fs, b"tick")


@both_ways
def test_only_a_lost_reply_leaves_doubt(fs, server, old, change):
    server.without = ["idempotency_tokens"]

    def append_while_replaced(fault, **params):
        server.put(PATH, old)
        server.inject(fault, operation=change, **params)
        server.inject("call", operation=change, hook=lambda _: server.put(PATH, b"replaced"))
        append(fs, b"+mine")

    append_while_replaced("status", status=429)
    assert state(server) == (b"replaced+mine", ["x"])
    with raises_code(Code.ABORTED, "may have landed"):
        append_while_replaced("lose_reply")
    assert state(server) == (b"replaced", ["x"])


def test_a_rivals_earlier_append_of_the_same_bytes_is_not_taken_for_ours(fs, server):
    server.put(PATH, LONG)
    append(fs, b"tick")
    server.put(PATH, LONG + b"tick" * 2)
    server.advance(5)
    server.inject("reset", operation="compose")
    append(fs, b"tick")
    assert state(server) == (LONG + b"tick" * 3, ["x"])


def test_a_damaged_read_is_not_stored_back(fs, server):
    server.put(PATH, b"old")
    server.inject("corrupt", operation="read", times=None)
    append(fs, b"+new")
    assert (state(server), server.faults_injected) == ((b"old+new", ["x"]), 1)


@both_ways
@pytest.mark.parametrize(
    ("status", "code"), [(403, Code.PERMISSION_DENIED), (412, Code.FAILED_PRECONDITION)]
)
def test_a_refused_append_says_why_and_leaves_nothing(fs, server, old, change, status, code):
    server.put(PATH, old)
    for operation in ("upload", "compose"):
        server.inject("status", operation=operation, name="x", status=status, times=None)
    with raises_code(code, rf"{PATH}.*HTTP {status}: \w"):
        append(fs, b"+new")
    assert state(server) == (old, ["x"])


def test_a_gzip_encoded_object_refuses_appends(fs, server):
    server.put(PATH, b"", contentEncoding="gzip")
    with raises_code(Code.FAILED_PRECONDITION, "gzip"):
        fs.open(PATH, "ab")


@both_ways
@pytest.mark.parametrize("is_ours", [True, False])
def test_a_rivals_equal_line_is_not_taken_for_ours(make_fs, server, old, change, is_ours):
    def rival(_):
        if is_ours:
            run_script(server, f"with make_fs().open({PATH!r}, 'ab') as file: file.write(b'tick')")
        else:
            server.put(PATH, old + b"tick", age=0)

    server.put(PATH, old)
    server.inject("reset", operation=change)
    server.inject("call", operation=change, hook=rival)
    append(fs := make_fs(), b"tick")
    assert (state(server), "metadata" in fs.info(PATH)) == ((old + b"tick" * 2, ["x"]), False)


def test_the_temporary_object_shows_in_no_listing_but_goes_with_its_folder(fs, server):
    def look(_):
        walked = [f"bucket/d/{name}" for _, _, files in fs.walk("bucket") for name in files]
        seen.extend([fs.ls("bucket/d"), fs.ls("bucket/d", max_results=1), fs.find("bucket")])
        seen.extend([fs.glob("bucket/d/*"), list(fs.du("bucket", total=False)), walked])

    seen = []
    server.put("bucket/d/log", LONG)
    server.inject("call", operation="compose", hook=look)
    server.inject("status", operation="delete", status=403)
    with fs.open("bucket/d/log", "ab") as file:
        file.write(b"more")
    assert (seen, len(server.names("bucket"))) == ([["bucket/d/log"]] * 6, 2)
    fs.rm("bucket/d", recursive=True)
    assert server.names("bucket") == []
