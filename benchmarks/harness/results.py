"""What was measured, and its JSON files."""

import json
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from harness.case import Case, Figures
from harness.contenders import Tuning


@dataclass
class Outcome:
    """All runs of one contender in one case."""

    tuning: Tuning = field(default_factory=dict)
    runs: list[Figures] = field(default_factory=list)
    error: str | None = None

    @property
    def medians(self) -> Figures:
        if self.error:
            return {}
        return {key: statistics.median(run[key] for run in self.runs) for key in self.runs[0]}


@dataclass
class Result:
    """One case on one network."""

    case: Case
    network: str
    scale: float
    shape: int
    stored_mb: float
    outcomes: dict[str, Outcome]

    @property
    def key(self) -> tuple[str, str, float, int]:
        """Outcomes can be compared only where this is equal."""
        return self.case.name, self.network, self.scale, self.shape

    def medians(self, contender: str) -> Figures:
        return self.outcomes[contender].medians if contender in self.outcomes else {}

    def speed_ratio(self, contender: str, baseline: str = "gcsfs") -> float | None:
        theirs, ours = self.medians(baseline), self.medians(contender)
        return theirs["seconds"] / ours["seconds"] if theirs and ours else None


def load(files: Iterable[Path], cases: Iterable[Case]) -> list[Result]:
    """Merge files. A contender's outcome in a later one replaces that in an earlier one."""
    case_named = {case.name: case for case in cases}
    merged: dict[object, Result] = {}
    for file in files:
        document = json.loads(file.read_text())
        for name, entry in document["cases"].items():
            if name not in case_named:
                raise ValueError(f"{file} holds the unknown case {name!r}")
            conditions = document["network"], entry["scale"], entry["shape"]
            result = Result(case_named[name], *conditions, entry["stored_MB"], {})
            merged.setdefault(result.key, result).outcomes |= {
                contender: Outcome(each["tuning"], each["runs"], each["error"])
                for contender, each in entry["contenders"].items()
            }
    return list(merged.values())
