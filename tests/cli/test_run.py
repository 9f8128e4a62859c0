"""`gcsblockfs run` and GCSBLOCKFS_REGISTER. They need the package to be installed."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest
from helpers import PATIENCE, KiB, random_bytes

NAMES = [f"data/{random_bytes(4, seed).hex()}x" for seed in range(40)]
WORKERS = f"""
    import multiprocessing, sys, fsspec

    def read(names):
        return sum(len(fsspec.open(f"gs://bucket/{{name}}").open().read()) for name in names)

    if __name__ == "__main__":
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:  # its end kills them
            print(sum(pool.map(read, [{NAMES[:20]}, {NAMES[20:]}])))
        fs = fsspec.filesystem("gs")
        fs.pipe("bucket/out/result", bytes(5000)), fs.ls("bucket/out"), fs.size("bucket/{NAMES[0]}")
"""


@pytest.fixture
def start(server, tmp_path):
    def start(code, *arguments, flags=()):
        (script := tmp_path / "job.py").write_text(textwrap.dedent(code))
        options = [f"--option={name}={value}" for name, value in server.storage_options.items()]
        options += ["-o", "hedge=false", "--json", tmp_path / "report.json", *flags]
        command = [sys.executable, "-m", "gcsblockfs", "run", *options, "--"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command += [sys.executable, script, *arguments]
        return subprocess.Popen(command, text=True, start_new_session=True, **pipes)

    server.put_many("bucket", NAMES, bytes(KiB))
    return start


@pytest.fixture
def run(start, tmp_path):
    def run(*arguments, **options):
        out, err = (process := start(*arguments, **options)).communicate("in", 3 * PATIENCE)
        report = json.loads((tmp_path / "report.json").read_text())
        assert report["exit_code"] == process.returncode
        return out, err, report

    return run


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_one_report_and_one_trace_cover_every_process(server, run, tmp_path, method):
    server.inject("status", operation="upload", status=503)
    out, err, report = run(WORKERS, method, flags=["--trace", tmp_path / "trace.json"])
    assert (out, report["exit_code"]) == (f"{40 * KiB}\n", 0)
    operations = report["operations"]
    assert report["requests"] == sum(each["requests"] for each in operations.values())
    assert (report["requests"], report["processes"] > 1) == (server.request_count, True)
    assert operations["read"]["bytes"] == report["bytes_served"] == 40 * KiB
    assert operations["write"]["statuses"] == {"503": 1, "200": 1}
    assert all(each["seconds_waiting"] > 0 and each["bytes"] > 0 for each in operations.values())
    assert report["retries"] == {"HTTP 503": 1}
    assert "bucket/data/" in [each["prefix"] for each in report["prefixes"]]
    assert f"{server.request_count} requests" in err and "1 HTTP 503" in err
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(event["cat"] == "request" for event in events) == server.request_count


def test_spawned_workers_are_replayed(run, tmp_path):
    flags = ["--replay", tmp_path / "job.replay"]
    first, second = (run(WORKERS, "spawn", flags=flags)[2] for _ in range(2))
    assert first["bytes_replayed"] == 0 < second["bytes_replayed_read"]
    assert second["bytes_served"] == 40 * KiB


def test_streams_and_the_exit_code_pass_through_and_no_request_is_explained(run):
    code = "import sys; print(input(), sys.argv[1:]); sys.stderr.write('own\\n'); sys.exit(7)"
    out, err, report = run(code, "-o", "--", "--json")
    assert (out, report["exit_code"]) == ("in ['-o', '--', '--json']\n", 7)
    assert err.startswith("own\ngcsblockfs: no request went through") and "Polars" in err


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_reach_the_command(start, number):
    code = f"""
        import fsspec, signal
        fsspec.filesystem("gs").cat("bucket/{NAMES[0]}")
        signal.signal({number:d}, signal.SIG_DFL), print(flush=True), signal.pause()
    """
    (process := start(code)).stdout.readline()
    process.send_signal(number)
    assert "1 requests" in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 128 + number


def test_a_signal_to_the_whole_group_arrives_once(start):
    code = """
        import os, signal
        numbers = {signal.SIGTERM, signal.SIGUSR1}
        signal.pthread_sigmask(signal.SIG_BLOCK, numbers), print(flush=True)
        print(signal.sigwaitinfo(numbers).si_signo, flush=True)
        print(signal.sigwaitinfo(numbers).si_signo, *signal.sigpending())
    """
    (process := start(code)).stdout.readline()
    os.killpg(process.pid, signal.SIGTERM)
    assert int(process.stdout.readline()) == signal.SIGTERM
    while process.poll() is None:  # the first may come while the witness is being replaced
        process.send_signal(signal.SIGUSR1)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
    assert process.communicate()[0] == f"{signal.SIGUSR1:d}\n"


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["--", "no-such-command"], 127, "no-such-command"),
        (["-o", "max_bytes=much", "--", "echo", "ran"], 1, "max_bytes"),
        (["--json", "/absent/report", "echo", "ran"], 1, "/absent/report"),
        (["--"], 2, "COMMAND"),
    ],
)
def test_what_cannot_work_is_refused_before_the_command_runs(arguments, code, cause):
    command = [sys.executable, "-m", "gcsblockfs", "run", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, cause in done.stderr) == (code, "", True)


@pytest.mark.parametrize("value", ["1", "0", ""])
@pytest.mark.parametrize("first", ["import fsspec", "from gcsblockfs import GCSBlockFileSystem"])
def test_the_variable_alone_switches_and_imports_nothing_early(value, first):
    code = (
        f"import sys; assert not {{'fsspec', 'gcsblockfs'}} & set(sys.modules); {first}\n"
        "import fsspec; print(fsspec.get_filesystem_class('gs').__module__)"
    )
    environment = {**os.environ, "GCSBLOCKFS_REGISTER": value}
    module = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert module.startswith("gcsblockfs" if value == "1" else "gcsfs")
