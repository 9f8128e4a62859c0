"""How filesystems are built: fsspec's instance cache, with the real signature showing through."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any

from fsspec import AbstractFileSystem

if TYPE_CHECKING:
    _InstanceCache = type
else:
    _InstanceCache = type(AbstractFileSystem)


class FileSystemClass(_InstanceCache):
    @property
    def __signature__(cls) -> inspect.Signature:
        """The signature of `__init__`, or `help` would show that of the metaclass."""
        signature = inspect.signature(cls.__init__)  # type: ignore[misc]
        parameters = list(signature.parameters.values())[1:]
        return signature.replace(parameters=parameters, return_annotation=signature.empty)

    if not TYPE_CHECKING:  # so that editors, too, look at `__init__`

        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            # fsspec tells instances apart by their arguments' text, which two fetchers can share.
            if kwargs.get("fetcher") is not None:
                kwargs["_fetcher_id"] = id(kwargs["fetcher"])
            instance = super().__call__(*args, **kwargs)
            instance.storage_options.pop("_clock", None)  # a test's, which no pickle should carry
            if not getattr(instance, "_is_reusable", True):  # as fsspec opens an archive anew
                cls._cache.pop(instance._fs_token, None)
            return instance
