"""Appending. A short object is stored anew with the new bytes at its end. For a long one they
become a temporary object, which is composed onto it.

Either change names the generation that it extends, so a rival's bytes are never lost. It also
adds a random id to the object's metadata, by which it knows its own work after a lost reply.
"""

from __future__ import annotations

import contextlib
import itertools
import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gcsblockfs._base.forking import call_after_fork
from gcsblockfs._base.owners import NOBODY, cancelled, owned_by
from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._gcs.api import Api
from gcsblockfs._gcs.edits import compose
from gcsblockfs._gcs.resources import (
    APPEND_IDS,
    APPEND_PART,
    DESCRIBING_FIELDS,
    Resource,
    kms_key_of,
    object_route,
    version_of,
)
from gcsblockfs._gcs.session import Session
from gcsblockfs._gcs.upload.payload import Payload
from gcsblockfs._gcs.upload.resumable import Destination, Progress, Upload
from gcsblockfs._http.faults import Backoff, Fault, TransientFault
from gcsblockfs._sources.fetcher import ObjectVersion

logger = logging.getLogger("gcsblockfs")

# Sending this much again takes less than a round trip, even on a slow link.
_SHORT_BYTES = 256 * KiB
_LOGS_REMEMBERED = 64
# Storing anew needs a read between the stat and the change, which gives rivals twice the time.
_RACES_BEFORE_COMPOSING = 2
_MOST_REFUSALS = 8
_LONGEST_WAIT_FOR_TURN = 30.0
# How much of an object's end is read to learn whether an append has landed.
_MOST_BYTES_EXAMINED = 16 * MiB
_IDS_KEPT = 16
_CLOCK_SKEW = 1.0  # in seconds, between the machines that date objects
_LOST_RACE = (Code.FAILED_PRECONDITION, Code.NOT_FOUND)


class _Result(NamedTuple):
    version: ObjectVersion
    content: bytes | None  # of a short object


@dataclass
class _Log:
    """An object that this process appends to."""

    latest: _Result | None = None
    turn: threading.RLock = field(default_factory=threading.RLock)


# By endpoint and path, oldest first. Only atomic operations touch it.
_logs: dict[tuple[str, str], _Log] = {}
call_after_fork(_logs.clear)


def _log_of(endpoint: str, path: str) -> _Log:
    log = _logs.setdefault((endpoint, path), _Log())
    for oldest in list(_logs)[:-_LOGS_REMEMBERED]:
        _logs.pop(oldest, None)
    return log


def forget_appends(session: Session, path: str) -> None:
    """Spares the next append to `path` an attempt on a version that is known to be gone."""
    if log := _logs.get((session.endpoint, path)):
        log.latest = None


