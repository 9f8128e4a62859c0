"""A case's objects: made once from seeds, and kept in a folder for later runs."""

import hashlib
import inspect
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

Shape = TypeVar("Shape")

# Names of one-byte objects that exist only to be listed, and would be slow to keep as files.
_LISTED_ONLY = ".names"

#: The jobs' files come in this many layouts.
SHAPE_COUNT = 3


@dataclass(frozen=True)
class Dataset:
    """Each file under `folder` is an object."""

    folder: Path
    scale: float
    shape: int

    def scaled(self, amount: int, at_least: int = 1) -> int:
        return max(at_least, round(amount * self.scale))

    def pick(self, shapes: Sequence[Shape]) -> Shape:
        return shapes[self.shape]

    def file(self, name: str) -> Path:
        """Where to write an object."""
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    def add(self, name: str, content: bytes) -> None:
        self.file(name).write_bytes(content)

    def add_names(self, names: Iterable[str]) -> None:
        self.file(_LISTED_ONLY).write_text("\n".join(names))

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def size(self, name: str) -> int:
        return (self.folder / name).stat().st_size

    def names(self, prefix: str = "") -> list[str]:
        files = (path for path in (self.folder / prefix).rglob("*") if path.is_file())
        return sorted(file.relative_to(self.folder).as_posix() for file in files)


Maker = Callable[[Dataset], None]


def nothing(data: Dataset) -> None:
    """For jobs that only write, or need no bucket."""


def locate(make: Maker, cache: Path, scale: float, shape: int) -> Dataset:
    """Where the data is or will be. An edit to the maker's module moves it."""
    function, arguments = (make.func, make.args) if isinstance(make, partial) else (make, ())
    recipe = repr((inspect.getsource(inspect.getmodule(function)), arguments, scale, shape))
    digest = hashlib.sha256(recipe.encode()).hexdigest()[:12]
    return Dataset(cache / f"{function.__name__}-{digest}", scale, shape)


def build(make: Maker, data: Dataset) -> None:
    """The folder appears complete or not at all, also beside another run that builds it."""
    draft = Path(tempfile.mkdtemp(dir=data.folder.parent))
    try:
        make(replace(data, folder=draft))
        draft.rename(data.folder)
    except OSError:
        if not data.folder.exists():
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def stored_objects(folder: Path) -> Iterator[tuple[str, bytes]]:
    data = Dataset(folder, scale=1, shape=0)
    for name in data.names():
        if name == _LISTED_ONLY:
            yield from ((listed, b"x") for listed in data.read(name).decode().splitlines())
        else:
            yield name, data.read(name)
