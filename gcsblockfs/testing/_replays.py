"""Idempotency tokens: a change that is sent again gets its first reply, and is not redone."""

import threading
from collections.abc import Callable

from cachetools import TTLCache

from gcsblockfs.testing._clock import Clock
from gcsblockfs.testing._messages import Reply
from gcsblockfs.testing._routes import Call

_TOKEN_HEADER = "x-goog-gcs-idempotency-token"
_OPERATIONS = ("upload", "move", "delete", "patch")
_REMEMBERED_SECONDS = 60
_MAX_REMEMBERED = 100_000


class Replays:
    def __init__(self, clock: Clock) -> None:
        # Held during the change, so that a duplicate which overlaps it waits for its reply.
        self._lock = threading.Lock()
        self._replies = TTLCache[tuple[str, ...], Reply](
            _MAX_REMEMBERED, _REMEMBERED_SECONDS, clock.now
        )

    def once(self, call: Call, perform: Callable[[], Reply]) -> Reply:
        """Perform the call unless it has succeeded lately. A refusal is raised, so not kept."""
        token = call.request.headers.get(_TOKEN_HEADER)
        if not token or call.operation not in _OPERATIONS:
            return perform()
        key = (token, call.operation, call.bucket, call.name)
        with self._lock:
            reply = self._replies.get(key)
            if reply is None:
                reply = self._replies[key] = perform()
            return reply
