"""The request log and the traffic counters."""

import threading
from collections import deque
from dataclasses import dataclass

from gcsblockfs.testing._routes import Call

_MAX_ENTRIES = 100_000


@dataclass(slots=True)
class LoggedRequest:
    """One request as the server saw it.

    `bucket` and `name` are empty where the operation has none; for a rewrite or a move they
    are the source's. `headers` has lower-case keys. `status` is 0 until the server has chosen
    its reply, which is before it sends any of it. `api` is "json" or "xml".
    """

    operation: str
    method: str
    bucket: str
    name: str
    query: dict[str, str]
    headers: dict[str, str]
    status: int = 0
    api: str = "json"


class TrafficLog:
    def __init__(self) -> None:
        self._lock = threading.Lock()  # guards every write, and reads of the entries
        self._entries: deque[LoggedRequest] = deque(maxlen=_MAX_ENTRIES)
        self.request_count = 0
        self.bytes_sent = 0
        self.bytes_received = 0
        self.faults_injected = 0

    def record(self, call: Call, *, inside_batch: bool = False) -> LoggedRequest:
        request = call.request
        entry = LoggedRequest(
            call.operation,
            request.method,
            call.bucket,
            call.name,
            request.query,
            request.headers,
            api=call.api,
        )
        with self._lock:
            self._entries.append(entry)
            self.bytes_received += len(call.data)
            if not inside_batch:
                self.request_count += 1
        return entry

    def count_sent(self, byte_count: int) -> None:
        with self._lock:
            self.bytes_sent = max(self.bytes_sent + byte_count, 0)  # a reset may come between

    def count_received(self, byte_count: int) -> None:
        with self._lock:
            self.bytes_received += byte_count

    def count_fault(self) -> None:
        with self._lock:
            self.faults_injected += 1

    def entries(self) -> list[LoggedRequest]:
        with self._lock:
            return list(self._entries)

    def reset(self) -> None:
        with self._lock:
            self._entries.clear()
            self.request_count = self.bytes_sent = self.bytes_received = self.faults_injected = 0
