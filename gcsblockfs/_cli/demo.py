"""`demo`: the same reads with no cache, a cold one and a warm one."""

from __future__ import annotations

import io
import random
import tempfile
import time
import zipfile
from argparse import Namespace
from collections.abc import Callable
from functools import partial

from gcsblockfs._base.settings import KiB, MiB, format_size
from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._cli.objects import filesystem
from gcsblockfs._cli.output import show
from gcsblockfs._fs.gcs_fs import GCSBlockFileSystem
from gcsblockfs.testing import LocalGCS

_READS = 10
_FILES = 40
_SAMPLE_BYTES = 64 * KiB
_LARGEST_READ = 4 * MiB
# The benchmarks' standard network.
_LATENCY_SECONDS = 0.037
_STREAM_BYTES_PER_SECOND = 225_000_000
# Like most data sets. A loop over objects that were just written asks about each.
_AGE_SECONDS = 24 * 3600
_REOPENING = ", opening it for each"
_HEADINGS = f"{'':<10}{'time':>10}{'requests':>10}{'fetched':>12}{'hit rate':>10}"

Job = Callable[[GCSBlockFileSystem], list[bytes]]


def demo(arguments: Namespace) -> None:
    if arguments.url:
        _compare(arguments, *_job_for(filesystem(arguments), arguments.url), expected=None)
        return
    generator = random.Random(0)
    images = {f"images/{i:04}.bin": generator.randbytes(20 * KiB) for i in range(500)}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        for name, data in images.items():
            writer.writestr(name, data)
    members, files = generator.sample(sorted(images), _READS), sorted(images)[:_FILES]
    with LocalGCS(
        latency=_LATENCY_SECONDS, stream_rate=_STREAM_BYTES_PER_SECOND, object_age=_AGE_SECONDS
    ) as server:
        server.put("demo/images.zip", archive.getvalue())
        for name in files:
            server.put(f"demo/{name}", images[name])
        arguments.options += server.storage_options.items()
        show(f"A local server simulates GCS at {1000 * _LATENCY_SECONDS:.0f} ms a request.")

        show("")
        title = f"{_READS} members of a {format_size(archive.tell())} zip archive{_REOPENING}"
        job = partial(_read_members, "demo/images.zip", members)
        _compare(arguments, title, job, expected=[images[name] for name in members])

        show("")
        title = f"a folder of {_FILES} files, one after another"
        job = partial(_read_folder, "demo/images")
        _compare(arguments, title, job, expected=[images[name] for name in files])

        show("")
        names = generator.sample(files, _FILES // 2)
        job = partial(_read_files, [f"demo/{name}" for name in names])
        show(f"Reading {len(names)} files in a random order, twice from cold, under `replay`:")
        _replay(filesystem(arguments), job, expected=[images[name] for name in names])


def _read_files(paths: list[str], fs: GCSBlockFileSystem) -> list[bytes]:
    return [fs.cat_file(path) for path in paths]


def _read_folder(folder: str, fs: GCSBlockFileSystem) -> list[bytes]:
    def read(path: str) -> bytes:
        with fs.open(path) as file:
            return bytes(file.read(_LARGEST_READ))

    paths = [info["name"] for info in fs.ls(folder, detail=True) if info["type"] == "file"]
    if not paths:
        raise invalid(f"{folder}: has no files of its own to read")
    return [read(path) for path in paths[:_FILES]]


def _read_members(path: str, names: list[str], fs: GCSBlockFileSystem) -> list[bytes]:
    def read(name: str) -> bytes:
        with fs.open(path) as file, zipfile.ZipFile(file) as archive:
            return archive.read(name)

    return [read(name) for name in names]


def _read_samples(path: str, offsets: list[int], fs: GCSBlockFileSystem) -> list[bytes]:
    def read(offset: int) -> bytes:
        with fs.open(path) as file:
            file.seek(offset)
            return bytes(file.read(_SAMPLE_BYTES))

    return [read(offset) for offset in offsets]


def _job_for(fs: GCSBlockFileSystem, url: str) -> tuple[str, Job]:
    if fs.isdir(url):
        return f"up to {_FILES} files of {url}, one after another", partial(_read_folder, url)
    generator = random.Random(0)
    with fs.open(url) as file:
        size, members = file.size, []
        if zipfile.is_zipfile(file):
            members = [
                member.filename
                for member in zipfile.ZipFile(file).infolist()
                if 0 < member.file_size <= _LARGEST_READ and not member.flag_bits & 1  # encrypted
            ]
    if members:
        names = generator.sample(members, min(_READS, len(members)))
        return f"{len(names)} members of {url}{_REOPENING}", partial(_read_members, url, names)
    last = max(0, size - _SAMPLE_BYTES)
    offsets = [last, 0, *(generator.randint(0, last) for _ in range(_READS - 2))]
    return f"{_READS} scattered ranges of {url}{_REOPENING}", partial(_read_samples, url, offsets)


def _compare(arguments: Namespace, title: str, job: Job, expected: list[bytes] | None) -> None:
    uncached = filesystem(arguments, max_bytes=0, metadata_ttl=0, cache_dir=None)
    cached = filesystem(arguments)
    cached.flush_caches()
    show(f"Reading {title}:")
    show(_HEADINGS)
    for label, fs in (("uncached", uncached), ("cold", cached), ("warm", cached)):
        expected = _run(label, fs, job, expected)
    show("All three runs read the same bytes.")


def _replay(fs: GCSBlockFileSystem, job: Job, expected: list[bytes]) -> None:
    show(_HEADINGS)
    with tempfile.TemporaryDirectory() as folder:
        for label in ("recorded", "replayed"):
            fs.flush_caches()
            with fs.replay(f"{folder}/demo.replay"):
                _run(label, fs, job, expected)
    show("Both runs read the same bytes.")


def _run(label: str, fs: GCSBlockFileSystem, job: Job, expected: list[bytes] | None) -> list[bytes]:
    """Show one row of figures, and return what the job read."""
    before, began = fs.stats(), time.perf_counter()
    found = job(fs)
    milliseconds = 1000 * (time.perf_counter() - began)
    while fs.stats().bytes_in_flight:  # read-ahead belongs to the run that caused it
        time.sleep(0.01)
    used = fs.stats() - before
    if expected is not None and found != expected:
        raise StatusError(Code.DATA_LOSS, f"the {label} run read other bytes")
    show(
        f"{label:<10}{milliseconds:>7.0f} ms{used.requests:>10}"
        f"{format_size(used.bytes_fetched):>12}{used.hit_rate:>10.0%}"
    )
    return found
