"""Text for a terminal. Object names are anyone's input, and can hold escape sequences."""

from __future__ import annotations

import sys


class ReportedError(Exception):
    """The command has failed, and has already said why."""

    def __init__(self, code: int = 1) -> None:
        self.code = code


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def show(line: str) -> None:
    """Print a line: escaped on a terminal, exact for a program that reads it."""
    print(printable(line) if sys.stdout.isatty() else line)


def warn(message: str) -> None:
    sys.stderr.write(f"gcsblockfs: {printable(message)}\n")  # in one piece, since threads call it
