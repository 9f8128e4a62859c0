"""Where each file of a copy, move, upload, download or sync lands, by fsspec's rules."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from glob import has_magic

from fsspec.utils import other_paths

from gcsblockfs._base.status import invalid
from gcsblockfs._namespace.local_tree import unfit_names
from gcsblockfs._sources.paths import folders_above

logger = logging.getLogger("gcsblockfs")

Pair = tuple[str, str]
# Names, each with "file" or "directory", or None if it was given rather than found.
Expansion = Mapping[str, str | None]
# What each of the caller's paths stands for: a file, a tree or the matches of a pattern.
Expansions = Mapping[str, Expansion]
Given = str | list[str]


@dataclass
class CopyPlan:
    """Pairs of a source and its destination."""

    files: list[Pair] = field(default_factory=list)
    folders: list[Pair] = field(default_factory=list)
    # One for each file that is left out of `files` because of its name.
    refusals: list[Exception] = field(default_factory=list)

    def whole(self) -> CopyPlan:
        """The plan itself, if every file can be copied. Otherwise it raises."""
        if self.refusals:
            raise self.refusals[0]
        return self


def merged(expansions: Expansions) -> Expansion:
    return {name: kind for found in expansions.values() for name, kind in found.items()}


def without_dots(destination: str) -> str:
    """An upload's destination without a final `.`. GCS would keep any other dots in the name."""
    path = re.sub(r"(/\.)+/?\Z", "/", destination)
    if not {".", ".."}.isdisjoint(path.split("/")):
        raise invalid(f"{destination!r}: '.' and '..' would become part of the objects' names")
    return path


def plan_copy(
    source: Given,
    target: Given,
    expand: Callable[[], Expansions],
    is_whole_tree: bool,
    is_directory: Callable[[str], bool],
) -> CopyPlan:
    """Two lists are paired as they are. Each path of one list goes into the directory `target`."""
    if isinstance(source, list) and isinstance(target, list):
        return CopyPlan(_distinct(_paired(source, target)))
    expansions, plan = expand(), CopyPlan()
    found = merged(expansions)
    if isinstance(source, list) and isinstance(target, str):
        target = f"{target.removesuffix('/')}/"
    trees = {
        f"{path.rstrip('/')}/"
        for path in expansions
        if is_whole_tree and found.get(path.rstrip("/")) == "directory"
    }
    for path, expansion in expansions.items():
        if trees.isdisjoint(folders_above(path.rstrip("/"))):  # or it goes with that tree
            for pair in _landings(path, target, expansion, is_whole_tree, is_directory):
                (plan.folders if found[pair[0]] == "directory" else plan.files).append(pair)
    plan.files = _distinct(plan.files)
    return plan


def with_trees(pairs: list[Pair], trees: Expansions) -> CopyPlan:
    """Pairs of which some sources are directories, whose contents go under their destinations."""
    plan = CopyPlan([pair for pair in pairs if pair[0] not in trees])
    placed = {source for source, _ in plan.files}
    for source, destination in sorted((pair for pair in pairs if pair[0] in trees), reverse=True):
        for name, kind in trees[source].items():
            if name not in placed:  # by a pair of its own, or of a deeper directory
                placed.add(name)
                landing = destination.rstrip("/") + name[len(source.rstrip("/")) :]
                (plan.folders if kind == "directory" else plan.files).append((name, landing))
    plan.files = _distinct(plan.files)
    return plan


def _landings(
    source: str,
    target: Given,
    found: Expansion,
    is_whole_tree: bool,
    is_directory: Callable[[str], bool],
) -> list[Pair]:
    names = sorted(found)
    if not is_whole_tree:
        names = [name for name in names if found[name] != "directory" and not name.endswith("/")]
    if not names:
        return []
    if isinstance(target, list):
        return _paired(names, target)
    own = source.rstrip("/")
    if has_magic(source) and not all(name == own or name.startswith(f"{own}/") for name in found):
        keeps_name = len(names) == 1
    else:
        keeps_name = source == own and (target.endswith("/") or is_directory(target))
    return _paired(names, other_paths(names, target, exists=keeps_name))


def _paired(sources: list[str], destinations: list[str]) -> list[Pair]:
    if len(sources) != len(destinations):
        raise invalid(f"{len(sources)} sources for {len(destinations)} destinations")
    return list(zip(sources, destinations, strict=True))


def _distinct(pairs: list[Pair]) -> list[Pair]:
    owners: dict[str, str] = {}
    for source, destination in pairs:
        if (other := owners.setdefault(destination, source)) != source:
            raise invalid(f"{other!r} and {source!r} would both be saved as {destination!r}")
    return [(source, destination) for destination, source in owners.items()]


def fit_to_disk(plan: CopyPlan, target: Given) -> CopyPlan:
    """The plan of a download, without the names that the disk has no place for."""
    markers = [pair for pair in plan.files if pair[0].endswith("/") and isinstance(target, str)]
    for name, _ in markers:
        logger.warning("%r is saved as a folder, without the marker's content", name)
    files = sorted(set(plan.files).difference(markers)) if markers else plan.files
    folders = plan.folders + markers
    causes = unfit_names(target if isinstance(target, str) else None, files, folders)
    return CopyPlan(
        [pair for pair in files if pair not in causes],
        [pair for pair in folders if pair not in causes],
        [invalid(f"{pair[0]!r} {causes[pair]}") for pair in files if pair in causes],
    )
