"""`ls`, `stat`, `cat`, `du` and `rm`."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections import Counter
from datetime import datetime
from glob import has_magic
from typing import Any

from gcsblockfs._base.ranges import Slice, slice_span, split
from gcsblockfs._base.settings import MiB, format_size
from gcsblockfs._base.status import Code, StatusError, invalid, not_found
from gcsblockfs._cli.output import show
from gcsblockfs._cli.progress import notice, progress
from gcsblockfs._fs.gcs_fs import GCSBlockFileSystem
from gcsblockfs._fs.syncing.places import folders_above, is_url
from gcsblockfs._namespace.paths import prefix_of

_LAST_CHARACTER = chr(sys.maxunicode)


def filesystem(arguments: Namespace, **overrides: Any) -> GCSBlockFileSystem:
    return GCSBlockFileSystem(**{**dict(arguments.options), **overrides})


def needs_recursive(operand: str, verb: str) -> StatusError:
    return StatusError(Code.FAILED_PRECONDITION, f"{operand}: is a directory; {verb} it with -r")


def matching_infos(fs: GCSBlockFileSystem, url: str, needs_star: bool = False) -> list[Any]:
    """What `url` names, or else what it matches as a pattern. Never empty."""
    if not ("*" in url if needs_star else has_magic(url)) or fs.exists(url):
        return [fs.info(url)]
    if not (found := fs.glob(url, detail=True)):
        raise not_found(url)
    return [found[name] for name in sorted(found)]


def _protocol(url: str) -> str:
    return url.partition("://")[0] if is_url(url) else "gcsblock"


def _size(arguments: Namespace, size: int) -> str:
    return format_size(size) if arguments.human_readable else str(size)


def ls(arguments: Namespace) -> None:
    fs, url = filesystem(arguments), arguments.url
    if has_magic(url) and not fs.exists(url):
        entries = matching_infos(fs, url)
    elif arguments.recursive:
        if not (entries := list(fs.find(url, detail=True).values())):
            fs.info(url)  # raises unless it is an empty directory
    else:
        entries = fs.ls(url, detail=True)
    for info in entries:
        name, is_file = f"{_protocol(url)}://{info['name']}", info["type"] == "file"
        line = name if is_file or name.endswith("/") else f"{name}/"
        if arguments.long or arguments.human_readable:
            time = f"{info['mtime']:%Y-%m-%dT%H:%M:%SZ}" if "mtime" in info else "-"
            size = _size(arguments, info["size"]) if is_file else "-"
            line = f"{size:>14}  {time:<20}  {line}"
        show(line)


def stat(arguments: Namespace) -> None:
    info = filesystem(arguments).info(arguments.url)
    text = json.dumps(
        info, indent=2, sort_keys=True, default=datetime.isoformat, ensure_ascii=False
    )
    for line in text.split("\n"):
        show(line)


def cat(arguments: Namespace) -> None:
    write_out(arguments, arguments.urls, arguments.range)


def write_out(arguments: Namespace, urls: list[str], span: Slice = (None, None)) -> None:
    # One pass: a large cache would hold nothing that is read again.
    fs = filesystem(arguments, **{"max_bytes": 128 * MiB, **dict(arguments.options)})
    for path in (path for url in urls for path in _objects(fs, url)):
        with fs.open(path) as file:
            start, end = slice_span(span[0], span[1], file.size)
            file.seek(start)
            for first, stop in split(start, end, 8 * MiB):
                # Unbuffered, as under `python -u`, a write may take only part of its bytes.
                unwritten = memoryview(file.read(stop - first))
                while unwritten:
                    unwritten = unwritten[sys.stdout.buffer.write(unwritten) :]


def _objects(fs: GCSBlockFileSystem, url: str) -> list[str]:
    if "*" not in url or fs.isfile(url):
        return [url]
    if not (names := [info["name"] for info in matching_infos(fs, url) if info["type"] == "file"]):
        raise StatusError(Code.NOT_FOUND, f"{url}: matches only directories")
    return names


def du(arguments: Namespace) -> None:
    fs = filesystem(arguments)
    for url in arguments.urls:
        for info in matching_infos(fs, url):
            if info["type"] == "file":
                # `info` has the inflated size of a gzip-encoded object; a listing, the stored one.
                is_encoded = info.get("contentEncoding") == "gzip"
                totals = {info["name"]: fs.du(info["name"]) if is_encoded else info["size"]}
            else:
                totals = _folder_totals(fs, prefix_of(info["name"]), arguments.summarize)
            for name, size in totals.items():
                show(f"{_size(arguments, size)}\t{_protocol(url)}://{name}")


def _folder_totals(fs: GCSBlockFileSystem, root: str, only_root: bool) -> dict[str, int]:
    """The bytes under each folder from `root` down, each after those inside it."""
    with notice(f"listing {root}"):
        sizes = fs.du(root, total=False)
    totals = Counter({root: sum(sizes.values())})
    for path, size in {} if only_root else sizes.items():
        for folder in folders_above(path.removeprefix(root)):
            totals[f"{root}{folder}/"] += size
    return {name: totals[name] for name in sorted(totals, key=lambda name: name + _LAST_CHARACTER)}


def rm(arguments: Namespace) -> None:
    fs = filesystem(arguments)
    for url in arguments.urls:  # all are checked before anything goes
        if not is_url(url):
            raise invalid(f"{url!r} is no URL such as gs://bucket/name")
        if not fs.split_path(url)[1].strip("/"):
            raise invalid(f"{url}: is a whole bucket; to empty it, name '{url.rstrip('/')}/**'")
        with notice(f"listing {url}"):
            kinds = {info["type"] for info in matching_infos(fs, url, needs_star=True)}
        if "file" not in kinds and not arguments.recursive:
            raise needs_recursive(url, "remove")
    with progress("deleting") as callback:
        fs.rm(arguments.urls, recursive=arguments.recursive, callback=callback)
