"""The pages of a listing. A long one is split into ranges of names that are listed side by side.

Nothing tells where the names still to come lie. So each cut is a guess from the last page: its
last name, counted up at the place just before the one that varied within the page.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Iterator
from functools import partial
from queue import SimpleQueue

from gcsblockfs._base.owners import Token, owned_by
from gcsblockfs._base.workers import spawn
from gcsblockfs._gcs.api import Api
from gcsblockfs._gcs.listing import Part
from gcsblockfs._gcs.pages import Page, Query
from gcsblockfs._sources.paths import common_start

# Up to here a listing costs no request beyond its pages.
SPLIT_AFTER_NAMES = 5000
_WIDTH = 16
_NAMES_PER_CUT = 1000

GoOn = Callable[[int, Page], bool]


def _names(page: Page) -> list[str]:
    return [item["name"] for item in page.items] + page.prefixes


def list_parts(api: Api, query: Query, go_on: GoOn | None = None) -> list[Part] | None:
    """Every page in order, or None if `go_on` declines after one that is not the last."""
    bucket = query.prefix.partition("/")[0]
    may_split = go_on is None and not query.all_versions and query.match_glob is None
    parts: list[Part] = []
    count, last = 0, ""
    pages = api.pages(query)
    for number, page in enumerate(pages, 1):
        if go_on is not None and not page.is_last and not go_on(number, page):
            return None
        parts.append(Part.of(bucket, page))
        if may_split and not page.is_last and (names := _names(page)):
            may_split = min(names) > last  # an emulator may list in any order
            count, last = count + len(names), max(names)
            if may_split and count >= SPLIT_AFTER_NAMES:
                token = Token()
                try:
                    return parts + _SplitListing(api, query, token).finish(pages, names)
                finally:
                    token.is_cancelled = True
    return parts


def _cuts(names: list[str], fixed: int, is_worth: Callable[[str], bool], most: int) -> list[str]:
    """Up to `most` names after all of `names`, with the same first `fixed` characters."""
    last = max(names)
    varied = len(common_start(names))
    alphabet = {character for name in names for character in name[varied : varied + 2]} - {"/"}
    if not alphabet.isdisjoint(string.digits):
        alphabet.update(string.digits)
    for place in (*range(varied - 1, fixed - 1, -1), varied):
        if place < len(last) and last[place] in alphabet:
            cuts = [last[:place] + each for each in sorted(alphabet) if each > last[place]]
            if cuts := [*filter(is_worth, cuts)]:
                step = -(-len(cuts) // most)
                return cuts[::step]
    return []


class _Range:
    """The names from `start` up to `end`, but for `start` itself if it has been seen."""

    def __init__(self, pages: Iterator[Page], start: str, end: str | None, is_seen: bool) -> None:
        self.pages = pages
        self.start = start
        self.end = end
        self._is_seen = is_seen

    def holds(self, name: str) -> bool:
        is_reached = name > self.start if self._is_seen else name >= self.start
        return is_reached and (self.end is None or name < self.end)


class _SplitListing:
    """Other threads only fetch. This one decides, so nothing is shared but the queue."""

    def __init__(self, api: Api, query: Query, token: Token) -> None:
        self._api = api
        self._token = token
        self._query = query
        self._bucket, _, self._stem = query.prefix.partition("/")
        self._arrived: SimpleQueue[tuple[_Range, Page | BaseException]] = SimpleQueue()
        self._running = 0
        # Each cut costs a request more. Full pages earn them, so that bad guesses soon stop.
        self._credit = float(_WIDTH)
        self._obeys_offsets = True
        # The place and character of cuts that had nothing after them, such as a day in the 40s.
        self._empty_cuts: set[tuple[int, str]] = set()

    def finish(self, pages: Iterator[Page], names: list[str]) -> list[Part]:
        """What follows `names`, which `pages` gave last."""
        found: list[tuple[str, Part]] = []
        self._go_on(_Range(pages, max(names), None, is_seen=True), names)
        while self._running:
            span, page = self._arrived.get()
            self._running -= 1
            if isinstance(page, BaseException):
                raise page
            sent = _names(page)
            is_past_end = span.end is not None and max(sent, default="") >= span.end
            if min(sent, default=span.start) < span.start:
                self._obeys_offsets = False
            names = [name for name in sent if span.holds(name)]
            if not (page.is_last or is_past_end):
                self._go_on(span, names)
            if page.is_last and not sent:
                self._empty_cuts.add((len(span.start), span.start[-1]))
            if names:
                self._credit += len(names) / _NAMES_PER_CUT
                items = [item for item in page.items if span.holds(item["name"])]
                page = Page(items, [*filter(span.holds, page.prefixes)], page.is_last)
                found.append((min(names), Part.of(self._bucket, page)))
        return [part for _, part in sorted(found, key=lambda each: each[0])]

    def _go_on(self, span: _Range, names: list[str]) -> None:
        def is_worth(cut: str) -> bool:
            return span.holds(cut) and (len(cut), cut[-1]) not in self._empty_cuts

        most = min(_WIDTH - 1 - self._running, int(self._credit))
        may_cut = most > 0 and len(names) > 1 and self._obeys_offsets
        if not (cuts := _cuts(names, len(self._stem), is_worth, most) if may_cut else []):
            self._start(span)
            return
        self._credit -= len(cuts)
        last = max(names)
        for start, end in zip([last, *cuts], [*cuts, span.end], strict=True):
            pages = self._api.pages(self._query, start, end)
            self._start(_Range(pages, start, end, is_seen=start == last))

    def _start(self, span: _Range) -> None:
        self._running += 1
        spawn(partial(self._fetch, span))

    def _fetch(self, span: _Range) -> None:
        try:
            with owned_by(self._token):
                self._arrived.put((span, next(span.pages)))
        except BaseException as error:
            self._arrived.put((span, error))
