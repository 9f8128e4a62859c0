"""What guesses within an object and across objects have in common."""

from __future__ import annotations

from functools import partial

from gcsblockfs._base.bookkeeping import books
from gcsblockfs._base.ranges import Span
from gcsblockfs._objects.fetches import BlockFetch
from gcsblockfs._objects.shared import History
from gcsblockfs._objects.stored import Stored
from gcsblockfs._prediction.credit import Account
from gcsblockfs._prediction.events import Scale
from gcsblockfs._prediction.parquet import Layout


def place_guesses(
    stored: Stored, spans: list[Span], account: Account, scale: Scale
) -> list[BlockFetch]:
    """Queue as much of the spans as the credit covers. `dispatch` must follow."""
    access, accounts = stored.access, [account]
    if access.is_thrifty_with(stored.version):
        accounts.append(access.cache.lessons.thrift)
    with books.lock:
        most = min(each.credit(scale) for each in accounts)
        return stored.guess(spans, account.name, tuple(accounts), most) if most > 0 else []


def layout_of(stored: Stored, history: History, at: int) -> Layout | None:
    """The Parquet layout, if the footer is cached and a read that ends `at` lies before it."""
    if not history.may_be_parquet:
        return None
    lessons = stored.access.cache.lessons
    if history.has_had_layout:
        with books.lock, lessons:
            if (known := lessons.layouts.get(stored.file)) is not None:
                return known
    layout = Layout.read(stored.size, partial(stored.store.peek, stored.file), at)
    if isinstance(layout, bool):
        history.may_be_parquet = layout
        return None
    with books.lock, lessons:
        lessons.layouts[stored.file], history.has_had_layout = layout, True
    return layout
