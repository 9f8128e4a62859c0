"""Cleaning up after a many-file call that is interrupted.

An interrupt reaches only the calling thread. So that thread cancels the transfers of the others,
and no billed parts or temporary files stay behind, even if the program then ends.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from gcsblockfs._base.workers import run_all

_this_thread = threading.local()


class Batch:
    def __init__(self) -> None:
        self.cancellers: set[Callable[[], None]] = set()
        self.is_cancelled = False

    def __enter__(self) -> Batch:
        return self

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        if error is not None:
            self.is_cancelled = True
            cancellers = list(self.cancellers)
            run_all(lambda cancel: cancel(), cancellers, len(cancellers))

    @contextlib.contextmanager
    def joined(self) -> Iterator[None]:
        """Make this thread's transfers part of the batch."""
        outer, _this_thread.batch = getattr(_this_thread, "batch", None), self
        try:
            yield
        finally:
            _this_thread.batch = outer


@contextlib.contextmanager
def on_interrupt(cancel: Callable[[], None]) -> Iterator[None]:
    """Have `cancel` called if this thread's batch is interrupted before the block ends."""
    batch: Batch = getattr(_this_thread, "batch", None) or Batch()
    batch.cancellers.add(cancel)
    try:
        if batch.is_cancelled:
            cancel()
        yield
    finally:
        batch.cancellers.discard(cancel)
