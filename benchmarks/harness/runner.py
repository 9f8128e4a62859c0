"""Run one case: make its data, then let the contenders take turns."""

import math
import os
import statistics
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import MB
from harness.case import Case, Dataset, Figures, Run, Trial
from harness.contenders import WARM_UP_OBJECTS, Tuning, make_store

# Every cache folder is on tmpfs where there is one, so that no rival waits for a disk.
CACHE_ROOT = "/dev/shm" if os.path.isdir("/dev/shm") else None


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
    case: Case
    stored_mb: float
    outcomes: dict[str, Outcome]

    def speed_ratio(self, contender: str, baseline: str = "gcsfs") -> float | None:
        pair = [self.outcomes.get(name) for name in (baseline, contender)]
        if not all(outcome and outcome.medians for outcome in pair):
            return None
        return pair[0].medians["seconds"] / pair[1].medians["seconds"]


def run_case(
    case: Case, data: Dataset, contenders: Sequence[str], repeat: int, show: Callable[[str], None]
) -> Result:
    show("making data")
    data.server.empty_bucket()
    trial = case.prepare(data)
    files = sorted(path for path in data.folder.rglob("*") if path.is_file())
    data.server.upload(WARM_UP_OBJECTS.items())
    data.server.upload((f.relative_to(data.folder).as_posix(), f.read_bytes()) for f in files)
    if case.rehearse:
        _run_once(trial, data, "local", {})

    outcomes = {contender: Outcome() for contender in contenders}
    for round_index in range(1 if case.run_once else repeat):
        # Reversed every other round, so that nobody always follows the same rival.
        for contender in contenders[:: -1 if round_index % 2 else 1]:
            outcome = outcomes[contender]
            if outcome.error:
                continue
            show(f"{contender}, run {round_index + 1}")
            try:
                if contender == "tuned" and not outcome.runs:
                    outcome.tuning = _best_tuning(case, trial, data)
                outcome.runs.append(_run_once(trial, data, contender, outcome.tuning))
            except Exception as error:  # One contender's failure must not cost the whole table.
                traceback.print_exc()
                outcome.error = f"{type(error).__name__}: {error}"
    return Result(case, sum(file.stat().st_size for file in files) / MB, outcomes)


def _best_tuning(case: Case, trial: Trial, data: Dataset) -> Tuning:
    """The defaults compete too. These runs only choose; the winner is then measured afresh."""

    def seconds(tuning: Tuning) -> float:
        try:
            return _run_once(trial, data, "tuned", tuning)["seconds"]
        except Exception as error:
            print(f"{case.name}: gcsfs fails with {tuning}: {error!r}", file=sys.stderr)
            return math.inf

    return min([{}, *case.tunings], key=seconds)


def _run_once(trial: Trial, data: Dataset, contender: str, tuning: Tuning) -> Figures:
    server = data.server
    with TemporaryDirectory(prefix="gcsblockfs-benchmark-", dir=CACHE_ROOT) as folder:
        store = make_store(contender, server.url, data.folder, Path(folder), tuning).started()
        run = Run(store, server, Path(folder))
        try:
            trial(run)
        finally:
            server.control("clear_faults")
            run.store.flush()
    if contender == "limit" and not run.figures["requests"]:
        run.figures["seconds"] += server.network.latency
    return run.figures
