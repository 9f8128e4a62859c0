"""Uploads, many-file transfers and listing."""

from functools import partial

from cases.access import add_many
from cases.datasets import OBJECT, random_object
from harness import MB, MiB
from harness.case import Case, Run, check, faster
from harness.contenders import sdk_bucket
from harness.data import Dataset
from harness.server import OUTPUT_FOLDER

UPLOAD = f"{OUTPUT_FOLDER}/upload.bin"


def upload(run: Run) -> None:
    """256 MiB through `open(path, "wb")` in 1 MiB writes."""
    _write_in_pieces(run)


def checkpoint(run: Run) -> None:
    """192 MiB in 1 MiB writes."""
    _write_in_pieces(run)


def busy_checkpoint(run: Run) -> None:
    """192 MiB in 1 MiB writes, with 15 ms of other work before each."""
    _write_in_pieces(run, work_seconds=0.015)


def parallel_checkpoint(run: Run) -> None:
    """192 MiB in 1 MiB writes, for us with `parallel_upload=True`."""
    if run.store.contender == "transfer_manager":
        _upload_with_transfer_manager(run)
    else:
        run.store = run.store.with_our_options(parallel_upload=True).started()
        _write_in_pieces(run)


def _write_in_pieces(run: Run, work_seconds: float = 0) -> None:
    content = run.data.read(OBJECT)
    pieces = [content[start : start + MiB] for start in range(0, len(content), MiB)]
    with run.timed(), run.store.open(UPLOAD, "wb") as file:
        for piece in pieces:
            if work_seconds:
                run.pause(work_seconds)
            file.write(piece)
    _check_upload(run, content)


def _upload_with_transfer_manager(run: Run) -> None:
    """It needs a local file, which it is given for free. Threads spare it starting processes."""
    from google.cloud.storage import transfer_manager

    source, blob = str(run.data.file(OBJECT)), sdk_bucket(run.server.url).blob(UPLOAD)
    with run.timed():
        transfer_manager.upload_chunks_concurrently(source, blob, worker_type="thread")
    _check_upload(run, run.data.read(OBJECT))


def _check_upload(run: Run, content: bytes) -> None:
    check(run.server.download([UPLOAD]) == [content])
    run.figures["MB/s"] = len(content) / MB / run.figures["seconds"]


def small_files(data: Dataset) -> None:
    add_many(data, "files", data.scaled(1000), 10_000)


def put_files(run: Run) -> None:
    """A recursive `put` of 1,000 files of 10 kB."""
    store, names = run.store, run.data.names()
    with run.timed():
        store.fs.put(str(run.data.folder / "files"), f"{store.output}/files", recursive=True)
    stored = run.server.download(f"{OUTPUT_FOLDER}/{name}" for name in names)
    check(stored == list(map(run.data.read, names)))


def get_files(run: Run) -> None:
    """A recursive `get` of 1,000 objects of 10 kB."""
    target = run.folder / "files"
    with run.timed():
        run.store.fs.get(run.store.path("files"), str(target), recursive=True)
    got = {f"files/{file.name}": file.read_bytes() for file in target.iterdir()}
    check(got == {name: run.data.read(name) for name in run.data.names()})


def wide_tree(data: Dataset) -> None:
    data.add_names(_tree_names(data))


def find(run: Run) -> None:
    """`find` over 20,000 objects in 200 directories."""
    with run.timed():
        found = run.store.fs.find(run.store.path("tree"))
    check(found == list(map(run.store.path, _tree_names(run.data))), "names")


def _tree_names(data: Dataset) -> list[str]:
    return [f"tree/{index // 100:04}/{index:07}.bin" for index in range(data.scaled(20_000))]


_case = partial(Case, rehearse=False, contenders=["ours", "gcsfs"])
_large = partial(_case, contenders=["ours", "gcsfs", "obstore"], scales={"laptop": 1 / 8})
_model = partial(random_object, 192 * MiB)
CASES = [
    _large(
        "writes/upload",
        partial(random_object, 256 * MiB),
        upload,
        faster(1),
        contenders=["ours", "gcsfs", "obstore", "tuned"],
        tunings=[{"block_size": size * MiB} for size in (32, 128)],
    ),
    _large("writes/checkpoint", _model, checkpoint, faster(1.5, "vm")),
    _large("writes/checkpoint-busy", _model, busy_checkpoint, faster(1.9, "vm")),
    _large(
        "writes/checkpoint-parallel",
        _model,
        parallel_checkpoint,
        faster(3, "vm") + faster(1, "vm", than="transfer_manager"),
        libraries=["google.cloud.storage.transfer_manager"],
        contenders=["ours", "gcsfs", "obstore", "transfer_manager"],
        default_contenders=["ours", "gcsfs", "transfer_manager"],
    ),
    _case("writes/put-files", small_files, put_files, faster(1)),
    _case("writes/get-files", small_files, get_files, faster(1)),
    _case("writes/find", wide_tree, find, faster(1)),
]
