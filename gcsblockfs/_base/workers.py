"""Background threads.

`ThreadPoolExecutor` joins its threads at exit, keeps idle ones for ever and does not survive a
fork. These are daemons, start on demand, and leave when idle. Callers bound their own width.
"""

from __future__ import annotations

import contextlib
import contextvars
import logging
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gcsblockfs._base.collecting import collector
from gcsblockfs._base.forking import call_after_fork
from gcsblockfs._base.locks import is_reentrant
from gcsblockfs._base.owners import NOBODY, POLL_SECONDS, Token, owned_by
from gcsblockfs._base.waiting import Outcome

T = TypeVar("T")
R = TypeVar("R")
Task = Callable[[], object]

logger = logging.getLogger("gcsblockfs")

_IDLE_SECONDS = 0.5
_NESTED_WIDTH = 4

# The inboxes of idle threads. List operations are atomic, and whoever removes one owns its thread.
_idle: list[queue.SimpleQueue[Task]] = []
call_after_fork(_idle.clear)
collector.idle = _idle

_this_thread = threading.local()


def spawn(task: Task) -> None:
    """Run `task` on another thread, or on this one if none can be counted on."""
    if is_reentrant():
        task()
        return
    try:
        _idle.pop().put(task)
        return
    except IndexError:
        inbox: queue.SimpleQueue[Task] = queue.SimpleQueue()
    inbox.put(task)
    try:
        collector.note_start()
        thread = threading.Thread(target=_serve, args=(inbox,), name="gcsblockfs", daemon=True)
        # It will serve every caller, so it must not inherit this one's context variables.
        contextvars.Context().run(thread.start)
    except RuntimeError:
        collector.note_end()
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
            collector.note_end()
            return
        try:
            task()
        except BaseException:
            logger.debug("background task failed", exc_info=True)
        del task  # an idle thread must not keep a cache alive
        _idle.append(inbox)


def begin(function: Callable[[], R]) -> Callable[[], R]:
    """Start `function` on another thread. Returns a function that waits for its outcome."""
    outcome: Outcome[R] = Outcome()
    token = Token()

    def run() -> None:
        with owned_by(token):
            outcome.capture(function)
        outcome.open()

    spawn(run)

    def wait() -> R:
        try:
            while not outcome.wait_for(POLL_SECONDS):  # `function` itself notices a cancellation
                pass
            return outcome.result()
        finally:
            token.is_cancelled = True

    return wait


def run_all(function: Callable[[T], R], items: Sequence[T], width: int) -> list[R]:
    """Map `function` over `items`, `width` at a time.

    After a failure nothing new starts, what is running finishes, and the first error is raised.
    An interrupt cancels the others' requests. A call made from within another is narrow, so that
    many files of many parts do not multiply into thousands of connections.
    """
    if len(items) <= 1:
        return [function(item) for item in items]
    if getattr(_this_thread, "beside", 0) > _NESTED_WIDTH:
        width = min(width, _NESTED_WIDTH)
    width = min(width, len(items))
    token = Token()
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
                token.check()
                with owned_by(token):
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
                finished.get(timeout=POLL_SECONDS)
                left -= 1
    except BaseException:
        token.is_cancelled = True
        with owned_by(NOBODY):
            run_all(lambda cleanup: cleanup(), list(token.cleanups), width)
        raise
    try:
        if errors:
            raise errors[0]
    finally:
        errors.clear()  # or the traceback and this frame keep each other alive
    return results
