"""The pages of a listing, checked so that a faulty endpoint cannot keep one going for ever."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from gcsblockfs._base.status import Code
from gcsblockfs._gcs.resources import Resource, malformed
from gcsblockfs._gcs.session import Session
from gcsblockfs._http.faults import Fault

# GCS sends an empty page when it has passed over many deleted or filtered names, but never so many.
_IDLE_PAGES = 2000
_EMPTY_REPEATS = 20
# For the same reason a page can take half a minute.
_TIMEOUTS_PER_PAGE = 3


class Query(NamedTuple):
    """Everything whose path starts with `prefix`; one level of it unless `flat`."""

    prefix: str
    flat: bool
    all_versions: bool = False
    match_glob: str | None = None
    # For a single page from the middle: the path that it begins at.
    start: str | None = None


class Page(NamedTuple):
    """One page of a listing, as sent: names lack the bucket, and `prefixes` end in a slash."""

    items: list[Resource]
    prefixes: list[str]
    is_last: bool


def pages(session: Session, route: str, **query: Any) -> Iterator[Page]:
    """One request for each page, sent when it is asked for. Raises `Fault`."""
    token, idle, repeats = None, 0, 0
    tokens: set[str] = set()
    previous_end: object = ([], [])
    while True:
        url = session.url(route, **query, pageToken=token)
        reply = session.call("GET", url, {}, patience=_TIMEOUTS_PER_PAGE * session.timeout).json()
        page, token = _parse(reply)
        repeats = repeats + 1 if token in tokens else 0
        # An empty page may stay where it was, for a while.
        if repeats > (0 if page.items or page.prefixes else _EMPTY_REPEATS):
            raise Fault(Code.UNKNOWN, "the listing repeats a page token; is the endpoint right?")
        end = ([(each["name"], each.get("generation")) for each in page.items[-1:]], page.prefixes)
        idle = idle + 1 if end in (previous_end, ([], [])) else 0
        if idle > _IDLE_PAGES:
            raise Fault(Code.UNKNOWN, f"{_IDLE_PAGES} pages in a row brought nothing new")
        yield page
        if token is None:
            return
        tokens.add(token)
        previous_end = previous_end if idle else end


def _parse(reply: Any) -> tuple[Page, str | None]:
    try:
        items, prefixes = reply.get("items") or [], reply.get("prefixes") or []
        token = reply.get("nextPageToken") or None
        texts = [token or "", *(prefixes + [each["name"] for each in items])]
    except (AttributeError, KeyError, TypeError) as error:
        raise malformed(repr(error)) from None
    if set(map(type, texts)) != {str} or not isinstance(items, list):
        raise malformed("a name or a page token is not text")
    return Page(items, prefixes, token is None), token
