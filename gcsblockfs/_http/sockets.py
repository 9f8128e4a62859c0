"""Bytes on a socket, and when waiting for them has lasted too long.

Sockets never block. All waiting is in `ready`, in short turns, so that a wait can watch two
sockets, see an upload drain, and show that its slot is at work.
"""

from __future__ import annotations

import errno
import os
import select
import socket
import ssl
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gcsblockfs._base.forking import call_after_fork, without_fork
from gcsblockfs._base.owners import POLL_SECONDS, current_owner
from gcsblockfs._base.settings import KiB
from gcsblockfs._base.signals import raised_by_signal_handler
from gcsblockfs._base.status import Code
from gcsblockfs._http.faults import TransientFault
from gcsblockfs._http.nested_tls import NestedTls
from gcsblockfs._scheduler.admission import Slot

if sys.platform == "linux":
    import fcntl
    import termios

T = TypeVar("T")

# Holds a reply's head and a small body, so that they take one system call.
_BUFFER_BYTES = 32 * KiB
# A proxy or a server acknowledges up to this much of a body long before it has passed it on. The
# reply to an upload may be later by the time that all such bytes need on a slow link.
_HIDDEN_BYTES = 512 * KiB
_SLOW_BYTES_PER_SECOND = 512 * KiB
_LONGEST_GRACE_SECONDS = 60.0
_SO_NWRITE = 0x1024  # macOS

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# A TLS socket that was closed, as by a fork, raises ValueError.
_SOCKET_ERRORS = (OSError, ValueError)


class NetworkError(TransientFault):
    """The peer is out of reach, broke off, fell silent, or does not speak HTTP."""


class SilenceError(NetworkError):
    def __init__(self, timeout: float) -> None:
        cause = f"timed out: nothing moved for {timeout:g} s (see timeout=)"
        super().__init__(cause, Code.DEADLINE_EXCEEDED)


def network_error(error: Exception) -> Exception:
    """What to raise for `error`, caught around a call to a socket."""
    if isinstance(error, NetworkError) or raised_by_signal_handler(error):
        return error
    converted = NetworkError(f"{type(error).__name__}: {error}")
    converted.__cause__ = error
    return converted


class _Traffic:
    """What the whole process has on the link. Used only through atomic operations."""

    def __init__(self) -> None:
        self.received_at = 0.0
        # For each request that awaits its reply: how much of its body may be in others' buffers.
        self.unanswered: dict[int, int] = {}

    def bytes_unanswered(self) -> int:
        return sum(list(self.unanswered.values()))


traffic = _Traffic()
# The socket is held here, or the collector might reach it first and warn that it is unclosed.
_open: dict[int, tuple[weakref.ref[Connection], socket.socket]] = {}


def sockets_open() -> int:
    return len(_open)


def _close_inherited() -> None:
    # Only the child's descriptor closes: nothing is sent, so the parent's connection lives on.
    for reference, _ in list(_open.values()):
        if (connection := reference()) is not None:
            connection.close()


call_after_fork(_close_inherited)


