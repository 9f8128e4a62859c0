import fsspec
import pytest


@pytest.fixture
def own_settings(monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "gcsblock", {"endpoint_url": "http://127.0.0.1:1"})


@pytest.mark.parametrize("content", [b"first", b"second"])
def test_each_test_has_its_own_server(own_settings, local_gcs, content):
    fs = fsspec.filesystem("gcsblock")
    assert fs.url("bucket/a").startswith(local_gcs.url)
    local_gcs.create_bucket("bucket")
    assert fs.ls("bucket") == []
    fs.pipe("bucket/a", content), fs.makedirs("bucket/made")
    assert local_gcs.get("bucket/a") == content
