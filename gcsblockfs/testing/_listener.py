"""The listening socket and a thread for each connection.

A connection's socket is closed only by its own thread, under the lock. `disconnect_all` shuts
sockets down under the same lock, so it never touches a descriptor that has been reused.
"""

import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from gcsblockfs.testing._connection import Connection, Disconnected

_HOST = "127.0.0.1"
_BACKLOG = 1024
# Only a thread inside a user's hook can take this long to notice the shutdown.
_JOIN_SECONDS = 2.0
_ACCEPT_RETRY_SECONDS = 0.01


class Listener:
    def __init__(
        self, port: int, ssl_context: ssl.SSLContext | None, serve: Callable[[Connection], None]
    ) -> None:
        self._ssl_context = ssl_context
        self._serve = serve
        self._socket = socket.create_server((_HOST, port), backlog=_BACKLOG)
        self._socket.setblocking(False)
        self._stop_receiver, self._stop_sender = socket.socketpair()
        self._lock = threading.Lock()  # guards _open_sockets
        self._open_sockets: set[socket.socket] = set()
        self._threads: list[threading.Thread] = []  # the acceptor's alone while it runs
        scheme = "https" if ssl_context else "http"
        self.url = f"{scheme}://{_HOST}:{self._socket.getsockname()[1]}"
        self._acceptor = threading.Thread(
            target=self._accept_until_stopped, name="LocalGCS-accept", daemon=True
        )
        self._acceptor.start()

    @property
    def open_connections(self) -> int:
        with self._lock:
            return len(self._open_sockets)

    def disconnect_all(self) -> None:
        """Stop accepting, and cut off every client."""
        self._stop_sender.send(b"x")
        self._acceptor.join()
        with self._lock:
            # A shutdown, unlike a close, also acts on the copies that forked children hold.
            for sock in (self._socket, *self._open_sockets):
                with suppress(OSError):
                    # SSLSocket's override would drop the TLS state that another thread is using.
                    socket.socket.shutdown(sock, socket.SHUT_RDWR)
        for sock in (self._socket, self._stop_sender, self._stop_receiver):
            sock.close()

    def join(self) -> None:
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _accept_until_stopped(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(self._stop_receiver, selectors.EVENT_READ)
            while all(key.fileobj is self._socket for key, _ in selector.select()):
                try:
                    self._accept()
                except OSError:  # the client has already left, or descriptors have run out
                    time.sleep(_ACCEPT_RETRY_SECONDS)

    def _accept(self) -> None:
        sock, _ = self._socket.accept()
        try:
            sock.setblocking(True)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._ssl_context:
                sock = self._ssl_context.wrap_socket(
                    sock, server_side=True, do_handshake_on_connect=False
                )
        except OSError:
            sock.close()
            raise
        with self._lock:
            self._open_sockets.add(sock)
            open_count = len(self._open_sockets)
        if len(self._threads) > 2 * open_count:
            self._threads = [thread for thread in self._threads if thread.is_alive()]
        thread = threading.Thread(target=self._run, args=[sock], name="LocalGCS", daemon=True)
        self._threads.append(thread)
        thread.start()

    def _run(self, sock: socket.socket) -> None:
        try:
            with suppress(Disconnected):
                _shake_hands(sock)
                self._serve(Connection(sock))
        finally:
            with self._lock:
                self._open_sockets.remove(sock)
                sock.close()


def _shake_hands(sock: socket.socket) -> None:
    if isinstance(sock, ssl.SSLSocket):
        try:
            sock.do_handshake()
        except OSError:
            raise Disconnected from None
