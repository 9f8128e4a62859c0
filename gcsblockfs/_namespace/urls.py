"""From a path as the user spells it, with a protocol or a generation, to the name that it means."""

from __future__ import annotations

import re

from fsspec.utils import stringify_path

from gcsblockfs._base.status import invalid
from gcsblockfs._catalog.answers import Name
from gcsblockfs._namespace.paths import Path, as_given, as_root, checked_length

PROTOCOL = re.compile(r"(gcsblock|gs|gcs)(://|::)")
_GENERATION = re.compile(r"(?:#|\?generation=)([0-9]+)\Z")

Generation = int | str | None


def strip_protocol(path: Path) -> str:
    """The path of a URL, without a trailing slash, which `as_given` restores."""
    text = path if type(path) is str else stringify_path(path)
    if not isinstance(text, str):
        raise invalid(f"{text!r}: expected a path such as 'gcsblock://bucket/name'")
    text = checked_length(as_given(text))
    match = PROTOCOL.match(text)
    return as_root(text[match.end() if match else 0 :].lstrip("/"))


def checked_generation(path: str, generation: int | str) -> str:
    if not re.fullmatch("[0-9]+", text := str(generation)):
        raise invalid(f"{path!r}: generation={text!r} is not a number")
    return text


def split_generation(path: str, generation: Generation, is_version_aware: bool) -> Name:
    if generation is not None:
        generation = checked_generation(path, generation)
    if is_version_aware and (match := _GENERATION.search(path)):
        if generation not in (None, match[1]):
            raise invalid(f"{path!r}: generation={generation} contradicts the path")
        return Name(path[: match.start()], match[1])
    return Name(path, generation)
