"""`register()` and the order of imports. The real libraries are in ecosystem/heavy."""

import os
import subprocess
import sys

import pytest

REGISTER = "import gcsblockfs; gcsblockfs.register(); gcsblockfs.register()"
READ = 'print(webdataset.gopen_schemes["gs"]("gs://bucket/a", "rb", 8192).read().decode())'


@pytest.fixture
def run(server, tmp_path):
    def run(library, *lines):
        (tmp_path / "webdataset.py").write_text(library)
        environment = {**os.environ, "STORAGE_EMULATOR_HOST": server.url}
        command = [sys.executable, "-c", "\n".join(lines)]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done

    return run


@pytest.mark.parametrize(
    "lines",
    [
        ["import webdataset", REGISTER],
        [REGISTER, "import sys; assert 'webdataset' not in sys.modules", "import webdataset"],
    ],
    ids=["before", "after"],
)
def test_a_table_is_entered_whenever_it_is_imported(run, server, lines):
    server.put("bucket/a", b"content")
    assert run("gopen_schemes = {'gs': None}", *lines, READ).stdout.strip() == b"content"


def test_a_library_that_dropped_its_table_still_imports_with_a_warning(run):
    assert b"webdataset will not use gcsblockfs" in run("", REGISTER, "import webdataset").stderr
