"""Puts a reply on the wire, at the network's pace and with the faults that act on bodies."""

from dataclasses import replace

from gcsblockfs.testing._connection import Connection, Disconnected
from gcsblockfs.testing._faults import Fault, with_one_byte_flipped
from gcsblockfs.testing._log import TrafficLog
from gcsblockfs.testing._messages import NO_BYTES, Reply
from gcsblockfs.testing._network import Network, Pacer

# Up to here, copying the body behind the head is cheaper than a second system call.
_COALESCE_BYTES = 16 * 1024
_HANG_UP_POLL_SECONDS = 0.01
_DEFAULT_DRIP_PIECES = 10
_DEFAULT_DRIP_SECONDS = 0.1


class Delivery:
    """The sending of one reply."""

    def __init__(
        self, connection: Connection, reply: Reply, network: Network, log: TrafficLog, date: str
    ) -> None:
        self._connection = connection
        self._reply = reply
        self._network = network
        self._log = log
        self._pacer = Pacer(network, network.down)
        self._unsent_head = reply.head(date)
        self._is_chunked = not isinstance(reply.body, memoryview)

    def run(self, fault: Fault) -> None:
        body = self._reply.body
        if fault.kind == "lose_reply":
            raise Disconnected
        if self._reply.is_head_only:
            body, self._is_chunked = NO_BYTES, False
            self._reply = replace(self._reply, body=body)
        if fault.kind in ("cut", "stall"):
            self._send_interrupted(self._reply.whole_body(), fault)
        elif fault.kind == "drip":
            self._send_in_drips(self._reply.whole_body(), fault)
        elif fault.kind == "corrupt":
            self._send(with_one_byte_flipped(self._reply.whole_body()))
        elif isinstance(body, memoryview):
            self._send(body)
        else:
            self._send_head()
            for piece in body:
                self._send(memoryview(piece))
        self._send_head()
        if self._is_chunked:
            self._connection.send(b"0\r\n\r\n")

    def _send_interrupted(self, body: memoryview, fault: Fault) -> None:
        after = fault.params.get("after", len(body) // 2)
        if after is not None:
            self._send_head()
            self._send(body[:after])
        if fault.kind == "cut":
            raise Disconnected
        while not fault.released.wait(_HANG_UP_POLL_SECONDS):
            self._connection.check_client_is_there()
        self._pacer = Pacer(self._network, self._network.down)  # a stall earns no burst
        self._send(body[after:])

    def _send_in_drips(self, body: memoryview, fault: Fault) -> None:
        pieces = fault.params.get("pieces", _DEFAULT_DRIP_PIECES)
        for index in range(pieces):
            if index:
                fault.released.wait(fault.params.get("seconds", _DEFAULT_DRIP_SECONDS))
            self._send(body[len(body) * index // pieces : len(body) * (index + 1) // pieces])

    def _send_head(self) -> None:
        if self._unsent_head:
            self._connection.send(self._unsent_head)
            self._unsent_head = b""

    def _send(self, data: memoryview) -> None:
        if len(data) > _COALESCE_BYTES or self._pacer.is_limited:
            self._send_head()
        if data and self._pacer.is_limited:
            self._connection.check_client_is_there()  # one that has left takes no turn
        step = self._pacer.slice_bytes
        for offset in range(0, len(data), step):
            piece = data[offset : offset + step]
            self._pacer.wait_for(len(piece))
            # Counted first and taken back on failure, so a client never holds uncounted bytes.
            self._count(len(piece))
            framed = b"%x\r\n" % len(piece) + piece + b"\r\n" if self._is_chunked else piece
            try:
                self._connection.send(self._unsent_head + framed if self._unsent_head else framed)
            except Disconnected as hang_up:
                self._count(-min(hang_up.unsent_bytes, len(piece)))
                raise
            self._unsent_head = b""

    def _count(self, byte_count: int) -> None:
        if self._reply.is_object_data:
            self._log.count_sent(byte_count)
