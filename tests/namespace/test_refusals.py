"""A refusal or an outage is never taken for absence."""

import pytest
from helpers import operations, raises_code

from gcsblockfs import Code

FAILURES = [(403, Code.PERMISSION_DENIED), (401, Code.UNAUTHENTICATED), (503, Code.UNAVAILABLE)]


@pytest.mark.parametrize(("status", "code"), FAILURES)
@pytest.mark.parametrize("path", ["bucket/d/x", "bucket/d", "bucket"])
def test_questions_raise_what_the_server_says(make_fs, server, path, status, code):
    fs = make_fs(retry_deadline=0.2)
    server.put("bucket/d/x", b"x")
    server.inject("status", status=status, times=None)
    calls = [fs.exists, fs.isdir, fs.info, fs.ls, fs.find, fs.glob, lambda p: list(fs.walk(p))]
    for call in calls + [fs.isfile] * (path != "bucket"):
        with raises_code(code):
            call(path)
    server.clear_faults()
    assert fs.exists(path)


@pytest.mark.parametrize("call", ["exists", "isdir"])
def test_an_outage_of_the_directory_probe_raises(make_fs, server, call):
    server.inject("status", operation="list", times=None)
    with raises_code(Code.UNAVAILABLE):
        getattr(make_fs(retry_deadline=0.2), call)("bucket/d")


def test_walk_hands_a_refusal_to_on_error(fs, server):
    server.inject("status", status=403)
    errors = []
    assert list(fs.walk("bucket", on_error=errors.append)) == []
    assert [error.code for error in errors] == [Code.PERMISSION_DENIED]


@pytest.fixture
def limited(make_fs, server):
    """May get and create objects, and nothing else."""
    server.put("bucket/d/x", b"x")
    server.grant("limited", ["get", "create"])
    return make_fs(token="limited")


def test_reading_never_lists(limited, server):
    with limited.open("bucket/d/x") as file:
        assert file.read() == limited.cat_file("bucket/d/x") == b"x"
    assert (limited.isfile("bucket/d/x"), limited.isfile("bucket/none")) == (True, False)
    assert "list" not in operations(server)


def test_a_refused_probe_after_a_404_means_not_found(limited):
    assert not limited.exists("bucket/none")
    with raises_code(Code.NOT_FOUND):
        limited.info("bucket/none")
    with raises_code(Code.PERMISSION_DENIED):
        limited.ls("bucket/d")


@pytest.mark.parametrize(
    ("target", "name"), [("bucket/new", "new"), ("bucket/d/", "d/f"), ("bucket", "f")]
)
def test_put_needs_no_listing(limited, server, tmp_path, target, name):
    (tmp_path / "f").write_bytes(b"local")
    limited.put(tmp_path / "f", target)
    assert server.get(f"bucket/{name}") == b"local"


def test_exclusive_creation_needs_no_listing(limited, server):
    with limited.open("bucket/new", "xb") as file:
        file.write(b"new")
    assert server.get("bucket/new") == b"new"
    with raises_code(Code.ALREADY_EXISTS):
        limited.open("bucket/new", "xb")


def test_a_bucket_exists_for_one_who_may_only_list_it(make_fs, server):
    server.grant("lister", ["list"])
    fs = make_fs(token="lister")
    assert (fs.isdir("bucket"), fs.isdir("absent")) == (True, False)


def test_a_listing_is_not_shared_with_one_who_may_not_list(limited, make_fs, server):
    server.grant("owner")
    assert make_fs(token="owner").ls("bucket/d") == ["bucket/d/x"]
    with raises_code(Code.PERMISSION_DENIED):
        limited.ls("bucket/d")


def test_put_needs_only_the_right_to_create(make_fs, server, tmp_path):
    (tmp_path / "f").write_bytes(b"local")
    server.grant("dropbox", ["create"])
    make_fs(token="dropbox").put(tmp_path / "f", "bucket/new")
    assert server.get("bucket/new") == b"local"


def test_rights_on_one_prefix_are_enough_there(make_fs, server):
    server.put("bucket/team/d/x", b"x")
    server.grant("team", ["get", "list", "create", "delete"], prefix="bucket/team/")
    fs = make_fs(token="team", metadata_ttl=0)
    assert (fs.isdir("bucket/team"), fs.isfile("bucket/team")) == (True, False)
    with raises_code(Code.PERMISSION_DENIED):
        fs.exists("bucket/other")
    fs.mv("bucket/team/d", "bucket/team/e", recursive=True)
    assert [files for *_, files in fs.walk("bucket/team")] == [[], ["x"]]
    fs.rm("bucket/team", recursive=True)
    assert server.names("bucket") == []
