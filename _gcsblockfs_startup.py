"""Acting on a module once it has been imported, without importing it.

`gcsblockfs.pth` loads this under GCSBLOCKFS_REGISTER. So it lies outside the package, and imports
nothing that a starting interpreter lacks.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_actions: dict[str, Callable[[ModuleType], object]] = {}


def after_import(name: str, action: Callable[[ModuleType], object]) -> None:
    """Call `action` with the module: now if it is imported, and otherwise when it is."""
    _actions[name] = action
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if module := sys.modules.get(name):
        action(module)


class _Finder:
    """Leaves the finding to the others, and wraps the loader that they give."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _actions:
            return None
        # Only the later finders: an earlier one that delegates like this would ask us again.
        later = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        self._loader.exec_module(module)
        _actions[module.__name__](module)


def register_lazily() -> None:
    """Have the effect of `register()`, if GCSBLOCKFS_REGISTER asks for it."""
    if os.environ.get("GCSBLOCKFS_REGISTER", "").strip().lower() in ("1", "true", "yes", "on"):
        after_import("fsspec", _name_our_class)
        for library in ("webdataset", "pyiceberg.io"):
            after_import(library, lambda _: __import__("gcsblockfs").register())


def _name_our_class(fsspec: ModuleType) -> None:
    # By name, since it may be one of our own modules that is importing fsspec.
    for protocol in ("gs", "gcs"):
        fsspec.register_implementation(protocol, "gcsblockfs.GSFileSystem", clobber=True)
