"""What `check` finds at a URL: the caller, the bucket, the link, and objects to try reads on."""

from __future__ import annotations

import gzip
import random
import secrets
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from gcsblockfs._base.settings import KiB, MiB
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._cli.check.probe import (
    DENIED,
    SMALL_BYTES,
    Answer,
    Broken,
    Probe,
    Resource,
    Skipped,
)
from gcsblockfs._cli.check.scratch import Scratch
from gcsblockfs._gcs.session import HOW_TO_LOG_IN

STREAM_BYTES = 8 * MiB
_LEAST_STREAM_BYTES = MiB
_LATENCY_SAMPLES = 5
_ITEM_FIELDS = (
    "name,size,generation,timeCreated,storageClass,contentEncoding,kmsKeyName,customerEncryption"
)
_COLD_CLASSES = ("NEARLINE", "COLDLINE", "ARCHIVE")
_PERMISSIONS = (
    *(f"objects.{verb}" for verb in ("get", "list", "create", "delete", "update")),
    "buckets.get",
    "multipartUploads.create",
    "folders.delete",
)


def _is_plain(item: Resource) -> bool:
    return not item.get("contentEncoding") and item.get("storageClass") != "RAPID"


_KINDS: dict[str, Callable[[Resource], Any]] = {
    "plain": lambda item: _is_plain(item) and int(item["size"]) >= 4,
    "small": lambda item: _is_plain(item) and 4 <= int(item["size"]) <= SMALL_BYTES,
    "empty": lambda item: _is_plain(item) and int(item["size"]) == 0,
    "gzip-encoded": lambda item: item.get("contentEncoding") == "gzip" and int(item["size"]) >= 4,
    "KMS-encrypted": lambda item: item.get("kmsKeyName"),
    "zonal": lambda item: item.get("storageClass") == "RAPID",
}


