"""Background threads.

`ThreadPoolExecutor` joins its threads at exit, keeps idle ones for ever and does not survive a
fork. These are daemons, start on demand, and leave when idle. Callers bound their own width.
"""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, TypeVar

from gcsblockfs._base.bookkeeping import is_alone
from gcsblockfs._base.forking import call_after_fork
from gcsblockfs._base.status import Code, StatusError

T = TypeVar("T")
R = TypeVar("R")
Task = Callable[[], object]

logger = logging.getLogger("gcsblockfs")

_IDLE_SECONDS = 0.5
_NESTED_WIDTH = 4

# The inboxes of idle threads. List operations are atomic, and whoever removes one owns its thread.
_idle: list[queue.SimpleQueue[Task]] = []
call_after_fork(_idle.clear)

_this_thread = threading.local()


def spawn(task: Task) -> None:
    """Run `task` on another thread, or on this one if none can be counted on."""
    if is_alone():
        task()
        return
    try:
        _idle.pop().put(task)
        return
    except IndexError:
        inbox: queue.SimpleQueue[Task] = queue.SimpleQueue()
    inbox.put(task)
    try:
        threading.Thread(target=_serve, args=(inbox,), name="gcsblockfs", daemon=True).start()
    except RuntimeError:
        task()


def _serve(inbox: queue.SimpleQueue[Task]) -> None:
    while True:
        try:
            task = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            try:
                _idle.remove(inbox)
            except ValueError:
                continue  # taken just now: a task is on its way
            return
        try:
            task()
        except BaseException:
            logger.debug("background task failed", exc_info=True)
        del task  # an idle thread must not keep a cache alive
        _idle.append(inbox)


def begin(function: Callable[[], R]) -> Callable[[], R]:
    """Start `function` on another thread. Returns a function that waits for its outcome."""
    outcome: Future[R] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    spawn(run)
    return outcome.result


@contextmanager
def working_for(is_wanted: Callable[[], bool]) -> Iterator[None]:
    """Lets long work on this thread, and in its `run_all`, find out that its caller has left."""
    outer, _this_thread.is_wanted = wanted_check(), is_wanted
    try:
        yield
    finally:
        _this_thread.is_wanted = outer


def wanted_check() -> Callable[[], bool]:
    """A function that any thread can ask whether this thread's work is still wanted."""
    return getattr(_this_thread, "is_wanted", lambda: True)


def run_all(function: Callable[[T], R], items: Sequence[T], width: int) -> list[R]:
    """Map `function` over `items`, `width` at a time.

    After a failure nothing new starts, what is running finishes, and the first error is raised.
    An interrupt returns at once. A call made from within another is narrow, so that many files of
    many parts do not multiply into thousands of connections.
    """
    if len(items) <= 1:
        return [function(item) for item in items]
    if getattr(_this_thread, "beside", 0) > _NESTED_WIDTH:
        width = min(width, _NESTED_WIDTH)
    width = min(width, len(items))
    is_wanted = wanted_check()
    results: list[Any] = [None] * len(items)
    errors: list[BaseException] = []
    waiting = deque(enumerate(items))
    finished: queue.SimpleQueue[None] = queue.SimpleQueue()

    def work() -> None:
        _this_thread.beside = width
        try:
            while True:
                try:
                    position, item = waiting.popleft()
                except IndexError:
                    return
                if not is_wanted():
                    raise StatusError(Code.CANCELLED, "the call was cancelled")
                with working_for(is_wanted):
                    results[position] = function(item)
        except BaseException as error:
            errors.append(error)
            waiting.clear()
        finally:
            _this_thread.beside = 0
            finished.put(None)

    try:
        for _ in range(width):
            spawn(work)
        left = width
        while left:
            # Python can sleep through a signal that comes as a wait begins, so each wait is short.
            with contextlib.suppress(queue.Empty):
                finished.get(timeout=_IDLE_SECONDS)
                left -= 1
    finally:
        waiting.clear()
    if errors:
        raise errors[0]
    return results