class Connection:
    """A socket with a small buffer. Raises `NetworkError`, and a signal handler's own errors."""

    def __init__(self, raw: socket.socket, slot: Slot, timeout: float) -> None:
        self._socket = raw
        self._stream: Any = raw
        self._is_tls = False
        # Whether receiving would find nothing, so that it saves a system call to wait first.
        self._is_drained = False
        self.slot = slot
        self.timeout = timeout
        self.buffered = b""
        self.idle_since: float | None = None  # None until it has served a request
        self.is_reusable = True
        # A cancelled change that has been sent still waits for its reply, which may need cleaning
        # up.
        self.is_for_read = False
        _open[id(self)] = weakref.ref(self), raw

    def close(self) -> None:
        self.is_reusable = False
        self._socket.close()
        _open.pop(id(self), None)
        self.end_request()
        self.slot.leave()

    def __del__(self) -> None:
        if not hasattr(self, "is_for_read"):  # an interrupt cut `__init__` short
            return
        self._socket.close()
        if _open:  # late in the interpreter's exit, this module's names are None
            self.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def begin_connecting(self, address: Any) -> None:
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        number = self._socket.connect_ex(address)
        if number not in (0, errno.EINPROGRESS, errno.EWOULDBLOCK, errno.EINTR):
            raise OSError(number, os.strerror(number))

    def end_connecting(self) -> None:
        """Finish connecting, or raise why it failed, once `ready` has returned it."""
        if number := self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(number, os.strerror(number))

    def start_tls(self, context: ssl.SSLContext, host: str) -> None:
        without_fork(self._wrap, context, host)
        self._perform(lambda stream: stream.do_handshake(), self._stream)

    def _wrap(self, context: ssl.SSLContext, host: str) -> None:
        if self._is_tls:
            self._stream = NestedTls(self._stream, context, host)
        else:
            self._stream = self._socket = context.wrap_socket(
                self._socket, server_hostname=host, do_handshake_on_connect=False
            )
            _open[id(self)] = weakref.ref(self), self._socket
        self._is_tls = True

    def begin_request(self) -> None:
        traffic.unanswered[id(self)] = 0

    def end_request(self) -> None:
        traffic.unanswered.pop(id(self), None)

    def note_body(self, size: int) -> None:
        """Count `size` more bytes of a request's body."""
        counted = traffic.unanswered.get(id(self), 0)
        traffic.unanswered[id(self)] = min(counted + size, _HIDDEN_BYTES)

    def send(self, data: bytes | bytearray | memoryview) -> None:
        view = memoryview(data).cast("B")
        while view:
            view = view[self._perform(self._stream.send, view, to_send=True) :]
        self._is_drained = True

    def receive_more(self) -> bool:
        """Add to `buffered`. False if the peer has hung up."""
        if self._is_drained:
            self._wait()
        return self._keep(self._perform(self._stream.recv, _BUFFER_BYTES))

    def _keep(self, data: bytes) -> bool:
        self.buffered += data
        self._is_drained = len(data) < _BUFFER_BYTES and not self._is_tls
        traffic.received_at = time.monotonic()
        return bool(data)

    def receive_into(self, view: memoryview) -> int:
        """Receive what has arrived: at least one byte, unless the peer has hung up."""
        if buffered := self.buffered:
            count = min(len(view), len(buffered))
            view[:count], self.buffered = memoryview(buffered)[:count], buffered[count:]
            return count
        if self._is_drained:
            self._wait()
        if self._is_tls:
            count = self._perform(self._decrypt_into, view)
        else:
            count = self._perform(self._stream.recv_into, view)
        self._is_drained = count < len(view)
        traffic.received_at = time.monotonic()
        return count

    def _decrypt_into(self, view: memoryview) -> int:
        # Each call gives one record, of 16 KiB at most.
        read, size = self._stream.read, len(view)
        filled: int = read(size, view)
        try:
            while 0 < filled < size and (count := read(size - filled, view[filled:])):
                filled += count
        except _WOULD_BLOCK:
            pass
        return filled

    def has_news(self) -> bool:
        """Whether the peer has sent something or hung up. Does not wait."""
        try:
            self._keep(without_fork(self._stream.recv, _BUFFER_BYTES))
        except _WOULD_BLOCK:
            return False  # with TLS, also when only a session ticket has come
        except _SOCKET_ERRORS as error:
            if raised_by_signal_handler(error):
                raise
            self._is_drained = False
        return True

    def _perform(self, operation: Callable[[Any], T], argument: Any, to_send: bool = False) -> T:
        while True:
            self.slot.is_quiet = False
            try:
                return without_fork(operation, argument) if self._is_tls else operation(argument)
            except BlockingIOError:
                must_send = to_send
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as error:
                must_send = isinstance(error, ssl.SSLWantWriteError)
            except _SOCKET_ERRORS as error:
                raise network_error(error)  # noqa: B904  it has its cause
            self._wait(must_send)

    def _wait(self, to_send: bool = False) -> None:
        """Wait until the socket is ready, or nothing has moved for `timeout`.

        Turns are added up, and no clock is read, so the time for which a signal handler or a
        debugger holds the thread is not taken for the peer's silence.
        """
        turn = min(POLL_SECONDS, self.timeout)
        silence = grace = 0.0
        unsent = None
        while not ready((self,), to_send, turn):
            silence += turn
            if traffic.unanswered.get(id(self)):
                before, unsent = unsent, self._bytes_unacknowledged()
                if before is not None and unsent < before:
                    silence = 0.0
                hidden_seconds = traffic.bytes_unanswered() / _SLOW_BYTES_PER_SECOND
                grace = max(grace, min(hidden_seconds, _LONGEST_GRACE_SECONDS))
            if silence >= self.timeout + grace:
                raise SilenceError(self.timeout)

    def _bytes_unacknowledged(self) -> int:
        """What is left in the kernel's send buffer, which can hold minutes of a slow upload."""
        try:
            if sys.platform == "linux":
                count = fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4))
                return int.from_bytes(count, sys.byteorder)
            if sys.platform == "darwin":
                return self._socket.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)
        except _SOCKET_ERRORS as error:
            if raised_by_signal_handler(error):
                raise
        return 0


def first_to_answer(connections: Sequence[Connection], seconds: float) -> Connection | None:
    """The first on which a reply begins, or that breaks. None after `seconds`."""
    while seconds > 0:
        turn = min(POLL_SECONDS, seconds)
        found = ready(connections, False, turn)
        for connection in found:
            if connection.has_news():
                return connection
        if not found:
            seconds -= turn
    return None


def ready(connections: Sequence[Connection], to_send: bool, seconds: float) -> list[Connection]:
    """Those that can be written to, or read from, within `seconds`."""
    found, owner = _poll(connections, to_send, seconds), current_owner()
    owner.note_activity()
    if not found and (to_send or connections[0].is_for_read):
        owner.check()
    return found


def _poll(connections: Sequence[Connection], to_send: bool, seconds: float) -> list[Connection]:
    by_number = {}
    for connection in connections:
        connection.slot.is_quiet = False
        if (number := connection.fileno()) < 0:
            raise NetworkError("the connection was closed")
        by_number[number] = connection
    if not hasattr(select, "poll"):
        numbers = list(by_number)
        lists = ([], numbers, numbers) if to_send else (numbers, [], numbers)
        return [by_number[each] for found in select.select(*lists, seconds) for each in found]
    poller = select.poll()
    for number in by_number:
        poller.register(number, select.POLLOUT if to_send else select.POLLIN)
    return [by_number[number] for number, _ in poller.poll(1000 * seconds)]
