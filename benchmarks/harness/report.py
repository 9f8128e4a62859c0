"""Judge results against their targets, and lay them out as Markdown and as JSON."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from harness.contenders import Tuning
from harness.results import Result

#: The groups whose ratios are averaged, and what their members are called.
MEAN_OF = {
    "everyday": "everyday jobs",
    "one": "jobs on one object",
    "many": "jobs on many objects",
    "jobs": "real jobs",
}
MEAN_TARGETS = {("one", "laptop"): 1.6, ("jobs", "region"): 6, ("jobs", "vm"): 6}
COMMON_FIGURES = {"seconds": "s", "cpu_seconds": "CPU s", "requests": "requests", "MB": "MB"}

Row = dict[str, str]


@dataclass(frozen=True)
class Verdict:
    target: str
    measured: float
    met: bool


def verdicts(result: Result) -> list[Verdict]:
    """Limits on figures hold for the stated size and shape only; speed targets for any."""
    found, ours = [], result.medians("ours")
    for target in result.case.targets:
        limit = target.limit
        if target.network != result.network:
            continue
        if target.rival and (ratio := result.speed_ratio("ours", target.rival)):
            found.append(Verdict(f"≥ {limit:.3g}x {target.rival}", ratio, ratio >= limit))
        elif target.figure in ours and (result.scale, result.shape) == (1, 0):
            value = ours[target.figure]
            found.append(Verdict(f"≤ {number(limit)} {target.figure}", value, value <= limit))
    return found


def means(results: Iterable[Result], group: str) -> dict[str, tuple[float, int]]:
    """Each contender's geometric mean speed ratio over a group, and how many jobs it covers."""
    ratios = defaultdict(list)
    for result in results:
        for contender in result.outcomes:
            ratio = result.speed_ratio(contender)
            if ratio and result.case.group == group and contender != "gcsfs":
                ratios[contender].append(ratio)
    return {name: (statistics.geometric_mean(each), len(each)) for name, each in ratios.items()}


def markdown(results: Sequence[Result]) -> str:
    """The results of one network: a row for each contender."""
    lines = []
    for group, members in groupby(results, key=lambda result: result.case.group):
        rows = [row for result in members for row in _rows(result)]
        lines += [f"### {group}", "", table(rows), ""]
    for group, members in MEAN_OF.items():
        for contender, (mean, count) in means(results, group).items():
            line = f"- Geometric mean of {count} {members}, {contender}: {number(mean)}x gcsfs"
            target = MEAN_TARGETS.get((group, results[0].network))
            if target and contender == "ours":
                line += f" (target ≥ {target:g}x: {'met' if mean >= target else '**missed**'})"
            lines.append(line)
    return "\n".join(lines)


def as_json(results: Sequence[Result]) -> dict[str, Any]:
    cases = {
        result.case.name: {
            "scale": result.scale,
            "shape": result.shape,
            "stored_MB": result.stored_mb,
            "targets": [asdict(each) for each in verdicts(result)],
            "contenders": {
                name: asdict(outcome)
                | {"medians": outcome.medians, "speed_ratio": result.speed_ratio(name)}
                for name, outcome in result.outcomes.items()
            },
        }
        for result in results
    }
    job_means = {contender: mean for contender, (mean, _) in means(results, "jobs").items()}
    return {"cases": cases, "jobs_geometric_mean": job_means}


def table(rows: Sequence[Row]) -> str:
    """Columns with nothing to say are left out."""
    columns = dict.fromkeys(column for row in rows for column in row)
    widths = {
        column: max(len(column), *(len(row.get(column, "")) for row in rows))
        for column in columns
        if any(row.get(column, "") not in ("", "0") for row in rows)
    }
    heading = {column: column for column in widths}
    rule = {column: "-" * width for column, width in widths.items()}
    return "\n".join(
        "| " + " | ".join(row.get(name, "").ljust(width) for name, width in widths.items()) + " |"
        for row in (heading, rule, *rows)
    )


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def own_figures(result: Result, contender: str) -> list[str]:
    """Those that the job added."""
    medians = result.medians(contender)
    return [f"{number(medians[key])} {key}" for key in medians if key not in COMMON_FIGURES]


def _rows(result: Result) -> list[Row]:
    rows = []
    name = result.case.short_name + ("" if result.scale == 1 else f" (scale {result.scale:.3g})")
    for contender, outcome in result.outcomes.items():
        medians, ratio = outcome.medians, result.speed_ratio(contender)
        notes = own_figures(result, contender)
        if outcome.error:
            notes.append(f"**failed**: {outcome.error.splitlines()[0][:80]}")
        elif contender == "tuned":
            notes.append(_describe(outcome.tuning))
        rows.append(
            {
                "case": "" if rows else name,
                "contender": contender,
                "x gcsfs": number(ratio) if ratio and contender != "gcsfs" else "",
                **{
                    title: number(medians[key]) if medians else ""
                    for key, title in COMMON_FIGURES.items()
                },
                "runs": str(len(outcome.runs)),
                "notes": ", ".join(notes),
                "targets": _judge(result) if contender == "ours" else "",
            }
        )
    return rows


def _judge(result: Result) -> str:
    judged = verdicts(result)
    missed = [f"{each.target} ({number(each.measured)})" for each in judged if not each.met]
    if missed:
        return "**missed** " + "; ".join(missed)
    return "met" if judged else ""


def _describe(tuning: Tuning) -> str:
    return " ".join(f"{key}={value}" for key, value in tuning.items()) or "defaults"
