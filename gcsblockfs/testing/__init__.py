"""A local stand-in for Google Cloud Storage, for tests and benchmarks."""

from gcsblockfs.testing._local_gcs import LocalGCS
from gcsblockfs.testing._log import LoggedRequest

__all__ = ["LocalGCS", "LoggedRequest"]
