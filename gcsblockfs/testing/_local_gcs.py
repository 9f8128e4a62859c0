"""The public face of the local server."""

import copy
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from gcsblockfs.testing._access import ALL_PERMISSIONS
from gcsblockfs.testing._clock import Clock
from gcsblockfs.testing._features import checked_features
from gcsblockfs.testing._listener import Listener
from gcsblockfs.testing._log import LoggedRequest
from gcsblockfs.testing._messages import ApiError
from gcsblockfs.testing._network import Network
from gcsblockfs.testing._service import Service


class LocalGCS:
    """An in-memory server for the GCS APIs on 127.0.0.1, running inside a `with` block.

    Paths are "bucket/name". Every method is safe to call from any thread. Those that set up or
    inspect objects bypass the network, so they are not logged, shaped, faulted or refused.

    Args:
        latency: Seconds added to each request.
        stream_rate: Bytes per second for each body, in either direction; None for no limit.
        link_rate: Bytes per second for all bodies together, in each direction; None for no limit.
        connect_latency: Seconds from the opening of a connection until it serves a request.
        clock: Gives the time of day in seconds since 1970, for `Date` and the dates of objects.
        object_age: How many seconds in the past `put` dates its objects.
        without: Features that this endpoint lacks, such as "xml"; docs/testing.md lists them.
        port: The port to listen on; 0 picks a free one.
        ssl_context: A server-side context, to serve HTTPS.
        page_size: The most entries in one page of a listing.
    """

    def __init__(
        self,
        *,
        latency: float = 0.0,
        stream_rate: float | None = None,
        link_rate: float | None = None,
        connect_latency: float = 0.0,
        clock: Callable[[], float] = time.time,
        object_age: float = 0.0,
        without: Iterable[str] = (),
        port: int = 0,
        ssl_context: ssl.SSLContext | None = None,
        page_size: int = 1000,
    ) -> None:
        scheme = "https" if ssl_context else "http"
        network = Network(latency, stream_rate, link_rate, connect_latency)
        self._service = Service(network, Clock(clock), page_size, scheme)
        self._store = self._service.store
        self.object_age = object_age
        self.without = without
        self._port = port
        self._ssl_context = ssl_context
        self._listener: Listener | None = None
        self._url: str | None = None
        self.page_size = page_size  # the setter checks it

    def __enter__(self) -> Self:
        if self._listener:
            raise RuntimeError("this LocalGCS is already running")
        self._service.network.open()
        self._listener = Listener(self._port, self._ssl_context, self._service.serve)
        self._url = self._listener.url
        return self

    def __exit__(self, *exc_info: object) -> None:
        listener, self._listener = self._listener, None
        if listener:
            # Clients are cut off first, so that a released stall cannot finish its reply.
            listener.disconnect_all()
            self._service.network.closing.set()
            self._service.faults.clear()
            listener.join()

    # Where to connect

    @property
    def url(self) -> str:
        """The endpoint, such as "http://127.0.0.1:49152"."""
        if self._url is None:
            raise RuntimeError("LocalGCS has no URL until its `with` block is entered")
        return self._url

    @property
    def storage_options(self) -> dict[str, Any]:
        """Arguments that point an fsspec filesystem at this server."""
        return {"endpoint_url": self.url, "token": "anon"}

    @property
    def token_uri(self) -> str:
        """The OAuth endpoint, which issues tokens with all permissions."""
        return f"{self.url}/token"

    # Settings

    @property
    def latency(self) -> float:
        """Seconds added to each request."""
        return self._service.network.latency

    @latency.setter
    def latency(self, seconds: float) -> None:
        self._service.network.latency = seconds

    @property
    def stream_rate(self) -> float | None:
        """Bytes per second for each body, or None for no limit."""
        return self._service.network.stream_rate

    @stream_rate.setter
    def stream_rate(self, bytes_per_second: float | None) -> None:
        self._service.network.stream_rate = bytes_per_second

    @property
    def link_rate(self) -> float | None:
        """Bytes per second for all bodies together, in each direction, or None for no limit."""
        return self._service.network.link_rate

    @link_rate.setter
    def link_rate(self, bytes_per_second: float | None) -> None:
        self._service.network.link_rate = bytes_per_second

    @property
    def connect_latency(self) -> float:
        """Seconds from the opening of a connection until it serves a request."""
        return self._service.network.connect_latency

    @connect_latency.setter
    def connect_latency(self, seconds: float) -> None:
        self._service.network.connect_latency = seconds

    @property
    def page_size(self) -> int:
        """The most entries in one page of a listing."""
        return self._service.page_size

    @page_size.setter
    def page_size(self, entries: int) -> None:
        if entries < 1:
            raise ValueError(f"page_size must be at least 1, not {entries}")
        self._service.page_size = entries

    @property
    def without(self) -> frozenset[str]:
        """The features that this endpoint lacks."""
        return self._service.without

    @without.setter
    def without(self, features: Iterable[str]) -> None:
        self._service.without = checked_features(features)
        self._store.with_md5 = "md5" not in self._service.without

    @property
    def min_part_size(self) -> int:
        """The fewest bytes in any part of a multipart upload but the last."""
        return self._service.multipart.min_part_size

    @min_part_size.setter
    def min_part_size(self, byte_count: int) -> None:
        self._service.multipart.min_part_size = byte_count

    @property
    def token_lifetime(self) -> float:
        """The `expires_in` of issued tokens, in seconds. Only `revoke` ends a token."""
        return self._service.access.token_lifetime

    @token_lifetime.setter
    def token_lifetime(self, seconds: float) -> None:
        self._service.access.token_lifetime = seconds

    # Time of day

    @property
    def object_age(self) -> float:
        """How many seconds in the past `put` dates its objects. Uploads are dated now."""
        return self._store.object_age

    @object_age.setter
    def object_age(self, seconds: float) -> None:
        self._store.object_age = seconds

    def now(self) -> float:
        """Return the server's time of day, in seconds since 1970."""
        return self._store.clock.now()

    def advance(self, seconds: float) -> None:
        """Move the server's time of day on, which makes every object that much older."""
        with self._store.lock:
            self._store.clock.offset += seconds

    # Buckets and objects

    def create_bucket(
        self,
        name: str,
        *,
        versioning: bool = False,
        requester_pays: bool = False,
        hierarchical: bool = False,
        zonal: bool = False,
        public: bool = False,
    ) -> None:
        """Create a bucket, or give an existing one these settings. Zonal implies hierarchical.

        The downloads of a `public` bucket pass a cache, which may serve them stale for an hour.
        """
        with _as_builtin_errors(name), self._store.lock:
            bucket = self._store.ensure_bucket(name)
            bucket.versioning, bucket.requester_pays = versioning, requester_pays
            bucket.zonal, bucket.public = zonal, public
            bucket.set_hierarchical_locked(hierarchical or zonal)

    def put(
        self,
        path: str,
        data: bytes | bytearray | memoryview,
        *,
        age: float | None = None,
        **resource_fields: Any,
    ) -> int:
        """Store an object, creating its bucket if need be, and return its generation.

        Fields have their JSON API names, such as `contentEncoding` and `metadata`. The object is
        dated `age` seconds in the past; the default is `object_age`.
        """
        bucket, name = _split(path)
        fields = copy.deepcopy(resource_fields)
        with _as_builtin_errors(path):
            return self._store.put(bucket, [name], bytes(data), fields, age)[0]

    def put_many(
        self, bucket: str, names: Iterable[str], data: bytes = b"", *, age: float | None = None
    ) -> None:
        """Store the same data under many names, holding it only once."""
        with _as_builtin_errors(bucket):
            self._store.put(bucket, names, bytes(data), {}, age)

    def get(self, path: str) -> bytes:
        """Return the live object's bytes as stored, or raise `KeyError`."""
        with _as_builtin_errors(path):
            return self._store.find(*_split(path)).content.data

    def delete(self, path: str) -> None:
        """Delete the live object, or raise `KeyError`."""
        with _as_builtin_errors(path):
            self._store.delete(*_split(path), {})

    def grow(self, path: str, data: bytes | bytearray | memoryview, *, lag: bool = False) -> None:
        """Append to an object within its generation, as writers to zonal buckets do.

        With `lag`, its metadata keeps the old size and checksum until a `grow` without it.
        """
        with _as_builtin_errors(path):
            self._store.grow(*_split(path), bytes(data), lag=lag)

    def names(self, bucket: str) -> list[str]:
        """Return the sorted names of a bucket's live objects, or raise `KeyError`."""
        with _as_builtin_errors(bucket), self._store.lock:
            return sorted(self._store.bucket(bucket).live)

    def folders(self, bucket: str) -> list[str]:
        """Return the sorted folders of a hierarchical bucket, each with its final slash."""
        with _as_builtin_errors(bucket), self._store.lock:
            return list(self._store.bucket(bucket).folder_names)

    def create_folder(self, path: str) -> None:
        """Create a folder, and those above it, in a hierarchical bucket."""
        bucket_name, name = _split(path.removesuffix("/") + "/")
        with _as_builtin_errors(path), self._store.lock:
            bucket = self._store.bucket(bucket_name)
            if not bucket.hierarchical:
                raise ValueError(f"the bucket {bucket_name!r} is not hierarchical")
            bucket.add_folder_locked(name)

    # Traffic

    @property
    def requests(self) -> list[LoggedRequest]:
        """The latest 100,000 requests, oldest first. Each is logged before it is answered."""
        return self._service.log.entries()

    @property
    def request_count(self) -> int:
        """Requests received; a batch counts once."""
        return self._service.log.request_count

    @property
    def bytes_sent(self) -> int:
        """Bytes of object data sent, including those of replies that the client gave up on."""
        return self._service.log.bytes_sent

    @property
    def bytes_received(self) -> int:
        """Bytes of object data received, whether or not they were kept."""
        return self._service.log.bytes_received

    @property
    def faults_injected(self) -> int:
        """How many times a fault has fired."""
        return self._service.log.faults_injected

    @property
    def open_connections(self) -> int:
        """Connections that the server has not yet seen closed."""
        listener = self._listener
        return listener.open_connections if listener else 0

    @property
    def open_uploads(self) -> int:
        """Resumable and multipart uploads that are neither finished nor cancelled."""
        return self._service.uploads.open_count + self._service.multipart.open_count

    @property
    def open_parts(self) -> list[tuple[str, int, int]]:
        """The path, number and size of each part of an unfinished upload. GCS bills for these."""
        return self._service.multipart.open_parts()

    def reset_counters(self) -> None:
        """Empty `requests`, and zero the counts of requests, bytes and faults."""
        self._service.log.reset()

    # Permissions

    def grant(
        self, token: str | None, permissions: Iterable[str] = ALL_PERMISSIONS, *, prefix: str = ""
    ) -> None:
        """Set the permissions of a bearer token, or with None those of anonymous callers.

        The server is open to all until the first grant. With a `prefix` such as "bucket/team/",
        the permissions hold only on paths that start with it, beside those of other prefixes.
        """
        self._service.access.grant(token, permissions, prefix)

    def revoke(self, token: str | None) -> None:
        """Forget a token, so that requests with it get 401 once permissions are in force."""
        self._service.access.revoke(token)

    # Faults

    def inject(
        self,
        kind: str,
        *,
        operation: str | None = None,
        name: str | None = None,
        times: int | None = 1,
        skip: int = 0,
        probability: float = 1.0,
        **params: Any,
    ) -> None:
        """Make coming requests misbehave. Of the faults that match one, the oldest fires.

        Args:
            kind: What goes wrong; docs/testing.md lists the kinds and their `params`.
            operation: Match only this operation.
            name: Match only this object name, without the bucket.
            times: How often to fire; None for no end.
            skip: How many matching requests to let pass first.
            probability: The chance of firing on a match, drawn from a seeded source.

        Raises:
            ValueError: The kind, the operation or a parameter is unknown or does not fit.
        """
        self._service.faults.add(
            kind,
            operation=operation,
            name=name,
            times=times,
            skip=skip,
            probability=probability,
            **params,
        )

    def clear_faults(self) -> None:
        """Drop all faults, and let stalled, delayed and dripping replies finish."""
        self._service.faults.clear()


def _split(path: str) -> tuple[str, str]:
    bucket, _, name = path.partition("/")
    return bucket, name


@contextmanager
def _as_builtin_errors(key: str) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        raise (KeyError(key) if error.status == 404 else ValueError(str(error))) from None
