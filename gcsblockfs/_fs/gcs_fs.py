"""`GCSBlockFileSystem`: fsspec's methods, each of which checks its arguments and delegates."""

from __future__ import annotations

import io
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from stat import S_ISDIR
from typing import IO, TYPE_CHECKING, Any, BinaryIO, Literal, TypeVar, cast, overload

import fsspec
from fsspec.callbacks import DEFAULT_CALLBACK, Callback
from fsspec.compression import compr
from fsspec.core import get_compression
from google.auth.credentials import Credentials

from gcsblockfs._base.counters import LOOKUP, WRITE, Waiting
from gcsblockfs._base.settings import KiB, MiB, Settings, parse_flag, parse_prefixes, parse_size
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._base.workers import run_all
from gcsblockfs._catalog.answers import Name
from gcsblockfs._catalog.freshness import Trust, steps_of
from gcsblockfs._catalog.listings import Listings, Observer
from gcsblockfs._catalog.versions import Versions
from gcsblockfs._fs.account import Account
from gcsblockfs._fs.caches import shared_cache
from gcsblockfs._fs.compat.gcsfs_names import Default, Overridable
from gcsblockfs._fs.compat.scheme_tables import enter_scheme_tables
from gcsblockfs._fs.coroutines import Coroutines
from gcsblockfs._fs.options import (
    refuse_unknown,
    refuse_unknown_in_question,
    token_for,
    turns_caching_off,
)
from gcsblockfs._fs.read_file import ReadFile
from gcsblockfs._fs.syncing.copier import Copier
from gcsblockfs._fs.syncing.display import Display
from gcsblockfs._fs.syncing.sync import SyncResult, sync
from gcsblockfs._fs.transactions import ContextTransaction, open_transaction
from gcsblockfs._fs.write_file import SeekableWriteFile, TextWriter, WriteFile, stacked
from gcsblockfs._fs.write_options import WriteDefaults, binary_mode, checked_write, open_mode
from gcsblockfs._gcs.download import GCSSource
from gcsblockfs._gcs.resources import split_object_path
from gcsblockfs._gcs.session import Session
from gcsblockfs._http.faults import about
from gcsblockfs._namespace import copying, listing, making, removing, stat
from gcsblockfs._namespace.entries import Info
from gcsblockfs._namespace.listing import Level
from gcsblockfs._namespace.paths import (
    Path,
    Paths,
    as_given,
    is_bucket,
    literal_start,
    prefix_of,
)
from gcsblockfs._namespace.patterns import Expander, glob, kinds
from gcsblockfs._namespace.planning import Expansions, Given
from gcsblockfs._namespace.transfers import (
    FILES_AT_ONCE,
    as_text,
    plan_put,
    transfer_all,
)
from gcsblockfs._namespace.urls import PROTOCOL, Generation, split_generation, strip_protocol
from gcsblockfs._namespace.walking import walk
from gcsblockfs._sources.adapter import FetcherSource
from gcsblockfs._sources.fetcher import ObjectFetcher, ObjectVersion
from gcsblockfs._write import writing
from gcsblockfs._write.writer import as_bytes_view, checked_fields
from gcsblockfs._write.writing import Defer, Write

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

T = TypeVar("T")
Token = str | os.PathLike[str] | Mapping[str, Any] | Credentials | None
OnError = str | Callable[[OSError], object]
# What `walk` yields: a directory's path, its directories and its files.
Folder = tuple[str, T, T]

# The largest request of a writer, which holds at most two.
_UPLOAD_CHUNK_BYTES = 32 * MiB


