"""What `cp`, `mv` and `sync` share: planning a copy, and going on past the files that fail."""

from __future__ import annotations

import contextlib
import os
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fsspec.callbacks import Callback

from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._catalog.freshness import steps_of
from gcsblockfs._cli.objects import filesystem
from gcsblockfs._cli.output import ReportedError, warn
from gcsblockfs._cli.places import Disk, Found, is_url, place_of
from gcsblockfs._cli.progress import progress
from gcsblockfs._namespace import copying
from gcsblockfs._namespace.planning import (
    CopyPlan,
    Given,
    Pair,
    fit_to_disk,
    plan_copy,
    without_dots,
)
from gcsblockfs._namespace.transfers import FILES_AT_ONCE, transfer_all

# These take up to `retry_deadline` each, and are seldom about one file.
_OUTAGES = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.UNAUTHENTICATED)


class Copier:
    def __init__(self, arguments: Namespace, sources: list[str], destination: str) -> None:
        if len(set(map(is_url, sources))) > 1:
            raise invalid("the sources must be all URLs or all local")
        if not (is_url(sources[0]) or is_url(destination)):
            raise invalid(
                f"neither {sources[0]!r} nor {destination!r} is a URL such as gs://bucket/name"
            )
        self.fs = filesystem(arguments)
        self.origin, self.target = place_of(self.fs, sources[0]), place_of(self.fs, destination)
        self.sources = [self.origin.path(each) for each in sources]
        self.destination = self.target.path(destination)
        if is_url(destination):
            self.destination = without_dots(self.destination)
        self.is_within_gcs = is_url(sources[0]) and is_url(destination)
        self.failures: list[Exception] = []
        self._outages: list[Exception] = []
        # The downloads are steps of one call, so the listing tells them their versions.
        self._began = self.fs._freshness.start()

    def find_sources(self, recursive: bool, **options: bool) -> Found:
        found = self.origin.find(
            self.sources, recursive, with_markers=self.is_within_gcs, **options
        )
        for name, what in sorted(found.skipped.items()):
            warn(f"{name}: skipped, since it is {what}")
        for error in found.errors:
            self.report(error)
        return found

    def plan(self, found: Found, recursive: bool) -> CopyPlan:
        source: Given = self.sources if len(self.sources) > 1 else self.sources[0]
        target, is_folder = self.destination, self.target.is_folder
        plan = plan_copy(source, target, lambda: found.expansions, recursive, is_folder)
        if isinstance(self.target, Disk):
            plan = fit_to_disk(plan, target)
        elif self.is_within_gcs:
            plan = copying.within_gcs(plan)
        for refusal in plan.refusals:
            self.report(refusal)
        return CopyPlan([pair for pair in plan.files if pair[0] in found.files], plan.folders)

    def report(self, error: Exception, name: str = "") -> None:
        self.failures.append(error)
        warn(str(error) if name in str(error) else f"{name}: {error}")

    @contextlib.contextmanager
    def reporting(self, name: str) -> Iterator[None]:
        """Name the failure of one file, and go on unless the service seems to be down."""
        try:
            yield
        except (OSError, ValueError) as error:
            self.report(error, name)
            if isinstance(error, StatusError) and error.code in _OUTAGES:
                self._outages.append(error)
                if len(self._outages) >= FILES_AT_ONCE:
                    raise StatusError(error.code, "too many files failed so; giving up") from None

    def run(self, activity: str, pairs: Sequence[Pair], transfer: Callable[..., Any]) -> set[Pair]:
        """Returns the pairs that succeeded."""
        done = set()

        def run_one(source: str, destination: str, child: Callback) -> None:
            with self.reporting(source), steps_of(self._began):
                transfer(source, destination, callback=child)
                done.add((source, destination))

        if pairs:
            with progress(activity) as callback:
                transfer_all(pairs, run_one, callback)
        return done

    def copy(self, plan: CopyPlan) -> set[Pair]:
        """Returns the files that were copied."""
        fs = self.fs
        if self.is_within_gcs:
            done = self.run("copying", plan.files, lambda a, b, callback: fs.cp_file(a, b))
            copying.copy_folders(fs._for_change(), plan.folders)
            return done
        if isinstance(self.origin, Disk):
            return self.run("copying", plan.files, fs.put_file)
        for name, path in plan.folders:
            with self.reporting(name):
                os.makedirs(path, exist_ok=True)
        return self.run("copying", plan.files, fs.get_file)

    def check(self) -> None:
        """End the command if anything has failed."""
        if self.failures:
            raise ReportedError
