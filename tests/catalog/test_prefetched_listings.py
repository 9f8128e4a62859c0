"""A listing that prediction made is no answer to the caller, who never asked for it."""

import math

import pytest
from helpers import operations
from reading_tools import eventually


@pytest.mark.parametrize(
    ("method", "path"), [("ls", "bucket/d"), ("find", "bucket/d"), ("glob", "bucket/d/*")]
)
def test_a_first_listing_shows_what_came_after_a_guess(server, make_fs, method, path):
    paths = [f"bucket/d/{number}" for number in range(21)]
    for each in paths:
        server.put(each, b"1")
    fs = make_fs(metadata_ttl=math.inf)
    for each in paths:
        fs.cat_file(each)
    scheduler = fs._scheduler
    eventually(lambda: "list" in operations(server) and scheduler.is_idle)
    server.put("bucket/d/zz", b"1")
    assert "bucket/d/zz" in getattr(fs, method)(path)
