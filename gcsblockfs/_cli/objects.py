"""`ls`, `stat`, `cat` and `cp`."""

from __future__ import annotations

import json
import os
import sys
from argparse import Namespace
from datetime import datetime
from glob import has_magic
from typing import Any

from fsspec.callbacks import DEFAULT_CALLBACK, Callback, TqdmCallback

from gcsblockfs._base.ranges import slice_span, split
from gcsblockfs._base.settings import MiB
from gcsblockfs._base.status import Code, StatusError, invalid, not_found
from gcsblockfs._cli.output import show
from gcsblockfs._faces.gcs_fs import GCSBlockFileSystem


def filesystem(arguments: Namespace, **overrides: Any) -> GCSBlockFileSystem:
    return GCSBlockFileSystem(**{**dict(arguments.options), **overrides})


def ls(arguments: Namespace) -> None:
    fs, url = filesystem(arguments), arguments.url
    if has_magic(url) and not fs.exists(url):
        if not (entries := list(fs.glob(url, detail=True).values())):
            raise not_found(url)
    elif arguments.recursive:
        if not (entries := list(fs.find(url, detail=True).values())):
            fs.info(url)  # raises unless it is an empty directory
    else:
        entries = fs.ls(url, detail=True)
    protocol = url.partition("://")[0] if "://" in url else "gcsblock"
    for info in entries:
        name, is_file = f"{protocol}://{info['name']}", info["type"] == "file"
        line = name if is_file or name.endswith("/") else f"{name}/"
        if arguments.long:
            time = f"{info['mtime']:%Y-%m-%dT%H:%M:%SZ}" if "mtime" in info else "-"
            line = f"{info['size'] if is_file else '-':>14}  {time:<20}  {line}"
        show(line)


def stat(arguments: Namespace) -> None:
    info = filesystem(arguments).info(arguments.url)
    text = json.dumps(
        info, indent=2, sort_keys=True, default=datetime.isoformat, ensure_ascii=False
    )
    for line in text.split("\n"):
        show(line)


def cat(arguments: Namespace) -> None:
    # One pass: a large cache would hold nothing that is read again.
    fs = filesystem(arguments, **{"max_bytes": 128 * MiB, **dict(arguments.options)})
    for url in arguments.urls:
        with fs.open(url) as file:
            start, end = slice_span(arguments.range[0], arguments.range[1], file.size)
            file.seek(start)
            for first, stop in split(start, end, 8 * MiB):
                # Unbuffered, as under `python -u`, a write may take only part of its bytes.
                unwritten = memoryview(file.read(stop - first))
                while unwritten:
                    unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]


class _Progress(TqdmCallback):  # type: ignore[misc]
    """A bar of files, or of bytes when there is only one file."""

    def __init__(self) -> None:
        super().__init__({"unit": "file"})

    def call(self, *args: Any, **kwargs: Any) -> None:
        if self.size > 1:
            super().call(*args, **kwargs)

    def branched(self, source: str, destination: str, **kwargs: Any) -> Callback:
        if self.size > 1:
            return DEFAULT_CALLBACK
        return TqdmCallback({"unit": "B", "unit_scale": True, "unit_divisor": 1024})


def cp(arguments: Namespace) -> None:
    fs, source, destination = filesystem(arguments), arguments.source, arguments.destination
    is_from_gcs, is_to_gcs = "://" in source, "://" in destination
    if not (is_from_gcs or is_to_gcs):
        raise invalid(f"neither {source!r} nor {destination!r} is a URL such as gs://bucket/name")
    is_directory = fs.isdir(source) if is_from_gcs else os.path.isdir(source)
    if is_directory and not arguments.recursive:
        raise StatusError(Code.FAILED_PRECONDITION, f"{source}: is a directory; copy it with -r")
    if not (is_from_gcs or has_magic(source)):
        os.stat(source)
    with _Progress() if sys.stderr.isatty() else DEFAULT_CALLBACK as progress:
        copy = fs.put if not is_from_gcs else fs.copy if is_to_gcs else fs.get
        if not is_from_gcs and has_magic(source) and os.path.isfile(source):
            # The shell has done the globbing, so this is the file's own name.
            is_into = destination.endswith("/") or fs.isdir(destination)
            inside = f"{destination.rstrip('/')}/{os.path.basename(source)}"
            source, destination = [source], [inside if is_into else destination]
        copy(source, destination, recursive=arguments.recursive, callback=progress)
