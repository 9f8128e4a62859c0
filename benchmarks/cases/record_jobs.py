"""Jobs on many small records: archives, small objects and lines."""

import io
import json
import random
import tarfile
import zipfile

from cases.access import add_many, in_threads
from harness import MB
from harness.case import Run
from harness.data import Dataset

EPOCHS = 2
# Members, their mean size, compression.
ZIP_SHAPES = [
    (2000, 20_000, zipfile.ZIP_DEFLATED),
    (10_000, 3_000, zipfile.ZIP_STORED),
    (200, 500_000, zipfile.ZIP_DEFLATED),
]
TAR_SHAPES = [(400, 50_000, ""), (4000, 4_000, "gz"), (40, 1_000_000, "")]
# Objects, their size.
SMALL_FILE_SHAPES = [(300, 65_000), (600, 4_000), (100, 700_000)]
# Bytes in all, the mean length of a line's text, compression.
JSON_LINES_SHAPES = [(30 * MB, 250, None), (30 * MB, 2_000, "gzip"), (60 * MB, 20_000, None)]


def zip_archive(data: Dataset) -> None:
    count, mean_size, compression = data.pick(ZIP_SHAPES)
    with zipfile.ZipFile(data.file("samples.zip"), "w", compression) as archive:
        for name, content in _members(data.scaled(count, at_least=12), mean_size).items():
            archive.writestr(name, content)


def zip_members(run: Run) -> object:
    """zipfile: 12 random members of 2,000, reopening the archive for each."""
    with zipfile.ZipFile(run.data.file("samples.zip")) as local:
        wanted = random.Random(0).sample(local.namelist(), run.data.scaled(12, at_least=2))

    def read_member(name: str) -> bytes:
        with run.store.open("samples.zip") as file, zipfile.ZipFile(file) as archive:
            return archive.read(name)

    with run.timed():
        return [read_member(name) for name in wanted]


def tar_archive(data: Dataset) -> None:
    count, mean_size, compression = data.pick(TAR_SHAPES)
    with tarfile.open(data.file("shard.tar"), f"w:{compression}") as archive:
        for name, content in _members(data.scaled(count), mean_size).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))


def tar_epochs(run: Run) -> object:
    """tarfile: stream 21 MB, two epochs."""
    *_, compression = run.data.pick(TAR_SHAPES)

    def epoch() -> dict[str, bytes]:
        with (
            run.store.open("shard.tar") as file,
            tarfile.open(fileobj=file, mode=f"r|{compression}") as archive,
        ):
            return {entry.name: archive.extractfile(entry).read() for entry in archive}

    with run.timed():
        return [epoch() for _ in range(EPOCHS)]


def small_objects(data: Dataset) -> None:
    count, size = data.pick(SMALL_FILE_SHAPES)
    add_many(data, "images", data.scaled(count), size)


def small_files(run: Run) -> object:
    """List 300 objects of 65 kB, then `open().read()` on 8 threads, two shuffled epochs."""
    store, rng = run.store, random.Random(0)
    with run.timed():
        names = store.names(store.fs.ls(store.path("images"), detail=False))
        return [in_threads(8, store.read, rng.sample(names, len(names))) for _ in range(EPOCHS)]


def json_lines_file(data: Dataset) -> None:
    import fsspec

    total_size, mean_length, compression = data.pick(JSON_LINES_SHAPES)
    rng, count, size = random.Random(0), 0, 0
    with fsspec.open(data.file("records.jsonl"), "wt", compression=compression) as file:
        while size < data.scaled(total_size):
            text = rng.randbytes(rng.randrange(mean_length)).hex()
            size += file.write(json.dumps({"id": count, "text": text}) + "\n")
            count += 1


def json_lines(run: Run) -> object:
    """30 MB of JSON Lines, line by line."""
    *_, compression = run.data.pick(JSON_LINES_SHAPES)
    with run.timed(), run.store.open("records.jsonl", "rt", compression=compression) as file:
        return list(file)


def _members(count: int, mean_size: int) -> dict[str, bytes]:
    rng = random.Random(0)
    sizes = (rng.randint(mean_size // 2, mean_size * 3 // 2) for _ in range(count))
    return {f"samples/{index:06}.jpg": rng.randbytes(size) for index, size in enumerate(sizes)}
