"""The benchmark keeps running and checking its bytes. Its times are not judged here."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parent.parent / "benchmarks" / "cache_benchmark.py"


def test_a_small_run_reports_every_contender(tmp_path):
    cases = ["jobs", "scan-1MiB", "hits-2-threads", "put-files", "warm-scan"]
    small = ["--scale", "0.05", "--repeat", "1", "--latency", "0", "--stream-rate", "0"]
    outputs = ["--json", tmp_path / "run.json", "--chart", tmp_path / "run.svg"]
    result = subprocess.run(
        [sys.executable, SCRIPT, *cases, *small, *outputs], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "Geometric mean of 9 real jobs" in result.stdout
    assert "jobs/pandas" in json.dumps(json.loads((tmp_path / "run.json").read_text()))
    assert "<svg" in (tmp_path / "run.svg").read_text()
