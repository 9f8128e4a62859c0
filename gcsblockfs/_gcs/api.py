"""The requests of GCS's JSON API that move no data: metadata, listings, copies and deletes."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from gcsblockfs._base.status import Code
from gcsblockfs._gcs.deletes import Deletes, Target
from gcsblockfs._gcs.folders import Folders
from gcsblockfs._gcs.pages import Page, Query, pages
from gcsblockfs._gcs.repeats import generation_from_before
from gcsblockfs._gcs.resources import (
    LISTED_BY,
    LISTED_FIELDS,
    Resource,
    bucket_route,
    malformed,
    object_route,
    quoted_parts,
    resource_of,
    split_path,
    version_of,
)
from gcsblockfs._gcs.sdk import signed_url
from gcsblockfs._gcs.session import Session
from gcsblockfs._http.faults import Fault, TokenExpired, about
from gcsblockfs._sources.fetcher import ObjectVersion

# Across locations or storage classes, a rewrite is silent for about 30 s at a time.
_REWRITE_PATIENCE_SECONDS = 60
_IDLE_REWRITES = 100
_PAGE_ENTRIES = 1000  # GCS's limit

# An object's path, and a generation where one is meant.
Reference = tuple[str, str | None]


class FirstEntries(NamedTuple):
    """Paths begin with the bucket, and `prefixes` end in a slash."""

    objects: list[tuple[str, ObjectVersion]]
    prefixes: list[str]


class Api:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.endpoint = session.endpoint
        self.counters = session.counters
        self.deletes = Deletes(session)
        self.folders = Folders(session)
        self._has_move = True
        self._listed_fields: str | None = f"items({LISTED_FIELDS}),prefixes,nextPageToken"

    def _get(self, route: str, **query: Any) -> Resource:
        return resource_of(self._session.call("GET", self._session.url(route, **query), {}).json())

    def stat(self, path: str, generation: str | None = None) -> ObjectVersion:
        with about(repr(path)):
            resource = self._get(object_route(path), generation=generation or None)
        return version_of(path.partition("/")[0], resource)

    def pages(
        self,
        query: Query,
        start: str | None = None,
        end: str | None = None,
        size: int | None = None,
    ) -> Iterator[Page]:
        """List what `query` asks for, in pages of up to `size`.

        A page may be empty without being the last. `start` (inclusive), `end` (exclusive) and
        the glob lack the bucket, as a page's names do, and an emulator may ignore them.
        """
        prefix, flat = query.prefix, query.flat
        ask = partial(
            pages,
            self._session,
            f"{bucket_route(prefix)}/o",
            prefix=split_path(prefix)[1] or None,
            delimiter=None if flat else "/",
            includeFoldersAsPrefixes=None if flat else "true",
            versions="true" if query.all_versions else None,
            startOffset=start,
            endOffset=end,
            matchGlob=query.match_glob,
            maxResults=size,
            prettyPrint="false",
        )
        with about(repr(prefix)):
            try:
                first = next(found := ask(fields=self._listed_fields))
            except Fault as fault:
                if fault.status != 400 or "field" not in str(fault).lower():
                    raise
                self._listed_fields = None  # the endpoint does not know one of them
                first = next(found := ask())
            for page in itertools.chain([first], found):
                for item in page.items:
                    item[LISTED_BY] = self.endpoint
                yield page

    def list_first(self, prefix: str, count: int, versions: bool = False) -> FirstEntries:
        """At least `count` entries of one level, if there are as many."""
        bucket, first = split_path(prefix)[0], FirstEntries([], [])
        size = min(count, _PAGE_ENTRIES)
        for page in self.pages(Query(prefix, False, versions), size=size):
            first.prefixes.extend(f"{bucket}/{each}" for each in page.prefixes)
            first.objects.extend(
                (f"{bucket}/{each['name']}", version_of(bucket, each)) for each in page.items
            )
            if len(first.objects) + len(first.prefixes) >= count:
                break
        return first

    def is_directory(self, prefix: str) -> bool:
        """Whether something lies under `prefix`, which ends in a slash, or it is a folder."""
        if name := split_path(prefix)[1]:
            # An empty folder shows only from above, which permission on the prefix does not cover.
            with suppress(PermissionError):
                first = self._first_name(prefix[:-1], start=name, end=f"{name[:-1]}0")
                if first in (None, name):  # otherwise the endpoint ignores offsets
                    return first == name
        return self._first_name(prefix) is not None

    def _first_name(self, prefix: str, **bounds: Any) -> str | None:
        for page in self.pages(Query(prefix, flat=False), size=1, **bounds):
            if names := page.prefixes + [each["name"] for each in page.items]:
                return min(names)
        return None

    def list_buckets(self) -> list[Resource]:
        with about("the list of buckets"), self._project() as project:
            found = pages(self._session, "/storage/v1/b", project=project)
            return [resource for page in found for resource in page.items]

    @contextmanager
    def _project(self) -> Iterator[str]:
        """The project for bucket calls. Only an emulator does without one."""
        session, project = self._session, self._session.project
        advice = "no project is known; pass project= or set GOOGLE_CLOUD_PROJECT"
        if not project and (
            session.endpoint.endswith("googleapis.com") or session.credential.resolve()
        ):
            raise Fault(Code.INVALID_ARGUMENT, advice)
        try:
            yield project or "-"
        except Fault as fault:
            if project or fault.status not in (400, 401, 403, 404):
                raise
            raise Fault(fault.code, f"{fault} ({advice})") from None

    def get_bucket(self, name: str) -> Resource:
        with about(repr(name)):
            return self._get(bucket_route(name), projection="noAcl")

    def create_bucket(self, name: str, resource: Resource, **query: Any) -> None:
        self.folders.flat_buckets.discard(name)
        with about(repr(name)), self._project() as project:
            url = self._session.url("/storage/v1/b", project=project, **query)
            began = self._session.retry.clock()
            try:
                self._session.call_with_json("POST", url, {**resource, "name": split_path(name)[0]})
            except Fault as fault:
                fault.code = Code.ALREADY_EXISTS if fault.status == 409 else fault.code
                if not (fault.status == 409 and fault.follows_retry and self._is_new(name, began)):
                    raise

    def _is_new(self, bucket: str, began: float) -> bool:
        """Whether a bucket is the work of our own first attempt, whose reply was lost."""
        try:
            created = datetime.fromisoformat(self._get(bucket_route(bucket))["timeCreated"])
        except (Fault, KeyError, TypeError, ValueError):
            return False
        age = (self._session.server_time() or time.time()) - created.timestamp()
        return age <= self._session.retry.clock() - began + 1

    def delete_bucket(self, name: str) -> None:
        self.folders.flat_buckets.discard(name)
        with about(repr(name)):
            try:
                self._session.call("DELETE", self._session.url(bucket_route(name)), {})
            except Fault as fault:
                if fault.status == 409:  # it is not empty
                    fault.code = Code.FAILED_PRECONDITION
                if not (fault.status == 404 and fault.follows_retry):
                    raise

    def copy(self, source: Reference, destination: str, **query: str | None) -> None:
        bucket, name = quoted_parts(destination)
        route = f"{object_route(source[0])}/rewriteTo/b/{bucket}/o/{name}"
        token, progress, idle = None, None, 0
        with about(f"{source[0]!r} -> {destination!r}"):
            while idle < _IDLE_REWRITES:
                url = self._session.url(
                    route, sourceGeneration=source[1], rewriteToken=token, **query
                )
                reply = self._session.call_with_json(
                    "POST", url, {}, patience=_REWRITE_PATIENCE_SECONDS
                )
                state = resource_of(reply.json())
                if state.get("done"):
                    return
                if not (token := state.get("rewriteToken")):
                    raise malformed("a rewrite is neither done nor to be continued")
                idle = idle + 1 if state.get("totalBytesRewritten") == progress else 0
                progress = state.get("totalBytesRewritten")
            raise Fault(Code.UNKNOWN, f"the copy made no progress in {idle} requests")

    def move(
        self,
        source: str,
        destination: str,
        if_generation_match: str | None,
        source_generation: str | None = None,
    ) -> bool:
        """Rename within a bucket, at once. False if nothing moved, and a copy may do better."""
        if not self._has_move:
            return False
        name = quoted_parts(destination)[1]
        with about(f"{source!r} -> {destination!r}"):
            url = self._session.url(
                f"{object_route(source)}/moveTo/o/{name}",
                ifGenerationMatch=if_generation_match,
                ifSourceGenerationMatch=source_generation,
            )
            try:
                self._session.call("POST", url, {}, b"", needs_token=source_generation is None)
            except TokenExpired as expired:
                if old := generation_from_before(self._session, source, expired.began):
                    return self.move(source, destination, if_generation_match, old)
                if self._has(source) and generation_from_before(
                    self._session, destination, expired.began, must_know=False
                ):
                    raise Fault(
                        Code.ABORTED, "a reply was lost, and the source has been replaced"
                    ) from None
                return self._has(destination)
            except Fault as fault:
                if fault.status not in (400, 404, 405, 409, 412, 501):
                    raise
                self._has_move = fault.status not in (405, 501)  # the others may be about one name
                # A repeat finds no source, or another, if its own first attempt worked.
                is_gone = bool(
                    source_generation and fault.status == 412 and not if_generation_match
                )
                return (
                    fault.follows_retry
                    and (is_gone or not self._has(source))
                    and self._has(destination)
                )
        return True

    def _has(self, path: str) -> bool:
        with suppress(FileNotFoundError):
            return self.stat(path) is not None
        return False

    def delete(self, reference: Reference, if_generation_match: str | None = None) -> None:
        with about(repr(reference[0])):
            self.deletes.one(Target(*reference, if_generation_match))

    def sign(self, reference: Reference, seconds: float, **options: Any) -> str:
        with about(repr(reference[0])):
            return signed_url(self._session, *reference, seconds, options)
