"""Arguments, exit codes and one-line errors."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence

from gcsblockfs import __version__
from gcsblockfs._base.ranges import Slice
from gcsblockfs._cli.output import ReportedError, warn

_FAILED = 1
# As a shell reports a process that the signal ended.
_INTERRUPTED = 128 + signal.SIGINT
_TERMINATED = 128 + signal.SIGTERM
_PIPE_CLOSED = 128 + 13


class _Terminated(KeyboardInterrupt):
    pass


@contextlib.contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Let SIGTERM clean up as Ctrl-C does."""

    def interrupt(number: int, frame: object) -> None:
        raise _Terminated

    is_main = threading.current_thread() is threading.main_thread()
    if is_ours := is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _option(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError("expected NAME=VALUE")
    return name.replace("-", "_"), value


def _byte_range(text: str) -> Slice:
    if not (match := re.fullmatch(r"(-?[0-9]+)?:(-?[0-9]+)?", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not START:END, such as 0:1024 or -8:")
    return int(match[1]) if match[1] else None, int(match[2]) if match[2] else None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gcsblockfs", description="Google Cloud Storage through a block cache."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, module: str, summary: str, has_sizes: bool = False
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, add_help=not has_sizes)
        if has_sizes:
            added.add_argument("--help", action="help", help="show this help message and exit")
            added.add_argument(
                "-h", "--human-readable", action="store_true", help="show sizes such as 1.5 MiB"
            )
        added.set_defaults(run=(module, name))
        added.add_argument(
            "-o",
            "--option",
            dest="options",
            action="append",
            default=[],
            type=_option,
            metavar="NAME=VALUE",
            help="a filesystem option, such as token=anon or endpoint_url=URL; may be repeated",
        )
        return added

    run = command("run", "run", "run a command with gs:// switched to gcsblockfs, and report on it")
    run.usage = "%(prog)s [-o NAME=VALUE] [--replay PATH] [--trace PATH] [--json PATH] -- COMMAND"
    run.add_argument("--replay", metavar="PATH", help="prefetch along this recording, and renew it")
    run.add_argument("--trace", metavar="PATH", help="write a trace that Perfetto opens")
    run.add_argument("--json", metavar="PATH", help="also write the report as JSON")
    run.add_argument("command", nargs=argparse.PARSER, metavar="COMMAND", help="with its arguments")

    ls = command(
        "ls", "objects", "list a directory, a pattern's matches, or the buckets", has_sizes=True
    )
    ls.add_argument("url", nargs="?", default="gcsblock://", metavar="URL")
    ls.add_argument("-l", "--long", action="store_true", help="show sizes and times")
    ls.add_argument("-r", "-R", "--recursive", action="store_true", help="list every object below")

    stat = command("stat", "objects", "show an object's metadata as JSON")
    stat.add_argument("url", metavar="URL")

    cat = command("cat", "objects", "write objects, or a pattern's matches, to standard output")
    cat.add_argument("urls", nargs="+", metavar="URL")
    cat.add_argument(
        "--range",
        type=_byte_range,
        default=(None, None),
        metavar="START:END",
        help="bytes as in a Python slice: 0:1024, or --range=-8: for the last eight",
    )

    du = command("du", "objects", "show the bytes stored under each directory", has_sizes=True)
    du.add_argument("urls", nargs="+", metavar="URL")
    du.add_argument("-s", "--summarize", action="store_true", help="show only each URL's total")

    cp = command("cp", "transfers", "copy to, from or within GCS; - is standard input or output")
    mv = command("mv", "transfers", "move to, from or within GCS")
    for each in (cp, mv):
        each.add_argument("sources", nargs="+", metavar="SOURCE")
        each.add_argument("destination", metavar="DESTINATION")

    rm = command("rm", "objects", "delete objects, or a pattern's matches")
    rm.add_argument("urls", nargs="+", metavar="URL")
    for each in (cp, mv, rm):
        each.add_argument("-r", "-R", "--recursive", action="store_true", help="take directories")

    sync = command(
        "sync", "transfers", "copy the files of a directory that differ by size or checksum"
    )
    sync.add_argument("source", metavar="SOURCE")
    sync.add_argument("destination", metavar="DESTINATION")
    sync.add_argument("-n", "--dry-run", action="store_true", help="only show what would be done")
    sync.add_argument("--delete", action="store_true", help="also delete what SOURCE lacks")
    sync.allow_abbrev = False  # deleting is asked for in full
    for each in (cp, mv, sync):
        each.add_argument(
            "--exclude",
            action="append",
            metavar="PATTERN",
            help="neither copy nor delete what matches, such as '*.tmp'; may be repeated",
        )
        each.add_argument("--no-clobber", action="store_true", help="replace no existing file")
        each.add_argument(
            "--parallel-upload",
            dest="options",
            action="append_const",
            const=("parallel_upload", True),
            help="send large files in parts, side by side; such objects have no MD5",
        )

    check = command(
        "check", "check.command", "try what gcsblockfs assumes of GCS on your own bucket"
    )
    check.add_argument("url", metavar="URL", help="a bucket, a directory or an object")
    check.add_argument("--write", action="store_true", help="also write, under a fresh prefix")
    check.add_argument("--json", action="store_true", help="print a report that holds no secrets")
    check.allow_abbrev = False  # writing is asked for in full

    demo = command("demo", "demo", "time the same reads uncached, cold and warm")
    demo.add_argument(
        "url", nargs="?", metavar="URL", help="your own object or folder; default: a local server"
    )

    cache = commands.add_parser("cache", help="show or empty a cache_dir")
    actions = cache.add_subparsers(required=True, metavar="ACTION")
    for name, summary in (("info", "show what it holds"), ("clear", "remove its blocks")):
        action = actions.add_parser(name, help=summary)
        action.set_defaults(run=("cache_dir", name))
        action.add_argument(
            "folder", nargs="?", metavar="FOLDER", help="default: FSSPEC_GCSBLOCK_CACHE_DIR"
        )
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words in (["ls", "-h"], ["du", "-h"]):  # with nothing to measure, it asks for help
        words[1] = "--help"
    arguments = _parser().parse_args(words)
    module, function = arguments.run
    try:
        # Imported only now, so that help and usage errors are prompt.
        with _sigterm_as_interrupt():
            getattr(importlib.import_module(f"gcsblockfs._cli.{module}"), function)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # Or the interpreter's own last flush would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except KeyboardInterrupt as interrupt:
        return _TERMINATED if isinstance(interrupt, _Terminated) else _INTERRUPTED
    except ReportedError as error:
        return error.code
    except Exception as error:
        is_expected = isinstance(error, OSError | ValueError)
        warn(str(error) if is_expected else repr(error))
        return _FAILED
    return 0
