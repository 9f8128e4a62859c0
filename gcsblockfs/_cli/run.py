"""`run`: a command with `gs://` switched to gcsblockfs in all its processes, and one report."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from gcsblockfs._base.trace import write_events
from gcsblockfs._cli import report
from gcsblockfs._cli.objects import filesystem
from gcsblockfs._cli.output import ReportedError, printable, warn
from gcsblockfs._fs import job
from gcsblockfs._fs.replaying import RecordingFile

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM")
# How long a signal to the whole process group may take to show.
_GROUP_SIGNAL_SECONDS = 0.1
# The exit codes of a shell.
_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128


def run(arguments: Namespace) -> None:
    command = arguments.command[arguments.command[0] == "--" :]
    fs = filesystem(arguments)  # a bad option is refused before the command starts
    with contextlib.ExitStack() as stack:
        trace_file, json_file = (
            None if path is None else stack.enter_context(open(path, "w", encoding="utf-8"))
            for path in (arguments.trace, arguments.json)
        )
        temporary = tempfile.TemporaryDirectory("", "gcsblockfs-job-", ignore_cleanup_errors=True)
        folder, recording = Path(stack.enter_context(temporary)), None
        (folder / job.COUNTERS).mkdir()
        if trace_file:
            (folder / job.TRACE).touch()
        if arguments.replay is not None:
            recording = RecordingFile(arguments.replay, fs._filesystem_of)
            (folder / job.OLD_RECORDING).write_bytes(recording.data)
            (folder / job.NEW_RECORDING).mkdir()
        options = {f"FSSPEC_GCSBLOCK_{name.upper()}": value for name, value in arguments.options}
        variables = {**options, "GCSBLOCKFS_REGISTER": "1", job.JOB_VARIABLE: str(folder)}

        began = time.monotonic()
        code = _wait_for(command, {**os.environ, **variables})
        summary = report.summarize([*job.totals_of_processes(folder)], time.monotonic() - began)
        try:
            if recording:
                recording.save(str(folder / job.NEW_RECORDING), has_failed=code != 0)
            if trace_file:
                with open(folder / job.TRACE, encoding="utf-8") as lines:
                    write_events(trace_file, (line[:-1] for line in lines if line.endswith("}\n")))
            if json_file:
                json_file.write(json.dumps({"exit_code": code, **summary}, indent=2) + "\n")
        except OSError as error:
            warn(str(error))
            code = code or 1
        text = "".join(f"{printable(line)}\n" for line in report.lines(summary))
        if sys.stderr is not None:  # or it was closed, and its number may be another file's
            with contextlib.suppress(OSError):  # the exit code is the command's all the same
                os.write(sys.stderr.fileno(), text.encode())
    if code:
        raise ReportedError(code)


def _wait_for(command: list[str], environment: dict[str, str]) -> int:
    """Run the command to its end, passing signals on. Returns its exit code as a shell would."""
    child, witness, pending = None, _start_witness(), set[int]()

    def pass_on(number: int, frame: object) -> None:
        nonlocal witness
        is_repeat = number in pending
        pending.add(number)
        if child is None or is_repeat:
            return
        try:
            witness.wait(_GROUP_SIGNAL_SECONDS)
        except subprocess.TimeoutExpired:
            child.send_signal(number)
        else:
            witness.communicate()
            witness = _start_witness()
        pending.discard(number)

    # What is ignored, as under `nohup`, stays ignored for the command too.
    numbers = [signal.Signals[name] for name in _PASSED_ON]
    heeded = [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]
    handlers = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        child = subprocess.Popen(command, env=environment, close_fds=False)
        while pending:
            child.send_signal(pending.pop())
        code = child.wait()
    except OSError as error:
        warn(f"cannot run {command[0]!r}: {error.strerror}")
        is_missing = isinstance(error, FileNotFoundError)
        raise ReportedError(_NOT_FOUND if is_missing else _CANNOT_RUN) from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        witness.communicate()
    return code if code >= 0 else _SIGNALLED - code


def _start_witness() -> subprocess.Popen[bytes]:
    """An idle member of our process group, which any signal to the whole group ends.

    Ctrl-C, `timeout` and job schedulers send such signals. The command gets them directly, and a
    second one from us would interrupt its cleaning up.
    """
    script, nowhere = "trap exit QUIT; read line", subprocess.DEVNULL
    return subprocess.Popen(
        ["/bin/sh", "-c", script], stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere
    )
