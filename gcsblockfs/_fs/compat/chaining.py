"""For fsspec's `a::b://path`, which gives `a` the path only if `a` has a certain base class.

In fsspec 2025.3 that is its own disk cache, whose methods would take over ours. There
`tests/fs/test_ramcache.py` fails without this; `.ci/matrix lowest` runs it.
"""

import inspect

from fsspec import AbstractFileSystem

try:
    from fsspec.implementations.chained import ChainedFileSystem
except ImportError:
    from fsspec.implementations.cached import CachingFileSystem

    _plain = {
        name: inspect.getattr_static(AbstractFileSystem, name)
        for name in vars(CachingFileSystem)
        if hasattr(AbstractFileSystem, name)
    }
    ChainedFileSystem = type(AbstractFileSystem)("ChainedFileSystem", (CachingFileSystem,), _plain)

__all__ = ["ChainedFileSystem"]
