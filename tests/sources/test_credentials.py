"""Every form of `token=`, against the local token endpoint. No real credentials are sought."""

import base64
import datetime
import json
import logging
import os
import pickle
import re
import ssl
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import google.auth.credentials
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.oauth2 import credentials, service_account
from helpers import PATIENCE, MiB, in_threads, operations, raises_code
from raw_servers import Closing, RawServer, reply
from scripts import run_script

from gcsblockfs import Code
from gcsblockfs._base.flights import Flights
from gcsblockfs._gcs.auth.anonymous import credential_for
from gcsblockfs._gcs.auth.token_request import once_for_all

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


def test_a_late_401_waits_for_the_refresh_in_progress(server, make_fs, user_key):
    server.put_many("bucket", ["late", "second", "third"], b"x")
    fs, has_come, may_go = make_fs(token=user_key), threading.Event(), threading.Event()
    fs.cat_file(PATH)
    server.inject("call", name="late", hook=lambda _: (has_come.set(), may_go.wait(PATIENCE)))
    with ThreadPoolExecutor(1) as pool:
        late = pool.submit(fs.cat_file, "bucket/late")
        assert has_come.wait(PATIENCE)
        server.revoke("local-token-1")
        fs.cat_file("bucket/second")
        server.revoke("local-token-2")
        server.inject("call", operation="token", hook=lambda _: (may_go.set(), wait([late], 0.5)))
        assert (fs.cat_file("bucket/third"), late.result()) == (b"x", b"x")


def test_patience_with_a_slow_login_counts_from_each_callers_arrival():
    flights = Flights(PATIENCE)

    def log_in():
        flights.flying["key"].token.active_at -= 2 * PATIENCE
        wait([late := pool.submit(once_for_all, flights, "key", lambda: "its own")], 0.5)
        return late

    with ThreadPoolExecutor(1) as pool:
        late = once_for_all(flights, "key", log_in)
    assert late.result() is late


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


def bearers(server):
    return [each.headers.get("authorization") for each in server.requests]


@pytest.mark.parametrize("kind", ["user", "service"])
def test_each_quota_project_pays_for_its_own_requests(server, make_fs, user_key, kind):
    token = credentials.Credentials(None, **user_key)
    if kind == "service":
        token = service_account.Credentials.from_service_account_info(robot_key(server))
    systems = [make_fs(token=token.with_quota_project(name), max_bytes=0) for name in "ab"]
    for fs, name in zip(systems, "ab", strict=True):
        fs.cat_file(PATH)
        assert server.requests[-1].headers["x-goog-user-project"] == name


def robot_key(server):
    return {
        "type": "service_account",
        "client_email": "robot@example.test",
        "private_key": PRIVATE_KEY,
        "private_key_id": "1",
        "project_id": "robots",
        "token_uri": server.token_uri,
    }


def test_a_workforce_login_refreshes_at_its_own_url(server, make_fs, user_key):
    with RawServer(Closing(reply(400))) as wrong:
        key = {**user_key, "type": "external_account_authorized_user", "audience": "pool"}
        key.update(token_url=server.token_uri, token_uri=wrong.url)
        assert make_fs(token=key).cat_file(PATH) == b"private"
    assert operations(server) == ["token", "read"]


@pytest.mark.filterwarnings("error")
def test_a_workload_identity_makes_only_its_exchange(server, make_fs, tmp_path):
    (tmp_path / "subject").write_text("proof")
    answer = json.dumps({"access_token": "secret-raw", "expires_in": 3600}).encode()
    with RawServer(Closing(reply(200, answer))) as exchange:
        key = {
            "type": "external_account",
            "audience": "//iam/projects/1/locations/global/workloadIdentityPools/p/providers/q",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": exchange.url,
            "credential_source": {"file": str(tmp_path / "subject")},
        }
        assert make_fs(token=key).cat_file(PATH) == b"private"
    assert len(exchange.heads) == 1


