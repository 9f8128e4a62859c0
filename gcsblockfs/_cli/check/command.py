"""`gcsblockfs check`: tries what gcsblockfs assumes of the service on the user's own bucket."""

from __future__ import annotations

import json
import signal
import threading
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

from gcsblockfs._base.settings import MiB
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._cli.check import reads, writes
from gcsblockfs._cli.check.probe import Broken, Probe, Skipped
from gcsblockfs._cli.check.report import Report, Verdict
from gcsblockfs._cli.check.scratch import Scratch
from gcsblockfs._cli.check.site import Assumption, Site
from gcsblockfs._cli.objects import filesystem
from gcsblockfs._cli.output import show, warn
from gcsblockfs._gcs.resources import split_path
from gcsblockfs._http.faults import Fault, about

ASSUMPTIONS = sorted(reads.ASSUMPTIONS + writes.ASSUMPTIONS, key=lambda each: each.is_confirmed)
_READING_BUDGET = 12 * MiB
_WRITING_BUDGET = 32 * MiB


def check(arguments: Namespace) -> None:
    fs = filesystem(arguments)
    bucket, name = split_path(fs._strip_protocol(arguments.url))
    if name and arguments.url.endswith("/"):
        name = name.removesuffix("/") + "/"
    probe = Probe(fs._session, bucket, _WRITING_BUDGET if arguments.write else _READING_BUDGET)
    site = Site(probe, name)
    doing = "reading and writing" if arguments.write else "only reading"
    warn(f"{doing}, at most {probe.budget // MiB} MiB")
    with about(repr(arguments.url)), ExitStack() as stack:
        try:
            site.explore()
            if arguments.write:
                _prepare_writing(site, stack)
            report = _examine(site)
        except (Broken, Skipped) as trouble:
            raise Fault(Code.UNKNOWN, f"{trouble}; is the endpoint right?") from None
        for line in (
            json.dumps(report.as_json(), indent=2).splitlines()
            if arguments.json
            else report.lines()
        ):
            show(line)
    if failed := [verdict.name for verdict in report.verdicts if verdict.outcome == "failed"]:
        raise StatusError(Code.FAILED_PRECONDITION, f"failed: {', '.join(failed)}")


def _prepare_writing(site: Site, stack: ExitStack) -> None:
    site.claim_scratch()
    if site.scratch is None:
        warn(f"writing nothing: {site.why_read_only}")
        return
    stack.enter_context(_signals_deferred(site.probe))
    stack.enter_context(_removed_afterwards(site.probe, site.scratch))
    try:
        site.write_samples()
    except Skipped as reason:
        site.scratch, site.why_read_only = None, f"uploads are {reason}"
        warn(site.why_read_only)
    except Broken as reason:
        raise Fault(Code.UNKNOWN, f"a plain upload failed: {reason}") from None


def _examine(site: Site) -> Report:
    permissions, link = site.permissions(), site.measure_link()
    verdicts = [_try(assumption, site) for assumption in ASSUMPTIONS]
    probe = site.probe
    is_google = (urlsplit(probe.session.endpoint).hostname or "").endswith(".googleapis.com")
    caller, account = site.caller()
    return Report(
        is_google,
        caller,
        account,
        permissions,
        site.bucket_kind(),
        link,
        verdicts,
        probe.request_count,
        probe.bytes_moved,
    )


def _try(assumption: Assumption, site: Site) -> Verdict:
    about_it = assumption.name, assumption.claim, assumption.is_confirmed
    site.used.clear()
    try:
        return Verdict(*about_it, "ok", assumption.trial(site))
    except Skipped as reason:
        return Verdict(*about_it, "skipped", str(reason))
    except Broken as reason:
        if any(site.has_changed(item) for item in site.used):
            return Verdict(*about_it, "skipped", "the object changed meanwhile")
        return Verdict(*about_it, "failed", str(reason))
    except (Fault, StatusError) as error:
        return Verdict(*about_it, "failed", f"a request failed: {error.code.name}")
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        return Verdict(*about_it, "failed", f"a reply is malformed: {type(error).__name__}")


@contextmanager
def _removed_afterwards(probe: Probe, scratch: Scratch) -> Iterator[None]:
    where = f"gs://{probe.bucket}/{scratch.prefix}"
    warn(f"writing under {where}, which is removed afterwards")
    try:
        yield
    finally:
        is_gone = False
        try:
            is_gone = scratch.remove()
        finally:
            warn(
                f"removed {where}"
                if is_gone
                else f"some of {where} may be left; remove it yourself"
            )
    if not is_gone:
        raise StatusError(Code.UNKNOWN, f"{where}: could not be removed")


@contextmanager
def _signals_deferred(probe: Probe) -> Iterator[None]:
    """The first Ctrl-C or SIGTERM lets the current request end. Another acts at once."""

    def stop(*_: object) -> None:
        if probe.is_stopping:
            raise KeyboardInterrupt
        probe.is_stopping = True

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                stack.callback(signal.signal, number, signal.signal(number, stop))
        yield
    if probe.is_stopping:
        raise KeyboardInterrupt
