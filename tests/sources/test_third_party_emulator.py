"""Basic reads against gcp-storage-emulator, a server that we did not write."""

import pytest
import requests
from gcp_storage_emulator.server import create_server
from helpers import PATIENCE, KiB, random_bytes
from reading_tools import settled

from gcsblockfs import GCSBlockFileSystem

OBJECTS = {"small": b"hello\nworld", "dir/large": random_bytes(700 * KiB)}


@pytest.fixture(scope="module")
def endpoint():
    emulator = create_server("127.0.0.1", 0, in_memory=True, default_bucket="bucket")
    emulator.start()
    try:
        url = f"http://127.0.0.1:{emulator._api._httpd.server_port}"
        for name, data in OBJECTS.items():
            requests.post(
                f"{url}/upload/storage/v1/b/bucket/o",
                params={"uploadType": "media", "name": name},
                headers={"Content-Type": "application/octet-stream"},
                data=data,
                timeout=PATIENCE,
            ).raise_for_status()
        yield url
    finally:
        emulator.stop()


@pytest.fixture
def fs(endpoint):
    options = {"hedge": False, "retry_deadline": 5, "skip_instance_cache": True}
    return GCSBlockFileSystem(endpoint_url=endpoint, token="anon", max_bytes="77MiB", **options)


@pytest.mark.parametrize("name", OBJECTS)
def test_cold_reads(fs, tmp_path, name):
    path, data = f"bucket/{name}", OBJECTS[name]
    for start, end in [(None, None), (3, 8), (-4, None), (300 * KiB, 600 * KiB)]:
        assert fs.cat_file(path, start, end) == data[start:end]
        settled(fs)
        fs.flush_caches()
    with fs.open(path) as file:
        assert file.read(5) + file.read() == data
    assert fs.size(path) == len(data)
    fs.get_file(path, tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == data


def test_missing_object(fs):
    with pytest.raises(FileNotFoundError):
        fs.cat_file("bucket/absent")
