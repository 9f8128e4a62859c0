"""How requests fail, and the package's one retry policy.

A `Fault` never leaves this layer: `about` turns it into a status that names the object.
"""

from __future__ import annotations

import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from gcsblockfs._base.counters import Counters
from gcsblockfs._base.owners import cancelled, current_owner
from gcsblockfs._base.status import Code, StatusError

T = TypeVar("T")

logger = logging.getLogger("gcsblockfs")

_FIRST_WAIT_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 10.0
# GCS promises to know a token for about a minute, and a request takes time to arrive.
_TOKEN_SECONDS = 45.0

_CODE_BY_HTTP_STATUS = {
    400: Code.INVALID_ARGUMENT,
    401: Code.UNAUTHENTICATED,
    403: Code.PERMISSION_DENIED,
    404: Code.NOT_FOUND,
    405: Code.UNIMPLEMENTED,
    409: Code.ABORTED,
    410: Code.ABORTED,
    412: Code.FAILED_PRECONDITION,
    413: Code.RESOURCE_EXHAUSTED,
    416: Code.OUT_OF_RANGE,
    501: Code.UNIMPLEMENTED,
}


class Fault(Exception):
    """A request failed for good."""

    def __init__(self, code: Code, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.code = code
        self.status = status  # of the HTTP reply, if there was one
        # Whether an earlier attempt may have taken effect, its reply being lost.
        self.follows_retry = False
        # Whether the XML API itself answered, and not something in front of it.
        self.is_xml = False


class TransientFault(Fault):
    """A request failed, and may succeed if it is sent again."""

    def __init__(
        self,
        cause: str,
        code: Code = Code.UNAVAILABLE,
        status: int | None = None,
        *,
        may_have_landed: bool = True,
        is_over_limit: bool = False,
    ) -> None:
        super().__init__(code, cause, status)
        # False if this attempt certainly changed nothing.
        self.may_have_landed = may_have_landed
        # A reply beyond our limits: once may be damage on the way, twice is the wrong peer.
        self.is_over_limit = is_over_limit

    @property
    def kind(self) -> str:
        """Its cause, as one of a few that can be counted."""
        if self.status:
            return f"HTTP {self.status}"
        return "timeout" if self.code is Code.DEADLINE_EXCEEDED else "broken connection or reply"


class TokenExpired(Fault):
    """An attempt may have taken effect, and GCS would no longer know a repeat of it."""

    def __init__(self, began: float) -> None:
        super().__init__(Code.ABORTED, "a reply was lost, and it is too late to ask again")
        self.began = began


def is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def http_fault(status: int, message: str) -> Fault:
    cause = f"HTTP {status}: {message}" if message else f"HTTP {status}"
    if is_transient(status):
        return TransientFault(cause, status=status, may_have_landed=status != 429)
    return Fault(_CODE_BY_HTTP_STATUS.get(status, Code.UNKNOWN), cause, status)


class about:
    """Turns a `Fault` in its `with` block into a status that names `subject`."""

    def __init__(self, subject: str) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, fault: BaseException | None, trace: object) -> None:
        if isinstance(fault, Fault):
            fault.__traceback__ = None  # see `Backoff.wait`
            raise StatusError(fault.code, f"{self._subject}: {fault}") from None


@dataclass(frozen=True)
class RetryPolicy:
    """Exponential backoff with full jitter, until `deadline` seconds pass without progress."""

    deadline: float
    counters: Counters
    clock: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
    jitter: Callable[[], float] = random.SystemRandom().random  # untouched by a user's seed

    def call(self, subject: str, attempt: Callable[[], T], needs_token: bool = False) -> T:
        backoff = Backoff(self, subject)
        while True:
            try:
                return attempt()
            except TransientFault as fault:
                backoff.wait(fault)
            except Fault as fault:
                fault.follows_retry |= backoff.may_have_landed
                raise
            if needs_token and backoff.has_outlived_token:
                raise TokenExpired(backoff.began)


class Backoff:
    """The retry state of one operation."""

    def __init__(self, policy: RetryPolicy, subject: str) -> None:
        self._policy = policy
        self._subject = subject
        # Whether any attempt that failed may have taken effect.
        self.may_have_landed = False
        self._replies_over_limit = 0
        self.began = policy.clock()
        self.made_progress()

    @property
    def has_outlived_token(self) -> bool:
        return self.may_have_landed and self._policy.clock() - self.began > _TOKEN_SECONDS

    def made_progress(self) -> None:
        self.failures = 0
        self._since = self._policy.clock()

    def wait(self, fault: TransientFault) -> None:
        """Wait before the next attempt, or raise if there is to be none. A prefetch gets none."""
        policy, owner = self._policy, current_owner()
        # The frame that raised it refers to it. That cycle would keep the caller's data alive.
        fault.__traceback__ = None
        if owner.is_prefetch() or not owner.is_wanted():
            raise cancelled()
        self.failures += 1
        self.may_have_landed |= fault.may_have_landed
        self._replies_over_limit += fault.is_over_limit
        if self.failures == 1 and fault.code is not Code.DEADLINE_EXCEEDED:
            self._since = policy.clock()  # however long it took, the attempt moved until now
        remaining = policy.deadline - (policy.clock() - self._since)
        # Rounding can leave a remainder too small to sleep away.
        if (is_late := remaining < 1e-6) or self._replies_over_limit > 1:
            limit = f" and retry_deadline={policy.deadline:g} s" if is_late else ""
            cause = f"{fault} (gave up after {self.failures} attempts{limit})"
            final = Fault(fault.code, cause, fault.status)
            final.follows_retry = self.may_have_landed
            raise final from None
        longest = min(_LONGEST_WAIT_SECONDS, _FIRST_WAIT_SECONDS * 2 ** min(self.failures - 1, 16))
        seconds = min(remaining, longest * policy.jitter())
        logger.debug("retrying %s in %.2f s: %s", self._subject, seconds, fault)
        policy.counters.note_retry(fault.kind)
        owner.note_activity(is_backing_off=True)
        policy.sleep(seconds)
        owner.note_activity()
        owner.check()
