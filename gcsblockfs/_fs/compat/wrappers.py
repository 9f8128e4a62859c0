"""For Python's `io` and `gzip`, whose files hold bytes back from the file that they wrap.

At exit they may be closed too late, or never. The tests of unclosed wrapped files in
`test_dropped_writers.py` fail without this.
"""

from __future__ import annotations

import gc
import io


def wrappers_of(file: object, seen: set[int]) -> list[io.IOBase]:
    """The files that others stacked on `file`, outermost first. They hold its last bytes.

    Nothing tells a file that it has been wrapped, so only the collector can find them.
    """
    holders, wrappers = gc.get_referrers(file), []
    if attributes := [each for each in holders if type(each) is dict]:
        holders += gc.get_referrers(*attributes)
    for holder in holders:
        if issubclass(type(holder), io.IOBase) and id(holder) not in seen:
            seen.add(id(holder))
            wrappers += [*wrappers_of(holder, seen), holder]
    return wrappers