class Append(Upload):
    """Leading bytes go to the temporary object, and `finish` chooses the way."""

    def __init__(self, session: Session, api: Api, destination: Destination) -> None:
        super().__init__(session, destination)
        self._api = api
        self._log = _log_of(session.endpoint, destination.path)
        self._id = uuid.uuid4().hex[:12]
        self._part: Upload | None = None
        self._latest_at_open = latest = self._log.latest
        # The version to extend. It may be taken on trust: if it is wrong, the change is refused.
        self._base = latest.version if latest else None
        self._is_base_confirmed = False

    def look_at_object(self) -> None:
        """Ask what is there, unless it is a long object that this process has appended to."""
        if self._base is None or self._base.size < _SHORT_BYTES:
            self._ask_for_base()

    def base_size(self) -> int:
        base = self._confirmed_base()
        return base.size if base else 0

    def inherited(self) -> Resource:
        return description_of(self._confirmed_base())

    def begin(self) -> None:
        self._streamed_part().begin()

    def prepare(self, payload: Payload) -> Callable[[], object]:
        return self._streamed_part().prepare(payload)

    def send_most(self, payload: Payload) -> int:
        return self._streamed_part().send_most(payload) if payload.size > _SHORT_BYTES else 0

    def cancel(self) -> None:
        super().cancel()
        if self._part is not None:
            self._part.cancel()

    def finish(self, payload: Payload, on_progress: Progress = None) -> None:
        if self._base is None:
            self._confirmed_base()
        if self._part is None and not payload.size:
            base = self._confirmed_base()
            if base is not None and self._fields() == description_of(base):
                with self._explained():
                    self._check_precondition()
                self.stored = {"generation": base.generation}
                return
        try:
            if not self._is_short(payload):
                self._store_part(payload)  # before the turn, since it may take long
            with self._explained(), self._turn():
                self._extend(payload)
            self._is_base_confirmed = True
        finally:
            self._remove_part()

    def _explain(self, fault: Fault) -> Fault:
        if fault.status == 412:  # a lost race never comes this far
            return fault
        return super()._explain(fault)

    def _ask_for_base(self) -> None:
        path = self.destination.path
        try:
            self._base = self._api.stat(path)
        except FileNotFoundError:
            self._base = None
        self._is_base_confirmed = True
        if self._base is not None and self._base.content_encoding == "gzip":
            raise StatusError(
                Code.FAILED_PRECONDITION, f"{path!r}: cannot append to a gzip-encoded object"
            )

    def _confirmed_base(self) -> ObjectVersion | None:
        if not self._is_base_confirmed:
            self._ask_for_base()
        return self._base

    def _fields(self) -> Resource:
        return {**description_of(self._base), **self.destination.resource}

    def _fields_with_id(self) -> Resource:
        fields, ids = self._fields(), " ".join([*_ids(self._base), self._id][-_IDS_KEPT:])
        return {**fields, "metadata": {**fields.get("metadata", {}), APPEND_IDS: ids}}

    def _key_name(self) -> str | None:
        return self.destination.kms_key_name or kms_key_of(_details(self._base))

    def _is_short(self, payload: Payload) -> bool:
        size = payload.size + (self._base.size if self._base else 0)
        return self._part is None and size <= _SHORT_BYTES

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Keeps this process's threads from racing. Only speed depends on it."""
        has_turn = self._log.turn.acquire(timeout=_LONGEST_WAIT_FOR_TURN)
        try:
            if (latest := self._log.latest) and latest is not self._latest_at_open:
                self._base, self._is_base_confirmed = latest.version, False
            yield
        finally:
            if has_turn:
                self._log.turn.release()

    def _check_precondition(self) -> None:
        required = self.destination.if_generation_match
        if required not in (None, self._base_generation()):
            self._confirmed_base()
            if required != self._base_generation():
                cause = "if_generation_match is not the live generation"
                raise Fault(Code.FAILED_PRECONDITION, cause)

    def _base_generation(self) -> int:
        return int(self._base.generation or 0) if self._base else 0

    def _extend(self, payload: Payload) -> None:
        backoff = Backoff(self._session.retry, self.destination.path)
        refusals = 0
        for races in itertools.count():
            self._check_precondition()
            base, was_confirmed = self._base, self._is_base_confirmed
            try:
                content = None
                if races < _RACES_BEFORE_COMPOSING and self._is_short(payload):
                    content = self._store_anew(payload)
                if content is None:
                    self._compose(payload)
            except Fault as fault:
                self._log.latest = None
                if fault.code not in _LOST_RACE:
                    raise
                self._ask_for_base()
                # If nobody came first, the server has another reason.
                refusals += (is_unchanged := _identity(self._base) == _identity(base))
                if is_unchanged and (fault.status != 412 or refusals >= _MOST_REFUSALS):
                    raise
                cause = f"others keep changing it; nothing was appended ({fault})"
                # A base taken on trust may have been replaced long before the attempt.
                is_in_doubt = fault.follows_retry and (was_confirmed or not self._predates_part())
                if is_in_doubt and self._has_landed_on(base):
                    return
            else:
                bucket = self.destination.path.partition("/")[0]
                self._log.latest = _Result(version_of(bucket, dict(self.stored)), content)
                return
            if races >= _RACES_BEFORE_COMPOSING:
                backoff.wait(TransientFault(cause, Code.ABORTED))
                self._ask_for_base()

    def _store_anew(self, payload: Payload) -> bytes | None:
        """Upload the old content with `payload` after it, and return that.

        None if it is not at hand.
        """
        if (content := self._base_content()) is None:
            return None
        content += payload.read(0, payload.size)
        self.size, self.crc32c = payload.size, payload.crc32c()
        destination = replace(
            self.destination,
            resource=self._fields_with_id(),
            if_generation_match=self._base_generation(),
            kms_key_name=self._key_name(),
            if_metageneration_match=_details(self._base).get("metageneration"),
        )
        upload = Upload(self._session, destination)
        upload.store_at_once(Payload.of(content))
        self.stored = upload.stored
        return content

    def _base_content(self) -> bytes | None:
        base, latest = self._base, self._log.latest
        if base is None or not base.size:
            return b""
        is_held = latest is not None and latest.version.generation == base.generation
        content = latest.content if latest and is_held else None
        if content is None:
            content = self._read(base, 0)
        # Damage would be stored for good.
        return content if Payload.of(content).crc32c() == base.crc32c else None

    def _read(self, version: ObjectVersion, start: int) -> bytes:
        route = f"/download{object_route(self.destination.path)}"
        url = self._session.url(route, alt="media", generation=version.generation)
        try:
            return self._session.call(
                "GET", url, {"Range": f"bytes={start}-"} if start else {}
            ).data
        except Fault as fault:
            fault.follows_retry = False  # a read changes nothing
            raise

    def _new_part(self) -> Upload:
        # Beside the target, so that permissions granted on its prefix apply.
        folder = self.destination.path.rpartition("/")[0]
        path = f"{folder}{APPEND_PART}{uuid.uuid4().hex}"
        # The parts of a composite share one storage class.
        storage = {k: v for k, v in description_of(self._base).items() if k == "storageClass"}
        self._part = Upload(
            self._session, Destination(path, storage, kms_key_name=self._key_name())
        )
        self._part.subject = f"{self.subject} (through a temporary object beside it)"
        if self.is_cancelled:
            raise cancelled()
        return self._part

    def _streamed_part(self) -> Upload:
        if self._part is None:
            self._confirmed_base()  # these bytes cannot be sent again in another storage class
        return self._part or self._new_part()

    def _store_part(self, payload: Payload) -> Upload:
        part = self._part or self._new_part()
        if not part.stored:
            part.finish(payload)
            self.size, self.crc32c = part.size, part.crc32c
        return part

    def _compose(self, payload: Payload) -> None:
        part, base, path = self._store_part(payload), self._base, self.destination.path
        if base is not None and not _is_same_class(base, part) and part.size == payload.size:
            self._remove_part()
            part = self._store_part(payload)
        sources: list[tuple[str, str | None]] = [(path, base.generation)] if base else []
        try:
            self.stored = compose(
                self._session,
                path,
                [*sources, (part.destination.path, None)],
                self._fields_with_id(),
                ifGenerationMatch=self._base_generation(),
                ifMetagenerationMatch=_details(base).get("metageneration"),
                destinationPredefinedAcl=self.destination.acl,
                kmsKeyName=self._key_name(),
            )
        except Fault as fault:
            # A lifecycle rule changes an object's storage class and keeps its generation.
            if fault.status != 400 or self._is_base_confirmed:
                raise
            self._ask_for_base()
            self._compose(payload)

    def _remove_part(self) -> None:
        part, self._part = self._part, None
        if part is None:
            return
        part.cancel()
        try:
            # By generation, or a versioned bucket would keep it.
            with owned_by(NOBODY):
                self._api.delete((part.destination.path, part.stored.get("generation")))
        except FileNotFoundError:
            pass
        except StatusError as error:
            logger.warning("could not remove a temporary object: %s", error)

    def _predates_part(self) -> bool:
        """Whether the live version is older than the temporary object, and so not made of it."""
        part = version_of("", dict(self._part.stored)) if self._part and self._part.stored else None
        live_at, part_at = (each.written_at if each else None for each in (self._base, part))
        return live_at is not None and part_at is not None and live_at + _CLOCK_SKEW < part_at

    def _has_landed_on(self, old: ObjectVersion | None) -> bool:
        """Whether an attempt whose reply was lost took effect. Raises if there is no telling."""
        live = self._base
        if live is not None and self._id in _ids(live):
            self.stored = {"generation": live.generation}
            return True
        if _identity(live)[0] == _identity(old)[0]:
            return False
        # Many more appends, or another program's change, may have dropped the id.
        before, ids = _ids(old), _ids(live)
        if before[-1] in ids if before else 0 < len(ids) < _IDS_KEPT:
            return False
        size, crc32c = (old.size, old.crc32c or 0) if old else (0, 0)
        if live is not None and 0 < live.size - size <= _MOST_BYTES_EXAMINED:
            with contextlib.suppress(Fault):
                added = Payload.of(self._read(live, size))
                # If nothing follows the equal bytes, no later append has dropped their id.
                may_be_ours = (
                    added.size > self.size and added.part(0, self.size).crc32c() == self.crc32c
                )
                if added.crc32c(crc32c) == live.crc32c and not may_be_ours:
                    return False
        raise Fault(Code.ABORTED, "a reply was lost during a race; the append may have landed")


def _ids(version: ObjectVersion | None) -> list[str]:
    return str(_details(version).get("appendIds", "")).split()


def _details(version: ObjectVersion | None) -> Resource:
    return dict((version.details if version else None) or {})


def description_of(version: ObjectVersion | None) -> Resource:
    details = _details(version)
    return {key: details[key] for key in DESCRIBING_FIELDS if key in details}


def _identity(version: ObjectVersion | None) -> tuple[object, object]:
    return version and version.generation, _details(version).get("metageneration")


def _is_same_class(version: ObjectVersion, part: Upload) -> bool:
    return part.stored.get("storageClass", version.storage_class) == version.storage_class
