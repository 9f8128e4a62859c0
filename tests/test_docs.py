"""The Python examples of each page run in order, in a process of their own.

Those marked `python ml` need the `ml` extra, and run in ecosystem/heavy.
"""

import io
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, server, tmp_path):
    events = pd.DataFrame({"user": [1, 2, 1], "amount": [3.0, 4.0, 5.0]})
    weather = xr.Dataset({"temperature": (("time", "place"), np.ones((3, 2)))})
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("readme.txt", "hello")
    server.put("my-bucket/events.parquet", events.to_parquet())
    server.put("my-bucket/weather.nc", bytes(weather.to_netcdf(engine="h5netcdf")))
    with rasterio.MemoryFile() as image:
        layout = {"width": 32, "height": 32, "count": 1, "dtype": "uint8"}
        image.open(driver="GTiff", transform=rasterio.Affine.scale(2), **layout).close()
        server.put("my-bucket/scene.tif", image.read())
    server.put("my-bucket/archive.zip", archive.getvalue())
    # With -c there is no main module for spawned workers to run again.
    command = [sys.executable, "-c", "\n".join(examples(page))]
    environment = {**os.environ, "STORAGE_EMULATOR_HOST": server.url, "HOME": str(tmp_path)}
    result = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest.*$", PAGES[0].read_text(), re.MULTILINE)
    assert command in (ROOT / ".ci" / "run").read_text().splitlines()
