"""`GCSBlockFileSystem`: its options and its paths."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from fsspec.utils import stringify_path
from google.auth.credentials import Credentials

from gcsblockfs._base.settings import KiB, MiB, Settings, parse_flag, parse_size
from gcsblockfs._base.stats import Counters
from gcsblockfs._base.status import invalid
from gcsblockfs._catalog.listings import Listings
from gcsblockfs._catalog.versions import Name, Versions
from gcsblockfs._faces.account import Account
from gcsblockfs._faces.coroutines import Coroutines
from gcsblockfs._faces.options import listing_lifetime, refuse_unknown, token_for
from gcsblockfs._namespace.paths import as_given, as_root
from gcsblockfs._sources.adapter import FetcherSource
from gcsblockfs._sources.fetcher import ObjectFetcher, Source
from gcsblockfs._sources.gcs.download import GCSSource
from gcsblockfs._sources.gcs.faults import about
from gcsblockfs._sources.gcs.resources import split_object_path
from gcsblockfs._sources.gcs.session import Session

T = TypeVar("T")
Token = str | os.PathLike[str] | Mapping[str, Any] | Credentials | None

_PROTOCOL = re.compile(r"(gcsblock|gs|gcs)(://|::)")
_GENERATION = re.compile(r"(?:#|\?generation=)([0-9]+)\Z")
# The largest request of a writer, which holds at most two.
_UPLOAD_CHUNK_BYTES = 32 * MiB


class _Default(float):
    """A default that shows in the signature, and yields to gcsfs's name for the same option."""


class _Overridable(functools.cached_property[T]):
    """Computed at each use, unless a subclass assigns an attribute of the same name."""

    def __get__(self, instance: Any, owner: type[Any] | None = None) -> Any:
        return self if instance is None else self.func(instance)


