"""Keys, tokens and passwords show nowhere that they should not."""

import base64
import json
import logging
import os
import subprocess
import sys
import traceback

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import compute_engine
from google.auth.compute_engine import _metadata
from google.auth.exceptions import TransportError
from helpers import PATIENCE, raises_code
from raw_servers import Proxy, RawServer, reply

from gcsblockfs import Code, GCSBlockFileSystem, RamCacheFileSystem

PEM = (
    rsa.generate_private_key(65537, 2048)
    .private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    .decode()
)
SECRET = PEM.split("\n")[3]


@pytest.fixture
def key(server):
    server.put("bucket/a", b"hello")
    account = {"client_email": "a@example.com", "token_uri": server.token_uri, "project_id": "p"}
    return {"type": "service_account", "private_key": PEM, **account}


def encoded(key):
    return base64.b64encode(json.dumps(key).encode()).decode()


def cat_with_variable(server, value):
    command = [
        sys.executable,
        "-m",
        "gcsblockfs",
        "cat",
        f"-oendpoint_url={server.url}",
        "gs://bucket/a",
    ]
    env = {**os.environ, "GOOGLE_APPLICATION_CREDENTIALS": str(value)}
    return subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=PATIENCE, check=False
    )


@pytest.mark.parametrize("form", [json.dumps, encoded])
def test_a_key_in_the_variable_for_its_path_is_not_repeated(server, key, form):
    done = cat_with_variable(server, form(key))
    assert (done.returncode, "path of a key" in done.stderr, len(done.stderr) < 300) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_variable_names_a_key_however_it_was_saved(server, key, tmp_path, encoding):
    (path := tmp_path / "key.json").write_text(json.dumps(key), encoding)
    assert cat_with_variable(server, path).stdout == "hello"


@pytest.mark.parametrize(
    "damage",
    [
        lambda key: encoded(key)[:-8],
        lambda key: encoded(key)[:200],
        lambda key: encoded(key)[5:],
        lambda key: "".join(PEM.split("\n")[1:-2]),
        lambda key: {**key, "private_key": PEM.split("\n")},
    ],
)
def test_a_damaged_key_is_neither_sent_nor_shown(server, make_fs, key, damage):
    with pytest.raises(OSError, match="token") as caught:
        make_fs(token=damage(key)).cat_file("bucket/a")
    shown = "".join(traceback.format_exception(caught.value))
    assert (server.request_count, SECRET in shown, len(str(caught.value)) < 300) == (0, False, True)


def test_json_without_the_password_holds_no_secret(server, key):
    url = server.url.replace("//", "//me:hunter2@")
    options = {"token": key, "endpoint_url": url}
    for fs in (
        own := GCSBlockFileSystem(**options),
        GCSBlockFileSystem("project", "read_only", key),
        RamCacheFileSystem("gcsblock", options),
        RamCacheFileSystem(fs=own),
    ):
        public = fs.to_json(include_password=False)
        assert (SECRET in fs.to_json(), SECRET in public, "hunter2" in public) == (
            True,
            False,
            False,
        )
    anonymous = GCSBlockFileSystem(**server.storage_options).to_json(include_password=False)
    assert GCSBlockFileSystem.from_json(anonymous).cat_file("bucket/a") == b"hello"


@pytest.mark.parametrize("password", ["hunter2", "a/hunter2", "a@hunter2"])
def test_a_password_in_the_endpoint_shows_nowhere(server, make_fs, key, caplog, password):
    caplog.set_level(logging.DEBUG, "gcsblockfs")
    fs = make_fs(endpoint_url=server.url.replace("//", f"//me:{password}@"))
    assert fs.cat_file("bucket/a") == b"hello"
    with pytest.raises(ValueError, match="expected a URL") as caught:
        make_fs(endpoint_url=f"ftp://me:{password}@host")
    assert "hunter2" not in f"{caplog.text} {fs.url('bucket/a')} {caught.value}"


def test_no_proxy_gets_the_tokens_of_this_machines_endpoint(server, make_fs, key, monkeypatch):
    with Proxy(server.url) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert (make_fs(token=key).cat_file("bucket/a"), proxy.heads) == (b"hello", [])


@pytest.mark.parametrize("status", [403, 404])
def test_a_metadata_servers_refusal_is_final(make_fs, monkeypatch, clock, status):
    with RawServer(reply(status)) as refusing:
        root = f"http://{refusing.address}/computeMetadata/v1/"
        monkeypatch.setattr(_metadata, "get", lambda request, *_, **__: _refused(request, root))
        with raises_code(Code.UNAUTHENTICATED):
            make_fs(token=compute_engine.Credentials()).cat_file("bucket/a")
        assert (len(refusing.heads), clock()) == (1, 0)


def _refused(request, url):
    """As google-auth reports it, without the address of a real metadata server."""
    raise TransportError(f"Status: {request(url=url, method='GET').status}")


@pytest.mark.parametrize("text", ["None", "none", "null"])
def test_none_as_text_means_no_cache_dir(make_fs, key, tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    assert (make_fs(cache_dir=text).cat_file("bucket/a"), os.listdir()) == (b"hello", [])
