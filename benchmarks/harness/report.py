"""Judge results against their targets, and lay them out as Markdown and as JSON."""

import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any

from harness.contenders import Tuning
from harness.runner import Result

JOBS_MEAN_TARGET = 4.0
COMMON_FIGURES = {"seconds": "s", "cpu_seconds": "CPU s", "requests": "requests", "MB": "MB"}


@dataclass(frozen=True)
class Verdict:
    target: str
    measured: float
    met: bool


def verdicts(result: Result, *, stated_data: bool) -> list[Verdict]:
    """Limits on figures hold for the stated size and shape only; speed targets for any."""
    case, found = result.case, []
    ratio = result.speed_ratio("ours", case.baseline)
    if case.speedup and ratio:
        found.append(Verdict(f"≥ {case.speedup:g}x {case.baseline}", ratio, ratio >= case.speedup))
    ours = result.outcomes.get("ours")
    if stated_data and ours and ours.medians:
        for figure, limit in case.at_most.items():
            value = ours.medians[figure]
            found.append(Verdict(f"≤ {_number(limit)} {figure}", value, value <= limit))
    return found


def job_means(results: Sequence[Result]) -> dict[str, tuple[float, int]]:
    """Each contender's geometric mean speed ratio over the real jobs, and how many it covers."""
    ratios: dict[str, list[float]] = {}
    for result in results:
        for contender in result.outcomes:
            ratio = result.speed_ratio(contender)
            if ratio and result.case.group == "jobs" and contender != "gcsfs":
                ratios.setdefault(contender, []).append(ratio)
    return {name: (statistics.geometric_mean(each), len(each)) for name, each in ratios.items()}


def markdown(results: Sequence[Result], *, stated_data: bool) -> str:
    lines = []
    for group, members in groupby(results, key=lambda result: result.case.group):
        rows = [row for result in members for row in _rows(result, stated_data)]
        lines += [f"### {group}", "", *_table(rows), ""]
    for contender, (mean, count) in job_means(results).items():
        line = f"- Geometric mean of {count} real jobs, {contender}: {_number(mean)}x gcsfs"
        if contender == "ours":
            line += f" (target ≥ {JOBS_MEAN_TARGET:g}x: {_met(mean >= JOBS_MEAN_TARGET)})"
        lines.append(line)
    return "\n".join(lines)


def as_json(results: Sequence[Result], *, stated_data: bool) -> dict[str, Any]:
    cases = {
        result.case.name: {
            "stored_MB": result.stored_mb,
            "targets": [asdict(each) for each in verdicts(result, stated_data=stated_data)],
            "contenders": {
                name: asdict(outcome)
                | {"medians": outcome.medians, "speed_ratio": result.speed_ratio(name)}
                for name, outcome in result.outcomes.items()
            },
        }
        for result in results
    }
    means = {contender: mean for contender, (mean, _) in job_means(results).items()}
    return {"cases": cases, "jobs_geometric_mean": means}


def _rows(result: Result, stated_data: bool) -> list[dict[str, str]]:
    rows = []
    for contender, outcome in result.outcomes.items():
        medians, ratio = outcome.medians, result.speed_ratio(contender)
        judged = verdicts(result, stated_data=stated_data) if contender == "ours" else []
        notes = [f"{_number(medians[key])} {key}" for key in medians if key not in COMMON_FIGURES]
        if outcome.error:
            notes.append(f"**failed**: {outcome.error.splitlines()[0][:80]}")
        elif contender == "tuned":
            notes.append(_describe(outcome.tuning))
        rows.append(
            {
                "case": "" if rows else result.case.name.partition("/")[2],
                "stored MB": "" if rows or not result.stored_mb else _number(result.stored_mb),
                "contender": contender,
                **{
                    title: _number(medians[key]) if medians.get(key) is not None else ""
                    for key, title in COMMON_FIGURES.items()
                },
                "x gcsfs": _number(ratio) if ratio else "",
                "notes": ", ".join(notes),
                "target": "; ".join(
                    f"{each.target}: {_met(each.met)} ({_number(each.measured)})" for each in judged
                ),
            }
        )
    return rows


def _table(rows: Sequence[dict[str, str]]) -> list[str]:
    widths = {
        column: max(len(column), *(len(row[column]) for row in rows))
        for column in rows[0]
        if any(row[column] not in ("", "0") for row in rows)
    }
    heading = {column: column for column in widths}
    rule = {column: "-" * width for column, width in widths.items()}
    return [
        "| " + " | ".join(row[column].ljust(width) for column, width in widths.items()) + " |"
        for row in (heading, rule, *rows)
    ]


def _describe(tuning: Tuning) -> str:
    return " ".join(f"{key}={value}" for key, value in tuning.items()) or "defaults"


def _met(met: bool) -> str:
    return "met" if met else "**missed**"


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
