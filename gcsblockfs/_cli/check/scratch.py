"""The fresh prefix under which `check --write` works, and its removal."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gcsblockfs._cli.check.probe import Answer, Broken, Probe, Resource, Skipped
from gcsblockfs._http.faults import Fault
from gcsblockfs._sources.paths import folders_above


class Scratch:
    def __init__(self, probe: Probe, folder: str, is_hierarchical: bool) -> None:
        self.prefix = f"{folder}gcsblockfs-check-{secrets.token_hex(8)}/"
        self._probe = probe
        self._is_hierarchical = is_hierarchical
        self._names: set[str] = set()
        self._new_parents: list[str] = []
        # Requests that end the uploads that were begun; harmless once those are over.
        self.cancellations: list[Callable[[], Answer]] = []

    def claim(self) -> None:
        """Raise `Skipped` unless what is written here can be removed again."""
        probe = self._probe
        self._listed()
        probe.ask("DELETE", probe.object_route(f"{self.prefix}absent")).expect(404)
        if self._is_hierarchical:
            probe.ask("DELETE", probe.folder_route(self.prefix)).expect(404)
            self._new_parents = [
                folder
                for folder in folders_above(self.prefix)[:-1]
                if probe.ask("GET", probe.folder_route(folder)).status == 404
            ]

    def name(self, leaf: str) -> str:
        """A name to write to, noted so that it is removed even if no listing shows it."""
        self._names.add(self.prefix + leaf)
        return self.prefix + leaf

    def upload(
        self, leaf: str, data: bytes, headers: dict[str, str] | None = None, **query: Any
    ) -> Answer:
        route = f"/upload{self._probe.route}/o"
        sent = {"Content-Type": "application/octet-stream", **(headers or {})}
        name = self.name(leaf)
        return self._probe.ask("POST", route, sent, data, uploadType="media", name=name, **query)

    def remove(self) -> bool:
        """Remove all that was made, going on after failures. Returns whether all is gone."""
        self._probe.is_cleaning_up = True
        outcomes = [
            _succeeds(cancel, 200, 204, 400, 404, 405, 410, 412, 499)
            for cancel in self.cancellations
        ]
        versions: list[tuple[str, str | None]] = [(name, None) for name in self._names]
        try:
            listed = self._listed()
        except (Broken, Skipped, Fault, OSError):
            outcomes.append(False)  # old versions may be hiding
        else:
            versions = [(item["name"], item["generation"]) for item in listed] + [
                (name, None) for name in self._names - {item["name"] for item in listed}
            ]
        for name, generation in versions:
            outcomes.append(self._delete(self._probe.object_route(name), generation=generation))
        if self._is_hierarchical:
            folders = {
                f for name in self._names for f in folders_above(name) if f.startswith(self.prefix)
            }
            for folder in sorted(folders, reverse=True):
                outcomes.append(self._delete(self._probe.folder_route(folder)))
            for folder in self._new_parents:  # one that another has filled since stays
                self._delete(self._probe.folder_route(folder))
        return all(outcomes)

    def _delete(self, route: str, **query: Any) -> bool:
        return _succeeds(lambda: self._probe.ask("DELETE", route, **query), 200, 204, 404)

    def _listed(self) -> list[Resource]:
        found: list[Resource] = []
        versions = None if self._is_hierarchical else "true"
        tokens: list[str | None] = [None]
        while True:
            page = self._probe.list(
                self.prefix, versions=versions, maxResults=100, pageToken=tokens[-1]
            ).json()
            items = page.get("items", [])
            # These names are deleted, so the server's word is not enough.
            if not all(item["name"].startswith(self.prefix) for item in items):
                raise Broken("a listing ignores its prefix")
            found += items
            if (token := page.get("nextPageToken")) in tokens:
                return found
            tokens.append(token)


def _succeeds(request: Callable[[], Answer], *statuses: int) -> bool:
    with suppress(Fault, OSError):
        return request().status in statuses
    return False
