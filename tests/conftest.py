"""Fixtures that every test shares. Nothing here looks for credentials or leaves loopback."""

import os

os.environ.update(NO_GCE_CHECK="true", GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false")
for variable in list(os.environ):
    if variable.lower().endswith("_proxy") or variable.startswith(("FSSPEC_", "STORAGE_EMULATOR")):
        del os.environ[variable]

import itertools  # noqa: E402
import ssl  # noqa: E402

import pytest  # noqa: E402
from helpers import REGION, Clock  # noqa: E402
from hypothesis import settings  # noqa: E402

from gcsblockfs import GCSBlockFileSystem  # noqa: E402
from gcsblockfs._gcs import outages  # noqa: E402
from gcsblockfs._namespace import made  # noqa: E402
from gcsblockfs.testing import LocalGCS  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

_distinct = itertools.count(1)


@pytest.fixture(autouse=True)
def no_earlier_servers():
    """These are remembered by endpoint, and a later test's server may get the same port."""
    made.forget_all(), outages._troubles.clear(), outages._warned.clear()


@pytest.fixture
def server():
    """A local GCS with one empty bucket, named "bucket".

    What `put` stores is an hour old, so that it is not confirmed at each use as young objects are.
    """
    with LocalGCS(object_age=3600) as running:
        running.create_bucket("bucket")
        yield running


@pytest.fixture(params=["http", "https"])
def server_of_either_scheme(request, tmp_path, monkeypatch):
    """`server`, and the same over TLS. Child processes trust it too."""
    context = None
    if request.param == "https":
        import trustme  # which the extra `ml` lacks

        context, authority = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), trustme.CA()
        authority.issue_cert("127.0.0.1").configure_cert(context)
        authority.cert_pem.write_to_path(bundle := tmp_path / "authority.pem")
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(bundle))
    with LocalGCS(object_age=3600, ssl_context=context) as running:
        running.create_bucket("bucket")
        yield running


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def make_fs(server, clock, request):
    """Builds filesystems on `server` whose metadata and retries run on `clock`.

    Those of one test share a cache, which no other test has. Hedging is off unless asked for,
    because on a busy machine it would change request counts. So would measuring loopback, so
    `link` gives the latency and bandwidth to assume; None measures them. A test's `options`
    mark gives defaults for all of them.
    """
    own_budget = (256 << 20) + next(_distinct)

    def make(link=REGION, **options):
        defaults = {**server.storage_options, "max_bytes": own_budget, "hedge": False}
        defaults.update(skip_instance_cache=True, _clock=clock)
        defaults.update(getattr(request.node.get_closest_marker("options"), "kwargs", {}))
        fs = GCSBlockFileSystem(**{**defaults, **options})
        if link is not None:
            fs._scheduler.link.assume(*link)
        return fs

    return make


@pytest.fixture
def fs(make_fs):
    return make_fs()
