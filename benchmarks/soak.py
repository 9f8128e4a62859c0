"""Run reads, overwrites, parallel uploads, flushes and forks under 5% random faults.

Every byte is checked. The exit status is 1 after any wrong byte, hang or unexpected error, or
if parts of an upload are left behind.
"""

import argparse
import ctypes
import faulthandler
import json
import os
import random
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gcsblockfs import GCSBlockFileSystem
from harness.networks import Network
from harness.server import ServerProcess, running_server
from harness.workers import peak_resident_mib, resident_mib
from soaking.uploader import Uploader
from soaking.versions import OBJECT_COUNT, History
from soaking.worker import HANG_SECONDS, OwnBufferWorker, Tally, Worker

FAULT_RATE = 0.05
# No "corrupt": only a read of a whole object has a checksum that could reveal it.
FAULTS = [
    *({"kind": "status", "status": status} for status in (408, 429, 500, 503)),
    *({"kind": kind} for kind in ("reset", "cut", "stall", "lose_reply")),
    *({"kind": kind} for kind in ("ignore_range", "wrong_range", "short_range", "wrong_length")),
    {"kind": "delay", "seconds": 0.3},
]
# Short and tight, so that a run is full of evictions, expiries and timeouts.
NETWORK = Network(latency=0.002, stream_rate=None)
# The deadline leaves a second attempt to a completion that was silent for its full 60 s.
OPTIONS = {"max_bytes": "16MiB", "metadata_ttl": 0.5, "timeout": 2, "retry_deadline": 80}
PROGRESS_SECONDS = 10
FAILURES = ("wrong_bytes", "mislabelled_generations", "hangs", "unexpected_errors", "parts_left")


def heap_mib() -> tuple[float, float]:
    """How much of glibc's heaps is in use, and how much is free but kept. Elsewhere, zeros."""

    class Figures(ctypes.Structure):
        _fields_ = (("sizes", ctypes.c_size_t * 10),)

    if (mallinfo2 := getattr(ctypes.CDLL(None), "mallinfo2", None)) is None:
        return 0, 0
    mallinfo2.restype = Figures
    *_, in_use, free, _ = mallinfo2().sizes
    return in_use / 2**20, free / 2**20


def soak(host: ServerProcess, scratch: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    server, history, seed = host.server, History(), arguments.seed
    options = {"endpoint_url": server.url, "token": "anon", **OPTIONS}
    fs, kind = GCSBlockFileSystem(**options), OwnBufferWorker if arguments.own_buffers else Worker
    workers = [
        kind(fs, server, history, scratch, random.Random(f"{seed}/{index}"))
        for index in range(arguments.threads)
    ]
    if not arguments.own_buffers:
        parallel = GCSBlockFileSystem(**options, parallel_upload=True)
        workers.append(Uploader(parallel, server, history, scratch, random.Random(seed)))
    for slot in range(OBJECT_COUNT):
        workers[0].overwrite_behind_our_back(slot)
    # Each fault has its own draw, so these odds add up to the rate for a read; less for the rest.
    probability = 1 - (1 - FAULT_RATE) ** (1 / len(FAULTS))
    for fault in FAULTS:
        server.control("inject", times=None, probability=probability, **fault)

    resident_at_start, start = resident_mib(), time.monotonic()
    peaks: list[float] = []
    hung_threads = run_and_watch(workers, start + arguments.seconds, peaks)
    recent_parts, parts_left = host.count_parts()
    total = Tally()
    for worker in workers:
        total.add(worker.tally)
    counts, traffic = total.counts, server.counters()
    return {
        "seconds": round(time.monotonic() - start),
        "threads": arguments.threads,
        "reads": counts.pop("reads", 0),
        "bytes_checked": counts.pop("bytes_checked", 0),
        "requests": traffic["requests"],
        "faults": traffic["faults_injected"],
        "overwritten_handles": counts.pop("overwritten_handles", 0),
        "wrong_bytes": counts.pop("wrong_bytes", 0),
        "mislabelled_generations": total.mislabelled_generations(),
        "hangs": counts.pop("hangs", 0) + hung_threads,
        "unexpected_errors": total.errors.total(),
        "parts_in_latest_requests": recent_parts,
        "parts_left": parts_left,
        "memory_at_start_MiB": round(resident_at_start),
        "peak_memory_by_half_way_MiB": round(peaks[len(peaks) // 2]),
        "peak_memory_MiB": round(peak_resident_mib()),
        "operations": dict(counts.most_common()),
        "errors": dict(total.errors.most_common()),
    }


def run_and_watch(workers: Sequence[Worker], deadline: float, peaks: list[float]) -> int:
    """Sample `peaks`, and return how many threads hung. They are daemons, and are left behind."""
    running = {
        threading.Thread(target=worker.run_until, args=(deadline,), daemon=True): worker
        for worker in workers
    }
    for thread in running:
        thread.start()
    hangs, next_progress = 0, time.monotonic() + PROGRESS_SECONDS
    while running:
        time.sleep(0.2)
        now = time.monotonic()
        peaks.append(peak_resident_mib())
        for thread, worker in list(running.items()):
            if not thread.is_alive():
                del running[thread]
            elif now - worker.busy_since > HANG_SECONDS:
                if not hangs:
                    faulthandler.dump_traceback()
                hangs += 1
                del running[thread]
        if now > next_progress:
            next_progress += PROGRESS_SECONDS
            reads = sum(worker.tally.counts["reads"] for worker in workers)
            left = max(0, deadline - now)
            memory = "{:.0f} MiB; heap {:.0f} in use, {:.0f} free".format(
                resident_mib(), *heap_mib()
            )
            print(f"{left:.0f} s left: {reads:,} reads, {memory}", file=sys.stderr)
    return hangs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="default: 600")
    parser.add_argument("--threads", type=int, default=32, help="default: 32")
    parser.add_argument("--seed", type=int, default=0, help="of the operations; default: 0")
    parser.add_argument(
        "--own-buffers",
        action="store_true",
        help="read only into fixed buffers, and upload nothing, to measure the memory bound",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures")
    arguments = parser.parse_args()
    if min(arguments.seconds, arguments.threads) <= 0:
        parser.error("--seconds and --threads must be above 0")
    # Forking among threads is what is being tested.
    warnings.filterwarnings("ignore", r".*use of fork\(\)", DeprecationWarning)

    with (
        TemporaryDirectory(prefix="gcsblockfs-soak-", ignore_cleanup_errors=True) as scratch,
        running_server(NETWORK, Path(scratch)) as host,
    ):
        figures = soak(host, Path(scratch), arguments)
    print("| figure | value |\n|---|---|")
    for name, value in figures.items():
        parts = value.items() if isinstance(value, dict) else [("", value)]
        for part, count in parts:
            print(f"| {name.replace('_', ' ')}{part and ': '}{part} | {count:,} |", flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=1) + "\n")
    if figures["hangs"]:
        os._exit(1)  # An orderly exit could wait for whatever hung.
    return int(any(figures[name] for name in FAILURES))


if __name__ == "__main__":
    sys.exit(main())
