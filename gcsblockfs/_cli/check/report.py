"""The findings of `check`, as a table for the user and as JSON for a bug report."""

from __future__ import annotations

import platform
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Literal

from gcsblockfs import __version__
from gcsblockfs._base.settings import MiB
from gcsblockfs._cli.check.site import MeasuredLink


@dataclass(frozen=True)
class Verdict:
    name: str
    claim: str
    confirmed: bool
    outcome: Literal["ok", "failed", "skipped"]
    detail: str | None


@dataclass(frozen=True)
class Report:
    is_google: bool
    caller: str
    account: str | None
    permissions: dict[str, bool] | None
    bucket: dict[str, Any] | None
    link: MeasuredLink
    verdicts: list[Verdict]
    requests: int
    bytes_moved: int

    def as_json(self) -> dict[str, Any]:
        """Names no account, project, host, bucket or object."""
        return {
            "gcsblockfs": __version__,
            "python": platform.python_version(),
            "system": platform.system(),
            "endpoint": "google" if self.is_google else "custom",
            "caller": self.caller,
            "permissions": self.permissions,
            "bucket": self.bucket,
            "link": asdict(self.link),
            "assumptions": [asdict(verdict) for verdict in self.verdicts],
            "requests": self.requests,
            "bytes_moved": self.bytes_moved,
        }

    def lines(self) -> Iterator[str]:
        for label, text in self._facts():
            yield f"{label:<10} {text}"
        width = max(len(verdict.claim) for verdict in self.verdicts)
        for confirmed, heading in (
            (False, "Not confirmed by Google's documents"),
            (True, "Documented"),
        ):
            yield from ("", heading)
            for verdict in self.verdicts:
                if verdict.confirmed == confirmed:
                    outcome = "FAILED" if verdict.outcome == "failed" else verdict.outcome
                    row = f"  {outcome:<8} {verdict.claim:<{width}}  {verdict.detail or ''}"
                    yield row.rstrip()
        counts = Counter(verdict.outcome for verdict in self.verdicts)
        yield ""
        yield (
            f"{counts['ok']} ok, {counts['failed']} failed, {counts['skipped']} skipped, "
            f"in {self.requests} requests and {self.bytes_moved / MiB:.1f} MiB"
        )

    def _facts(self) -> Iterator[tuple[str, str]]:
        yield "you", f"{self.caller} {self.account or ''}".rstrip()
        if self.permissions is None:
            yield "may", "unknown: the endpoint does not tell"
        else:
            for label, wanted in (("may", True), ("may not", False)):
                if names := [name for name, held in self.permissions.items() if held == wanted]:
                    yield label, f"{', '.join(names)} (on the whole bucket)"
        traits = [
            name.replace("_", " ") if value is True else str(value)
            for name, value in (self.bucket or {}).items()
            if value
        ]
        yield "bucket", ", ".join(traits) or "unknown: you may not ask"
        yield "latency", f"{self.link.latency_ms} ms"
        for label, rate, lack in (
            ("download", self.link.download_mb_per_s, "found no object of 1 MiB or more to read"),
            ("upload", self.link.upload_mb_per_s, "not measured without writing"),
        ):
            yield label, lack if rate is None else f"{rate} MB/s on one stream"