class GCSBase(Coroutines):
    protocol: str | tuple[str, ...] = "gcsblock"

    def __init__(
        self,
        project: str | None = None,
        access: str = "full_control",
        token: Token = None,
        *,
        max_bytes: int | str | None = None,
        cache_block_size: int | str | None = 256 * KiB,
        metadata_ttl: float | None = _Default(5),
        read_ahead: bool | Literal["thrifty"] | None = True,
        hedge: bool | None = True,
        inflate: bool | None = True,
        parallel_upload: bool | None = False,
        timeout: float | None = _Default(20),
        retry_deadline: float | None = 120.0,
        fetcher: ObjectFetcher | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_dir_max_bytes: int | str | None = None,
        endpoint_url: str | None = None,
        requester_pays: bool | str | None = False,
        version_aware: bool | None = False,
        default_location: str | None = None,
        block_size: int | str | None = _UPLOAD_CHUNK_BYTES,
        requests_timeout: float | None = None,
        anon: bool | None = False,
        **kwargs: Any,
    ) -> None:
        """Makes no request. `None` means an option's default, and a size may be text: "64MiB".

        Args:
            project: For listing and creating buckets. By default, that of the credentials.
            access: The scope of the credentials: "read_only", "read_write" or "full_control".
            token: A key (its path, JSON text or dict), google-auth credentials, an access token,
                "anon", "cloud" or "google_default". By default, the application default
                credentials, or anonymous if there are none.
            max_bytes: All that the cache holds; 0 turns it off. By default 512 MiB, or a quarter
                of the memory limit of the process's control group if that is less.
            cache_block_size: The unit of caching.
            metadata_ttl: Seconds for which versions and listings are trusted.
            read_ahead: Fetch what is predicted; with "thrifty", only while that wastes little.
            hedge: Send a second copy of a read that is much slower than its peers.
            inflate: Decompress objects that have `Content-Encoding: gzip`.
            parallel_upload: Send large objects in parts, side by side.
            timeout: Seconds without progress before a request is tried again.
            retry_deadline: Seconds without progress after which no further attempt starts.
            fetcher: Your own source of bytes, in place of GCS.
            cache_dir: A folder in which the host's processes share blocks.
            cache_dir_max_bytes: The limit of that folder.
            endpoint_url: By default STORAGE_EMULATOR_HOST, or else Google's.
            requester_pays: True to bill `project`, or the project to bill.
            version_aware: Read `path#123` as that generation.
            default_location: Where `mkdir` creates buckets.
            block_size: The largest upload request of a writer, which holds at most twice that.
            requests_timeout: gcsfs's name for `timeout`.
            anon: The same as `token="anon"`.
            **kwargs: Options of other filesystems. Harmless ones are ignored and unknown ones
                warned about; those that could change rights or data raise `ValueError`.
        """
        kwargs.pop("_fetcher_id", None)
        clock = kwargs.pop("_clock", None)
        if kwargs.get("session_kwargs") == {"trust_env": True}:  # proxies are always honoured
            del kwargs["session_kwargs"]
        refuse_unknown(type(self).__name__, kwargs)
        if isinstance(metadata_ttl, _Default | None):
            metadata_ttl = listing_lifetime(kwargs, Settings.metadata_ttl)
        settings = self._settings = Settings.parse(
            max_bytes=max_bytes,
            cache_block_size=cache_block_size,
            metadata_ttl=metadata_ttl,
            read_ahead=read_ahead,
            hedge=hedge,
            inflate=inflate,
            parallel_upload=parallel_upload,
            timeout=requests_timeout if isinstance(timeout, _Default | None) else timeout,
            retry_deadline=retry_deadline,
            cache_dir=cache_dir,
            cache_dir_max_bytes=cache_dir_max_bytes,
            clock=clock,
        )
        token, access = token_for(token, anon), access or "full_control"

        def create_source(counters: Counters) -> Source:
            self._session = Session(
                settings,
                counters,
                project=project,
                access=access,
                token=token,
                endpoint_url=endpoint_url,
                requester_pays=requester_pays or False,
            )
            self._gcs = GCSSource(self._session)
            if fetcher is None:
                return self._gcs
            return FetcherSource(fetcher, counters, is_shared_by_host=cache_dir is not None)

        super().__init__(settings, create_source, lambda: bool(self._session.requester_pays))
        self._take_async_options(kwargs)
        self.version_aware = parse_flag("version_aware", version_aware or False)
        self.requester_pays = self._session.requester_pays
        self.credentials = self._account = Account(self._session, token, access, settings.timeout)
        self._api = self._gcs.api
        # A listing's versions are GCS's, which another fetcher's need not be.
        gcs_versions = self._reader.versions
        if fetcher is not None:
            gcs_versions = Versions(self._reader.cache.metadata, self._gcs, settings.metadata_ttl)
        self._listings = Listings(gcs_versions, self._api)
        self._default_location = default_location
        self._chunk_bytes = parse_size("block_size", block_size or _UPLOAD_CHUNK_BYTES)

    @_Overridable
    def project(self) -> str | None:
        """The `project` option, or else that of the credentials, which are then looked for."""
        return self._account.project

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        """Without a trailing slash, which `as_given` restores."""
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        path = path if type(path) is str else stringify_path(path)
        if not isinstance(path, str):
            raise invalid(f"{path!r}: expected a path such as 'gcsblock://bucket/name'")
        path = as_given(path)
        match = _PROTOCOL.match(path)
        return as_root(path[match.end() if match else 0 :].lstrip("/"))

    @classmethod
    def _parent(cls, path: Any) -> str:
        return str(cls._strip_protocol(path).rstrip("/").rpartition("/")[0])

    def unstrip_protocol(self, name: str) -> str:
        """`name` as a URL."""
        return name if _PROTOCOL.match(name) else str(super().unstrip_protocol(name))

    def _split_generation(self, path: Any, generation: Any = None) -> Name:
        path = as_given(self._strip_protocol(path))
        if generation is not None and not re.fullmatch("[0-9]+", generation := str(generation)):
            raise invalid(f"{path!r}: generation={generation!r} is not a number")
        if self.version_aware and (match := _GENERATION.search(path)):
            if generation not in (None, match[1]):
                raise invalid(f"{path!r}: generation={generation} contradicts the path")
            path, generation = path[: match.start()], match[1]
        return Name(path, generation)

    def _name(self, path: Any, generation: Any = None) -> Name:
        name = self._split_generation(path, generation)
        split_object_path(name.path)
        return name

    def split_path(self, path: str | os.PathLike[str]) -> tuple[str, str, str | None]:
        """The bucket, the name and the generation, as gcsfs gives them."""
        name = self._split_generation(path)
        bucket, _, key = name.path.partition("/")
        return bucket, key, name.generation

    def url(self, path: str | os.PathLike[str], generation: int | str | None = None) -> str:
        """The object's download URL, which carries no credentials."""
        name = self._name(path, generation)
        with about(repr(name.path)):
            return self._gcs.media_url(*name)

    def sign(self, path: str | os.PathLike[str], expiration: float = 100, **kwargs: Any) -> str:
        """A URL that works without credentials for `expiration` seconds."""
        return self._api.sign(self._name(path), expiration, **kwargs)
