"""Generations, billing, metadata and URLs, spelt as in gcsfs."""

import gzip
from urllib.parse import parse_qs, urlsplit
from urllib.request import urlopen

import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth.crypt import RSASigner
from google.oauth2.service_account import Credentials
from helpers import PATIENCE, KiB, raises_code, random_bytes

from gcsblockfs import Code


@pytest.fixture
def generations(server):
    server.create_bucket("bucket", versioning=True)
    return [server.put("bucket/x", data) for data in (b"old", b"newer")]


@pytest.mark.parametrize("spelling", ["bucket/x#{}", "bucket/x?generation={}"])
def test_a_path_can_name_a_generation(make_fs, server, generations, tmp_path, spelling):
    fs, old = make_fs(version_aware=True), spelling.format(generations[0])
    assert (fs.cat("bucket/x"), fs.cat(old), fs.size(old)) == (b"newer", b"old", 3)
    fs.get(old, tmp_path / "x")
    assert (tmp_path / "x").read_bytes() == b"old"
    fs.copy(old, "bucket/restored")
    assert server.get("bucket/restored") == b"old"
    with raises_code(Code.INVALID_ARGUMENT, "generation"):
        fs.open(old, "wb")
    fs.rm(old)
    assert (fs.exists(old), fs.cat("bucket/x")) == (False, b"newer")


def test_without_version_aware_only_the_keyword_names_a_generation(fs, generations):
    assert not fs.exists(f"bucket/x#{generations[0]}")
    with fs.open("bucket/x", generation=generations[0]) as file:
        assert file.read() == b"old"


def test_versions_are_listed_under_names_that_open(make_fs, generations):
    fs = make_fs(version_aware=True)
    expected = sorted(f"bucket/x#{generation}" for generation in generations)
    assert fs.ls("bucket", versions=True) == fs.ls("bucket/x", versions=True) == expected
    assert sorted(fs.cat(fs.find("bucket", versions=True)).values()) == [b"newer", b"old"]


def test_an_append_leaves_no_temporary_version(make_fs, generations):
    fs = make_fs(version_aware=True)
    with fs.open("bucket/x", "ab") as file:
        file.write(b"!")
    assert [name.partition("#")[0] for name in fs.find("bucket", versions=True)] == ["bucket/x"] * 3


@pytest.mark.parametrize(
    "options", [{"requester_pays": "payer"}, {"requester_pays": True, "project": "payer"}]
)
def test_every_call_bills_the_requester(make_fs, server, options):
    server.create_bucket("bucket", requester_pays=True)
    fs = make_fs(**options)
    for mode in ("xb", "wb", "ab"):
        with fs.open("bucket/d/x", mode) as file:
            file.write(b"x")
    fs.setxattrs("bucket/d/x", key="value")
    fs.copy("bucket/d/x", "bucket/d/y")
    fs.mv("bucket/d/y", "bucket/d/z")
    assert fs.cat("bucket/d/*") == {"bucket/d/x": b"xx", "bucket/d/z": b"xx"}
    fs.rm("bucket/d", recursive=True)
    assert server.names("bucket") == []
    billed = [r for r in server.requests if r.operation not in ("upload_chunk", "batch")]
    assert {request.query.get("userProject") for request in billed} == {"payer"}


def test_an_unbilled_call_says_why_it_fails(fs, server):
    server.create_bucket("bucket", requester_pays=True)
    with raises_code(Code.INVALID_ARGUMENT, "requester pays"):
        fs.exists("bucket/x")


@pytest.mark.parametrize("how", ["open", "chunked", "pipe", "put"])
def test_metadata_is_written_and_survives_append_and_move(fs, tmp_path, how):
    options = {
        "content_type": "text/x-test",
        "metadata": {"k": "\u00e9"},
        "fixed_key_metadata": {"cache_control": "no-store"},
    }
    if how == "pipe":
        fs.pipe("bucket/x", b"x", **options)
    elif how == "put":
        (tmp_path / "x").write_bytes(b"x")
        fs.put(tmp_path / "x", "bucket/x", **options)
    else:
        with fs.open("bucket/x", "wb", block_size=256 * KiB, **options) as file:
            file.write(bytes(600 * KiB if how == "chunked" else 1))
    with fs.open("bucket/x", "ab") as file:
        file.write(b"more")
    fs.mv("bucket/x", "bucket/y")
    info = fs.info("bucket/y")
    found = [info[key] for key in ("contentType", "metadata", "cacheControl")]
    assert found == ["text/x-test", {"k": "\u00e9"}, "no-store"]


