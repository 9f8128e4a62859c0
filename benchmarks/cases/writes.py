"""Uploads, many-file transfers and listing."""

from functools import partial
from itertools import count

from harness import MB, MiB
from harness.case import Case, Dataset, Run, Trial, check

SMALL_FILES = 1000
SMALL_FILE_SIZE = 10_000


def upload(data: Dataset) -> Trial:
    """256 MiB through `open(path, "wb")` in 1 MiB writes."""
    content = data.add_random("source.bin", data.scaled(256 * MiB))
    pieces = [content[start : start + MiB] for start in range(0, len(content), MiB)]

    def trial(run: Run) -> None:
        run.server.upload([("upload.bin", b"not what the last run wrote")])
        with run.timed(), run.store.open("upload.bin", "wb") as file:
            for piece in pieces:
                file.write(piece)
        check(run.server.download(["upload.bin"]) == [content])
        run.figures["MB/s"] = len(content) / MB / run.figures["seconds"]

    return trial


def put_files(data: Dataset) -> Trial:
    """A recursive `put` of 1,000 files of 10 kB."""
    files = data.add_many("files", data.scaled(SMALL_FILES), SMALL_FILE_SIZE)
    targets = (f"put{index}" for index in count())

    def trial(run: Run) -> None:
        target = next(targets)
        with run.timed():
            run.store.fs.put(str(data.folder / "files"), run.store.path(target), recursive=True)
        stored = run.server.download(name.replace("files", target) for name in files)
        check(stored == list(files.values()))

    return trial


def get_files(data: Dataset) -> Trial:
    """A recursive `get` of 1,000 objects of 10 kB."""
    files = data.add_many("files", data.scaled(SMALL_FILES), SMALL_FILE_SIZE)

    def trial(run: Run) -> None:
        target = run.folder / "files"
        with run.timed():
            run.store.fs.get(run.store.path("files"), str(target), recursive=True)
        check({f"files/{file.name}": file.read_bytes() for file in target.iterdir()} == files)

    return trial


def find(data: Dataset) -> Trial:
    """`find` over 20,000 objects in 200 directories."""
    names = [f"tree/{index // 100:04}/{index:07}.bin" for index in range(data.scaled(20_000))]
    data.server.upload((name, b"x") for name in names)

    def trial(run: Run) -> None:
        with run.timed():
            found = run.store.fs.find(run.store.path("tree"))
        check(found == [run.store.path(name) for name in names], "names")

    return trial


_case = partial(Case, speedup=1, contenders=["ours", "gcsfs"])
CASES = [
    _case(
        "writes/upload",
        upload,
        contenders=["ours", "gcsfs", "tuned"],
        tunings=[{"block_size": size * MiB} for size in (32, 128)],
    ),
    _case("writes/put-files", put_files),
    _case("writes/get-files", get_files),
    _case("writes/find", find),
]
