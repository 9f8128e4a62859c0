"""Waiting, written once for threads and event loops.

The read path is made of coroutines that await only a `Latch`. `block_on` runs one on the calling
thread, `on_loop` runs one under asyncio, and `gather` runs many as one. None takes a thread.
"""

from __future__ import annotations

import contextlib
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from gcsblockfs._base.owners import POLL_SECONDS, current_owner

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")

Steps = Coroutine[Any, None, T]

# So many calls begin in one turn of an event loop, which then sees to its timers and other tasks.
_STARTS_PER_TURN = 128


class Latch:
    """A lock that is held until something has happened. One thread at a time may call `open`."""

    __slots__ = ("_lock", "_watchers", "is_open")

    def __init__(self) -> None:
        self.is_open = False
        self._watchers: list[Callable[[], object]] = []
        self._lock = threading.Lock()
        self._lock.acquire()

    def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._lock.release()
            if self._watchers:
                self._wake()

    def wait(self) -> None:
        """Block until it opens. Raises if this thread's owner is cancelled meanwhile."""
        while not self.wait_for(POLL_SECONDS):
            current_owner().check()

    def wait_for(self, seconds: float) -> bool:
        if not self.is_open and self._lock.acquire(timeout=seconds):
            self._lock.release()
        return self.is_open

    def watch(self, wake: Callable[[], object]) -> None:
        """Call `wake` once, when the latch is open. It must neither block nor raise."""
        self._watchers.append(wake)
        if self.is_open:
            self._wake()

    def _wake(self) -> None:
        while self._watchers:
            try:
                wake = self._watchers.pop()
            except IndexError:
                return
            wake()

    def __await__(self) -> Generator[Latch, None, None]:
        if not self.is_open:
            yield self


class Outcome(Latch, Generic[T]):
    """A value or an error, which is set before the latch opens."""

    __slots__ = ("error", "value")

    def __init__(self) -> None:
        super().__init__()
        self.value: Any = None
        self.error: BaseException | None = None

    def capture(self, function: Callable[[], T]) -> None:
        """Set what `function` returns or raises."""
        try:
            self.value = function()
        except BaseException as error:
            self.error = error

    def result(self) -> T:
        """The value, or else raise the error. An error is raised only once."""
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None  # or its traceback would keep this object, in a cycle
        return self.value  # type: ignore[no-any-return]


def block_on(steps: Steps[T]) -> T:
    try:
        while True:
            try:
                latch = steps.send(None)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            latch.wait()
    finally:
        steps.close()  # after an interrupt, this drops what it was waiting for


class _Mailbox:
    """Resumes one loop's coroutines. Those that are ready together cost one wake-up of the loop."""

    def __init__(self) -> None:
        self._ready: deque[asyncio.Future[None]] = deque()
        self._is_rung = False
        self._starts = 0
        self._starting: deque[asyncio.Future[None]] = deque()

    def turn(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None] | None:
        """What a new call must await first, if this turn of the loop has begun enough."""
        if not self._starts:
            loop.call_soon(self._next_turn, loop)
        self._starts += 1
        if self._starts <= _STARTS_PER_TURN and not self._starting:
            return None
        self._starting.append(future := loop.create_future())
        return future

    def _next_turn(self, loop: asyncio.AbstractEventLoop) -> None:
        self._starts = 0
        while self._starting and self._starts < _STARTS_PER_TURN:
            if not (future := self._starting.popleft()).done():
                future.set_result(None)
                self._starts += 1
        if self._starts:
            loop.call_soon(self._next_turn, loop)

    def post(self, future: asyncio.Future[None]) -> None:
        self._ready.append(future)
        if not self._is_rung:
            self._is_rung = True
            try:
                future.get_loop().call_soon_threadsafe(self._deliver)
            except RuntimeError:  # the loop has closed, and its futures must not keep it alive
                self._ready.clear()
                self._is_rung = False

    def _deliver(self) -> None:
        self._is_rung = False
        while self._ready:
            if not (future := self._ready.popleft()).done():
                future.set_result(None)


_mailboxes: weakref.WeakKeyDictionary[object, _Mailbox] = weakref.WeakKeyDictionary()


async def on_loop(steps: Steps[T]) -> T:
    loop = sys.modules["asyncio"].get_running_loop()  # the bare cache does not import it
    mailbox = _mailboxes.get(loop) or _mailboxes.setdefault(loop, _Mailbox())
    try:
        if (turn := mailbox.turn(loop)) is not None:
            await turn
        while True:
            try:
                latch = steps.send(None)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            latch.watch(partial(mailbox.post, future := loop.create_future()))
            await future
    finally:
        steps.close()


async def gather(tasks: Iterable[Steps[T]], width: int) -> list[T]:
    """The results in order, `width` under way at a time. The first failure ends the others.

    Pass a generator, so that tasks are made only as they start.
    """
    waiting = enumerate(tasks)
    running: dict[int, Steps[T]] = {}
    results: dict[int, T] = {}
    ready: deque[int] = deque()
    bells: deque[Latch] = deque(maxlen=1)

    def wake(position: int) -> None:
        ready.append(position)
        with contextlib.suppress(IndexError):
            bells.pop().open()

    try:
        while True:
            if ready:
                position = ready.popleft()
            elif len(running) < width and (task := next(waiting, None)):
                position = task[0]
                running[position] = task[1]
            elif running:
                bells.append(bell := Latch())
                if not ready:
                    await bell
                continue
            else:
                return [results[position] for position in range(len(results))]
            try:
                running[position].send(None).watch(partial(wake, position))
            except StopIteration as end:
                results[position] = end.value
                del running[position]
    finally:
        for steps in running.values():
            steps.close()
