"""The folders of hierarchical buckets, which outlive their last object."""

from __future__ import annotations

from itertools import islice
from urllib.parse import quote

from gcsblockfs._base.status import Code
from gcsblockfs._gcs.pages import pages
from gcsblockfs._gcs.resources import Resource, bucket_route, resource_of, split_path
from gcsblockfs._gcs.session import Session
from gcsblockfs._http.faults import Fault, about

# How a flat bucket, or an endpoint that has no folders, answers a request about them.
_NO_FOLDERS = (400, 404, 405, 409, 412, 501)
# Renaming 100,000 objects takes about 25 s.
_RENAME_SECONDS = 3600
_LONGEST_POLL_SECONDS = 2.0


class Folders:
    def __init__(self, session: Session) -> None:
        self._session = session
        # A bucket's kind is fixed when it is created.
        self.flat_buckets: set[str] = set()

    def under(self, prefix: str, max_pages: int | None = None) -> list[str] | None:
        """The folders at and under `prefix`, of which a flat bucket has none.

        None if we may not list them, or if they fill more than `max_pages`.
        """
        bucket, name = split_path(prefix)
        if bucket in self.flat_buckets:
            return []
        with about(repr(prefix)):
            try:
                route = f"{bucket_route(bucket)}/folders"
                found = list(islice(pages(self._session, route, prefix=name or None), max_pages))
            except Fault as fault:
                if fault.status in (401, 403):
                    if not self._is_laid_out_flat(bucket, name):
                        return None
                elif fault.status not in _NO_FOLDERS:
                    raise
                self.flat_buckets.add(bucket)
                return []
        paths = (f"{bucket}/{each['name']}" for page in found for each in page.items)
        return [path for path in paths if path.startswith(prefix)] if found[-1].is_last else None

    def _is_laid_out_flat(self, bucket: str, name: str) -> bool:
        """Whether the bucket has no folders. Asking needs only the permission to list `name`."""
        url = self._session.url(f"{bucket_route(bucket)}/storageLayout", prefix=name or None)
        reply = self._session.call("GET", url, {}, accept=(401, 403, *_NO_FOLDERS))
        if reply.status >= 300:
            return False
        return resource_of(reply.json()).get("hierarchicalNamespace") != {"enabled": True}

    def exists(self, prefix: str) -> bool:
        """Whether it is a folder of a hierarchical bucket. False also if we may not know."""
        if (bucket := split_path(prefix)[0]) in self.flat_buckets:
            return False
        with about(repr(prefix)):
            url = self._session.url(_route(prefix))
            status = self._session.call("GET", url, {}, accept=(401, 403, *_NO_FOLDERS)).status
        if status in _NO_FOLDERS and status not in (400, 404):  # those may be about the name
            self.flat_buckets.add(bucket)
        return status < 300

    def create(self, prefix: str) -> None:
        """Create a folder with its parents. It may exist already."""
        url = self._session.url(f"{bucket_route(prefix)}/folders", recursive="true")
        with about(repr(prefix)):
            self._session.call_with_json(
                "POST", url, {"name": split_path(prefix)[1]}, accept=(409,)
            )

    def delete(self, prefix: str) -> bool:
        """Delete a folder, which may be missing already. False if it is not empty."""
        with about(repr(prefix)):
            url = self._session.url(_route(prefix))
            reply = self._session.call("DELETE", url, {}, accept=(404, 409, 412))
        return reply.status not in (409, 412)

    def rename(self, source: str, destination: str) -> bool:
        """Move a folder with all in it. False if the server would not, and nothing has moved."""
        parent = destination[: destination.rindex("/", 0, -1) + 1]
        if not source.startswith(parent) and not self.exists(parent):
            try:
                self.create(parent)
            except PermissionError:
                return False
        name = quote(split_path(destination)[1], safe="")
        with about(f"{source!r} -> {destination!r}"):
            url = self._session.url(f"{_route(source)}/renameTo/folders/{name}")
            try:
                operation = resource_of(self._session.call("POST", url, {}, b"").json())
            except Fault as fault:
                if fault.follows_retry and fault.status in (404, 409):
                    if self.under(source) == [] and self.under(destination):
                        return True
                    raise Fault(Code.ABORTED, f"a rename may be in progress ({fault})") from None
                if fault.status in (403, *_NO_FOLDERS):
                    return False
                raise
            self._wait(source, destination, operation)
        return True

    def _wait(self, source: str, destination: str, operation: Resource) -> None:
        retry, pause = self._session.retry, 0.0
        deadline = retry.clock() + _RENAME_SECONDS
        name = quote(str(operation.get("name")).rpartition("/")[2], safe="")
        while not operation.get("done"):
            if retry.clock() > deadline:
                raise Fault(Code.DEADLINE_EXCEEDED, f"operation {name} is still renaming")
            retry.sleep(pause)
            pause = min(2 * pause + 0.05, _LONGEST_POLL_SECONDS)
            url = self._session.url(f"{bucket_route(source)}/operations/{name}")
            try:
                operation = resource_of(self._session.call("GET", url, {}).json())
            except Fault as fault:
                if fault.status == 403:  # few roles may see operations, but the folders tell too
                    operation = {"done": not self.exists(source) and self.exists(destination)}
                    if operation["done"] or self.exists(source) or self.exists(destination):
                        continue
                code = Code.UNKNOWN if fault.code is Code.NOT_FOUND else fault.code
                raise Fault(code, f"the rename began, but its end is unknown ({fault})") from None
        if error := operation.get("error"):
            raise Fault(Code.ABORTED, f"the rename failed: {str(error)[:400]}")


def _route(prefix: str) -> str:
    return f"{bucket_route(prefix)}/folders/{quote(split_path(prefix)[1], safe='')}"
