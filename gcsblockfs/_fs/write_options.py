"""The modes and options of a write, checked before anything is sent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from gcsblockfs._base.settings import parse_flag, parse_size
from gcsblockfs._base.status import invalid
from gcsblockfs._catalog.loops import unconfirmed_reads
from gcsblockfs._fs.options import refuse_unknown
from gcsblockfs._gcs.api import Api
from gcsblockfs._gcs.session import Session
from gcsblockfs._gcs.upload.resumable import Destination
from gcsblockfs._namespace.paths import Path
from gcsblockfs._namespace.urls import checked_generation
from gcsblockfs._write.writer import checked_fields
from gcsblockfs._write.writing import Write, guess_content_type

_CREATE_MODES = {"overwrite": "wb", "create": "xb"}


class WriteDefaults(NamedTuple):
    """What a filesystem gives to each of its writes."""

    session: Session
    api: Api
    is_parallel: bool
    largest_request: int


def checked_write(
    defaults: WriteDefaults,
    path: str,
    mode: str,
    named_like: str | None,
    /,
    *,
    content_type: str | None = None,
    metadata: Mapping[str, Any] | None = None,
    fixed_key_metadata: Mapping[str, Any] | None = None,
    acl: str | None = None,
    kms_key_name: str | None = None,
    if_generation_match: int | str | None = None,
    parallel_upload: bool | None = None,
    block_size: int | str | None = None,
    **kwargs: Any,
) -> Write:
    """Check a write's options, and make the `Write` that they describe.

    Without a `content_type`, one is guessed from `named_like`.
    """
    refuse_unknown(repr(path), kwargs)
    required = None
    if if_generation_match is not None:
        required = int(checked_generation(path, if_generation_match))
    if mode.startswith("x"):
        if required:
            raise invalid(f"{path!r}: if_generation_match contradicts creating the object")
        required = 0
    if required is None and mode not in ("ab", "r+b"):  # these have preconditions of their own
        generation = unconfirmed_reads.precondition(defaults.api.endpoint, path)
        required = int(generation) if generation else None
    if content_type is None and named_like is not None:
        content_type = guess_content_type(named_like)
    fields = checked_fields(path, content_type, metadata, fixed_key_metadata)
    session, api, is_parallel, largest_request = defaults
    if parallel_upload is not None:
        is_parallel = parse_flag("parallel_upload", parallel_upload)
    if block_size not in (None, "default", 0):
        largest_request = parse_size("block_size", block_size)
    destination = Destination(path, fields, required, acl, kms_key_name)
    return Write(session, api, destination, is_parallel, largest_request)


def binary_mode(path: Path, mode: str) -> str:
    kind = mode.replace("t" if "b" not in mode else "b", "", 1)
    if kind not in ("r", "w", "x", "a") and (kind not in ("r+", "w+", "x+") or "b" not in mode):
        raise invalid(
            f"{str(path)!r}: mode={mode!r}: expected r, w, x or a, with b or t; or r+b, w+b or x+b"
        )
    return f"{kind}b"


def open_mode(path: Path, mode: str) -> str:
    if mode not in _CREATE_MODES:
        raise invalid(f"{str(path)!r}: mode={mode!r}: expected 'overwrite' or 'create'")
    return _CREATE_MODES[mode]
