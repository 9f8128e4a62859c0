"""What requests cost in CPU: the reason that gcsblockfs speaks HTTP/1.1 itself, on threads."""

import asyncio
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import partial

import fsspec

from cases.access import add_many, in_threads, installed_environment, scan, spells_out
from cases.datasets import OBJECT, random_object
from harness import MB, KiB, MiB
from harness.case import Case, Run, check
from harness.contenders import sdk_bucket
from harness.data import Dataset
from harness.server import media_route

THREADS = 8
AWAITED = 128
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


def records(data: Dataset) -> None:
    add_many(data, "records", data.scaled(3000, at_least=AWAITED), 4000)


def awaited_requests(run: Run) -> None:
    """3,000 cold reads of 4 kB, awaited 128 at a time."""
    store, names = run.store, run.data.names()
    waiting, contents = iter(names), {}

    async def read_all() -> None:
        fs = fsspec.filesystem(store.protocol, asynchronous=True, **store.options)

        async def read_some() -> None:
            for name in waiting:
                contents[name] = await fs._cat_file(store.path(name))

        with run.timed():
            await asyncio.gather(*(read_some() for _ in range(AWAITED)))

    # The loop stays open: closing it would make gcsfs complain of its session.
    asyncio.new_event_loop().run_until_complete(read_all())
    check(contents == {name: run.data.read(name) for name in names})
    run.figures["CPU µs per request"] = run.figures["cpu_seconds"] / len(names) * 1e6


def first_answer(run: Run) -> None:
    """A new process, from its first import to the bytes of a small object."""
    store, name = run.store, run.data.names()[0]
    program = (
        "import time; began = time.perf_counter(); import fsspec\n"
        f"fs = fsspec.filesystem({store.protocol!r}, **{store.options!r})\n"
        f"print(len(fs.cat_file({store.path(name)!r})), time.perf_counter() - began)"
    )
    environment = installed_environment(run.folder)
    subprocess.check_output([sys.executable, "-P", "-c", program], env=environment)
    with run.timed():
        said = subprocess.check_output(
            [sys.executable, "-P", "-c", program], env=environment
        ).split()
    check(int(said[0]) == len(run.data.read(name)))
    run.figures["seconds"] = float(said[1])


def busy_scan(run: Run) -> None:
    """16 MiB in reads of 1 MiB, beside a thread that runs Python, as in a training job."""
    content, is_done = run.data.read(OBJECT), False

    def compute() -> None:
        while not is_done:
            sum(number * number for number in range(1000))

    threading.Thread(target=compute, daemon=True).start()
    with run.timed():
        check(spells_out(scan(run.store, OBJECT, MiB), content))
        is_done = True
    run.figures["MB/s"] = len(content) / MB / run.figures["seconds"]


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
    ),
    *(
        Case(f"wire/{name}", maker, job, rehearse=False, contenders=["ours", "gcsfs"])
        for name, maker, job in [
            ("awaited-requests", records, awaited_requests),
            ("first-answer", records, first_answer),
            ("busy-scan", partial(random_object, 16 * MiB), busy_scan),
        ]
    ),
]
