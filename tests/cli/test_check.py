import gzip
import json
import signal
import threading
from dataclasses import replace
from urllib.request import urlopen

import pytest
from helpers import MiB, random_bytes

from gcsblockfs._cli.check import command as check
from gcsblockfs._cli.check import site as check_site
from gcsblockfs._cli.main import main

KEY = "projects/secret-project/locations/us/keyRings/r/cryptoKeys/k"
ZONAL = {"zonal_size", "zonal_generation"}


@pytest.fixture(autouse=True)
def objects(server):
    server.put("bucket/team/a [1]", b"0123456789")
    server.put("bucket/team/b{*}", b"")
    server.put("bucket/team/c/keyed", b"data", kmsKeyName=KEY)
    server.put("bucket/team/packed", gzip.compress(b"text"), contentEncoding="gzip")
    server.put("bucket/team/zonal", b"data", storageClass="RAPID")


@pytest.fixture
def run(server, capsys):
    def run(*arguments, url="gs://bucket/team", token="anon"):
        options = [f"endpoint_url={server.url}", f"token={token}", "retry_deadline=0.01"]
        code = main(["check", url, *(f"--option={each}" for each in options), *arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(check_site, "STREAM_BYTES", 8192)


@pytest.fixture
def only(monkeypatch, quick):
    """Narrows the command to one assumption, with something done just before it is tried."""

    def narrow(name, before):
        (chosen,) = (each for each in check.ASSUMPTIONS if each.name == name)

        def trial(site):
            before()
            return chosen.trial(site)

        monkeypatch.setattr(check, "ASSUMPTIONS", [replace(chosen, trial=trial)])

    return narrow


def named(output, outcome):
    return {
        each["name"] for each in json.loads(output)["assumptions"] if each["outcome"] == outcome
    }


def state(server):
    return server.names("bucket"), server.folders("bucket"), server.open_uploads


def fault(kind, operation, **params):
    return lambda server: server.inject(kind, operation=operation, **params)


def header(operation, name, value=None):
    return fault("headers", operation, headers={name: value}, times=None)


def ignoring(operation, *keys):
    def forget(request):
        for key in keys:
            request.query.pop(key, None)
            request.headers.pop(key, None)

    return fault("call", operation, hook=forget, times=None)


def asking(operation, **query):
    return fault("call", operation, hook=lambda request: request.query.update(query), times=None)


def meanwhile(operation, act):
    return lambda server: server.inject(
        "call", operation=operation, hook=lambda request: act(server, f"bucket/{request.name}")
    )


def new_generation_on_append(server):
    server.put("bucket/team/zonal", b"data and more", storageClass="RAPID", timeCreated=CREATED)


def no_guard_on_deletes(server):
    ignoring("delete", "ifGenerationMatch", "x-goog-gcs-idempotency-token")(server)


CREATED = "2020-01-01T00:00:00.000Z"
BREAKS = {
    "long_suffix": fault("short_range", "read"),
    "empty_object": fault("status", "read", status=400),
    "past_the_end": header("read", "Content-Range", "bytes */1"),
    "gzip_headers": header("read", "x-goog-stored-content-encoding"),
    "dated_ranges": header("read", "Last-Modified"),
    "missing_name": fault("status", "read", status=400),
    "prefix_rights": fault("status", "stat", status=400),
    "public_cache": header("read", "Age", "7"),
    "confirming_read": ignoring("read", "ifGenerationNotMatch"),
    "zonal_size": header("read", "Content-Range", "bytes 0-0/1"),
    "zonal_generation": new_generation_on_append,
    "deleted_generation": fault("status", "delete", status=204),
    "empty_folder": ignoring("list", "includeFoldersAsPrefixes"),
    "kms_compose": ignoring("compose", "kmsKeyName"),
    "multipart_upload": lambda server: setattr(server, "min_part_size", 6 * MiB),
    "ranges": fault("wrong_range", "read"),
    "pinned_reads": fault("ignore_generation", "read"),
    "whole_checksum": fault("corrupt", "read"),
    "xml_checksum": header("read", "x-goog-hash"),
    "kms_checksum": asking("stat", fields="name,timeCreated"),
    "listing_pages": ignoring("list", "pageToken"),
    "listing_prefixes": ignoring("list", "delimiter"),
    "listing_offsets": ignoring("list", "endOffset"),
    "listing_glob": ignoring("list", "matchGlob"),
    "consistency": fault("empty_page", "list"),
    "odd_names": meanwhile("read", lambda server, path: server.delete(path)),
    "preconditions": ignoring("upload", "ifGenerationMatch"),
    "upload_checksum": ignoring("upload", "x-goog-hash"),
    "resumable_upload": meanwhile("upload_chunk", lambda server, path: server.put(path, b"part")),
    "late_precondition": ignoring("start_upload", "ifGenerationMatch"),
    "cancelled_upload": fault("status", "cancel_upload", status=499),
    "compose": ignoring("compose", "ifGenerationMatch"),
    "rewrite": ignoring("rewrite", "ifSourceGenerationMatch"),
    "move": meanwhile("stat", lambda server, path: server.put(path, b"data")),
    "repeated_delete": no_guard_on_deletes,
    "batch": fault("status", "delete", status=204),
    "folder_rename": fault("failed_operation", "rename_folder"),
}


@pytest.mark.parametrize("is_broken", [False, True], ids=["sound", "broken"])
@pytest.mark.parametrize("name", [each.name for each in check.ASSUMPTIONS])
def test_each_check_fails_only_where_its_assumption_is_broken(server, run, only, name, is_broken):
    server.create_bucket("bucket", hierarchical=True)
    server.put("bucket/team/zonal", b"data", storageClass="RAPID", timeCreated=CREATED)
    server.grant("member", prefix="bucket/team/")

    def before():
        server.grow("bucket/team/zonal", b"more")
        if is_broken:
            BREAKS[name](server)

    only(name, before)
    at_first = state(server)
    code, out, _ = run("--write", "--json", token="member")
    assert (code, named(out, "failed" if is_broken else "ok")) == (int(is_broken), {name})
    assert state(server) == at_first


def test_by_default_it_only_reads_and_little(server, run):
    server.put("bucket/team/large", random_bytes(20 * MiB))
    server.put("bucket/team/a cold one", b"0123456789", storageClass="ARCHIVE")
    code, out, err = run()
    assert (code, err) == (0, "gcsblockfs: only reading, at most 12 MiB\n")
    assert {request.method for request in server.requests} == {"GET"}
    assert "team/a cold one" not in {request.name for request in server.requests}
    assert 8 * MiB <= server.bytes_sent < 9 * MiB
    entries = dict(line.split(maxsplit=1) for line in out.split("\n\n")[0].splitlines())
    assert (entries["you"], entries["bucket"]) == ("anonymous", "flat, US, multi-region, STANDARD")
    assert "objects.get" in entries["may"]
    assert entries["download"].endswith("MB/s on one stream")
    assert out.index("Not confirmed") < out.index("A suffix longer") < out.index("Documented")
    assert f"18 ok, 0 failed, 19 skipped, in {server.request_count} requests" in out


def test_a_server_that_ignores_ranges_fails_within_the_budget(server, run):
    server.put("bucket/large", random_bytes(20 * MiB))
    server.inject("ignore_range", times=None)
    code, out, err = run("--json", url="gs://bucket/large")
    assert (code, "ranges" in named(out, "failed"), "ranges" in err) == (1, True, True)
    assert json.loads(out)["bytes_moved"] <= 12 * MiB


def test_the_stated_bytes_are_a_limit(server, run, monkeypatch):
    monkeypatch.setattr(check, "_WRITING_BUDGET", 20 * MiB)
    _, out, _ = run("--write", "--json")
    assert "multipart_upload" in named(out, "skipped")
    assert server.bytes_sent + server.bytes_received <= 20 * MiB


@pytest.mark.parametrize("kind", ["versioning", "hierarchical"])
def test_writing_stays_under_a_fresh_prefix_and_leaves_nothing(server, run, fs, kind):
    server.create_bucket("bucket", **{kind: True})
    at_first = state(server)
    code, out, err = run("--write", "--json", url="gs://bucket/new/place/")
    prefix = err.partition("writing under gs://bucket/")[2].partition(",")[0]
    assert (code, state(server)) == (0, at_first)
    assert prefix.startswith("new/place/gcsblockfs-check-")
    changed = {each.name for each in server.requests if each.method != "GET" and each.name}
    assert {name for name in changed if not name.startswith(prefix)} <= {"new/", "new/place/"}
    assert server.bytes_sent + server.bytes_received < json.loads(out)["bytes_moved"] < 32 * MiB
    folders = set() if kind == "hierarchical" else {"empty_folder", "folder_rename"}
    assert named(out, "skipped") == ZONAL | folders | {
        "prefix_rights",
        "kms_compose",
        "kms_checksum",
    }
    with urlopen(f"{server.url}/storage/v1/b/bucket/o?versions=true&prefix=new/") as reply:
        assert "items" not in json.load(reply)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("operation", ["upload", "start_upload", "upload_part", "cancel_upload"])
def test_an_interrupt_leaves_nothing(server, run, quick, operation, number):
    at_first, handler = state(server), signal.getsignal(number)
    main_thread = threading.main_thread().ident
    server.inject(
        "call", operation=operation, hook=lambda _: signal.pthread_kill(main_thread, number)
    )
    code, out, err = run("--write")
    assert (code, out, state(server)) == (130, "", at_first)
    assert "removed gs://bucket/team/gcsblockfs-check-" in err
    assert signal.getsignal(number) is handler


def test_cleaning_up_trusts_no_listing_with_the_users_objects(server, run, only):
    at_first = state(server)
    only("ranges", lambda: ignoring("list", "prefix")(server))
    run("--write")
    assert state(server) == at_first


def test_what_cannot_be_removed_is_named(server, run, only):
    only("ranges", lambda: server.inject("status", operation="delete", status=403))
    code, _, err = run("--write")
    (left,) = (name for name in server.names("bucket") if "check" in name)
    assert (code, f"{left.rpartition('/')[0]}/ may be left" in err) == (1, True)


@pytest.mark.parametrize("rights", [["get", "list", "create"], ["get", "list", "delete"]])
def test_nothing_is_written_without_the_rights_to_write_and_remove(server, run, quick, rights):
    server.grant(None, rights)
    at_first = state(server)
    code, out, err = run("--write", "--json")
    assert (code, state(server), "not permitted" in err) == (0, at_first, True)
    assert "consistency" in named(out, "skipped")
    assert json.loads(out)["permissions"]["objects.create"] == ("create" in rights)


def test_features_that_we_do_without_are_no_failure(server, run, quick):
    server.without = ["xml", "batch", "move", "folders", "test_permissions", "idempotency_tokens"]
    code, out, _ = run("--write", "--json")
    assert (code, json.loads(out)["permissions"]) == (0, None)
    assert {"xml_checksum", "multipart_upload", "batch", "move"} <= named(out, "skipped")


def test_one_readable_object_is_enough(server, run):
    server.grant(None, ["get"])
    code, out, _ = run("--json", url="gs://bucket/team/a [1]")
    assert (code, json.loads(out)["bucket"]) == (0, None)
    assert {"ranges", "missing_name"} <= named(out, "ok")


def test_another_writer_causes_no_failure(server, run, only):
    only("ranges", lambda: server.put("bucket/team/a [1]", b"other", age=-5))
    code, out, _ = run("--json")
    assert (code, named(out, "skipped")) == (0, {"ranges"})


def test_the_json_names_nothing_private(server, run, quick):
    server.grant("secret-token")
    server.create_bucket("bucket", requester_pays=True)
    server.inject("status", operation="upload_chunk", times=None)
    code, out, _ = run(
        "--write", "--json", "-o", "requester_pays=secret-payer", token="secret-token"
    )
    assert (code, json.loads(out)["caller"]) == (1, "access token")
    assert named(out, "failed") == {"resumable_upload", "late_precondition", "cancelled_upload"}
    for private in ("secret", "team", "127.0.0.1", "upload_id", "gcsblockfs-check"):
        assert private not in out


@pytest.mark.parametrize(
    ("url", "prepare", "message"),
    [
        ("gs://other", lambda server: None, "no such bucket"),
        ("gs://", lambda server: None, "no bucket name"),
        ("gs://bucket", lambda server: server.grant("someone"), "to log in"),
        (
            "gs://bucket",
            lambda server: server.create_bucket("bucket", requester_pays=True),
            "requester_pays=",
        ),
        ("gs://bucket", fault("status", "list", times=None), "503"),
        ("gs://bucket", fault("corrupt", "list"), "not JSON"),
    ],
)
def test_where_nothing_can_be_checked_it_says_why(server, run, url, prepare, message):
    prepare(server)
    code, out, err = run(url=url)
    assert (code, out) == (1, "")
    assert message in err
