"""What an operator sees: outages in the log, and the counters in OpenTelemetry."""

import contextlib
import logging

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import gcsblockfs
from gcsblockfs._base import counters


def warnings_of(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


def test_an_outage_is_logged_once_and_so_is_its_end(server, fs, caplog):
    server.put("bucket/a", b"a")
    server.inject("status", status=503, times=2)
    assert (fs.cat_file("bucket/a"), warnings_of(caplog)) == (b"a", [])
    for _ in range(101):
        fs.exists("bucket/a")
    server.inject("status", status=503, times=9)
    fs.cat_file("bucket/a"), fs.cat_file("bucket/a")
    began, ended = warnings_of(caplog)
    assert "HTTP 503" in began and "'bucket'" in began and "succeed again" in ended


def test_throttling_does_not_flap(server, fs, clock, caplog):
    server.put("bucket/a", b"a")
    for _ in range(50):
        server.inject("status", status=429)
        fs.exists("bucket/a")
    assert ["429" in each for each in warnings_of(caplog)] == [True]
    clock.advance(10), fs.exists("bucket/a")
    assert len(warnings_of(caplog)) == 2


def test_every_kind_of_call_counts_its_wait(server, fs):
    calls = {
        "write": lambda: fs.pipe("bucket/a", b"a"),
        "list": lambda: fs.ls("bucket"),
        "lookup": lambda: fs.exists("bucket/a"),
        "read": lambda: fs.cat_file("bucket/a"),
    }
    for operation, call in [*calls.items(), ("write", lambda: fs.rm("bucket/*"))]:
        before, _ = fs.stats(), call()
        used = fs.stats() - before
        (row,) = [line for line in str(used).splitlines() if line.startswith("waiting")]
        assert used.seconds_waiting > 0
        assert [each for each in calls if each in row] == [operation]


@pytest.fixture
def metric(monkeypatch):
    reader = InMemoryMetricReader()
    gcsblockfs.export_metrics(provider := MeterProvider([reader]))

    def metric(name, **labels):
        (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
        found = [each for each in scope.metrics if each.name == f"gcsblockfs.{name}"]
        points = [point for each in found for point in each.data.data_points]
        return sum(point.value for point in points if dict(point.attributes) == labels)

    yield metric
    provider.shutdown(), counters.listeners.clear()


def test_metrics_are_by_operation_and_status_and_outlive_a_cache(server, make_fs, metric):
    def snapshot():
        return [
            metric("requests", operation="read", status="429"),
            metric("requests", operation="lookup", status="404"),
            metric("retries", cause="HTTP 429"),
            metric("transferred", operation="read"),
            metric("cache.misses"),
        ]

    before = snapshot()
    server.put("bucket/a", b"abc"), server.inject("status", operation="read", status=429)
    fs = make_fs(max_bytes="9MiB")
    fs.cat_file("bucket/a")
    with contextlib.suppress(FileNotFoundError):
        fs.info("bucket/b")
    del fs
    assert [new - old for new, old in zip(snapshot(), before, strict=True)] == [1, 1, 1, 3, 1]
