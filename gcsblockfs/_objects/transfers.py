"""Spans fetched over parallel streams straight into their destination, past the cache."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

from gcsblockfs._base.owners import current_owner
from gcsblockfs._base.ranges import Span, clamp, round_up, split, total
from gcsblockfs._base.settings import MiB
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._base.waiting import Steps, gather
from gcsblockfs._objects.fetches import BufferFetch, Fetch, FileFetch
from gcsblockfs._objects.integrity import check_crc32c
from gcsblockfs._objects.sizing import STREAMS
from gcsblockfs._objects.stored import Stored
from gcsblockfs._sources.crc32c import join_crc32c

F = TypeVar("F", bound=Fetch)

_SMALLEST_PART = 2 * MiB
# A disk takes its time too, so more requests would gain nothing.
_SMALLEST_PART_OF_A_FILE = 16 * MiB
_LARGEST_PART = 32 * MiB


async def _run(
    stored: Stored, spans: list[Span], job_for: Callable[[int, int], F], least: int
) -> list[F]:
    async def finish(job: F) -> F:
        await stored.scheduler.finish(job)
        job.result()
        return job

    if not spans:
        return []
    size = clamp(round_up(total(spans) // STREAMS, MiB), least, _LARGEST_PART)
    parts = (part for span in spans for part in split(*span, size))
    began = time.perf_counter()
    try:
        return await gather((finish(job_for(*part)) for part in parts), STREAMS)
    finally:
        stored.store.counters.add("misses")
        span, is_alone = (spans[0][0], spans[-1][1]), not stored.scheduler.waiting
        stored.store.counters.note_read_wait(stored.path, began, span, is_alone)


async def to_buffer(
    stored: Stored, spans: list[Span], offset: int, view: memoryview, is_own: bool
) -> None:
    """Fetch spans into `view`, which begins at the object's `offset`."""

    def job_for(start: int, end: int) -> BufferFetch:
        return BufferFetch(stored, start, view[start - offset : end - offset], is_own)

    await _run(stored, spans, job_for, _SMALLEST_PART)


async def to_file(
    stored: Stored,
    copy_start: Callable[[int, Callable[[int, memoryview], None]], Steps[int]],
    file: BinaryIO,
    on_progress: Callable[[int], None],
) -> None:
    """Write the whole object to a seekable file, and check it.

    `copy_start(end, write)` writes what is cached or on its way, and returns its checksum.
    """
    gaps = stored.store.find(stored.file, 0, stored.size)[1]
    cached_to = 0 if stored.scheduler.is_reentrant() else gaps[0][0] if gaps else stored.size
    rest = [(cached_to, stored.size)] if cached_to < stored.size else []
    lock, written, is_over = threading.RLock(), 0, False
    is_wanted = current_owner().is_wanted

    def write(offset: int, piece: memoryview) -> None:
        nonlocal written
        if not is_wanted():
            raise StatusError(Code.CANCELLED, f"{stored.path!r}: the download was cancelled")
        with lock:
            if not is_over:
                file.seek(offset)
                file.write(piece)
                written += len(piece)
                on_progress(written)

    try:
        steps: list[Callable[[], Steps[Any]]] = [
            lambda: _run(
                stored, rest, lambda *span: FileFetch(stored, span, write), _SMALLEST_PART_OF_A_FILE
            ),
            lambda: copy_start(cached_to, write),
        ]
        jobs, actual = await gather((step() for step in steps), len(steps))
    finally:
        with lock:
            is_over = True  # after a failure, the file is the caller's again
    for job in jobs:
        start, end = job.span
        actual = join_crc32c(actual, job.crc32c, end - start) if start else job.crc32c
    check_crc32c(stored.path, actual, await stored.checksum())
    stored.store.note_served(stored.size)
