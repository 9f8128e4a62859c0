import ast
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import PATIENCE

import gcsblockfs

LAYERS = [
    "_base",
    "_cache",
    "_scheduler",
    "_http",
    "_sources",
    "_gcs",
    "_catalog",
    "_objects",
    "_prefetch",
    "_read",
    "_write",
    "_namespace",
    "_fs",
]


def test_using_the_bare_cache_loads_no_fsspec_http_or_gcs():
    program = (
        "import sys; before = set(sys.modules)\n"
        "from gcsblockfs import RamFileBlockCache\n"
        "RamFileBlockCache(4, 16, 0, lambda *_: b'abcd').read('a', 0, 8)\n"
        "print(*set(sys.modules) - before)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=PATIENCE)
    loaded = {name.partition(".")[0] for name in output.split()}
    assert loaded - sys.stdlib_module_names == {"cachetools", "gcsblockfs"}
    assert not loaded & {"http", "ssl", "socket"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path}: a relative import hides its layer"
            yield node.module


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down_only(layer):
    forbidden = [*LAYERS[LAYERS.index(layer) + 1 :], "_cli", "testing"]
    prefixes = tuple(f"gcsblockfs.{name}" for name in forbidden)
    paths = list((Path(gcsblockfs.__file__).parent / layer).rglob("*.py"))
    assert paths
    assert not [(p, name) for p in paths for name in imports_of(p) if name.startswith(prefixes)]
