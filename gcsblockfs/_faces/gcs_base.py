"""`GCSBlockFileSystem`: its options and its paths."""

from __future__ import annotations

import re
from typing import Any

from fsspec.utils import stringify_path

from gcsblockfs._base.settings import MiB, Settings, parse_flag, parse_size
from gcsblockfs._base.stats import Counters
from gcsblockfs._base.status import invalid
from gcsblockfs._catalog.listings import Listings
from gcsblockfs._catalog.versions import Name, Versions
from gcsblockfs._faces.caching_fs import CachingFileSystem
from gcsblockfs._faces.options import refuse_unknown
from gcsblockfs._sources.adapter import FetcherSource
from gcsblockfs._sources.fetcher import ObjectFetcher, Source
from gcsblockfs._sources.gcs.download import GCSSource
from gcsblockfs._sources.gcs.faults import about
from gcsblockfs._sources.gcs.resources import split_object_path
from gcsblockfs._sources.gcs.session import Session

_PROTOCOL = re.compile(r"(gcsblock|gs|gcs)(://|::)")
_GENERATION = re.compile(r"(?:#|\?generation=)([0-9]+)\Z")
# Each chunk costs a round trip, and is all that a writer holds in memory.
_UPLOAD_CHUNK_BYTES = 16 * MiB


class _KeyedByFetcher(type(CachingFileSystem)):  # type: ignore[misc]
    """fsspec tells instances apart by their arguments' text, which two fetchers can share."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("fetcher") is not None:
            kwargs["_fetcher_id"] = id(kwargs["fetcher"])
        return super().__call__(*args, **kwargs)


class GCSBase(CachingFileSystem, metaclass=_KeyedByFetcher):
    protocol: str | tuple[str, ...] = "gcsblock"

    def __init__(
        self,
        project: str | None = None,
        access: str = "full_control",
        token: Any = None,
        *,
        max_bytes: int | str | None = None,
        cache_block_size: int | str | None = None,
        metadata_ttl: float | None = None,
        read_ahead: bool | None = None,
        hedge: bool | None = None,
        inflate: bool | None = None,
        parallel_upload: bool | None = None,
        timeout: float | None = None,
        retry_deadline: float | None = None,
        fetcher: ObjectFetcher | None = None,
        cache_dir: Any = None,
        cache_dir_max_bytes: int | str | None = None,
        endpoint_url: str | None = None,
        requester_pays: bool | str = False,
        version_aware: bool = False,
        default_location: str | None = None,
        block_size: int | str | None = None,
        requests_timeout: float | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs.pop("_fetcher_id", None)
        clock = kwargs.pop("_clock", None)
        if kwargs.get("session_kwargs") == {"trust_env": True}:  # proxies are always honoured
            del kwargs["session_kwargs"]
        known = [*Settings.names(), "endpoint_url", "fetcher", "requester_pays", "version_aware"]
        refuse_unknown(type(self).__name__, kwargs, [*known, "project", "token"])
        settings = self._settings = Settings.parse(
            max_bytes=max_bytes,
            cache_block_size=cache_block_size,
            metadata_ttl=metadata_ttl,
            read_ahead=read_ahead,
            hedge=hedge,
            inflate=inflate,
            parallel_upload=parallel_upload,
            timeout=requests_timeout if timeout is None else timeout,
            retry_deadline=retry_deadline,
            cache_dir=cache_dir,
            cache_dir_max_bytes=cache_dir_max_bytes,
            clock=clock,
        )
        if str(requester_pays).lower() in ("true", "false"):  # text, from a config file
            requester_pays = parse_flag("requester_pays", requester_pays)

        def create_source(counters: Counters) -> Source:
            self._session = Session(
                settings,
                counters,
                project=project,
                access=access,
                token=token,
                endpoint_url=endpoint_url,
                requester_pays=requester_pays,
            )
            self._gcs = GCSSource(self._session)
            if fetcher is None:
                return self._gcs
            return FetcherSource(fetcher, counters, is_shared_by_host=cache_dir is not None)

        super().__init__(settings, create_source)
        self.version_aware = parse_flag("version_aware", version_aware or False)
        self._api = self._gcs.api
        # A listing's versions are GCS's, which another fetcher's need not be.
        gcs_versions = Versions(self._reader.cache.metadata, self._gcs, settings.metadata_ttl)
        self._listings = Listings(gcs_versions, self._api)
        self._default_location = default_location
        self._chunk_bytes = parse_size("block_size", block_size or _UPLOAD_CHUNK_BYTES)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        """Keeps a trailing slash, which can be part of an object's name."""
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        path = stringify_path(path)
        if not isinstance(path, str):
            raise invalid(f"{path!r}: expected a path such as 'gcsblock://bucket/name'")
        match = _PROTOCOL.match(path)
        return path[match.end() :] if match else path.lstrip("/")

    @classmethod
    def _parent(cls, path: Any) -> str:
        return str(cls._strip_protocol(path).rstrip("/").rpartition("/")[0])

    def unstrip_protocol(self, name: str) -> str:
        return name if _PROTOCOL.match(name) else str(super().unstrip_protocol(name))

    def _split_generation(self, path: Any, generation: Any = None) -> Name:
        path = self._strip_protocol(path)
        if generation is not None and not re.fullmatch("[0-9]+", generation := str(generation)):
            raise invalid(f"{path}: generation={generation!r} is not a number")
        if self.version_aware and (match := _GENERATION.search(path)):
            if generation not in (None, match[1]):
                raise invalid(f"{path}: generation={generation} contradicts the path")
            path, generation = path[: match.start()], match[1]
        return Name(path, generation)

    def _name(self, path: Any, generation: Any = None) -> Name:
        name = self._split_generation(path, generation)
        split_object_path(name.path)
        return name

    def split_path(self, path: Any) -> tuple[str, str, str | None]:
        """The bucket, the name and the generation, as gcsfs gives them."""
        name = self._split_generation(path)
        bucket, _, key = name.path.partition("/")
        return bucket, key, name.generation

    def url(self, path: Any, generation: Any = None) -> str:
        """The object's download URL, which carries no credentials."""
        name = self._name(path, generation)
        with about(name.path):
            return self._gcs.media_url(*name)

    def sign(self, path: Any, expiration: float = 100, **kwargs: Any) -> str:
        """A URL that works without credentials for `expiration` seconds."""
        return self._api.sign(self._name(path), expiration, **kwargs)
