"""Every form of `token=`, against the local token endpoint. Nothing searches for credentials."""

import datetime
import json
import logging
import pickle
import threading
import traceback

import google.auth.credentials
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.oauth2 import credentials, service_account
from helpers import PATIENCE, MiB, in_threads, operations, raises_code
from raw_servers import Closing, RawServer, reply
from scripts import run_script

from gcsblockfs import Code

PATH = "bucket/key"
PRIVATE_KEY = (
    rsa.generate_private_key(65537, 2048)
    .private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    .decode()
)


@pytest.fixture(autouse=True)
def private_object(server):
    server.put(PATH, b"private")
    server.grant("secret-raw")


@pytest.fixture
def user_key(server, request):
    # Credentials are shared within a process, so each test needs its own.
    return {
        "refresh_token": f"secret-refresh-{request.node.name}",
        "client_id": "client",
        "client_secret": "secret-client",
        "token_uri": server.token_uri,
    }


class Opaque(google.auth.credentials.Credentials):
    """A user's own kind, which does not say whose it is."""

    def __init__(self, token):
        super().__init__()
        self.token = token

    def refresh(self, request):
        pass


@pytest.mark.parametrize(
    "form",
    [
        "raw",
        "user dict",
        "user file",
        "user object",
        "service dict",
        "service file",
        "service object",
    ],
)
def test_each_form_of_token_signs_requests(server, make_fs, user_key, tmp_path, form):
    service_key = {
        "type": "service_account",
        "client_email": "robot@example.test",
        "private_key": PRIVATE_KEY,
        "private_key_id": form,
        "token_uri": server.token_uri,
    }
    token = key = service_key if form.startswith("service") else user_key
    if form == "raw":
        token = "secret-raw"
    elif form.endswith("file"):
        token = tmp_path / "key.json"
        token.write_text(json.dumps(key))
    elif form == "user object":
        token = credentials.Credentials(None, **key)
    elif form == "service object":
        token = service_account.Credentials.from_service_account_info(key)
    fs = make_fs(token=token)
    assert server.request_count == 0
    assert fs.cat_file(PATH) == b"private"
    assert operations(server) == ["token"] * (form != "raw") + ["read"]
    pickled = pickle.dumps(fs)
    assert len(pickled) < 10_000
    assert pickle.loads(pickled).ls("bucket", detail=False) == [PATH]


@pytest.mark.parametrize("how", ["expired", "revoked"])
def test_a_token_is_refreshed_once_for_all_threads(server, make_fs, user_key, how):
    token = credentials.Credentials(None, **user_key)
    fs, barrier = make_fs(token=token), threading.Barrier(8)
    fs.cat_file(PATH)
    server.revoke("local-token-1")
    if how == "expired":
        token.expiry = datetime.datetime(2000, 1, 1)
    else:
        server.inject("call", operation="read", times=8, hook=lambda _: barrier.wait(PATIENCE))
    for index in range(8):
        server.put(f"bucket/{index}", b"x")
    server.reset_counters()
    assert in_threads(fs.cat_file, [f"bucket/{index}" for index in range(8)]) == [b"x"] * 8
    assert operations(server).count("token") == 1
    assert operations(server).count("read") == (8 if how == "expired" else 16)


def test_a_lasting_401_gets_one_refresh_and_one_retry(server, make_fs, user_key):
    server.inject("status", operation="read", status=401, times=None)
    with raises_code(Code.UNAUTHENTICATED):
        make_fs(token=user_key).cat_file(PATH)
    assert operations(server) == ["token", "read", "token", "read"]


def test_a_raw_token_that_is_refused_is_not_sent_again(server, make_fs):
    with raises_code(Code.UNAUTHENTICATED):
        make_fs(token="unknown").cat_file(PATH)
    assert operations(server) == ["read"]


@pytest.mark.parametrize("kind", ["status", "reset"])
def test_the_token_endpoint_is_retried_in_one_layer(server, make_fs, user_key, kind):
    server.inject(kind, operation="token", times=2)
    fs = make_fs(token=user_key)
    assert fs.cat_file(PATH) == b"private"
    assert (operations(server).count("token"), fs.stats().retries) == (3, 2)


@pytest.mark.parametrize(
    "answer",
    [reply(400, b'{"error": "invalid_grant"}'), reply(200, b"<html>")],
    ids=["refusal", "web page"],
)
def test_a_failed_login_is_unauthenticated(make_fs, user_key, answer):
    with RawServer(Closing(answer)) as raw, raises_code(Code.UNAUTHENTICATED):
        make_fs(token={**user_key, "token_uri": raw.url}).cat_file(PATH)
    assert len(raw.heads) == 1


