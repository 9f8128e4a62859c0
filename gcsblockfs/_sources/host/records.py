"""The metadata that the processes of a host share, by credential: versions and listings.

This only keeps and dates them. Whether one is still fresh is for the catalog to say.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import marshal
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from gcsblockfs._sources.fetcher import ObjectVersion, Source
from gcsblockfs._sources.host import journal
from gcsblockfs._sources.host.folder import LISTINGS, SHARDS, charge_of, listing_name
from gcsblockfs._sources.host.journal import Journal, key_of
from gcsblockfs._sources.paths import folder_of, folders_above

if TYPE_CHECKING:  # it needs POSIX, and the catalog imports this module everywhere
    from gcsblockfs._sources.host.shared import SharedFolder

# The journals are not in the ledger. Together they take this share of its limit on top of it.
_SHARE_OF_LIMIT = 32
# A shorter file would take a page all the same.
_JOURNAL_BYTES = range(4096, (1 << 20) + 1)
_LISTINGS_JOURNAL_BYTES = 64 << 10
# Listings are stored with `marshal`, whose format belongs to one version of Python.
_LISTING_FORMAT = (1, *sys.version_info[:2])
_FIELDS = [each.name for each in dataclasses.fields(ObjectVersion) if each.name != "details"]


class Date(NamedTuple):
    """When a request began, by three clocks."""

    wall_ns: int
    clock: float
    server: float | None

    def age(self, clock: Callable[[], float]) -> float | None:
        """Its age, by the worse of two clocks: one can be set, and one restarts with the host."""
        elapsed = (time.time_ns() - self.wall_ns) / 1e9
        return None if elapsed < 0 else max(elapsed, clock() - self.clock)


class Record(NamedTuple):
    version: ObjectVersion
    # None if all that is known is that blocks of the version were stored.
    date: Date | None


def _encode_time(value: object) -> dict[str, str]:
    if isinstance(value, datetime):
        return {"$time": value.isoformat()}
    raise TypeError


def _decode_time(value: dict[str, Any]) -> Any:
    return datetime.fromisoformat(value["$time"]) if "$time" in value else value


def _encode(version: ObjectVersion, date: Date | None, most_bytes: int) -> bytes:
    """Encode a version, with its details if they are short and come back as they are."""
    fields = {name: value for name in _FIELDS if (value := getattr(version, name)) is not None}
    with contextlib.suppress(TypeError, ValueError):
        if version.details is not None and date is not None:
            text = json.dumps([date, {**fields, "details": version.details}], default=_encode_time)
            details = json.loads(text, object_hook=_decode_time)[1]["details"]
            if len(text) <= most_bytes and details == version.details:
                return text.encode()
    try:
        return json.dumps([date, fields], separators=(",", ":")).encode()
    except TypeError:  # a fetcher's own types
        return b""


class Records:
    def __init__(self, shared: SharedFolder, source: Source, limit: int | None) -> None:
        self.shared = shared
        self._source = source
        self._limit = limit
        share = _JOURNAL_BYTES[-1] if limit is None else limit // (_SHARE_OF_LIMIT * SHARDS)
        self._journal_bytes = min(max(share, _JOURNAL_BYTES[0]), _JOURNAL_BYTES[-1])

    def key(self, path: str) -> bytes:
        return key_of(self._source.host_scope(), path)

    # Versions

    def version(self, path: str) -> Record | None:
        """The last that was recorded, even if the name has changed since."""
        key = self.key(path)
        with self.shared.tolerating():
            folder = self.shared.folder
            if folder is not None and (line := Journal(folder, key[:2].decode()).get(key)):
                with contextlib.suppress(TypeError, ValueError):  # a later release's fields
                    date, fields = json.loads(line, object_hook=_decode_time)
                    return Record(ObjectVersion(**fields), date and Date(*date))
        return None

    def keep_version(self, path: str, version: ObjectVersion | None, date: Date | None) -> None:
        """Record a name's version, or with None that it is gone."""
        key, room = self.key(path), self._journal_bytes
        line = b"" if version is None else _encode(version, date, min(4096, room // 4))
        with self.shared.tolerating():
            if (ledger := self.shared.ledger()) is not None:
                journal.append(ledger.folder, key[:2].decode(), key, line, room)

    # Listings: for each folder, the latest flat one and the latest of one level

    def _listing_key(self, scope: str, folder: str, flat: bool) -> bytes:
        return key_of(scope, _LISTING_FORMAT, flat, folder)

    def listings_above(self, path: str) -> Iterator[tuple[str, bool, Date]]:
        """The prefix, flatness and date of each that could hold `path`."""
        scope, heads = self._source.host_scope(), None
        with self.shared.tolerating():
            heads = self.shared.folder and Journal(self.shared.folder, LISTINGS)
        if not heads:
            return
        for folder, flat in [(folder_of(path), False), *((f, True) for f in folders_above(path))]:
            if line := heads.get(self._listing_key(scope, folder, flat)):
                prefix, date = json.loads(line)
                if path.startswith(prefix):
                    yield prefix, flat, Date(*date)

    def listing(self, prefix: str, flat: bool, date: Date) -> Any:
        """What `keep_listing` was given, or None."""
        key = self._listing_key(self._source.host_scope(), folder_of(prefix), flat)
        with self.shared.tolerating():
            if data := self.shared.folder and self.shared.folder.read_checked(listing_name(key)):
                head, content = marshal.loads(data)
                return content if head == (prefix, date.wall_ns) else None
        return None

    def keep_listing(self, prefix: str, flat: bool, date: Date, content: Any) -> None:
        key = self._listing_key(self._source.host_scope(), folder_of(prefix), flat)
        data = marshal.dumps(((prefix, date.wall_ns), content))
        if self._limit is not None and len(data) > self._limit // 4:
            return  # it would push the blocks out
        with self.shared.tolerating():
            ledger = self.shared.ledger()
            if ledger is not None and ledger.reserve(charge_of(len(data)), self._limit):
                ledger.folder.write(listing_name(key), memoryview(data))
                head = json.dumps([prefix, date]).encode()
                journal.append(ledger.folder, LISTINGS, key, head, _LISTINGS_JOURNAL_BYTES)
