"""One client's socket: HTTP/1.1 framing on the way in, plain bytes on the way out."""

import socket
import ssl
import struct

from gcsblockfs.testing._messages import ApiError, Request, parse_count, parse_head
from gcsblockfs.testing._network import SLICE_BYTES, Pacer

_RECEIVE_BYTES = 16 * 1024
_MAX_HEAD_BYTES = 64 * 1024


class Disconnected(Exception):
    """The connection is over, by the client's choice or a fault's."""

    def __init__(self, unsent_bytes: int = 0) -> None:
        self.unsent_bytes = unsent_bytes  # of the `send` that found it out


class Connection:
    """Used by one thread. Every socket error surfaces as `Disconnected`."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock
        self._unread = bytearray()

    def read_head(self) -> Request:
        return parse_head(self._read_until(b"\r\n\r\n"))

    def read_body(self, request: Request, pacer: Pacer | None) -> None:
        if request.headers.get("expect") == "100-continue":
            self.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        if "transfer-encoding" in request.headers:
            request.body = memoryview(self._read_chunks(pacer))
        elif "content-length" in request.headers:
            length = parse_count(request.headers["content-length"], "Content-Length")
            request.body = memoryview(self._read_exactly(length, pacer))

    def send(self, data: bytes | memoryview) -> None:
        sent = 0
        try:
            while (sent := sent + self._socket.send(data[sent:])) < len(data):
                pass
        except OSError:
            raise Disconnected(len(data) - sent) from None

    def reset_on_close(self) -> None:
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def check_client_is_there(self) -> None:
        """Raise `Disconnected` if the client has hung up, without waiting."""
        self._socket.setblocking(False)
        try:
            self._receive()
        finally:
            self._socket.setblocking(True)

    def _receive(self) -> None:
        try:
            data = self._socket.recv(_RECEIVE_BYTES)
        except (BlockingIOError, ssl.SSLWantReadError):
            return
        except OSError:
            raise Disconnected from None
        if not data:
            raise Disconnected
        self._unread += data

    def _read_until(self, terminator: bytes) -> bytearray:
        while (end := self._unread.find(terminator)) < 0:
            if len(self._unread) > _MAX_HEAD_BYTES:
                raise ApiError(431)
            self._receive()
        text = self._unread[:end]
        del self._unread[: end + len(terminator)]
        return text

    def _read_exactly(self, length: int, pacer: Pacer | None) -> bytearray:
        try:
            data = bytearray(length)
        except (MemoryError, OverflowError):
            raise ApiError(413) from None
        step = pacer.slice_bytes if pacer else SLICE_BYTES
        with memoryview(data) as view:
            for offset in range(0, length, step):
                piece = view[offset : offset + step]
                self._fill(piece)
                if pacer:
                    pacer.wait_for(len(piece))
        return data

    def _fill(self, view: memoryview) -> None:
        filled = min(len(view), len(self._unread))
        view[:filled] = self._unread[:filled]
        del self._unread[:filled]
        while filled < len(view):
            try:
                received = self._socket.recv_into(view[filled:])
            except OSError:
                raise Disconnected from None
            if not received:
                raise Disconnected
            filled += received

    def _read_chunks(self, pacer: Pacer | None) -> bytes:
        chunks = []
        while length := self._read_chunk_length():
            chunks.append(self._read_exactly(length, pacer))
            self._read_until(b"\r\n")
        while self._read_until(b"\r\n"):  # trailers
            pass
        return b"".join(chunks)

    def _read_chunk_length(self) -> int:
        digits = self._read_until(b"\r\n").partition(b";")[0].strip()
        if not digits or digits.strip(b"0123456789abcdefABCDEF"):
            raise ApiError(400, "Malformed chunk length.")
        return int(digits, 16)
