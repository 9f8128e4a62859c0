"""Certificates are verified, and the proxy and CA variables are honoured."""

import base64
import hashlib
import os
import ssl
import threading

import pytest
import trustme
from cryptography import x509
from helpers import PATIENCE, MiB, raises_code, random_bytes
from raw_servers import Closing, Proxy, RawServer, reply, session_on, silence

from gcsblockfs import Code
from gcsblockfs.testing import LocalGCS

DATA = random_bytes(MiB)
AUTHORITY = trustme.CA()


def context_for(host):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    AUTHORITY.issue_cert(host).configure_cert(context)
    return context


@pytest.fixture(autouse=True)
def bundle(tmp_path, monkeypatch):
    path = str(tmp_path / "ca.pem")
    AUTHORITY.cert_pem.write_to_path(path)
    for variable in ("CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", path)
    return path


def assert_round_trip(fs):
    fs.pipe_file("bucket/key", DATA)
    assert fs.cat_file("bucket/key") == DATA
    assert fs.ls("bucket", detail=False) == ["bucket/key"]
    assert fs.stats().retries == 0


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_named_authority_is_trusted(make_fs, monkeypatch, bundle, variable):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    monkeypatch.setenv(variable, bundle)
    with LocalGCS(ssl_context=context_for("127.0.0.1")) as secure:
        secure.create_bucket("bucket")
        assert_round_trip(make_fs(endpoint_url=secure.url))


@pytest.mark.parametrize("problem", ["unknown authority", "another host"])
def test_a_bad_certificate_fails_at_once_and_gets_no_token(make_fs, monkeypatch, problem):
    if problem == "unknown authority":
        monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    host = "other.test" if problem == "another host" else "127.0.0.1"
    with LocalGCS(ssl_context=context_for(host)) as secure:
        fs = make_fs(endpoint_url=secure.url, token="secret")
        with raises_code(Code.UNAVAILABLE, match="REQUESTS_CA_BUNDLE"):
            fs.cat_file("bucket/key")
        assert fs.stats().retries == secure.request_count == 0


def test_a_missing_bundle_is_named(server, make_fs, monkeypatch, tmp_path):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "absent.pem"))
    with raises_code(Code.INVALID_ARGUMENT, match="absent.pem"):
        make_fs(endpoint_url=server.url.replace("http:", "https:")).cat_file("bucket/key")


def test_an_early_refusal_of_an_upload_is_read_over_tls(make_fs):
    with RawServer(Closing(reply(403, b"not you")), ssl_context=context_for("127.0.0.1")) as raw:
        with pytest.raises(PermissionError, match="not you"):
            make_fs(endpoint_url=raw.url).pipe_file("bucket/key", bytes(8 * MiB))
        assert len(raw.heads) == 1


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
def test_requests_go_through_the_proxy(make_fs, monkeypatch, scheme, proxy_scheme):
    contexts = {"http": None, "https": context_for("127.0.0.1")}
    with (
        LocalGCS(ssl_context=contexts[scheme]) as gcs,
        Proxy(gcs.url, contexts[proxy_scheme]) as proxy,
    ):
        gcs.create_bucket("bucket")
        monkeypatch.setenv(f"{scheme}_proxy", f"{proxy_scheme}://me:p%40ss@{proxy.address}")
        assert_round_trip(
            make_fs(endpoint_url=gcs.url, token="secret" if scheme == "https" else "anon")
        )
        head = proxy.heads[0]
        assert base64.b64encode(b"me:p@ss").decode() in head
        if scheme == "https":
            assert head.startswith(f"CONNECT {gcs.url.removeprefix('https://')} ")
            assert "secret" not in head
            assert not any("proxy-authorization" in each.headers for each in gcs.requests)
        else:
            assert head.startswith(f"POST {gcs.url}/")


def test_no_proxy_exempts_a_host(server, make_fs, monkeypatch):
    with Proxy(server.url) as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert_round_trip(make_fs())
        assert not proxy.accepted


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_wants_a_login_fails_at_once(server, make_fs, monkeypatch, scheme):
    with RawServer(reply(407)) as proxy:
        monkeypatch.setenv(f"{scheme}_proxy", f"http://me:secret@{proxy.address}")
        with pytest.raises(OSError, match="407") as caught:
            make_fs(endpoint_url=server.url.replace("http", scheme)).cat_file("bucket/key")
        assert "secret" not in str(caught.value)
        assert len(proxy.heads) == 1


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
def test_openssls_variables_name_further_authorities(
    make_fs, monkeypatch, tmp_path, bundle, variable
):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "absent.pem"))
    with LocalGCS(ssl_context=context_for("127.0.0.1")) as secure:
        secure.create_bucket("bucket")
        with raises_code(Code.UNAVAILABLE, match=r"SSL_CERT_FILE.*absent\.pem"):
            make_fs(endpoint_url=secure.url).cat_file("bucket/key")
        AUTHORITY.cert_pem.write_to_path(str(tmp_path / f"{subject_hash(AUTHORITY)}.0"))
        folders = f"{tmp_path / 'absent'}{os.pathsep}{tmp_path}"
        monkeypatch.setenv(variable, bundle if variable == "SSL_CERT_FILE" else folders)
        assert_round_trip(make_fs(endpoint_url=secure.url))


def subject_hash(authority):
    """The name under which OpenSSL looks for an authority in a folder."""
    subject = x509.load_pem_x509_certificate(authority.cert_pem.bytes()).subject
    lowered = x509.Name([x509.NameAttribute(part.oid, part.value.lower()) for part in subject])
    encoded = lowered.public_bytes()
    content = encoded[2 + (encoded[1] & 0x7F if encoded[1] > 0x7F else 0) :]
    return hashlib.sha1(content).digest()[3::-1].hex()


def test_readinto_takes_every_record_that_has_arrived():
    sent = threading.Event()

    def three_records(peer):
        peer.sendall(reply(200, length=False, Content_Length=len(DATA)))
        peer.sendall(DATA[:40_000])
        sent.set()
        silence(peer)

    with RawServer(three_records, ssl_context=context_for("127.0.0.1")) as raw:
        session, view = session_on(raw.url), memoryview(bytearray(len(DATA)))
        response = session.open("GET", session.url("/thing"), {})
        assert sent.wait(PATIENCE)
        count = response.readinto(view)
        assert count > 16384 and view[:count] == DATA[:count]


def test_a_session_ticket_is_not_taken_for_the_reply_that_makes_a_copy_needless():
    with RawServer(silence, reply(200, b"copy"), ssl_context=context_for("127.0.0.1")) as raw:
        session = session_on(raw.url, timeout=5)
        session.connections.hedge_policy.record(0.001)
        assert session.open("GET", session.url("/thing"), {}, hedge=True).read(4) == b"copy"
