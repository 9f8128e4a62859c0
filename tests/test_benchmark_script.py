"""The benchmark keeps running and checking its bytes. Its times are not judged here."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parent.parent / "benchmarks"

# Stands for a source tree with a bug: its filesystem reads zeros.
WRONG_PACKAGE = """
import io

import fsspec


class GCSBlockFileSystem(fsspec.AbstractFileSystem):
    def open(self, path, mode="rb", **options):
        return io.BytesIO(bytes(4 << 20))
"""


def run_script(name, *arguments):
    command = [sys.executable, BENCHMARKS / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def benchmark(tmp_path):
    """Run at a small scale, and return the output and the JSON file."""

    def run(label, *arguments, scale="0.02"):
        file = tmp_path / f"{label}.json"
        small = ["--scale", scale, "--repeat", "1", "--data", tmp_path / "data"]
        return run_script("cache_benchmark.py", *arguments, *small, "--json", file), file

    return run


def contenders(file, case):
    return json.loads(file.read_text())["cases"][case]["contenders"]


def test_a_small_run_reports_every_contender(benchmark, tmp_path):
    cases = ["jobs", "heads", "glob_read", "scan-1MiB", "hits-2-threads", "put-files", "warm-scan"]
    unshaped = ["--latency", "0", "--stream-rate", "0"]
    output, file = benchmark("run", *cases, *unshaped, "--chart", tmp_path / "run.svg")
    assert "Geometric mean of 9 real jobs" in output
    assert "**failed**" not in output
    assert json.loads(file.read_text())["network"] == "loopback"
    for figures in contenders(file, "jobs/pandas").values():
        assert figures["medians"]["requests"] > 0
    assert "heads" in (tmp_path / "run.svg").read_text()


def test_the_cache_s_cases_need_none_of_the_libraries(tmp_path, monkeypatch):
    for name in ("numpy", "pandas", "pyarrow", "psutil", "gcsfs", "matplotlib"):
        (tmp_path / f"{name}.py").write_text("raise ModuleNotFoundError(name=__name__)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    output = run_script("cache_benchmark.py", "hits-2-threads", "--scale", "0.02", "--repeat", "1")
    assert "hits-2-threads" in output and "**failed**" not in output


def test_each_run_starts_cold_and_results_merge(benchmark, tmp_path):
    job = ["small-object", "--network", "laptop"]
    _, theirs = benchmark("theirs", *job, "--contenders", "gcsfs", scale="0.1")
    _, ours = benchmark(
        "ours", *job, "--contenders", "ours,no-read-ahead", "--against", theirs, scale="0.1"
    )
    outcomes = contenders(ours, "patterns/small-object")
    # The two of ours would share a cache if they shared a process.
    assert [each["medians"]["MB"] for each in outcomes.values()] == [0.02] * 3
    assert outcomes["gcsfs"] == contenders(theirs, "patterns/small-object")["gcsfs"]

    for file in (theirs, ours):  # Only runs at the stated scale are charted.
        file.write_text(file.read_text().replace('"scale": 0.1', '"scale": 1'))
    tables = run_script("publish.py", theirs, ours, "--details", "--chart", tmp_path / "all.svg")
    assert f"| {outcomes['ours']['speed_ratio']:.3g} " in tables
    assert "no-read-ahead" in tables
    assert "small-object" in (tmp_path / "all.svg").read_text()


def test_a_contender_with_a_wrong_result_gets_no_figures(benchmark, tmp_path):
    package = tmp_path / "tree" / "gcsblockfs"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(WRONG_PACKAGE)
    _, file = benchmark("run", "heads", "--contenders", "other", "--other-tree", package.parent)
    outcome = contenders(file, "one/heads")["other"]
    assert "wrong result" in outcome["error"]
    assert outcome["medians"] == {}
