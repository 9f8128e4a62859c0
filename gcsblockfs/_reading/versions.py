"""Stored pickles of open files name `Name` by this path."""

from gcsblockfs._catalog.versions import Name

__all__ = ["Name"]
