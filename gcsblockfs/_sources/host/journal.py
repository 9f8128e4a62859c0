"""Small records in the folder: lines that are appended to a file, of which a key's last counts.

No lock is taken. A line is checked when it is read, and one that a race loses costs a request.
"""

from __future__ import annotations

import hashlib
import os

from gcsblockfs._sources.host.folder import NAMES, Folder, checksum

_KEY_DIGITS = 32
# Superseded lines are dropped whenever the file outgrows a power of two from here on.
_SMALLEST_TIDIED = 16 << 10


def key_of(*parts: object) -> bytes:
    text = "\0".join(map(str, parts)).encode(errors="surrogatepass")
    return hashlib.sha256(text).hexdigest()[:_KEY_DIGITS].encode()


def _seal(key: bytes, value: bytes) -> bytes:
    return checksum(key.decode(), value).hex().encode()


class Journal:
    """The lines of one file, as they were when it was read."""

    def __init__(self, folder: Folder, name: str) -> None:
        self._lines = folder.read_all(f"{NAMES}/{name}") or b""

    def __bool__(self) -> bool:
        return bool(self._lines)

    def get(self, key: bytes) -> bytes | None:
        if (start := self._lines.rfind(b"\n" + key)) < 0:
            return None
        start += 1 + len(key)
        end = self._lines.find(b"\n", start)
        line = self._lines[start : None if end < 0 else end]
        return line[8:] if line[:8] == _seal(key, line[8:]) else None

    def latest(self, most_bytes: int) -> bytes:
        """The last line of each key, or of the latest keys if they take more."""
        lines: dict[bytes, bytes] = {}
        for line in reversed(self._lines.split(b"\n")[1:]):
            if line[:_KEY_DIGITS] not in lines:
                if (most_bytes := most_bytes - len(line) - 1) < 0:
                    break
                lines[line[:_KEY_DIGITS]] = b"\n" + line
        return b"".join(reversed(lines.values()))


def append(folder: Folder, name: str, key: bytes, value: bytes, most_bytes: int) -> None:
    """Add a line to a journal, and tidy it if it is due. `value` holds no line break."""
    line, path = b"\n%b%b%b" % (key, _seal(key, value), value), f"{NAMES}/{name}"
    descriptor = folder.create(path, os.O_WRONLY | os.O_APPEND)
    try:
        os.write(descriptor, line)
        size = os.lseek(descriptor, 0, os.SEEK_CUR)
    finally:
        os.close(descriptor)
    has_doubled = size >= _SMALLEST_TIDIED and size.bit_length() > (size - len(line)).bit_length()
    if size > most_bytes or has_doubled:
        room = most_bytes * 3 // 4 if size > most_bytes else most_bytes
        kept = Journal(folder, name).latest(room)
        if len(kept) <= size * 3 // 4:
            folder.replace(path, [kept])
