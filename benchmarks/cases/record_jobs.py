"""Jobs on many small records: archives, small objects and lines."""

import io
import json
import tarfile
import zipfile

from cases.access import in_threads
from harness import MB
from harness.case import Dataset, Run, Trial, check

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


def zip_members(data: Dataset) -> Trial:
    """zipfile: 12 random members of 2,000, reopening the archive for each."""
    count, mean_size, compression = data.pick(ZIP_SHAPES)
    members = _members(data, data.scaled(count, at_least=12), mean_size)
    with zipfile.ZipFile(data.folder / "samples.zip", "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    wanted = data.rng.sample(list(members), data.scaled(12, at_least=2))

    def trial(run: Run) -> None:
        def read_member(name: str) -> bytes:
            with run.store.open("samples.zip") as file, zipfile.ZipFile(file) as archive:
                return archive.read(name)

        with run.timed():
            got = [read_member(name) for name in wanted]
        check(got == [members[name] for name in wanted])

    return trial


def tar_epochs(data: Dataset) -> Trial:
    """tarfile: stream 21 MB, two epochs."""
    count, mean_size, compression = data.pick(TAR_SHAPES)
    members = _members(data, data.scaled(count), mean_size)
    with tarfile.open(data.folder / "shard.tar", f"w:{compression}") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))

    def trial(run: Run) -> None:
        def epoch() -> dict[str, bytes]:
            with (
                run.store.open("shard.tar") as file,
                tarfile.open(fileobj=file, mode=f"r|{compression}") as archive,
            ):
                return {entry.name: archive.extractfile(entry).read() for entry in archive}

        with run.timed():
            epochs = [epoch() for _ in range(EPOCHS)]
        check(epochs == [members] * EPOCHS)

    return trial


def small_files(data: Dataset) -> Trial:
    """List 300 objects of 65 kB, then `open().read()` on 8 threads, two epochs."""
    count, size = data.pick(SMALL_FILE_SHAPES)
    objects = data.add_many("images", data.scaled(count), size)
    names = list(objects)
    # Shuffled, as a training loader does.
    orders = [data.rng.sample(range(len(names)), len(names)) for _ in range(EPOCHS)]

    def trial(run: Run) -> None:
        store = run.store
        with run.timed():
            paths = sorted(store.fs.ls(store.path("images"), detail=False))
            listed = [path.removeprefix(store.path("")) for path in paths]
            epochs = [in_threads(8, store.read, [listed[at] for at in order]) for order in orders]
        check(listed == names, "names")
        check(epochs == [[objects[names[at]] for at in order] for order in orders])

    return trial


def json_lines(data: Dataset) -> Trial:
    """30 MB of JSON Lines, line by line."""
    import fsspec

    total_size, mean_length, compression = data.pick(JSON_LINES_SHAPES)
    lines, size = [], 0
    while size < data.scaled(total_size):
        text = data.rng.randbytes(data.rng.randrange(mean_length)).hex()
        lines.append(json.dumps({"id": len(lines), "text": text}) + "\n")
        size += len(lines[-1])
    with fsspec.open(data.folder / "records.jsonl", "wt", compression=compression) as file:
        file.writelines(lines)

    def trial(run: Run) -> None:
        with run.timed(), run.store.open("records.jsonl", "rt", compression=compression) as file:
            got = list(file)
        check(got == lines, "lines")

    return trial


def _members(data: Dataset, count: int, mean_size: int) -> dict[str, bytes]:
    sizes = (data.rng.randint(mean_size // 2, mean_size * 3 // 2) for _ in range(count))
    return {f"samples/{index:06}.jpg": data.rng.randbytes(size) for index, size in enumerate(sizes)}
