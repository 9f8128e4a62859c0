"""Ways of making and reading objects that several groups share."""

import os
import random
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

from harness.contenders import Store
from harness.data import Dataset
from harness.server import BUCKET

Item = TypeVar("Item")
Value = TypeVar("Value")


def add_many(data: Dataset, prefix: str, count: int, size: int) -> None:
    rng = random.Random(0)
    for index in range(count):
        data.add(f"{prefix}/{index:06}.bin", rng.randbytes(size))


def in_threads(
    threads: int, function: Callable[[Item], Value], items: Iterable[Item]
) -> list[Value]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def scan(store: Store, name: str, read_size: int) -> Iterator[bytes]:
    with store.open(name) as file:
        while piece := file.read(read_size):
            yield piece


def spells_out(pieces: Iterable[bytes], content: bytes, start: int = 0, end: int = -1) -> bool:
    """Whether the pieces make up `content[start:end]`, at the cost of a memcmp and no copy.

    Scans compare as they go: keeping the pieces for later would time page faults instead.
    """
    for piece in pieces:
        if not content.startswith(piece, start):
            return False
        start += len(piece)
    return start == (len(content) if end < 0 else end)


def zipf_trace(rng: random.Random, slots: int, length: int) -> list[int]:
    """Slots drawn with probability 1 / rank. The popular ones are not neighbours."""
    by_rank = rng.sample(range(slots), slots)
    return rng.choices(by_rank, [1 / rank for rank in range(1, slots + 1)], k=length)


def installed_environment(folder: Path) -> dict[str, str]:
    """For a new interpreter. From its second start it finds bytecode, as after an installation."""
    bytecode = {"PYTHONPYCACHEPREFIX": str(folder), "PYTHONDONTWRITEBYTECODE": ""}
    return os.environ | bytecode | {"PYTHONPATH": os.pathsep.join(sys.path)}


@contextmanager
def duckdb_on(store: Store, name: str, **config: Any) -> Iterator[tuple[Any, str]]:
    """A connection that can read the store, and how its queries name the Parquet file."""
    import duckdb

    # Without httpfs, the registered filesystem is the only way to the URL.
    config |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=config) as connection:
        path = store.path(name)
        # DuckDB's threads seek and read one handle with no lock, which goes wrong on Python's
        # local files. So those get DuckDB's own reader.
        if not store.is_local:
            connection.register_filesystem(store.fs)
            protocol = store.fs.protocol
            path = f"{protocol if isinstance(protocol, str) else protocol[0]}://{path}"
        yield connection, f"read_parquet('{path}')"


def zarr_location(store: Store, path: str) -> dict[str, Any]:
    """The arguments that lead Zarr to a path, in the way that the contender recommends."""
    if store.is_local:
        return {"store": path}
    if store.contender != "obstore":
        return {"store": f"{store.protocol}://{path}", "storage_options": store.storage_options}
    from obstore.store import GCSStore
    from zarr.storage import ObjectStore

    prefix = path.removeprefix(store.path(""))
    return {"store": ObjectStore(GCSStore(BUCKET, prefix=prefix, **store.options))}
