"""New connections, through the proxy and with the CAs that the environment names.

urllib3 and the standard library try a host's addresses in turn, so one that is silent, as with
broken IPv6, would cost each new connection a whole timeout. Nor can their wait be cancelled.
"""

from __future__ import annotations

import codecs
import errno
import ipaddress
import os
import socket
import ssl
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import requests.utils
import urllib3
from urllib3.util import Url

from gcsblockfs._base.flights import Flights
from gcsblockfs._base.forking import without_fork
from gcsblockfs._base.owners import POLL_SECONDS
from gcsblockfs._base.signals import raised_by_signal_handler
from gcsblockfs._base.status import Code
from gcsblockfs._http.faults import Fault, is_transient
from gcsblockfs._http.sockets import (
    Connection,
    NetworkError,
    SilenceError,
    network_error,
    ready,
    sockets_open,
)
from gcsblockfs._http.wire import read_head, request_head, send_request
from gcsblockfs._scheduler.admission import Slot, open_file_limit

# Once we have the few connections that we need, the last descriptors are left to other files.
_CONNECTIONS_NEEDED = 8
_SPARE_DESCRIPTORS = 16
_CA_LOADING_SECONDS = 1.0

# Host names need it. Its lazy import fails at exit, and a fork during it leaves a child its lock.
codecs.lookup("idna")


class ShortageError(NetworkError):
    def __init__(self) -> None:
        cause = "too many open files to make a connection (see `ulimit -n`)"
        super().__init__(cause, Code.RESOURCE_EXHAUSTED)


class TrustedCAs(NamedTuple):
    """Where the trusted CAs are."""

    bundle: str
    # OpenSSL's variables add to the default bundle, and may name what does not exist.
    further: tuple[str, ...] = ()

    @classmethod
    def of_environment(cls) -> TrustedCAs:
        get = os.environ.get
        if named := get("REQUESTS_CA_BUNDLE") or get("CURL_CA_BUNDLE"):
            return cls(named)
        further = (get("SSL_CERT_FILE", ""), *get("SSL_CERT_DIR", "").split(os.pathsep))
        return cls(requests.utils.DEFAULT_CA_BUNDLE_PATH, tuple(filter(None, further)))

    def load(self) -> tuple[ssl.SSLContext, str]:
        """A context that trusts them, and a remark on those that could not be loaded."""
        context, remark = urllib3.util.create_urllib3_context(), ""
        for path in (self.bundle, *self.further):
            try:
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
            except OSError as error:
                _raise_if_local(error)
                cause = f"cannot load the CA bundle {path}: {error}"
                if path == self.bundle:
                    raise Fault(Code.INVALID_ARGUMENT, cause) from None
                remark = f"; {cause}"
        return context, remark


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_private(url: str) -> bool:
    """Whether it is safe for a secret only as long as no proxy is asked: HTTP to this machine."""
    return url.startswith("http://") and is_loopback(urlsplit(url).hostname or "")


def proxy_for(origin: str) -> str | None:
    proxy = requests.utils.select_proxy(origin, requests.utils.get_environ_proxies(origin))
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


