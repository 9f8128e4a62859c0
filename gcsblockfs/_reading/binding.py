"""The version that an open file is bound to.

An open that was answered from cached metadata may be bound to a version that is already gone.
Until something of that version has reached the caller, the file can still move to the live one,
which is just as if the open had asked the server.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from gcsblockfs._reading.cached_object import CachedObject
from gcsblockfs._reading.reader import Content, Reader
from gcsblockfs._reading.versions import Name
from gcsblockfs._sources.fetcher import VersionGoneError

T = TypeVar("T")


class Binding:
    def __init__(self, reader: Reader, name: Name, content: Content, is_final: bool) -> None:
        self.content = content
        self.is_final = is_final
        self.is_size_known = False
        self._reader = reader
        self._name = name
        self._ticket = reader.cache.metadata.ticket()
        self._opened_at = datetime.now(UTC)

    def use(self, read: Callable[[Content], T]) -> T:
        """Read from the bound version, which is final from then on."""
        content = self.content
        try:
            found = read(content)
        except VersionGoneError:
            if not self._move_on(content):
                raise
            found = read(self.content)
        self.is_final = True
        return found

    def confirm(self) -> None:
        """Settle the version before its size is relied on, by reading what is wanted next."""
        if not self.is_final and isinstance(self.content, CachedObject):
            self.use(lambda content: content.read(max(0, content.size - 1), content.size))

    def _move_on(self, gone: Content) -> bool:
        is_own_write = self._reader.cache.metadata.is_overtaken(self._ticket, self._name.path)
        self._reader.versions.forget(self._name)
        if self.is_final or is_own_write:
            return self.content is not gone
        try:
            live = self._reader.describe(self._name, with_details=True)
        except FileNotFoundError:
            return False
        # Skewed clocks can only turn a recovery into an error, or the reverse: never mix versions.
        created = (live.version.details or {}).get("ctime")
        is_newer = isinstance(created, datetime) and created.astimezone(UTC) > self._opened_at
        if self.is_final or is_newer or (self.is_size_known and live.size != gone.size):
            return self.content is not gone
        self.content, self.is_final = live, True
        return True