KEY_FORMS = {
    "text": json.dumps,
    "indented text": lambda key: f"\ufeff\n{json.dumps(key, indent=2)}\n",
    "broken lines": lambda key: json.dumps(key).replace("\\n", "\n"),
    "bytes": lambda key: json.dumps(key).encode(),
    "base64": lambda key: base64.encodebytes(json.dumps(key).encode()).decode(),
    "home": lambda _: "~/key",
    "home path": lambda _: Path("~/key"),
    "line of a file": lambda _: "~/key\n",
}


@pytest.mark.parametrize("form", KEY_FORMS)
def test_a_key_works_as_people_pass_it(server, make_fs, tmp_path, monkeypatch, form):
    key = robot_key(server)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "key").write_text(json.dumps(key))
    fs = make_fs(token=KEY_FORMS[form](key))
    assert fs.cat_file(PATH) == b"private"
    assert bearers(server)[-1] == "Bearer local-token-1"


@pytest.mark.parametrize(
    "token",
    [
        "key.jsn",
        "KEY.JSON",
        "key.json.bak",
        "/etc/keys/robot",
        "keys/robot",
        "~/robot",
        "$KEY_FILE",
        "C:\\keys\\robot",
        "gs://bucket/key",
        ".",
        "anonymous",
        "google-default",
        "None",
    ],
)
def test_a_mistyped_path_or_method_is_named_and_not_sent(make_fs, token):
    with raises_code(Code.INVALID_ARGUMENT, re.escape(f"token={token!r}")):
        make_fs(token=token)


@pytest.mark.parametrize(
    "token",
    [
        '{"refresh_token":"hush"',
        "{'refresh_token':'hush'}",
        """'{"refresh_token":"1//hush"}'""",
        '"refresh_token":"hush"',
        "1//hush",
        "-----BEGIN PRIVATE KEY-----\nhush/hush",
        "hush\0",
        "",
    ],
)
def test_a_damaged_key_is_neither_sent_nor_shown(make_fs, token):
    with raises_code(Code.INVALID_ARGUMENT, "token") as caught:
        make_fs(token=token)
    assert "hush" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "token",
    [
        "ya29.c.a/b-c_d",
        "eyJhbGciOiJub25lIn0.e30.c2ln",
        base64.b64encode(b"\xff" + bytes(range(99))),
    ],
)
def test_access_tokens_are_sent_as_they_are(server, make_fs, token):
    token = os.fsdecode(token)
    server.grant(token)
    assert make_fs(token=f"{token}\n").cat_file(PATH) == b"private"


# Only files are searched: the environment of the tests turns the metadata server off.
BEFORE_LOGIN = """
import json, pathlib
assert os.environ["NO_GCE_CHECK"] == "true"
home = pathlib.Path({home!r})
os.environ.update(HOME=str(home), PATH="")
for name in ("CLOUDSDK_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS"):
    os.environ.pop(name, None)
key = json.dumps({key!r})
login = home / ".config/gcloud/application_default_credentials.json"
login.parent.mkdir(parents=True)

def is_refused(fs):
    try:
        assert fs.cat_file("bucket/key") == b"private"
    except PermissionError:
        return True
    return False

systems = [make_fs(token=token, retry_deadline=0) for token in (None, "google_default")]
"""


@pytest.mark.parametrize(
    "steps",
    [
        """
assert all(map(is_refused, systems[:1]))
login.write_text(key)
""",
        """
os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = "~/key"
assert all(map(is_refused, systems))
(home / "key").write_text(key)
""",
        """
login.write_text(key.replace("/token", "/revoked"))
assert all(map(is_refused, systems))
login.write_text(key)
""",
    ],
    ids=["gcloud", "variable", "expired login"],
)
def test_a_login_counts_in_a_running_process(server, tmp_path, steps):
    prelude = BEFORE_LOGIN.format(home=str(tmp_path), key=robot_key(server))
    run_script(server, prelude + steps + "assert not any(map(is_refused, systems))")