class Site:
    def __init__(self, probe: Probe, name: str) -> None:
        self.probe = probe
        self.folder = name.removesuffix("/") + "/" if name else ""
        self.may_list = False
        self.bucket: Resource = {}
        self.used: list[Resource] = []  # the samples of the assumption being tried
        self.scratch: Scratch | None = None
        self.why_read_only = "needs --write"
        self._name = name
        self._samples: list[Resource] = []
        self._upload_seconds: float | None = None

    def explore(self) -> None:
        """Find samples and the bucket's kind. Raises if nothing at all can be done here."""
        probe, name = self.probe, self._name
        named = probe.stat(name) if name and not name.endswith("/") else None
        if named and named.status == 200:
            self._samples.append(named.json())
            self.folder = name[: name.rfind("/") + 1]
        listing = probe.list(
            self.folder, maxResults=1000, fields=f"items({_ITEM_FIELDS})", limit=2 * MiB
        )
        self.may_list = listing.status == 200
        if self.may_list and not self._samples:
            # Reading a cold object is billed, and can change its class.
            items = listing.json().get("items", [])
            self._samples = [
                item for item in items if item.get("storageClass") not in _COLD_CLASSES
            ]
        if not (self.may_list or self._samples):
            raise self._unusable(listing)
        for answer in (
            probe.ask("GET", f"{probe.route}/storageLayout", prefix=self.folder or None),
            probe.ask("GET", probe.route),
        ):
            if answer.status == 200:
                self.bucket |= answer.json()

    def _unusable(self, listing: Answer) -> StatusError:
        where, status = repr(f"{self.probe.bucket}/{self._name}"), f"HTTP {listing.status}"
        if listing.status == 404:
            return StatusError(Code.NOT_FOUND, f"{where}: there is no such bucket ({status})")
        if listing.status in DENIED:
            is_anonymous = self.probe.session.credential.resolve() is None
            advice = HOW_TO_LOG_IN if is_anonymous else "name an object that you may read"
            return StatusError(
                Code.PERMISSION_DENIED, f"{where}: cannot be read or listed ({status}); {advice}"
            )
        hint = (
            "; give -o requester_pays=PROJECT" if b"requester pays" in listing.data.lower() else ""
        )
        return StatusError(Code.UNKNOWN, f"{where}: cannot be listed ({status}){hint}")

    @property
    def is_hierarchical(self) -> bool:
        return bool(self.bucket.get("hierarchicalNamespace", {}).get("enabled"))

    def claim_scratch(self) -> None:
        """Set `scratch`, or else say in `why_read_only` why nothing will be written."""
        if self.bucket.get("locationType") == "zone":
            self.why_read_only = "a zonal bucket cannot be written through the JSON API"
        elif self.bucket.get("retentionPolicy") or self.bucket.get("defaultEventBasedHold"):
            self.why_read_only = "the bucket would retain what is written"
        else:
            scratch = Scratch(self.probe, self.folder, self.is_hierarchical)
            try:
                scratch.claim()
                self.scratch = scratch
            except (Skipped, Broken) as reason:
                self.why_read_only = f"could not clean up afterwards: {reason}"

    def writable(self) -> Scratch:
        if self.scratch is None:
            raise Skipped(self.why_read_only)
        return self.scratch

    def write_samples(self) -> None:
        scratch, data = self.writable(), random.Random(0).randbytes(STREAM_BYTES)
        self._samples[:0] = [
            scratch.upload("small", data[: 4 * KiB]).json(),
            scratch.upload("empty", b"").json(),
            scratch.upload("packed", gzip.compress(b"text " * KiB), contentEncoding="gzip").json(),
        ]
        large = scratch.upload("large", data)
        self._samples.append(large.json())
        self._upload_seconds = large.seconds

    def sample(self, kind: str) -> Resource:
        for item in self._readable(kind):
            self.used.append(item)
            return item
        raise Skipped(f"found no {kind} object")

    def _readable(self, kind: str) -> list[Resource]:
        return [
            item
            for item in self._samples
            if "customerEncryption" not in item and _KINDS[kind](item)
        ]

    def has_changed(self, item: Resource) -> bool:
        """Whether another writer replaced or deleted a sample, which explains any odd reply."""
        now = self.probe.stat(item["name"])
        return now.status == 404 or (
            now.status == 200 and now.json()["timeCreated"] != item["timeCreated"]
        )

    def absent_name(self) -> str:
        return f"{self.folder}gcsblockfs-absent-{secrets.token_hex(8)}"

    def caller(self) -> tuple[str, str | None]:
        """The kind of credentials, and their account if they tell it."""
        found = self.probe.session.credential.resolve()
        if found is None:
            return "anonymous", None
        if account := getattr(found, "service_account_email", None):
            return "service account", str(account)
        if getattr(found, "refresh_token", None):
            return "user login", getattr(found, "account", None) or None
        return "access token", None

    def permissions(self) -> dict[str, bool] | None:
        """Which permissions hold on the whole bucket, if the endpoint tells."""
        asked = urlencode([("permissions", f"storage.{name}") for name in _PERMISSIONS])
        url = self.probe.session.url(f"{self.probe.route}/iam/testPermissions")
        answer = self.probe.ask("GET", url + ("" if url.endswith("?") else "&") + asked)
        if answer.status != 200:
            return None
        held = answer.json().get("permissions", [])
        return {name: f"storage.{name}" in held for name in _PERMISSIONS}

    def bucket_kind(self) -> dict[str, Any] | None:
        bucket = self.bucket
        if not bucket:
            return None
        is_known = "storageClass" in bucket  # the layout alone tells of no settings
        return {
            "namespace": "hierarchical" if self.is_hierarchical else "flat",
            "location": bucket.get("location"),
            "location_type": bucket.get("locationType"),
            "storage_class": bucket.get("storageClass"),
            "versioning": bool(bucket.get("versioning", {}).get("enabled")) if is_known else None,
            "requester_pays": bool(bucket.get("billing", {}).get("requesterPays"))
            if is_known
            else None,
        }

    def measure_link(self) -> MeasuredLink:
        probe = self.probe
        name = self._samples[0]["name"] if self._samples else self.absent_name()
        latency = statistics.median(probe.stat(name).seconds for _ in range(_LATENCY_SAMPLES))
        download = None
        largest = max(self._readable("plain"), key=lambda item: int(item["size"]), default=None)
        if largest and int(largest["size"]) >= _LEAST_STREAM_BYTES:
            answer = probe.read(largest["name"], f"0-{STREAM_BYTES - 1}", limit=STREAM_BYTES)
            if answer.status in (200, 206):
                download = _rate(len(answer.data), answer.seconds, latency)
        upload = self._upload_seconds and _rate(STREAM_BYTES, self._upload_seconds, latency)
        return MeasuredLink(round(latency * 1000, 1), download, upload)


@dataclass(frozen=True)
class MeasuredLink:
    latency_ms: float
    download_mb_per_s: float | None
    upload_mb_per_s: float | None


def _rate(byte_count: int, seconds: float, latency: float) -> float:
    # The latency was measured apart, so noise could otherwise cancel all of a fast transfer.
    return round(byte_count / max(seconds - latency, seconds / 4) / 1e6, 1)


# Raises `Broken` or `Skipped`, or returns what it saw, if that is worth telling.
Trial = Callable[[Site], str | None]


@dataclass(frozen=True)
class Assumption:
    name: str
    claim: str
    is_confirmed: bool  # by Google's documents or by recorded replies
    trial: Trial


class Assumptions(list[Assumption]):
    def add(self, claim: str, *, is_confirmed: bool = True) -> Callable[[Trial], Trial]:
        def register(trial: Trial) -> Trial:
            self.append(Assumption(trial.__name__, claim, is_confirmed, trial))
            return trial

        return register
