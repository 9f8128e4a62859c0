"""Appending: the new bytes become a temporary object, which is composed onto the live one."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable
from dataclasses import replace

from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._sources.fetcher import ObjectVersion
from gcsblockfs._sources.gcs.api import Api, Reference
from gcsblockfs._sources.gcs.faults import Fault, about
from gcsblockfs._sources.gcs.resources import DESCRIBING_FIELDS, Resource
from gcsblockfs._sources.gcs.session import Session
from gcsblockfs._sources.gcs.upload import Destination, Payload, Upload, extend_crc32c

logger = logging.getLogger("gcsblockfs")

_RACES_RETRIED = 5


class Append(Upload):
    def __init__(self, session: Session, api: Api, destination: Destination) -> None:
        self._api = api
        self._target = destination
        base = self._live_version()
        # Beside the target, so that rights granted on its prefix apply.
        folder = destination.path.rpartition("/")[0]
        self._part = f"{folder}/.gcsblockfs-append-{uuid.uuid4().hex}"
        # The parts of a composite share one storage class.
        storage = {k: v for k, v in _description(base).items() if k == "storageClass"}
        part = replace(destination, path=self._part, resource=storage, if_generation_match=None)
        super().__init__(session, part)
        self.base_size = base.size if base else 0

    def _live_version(self) -> ObjectVersion | None:
        path = self._target.path
        try:
            version = self._api.stat(path)
        except FileNotFoundError:
            return None
        if version.content_encoding == "gzip":
            raise StatusError(
                Code.FAILED_PRECONDITION, f"{path}: cannot append to a gzip-encoded object"
            )
        return version

    def finish(self, payload: Payload, on_progress: Callable[[int], None] | None = None) -> None:
        if self.base_size and not self.size + payload.size:
            return
        try:
            super().finish(payload, on_progress)
            with about(self._target.path):
                if not any(self._try_compose() for _ in range(_RACES_RETRIED)):
                    raise Fault(Code.ABORTED, "others keep changing it; nothing was appended")
        finally:
            try:
                # By generation, or a versioned bucket would keep it.
                self._api.delete((self._part, self.generation))
            except FileNotFoundError:
                pass
            except StatusError as error:
                logger.warning("could not remove a temporary object: %s", error)

    def _try_compose(self) -> bool:
        """False if another writer came first, so that trying again is safe."""
        target, base = self._target, self._live_version()
        generation = int(base.generation) if base else 0
        if target.if_generation_match not in (None, generation):
            raise Fault(Code.FAILED_PRECONDITION, "if_generation_match is not the live generation")
        parts: list[Reference] = [(target.path, base.generation)] if base else []
        try:
            self._api.compose(
                target.path,
                [*parts, (self._part, None)],
                {**_description(base), **target.resource},
                ifGenerationMatch=generation,
                destinationPredefinedAcl=target.acl,
                kmsKeyName=target.kms_key_name,
            )
        except Fault as fault:
            if fault.code not in (Code.FAILED_PRECONDITION, Code.NOT_FOUND):
                raise
            if not fault.follows_retry:
                return False
            if not self._has_landed_on(base):
                raise Fault(
                    Code.ABORTED, "a reply was lost during a race; the append may have landed"
                ) from None
        return True

    def _has_landed_on(self, base: ObjectVersion | None) -> bool:
        live = self._live_version()
        base_size, base_crc32c = (base.size, base.crc32c or 0) if base else (0, 0)
        if live is None or live.size != base_size + self.size:
            return False
        # CRCs are linear, so the whole's follows from the parts' without reading either.
        zeros = Payload(self.size, lambda start, end: bytes(end - start))
        shifted = extend_crc32c(base_crc32c, zeros) ^ extend_crc32c(0, zeros)
        return live.crc32c == shifted ^ self.crc32c


def _description(version: ObjectVersion | None) -> Resource:
    details = (version.details if version else None) or {}
    return {key: details[key] for key in DESCRIBING_FIELDS if key in details}
