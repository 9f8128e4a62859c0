"""`GCSFetcher`: the GCS source behind the two-method protocol."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from gcsblockfs._base.counters import Counters
from gcsblockfs._base.settings import Settings, parse_count
from gcsblockfs._gcs.download import GCSSource
from gcsblockfs._gcs.session import Session
from gcsblockfs._sources.fetcher import ObjectVersion, TranscodedError


class GCSFetcher:
    """The `ObjectFetcher` for Google Cloud Storage, for wrapping in one of your own.

    Paths are "bucket/name". The options are those of `GCSBlockFileSystem`.
    """

    def __init__(
        self,
        *,
        project: str | None = None,
        token: Any = None,
        endpoint_url: str | None = None,
        requester_pays: bool | str = False,
        hedge: bool | None = None,
        timeout: float | None = None,
        retry_deadline: float | None = None,
    ) -> None:
        tuning = {"hedge": hedge, "timeout": timeout, "retry_deadline": retry_deadline}
        account: dict[str, Any] = {
            "project": project,
            "token": token,
            "endpoint_url": endpoint_url,
            "requester_pays": requester_pays,
        }
        self._options = {**tuning, **account}
        self._source = GCSSource(Session(Settings.parse(**tuning), Counters(), **account))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_source"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        GCSFetcher.__init__(self, **self._options)

    def stat(self, path: str) -> ObjectVersion:
        return self._source.stat(path)

    def fetch(self, path: str, generation: str, start: int, end: int) -> bytes:
        if parse_count(path, "start", start) >= parse_count(path, "end", end):
            return b""
        # The object's size is not known here, only that it reaches the range's end.
        version = ObjectVersion(generation, end, is_growing=True)
        try:
            return self._read(path, version, start)
        except TranscodedError:
            return self._read(path, replace(version, content_encoding="gzip"), start)

    def _read(self, path: str, version: ObjectVersion, start: int) -> bytes:
        with self._source.open_range(path, version, start, version.size) as body:
            return body.read(version.size - start)
