"""The `cache_dir` tier between real processes."""

import json
import select
import signal
import subprocess
import sys

import pytest
from helpers import PATIENCE, KiB, MiB, random_bytes
from reading_tools import PATH

from gcsblockfs._sources.host import ledger, tier

BLOCK = 32 * KiB
DATA = random_bytes(4 * MiB)

# Runs each line of its input, and answers when it has.
WORKER = f"""
import json, os, random, sys, time
from gcsblockfs import GCSBlockFileSystem

fs = GCSBlockFileSystem(**json.loads(sys.argv[1]))
data = random.Random(0).randbytes({len(DATA)})

def read(seed, count):
    for index in random.Random(seed).sample(range(len(data) // {BLOCK}), count):
        start, end = index * {BLOCK}, (index + 1) * {BLOCK}
        assert fs.cat_file({PATH!r}, start, end) == data[start:end]

def answer():
    print("ok", flush=True)

def freeze(*arguments):
    answer()
    time.sleep({5 * PATIENCE})

for line in sys.stdin:
    exec(line)
    answer()
"""


@pytest.fixture
def options(server, tmp_path):
    server.put(PATH, DATA)
    return {"cache_dir": str(tmp_path / "cache"), "cache_block_size": BLOCK, "hedge": False}


@pytest.fixture
def start_worker(server, options):
    workers = []

    def start(**more):
        settings = json.dumps({**server.storage_options, **options, **more})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers.append(subprocess.Popen([sys.executable, "-c", WORKER, settings], **pipes))
        return workers[-1]

    yield start
    for worker in workers:
        worker.kill()
        worker.communicate(timeout=PATIENCE)


def run(workers, line):
    """Have all the workers run a line at once, each with its own `{n}`."""
    for number, worker in enumerate(workers):
        print(line.format(n=number), file=worker.stdin, flush=True)
    for worker in workers:
        assert select.select([worker.stdout], [], [], 3 * PATIENCE)[0]
        assert worker.stdout.readline() == "ok\n"


@pytest.mark.parametrize("seed", ["0", "{n}"], ids=["same order", "own order"])
def test_processes_fetch_each_block_once(server, start_worker, make_fs, options, seed):
    workers = [start_worker() for _ in range(3)]
    run(workers, "pass")
    server.latency = 0.003  # so that misses overlap
    run(workers, f"read({seed}, 128)")
    assert len(DATA) <= server.bytes_sent <= 1.15 * len(DATA)
    server.reset_counters()
    assert make_fs(**options, metadata_ttl=0).cat_file(PATH) == DATA
    assert [request.operation for request in server.requests] == ["stat"]


def test_processes_keep_to_one_budget(start_worker, tmp_path):
    workers = [start_worker(cache_dir_max_bytes=MiB, read_ahead=False) for _ in range(3)]
    for turn in range(8):
        run(workers, f"fs.flush_caches(); read({turn} * 10 + {{n}}, 15)")
        used = sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file())
        assert 0.4 * MiB < used <= 1.25 * MiB


FREEZES = {
    "in the middle of a write": "os.writev = lambda fd, parts: freeze(os.write(fd, parts[0][:99]))",
    "holding the ledger": "os.pwrite = freeze",
}


@pytest.mark.parametrize("where", FREEZES.values(), ids=FREEZES)
def test_frozen_process_delays_others_and_a_killed_one_does_not(
    server, start_worker, make_fs, options, monkeypatch, where
):
    def read_afresh(wait):
        monkeypatch.setattr(tier, "_PEER_WAIT_SECONDS", wait)
        monkeypatch.setattr(ledger, "_COUNT_WAIT_SECONDS", wait)
        fs = make_fs(**options, timeout=1000, read_ahead=False)
        fs.flush_caches(), server.reset_counters()
        assert fs.cat_file(PATH, 0, BLOCK) == DATA[:BLOCK]
        return fs, server.bytes_sent

    worker = start_worker(read_ahead=False)
    run([worker], f"{where}; fs.cat_file({PATH!r}, 0, {BLOCK})")
    fs, fetched = read_afresh(wait=0.05)
    assert fetched == BLOCK
    for path in fs._versions.source.shared.folder.scan_all():
        if path.name.endswith(".blk"):
            fs._versions.source.shared.folder.remove(path.name)
    worker.kill()
    assert worker.wait(PATIENCE) == -signal.SIGKILL
    # With no deadline to fall back on, a lock that outlived its process would hang these.
    assert [read_afresh(wait=1000)[1] for _ in range(2)] == [BLOCK, 0]


def test_workers_share_a_listing_and_see_the_parents_write(server, start_worker, options):
    paths = [f"bucket/set/{number:02}" for number in range(40)]
    for path in paths:
        server.put(path, b"old")
    parent, *workers = (start_worker(metadata_ttl=1e9, read_ahead=False) for _ in range(3))
    run([parent], "fs.find('bucket/set')")
    for turn, expected in enumerate([["read"] * 40, []]):
        server.reset_counters()
        run(workers, f"[fs.cat_file(path) for path in {paths}[({{n}} + {turn}) % 2 :: 2]]")
        assert [request.operation for request in server.requests] == expected
    run([parent], f"fs.pipe_file({paths[0]!r}, b'new')")
    other = "GCSBlockFileSystem(**json.loads(sys.argv[1]), max_bytes='9MiB')"
    run(workers, f"assert {other}.cat_file({paths[0]!r}) == b'new'")