class GCSBlockFileSystem(Coroutines):
    """Google Cloud Storage behind a block cache that the whole process shares.

    Paths are `gcsblock://bucket/name`, `gs://bucket/name` or `bucket/name`. Every option has a
    default that needs no tuning; docs/options.md lists them.
    """

    protocol: str | tuple[str, ...] = "gcsblock"
    # fsspec assigns to these, but the transaction is the context's.
    _intrans = property(lambda self: open_transaction(self) is not None, lambda *_: None)
    _transaction = property(open_transaction, lambda *_: None)

    def __init__(
        self,
        project: str | None = None,
        access: str = "full_control",
        token: Token = None,
        *,
        max_bytes: int | str | None = None,
        cache_block_size: int | str | None = 256 * KiB,
        metadata_ttl: float | None = None,
        immutable: Paths | None = None,
        read_ahead: bool | Literal["thrifty"] | None = True,
        hedge: bool | None = True,
        inflate: bool | None = True,
        parallel_upload: bool | None = False,
        timeout: float | None = Default(20),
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
        """Set it up, with no request. `None` means an option's default; a size may be "64MiB".

        Args:
            project: For listing and creating buckets. By default, that of the credentials.
            access: The scope of the credentials: "read_only", "read_write" or "full_control".
            token: A key (its path, JSON text or dict), google-auth credentials, an access token,
                "anon", "cloud" or "google_default". By default, the application default
                credentials, or anonymous if there are none.
            max_bytes: All that the cache holds; 0 turns it off. By default 512 MiB, or a quarter
                of the memory limit of the process's control group if that is less.
            cache_block_size: The unit of caching.
            metadata_ttl: Seconds for which versions and listings are trusted. By default each
                call asks, and only a loop over many objects that are not changing reads ahead.
            immutable: A folder, or a list of them, whose objects are never replaced. They are
                read again with no request.
            read_ahead: Fetch what is predicted; with "thrifty", only while that wastes little.
            hedge: Send a hedged request of a read that is much slower than its peers.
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
                warned about; those that could change permissions or data raise `ValueError`.
        """
        kwargs.pop("_fetcher_id", None)
        clock = kwargs.pop("_clock", None)
        if kwargs.get("session_kwargs") == {"trust_env": True}:  # proxies are always honoured
            del kwargs["session_kwargs"]
        refuse_unknown(type(self).__name__, kwargs)
        if metadata_ttl is None and turns_caching_off(kwargs):
            metadata_ttl = 0
        settings = self._settings = Settings.parse(
            max_bytes=max_bytes,
            cache_block_size=cache_block_size,
            metadata_ttl=metadata_ttl,
            immutable=parse_prefixes(immutable, strip_protocol),
            read_ahead=read_ahead,
            hedge=hedge,
            inflate=inflate,
            parallel_upload=parallel_upload,
            timeout=requests_timeout if isinstance(timeout, Default | None) else timeout,
            retry_deadline=retry_deadline,
            cache_dir=cache_dir,
            cache_dir_max_bytes=cache_dir_max_bytes,
            clock=clock,
        )
        for prefix in settings.immutable:
            if re.search(r"[\s:,]", prefix.partition("/")[0]):
                raise invalid(f"immutable={prefix!r}: expected a folder such as 'bucket/dataset'")
        token, access = token_for(token, anon), access or "full_control"
        cache = shared_cache(settings)
        counters = cache.store.counters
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
        self._api, is_billed = self._gcs.api, bool(self._session.requester_pays)
        if fetcher is None:
            super().__init__(settings, cache, self._gcs, self._api, is_billed)
            self._gcs_versions = self._versions
        else:
            source = FetcherSource(fetcher, counters, is_shared_by_host=bool(settings.cache_dir))
            super().__init__(settings, cache, source, None, is_billed)
            # A listing's versions are GCS's, which another fetcher's need not be.
            self._gcs_versions = Versions(cache.metadata, self._gcs, settings, self._api)
        self._take_async_options(kwargs)
        self._next_transaction = threading.local()
        self._started_transaction: ContextTransaction | None = None
        self.version_aware = parse_flag("version_aware", version_aware or False)
        self.requester_pays = self._session.requester_pays
        self.credentials = self._account = Account(self._session, token, access, settings.timeout)
        self._default_location = default_location
        largest_request = parse_size("block_size", block_size or _UPLOAD_CHUNK_BYTES)
        self._write_defaults = WriteDefaults(
            self._session, self._api, settings.parallel_upload, largest_request
        )

    @Overridable
    def project(self) -> str | None:
        """The `project` option, or else that of the credentials, which are then looked for."""
        return self._account.project

    @property
    def transaction(self) -> ContextTransaction:
        """A `with` block whose files are stored at its end, or discarded after an exception."""
        if (transaction := open_transaction(self)) is not None:
            return transaction
        # Until it begins, it collects the files that are opened with `autocommit=False`.
        transaction = getattr(self._next_transaction, "value", None)
        if transaction is None or transaction.has_begun:
            transaction = self._next_transaction.value = ContextTransaction(self)
        return transaction

    def start_transaction(self) -> ContextTransaction:
        """Begin a transaction that `end_transaction` commits."""
        transaction = self._started_transaction = self.transaction
        transaction.start()
        return transaction

    def end_transaction(self) -> None:
        """Commit this context's transaction, or else the last that `start_transaction` began."""
        (open_transaction(self) or self._started_transaction or self.transaction).complete()
        self._started_transaction = None

    # The namespace, as one call may see it

    def _namespace(
        self, of_listings: Trust, of_names: Trust, is_change: bool = False
    ) -> stat.Namespace:
        visits = self._visits
        observer = Observer(
            (lambda _, same: same) if is_change else visits.note_query, visits.note_listed
        )
        listings = Listings(self._gcs_versions, self._api, of_listings, observer)
        return stat.Namespace(
            self._reader,
            listings,
            self._api,
            self._split_generation,
            of_names,
            self._for_change,
            self._for_call,
            visits.note_matches,
        )

    def _for_call(self) -> stat.Namespace:
        return self._namespace(trust := self._freshness.for_call(), trust)

    def _for_change(self) -> stat.Namespace:
        return self._namespace(trust := self._freshness.for_change(), trust, is_change=True)

    def _change(self, change: Callable[..., object], target: Name | Given, *args: Any) -> None:
        """Make a change on the server, and count its time as a wait for a write."""
        path = target if isinstance(target, str) else target[0] if target else ""
        with Waiting(self._api.counters, WRITE, path):
            change(self._for_change(), target, *args)

    def _ask(self, question: Callable[..., T], name: Name, *args: Any) -> T:
        """Ask about one name. A loop is trusted with versions, but not with absences."""
        visits = self._visits
        visits.note_lookup(name, trust := visits.trust_for(name))
        try:
            with Waiting(self._api.counters, LOOKUP, name.path):
                return question(self._namespace(trust.without_loop(), trust), name, *args)
        finally:
            visits.note_answer(name)

    def _for_level(self, name: Name, level: Level) -> stat.Namespace:
        """The namespace as `ls` may see it, which may be a visit of a loop over folders."""
        if level != Level() or name.generation is not None or not name.path:
            return self._for_call()
        trust = self._versions.trust_for(Name(prefix := prefix_of(name.path)))
        self._shared.metadata.loops.end_visit()  # whoever lists again is looking for a change
        self._visits.note_listing(prefix)
        return self._namespace(trust, trust.without_loop())

    # Paths

    def _filesystem_of(self, url: str) -> fsspec.AbstractFileSystem:
        return self if PROTOCOL.match(url) else super()._filesystem_of(url)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(each) for each in path]
        return strip_protocol(path)

    @classmethod
    def _parent(cls, path: Any) -> str:
        return str(cls._strip_protocol(path).rstrip("/").rpartition("/")[0])

    def unstrip_protocol(self, name: str) -> str:
        """`name` as a URL."""
        return name if PROTOCOL.match(name) else str(super().unstrip_protocol(name))

    def _split_generation(self, path: Path, generation: Generation = None) -> Name:
        return split_generation(
            as_given(self._strip_protocol(path)), generation, self.version_aware
        )

    def _name(self, path: Path, generation: Generation = None) -> Name:
        name = self._split_generation(path, generation)
        split_object_path(name.path)
        return name

    def _live_path(self, path: Path, generation: int | str | None = None) -> str:
        name = self._name(path, generation)
        if name.generation is not None:
            raise invalid(f"{name.path}: cannot write to generation {name.generation}")
        return name.path

    def split_path(self, path: Path) -> tuple[str, str, str | None]:
        """The bucket, the name and the generation, as gcsfs gives them."""
        name = self._split_generation(path)
        bucket, _, key = name.path.partition("/")
        return bucket, key, name.generation

    def url(self, path: Path, generation: int | str | None = None) -> str:
        """The object's download URL, which carries no credentials."""
        name = self._name(path, generation)
        with about(repr(name.path)):
            return self._gcs.media_url(*name)

    def sign(self, path: Path, expiration: float = 100, **kwargs: Any) -> str:
        """A URL that works without credentials for `expiration` seconds."""
        return self._api.sign(self._name(path), expiration, **kwargs)

    # What one name is

    def _asked(
        self, path: Path, refresh: bool, options: dict[str, Any], generation: Generation = None
    ) -> Name:
        """The name that a question is about, once its common arguments are dealt with."""
        name = self._split_generation(path, generation)
        if options:
            refuse_unknown_in_question(name.path, options)
        if refresh:
            self.invalidate_cache(name.path)
        return name

    def _lands_inside(self, path: str) -> bool:
        return stat.lands_inside(self._for_call(), path)

    def info(
        self,
        path: Path,
        generation: int | str | None = None,
        *,
        refresh: bool = False,
        **kwargs: Any,
    ) -> Info:
        """An object's metadata under gcsfs's keys, or a directory's. The object wins."""
        return self._ask(stat.info, self._asked(path, refresh, kwargs, generation))

    def exists(
        self,
        path: Path,
        generation: int | str | None = None,
        *,
        refresh: bool = False,
        **kwargs: Any,
    ) -> bool:
        """Whether it is a file or a directory. Raises on a refusal or an outage."""
        name = self._asked(path, refresh, kwargs, generation)
        return self._ask(stat.look_up, name) is not None

    def isfile(self, path: Path) -> bool:
        """Whether it is an object, and no marker. Raises on a refusal or an outage."""
        return self._ask(stat.is_file, self._split_generation(path))

    def isdir(self, path: Path) -> bool:
        """Whether it is a directory, and no object. Raises on a refusal or an outage."""
        return self._ask(stat.is_directory, self._split_generation(path))

    def size(self, path: Path) -> int:
        """How many bytes a read of the whole object gives; 0 for a directory."""
        return self._ask(stat.size, self._split_generation(path))

    def sizes(self, paths: Iterable[Path]) -> list[int]:
        """The `size` of each, asked side by side."""
        began = self._freshness.start()

        def size(path: Path) -> int:
            with steps_of(began):
                return self.size(path)

        return run_all(size, list(paths), FILES_AT_ONCE)

    def modified(self, path: Path) -> datetime:
        """When the object or its metadata last changed."""
        return self._ask(stat.time, self._split_generation(path), "mtime")

    def created(self, path: Path) -> datetime:
        """When this version of the object was stored."""
        return self._ask(stat.time, self._split_generation(path), "ctime")

    def getxattr(self, path: Path, attr: str) -> str:
        """One value of the object's custom metadata. Raises `KeyError` if there is none."""
        return str(self.info(path).get("metadata", {})[attr])

    # Listings and patterns

    @property
    def buckets(self) -> list[str]:
        """The project's buckets, each with a trailing slash."""
        return [info["name"] for info in listing.buckets(self._for_call())]

    # fmt: off
    @overload
    def ls(
        self, path: Path, detail: Literal[False] = ..., prefix: str = ..., versions: bool = ...,
        refresh: bool = ..., *, max_results: int | None = ..., **kwargs: Any,
    ) -> list[str]: ...
    @overload
    def ls(
        self, path: Path, detail: Literal[True], prefix: str = ..., versions: bool = ...,
        refresh: bool = ..., *, max_results: int | None = ..., **kwargs: Any,
    ) -> list[Info]: ...
    @overload
    def ls(
        self, path: Path, detail: bool = ..., prefix: str = ..., versions: bool = ...,
        refresh: bool = ..., *, max_results: int | None = ..., **kwargs: Any,
    ) -> list[str] | list[Info]: ...
    # fmt: on
    def ls(
        self,
        path: Path,
        detail: bool = False,
        prefix: str = "",
        versions: bool = False,
        refresh: bool = False,
        *,
        max_results: int | None = None,
        **kwargs: Any,
    ) -> list[str] | list[Info]:
        """The names in a directory, or their `info` with `detail`. Sizes are the stored ones.

        `prefix` keeps those whose last part starts so, `versions` adds old generations, and
        `max_results` stops after that many. `refresh` asks again, whatever the options say.
        """
        name = self._asked(path, refresh, kwargs)
        level = Level.of(prefix, versions, max_results)
        return listing.ls(self._for_level(name, level), name, level, detail)

    # fmt: off
    @overload
    def find(
        self, path: Path, maxdepth: int | None = ..., withdirs: bool = ...,
        detail: Literal[False] = ..., prefix: str = ..., versions: bool = ..., *,
        refresh: bool = ..., **kwargs: Any,
    ) -> list[str]: ...
    @overload
    def find(
        self, path: Path, maxdepth: int | None = ..., withdirs: bool = ..., *,
        detail: Literal[True], prefix: str = ..., versions: bool = ..., refresh: bool = ...,
        **kwargs: Any,
    ) -> dict[str, Info]: ...
    @overload
    def find(
        self, path: Path, maxdepth: int | None = ..., withdirs: bool = ..., detail: bool = ...,
        prefix: str = ..., versions: bool = ..., *, refresh: bool = ..., **kwargs: Any,
    ) -> list[str] | dict[str, Info]: ...
    # fmt: on
    def find(
        self,
        path: Path,
        maxdepth: int | None = None,
        withdirs: bool = False,
        detail: bool = False,
        prefix: str = "",
        versions: bool = False,
        *,
        refresh: bool = False,
        **kwargs: Any,
    ) -> list[str] | dict[str, Info]:
        """The sorted names under `path`; with `detail`, a dict of their `info`."""
        name = self._asked(path, refresh, kwargs)
        search = listing.Search(listing.root_of(name), prefix or "", maxdepth, versions=versions)
        return listing.find(self._for_call(), name, search, withdirs, detail)

    # fmt: off
    @overload
    def walk(
        self, path: Path, maxdepth: int | None = ..., topdown: bool = ..., on_error: OnError = ...,
        detail: Literal[False] = ..., *, prefix: str = ..., versions: bool = ...,
        refresh: bool = ..., max_results: int | None = ..., **kwargs: Any,
    ) -> Iterator[Folder[list[str]]]: ...
    @overload
    def walk(
        self, path: Path, maxdepth: int | None = ..., topdown: bool = ..., on_error: OnError = ...,
        *, detail: Literal[True], prefix: str = ..., versions: bool = ..., refresh: bool = ...,
        max_results: int | None = ..., **kwargs: Any,
    ) -> Iterator[Folder[dict[str, Info]]]: ...
    @overload
    def walk(
        self, path: Path, maxdepth: int | None = ..., topdown: bool = ..., on_error: OnError = ...,
        detail: bool = ..., *, prefix: str = ..., versions: bool = ..., refresh: bool = ...,
        max_results: int | None = ..., **kwargs: Any,
    ) -> Iterator[Folder[list[str]] | Folder[dict[str, Info]]]: ...
    # fmt: on
    def walk(
        self,
        path: Path,
        maxdepth: int | None = None,
        topdown: bool = True,
        on_error: OnError = "omit",
        detail: bool = False,
        *,
        prefix: str = "",
        versions: bool = False,
        refresh: bool = False,
        max_results: int | None = None,
        **kwargs: Any,
    ) -> Iterator[Folder[list[str]] | Folder[dict[str, Info]]]:
        """Each directory with its directories and files, as in `os.walk`; dicts with `detail`.

        `on_error="omit"` passes over only what is missing, not refusals or outages.
        """
        name, level = self._asked(path, refresh, kwargs), Level.of(prefix, versions, max_results)
        return walk(self._for_call(), name, level, maxdepth, topdown, on_error, detail)

    # fmt: off
    @overload
    def du(
        self, path: Path, total: Literal[True] = ..., maxdepth: int | None = ...,
        withdirs: bool = ..., *, prefix: str = ..., versions: bool = ..., refresh: bool = ...,
        **kwargs: Any,
    ) -> int: ...
    @overload
    def du(
        self, path: Path, total: Literal[False], maxdepth: int | None = ..., withdirs: bool = ...,
        *, prefix: str = ..., versions: bool = ..., refresh: bool = ..., **kwargs: Any,
    ) -> dict[str, int]: ...
    @overload
    def du(
        self, path: Path, total: bool = ..., maxdepth: int | None = ..., withdirs: bool = ..., *,
        prefix: str = ..., versions: bool = ..., refresh: bool = ..., **kwargs: Any,
    ) -> int | dict[str, int]: ...
    # fmt: on
    def du(
        self,
        path: Path,
        total: bool = True,
        maxdepth: int | None = None,
        withdirs: bool = False,
        *,
        prefix: str = "",
        versions: bool = False,
        refresh: bool = False,
        **kwargs: Any,
    ) -> int | dict[str, int]:
        """The stored bytes under `path`: their `total`, or those of each name."""
        name = self._asked(path, refresh, kwargs)
        search = listing.Search(listing.root_of(name), prefix or "", maxdepth, versions=versions)
        return listing.du(self._for_call(), name, search, withdirs, total)

    # fmt: off
    @overload
    def glob(
        self, path: Path, maxdepth: int | None = ..., detail: Literal[False] = ..., *,
        withdirs: bool = ..., refresh: bool = ..., **kwargs: Any,
    ) -> list[str]: ...
    @overload
    def glob(
        self, path: Path, maxdepth: int | None = ..., *, detail: Literal[True],
        withdirs: bool = ..., refresh: bool = ..., **kwargs: Any,
    ) -> dict[str, Info]: ...
    @overload
    def glob(
        self, path: Path, maxdepth: int | None = ..., detail: bool = ..., *, withdirs: bool = ...,
        refresh: bool = ..., **kwargs: Any,
    ) -> list[str] | dict[str, Info]: ...
    # fmt: on
    def glob(
        self,
        path: Path,
        maxdepth: int | None = None,
        detail: bool = False,
        *,
        withdirs: bool = True,
        refresh: bool = False,
        **kwargs: Any,
    ) -> list[str] | dict[str, Info]:
        """The sorted matches of a pattern; with `detail`, a dict of their `info`."""
        pattern = as_given(self._strip_protocol(path))
        self._asked(literal_start(pattern), refresh, kwargs)
        return glob(self._for_call(), pattern, maxdepth, withdirs, detail)

    def expand_path(
        self,
        path: Paths,
        recursive: bool = False,
        maxdepth: int | None = None,
        *,
        assume_literal: bool = False,
        **kwargs: Any,
    ) -> list[str]:
        """The names that paths and patterns mean, with all under them if `recursive`."""
        refuse_unknown("expand_path", kwargs)
        expander = Expander(self._for_call(), recursive, maxdepth, is_literal=assume_literal)
        return sorted(expander.expand(as_text(path, self._strip_protocol)))

    def _expand(
        self, given: Given, recursive: bool, maxdepth: int | None, **options: bool
    ) -> Expansions:
        each = Expander(self._for_call(), recursive, maxdepth, **options).each(given)
        return {path: kinds(found) for path, found in each.items()}

    # Opening and writing

    # fmt: off
    @overload
    def open(
        self, path: Path, mode: Literal["rb"] = ..., block_size: int | str | None = ...,
        cache_options: Mapping[str, Any] | None = ..., compression: None = ..., **kwargs: Any,
    ) -> ReadFile: ...
    @overload
    def open(
        self, path: Path, mode: Literal["wb", "xb", "ab", "r+b", "w+b", "x+b"],
        block_size: int | str | None = ..., cache_options: Mapping[str, Any] | None = ...,
        compression: None = ..., **kwargs: Any,
    ) -> WriteFile: ...
    @overload
    def open(
        self, path: Path, mode: Literal["r", "rt"], block_size: int | str | None = ...,
        cache_options: Mapping[str, Any] | None = ..., compression: str | None = ..., **kwargs: Any,
    ) -> io.TextIOWrapper: ...
    @overload
    def open(
        self, path: Path, mode: Literal["w", "wt", "x", "xt", "a", "at"],
        block_size: int | str | None = ..., cache_options: Mapping[str, Any] | None = ...,
        compression: str | None = ..., **kwargs: Any,
    ) -> TextWriter: ...
    @overload
    def open(
        self, path: Path, mode: str = ..., block_size: int | str | None = ...,
        cache_options: Mapping[str, Any] | None = ..., compression: str | None = ..., **kwargs: Any,
    ) -> IO[Any]: ...
    # fmt: on
    def open(
        self,
        path: Path,
        mode: str = "rb",
        block_size: int | str | None = None,
        cache_options: Mapping[str, Any] | None = None,
        compression: str | None = None,
        **kwargs: Any,
    ) -> io.IOBase | IO[Any]:
        """Open an object to read (`r`), replace (`w`), create (`x`) or append to (`a`).

        `w+b` and `x+b` give a writer that also seeks and reads, and `r+b` one that starts from the
        object's content. An exception inside `with fs.open(...)` leaves the old object as it was.

        A reader takes `generation`. A writer takes `content_type`, `metadata`,
        `fixed_key_metadata`, `acl`, `kms_key_name`, `if_generation_match` and `parallel_upload`,
        as do `pipe` and `put`. Text modes take `encoding`, `errors` and `newline`.
        """
        raw_mode = binary_mode(path, mode)
        if mode == "rb" and compression is None:  # fsspec's `open` imports, which fails at exit
            kwargs.pop("autocommit", None)
            return self._open(path, mode, block_size=block_size, **kwargs)
        if raw_mode == "rb":
            wrapped = super().open(path, mode, block_size, cache_options, compression, **kwargs)
            return cast("IO[Any]", wrapped)
        path = self._strip_protocol(path)
        codec = get_compression(path, compression)
        if codec and "+" in mode:
            raise invalid(f"{str(path)!r}: mode={mode!r}: a compressed file cannot seek; use 'wb'")
        text = {key: kwargs.pop(key, None) for key in ("encoding", "errors", "newline")}
        transaction, must_be_closed = open_transaction(self), kwargs.pop("_must_be_closed", False)
        autocommit = kwargs.pop("autocommit", transaction is None)
        raw = cast("WriteFile", self._open(path, raw_mode, block_size, autocommit, **kwargs))
        file = stacked(raw, compr[codec] if codec else None, None if "b" in mode else text)
        file._writer.must_be_closed = must_be_closed
        if not autocommit:
            (transaction or self.transaction).add(file)
        return file

    def _open(
        self,
        path: Path,
        mode: str = "rb",
        block_size: int | str | None = None,
        autocommit: bool = True,
        generation: int | str | None = None,
        **kwargs: Any,
    ) -> ReadFile | WriteFile:
        if mode == "rb":
            name = self._name(path, generation)
            refuse_unknown(repr(name.path), kwargs)
            return self._open_for_reading(name)
        mode = binary_mode(path, mode)
        live = self._live_path(path, generation)
        named_like = None if mode in ("ab", "r+b") else live
        write = self._write(path, mode, named_like, {**kwargs, "block_size": block_size})
        if mode == "r+b" and self._versions is not self._gcs_versions:
            cause = "a fetcher's bytes need not be those of the object that would be replaced"
            raise StatusError(Code.UNIMPLEMENTED, f"{live!r}: mode={mode!r}: {cause}")
        if mode == "r+b":
            writer = write.edit(self._copy_version, autocommit)
        else:
            writer = write.open(mode, autocommit)
        kind = SeekableWriteFile if "+" in mode else WriteFile
        return kind(write, writer, mode, partial(self.url, live))

    def _copy_version(self, path: str, version: ObjectVersion, file: BinaryIO) -> None:
        self._reader.content(path, version).download(file, lambda written: None)

    def _write(
        self, path: Path, mode: str, named_like: str | None, options: dict[str, Any]
    ) -> Write:
        live = self._live_path(path, options.pop("generation", None))
        self._freshness.for_change()  # it may take a lock, under which a name is read again
        return checked_write(self._write_defaults, live, mode, named_like, **options)

    def _deferral(self) -> Defer:
        """How a write joins this context's transaction, from whichever thread it runs on."""
        return (transaction := open_transaction(self)) and transaction.add

    def pipe_file(
        self,
        path: Path,
        value: ReadableBuffer,
        mode: Literal["overwrite", "create"] = "overwrite",
        callback: Callback | None = None,
        **kwargs: Any,
    ) -> None:
        """Store `value` as an object. `mode="create"` refuses to replace one."""
        self._pipe_one(self._deferral(), path, value, callback, mode, **kwargs)

    def _pipe_one(
        self,
        defer: Defer,
        path: Path,
        value: ReadableBuffer | None,
        callback: Callback | None,
        mode: Literal["overwrite", "create"] = "overwrite",
        **kwargs: Any,
    ) -> None:
        write = self._write(path, open_mode(path, mode), None, kwargs)
        write.from_bytes(as_bytes_view(write.destination.path, value), callback, defer)

    def pipe(
        self,
        path: Path | Mapping[str, ReadableBuffer],
        value: ReadableBuffer | None = None,
        callback: Callback | None = None,
        **kwargs: Any,
    ) -> None:
        """Store one object, or a dict of them at once. `callback` counts objects."""
        values: Mapping[Any, Any] = path if isinstance(path, Mapping) else {path: value}
        if values is path and value is not None:
            raise invalid("pipe: give either a dict, or a path and a value")
        defer = self._deferral()

        def pipe_one(_: str, each: str, progress: Callback) -> None:
            if defer is None:
                self.pipe_file(each, values[each], callback=progress, **kwargs)
            else:
                self._pipe_one(defer, each, values[each], progress, **kwargs)

        transfer_all([(each, each) for each in values], pipe_one, callback or DEFAULT_CALLBACK)

    def put_file(
        self,
        lpath: Path,
        rpath: Path,
        callback: Callback | None = DEFAULT_CALLBACK,
        mode: Literal["overwrite", "create"] = "overwrite",
        **kwargs: Any,
    ) -> None:
        """Store a local file as an object. `callback` counts bytes."""
        self._put_one(self._deferral(), lpath, rpath, callback, mode, **kwargs)

    def _put_one(
        self,
        defer: Defer,
        lpath: Path,
        rpath: Path,
        callback: Callback | None,
        mode: Literal["overwrite", "create"] = "overwrite",
        **kwargs: Any,
    ) -> None:
        if not S_ISDIR(os.stat(lpath).st_mode):
            write = self._write(rpath, open_mode(rpath, mode), os.fspath(lpath), kwargs)
            write.from_file(os.fspath(lpath), callback, defer)

    def put(
        self,
        lpath: Path | Sequence[Path],
        rpath: Path | Sequence[Path],
        recursive: bool = False,
        callback: Callback = DEFAULT_CALLBACK,
        maxdepth: int | None = None,
        **kwargs: Any,
    ) -> None:
        """Upload files, folders or patterns, many at once. `callback` counts files."""
        remote = as_text(rpath, self._strip_protocol)
        pairs = plan_put(lpath, remote, recursive, maxdepth, self._lands_inside)
        defer = self._deferral()
        put_one = self.put_file if defer is None else partial(self._put_one, defer)
        transfer_all(pairs, partial(put_one, **kwargs), callback)

    def sync(
        self,
        source: Path,
        destination: Path,
        delete: bool = False,
        exclude: str | Iterable[str] = (),
    ) -> SyncResult:
        """Copy the files of a directory that the destination lacks, or has with other content.

        A side in GCS is named by its URL. `delete` also removes what the source lacks. Names that
        match a pattern of `exclude` are neither copied nor deleted. Processes that download to one
        folder take turns. If some files fail, the others are copied, and the first error is raised.
        """
        if open_transaction(self) is not None:
            cause = "a transaction could undo its copies, but not its deletes"
            raise StatusError(Code.FAILED_PRECONDITION, f"cannot sync {str(source)!r}: {cause}")
        copier = Copier(self, [_operand(source)], _operand(destination), Display(), exclude)
        result = sync(copier, parse_flag("delete", delete))
        if copier.failures:
            raise copier.failures[0]
        return result

    def touch(self, path: Path, truncate: bool = True, **kwargs: Any) -> None:
        """Store an empty object. With `truncate=False`, only where there is none."""
        if not truncate and self.exists(path):
            raise StatusError(Code.UNIMPLEMENTED, f"{path!r}: cannot update only an object's time")
        self.pipe_file(path, b"", "overwrite" if truncate else "create", **kwargs)

    def setxattrs(
        self,
        path: Path,
        content_type: str | None = None,
        fixed_key_metadata: Mapping[str, Any] | None = None,
        *,
        content_encoding: str | None = None,
        **kwargs: str | None,
    ) -> dict[str, str]:
        """Change an object's metadata. Returns the custom metadata that it then has.

        Other keywords are custom keys; None deletes one.
        """
        path = self._live_path(path)
        changes = checked_fields(path, content_type, kwargs, fixed_key_metadata)
        if content_encoding is not None:
            changes.setdefault("contentEncoding", content_encoding)
        return writing.change_metadata(self._session, path, changes)

    def merge(self, path: Path, paths: Sequence[Path], acl: str | None = None) -> None:
        """Concatenate up to 32 objects of one bucket, on the server."""
        parts = [self._name(each) for each in paths]
        writing.merge(self._session, self._api, self._live_path(path), parts, acl)

    # Copying, moving, removing and making, on the server

    def cp_file(self, path1: Path, path2: Path, **kwargs: Any) -> None:
        """Copy one object on the server, with its metadata and its KMS key."""
        destination = self._live_path(path2)
        refuse_unknown(repr(destination), kwargs)
        self._change(copying.copy_file, self._name(path1), destination)

    def copy(
        self,
        path1: Paths,
        path2: Paths,
        recursive: bool = False,
        maxdepth: int | None = None,
        on_error: str | None = None,
        callback: Callback = DEFAULT_CALLBACK,
        **kwargs: Any,
    ) -> None:
        """Copy objects, trees or the matches of a pattern on the server, side by side."""
        refuse_unknown("copy", kwargs)
        source, target = (as_text(each, self._strip_protocol) for each in (path1, path2))
        self._change(copying.copy, source, target, recursive, maxdepth, on_error, callback)

    def mv_file(self, path1: Path, path2: Path, **kwargs: Any) -> None:
        """Move one object, atomically within a bucket. A failure keeps the source."""
        destination = self._live_path(path2)
        refuse_unknown(repr(destination), kwargs)
        self._change(copying.move_file, self._name(path1), destination)

    def mv(
        self,
        path1: Paths,
        path2: Paths,
        recursive: bool = False,
        maxdepth: int | None = None,
        callback: Callback = DEFAULT_CALLBACK,
        **kwargs: Any,
    ) -> None:
        """Move objects side by side, or a hierarchical bucket's folder in one operation."""
        refuse_unknown("mv", kwargs)
        source, target = (as_text(each, self._strip_protocol) for each in (path1, path2))
        self._change(copying.move, source, target, recursive, maxdepth, callback)

    def rm_file(self, path: Path) -> None:
        """Delete one object. The path is never a pattern."""
        self._change(removing.remove_file, self._name(path))

    def rm(
        self,
        path: Paths,
        recursive: bool = False,
        maxdepth: int | None = None,
        callback: Callback = DEFAULT_CALLBACK,
        **kwargs: Any,
    ) -> None:
        """Delete in batches. Raises if any delete is refused, or if nothing was there."""
        refuse_unknown("rm", kwargs)
        given = as_text(path, self._strip_protocol)
        self._change(removing.remove, given, recursive, maxdepth, callback)

    def mkdir(
        self,
        path: Path,
        create_parents: bool = False,
        *,
        acl: str | None = None,
        default_acl: str | None = None,
        location: str | None = None,
        enable_versioning: bool = False,
        enable_object_retention: bool = False,
        enable_hierarchical_namespace: bool = False,
        iam_configuration: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Create a bucket, or let this process see a directory, as `makedirs` does.

        Other keywords, such as `storageClass`, are fields of the bucket's resource.
        """
        kwargs.pop("exist_ok", None)
        refuse_unknown("mkdir", {name: kwargs.pop(name) for name in [*kwargs] if "_" in name})
        resource = making.bucket_resource(
            location or self._default_location,
            enable_versioning,
            enable_hierarchical_namespace,
            iam_configuration,
        )
        making.make_directory(
            self._for_call(),
            self._split_generation(path).path,
            create_parents,
            {**resource, **kwargs},
            predefinedAcl=acl,
            predefinedDefaultObjectAcl=default_acl,
            enableObjectRetention="true" if enable_object_retention else None,
        )

    def makedirs(self, path: Path, exist_ok: bool = False) -> None:
        """Let this process see a directory until `rm` or `rmdir`. Nothing is stored or asked."""
        making.make_directories(self._for_call(), as_given(self._strip_protocol(path)))

    def _create_directory(self, path: str) -> None:
        if is_bucket(path):
            self.mkdir(path)
        else:
            self.pipe_file(prefix_of(path), b"")

    def _remove_contents(self, root: str) -> None:
        self._change(removing.empty_bucket, root)

    def rmdir(self, path: Path) -> None:
        """Delete an empty bucket, or an empty directory with its marker or folder."""
        self._change(removing.remove_directory, as_given(self._strip_protocol(path)))


def _operand(path: Path) -> str:
    """A path as text. A `UPath` keeps its protocol, by which GCS is told from the disk."""
    if not isinstance(path, str | os.PathLike) and not hasattr(path, "protocol"):
        raise invalid(f"sync: expected a path or a URL, not {path!r}")
    return str(path if hasattr(path, "protocol") else os.fspath(path))


class GSFileSystem(GCSBlockFileSystem):
    """What `register` installs: it also takes the settings that fsspec keeps for `gs` and `gcs`."""

    protocol = ("gs", "gcs", "gcsblock")


def register() -> None:
    """Make fsspec, webdataset and PyIceberg open `gs://` and `gcs://` URLs with gcsblockfs.

    It affects this process only.
    """
    for protocol in ("gs", "gcs"):
        fsspec.register_implementation(protocol, GSFileSystem, clobber=True)
    enter_scheme_tables()
