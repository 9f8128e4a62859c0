"""What a long copy tells its user. The command line shows more than this does."""

from __future__ import annotations

import contextlib
import logging
from contextlib import AbstractContextManager

from fsspec.callbacks import Callback

logger = logging.getLogger("gcsblockfs")


class Display:
    def warn(self, message: str) -> None:
        logger.warning("%r", message)

    def progress(self, activity: str) -> Callback:
        """A callback for one many-file call, to be used in a `with` block."""
        return Callback()

    def notice(self, text: str) -> AbstractContextManager[object]:
        """Show `text` during a `with` block of work whose length is not known."""
        return contextlib.nullcontext()
