"""Each of gcsfs's options works, is ignored, or is refused by name."""

import inspect
import subprocess
import sys
import warnings

import pytest
from gcsfs.core import GCSFileSystem
from helpers import PATIENCE, KiB, operations, raises_code

from gcsblockfs import Code, GCSBlockFileSystem

IGNORED = {"cache_type": "readahead", "consistency": "md5", "cache_options": {"trim": False}}


def test_every_constructor_option_of_gcsfs_is_accepted(make_fs, server):
    options = {
        "project": "p",
        "access": "read_write",
        "block_size": 256 * KiB,
        "consistency": "md5",
        "cache_type": "readahead",
        "cache_timeout": 60,
        "secure_serialize": False,
        "check_connection": True,
        "requests_timeout": 30,
        "requester_pays": False,
        "asynchronous": True,
        "session_kwargs": {"trust_env": True},
        "loop": object(),
        "timeout": 30,
        "default_location": "EU",
        "version_aware": True,
        **server.storage_options,
    }
    assert set(inspect.signature(GCSFileSystem.__init__).parameters) - {*options} == {
        "self",
        "kwargs",
    }
    fs = make_fs(**options)
    with fs.open("bucket/x", "wb") as file:
        file.write(bytes(300 * KiB))
    assert operations(server) == ["start_upload", "upload_chunk", "upload_chunk"]
    assert fs.cat("bucket/x") == bytes(300 * KiB)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"session_kwargs": {"headers": {"a": "b"}}}, "session_kwargs"),
        ({"max_byte": 1}, "did you mean 'max_bytes'"),
        ({"readahead": False}, "did you mean 'read_ahead'"),
        ({"cache_size": 1}, "did you mean 'cache_"),
        ({"endpoint": "x"}, "did you mean 'endpoint_url'"),
        ({"Token": "x"}, "did you mean 'token'"),
        ({"project_id": "x"}, "did you mean 'project'"),
        ({"client_kwargs": {"endpoint_url": "x"}}, "'endpoint_url' in the option 'client_kwargs'"),
        ({"gs": {"token": "x"}}, "'token' in the option 'gs'"),
        ({"anon": True, "token": "x"}, "anon=True contradicts token="),
    ],
)
def test_a_constructor_option_that_cannot_work_is_named(make_fs, options, message):
    with raises_code(Code.INVALID_ARGUMENT, message):
        make_fs(**options)


def test_tuning_options_are_ignored(fs, server, tmp_path):
    with fs.open("bucket/x", "wb", **IGNORED) as file:
        file.write(b"data")
    with fs.open("bucket/x", block_size=1, **IGNORED) as file:
        assert file.read() == b"data"
    fs.get("bucket/x", tmp_path / "x", batch_size=2, concurrency=2)
    fs.put(tmp_path / "x", "bucket/y", batch_size=2, chunksize=1)
    fs.rm("bucket/x", batchsize=20)
    assert server.names("bucket") == ["y"]


@pytest.mark.parametrize(
    ("mode", "operation"), [("wb", "upload"), ("xb", "start_upload"), ("ab", "upload")]
)
def test_acl_and_key_reach_the_server(fs, server, mode, operation):
    fs.open("bucket/x", mode, acl="private", kms_key_name="key").close()
    (query,) = [request.query for request in server.requests if request.operation == operation]
    assert (query["predefinedAcl"], query["kmsKeyName"]) == ("private", "key")


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("timeout", lambda fs: fs.open("bucket/x", "rb", timeout=5)),
        ("timeout", lambda fs: fs.open("bucket/x", "wb", timeout=5)),
        ("metadata", lambda fs: fs.open("bucket/x", "rb", metadata={"a": "b"})),
        ("contenttype", lambda fs: fs.pipe("bucket/x", b"", contenttype="a/b")),
        ("colour", lambda fs: fs.pipe("bucket/x", b"", fixed_key_metadata={"colour": "red"})),
        ("acl", lambda fs: fs.cp_file("bucket/x", "bucket/y", acl="private")),
    ],
)
def test_a_call_option_that_cannot_work_is_named(fs, server, name, call):
    with raises_code(Code.INVALID_ARGUMENT, name):
        call(fs)
    assert server.request_count == 0


REGISTER = """
import sys, fsspec, gcsblockfs
gcsblockfs.register()
for protocol in ("gs", "gcs"):
    fs, path = fsspec.url_to_fs(f"{protocol}://bucket/x", endpoint_url=sys.argv[1], token="anon")
    print(isinstance(fs, gcsblockfs.GCSBlockFileSystem), fs.cat(path).decode())
"""


