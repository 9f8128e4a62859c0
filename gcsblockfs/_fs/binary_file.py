"""The base of our binary files. Type checkers accept them as `BinaryIO`, as they do Python's."""

import io
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:

    class BinaryFile(io.BufferedIOBase, BinaryIO):
        mode: str

else:
    BinaryFile = io.BufferedIOBase
