"""For programs that were written for gcsfs.

It has a second name for `timeout`, and its subclasses assign to `project`.
`test_timeout_outranks_requests_timeout_only_if_given` fails without `Default`.
"""

from __future__ import annotations

import functools
from typing import Any, TypeVar

T = TypeVar("T")


class Default(float):
    """A default that shows in the signature, and yields to gcsfs's name for the same option."""


class Overridable(functools.cached_property[T]):
    """Computed at each use, unless a subclass assigns an attribute of the same name."""

    def __get__(self, instance: Any, owner: type[Any] | None = None) -> Any:
        return self if instance is None else self.func(instance)
