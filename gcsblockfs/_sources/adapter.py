"""A two-method `ObjectFetcher` as a `Source`."""

from __future__ import annotations

import numbers
import uuid

from gcsblockfs._base.counters import Counters
from gcsblockfs._base.link import Link
from gcsblockfs._base.registry import Registry
from gcsblockfs._base.status import Code, StatusError, as_status_error, invalid, not_found
from gcsblockfs._sources.fetcher import Body, ObjectFetcher, ObjectVersion, Source, version_gone


class _FetchedBody(Body):
    def __init__(self, data: memoryview, start: int) -> None:
        self._data = data
        self._start = self.position = start
        self.end = start + len(data)

    def readinto(self, view: memoryview) -> int:
        offset = self.position - self._start
        piece = self._data[offset : offset + len(view)]
        view[: len(piece)] = piece
        self.position += len(piece)
        return len(piece)


class _OwnScope:
    """Holds its fetcher, so that no other object takes the fetcher's id while the scope lives."""

    def __init__(self, fetcher: ObjectFetcher) -> None:
        self.fetcher = fetcher
        self.name = uuid.uuid4().hex


_own_scopes: Registry[_OwnScope] = Registry()


class FetcherSource(Source):
    """Adapts a two-method fetcher, counting its calls and trusting none of its answers."""

    def __init__(self, fetcher: ObjectFetcher, counters: Counters, is_shared_by_host: bool) -> None:
        if not isinstance(fetcher, ObjectFetcher):
            raise invalid(f"fetcher={fetcher!r}: expected an object with `stat` and `fetch`")
        self._fetcher = fetcher
        self._counters = counters
        # A fetcher hands over each range whole, so latency and rate cannot be told apart.
        self.link = Link()
        self.link.assume(latency=0.04, bandwidth=800e6)
        if isinstance(identity := getattr(fetcher, "identity", None), str):
            self.scope = f"{type(fetcher).__qualname__} {identity}"
        elif is_shared_by_host:
            raise invalid(
                f"cache_dir needs a text attribute `identity` on {type(fetcher).__name__}, "
                "equal only among fetchers that serve the same bytes with the same permissions"
            )
        else:
            self._own_scope = _own_scopes.get(id(fetcher), lambda: _OwnScope(fetcher))
            self.scope = self._own_scope.name

    def stat(self, path: str, generation: str | None = None) -> ObjectVersion:
        self._counters.add("requests")
        try:
            version = self._fetcher.stat(path)
        except Exception as error:
            raise as_status_error(error, path)  # noqa: B904 (it chains the cause)
        size = version.size if isinstance(version, ObjectVersion) else None
        if not isinstance(size, numbers.Integral) or version.size < 0:
            raise StatusError(Code.INTERNAL, f"{path}: the fetcher's stat returned {version!r}")
        if generation not in (None, version.generation):
            raise not_found(f"{path}#{generation}")
        return version

    def open_range(
        self, path: str, version: ObjectVersion, start: int, end: int, retry: bool = True
    ) -> Body:
        self._counters.add("requests")
        try:
            fetched = self._fetcher.fetch(path, version.generation, start, end)
        except Exception as error:
            failure = as_status_error(error, path)
            if failure.code in (Code.NOT_FOUND, Code.FAILED_PRECONDITION):
                raise version_gone(path, version.generation) from error
            raise failure  # noqa: B904 (it chains the cause)
        try:
            data = memoryview(fetched).cast("B")
        except TypeError:
            problem = f"a {type(fetched).__name__}"
        else:
            if len(data) == end - start:
                self._counters.add("bytes_fetched", len(data))
                return _FetchedBody(data, start)
            problem = f"{len(data)} bytes"
        raise StatusError(
            Code.INTERNAL, f"{path}: the fetcher returned {problem} for bytes {start}:{end}"
        )

    def open_inflated(self, path: str, version: ObjectVersion) -> Body:
        raise StatusError(
            Code.UNIMPLEMENTED,
            f"{path}: GCS serves it only decompressed and whole, which `fetcher=` cannot read",
        )
