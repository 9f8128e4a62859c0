import logging

import pytest
from helpers import KiB, MiB, random_bytes
from reading_tools import PATH

from gcsblockfs import Stats


@pytest.mark.options(metadata_ttl=5)
def test_counters_tell_what_happened_between_two_snapshots(server, fs):
    server.put(PATH, random_bytes(10 * KiB))
    server.inject("status", operation="read")
    fs.cat_file(PATH)
    cold = fs.stats()
    assert (cold.hits, cold.misses, cold.requests, cold.retries) == (0, 1, 2, 1)
    assert cold.bytes_fetched == cold.bytes_served == cold.bytes_cached == 10 * KiB
    with fs.open(PATH) as file:
        file.read(10), file.read(20)
    assert fs.stats() - cold == Stats(hits=2, bytes_served=30)


def test_snapshots_add_and_convert():
    total = sum([Stats(hits=1), Stats(hits=2, misses=1)])
    assert (dict(total)["hits"], total.hit_rate, Stats().hit_rate) == (3, 0.75, 0)


def test_snapshots_print_for_people():
    text = str(Stats(hits=3, misses=1, bytes_fetched=3 * MiB // 2))
    assert "75.0%" in text and "1.5 MiB fetched" in text and "cache_dir" not in text
    assert "cache_dir" in str(Stats(cache_dir_hits=1))


@pytest.mark.options(metadata_ttl=5)
def test_debug_log_has_a_line_for_each_request_and_nothing_louder(server, fs, caplog):
    server.put(PATH, b"data")
    with caplog.at_level(logging.DEBUG, "gcsblockfs"):
        fs.cat_file(PATH), fs.cat_file(PATH)
    (record,) = [each for each in caplog.records if each.name == "gcsblockfs"]
    assert record.levelno == logging.DEBUG
    assert all(part in record.getMessage() for part in ("GET", "object", "bytes=0-", "206"))