def test_register_takes_over_gs_urls(server):
    server.put("bucket/x", b"data")
    command = [sys.executable, "-c", REGISTER, server.url]
    assert subprocess.check_output(command, text=True, timeout=3 * PATIENCE) == "True data\n" * 2


@pytest.mark.parametrize(
    "name",
    """credentials google_service_account service_account_key keyfile secret encryption_key
    ServerSideEncryption impersonate_service_account scopes userProject quota_project_id verify
    storage_class predefined_acl CacheControl content_encoding if_metageneration_match
    temporary_hold overwrite dry_run version_id anonymous""".split(),  # noqa: SIM905
)
def test_an_option_whose_loss_would_matter_is_refused(make_fs, fs, server, name):
    for call in (make_fs, lambda **options: fs.pipe_file("bucket/x", b"", **options)):
        with raises_code(Code.INVALID_ARGUMENT, repr(name)):
            call(**{name: False})
    assert server.request_count == 0


@pytest.mark.filterwarnings("error::UserWarning")
def test_what_libraries_pass_for_other_filesystems_is_ignored_silently(make_fs):
    hub = {"token": "x", "endpoint": "y"}
    client = {"trust_env": True, "requote_redirect_url": False, "auto_decompress": False}
    fs = make_fs(client_kwargs=client, hf=hub, s3={"key": "z"}, anon=False)
    with fs.open("bucket/x", "wb", finalize_on_close=True) as file:
        file.write(b"data")
    fs.pipe_file("bucket/y", b"", overwrite=True)
    assert fs.open("bucket/x", finalize_on_close=True).read() == b"data"


def test_other_unknown_options_get_one_warning(make_fs, server):
    server.put("bucket/x", b"x")
    server.put("bucket/y", b"y")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("default", UserWarning)
        fs = make_fs(region="eu", retries=3)
        assert [fs.cat_file(f"bucket/{name}", colour="red") for name in "xy"] == [b"x", b"y"]
    names = [str(each.message).partition(": ")[2] for each in caught]
    assert names == ["'region', 'retries'", "'colour'"]


def test_anon_sends_no_credentials(make_fs, server):
    server.put("bucket/x", b"data")
    fs = make_fs(token=None, anon=True)
    assert (fs.credentials.token, fs.credentials.credentials) == ("anon", None)
    assert fs.cat_file("bucket/x") == b"data"
    assert "authorization" not in server.requests[-1].headers


@pytest.mark.parametrize(
    ("options", "is_fresh"),
    [
        ({"cache_timeout": 0}, True),
        ({"cache_timeout": -1}, True),
        ({"listings_expiry_time": "0"}, True),
        ({"use_listings_cache": False}, True),
        ({"use_listings_cache": "false", "metadata_ttl": None}, True),
        ({"use_listings_cache": True, "cache_timeout": 60}, True),
        ({"cache_timeout": 0, "metadata_ttl": 5.0}, False),
    ],
)
def test_the_listing_cache_can_be_turned_off_as_in_gcsfs(make_fs, server, options, is_fresh):
    server.put("bucket/x", b"")
    fs = make_fs(**options)
    fs.ls("bucket")
    server.put("bucket/y", b"")
    assert ("bucket/y" in fs.ls("bucket", detail=False)) == is_fresh


def test_the_account_is_on_show_and_costs_nothing_until_used(make_fs, server):
    key = {"refresh_token": "shown", "client_id": "c", "client_secret": "s"}
    fs = make_fs(project="p", requester_pays="true", token={**key, "token_uri": server.token_uri})
    assert (fs.project, fs.credentials.project, fs.requester_pays) == ("p", "p", True)
    assert fs.credentials.credentials.refresh_token == "shown"
    assert server.request_count == 0
    fs.credentials.maybe_refresh()
    fs.credentials.apply(headers := {})
    assert (headers, operations(server)) == ({"authorization": "Bearer local-token-1"}, ["token"])


def test_a_subclass_may_have_attributes_of_those_names(server):
    class Mine(GCSBlockFileSystem):
        def __init__(self, project):
            super().__init__(**server.storage_options)
            self.project = self.credentials = self.requester_pays = project

    assert list(inspect.signature(Mine).parameters) == ["project"]
    assert Mine("p").project == "p"


@pytest.mark.parametrize("url", ["gs:///bucket/a", "gcsblock:////bucket/a", "/bucket/a"])
def test_slashes_before_the_bucket_mean_nothing(fs, server, url):
    fs.pipe(url, b"data")
    assert server.names("bucket") == ["a"]
    assert (fs.cat(url), fs.info(url)["name"]) == (b"data", "bucket/a")