def test_without_credentials_public_objects_read_and_the_search_runs_once(server):
    server.grant(None, ["get"])
    run_script(
        server,
        """
        import google.auth, google.auth.exceptions
        searches = []

        def find_nothing(*args, **kwargs):
            searches.append(1)
            raise google.auth.exceptions.DefaultCredentialsError("none here")

        google.auth.default = find_nothing
        os.environ.pop("GOOGLE_APPLICATION_CREDENTIALS", None)
        fs = make_fs(token=None)
        assert not searches
        for access in ("read_only", "full_control"):
            assert make_fs(token=None, access=access).cat_file("bucket/key") == b"private"
        try:
            fs.ls("bucket")
            sys.exit("the listing was allowed")
        except StatusError as error:
            assert "gcloud auth application-default login" in str(error), error
        assert len(searches) == 1
    """,
    )
    assert not any("authorization" in request.headers for request in server.requests)


@pytest.mark.parametrize("wrap", [str, credentials.Credentials, Opaque])
@pytest.mark.parametrize("has_folder", [False, True], ids=["memory", "cache_dir"])
def test_cached_bytes_never_reach_a_credential_that_is_refused(
    server, make_fs, tmp_path, wrap, has_folder
):
    server.grant("stranger", [])
    options = {"cache_dir": tmp_path} if has_folder else {}
    owner, stranger = (make_fs(token=wrap(name), **options) for name in ("secret-raw", "stranger"))
    assert owner.cat_file(PATH) == b"private"
    owner.ls("bucket")
    for call in (stranger.cat_file, stranger.open, stranger.info):
        with pytest.raises(PermissionError):
            call(PATH)


def test_unknown_kinds_of_credentials_do_not_share_a_cache_dir(server, make_fs, tmp_path):
    server.grant("stranger", [])
    owner, stranger = (
        make_fs(token=Opaque(name), cache_dir=tmp_path) for name in ("secret-raw", "stranger")
    )
    assert owner.cat_file(PATH) == b"private"
    reopen, (_, *state) = owner.open(PATH).__reduce__()
    with pytest.raises(PermissionError):
        reopen(stranger, *state).read()


def test_secrets_appear_in_no_log_repr_or_error(server, make_fs, user_key, caplog):
    caplog.set_level(logging.DEBUG)
    fs = make_fs(token=user_key, retry_deadline=1, block_size=MiB)
    shown = [repr(fs), repr(fs.open(PATH)), repr(fs.stats()), repr(fs.info(PATH)), fs.url(PATH)]
    server.inject("reset", operation="upload_chunk", times=None)
    with raises_code(Code.UNAVAILABLE) as upload, fs.open("bucket/new", "wb") as file:
        shown.append(repr(file))
        file.write(bytes(9 * MiB))
    server.inject("status", status=401, times=None)
    with raises_code(Code.UNAUTHENTICATED) as read:
        fs.cat_file("bucket/other")
    for caught in (upload, read):
        shown += traceback.format_exception(caught.value)
    upload_id = next(each.query["upload_id"] for each in server.requests if each.method == "PUT")
    assert "PUT" in caplog.text
    for secret in ("secret-", "local-token", upload_id):
        assert secret not in "".join([*shown, caplog.text])


@pytest.mark.parametrize("operation", ["read", "stat", "token"])
def test_no_redirect_is_followed_to_another_host(server, make_fs, user_key, operation):
    fs = make_fs(token=user_key, retry_deadline=0)
    with RawServer(reply(200)) as elsewhere:
        server.inject("redirect", operation=operation, location=f"{elsewhere.url}/x", times=None)
        with raises_code(Code.UNAVAILABLE):
            fs.info(PATH) if operation == "stat" else fs.cat_file(PATH)
        assert not elsewhere.accepted


def test_a_redirect_within_the_endpoint_is_followed(server, make_fs):
    server.inject("redirect", location="/storage/v1/b/bucket/o/key?alt=media")
    assert make_fs(token="secret-raw").cat_file(PATH) == b"private"


def test_reading_needs_only_the_right_to_get(server, make_fs, tmp_path):
    server.grant("reader", ["get"])
    fs = make_fs(token="reader", metadata_ttl=0)
    fs.get_file(PATH, str(tmp_path / "copy"))
    assert fs.open(PATH).read() == fs.cat_file(PATH) == fs.cat(PATH) == b"private"
    assert fs.isfile(PATH) and fs.exists(PATH) and fs.info(PATH)["size"] == 7
    assert not fs.isfile("bucket/absent")
    for call in (fs.open, fs.cat_file):
        with pytest.raises(FileNotFoundError):
            call("bucket/absent")
    assert set(operations(server)) == {"read", "stat"}
    assert not fs.exists("bucket/absent")
