"""TLS within TLS, for a tunnel through an https:// proxy. `ssl` wraps only plain sockets."""

from __future__ import annotations

import ssl
from collections.abc import Callable
from typing import Any

_RECORD_BYTES = 16384


class NestedTls:
    """The part of a non-blocking `SSLSocket` that a `Connection` uses."""

    def __init__(self, outer: ssl.SSLSocket, context: ssl.SSLContext, host: str) -> None:
        self._outer = outer
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._unsent = b""
        self._encrypted = 0

    def do_handshake(self) -> None:
        self._drive(self._tls.do_handshake)

    def send(self, data: memoryview) -> int:
        # After a call that would have blocked, the next one brings the same data.
        self._encrypted = self._encrypted or self._tls.write(data[:_RECORD_BYTES])
        self._flush()
        count, self._encrypted = self._encrypted, 0
        return count

    def read(self, count: int, view: memoryview | None = None) -> Any:
        try:
            return self._drive(self._tls.read, count, *(() if view is None else (view,)))
        except ssl.SSLEOFError:
            return b"" if view is None else 0

    recv = read

    def _drive(self, operation: Callable[..., Any], *arguments: Any) -> Any:
        while True:
            try:
                return operation(*arguments)
            except ssl.SSLWantReadError:
                if not self._encrypted:  # or a send has failed, and the reply says why
                    self._flush()
            if data := self._outer.recv(_RECORD_BYTES):
                self._incoming.write(data)
            else:
                self._incoming.write_eof()

    def _flush(self) -> None:
        while unsent := self._unsent or self._outgoing.read():
            self._unsent = unsent
            self._unsent = unsent[self._outer.send(unsent) :]
