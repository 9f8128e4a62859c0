"""Time gcsblockfs beside gcsfs on a simulated network, checking every result.

Tables of medians go to stdout and progress to stderr. The exit status is 1 if gcsblockfs or
gcsfs fails or returns wrong bytes; a missed target is only reported.
"""

import argparse
import json
import logging
import os
import platform
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from tqdm import tqdm

from cases import CASES
from cases.jobs import SHAPE_COUNT
from harness import MB, report
from harness.case import Case, Dataset
from harness.chart import draw_chart
from harness.contenders import CONTENDERS
from harness.runner import Result, run_case
from harness.server import STANDARD_NETWORK, Network, running_server


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="contenders:\n" + "\n".join(f"  {k:12} {v}" for k, v in CONTENDERS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="a group, or part of a name (default: all)")
    add("--repeat", type=int, default=3, help="runs of each contender (default: 3)")
    add("--contenders", type=lambda text: text.split(","), help="default: ours,gcsfs; host: all")
    add("--latency", type=float, default=STANDARD_NETWORK.latency, help="seconds per request")
    add("--stream-rate", type=float, default=STANDARD_NETWORK.stream_rate, help="bytes/s; 0: any")
    add("--tls", action="store_true", help="serve over HTTPS")
    add("--scale", type=float, default=1.0, help="multiplies data sizes")
    add("--shape", type=int, default=0, choices=range(SHAPE_COUNT), help="of the jobs' files")
    add("--json", type=Path, metavar="FILE", help="write every run's figures")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the speed ratios")
    add("--list", action="store_true", help="list the cases and stop")
    arguments = parser.parse_args()
    for name in arguments.contenders or ():
        if name not in CONTENDERS:
            parser.error(f"unknown contender {name!r}; choose from {', '.join(CONTENDERS)}")
    for word in arguments.cases:
        if not select_cases([word]):
            parser.error(f"no case matches {word!r}; see --list")
    if min(arguments.repeat, arguments.scale) <= 0:
        parser.error("--repeat and --scale must be above 0")
    if min(arguments.latency, arguments.stream_rate) < 0:
        parser.error("--latency and --stream-rate must not be negative")
    return arguments


def select_cases(words: Sequence[str]) -> list[Case]:
    groups = {case.group for case in CASES}
    parts = [f"{word}/" if word in groups else word for word in words or [""]]
    return [case for case in CASES if any(part in case.name for part in parts)]


def run_cases(cases: Sequence[Case], arguments: argparse.Namespace) -> list[Result]:
    network = Network(arguments.latency, arguments.stream_rate or None)
    results = []
    with (
        TemporaryDirectory(prefix="gcsblockfs-benchmark-") as scratch,
        running_server(network, Path(scratch), tls=arguments.tls) as server,
        tqdm(cases, unit="case", disable=None, leave=False) as progress,
    ):
        for case in progress:
            wanted = dict.fromkeys(arguments.contenders or case.default_contenders)
            contenders = [name for name in wanted if name in case.contenders]
            if not contenders:
                continue

            def show(step: str, name: str = case.name) -> None:
                if progress.disable:
                    print(f"{name}: {step}", file=sys.stderr)
                else:
                    progress.set_description(f"{name}: {step}")

            with TemporaryDirectory(dir=scratch) as folder:
                data = Dataset(server, Path(folder), arguments.scale, arguments.shape)
                results.append(run_case(case, data, contenders, arguments.repeat, show))
    return results


def describe_conditions(arguments: argparse.Namespace) -> str:
    rate = f"{arguments.stream_rate / MB:g} MB/s" if arguments.stream_rate else "no limit"
    return (
        f"simulated network: {arguments.latency * 1000:g} ms per request, {rate} per stream, "
        f"{'TLS' if arguments.tls else 'no TLS'}; scale {arguments.scale:g}, "
        f"shape {arguments.shape}, median of {arguments.repeat}"
    )


def describe_machine() -> str:
    packages = ", ".join(f"{name} {version(name)}" for name in ("gcsblockfs", "gcsfs", "fsspec"))
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return f"{system}, Python {platform.python_version()}, {packages}"


def main() -> int:
    arguments = parse_arguments()
    cases = select_cases(arguments.cases)
    if arguments.list:
        for case in cases:
            function = getattr(case.prepare, "func", case.prepare)
            print(f"{case.name:30} {function.__doc__.splitlines()[0]}")
        return 0

    # gcsfs leaves tasks pending when it is dropped, and asyncio logs each one.
    logging.getLogger("asyncio").disabled = True
    results = run_cases(cases, arguments)
    conditions, machine = describe_conditions(arguments), describe_machine()
    stated_data = arguments.scale == 1 and arguments.shape == 0
    print(f"{machine}; {conditions}.\n\n{report.markdown(results, stated_data=stated_data)}")
    if arguments.json:
        document = {"machine": machine, "conditions": conditions}
        document |= report.as_json(results, stated_data=stated_data)
        arguments.json.write_text(json.dumps(document, indent=1) + "\n")
    if arguments.chart:
        draw_chart(results, arguments.chart, conditions)
    return any(
        outcome.error
        for result in results
        for contender, outcome in result.outcomes.items()
        if contender in ("ours", "no-tier", "gcsfs")
    )


if __name__ == "__main__":
    sys.exit(int(main()))
