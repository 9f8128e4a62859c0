"""Bytes that are filled in place."""

from __future__ import annotations

import io


class BytesToFill(io.BytesIO):
    """Give it zeros, fill `getbuffer()`, release that, and `getvalue()` makes no copy.

    That holds because it is the only owner of its bytes.
    """

    __slots__ = ()

    # After an error, a traceback still has views of it. Closing it then, as the collector would,
    # fails, which Python prints from 3.13 on.
    closed = True
