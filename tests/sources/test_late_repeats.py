"""Changes that are repeated after GCS has forgotten their token, and its other refusals."""

import pytest
from helpers import operations, raises_code

from gcsblockfs import Code

CHANGES = {
    "rm_file": ("delete", lambda fs: fs.rm_file("bucket/a")),
    "rm": ("batch", lambda fs: fs.rm(["bucket/a", "bucket/other"])),
    "mv": ("move", lambda fs: fs.mv_file("bucket/a", "bucket/b")),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("has_rival", [False, True])
@pytest.mark.parametrize("fault", ["lose_reply", "reset"])
def test_a_late_repeat_ends_the_change_and_spares_a_rival(
    make_fs, server, clock, change, has_rival, fault
):
    def outage(seconds):
        clock.advance(70), server.advance(70)
        if has_rival:
            server.put("bucket/a", b"rival", age=0)

    operation, call = CHANGES[change]
    server.put("bucket/a", b"ours"), server.put("bucket/other", b"")
    server.inject(fault, operation=operation)
    clock.sleep = outage
    call(make_fs())
    found = {
        name: server.get(f"bucket/{name}") for name in server.names("bucket") if name != "other"
    }
    if change == "mv" and has_rival and fault == "reset":  # as if it had begun after the rival
        assert found == {"b": b"rival"}
    else:
        assert found.pop("a", None) == (b"rival" if has_rival else None)
        assert found == ({"b": b"ours"} if change == "mv" else {})


def test_a_conflict_means_that_the_object_exists_only_to_an_exclusive_write(fs, server):
    for operation in ("upload", "start_upload"):
        server.inject("status", operation=operation, status=409)
    with raises_code(Code.ABORTED):
        fs.pipe_file("bucket/a", b"")
    with pytest.raises(FileExistsError):
        fs.pipe_file("bucket/a", b"", "create")


def test_a_conflict_of_two_metadata_changes_is_retried(fs, server):
    server.put("bucket/a", b"")
    server.inject("status", operation="patch", status=409)
    assert fs.setxattrs("bucket/a", k="v") == {"k": "v"}


@pytest.mark.parametrize("status", [400, 409, 412])
def test_one_refused_move_does_not_end_atomic_moves(fs, server, status):
    server.put("bucket/a", b"data")
    server.inject("status", operation="move", status=status)
    fs.mv_file("bucket/a", "bucket/b"), server.reset_counters()
    fs.mv_file("bucket/b", "bucket/c")
    assert (operations(server), server.names("bucket")) == (["move"], ["c"])


def test_a_folder_is_renamed_without_the_right_to_see_operations(fs, server):
    server.create_bucket("bucket", hierarchical=True)
    server.put("bucket/a/x", b"data")
    server.inject("status", operation="get_operation", status=403, times=None)
    fs.mv("bucket/a", "bucket/b", recursive=True)
    assert (server.names("bucket"), server.faults_injected > 0) == (["b/x"], True)


def test_listing_buckets_with_no_project_says_so(make_fs, server, monkeypatch):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)
    with raises_code(Code.INVALID_ARGUMENT, "project="):
        make_fs(token="secret").ls("")
    server.inject("status", operation="list_buckets", status=400)
    with raises_code(Code.INVALID_ARGUMENT, "project="):
        make_fs().ls("")
    assert make_fs(token="secret", project="p").ls("") == ["bucket/"]
