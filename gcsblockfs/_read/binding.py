"""The version that an open file is bound to.

An open that was answered from cached metadata may be bound to a version that is already gone.
Until something of that version has reached the caller, the file can still move to the live one,
which is just as if the open had asked the server.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from gcsblockfs._base.waiting import Steps, block_on
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.changes import may_have_written
from gcsblockfs._read.cached_object import CachedObject
from gcsblockfs._read.reader import Content, Reader
from gcsblockfs._scheduler.scheduler import background
from gcsblockfs._sources.fetcher import VersionGoneError

T = TypeVar("T")


class Binding:
    def __init__(self, reader: Reader, name: Name, content: Content, is_final: bool) -> None:
        self._opened = content
        # `setdefault` is atomic, so threads that share the file settle on one version.
        self._final: dict[None, Content] = {None: content} if is_final else {}
        self.is_size_known = False
        self._reader = reader
        self._name = name
        self._asked_at = reader.versions.now()
        self._opened_at = datetime.now(UTC)

    @property
    def content(self) -> Content:
        return self._final.get(None, self._opened)

    @property
    def is_final(self) -> bool:
        return bool(self._final)

    def settle(self) -> Content:
        """Make the version final, because the caller is about to learn which it is."""
        return self._final.setdefault(None, self._opened)

    def use(self, read: Callable[[Content], T]) -> T:
        """Read from the bound version, which is final from then on."""

        async def reading(content: Content) -> T:
            return read(content)

        return block_on(self.using(reading))

    async def using(self, read: Callable[[Content], Steps[T]]) -> T:
        """`use`, as a coroutine."""
        content = self.content
        try:
            found = await read(content)
        except VersionGoneError:
            await background.call(self._move_on, self._name.path)
            if self.content is content:
                raise
        else:
            if self._final.setdefault(None, content) is content:
                return found
        return await read(self.content)

    def confirm(self, offset: int) -> None:
        """Settle the version before its size is relied on, by reading what is wanted next."""
        if not self.is_final and isinstance(self.content, CachedObject):

            def read_first(content: Content) -> bytes:
                start = max(0, content.size + offset)
                return content.read(start, min(start + 1, content.size))

            self.use(read_first)

    def close(self) -> None:
        self.content.close()

    def _move_on(self) -> None:
        is_own_write = may_have_written(self._asked_at, self._name.path)
        self._reader.versions.forget(self._name)
        if self.is_final or is_own_write:
            return
        try:
            trust = self._reader.versions.freshness.for_call()
            live = self._reader.describe(self._name, trust, with_details=True)
        except FileNotFoundError:
            return
        # Skewed clocks can only turn a recovery into an error, or the reverse: never mix versions.
        created = (live.version.details or {}).get("ctime")
        is_newer = isinstance(created, datetime) and created.astimezone(UTC) > self._opened_at
        if not is_newer and not (self.is_size_known and live.size != self._opened.size):
            self._final.setdefault(None, live)
