"""Merge the JSON files of cache_benchmark.py into Markdown tables and one chart.

A contender's figures in a later file replace those in an earlier one.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

from cases import CASES
from harness import report
from harness.chart import GROUP_TITLES, draw_chart
from harness.networks import NETWORKS, REAL_NETWORKS
from harness.report import Row, number
from harness.results import Result, load

#: The groups that compare us with gcsfs on every network.
JOB_GROUPS = ("everyday", "one", "jobs", "patterns", "many", "writes")
CAPTION = "Simulated networks; long jobs use less data on vm and laptop."


def sections(results: Sequence[Result], with_details: bool) -> Iterator[str]:
    if rows := _mean_rows(results):
        yield "## Geometric means, as multiples of gcsfs's speed"
        yield report.table(rows)
    for group in dict.fromkeys(result.case.group for result in results):
        members = [result for result in results if result.case.group == group]
        yield f"## {GROUP_TITLES.get(group, group.capitalize())}"
        if rows := _job_rows(members):
            yield report.table(rows)
        if rows := _contender_rows(members) if with_details else []:
            yield "Cells are seconds / requests / MB."
            yield report.table(rows)


def _is_headline(result: Result) -> bool:
    """Whether it belongs in the chart."""
    is_job = result.case.group in JOB_GROUPS and result.network in REAL_NETWORKS
    return is_job and _is_as_stated(result) and "ours" in result.outcomes


def _is_as_stated(result: Result) -> bool:
    return (result.scale, result.shape) == (result.case.scales.get(result.network, 1), 0)


def _mean_rows(results: Sequence[Result]) -> list[Row]:
    rows = []
    for group in JOB_GROUPS:
        for contender, label in (("ours", ""), ("replay", ", replayed"), ("other", ", other tree")):
            row = {"Jobs": GROUP_TITLES[group] + label}
            for network in dict.fromkeys(result.network for result in results):
                there = [r for r in results if r.network == network and _is_as_stated(r)]
                if found := report.means(there, group).get(contender):
                    row[network] = f"{number(found[0])} ({found[1]} jobs)"
            rows.append(row)
    return [row for row in rows if len(row) > 1]


def _job_rows(results: Sequence[Result]) -> list[Row]:
    """Each job's speed on each network, and its bytes on `region`."""
    rows: dict[str, Row] = {}
    headlines = [*filter(_is_headline, results)]
    for result in headlines:
        case = result.case
        row = rows.setdefault(case.name, {"Job": f"`{case.short_name}`: {case.summary}"})
        row[result.network] = _ratio(result, "ours")
    for result in (each for each in headlines if each.network == "region"):
        row, both = rows[result.case.name], [result.medians(name) for name in ("ours", "gcsfs")]
        row["MB, ours / gcsfs"] = " / ".join(number(each["MB"]) if each else "-" for each in both)
        if "replay" in result.outcomes:
            row["replayed, on region"] = _ratio(result, "replay")
    return list(rows.values())


def _ratio(result: Result, contender: str) -> str:
    return number(ratio) if (ratio := result.speed_ratio(contender)) else "fails"


def _contender_rows(results: Sequence[Result]) -> list[Row]:
    return [
        {
            "Case": f"`{result.case.short_name}`"
            + ("" if result.scale == 1 else f" at scale {result.scale:.2g}")
            + (f", shape {result.shape}" if result.shape else ""),
            "Network": result.network,
            **{
                name: "<br>".join([_cell(result, name), *report.own_figures(result, name)])
                for name in result.outcomes
            },
        }
        for result in results
    ]


def _cell(result: Result, contender: str) -> str:
    if medians := result.medians(contender):
        return " / ".join(number(medians[key]) for key in ("seconds", "requests", "MB"))
    return "fails" if contender in result.outcomes else "not run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE.json")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the speed ratios")
    parser.add_argument("--details", action="store_true", help="also print every figure")
    arguments = parser.parse_args()
    try:
        results = load(arguments.files, CASES)
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"these must be files that cache_benchmark.py --json wrote: {error!r}")
    network_order = list(dict.fromkeys([*NETWORKS, *(result.network for result in results)]))
    results.sort(key=lambda each: (CASES.index(each.case), network_order.index(each.network)))
    print("\n\n".join(sections(results, arguments.details)))
    if arguments.chart:
        ratios: dict[str, dict[str, float]] = {}
        for result in filter(_is_headline, results):
            if ratio := result.speed_ratio("ours"):
                ratios.setdefault(result.case.name, {})[result.network] = ratio
                if result.network == "region" and (replayed := result.speed_ratio("replay")):
                    ratios[result.case.name]["region, second run with replay"] = replayed
        draw_chart(ratios, arguments.chart, CAPTION)


if __name__ == "__main__":
    main()