def test_setxattrs_shows_at_once(fs, server):
    server.put("bucket/x", b"x", metadata={"old": "1", "kept": "2"})
    assert fs.getxattr("bucket/x", "old") == "1"
    fs.setxattrs("bucket/x", old=None, new="3")
    assert fs.info("bucket/x")["metadata"] == {"kept": "2", "new": "3"}


def test_url_downloads_the_object(fs, server):
    server.put("bucket/a b/c#?", b"data")
    with urlopen(fs.url("bucket/a b/c#?"), timeout=PATIENCE) as reply:
        assert reply.read() == b"data"


def test_sign_uses_the_service_account_key(make_fs, server):
    signer = RSASigner(rsa.generate_private_key(65537, 2048))
    fs = make_fs(token=Credentials(signer, "robot@example.test", server.token_uri))
    url = fs.sign("bucket/a b", expiration=60, version="v4")
    query = parse_qs(urlsplit(url).query)
    assert url.startswith(f"{server.url}/bucket/a%20b?")
    assert query["X-Goog-Expires"] == ["60"]
    assert query["X-Goog-Credential"][0].startswith("robot@example.test/")


def test_sign_without_a_key_says_so(fs):
    with raises_code(Code.FAILED_PRECONDITION, "service account"):
        fs.sign("bucket/x")


@pytest.mark.parametrize("size", [1, 2048 * KiB], ids=["before the upload", "during it"])
@pytest.mark.parametrize(("mode", "compression"), [("wb", None), ("w", None), ("wb", "gzip")])
def test_metadata_can_be_set_on_a_writer(fs, mode, compression, size):
    options = {"block_size": 256 * KiB, "compression": compression, "metadata": {"old": "0"}}
    with fs.open("bucket/x.csv", mode, **options) as file:
        assert (file.content_type, file.metadata) == ("text/csv", {"old": "0"})
        file.write(random_bytes(size) if "b" in mode else "x" * size)
        file.content_type, file.metadata = "a/b", {"set": "1"}
        file.metadata["added"] = "2"
        file.fixed_key_metadata = {"cache_control": "no-store"}
        assert file.fixed_key_metadata == {"cache_control": "no-store"}
    info = fs.info("bucket/x.csv")
    found = [info[key] for key in ("contentType", "metadata", "cacheControl", "generation")]
    assert found == ["a/b", {"set": "1", "added": "2"}, "no-store", file.generation]
    with pytest.raises(ValueError, match="closed file"):
        file.metadata = {"late": "3"}


def test_late_metadata_that_is_refused_says_what_was_stored(fs, server):
    server.inject("status", operation="patch", status=403)
    file = fs.open("bucket/x", "wb", block_size=256 * KiB)
    file.write(bytes(1024 * KiB))
    file.metadata["k"] = "v"
    with raises_code(Code.PERMISSION_DENIED, "stored, but without the metadata"):
        file.close()


@pytest.mark.parametrize("mode", ["wb", "w", "w+b"])
def test_a_writer_has_the_attributes_of_gcsfs(fs, mode):
    with fs.open("bucket/d/x", mode) as file:
        file.write(b"abc" if "b" in mode else "abc")
        assert (file.bucket, file.key, file.loc, file.generation) == ("bucket", "d/x", 3, None)
        assert file.url() == fs.url("bucket/d/x")
        with pytest.raises(AttributeError):
            file.kms_key_name = "too late"


@pytest.mark.parametrize(
    "options",
    [
        {"content_type": "a/b\r\nX: y"},
        {"metadata": ["k"]},
        {"metadata": {"k": b"v"}},
        {"parallel_upload": "perhaps"},
    ],
    ids=str,
)
def test_a_bad_option_is_refused_before_any_data(fs, options):
    with raises_code(Code.INVALID_ARGUMENT, *options):
        fs.open("bucket/x", "wb", **options)


def test_setxattrs_sets_the_content_encoding(fs, server):
    server.put("bucket/x", gzip.compress(b"text"))
    assert fs.setxattrs("bucket/x", content_encoding="gzip") == {}
    assert fs.cat_file("bucket/x") == b"text"
