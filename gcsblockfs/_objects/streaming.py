"""A range fetched over parallel streams straight into its destination, past the cache."""

from __future__ import annotations

import io
import threading
from collections.abc import Callable
from typing import BinaryIO

from gcsblockfs._base.ranges import Span, clamp, round_up, split
from gcsblockfs._base.settings import MiB
from gcsblockfs._base.workers import run_all
from gcsblockfs._prediction.predictors import STREAMS
from gcsblockfs._sources.fetcher import Body

_SMALLEST_PART = 2 * MiB
_LARGEST_PART = 32 * MiB
# All that a stream holds in memory at a time.
_PIECE_BYTES = MiB // 2


class Transfer:
    """`first_part_end` is where a body that is already open ends, if there is one."""

    def __init__(
        self, open_range: Callable[[int, int], Body], start: int, end: int, first_part_end: int
    ) -> None:
        self._open_range = open_range
        self._start = start
        self._size = end - start
        middle = clamp(first_part_end, start, end)
        part = clamp(round_up((end - middle) // STREAMS, MiB), _SMALLEST_PART, _LARGEST_PART)
        self._parts = split(start, middle, _LARGEST_PART) + split(middle, end, part)
        self._is_stopped = False
        self.crc32c: int | None = None

    def to_bytes(self) -> bytes:
        # As the only owner of its bytes, a BytesIO lets them be filled and returned with no copy.
        destination = io.BytesIO(bytes(self._size))
        with destination.getbuffer() as view:  # or a failure's traceback would keep it exported
            self.to_buffer(view)
        return destination.getvalue()

    def to_buffer(self, view: memoryview) -> None:
        def store(offset: int, piece: bytes) -> None:
            view[offset : offset + len(piece)] = piece

        self._run(store)

    def to_file(self, file: BinaryIO, on_progress: Callable[[int], None]) -> None:
        lock = threading.Lock()
        written = 0

        def store(offset: int, piece: bytes) -> None:
            nonlocal written
            with lock:
                file.seek(offset)
                file.write(piece)
                written += len(piece)
                on_progress(written)

        self._run(store)

    def _run(self, store: Callable[[int, bytes], None]) -> None:
        def fetch(part: Span) -> None:
            try:
                with self._open_range(*part) as body:
                    for start, end in split(*part, _PIECE_BYTES):
                        piece = body.read(end - start)
                        if self._is_stopped:
                            return
                        store(start - self._start, piece)
                    self.crc32c = self.crc32c if body.crc32c is None else body.crc32c
            except BaseException:
                self._is_stopped = True
                raise

        try:
            run_all(fetch, self._parts, STREAMS)
        finally:
            self._is_stopped = True  # after Ctrl-C, the destination is the caller's again
