"""What `cp`, `mv` and `sync` share: planning a copy, and going on past the files that fail."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from fsspec.callbacks import Callback

from gcsblockfs._base.status import Code, StatusError, invalid
from gcsblockfs._catalog.freshness import steps_of
from gcsblockfs._fs.syncing.display import Display
from gcsblockfs._fs.syncing.exclusions import Exclusions
from gcsblockfs._fs.syncing.places import Disk, Found, is_url, place_of
from gcsblockfs._namespace import copying
from gcsblockfs._namespace.paths import literal_start, prefix_of
from gcsblockfs._namespace.planning import (
    CopyPlan,
    Given,
    Pair,
    fit_to_disk,
    plan_copy,
    without_dots,
)
from gcsblockfs._namespace.transfers import FILES_AT_ONCE, transfer_all
from gcsblockfs._sources.paths import folder_of

if TYPE_CHECKING:
    from gcsblockfs._fs.gcs_fs import GCSBlockFileSystem

# These take up to `retry_deadline` each, and are seldom about one file.
_OUTAGES = (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED, Code.UNAUTHENTICATED)


class Copier:
    def __init__(
        self,
        fs: GCSBlockFileSystem,
        sources: list[str],
        destination: str,
        display: Display,
        exclude: str | Iterable[str] | None = (),
        no_clobber: bool = False,
    ) -> None:
        if len(set(map(is_url, sources))) > 1:
            raise invalid("the sources must be all URLs or all local")
        if not (is_url(sources[0]) or is_url(destination)):
            raise invalid(
                f"neither {sources[0]!r} nor {destination!r} is a URL such as gs://bucket/name"
            )
        self.fs, self.display = fs, display
        self.exclusions, self.no_clobber = Exclusions(exclude), no_clobber
        self.origin = place_of(fs, sources[0], display)
        self.target = place_of(fs, destination, display)
        self.sources = [self.origin.path(each) for each in sources]
        self.destination = self.target.path(destination)
        if is_url(destination):
            self.destination = without_dots(self.destination)
        self.is_within_gcs = is_url(sources[0]) and is_url(destination)
        # For `sync`, which must change nothing outside its destination.
        self.replaces_links = False
        for place, path in ((self.origin, self.sources[0]), (self.target, self.destination)):
            if isinstance(place, Disk):
                self.exclusions.refuse_full_paths(prefix_of(path))
        self.failures: list[Exception] = []
        self._outages: list[Exception] = []
        # The downloads are steps of one call, so the listing tells them their versions.
        self._began = self.fs._freshness.start()

    def find_sources(self, recursive: bool, **options: bool) -> Found:
        found = self.origin.find(
            self.sources, recursive, with_markers=self.is_within_gcs, **options
        )
        if self.exclusions:
            self._leave_out_excluded(found)
        for name, what in sorted(found.skipped.items()):
            self.display.warn(f"{name}: skipped, since it is {what}")
        for error in found.errors:
            self.report(error)
        return found

    def _leave_out_excluded(self, found: Found) -> None:
        """Mark the excluded names, and drop their errors.

        They stay in the expansions, so that the other names land where they would have.
        """
        roots = []
        for path, expansion in found.expansions.items():
            own = path.rstrip("/")
            if expansion.get(own) == "directory":
                roots.append(prefix_of(own))
            else:
                roots.append(folder_of(path if own in expansion else literal_start(path)))
            is_all = (
                path == own
                and own in expansion
                and self.exclusions.cover(own, folder_of(own), expansion[own] == "directory")
            )
            for name, kind in expansion.items():
                if is_all or self.exclusions.cover(name, roots[-1], kind == "directory"):
                    found.excluded.add(name)
                    found.files.pop(name, None)

        def is_wanted(name: str) -> bool:
            return not any(self.exclusions.cover(name, root) for root in roots)

        found.skipped = {name: what for name, what in found.skipped.items() if is_wanted(name)}
        found.errors = [error for error in found.errors if is_wanted(str(error.filename))]

    def plan(self, found: Found, recursive: bool) -> CopyPlan:
        source: Given = self.sources if len(self.sources) > 1 else self.sources[0]
        target, is_folder = self.destination, self.target.is_folder
        plan = plan_copy(source, target, lambda: found.expansions, recursive, is_folder)
        plan.files = [pair for pair in plan.files if pair[0] not in found.excluded]
        plan.folders = [pair for pair in plan.folders if pair[0] not in found.excluded]
        if isinstance(self.target, Disk):
            plan = fit_to_disk(plan, target)
        elif self.is_within_gcs:
            plan = copying.within_gcs(plan)
        for refusal in plan.refusals:
            self.report(refusal)
        return CopyPlan([pair for pair in plan.files if pair[0] in found.files], plan.folders)

    def report(self, error: Exception, name: str = "") -> None:
        self.failures.append(error)
        self.display.warn(str(error) if name in str(error) else f"{name}: {error}")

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
        """Transfer the pairs side by side, and return those that succeeded."""
        done = set()

        def run_one(source: str, destination: str, child: Callback) -> None:
            with self.reporting(source), steps_of(self._began):
                try:
                    if self.no_clobber and self.target.has(destination):
                        raise FileExistsError
                    transfer(source, destination, callback=child)
                    done.add((source, destination))
                except FileExistsError:
                    if not (self.no_clobber and self.target.has(destination)):
                        raise
                    self.display.warn(f"{self.target.label(destination)}: exists, and is kept")

        if pairs:
            with self.display.progress(activity) as callback:
                transfer_all(pairs, run_one, callback)
        return done

    def copy(self, plan: CopyPlan) -> set[Pair]:
        """Carry out the plan, and return the files that were copied."""
        fs = self.fs
        if self.is_within_gcs:
            done = self.run("copying", plan.files, partial(self._on_server, copying.copy_file))
            copying.copy_folders(fs._for_change(), plan.folders)
            return done
        if isinstance(self.origin, Disk):
            return self.run(
                "copying",
                plan.files,
                partial(fs.put_file, mode="create" if self.no_clobber else "overwrite"),
            )
        for name, path in plan.folders:
            with self.reporting(name):
                os.makedirs(path, exist_ok=True)
        return self.run("copying", plan.files, self._download)

    def _download(self, source: str, destination: str, callback: Callback) -> None:
        if not (self.no_clobber or (self.replaces_links and os.path.islink(destination))):
            self.fs.get_file(source, destination, callback=callback)
            return
        os.makedirs(parent := os.path.dirname(destination), exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".gcsblockfs-", dir=parent) as folder:
            self.fs.get_file(source, staged := os.path.join(folder, "part"), callback=callback)
            # Unlike a rename, a hard link fails if the name has been taken meanwhile.
            (os.link if self.no_clobber else os.replace)(staged, destination)

    def move_within_gcs(self, plan: CopyPlan) -> set[Pair]:
        """Move the plan's files on the server, and return those that were moved."""
        return self.run("moving", plan.files, partial(self._on_server, copying.move_file))

    def _on_server(
        self, change: Callable[..., None], source: str, destination: str, callback: Callback
    ) -> None:
        fs = self.fs
        try:
            fs._change(change, fs._name(source), fs._live_path(destination), self.no_clobber)
        except StatusError as error:
            is_taken = error.code is Code.FAILED_PRECONDITION and self.no_clobber
            raise FileExistsError(str(error)) if is_taken else error from None
