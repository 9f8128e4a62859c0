"""Checking an object against its crc32c."""

from __future__ import annotations

from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._base.table import Table

_MOST_LEARNED = 25_000
_MOST_SCANS = 512


class CorruptError(StatusError):
    pass


def check_crc32c(path: str, actual: int, expected: int | None) -> None:
    if expected is not None and actual != expected:
        raise CorruptError(
            Code.DATA_LOSS, f"{path!r}: the bytes have crc32c {actual:08x}, not {expected:08x}"
        )


class ScanCheck:
    """The checksum of an object from its start to as far as a reader has come."""

    __slots__ = ("_is_shared", "failure", "progress")

    def __init__(self, is_shared: bool = False) -> None:
        self._is_shared = is_shared
        # An offset and the checksum of what lies before it, replaced as one.
        self.progress = (0, 0)
        # A file that has handed out damaged bytes keeps failing until it is read from the start.
        self.failure: CorruptError | None = None

    def resume(self, start: int, end: int) -> tuple[int, int] | None:
        """The progress, if a read of `start:end` goes on from it."""
        if start == 0:
            self.progress, self.failure = (0, 0), None
            return 0, 0
        if self.failure is not None:
            raise CorruptError(self.failure.code, self.failure.message)
        progress = self.progress
        return progress if start <= progress[0] < end else None

    def finish(self, path: str, actual: int, expected: int | None) -> None:
        self.progress = (0, 0)
        try:
            check_crc32c(path, actual, expected)
        except CorruptError as error:
            self.failure = None if self._is_shared else CorruptError(error.code, error.message)
            raise


class Checksums:
    """One cache's checksums, by file: of versions that came without one, and of calls' scans."""

    def __init__(self) -> None:
        self._learned: Table[str, tuple[int | None]] = Table(_MOST_LEARNED)
        self._scans: Table[str, ScanCheck] = Table(_MOST_SCANS)
        self.get = self._learned.get

    def keep(self, file: str, crc32c: int | None) -> None:
        self._learned.put(file, (crc32c,))

    def scan_of(self, file: str) -> ScanCheck:
        """The scan that calls share, having no open file to keep it in."""
        self._scans.put(file, check := self._scans.get(file) or ScanCheck(is_shared=True))
        return check

    def clear(self) -> None:
        self._learned.clear()
        self._scans.clear()
