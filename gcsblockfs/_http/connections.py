"""Pooled connections, and which of them carry a request."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Mapping

from gcsblockfs._base.counters import Counters
from gcsblockfs._base.forking import repair_after_fork
from gcsblockfs._base.registry import Registry
from gcsblockfs._http.dialling import Route, ShortageError, TrustedCAs, proxy_for
from gcsblockfs._http.faults import Fault, is_transient
from gcsblockfs._http.hedging import HedgePolicy
from gcsblockfs._http.sockets import (
    Connection,
    NetworkError,
    SilenceError,
    first_to_answer,
    sockets_open,
)
from gcsblockfs._http.wire import (
    ExcessError,
    RequestContent,
    Response,
    request_head,
    send_request,
)
from gcsblockfs._scheduler.admission import (
    Share,
    Slot,
    known_request_limit,
    lower_limit,
    request_limit,
    slots_taken,
)

# A NAT may have forgotten a connection that was idle for this long, and then resets or ignores it.
# A read tries it, and is sent again if it fails or stays silent. A change does not, because nobody
# could say whether it had landed.
_SUSPECT_AFTER_SECONDS = 1.0
_SUSPECT_SILENCE_SECONDS = 1.0
_DROPPED_AFTER_SECONDS = 120.0
# While a copy's connection is made, nobody watches the first.
_HEDGE_DIALLING_SECONDS = 1.0
_DIALS_IN_A_SHORTAGE = 4
_SHARES_KEPT = 1000


class Connections:
    """The process's connections to one origin, and how quickly it has been answering."""

    def __init__(self, origin: str, proxy: str | None, trust: TrustedCAs) -> None:
        self.origin = origin
        self.hedge_policy = HedgePolicy()
        self._route = Route(origin, proxy, trust)
        self.after_fork()
        repair_after_fork(self)

    def after_fork(self) -> None:
        # Oldest first, and used only through atomic operations.
        self._idle: deque[Connection] = deque()
        self._shares: dict[str, Share] = {}

    def _share(self, bucket: str) -> Share:
        if len(shares := self._shares) > _SHARES_KEPT:
            shares = self._shares = {name: s for name, s in shares.copy().items() if s.taken}
        return shares.get(bucket) or shares.setdefault(bucket, Share())

    def send(
        self,
        method: str,
        target: str,
        headers: Mapping[str, str],
        content: RequestContent,
        timeout: float,
        counters: Counters,
        hedge: bool = False,
        bucket: str = "",
    ) -> Response:
        """Send one request and return once its headers are in."""
        route, share = self._route, self._share(bucket)
        target, headers = route.target_prefix + target, {**route.headers, **headers}
        head = request_head(method, target, headers, content)
        is_read = method == "GET" and content is None
        longest_idle = _DROPPED_AFTER_SECONDS if is_read else _SUSPECT_AFTER_SECONDS
        while True:
            first = self._lease(share, counters, timeout, longest_idle, is_checked=not is_read)
            first.is_for_read = is_read
            racers, idle_since, sent_at = [first], first.idle_since, time.monotonic()
            may_be_dead = (
                longest_idle > _SUSPECT_AFTER_SECONDS
                and idle_since is not None
                and sent_at - idle_since > _SUSPECT_AFTER_SECONDS
            )
            try:
                send_request(first, head, content)
                if hedge or may_be_dead:
                    self._watch(racers, head, sent_at, counters, hedge, may_be_dead)
                response = self._first_response(racers)
            except NetworkError as error:
                # If a NAT has forgotten one, or the route has died, each would cost an attempt.
                if isinstance(error, SilenceError):
                    self._drop_idle(math.inf)
                elif idle_since is not None:
                    self._drop_idle(idle_since)
                if not may_be_dead or isinstance(error, ExcessError):
                    raise
                counters.note_retry("idle connection lost")
                longest_idle = _SUSPECT_AFTER_SECONDS
                continue
            finally:
                for loser in racers:
                    loser.close()
            if may_be_dead and first in racers:
                self._drop_idle(idle_since or 0)
            share.note_reply(response.status)
            policy = self.hedge_policy
            policy.newest_answered = max(policy.newest_answered, sent_at)
            if hedge:
                policy.record(time.monotonic() - sent_at)
            return response

    def _watch(
        self,
        racers: list[Connection],
        head: bytes,
        sent_at: float,
        counters: Counters,
        hedge: bool,
        may_be_dead: bool,
    ) -> None:
        """Wait until a read's reply begins, or a copy of it has joined `racers`."""
        policy, timeout = self.hedge_policy, racers[0].timeout
        delay = policy.delay()
        given_up_after = max(_SUSPECT_SILENCE_SECONDS, delay or 0) if may_be_dead else math.inf
        if not hedge or delay is None:
            hedge, delay = False, given_up_after
        waited, turn = 0.0, delay
        while not first_to_answer(racers, min(turn, timeout - waited)):
            waited, turn = waited + turn, delay / 2
            if waited >= timeout:
                raise SilenceError(timeout)
            if policy.is_queued(sent_at, delay):
                continue
            if hedge and policy.take_hedge() and self._send_hedge(racers, head):
                counters.add("requests")
                counters.add("hedges")
                return
            if racers[0].buffered:
                return
            if waited >= given_up_after:
                raise NetworkError("no reply on a connection that had been idle")

    def _send_hedge(self, racers: list[Connection], head: bytes) -> bool:
        first, slot = racers[0], Slot(racers[0].slot.share)
        if not slot.try_take():
            return False
        try:
            dialling_seconds = min(first.timeout, _HEDGE_DIALLING_SECONDS)
            copy = self._connection_for(slot, dialling_seconds, _SUSPECT_AFTER_SECONDS, True)
        except Fault:
            return False
        if first.has_news() and first.buffered:
            self._release(copy)
            return False
        copy.timeout, copy.is_for_read = first.timeout, True
        racers.append(copy)
        send_request(copy, head, None)
        return True

    def _first_response(self, racers: list[Connection]) -> Response:
        """The first reply that is worth having. Its connection leaves `racers`."""
        while len(racers) > 1:
            if (winner := first_to_answer(racers, racers[0].timeout)) is None:
                raise SilenceError(racers[0].timeout)
            with contextlib.suppress(NetworkError):
                response = self._response_on(winner, racers)
                if not is_transient(response.status):
                    return response
                response.close()
        return self._response_on(racers[0], racers)

    def _response_on(self, connection: Connection, racers: list[Connection]) -> Response:
        racers.remove(connection)
        slot = connection.slot
        try:
            return Response(connection, self._release)
        except BaseException:
            if connection.slot is slot:  # or a reply with no body has released it already
                connection.close()
            raise

    def _lease(
        self,
        share: Share,
        counters: Counters,
        timeout: float,
        longest_idle: float,
        is_checked: bool,
    ) -> Connection:
        dials = 0
        while True:
            dials += 1
            slot = Slot(share)
            slot.take()
            counters.add("requests", dials == 1)
            try:
                return self._connection_for(slot, timeout, longest_idle, is_checked)
            except NetworkError as error:
                if dials == _DIALS_IN_A_SHORTAGE or not isinstance(error, ShortageError):
                    error.may_have_landed = False
                    raise
                make_room()

    def _connection_for(
        self, slot: Slot, timeout: float, longest_idle: float, is_checked: bool
    ) -> Connection:
        """An idle connection or a new one, which takes over `slot`."""
        try:
            while self._idle:
                try:
                    connection = self._idle.pop()
                except IndexError:
                    break
                idle = time.monotonic() - (connection.idle_since or 0)
                if idle > longest_idle:
                    connection.close()
                    self._drop_idle(time.monotonic() - _DROPPED_AFTER_SECONDS)
                    break
                # Asking whether the server has hung up costs a system call.
                if (is_checked or idle > _SUSPECT_AFTER_SECONDS) and connection.has_news():
                    connection.close()
                    continue
                connection.slot, connection.timeout = slot, timeout
                return connection
            _close_surplus()
            return self._route.dial(slot, timeout)
        except BaseException:
            slot.leave()
            raise

    def _release(self, connection: Connection) -> None:
        slot, connection.slot = connection.slot, _NO_SLOT
        connection.idle_since = time.monotonic()
        if sockets_open() > known_request_limit():
            connection.close()
        else:
            self._idle.append(connection)
        slot.leave()

    def _drop_idle(self, until: float) -> None:
        """Close the connections that have been idle since `until` or longer."""
        with contextlib.suppress(IndexError):
            while (self._idle[0].idle_since or 0) <= until:
                self._idle.popleft().close()


_NO_SLOT = Slot()
_shared: Registry[Connections] = Registry()


def _close_surplus() -> None:
    """Idle connections, to any origin, give way to those that requests need."""
    pools = [each._idle for each in _shared.members()]
    while slots_taken() + sum(map(len, pools)) > request_limit():
        try:
            max(pools, key=len, default=deque()).popleft().close()
        except IndexError:
            return


def make_room() -> None:
    """Give some descriptors back, and use fewer for a while, as the process is out of them."""
    if slots_taken() <= request_limit():  # or the last lowering has yet to take effect
        lower_limit(sockets_open() * 3 // 4)
    _close_surplus()


def connections_to(url: str, is_direct: bool) -> Connections:
    origin = "/".join(url.partition("?")[0].split("/")[:3])
    proxy, trust = None if is_direct else proxy_for(origin), TrustedCAs.of_environment()
    return _shared.get((origin, proxy, trust), lambda: Connections(origin, proxy, trust))
