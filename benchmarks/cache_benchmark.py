"""Time gcsblockfs beside gcsfs on a simulated network, checking every result.

Tables of medians go to stdout and progress to stderr. The exit status is 1 if gcsblockfs or
gcsfs fails or returns wrong bytes; a missed target is only reported.
"""

import argparse
import json
import os
import platform
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from tqdm import tqdm

from cases import CASES, LACKING
from harness import report
from harness.case import Case
from harness.chart import draw_chart
from harness.contenders import CONTENDERS, OUR_VARIANTS
from harness.data import SHAPE_COUNT
from harness.networks import NETWORKS, Network
from harness.results import Result, load
from harness.runner import ENOUGH_SECONDS, MOST_RUNS, Runner
from harness.server import running_server
from harness.workers import preload

DATA_CACHE = Path(gettempdir(), f"gcsblockfs-benchmark-data-{os.getuid()}")
DEFAULT_REPEAT = f"{MOST_RUNS}, or fewer once they have taken {ENOUGH_SECONDS} s"
MUST_SUCCEED = ("ours", "no-tier", "no-read-ahead", "thrifty", "replay", "gcsfs")


def parse_arguments() -> argparse.Namespace:
    listed = {"networks": NETWORKS, "contenders": CONTENDERS}
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n\n".join(
            f"{title}:" + "".join(f"\n  {name:17}{meaning}" for name, meaning in entries.items())
            for title, entries in listed.items()
        ),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="a group, a name, or part of one (default: all)")
    add("--network", default="region", choices=NETWORKS, help="default: region")
    add("--repeat", type=int, help=f"runs of each contender (default: {DEFAULT_REPEAT})")
    add("--contenders", type=lambda text: text.split(","), help="default: ours,gcsfs for jobs")
    add("--other-tree", type=Path, metavar="DIR", help="where the contender `other` comes from")
    add("--latency", type=float, help="seconds per request, in place of the network's")
    add("--stream-rate", type=float, help="bytes/s, in place of the network's; 0: any")
    add("--tls", action="store_true", help="serve over HTTPS")
    add("--scale", type=float, default=1.0, help="multiplies data sizes")
    add("--shape", type=int, default=0, choices=range(SHAPE_COUNT), help="of the jobs' files")
    add("--json", type=Path, metavar="FILE", help="write every run's figures")
    add(
        "--against",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="take the contenders that are not run from this --json file; repeatable",
    )
    add("--chart", type=Path, metavar="FILE.svg", help="draw the speed ratios")
    add("--data", type=Path, default=DATA_CACHE, metavar="DIR", help="keeps generated objects")
    add("--list", action="store_true", help="list the cases and stop")
    arguments = parser.parse_intermixed_args()
    for name in arguments.contenders or ():
        if name not in CONTENDERS:
            parser.error(f"unknown contender {name!r}; choose from {', '.join(CONTENDERS)}")
    for word in arguments.cases:
        if not select_cases([word]):
            parser.error(f"no case matches {word!r}; {LACKING or 'see --list'}")
    if arguments.scale <= 0 or (arguments.repeat is not None and arguments.repeat <= 0):
        parser.error("--repeat and --scale must be above 0")
    if min(arguments.latency or 0, arguments.stream_rate or 0) < 0:
        parser.error("--latency and --stream-rate must not be negative")
    if arguments.other_tree and not (arguments.other_tree / "gcsblockfs").is_dir():
        parser.error(f"{arguments.other_tree} holds no gcsblockfs folder")
    if "other" in (arguments.contenders or ()) and not arguments.other_tree:
        parser.error("the contender `other` needs --other-tree")
    try:
        arguments.against = load(arguments.against, CASES)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"--against needs a file that --json wrote: {error!r}")
    return arguments


def select_cases(words: Sequence[str]) -> list[Case]:
    chosen = set()
    for word in words or [""]:
        named = {case.name for case in CASES if word in (case.group, case.short_name, case.name)}
        chosen |= named or {case.name for case in CASES if word in case.name}
    return [case for case in CASES if case.name in chosen]


def select_contenders(case: Case, arguments: argparse.Namespace) -> list[str]:
    default = [*case.default_contenders, *(["other"] if arguments.other_tree else [])]
    wanted = dict.fromkeys(arguments.contenders or default)
    return [name for name in wanted if name in (*case.contenders, *OUR_VARIANTS)]


def select_network(arguments: argparse.Namespace) -> Network:
    network = NETWORKS[arguments.network]
    if arguments.latency is not None:
        network = replace(network, latency=arguments.latency)
    if arguments.stream_rate is not None:
        network = replace(network, stream_rate=arguments.stream_rate or None)
    return network


def run_cases(
    cases: Sequence[Case], network: Network, arguments: argparse.Namespace
) -> Iterator[Result]:
    preload(library for case in cases for library in case.libraries)
    arguments.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        TemporaryDirectory(prefix="gcsblockfs-benchmark-") as scratch,
        running_server(network, Path(scratch), tls=arguments.tls) as host,
        tqdm(cases, unit="case", disable=None, leave=False) as progress,
    ):
        runner = Runner(
            host,
            network_name=network.name + ("+TLS" if arguments.tls else ""),
            data_cache=arguments.data.resolve(),
            scale=arguments.scale,
            shape=arguments.shape,
            repeat=arguments.repeat,
            other_tree=arguments.other_tree and arguments.other_tree.resolve(),
            show=_print_progress if progress.disable else progress.set_description,
        )
        for case in progress:
            if contenders := select_contenders(case, arguments):
                yield runner.run_case(case, contenders)


def _print_progress(step: str) -> None:
    print(step, file=sys.stderr)


def describe_conditions(network: Network, arguments: argparse.Namespace) -> str:
    return (
        f"simulated network: {network}, {'TLS' if arguments.tls else 'no TLS'}; "
        f"scale {arguments.scale:g}, shape {arguments.shape}"
    )


def describe_machine() -> str:
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("gcsblockfs", "gcsfs", "fsspec") if find_spec(name)
    )
    system = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    return f"{system}, Python {platform.python_version()}, {packages}"


def main() -> int:
    arguments = parse_arguments()
    cases = select_cases(arguments.cases)
    if LACKING:
        print(f"Only the bare cache can be measured here; {LACKING}", file=sys.stderr)
    if arguments.list:
        for case in cases:
            print(f"{case.name:30} {case.summary}")
        return 0

    network = select_network(arguments)
    conditions, machine = describe_conditions(network, arguments), describe_machine()
    earlier = {result.key: result.outcomes for result in arguments.against}
    results, failed = [], False
    for result in run_cases(cases, network, arguments):
        outcomes = result.outcomes
        failed |= any(outcomes[name].error for name in outcomes.keys() & MUST_SUCCEED)
        for contender, outcome in earlier.get(result.key, {}).items():
            outcomes.setdefault(contender, outcome)
        results.append(result)
        if arguments.json:  # After each case, so that an interrupted run keeps what it has.
            document = {"machine": machine, "conditions": conditions, "network": result.network}
            document |= report.as_json(results)
            arguments.json.write_text(json.dumps(document, indent=1) + "\n")
    print(f"{machine}; {conditions}.\n\n{report.markdown(results)}")
    if arguments.chart:
        ratios = {
            result.case.name: {
                contender: ratio
                for contender in result.outcomes
                if contender != "gcsfs" and (ratio := result.speed_ratio(contender))
            }
            for result in results
        }
        draw_chart(ratios, arguments.chart, f"\n{conditions}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
