"""A few seconds of the soak test."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SOAK = Path(__file__).parents[2] / "benchmarks" / "soak.py"


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
def test_mixed_work_under_faults_reads_no_wrong_byte(tmp_path):
    report = tmp_path / "figures.json"
    arguments = [sys.executable, SOAK, "--seconds", "3", "--json", report]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=110, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    figures = json.loads(report.read_text())
    assert figures["reads"] > 0 and figures["faults"] > 0
    assert figures["parts_in_latest_requests"] > 1
