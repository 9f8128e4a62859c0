"""The arithmetic of the checksum that GCS keeps of each object."""

from __future__ import annotations

from collections.abc import Iterable

import google_crc32c

# Castagnoli's polynomial, with x**0 in the top bit.
_POLYNOMIAL = 0x82F63B78
_ONE = 1 << 31


def crc32c_of(pieces: Iterable[bytes | memoryview], so_far: int = 0) -> int:
    for piece in pieces:
        so_far = google_crc32c.extend(so_far, piece)
    return so_far


def join_crc32c(first: int, second: int, second_size: int) -> int:
    """The checksum of two runs of bytes from theirs: `first * x**(8 * second_size) + second`."""
    power = _ONE >> 8
    while second_size:
        if second_size & 1:
            first = _multiply(first, power)
        power, second_size = _multiply(power, power), second_size >> 1
    return first ^ second


def _multiply(left: int, right: int) -> int:
    product = 0
    for degree in range(32):
        if left & (_ONE >> degree):
            product ^= right
        right = (right >> 1) ^ (_POLYNOMIAL if right & 1 else 0)
    return product
