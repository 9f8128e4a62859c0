"""Pooled connections. urllib3 makes them, honouring the proxy and CA variables of `requests`."""

from __future__ import annotations

import contextlib
import encodings.idna  # noqa: F401  a fork during its lazy import would leave a child its lock
import http.client
import os
import re
import socket
import ssl
import threading
import time
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any

import requests.utils
import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection, ProxyConfig

from gcsblockfs._base.forking import call_after_fork, repair_after_fork
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._sources.gcs.faults import Fault, TransientFault, http_fault
from gcsblockfs._sources.gcs.hedging import HedgePolicy
from gcsblockfs._sources.gcs.wire import Connection, RequestContent, Response

# As wide as a many-file call. Connections beyond this are opened as needed but not kept.
_IDLE_CONNECTIONS = 128
# After the first, ask whether the server has hung up; after the second, a NAT may have, silently.
_CHECKED_AFTER_SECONDS = 0.5
_DROPPED_AFTER_SECONDS = 120.0

_TUNNEL_REFUSED = re.compile(r"Tunnel connection failed: (\d{3})")

NETWORK_ERRORS = (OSError, http.client.HTTPException, urllib3.exceptions.HTTPError)

_open_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _release_inherited_sockets() -> None:
    # Only the child's descriptor closes: nothing is sent, so the parent's connection lives on.
    for inherited in list(_open_sockets):
        with contextlib.suppress(OSError):
            os.close(inherited.detach())


call_after_fork(_release_inherited_sockets)


def network_fault(error: Exception) -> Exception:
    """What one of the `NETWORK_ERRORS` means for the request."""
    if isinstance(error, StatusError):  # from reading the request's own content
        return error
    cause = f"{type(error).__name__}: {error}"
    causes = (error, *error.args)
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes):
        return Fault(Code.UNAVAILABLE, f"{cause} (REQUESTS_CA_BUNDLE names the trusted CAs)")
    if (match := _TUNNEL_REFUSED.search(cause)) and not isinstance(
        http_fault(int(match[1]), ""), TransientFault
    ):
        return Fault(Code.UNAVAILABLE, f"the proxy refused: {error}")
    is_refused = isinstance(error, urllib3.exceptions.NewConnectionError)
    if not is_refused and isinstance(error, TimeoutError | urllib3.exceptions.TimeoutError):
        return TransientFault(cause, Code.DEADLINE_EXCEEDED)
    return TransientFault(cause)


class Connections:
    """The process's connections to one origin, and how quickly it has been answering."""

    def __init__(self, origin: str, proxy: str | None, ca_path: str) -> None:
        self.origin = origin
        self.hedge_policy = HedgePolicy()
        self._server = urllib3.util.parse_url(origin)
        self._proxy = urllib3.util.parse_url(proxy) if proxy else None
        self._proxy_login: dict[str, str] = {}
        if proxy and (login := requests.utils.get_auth_from_url(proxy))[0]:
            self._proxy_login = urllib3.make_headers(proxy_basic_auth=":".join(login))
        self._ca_path = ca_path
        self._context: ssl.SSLContext | None = None
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._context_lock = threading.Lock()
        # Used only through atomic operations. One that falls off the end closes itself.
        self._idle: deque[Connection] = deque(maxlen=_IDLE_CONNECTIONS)

    def send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        content: RequestContent,
        timeout: float | None,
    ) -> Response:
        """Send one request and return once its headers are in. `timeout` bounds each wait."""
        headers = {"Host": self._server.netloc or "", **headers}
        if self._proxy is not None and self._server.scheme == "http":
            target, headers = self.origin + target, {**headers, **self._proxy_login}
        connection = None
        try:
            connection = self._take_idle() or self._connect(timeout)
            if connection.socket.gettimeout() != timeout:
                connection.socket.settimeout(timeout)
            connection.send(method, target, headers, content)
            return Response(connection, self._release)
        except BaseException as error:
            if connection is not None:
                connection.close()
            if isinstance(error, TimeoutError):
                self._idle.clear()  # if the route has died, each would cost another timeout
            if isinstance(error, NETWORK_ERRORS):
                fault = network_fault(error)
                if isinstance(fault, TransientFault) and connection is None:
                    fault.may_have_landed = False
                raise fault from None
            raise

    def _release(self, connection: Connection) -> None:
        connection.idle_since = time.monotonic()
        self._idle.append(connection)

    def _take_idle(self) -> Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            idle = time.monotonic() - connection.idle_since
            if idle < _CHECKED_AFTER_SECONDS or (
                idle < _DROPPED_AFTER_SECONDS
                and not urllib3.util.wait_for_read(connection.socket, timeout=0.0)
            ):
                return connection
            connection.close()

    def _connect(self, timeout: float | None) -> Connection:
        server, proxy = self._server, self._proxy
        peer = proxy or server
        if peer.scheme not in ("http", "https"):
            raise Fault(Code.UNIMPLEMENTED, f"{peer.scheme} proxies are not supported")
        address = (peer.host or "").strip("[]"), peer.port or _default_port(peer.scheme)
        if "https" not in (server.scheme, peer.scheme):
            dialler = HTTPConnection(*address, timeout=timeout)
        elif proxy is None or server.scheme == "http":
            dialler = HTTPSConnection(*address, timeout=timeout, ssl_context=self._tls_context())
        else:
            context = self._tls_context()
            config = ProxyConfig(context, False, None, None)
            dialler = HTTPSConnection(
                *address, timeout=timeout, ssl_context=context, proxy=proxy, proxy_config=config
            )
            port = server.port or _default_port(server.scheme)
            dialler.set_tunnel(server.host or "", port, self._proxy_login, peer.scheme)
        try:
            dialler.connect()
        except BaseException:
            dialler.close()
            raise
        connected: Any = dialler.sock
        _open_sockets.add(getattr(connected, "socket", connected))  # under TLS within TLS
        return Connection(connected)

    def _tls_context(self) -> ssl.SSLContext:
        """One for all connections: loading the CAs takes longer than a handshake."""
        with self._context_lock:
            if self._context is None:
                context = urllib3.util.create_urllib3_context()
                location = "capath" if os.path.isdir(self._ca_path) else "cafile"
                try:
                    context.load_verify_locations(**{location: self._ca_path})
                except OSError as error:
                    cause = f"cannot load the CA bundle {self._ca_path}: {error}"
                    raise Fault(Code.INVALID_ARGUMENT, cause) from None
                self._context = context
            return self._context


def _default_port(scheme: str | None) -> int:
    return 443 if scheme == "https" else 80


_shared: Registry[Connections] = Registry()


def connections_to(url: str) -> Connections:
    origin = "/".join(url.partition("?")[0].split("/")[:3])
    proxy = requests.utils.select_proxy(origin, requests.utils.get_environ_proxies(origin))
    if proxy and "://" not in proxy:
        proxy = f"http://{proxy}"
    ca_path = (
        os.environ.get("REQUESTS_CA_BUNDLE")
        or os.environ.get("CURL_CA_BUNDLE")
        or requests.utils.DEFAULT_CA_BUNDLE_PATH
    )
    return _shared.get((origin, proxy, ca_path), lambda: Connections(origin, proxy, ca_path))
