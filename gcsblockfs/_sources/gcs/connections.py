"""Pooled HTTP connections that honour the proxy and CA variables of `requests`."""

from __future__ import annotations

import contextlib
import http.client
import logging
import os
import re
import socket
import ssl
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import requests.utils
import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection

from gcsblockfs._base.forking import call_after_fork, repair_after_fork
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._sources.gcs.faults import Fault, TransientFault
from gcsblockfs._sources.gcs.hedging import HedgePolicy

# As wide as a many-file call. Connections beyond this are opened as needed but not kept.
_IDLE_CONNECTIONS = 128
_UPLOAD_ID = re.compile(r"(upload_id=)[^&\s\"']+")


def redact(text: str) -> str:
    """Hide upload URIs, which work without credentials."""
    return _UPLOAD_ID.sub(r"\1<hidden>", text)


def _redact_record(record: logging.LogRecord) -> bool:
    if "upload_id=" in (message := record.getMessage()):
        record.msg, record.args = redact(message), None
    return True


# urllib3 logs the URL of every request.
for _logger_name in ("urllib3.connectionpool", "urllib3.connection"):
    logging.getLogger(_logger_name).addFilter(_redact_record)

_open_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _release_inherited_sockets() -> None:
    # Only the child's descriptor closes: nothing is sent, so the parent's connection lives on.
    for inherited in list(_open_sockets):
        with contextlib.suppress(OSError):
            os.close(inherited.detach())


call_after_fork(_release_inherited_sockets)


class _Tracked(HTTPConnection):
    def _new_conn(self) -> socket.socket:
        _open_sockets.add(connected := super()._new_conn())
        return connected


class _TrackedTLS(_Tracked, HTTPSConnection):
    def connect(self) -> None:
        super().connect()
        if isinstance(self.sock, socket.socket):
            _open_sockets.add(self.sock)


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Tracked


class _TLSPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _TrackedTLS


@contextlib.contextmanager
def network_faults() -> Iterator[None]:
    """Turn what sending or receiving can raise into faults."""
    try:
        yield
    except (urllib3.exceptions.HTTPError, http.client.HTTPException, OSError) as error:
        cause = redact(f"{type(error).__name__}: {error}")
        causes = (error, *error.args)
        for each in causes:
            if isinstance(each, StatusError):  # from reading a request's own body
                raise each from None
        if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes):
            raise Fault(Code.UNAVAILABLE, f"{cause} (REQUESTS_CA_BUNDLE names the CAs)") from None
        timeouts = (TimeoutError, urllib3.exceptions.TimeoutError)
        is_refused = isinstance(error, urllib3.exceptions.NewConnectionError)
        if not is_refused and any(isinstance(each, timeouts) for each in causes):
            raise TransientFault(cause, Code.DEADLINE_EXCEEDED) from None
        raise TransientFault(cause) from None


class Connections:
    """The process's connections to one endpoint, and how quickly it has been answering."""

    def __init__(self, endpoint: str, proxy: str | None, ca_path: str) -> None:
        self.hedge_policy = HedgePolicy()
        self._endpoint = endpoint
        self._proxy = proxy
        self._ca_path = ca_path
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._manager: urllib3.PoolManager | None = None

    def _create_manager(self) -> urllib3.PoolManager:
        options: dict[str, Any] = {"maxsize": _IDLE_CONNECTIONS, "retries": False}
        if "https://" in f"{self._endpoint} {self._proxy}":
            # One context for all connections: loading the CAs takes longer than a handshake.
            location = "capath" if os.path.isdir(self._ca_path) else "cafile"
            options["ssl_context"] = context = urllib3.util.create_urllib3_context()
            try:
                context.load_verify_locations(**{location: self._ca_path})
            except OSError as error:
                cause = f"cannot load the CA bundle {self._ca_path}: {error}"
                raise Fault(Code.INVALID_ARGUMENT, cause) from None
        proxy = self._proxy
        manager = self._proxy_manager(proxy, options) if proxy else urllib3.PoolManager(**options)
        manager.pool_classes_by_scheme = {"http": _Pool, "https": _TLSPool}
        return manager

    @staticmethod
    def _proxy_manager(proxy: str, options: dict[str, Any]) -> urllib3.ProxyManager:
        url = proxy if "://" in proxy else f"http://{proxy}"
        if not url.startswith(("http://", "https://")):
            raise Fault(Code.UNIMPLEMENTED, f"{url.partition(':')[0]} proxies are not supported")
        user, password = requests.utils.get_auth_from_url(url)
        login = urllib3.make_headers(proxy_basic_auth=f"{user}:{password}") if user else None
        return urllib3.ProxyManager(
            url, proxy_headers=login, proxy_ssl_context=options.get("ssl_context"), **options
        )

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | Iterable[bytes | memoryview] | None,
        timeout: float | None,
    ) -> urllib3.BaseHTTPResponse:
        """Send one request and return once its headers are in. `timeout` bounds each wait."""
        if self._manager is None:
            with self._lock:
                self._manager = self._manager or self._create_manager()
        with network_faults():
            return self._manager.urlopen(
                method,
                url,
                headers=headers,
                body=body,
                timeout=timeout,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )


_shared: Registry[Connections] = Registry()


def connections_to(endpoint: str) -> Connections:
    proxy = requests.utils.select_proxy(endpoint, requests.utils.get_environ_proxies(endpoint))
    ca_path = (
        os.environ.get("REQUESTS_CA_BUNDLE")
        or os.environ.get("CURL_CA_BUNDLE")
        or requests.utils.DEFAULT_CA_BUNDLE_PATH
    )
    return _shared.get((endpoint, proxy, ca_path), lambda: Connections(endpoint, proxy, ca_path))


def discard(response: urllib3.BaseHTTPResponse) -> None:
    """Give up on a response. Its connection is closed unless the body was read to its end."""
    response.close()
    response.release_conn()