class Route:
    """The way to one origin."""

    def __init__(self, origin: str, proxy: str | None, trust: TrustedCAs) -> None:
        self._server = urllib3.util.parse_url(origin)
        self._proxy = urllib3.util.parse_url(proxy) if proxy else None
        self._proxy_login: dict[str, str] = {}
        if proxy and (login := requests.utils.get_auth_from_url(proxy))[0]:
            self._proxy_login = urllib3.make_headers(proxy_basic_auth=":".join(login))
        # What each request needs: a proxy that does not tunnel reads it too.
        is_forwarded = bool(proxy) and self._server.scheme == "http"
        self.target_prefix = origin if is_forwarded else ""
        self.headers = {"Host": self._server.netloc or ""}
        self.headers.update(self._proxy_login if is_forwarded else {})
        self._trust = trust
        self._context: ssl.SSLContext | None = None
        self._unloaded = ""
        self._last_address: object = None
        self._flights = Flights(_CA_LOADING_SECONDS)

    def dial(self, slot: Slot, timeout: float) -> Connection:
        server, peer = self._server, self._proxy or self._server
        if peer.scheme not in ("http", "https"):
            raise Fault(Code.UNIMPLEMENTED, f"{peer.scheme} proxies are not supported")
        context = self._tls_context() if "https" in (server.scheme, peer.scheme) else None
        connection = self._connect(peer, slot, timeout)
        try:
            if context and peer.scheme == "https":
                self._start_tls(connection, context, peer)
            if context and self._proxy and server.scheme == "https":
                self._open_tunnel(connection)
                self._start_tls(connection, context, server)
        except BaseException:
            connection.close()
            raise
        return connection

    def _connect(self, peer: Url, slot: Slot, timeout: float) -> Connection:
        host, port = _address(peer)
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
            found.sort(key=lambda each: each[4] != self._last_address)
            connection, self._last_address = _first_to_connect(found, slot, timeout)
            return connection
        except (OSError, NetworkError, UnicodeError) as error:
            _raise_if_local(error)
            hint = "the proxy variables" if self._proxy else "endpoint_url"
            cause = f"cannot connect to {host}:{port}: {network_error(error)} (see {hint})"
            code = error.code if isinstance(error, NetworkError) else Code.UNAVAILABLE
            raise NetworkError(cause, code) from None

    def _open_tunnel(self, connection: Connection) -> None:
        target = f"{self._server.host}:{_address(self._server)[1]}"
        headers = {"Host": target, **self._proxy_login}
        send_request(connection, request_head("CONNECT", target, headers, None), None)
        status, _ = read_head(connection)
        if status >= 300:
            cause = f"the proxy refused: HTTP {status}"
            if is_transient(status):
                raise NetworkError(cause)
            raise Fault(Code.UNAVAILABLE, cause)
        connection.is_reusable = True  # whichever HTTP the proxy itself speaks

    def _start_tls(self, connection: Connection, context: ssl.SSLContext, peer: Url) -> None:
        try:
            connection.start_tls(context, _address(peer)[0].rstrip("."))
        except (OSError, NetworkError) as error:
            if isinstance(error.__cause__, ssl.SSLCertVerificationError):
                hint = f"REQUESTS_CA_BUNDLE or SSL_CERT_FILE names the trusted CAs{self._unloaded}"
                raise Fault(Code.UNAVAILABLE, f"{error} ({hint})") from None
            if getattr(error.__cause__, "reason", None) == "WRONG_VERSION_NUMBER":
                cause = f"{peer.netloc} does not speak TLS; should its URL begin with http://?"
                raise Fault(Code.UNAVAILABLE, f"{cause} (see endpoint_url)") from None
            if isinstance(error, NetworkError) or raised_by_signal_handler(error):
                raise
            raise network_error(error) from None

    def _tls_context(self) -> ssl.SSLContext:
        """One for all connections: loading the CAs takes longer than a handshake."""

        def load(_: object) -> ssl.SSLContext:
            if self._context is None:
                self._context, self._unloaded = without_fork(self._trust.load)
            return self._context

        return self._context or self._flights.share("context", load)


def _first_to_connect(found: list[Any], slot: Slot, timeout: float) -> tuple[Connection, object]:
    """Try a further address whenever one fails, or all are silent for a moment (RFC 8305)."""
    racing: dict[Connection, object] = {}
    silence, turn = 0.0, min(POLL_SECONDS, timeout)
    try:
        while True:
            connection = None
            try:
                if found:
                    family, _, _, _, address = found.pop(0)
                    racing[connection := Connection(socket.socket(family), Slot(), timeout)] = (
                        address
                    )
                    # A new descriptor has the lowest free number, so all below it are in use.
                    is_spare = connection.fileno() >= open_file_limit() - _SPARE_DESCRIPTORS
                    if is_spare and sockets_open() > _CONNECTIONS_NEEDED:
                        raise ShortageError
                    connection.begin_connecting(address)
                slot.is_quiet = False
                for connection in ready(list(racing), True, turn):
                    connection.end_connecting()
                    connection.slot = slot
                    return connection, racing.pop(connection)
            except (OSError, NetworkError) as error:
                if connection is not None:
                    del racing[connection]
                    connection.close()
                if not (found or racing) or raised_by_signal_handler(error):
                    raise
            else:
                if (silence := 0 if found else silence + turn) >= timeout:
                    raise SilenceError(timeout)
    finally:
        for loser in racing:
            loser.close()


def _raise_if_local(error: Exception) -> None:
    """Raise if the cause lies in this process."""
    if isinstance(error, ShortageError) or raised_by_signal_handler(error):
        raise error
    if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
        raise ShortageError from None


def _address(url: Url) -> tuple[str, int]:
    return (url.host or "").strip("[]"), url.port or (443 if url.scheme == "https" else 80)
