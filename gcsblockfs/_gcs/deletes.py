"""Deleting objects, alone or in batches, so that a repeated request spares a rival's new object.

Each delete carries a token by which GCS knows a repeat, and a precondition where one is known.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import NamedTuple

from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._base.workers import run_all
from gcsblockfs._gcs.repeats import generation_from_before
from gcsblockfs._gcs.resources import object_route
from gcsblockfs._gcs.sdk import BatchCall, send_batch
from gcsblockfs._gcs.session import Session
from gcsblockfs._http.faults import Backoff, Fault, TokenExpired, TransientFault

DELETES_PER_BATCH = 100  # GCS's limit
_SINGLES_AT_ONCE = 32


class Target(NamedTuple):
    """An object to delete.

    `generation` picks a version. `if_generation_match` spares an object that was replaced.
    """

    path: str
    generation: str | None = None
    if_generation_match: str | None = None

    @property
    def is_pinned(self) -> bool:
        return bool(self.generation or self.if_generation_match)


class Deletes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._has_batches = True

    def one(self, target: Target) -> None:
        """Delete one object, or raise `Fault`."""
        url = self._session.url(object_route(target.path), **self._query(target))
        try:
            self._session.call("DELETE", url, {}, needs_token=not target.is_pinned)
        except TokenExpired as expired:
            self._finish_late(target.path, expired.began)
        except Fault as fault:
            if not (fault.follows_retry and _is_gone(target, fault)):
                raise

    def _finish_late(self, path: str, began: float) -> None:
        """Delete only what was there when the first attempt began."""
        if generation := generation_from_before(self._session, path, began):
            try:
                self.one(target := Target(path, None, generation))
            except Fault as fault:
                if not _is_gone(target, fault):
                    raise

    def many(self, targets: Sequence[Target]) -> dict[Target, StatusError]:
        """Delete up to `DELETES_PER_BATCH` objects, and return the failures."""
        faults: dict[Target, Fault] = {}
        waiting = {target: self.call(target) for target in targets}
        late: dict[Target, float] = {}
        if len(waiting) > 1 and self._has_batches:
            try:
                self._in_batches(waiting, faults, late)
            except Fault as fault:
                if fault.status in (400, 403, 404, 405) or fault.code is Code.UNIMPLEMENTED:
                    self._has_batches = False
                else:
                    faults.update(dict.fromkeys(waiting, fault))
                    waiting.clear()

        def alone(target: Target) -> None:
            try:
                if target in late:
                    self._finish_late(target.path, late[target])
                else:
                    self.one(target)
            except Fault as fault:
                faults[target] = fault

        run_all(alone, [*waiting, *late], _SINGLES_AT_ONCE)
        return {
            target: StatusError(fault.code, f"{target.path!r}: {fault}")
            for target, fault in faults.items()
        }

    def _in_batches(
        self,
        waiting: dict[Target, BatchCall],
        faults: dict[Target, Fault],
        late: dict[Target, float],
    ) -> None:
        """Take each target out of `waiting` once its outcome is known, or its token is too old."""
        backoff = Backoff(self._session.retry, f"deleting {next(iter(waiting)).path}")
        may_have_landed: set[Target] = set()
        while waiting:
            outcomes: Sequence[Fault | None]
            try:
                outcomes = send_batch(self._session, list(waiting.values()))
            except TransientFault as fault:
                outcomes = [fault] * len(waiting)
            transient = None
            for target, outcome in zip(list(waiting), outcomes, strict=True):
                if isinstance(outcome, TransientFault):
                    transient = outcome
                    if outcome.may_have_landed:
                        may_have_landed.add(target)
                    continue
                del waiting[target]
                if outcome and not (target in may_have_landed and _is_gone(target, outcome)):
                    faults[target] = outcome
            if transient:
                backoff.wait(transient)
                backoff.may_have_landed = bool(may_have_landed)
            for target in (
                may_have_landed.intersection(waiting) if backoff.has_outlived_token else ()
            ):
                if not target.is_pinned:
                    late[target] = backoff.began
                    del waiting[target]

    def _query(self, target: Target) -> dict[str, str]:
        query = {
            "generation": target.generation,
            "ifGenerationMatch": target.if_generation_match,
            "userProject": self._session.user_project,
        }
        return {name: value for name, value in query.items() if value}

    def call(self, target: Target) -> BatchCall:
        route = object_route(target.path).removeprefix("/storage/v1")
        headers = {"X-Goog-Gcs-Idempotency-Token": str(uuid.uuid4())}
        return BatchCall("DELETE", route, self._query(target), headers)


def _is_gone(target: Target, fault: Fault) -> bool:
    """Whether the reply is what a repeat meets after its own first attempt has worked."""
    return fault.status == 404 or (fault.status == 412 and bool(target.if_generation_match))
