"""Google's cache of public objects, which answers a download's URL as it did the first time.

It is as harsh as the evidence allows: it keeps refusals too, and on the XML API an unknown query
parameter does not pass it by.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import replace

from cachetools import TTLCache

from gcsblockfs.testing._clock import Clock
from gcsblockfs.testing._messages import ApiError, Reply
from gcsblockfs.testing._resources import StoredObject
from gcsblockfs.testing._routes import Call

_LIFETIME_SECONDS = 3600
_LARGEST_OBJECT = 10 << 20
_URLS = 10_000


class PublicCache:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._kept: TTLCache[Hashable, tuple[float, StoredObject | ApiError]] = TTLCache(
            _URLS, _LIFETIME_SECONDS, clock.now
        )

    def answer(
        self, call: Call, select: Callable[[], StoredObject], send: Callable[[StoredObject], Reply]
    ) -> Reply:
        """Send what `select` finds, or what it found for the same URL within the hour."""
        key = (call.api, call.request.path, frozenset(call.version_query().items()))
        with self._lock:
            kept_at, found = self._kept.get(key, (None, None))
            if found is None:
                try:
                    found = select()
                except ApiError as error:
                    found = error
                if isinstance(found, ApiError) or len(found.content.data) <= _LARGEST_OBJECT:
                    self._kept[key] = self._clock.now(), found
        reply = call.refusal(found) if isinstance(found, ApiError) else send(found)
        age = {} if kept_at is None else {"Age": str(int(self._clock.now() - kept_at))}
        return replace(reply, headers=reply.headers | age)