def test_signing_through_iam_uses_a_token_that_iam_accepts():
    class Keyless(google.auth.credentials.Scoped, Opaque):
        service_account_email = "robot@example.test"

        def __init__(self, scopes=()):
            Opaque.__init__(self, None)
            self._scopes = scopes

        requires_scopes = property(lambda self: not self.scopes)

        def with_scopes(self, scopes, default_scopes=None):
            return Keyless(scopes)

        def refresh(self, request):
            self.token = self.scopes[0].rpartition("/")[2]

    credential, headers = credential_for(Keyless(), "read_only"), {}
    assert credential.iam_signer(1)["access_token"] == "cloud-platform"
    credential.authorize(headers, 1)
    assert headers["authorization"] == "Bearer devstorage.read_only"


def test_what_a_signal_handler_raises_during_a_login_arrives_as_itself(server):
    run_script(
        server,
        """
        import google.auth.credentials
        handled = threading.Event()

        class Slow(google.auth.credentials.Credentials):
            def refresh(self, request):
                signal.setitimer(signal.ITIMER_REAL, 0.01)
                handled.wait(15)
                self.token = "secret-raw"

        class Mine(ValueError):
            pass

        def handler(*_):
            handled.set()
            raise Mine

        signal.signal(signal.SIGALRM, handler)
        fs = make_fs(token=Slow())
        try:
            fs.info("bucket/key")
            sys.exit("nothing was raised")
        except Mine:
            assert fs.cat_file("bucket/key") == b"private"
    """,
    )


def test_a_refusal_repeats_a_search_that_found_nothing(server):
    run_script(
        server,
        """
        import google.auth, google.auth.exceptions, google.oauth2.credentials
        searches = []

        def starts_late():
            searches.append(1)
            if len(searches) == 1:
                raise google.auth.exceptions.DefaultCredentialsError("no metadata server yet")
            return google.oauth2.credentials.Credentials("secret-raw"), "found"

        google.auth.default = starts_late
        os.environ.pop("GOOGLE_APPLICATION_CREDENTIALS", None)
        os.environ.pop("GOOGLE_CLOUD_PROJECT", None)
        fs = make_fs(token=None)
        try:
            fs.cat_file("bucket/key")
            sys.exit("the read was allowed")
        except PermissionError:
            assert fs.cat_file("bucket/key") == b"private"
        assert (fs.project, len(searches)) == ("found", 2)
    """,
    )


def test_the_token_request_trusts_ssl_cert_file(make_fs, user_key, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    # Kept open: the server reads no bodies, and closing on one would reset the connection.
    with RawServer(reply(200, b'{"access_token": "secret-raw"}'), ssl_context=context) as raw:
        fs = make_fs(token={**user_key, "token_uri": raw.url}, retry_deadline=0)
        with pytest.raises(OSError, match="CERTIFICATE_VERIFY_FAILED"):
            fs.cat_file(PATH)
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        assert fs.cat_file(PATH) == b"private"


def test_what_is_read_after_a_login_is_not_stored_for_anonymous_readers(server, tmp_path):
    server.put("bucket/public", b"public")
    server.grant(None, ["get"])
    steps = """
shared = dict(cache_dir=home / "blocks", max_bytes=1 << 24)
fs = make_fs(token=None, **shared)
assert fs.open("bucket/public").read() == b"public"
try:
    fs.ls("bucket")
except PermissionError:
    login.write_text(key)
assert fs.open("bucket/key").read() == b"private"
until(lambda: len([each for each in home.glob("blocks/**/*") if holds(each)]) == 1)
assert make_fs(**shared).open("bucket/key").read() == b"private"
assert fs.stats().cache_dir_hits == 0
"""
    holds = 'holds = lambda path: path.is_file() and b"private" in path.read_bytes()'
    prelude = BEFORE_LOGIN.format(home=str(tmp_path), key=robot_key(server))
    run_script(server, prelude + holds + steps)
