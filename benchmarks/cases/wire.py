"""What a small request costs in CPU: the reason that gcsblockfs speaks HTTP/1.1 itself."""

from collections.abc import Callable
from functools import partial

from cases.access import in_threads
from cases.datasets import OBJECT, random_object
from harness import KiB, MiB
from harness.case import Case, Run, check
from harness.contenders import sdk_bucket
from harness.server import media_route

THREADS = 8
SIZE = 16 * KiB


def small_requests(run: Run) -> None:
    """4,000 uncached range requests of 16 KiB on 8 threads, with no latency."""
    content, fetch = run.data.read(OBJECT), _client(run)
    starts = [index * SIZE % (len(content) - SIZE) for index in range(run.data.scaled(4000, 80))]

    def fetch_share(thread: int) -> bool:
        return all(fetch(at) == content[at : at + SIZE] for at in starts[thread::THREADS])

    with run.server.unshaped():
        in_threads(THREADS, fetch, starts[: 4 * THREADS])  # Connecting is not what is compared.
        with run.timed():
            check(all(in_threads(THREADS, fetch_share, range(THREADS))))
    run.figures["CPU µs per request"] = run.figures["cpu_seconds"] / len(starts) * 1e6


def _client(run: Run) -> Callable[[int], bytes]:
    """A function that makes one request, for the range that begins at its argument."""
    store, path = run.store, run.store.path(OBJECT)
    if store.is_ours:
        from gcsblockfs import GCSFetcher

        # With its retries, its checks of each reply and its scheduling, which urllib3 is spared.
        fetcher = GCSFetcher(endpoint_url=run.server.url, token="anon")
        generation = fetcher.stat(path).generation
        return lambda at: fetcher.fetch(path, generation, at, at + SIZE)
    if store.contender == "urllib3":
        import urllib3

        pool = urllib3.connection_from_url(run.server.url, maxsize=THREADS)
        get = partial(pool.urlopen, "GET", media_route(OBJECT))
        return lambda at: get(headers={"Range": f"bytes={at}-{at + SIZE - 1}"}).data
    if store.contender == "sdk":
        bucket = sdk_bucket(run.server.url)
        return lambda at: bucket.blob(OBJECT).download_as_bytes(start=at, end=at + SIZE - 1)
    return lambda at: store.fs.cat_file(path, at, at + SIZE)


CASES = [
    Case(
        "wire/small-requests",
        partial(random_object, 32 * MiB),
        small_requests,
        rehearse=False,
        contenders=["ours", "urllib3", "sdk", "gcsfs", "obstore"],
        default_contenders=["ours", "urllib3", "sdk", "gcsfs"],
    )
]
