"""Run one case: find or make its data, then let the contenders take turns."""

import gc
import logging
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from harness import MB, SOURCE_TREE
from harness.case import Case, Figures, Run, check
from harness.contenders import Tuning, make_store
from harness.data import Dataset, build, locate
from harness.results import Outcome, Result
from harness.server import Server, ServerProcess
from harness.workers import ChildError, in_new_process

# Every cache folder is on tmpfs where there is one, so that no rival waits for a disk.
CACHE_ROOT = "/dev/shm" if os.path.isdir("/dev/shm") else None
# Unless told how often, short jobs are repeated. Long ones wait on the network, and vary little.
MOST_RUNS = 3
ENOUGH_SECONDS = 1.5


@dataclass
class Runner:
    host: ServerProcess
    network_name: str
    data_cache: Path
    scale: float
    shape: int
    repeat: int | None
    other_tree: Path | None
    show: Callable[[str], None]

    def run_case(self, case: Case, contenders: Sequence[str]) -> Result:
        scale = self.scale * case.scales.get(self.host.server.network.name, 1)
        shape = self.shape if case.group == "jobs" else 0
        data = locate(case.make, self.data_cache, scale, shape)
        if not data.folder.exists():
            self.show(f"{case.name}: making data")
            in_new_process(build, case.make, data)
        self.host.load(data.folder)
        outcomes = self._take_turns(case, data, contenders)
        stored_mb = sum(map(data.size, data.names())) / MB
        return Result(case, self.network_name, scale, shape, stored_mb, outcomes)

    def _take_turns(
        self, case: Case, data: Dataset, contenders: Sequence[str]
    ) -> dict[str, Outcome]:
        outcomes = {contender: Outcome() for contender in contenders}
        spent: Counter[str] = Counter()
        for round_index in range(1 if case.run_once else self.repeat or MOST_RUNS):
            # Reversed every other round, so that nobody always follows the same rival.
            for contender in contenders[:: -1 if round_index % 2 else 1]:
                outcome = outcomes[contender]
                if outcome.error or (not self.repeat and spent[contender] > ENOUGH_SECONDS):
                    continue
                self.show(f"{case.name}: {contender}, run {round_index + 1}")
                if contender == "tuned" and not outcome.runs:
                    outcome.tuning = self._best_tuning(case, data)
                start = time.monotonic()
                try:
                    outcome.runs.append(self._run_once(case, data, contender, outcome.tuning))
                except ChildError as error:  # One failure must not cost the whole table.
                    outcome.error = str(error)
                spent[contender] += time.monotonic() - start
        return outcomes

    def _best_tuning(self, case: Case, data: Dataset) -> Tuning:
        """The defaults compete too. These runs only choose; the winner is then measured afresh."""

        def seconds(tuning: Tuning) -> float:
            try:
                return self._run_once(case, data, "tuned", tuning)["seconds"]
            except ChildError as error:
                print(f"{case.name}: gcsfs fails with {tuning}: {error}", file=sys.stderr)
                return math.inf

        return min([{}, *case.tunings], key=seconds)

    def _run_once(self, case: Case, data: Dataset, contender: str, tuning: Tuning) -> Figures:
        server = self.host.server
        tree = self.other_tree if contender == "other" else SOURCE_TREE
        self.host.tidy()
        with TemporaryDirectory(prefix="gcsblockfs-benchmark-", dir=CACHE_ROOT) as scratch:
            arguments = case, data, server, contender, tuning, tree, Path(scratch)
            if contender == "replay":  # the first run only leaves its recording
                in_new_process(_run_here, *arguments)
                self.host.tidy()
            figures = in_new_process(_run_here, *arguments)
        if contender == "limit" and not figures["requests"]:
            figures["seconds"] += server.network.latency
        return figures


def _run_here(
    case: Case,
    data: Dataset,
    server: Server,
    contender: str,
    tuning: Tuning,
    tree: Path,
    scratch: Path,
) -> Figures:
    """The life of a run's process."""

    def new_run(name: str, *, is_rehearsal: bool = False) -> Run:
        folder = Path(mkdtemp(dir=scratch))
        store = make_store(name, server.url, data.folder, folder, tuning).started()
        recording = scratch / "recording" if name == "replay" else None
        return Run(store, data, server, folder, is_rehearsal, recording)

    sys.path.insert(0, str(tree))
    # gcsfs leaves tasks pending when it is dropped, and asyncio logs each one.
    logging.getLogger("asyncio").disabled = True
    # Collections would otherwise walk, and copy the pages of, every selected case's libraries.
    gc.freeze()
    expected = case.job(new_run("local", is_rehearsal=True)) if case.rehearse else None
    check(bool(expected) or not case.rehearse, "rehearsal: it has no result to compare")
    run = new_run(contender)
    gc.collect()
    check(case.job(run) == expected, "result: it differs from that on local files")
    return run.figures
