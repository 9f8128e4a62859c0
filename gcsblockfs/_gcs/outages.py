"""One warning when a bucket's requests keep failing, and one when they succeed again."""

from __future__ import annotations

import logging
from dataclasses import dataclass

from gcsblockfs._base.forking import call_after_fork

logger = logging.getLogger("gcsblockfs")

# A failed attempt adds one to the score, and an answer takes a tenth. So a few stray failures
# stay below the limit, and so does any steady rate under a quarter.
_SCORE_TO_WARN, _KEPT_AFTER_ANSWER = 3.5, 0.9
# Attempts that time out are few, so two of them are enough.
_SLOW_FAILURES_SECONDS = 10.0
# Under throttling some requests are answered, so the end takes a longer run of answers.
_RUN_PER_ANSWER_AMID_FAILURES, _LONGEST_RUN = 10, 100
_QUIET_SECONDS = 10.0
_MEMORY_SECONDS = 60.0


@dataclass
class _Trouble:
    began: float
    failed_at: float
    score: float = 0.0
    failures: int = 0
    answers_amid_failures: int = 0
    answers_in_a_row: int = 0


# By endpoint and bucket. Only atomic operations touch these, so each line is logged once.
_troubles: dict[tuple[str, str], _Trouble] = {}
_warned: dict[tuple[str, str], object] = {}
call_after_fork(_troubles.clear)
call_after_fork(_warned.clear)


def note_failure(place: tuple[str, str], cause: object, now: float) -> None:
    """An attempt has failed in a way that is worth a retry."""
    trouble = _troubles.setdefault(place, _Trouble(now, now))
    if trouble.answers_in_a_row and place not in _warned:
        trouble.began = now
    trouble.answers_amid_failures += bool(trouble.answers_in_a_row)
    trouble.answers_in_a_row, trouble.failed_at = 0, now
    trouble.score += 1
    trouble.failures += 1
    is_serious = trouble.score >= _SCORE_TO_WARN or now - trouble.began >= _SLOW_FAILURES_SECONDS
    if is_serious and _warned.setdefault(place, token := object()) is token:
        text = "requests to bucket %r at %s keep failing, and are being retried: %r"
        logger.warning(text, place[1], place[0], str(cause))


def note_answer(place: tuple[str, str], now: float) -> None:
    """An attempt has had a proper reply, even if that was an error such as a 404."""
    if (trouble := _troubles.get(place)) is None:
        return
    trouble.answers_in_a_row += 1
    trouble.score *= _KEPT_AFTER_ANSWER
    run = min(_RUN_PER_ANSWER_AMID_FAILURES * trouble.answers_amid_failures, _LONGEST_RUN)
    is_over = trouble.answers_in_a_row > run or now - trouble.failed_at >= _QUIET_SECONDS
    if is_over and _warned.pop(place, None):
        text = "requests to bucket %r at %s succeed again, after %.1f s and %d failed attempts"
        logger.warning(text, place[1], place[0], now - trouble.began, trouble.failures)
        trouble.score = trouble.failures = 0
    if now - trouble.failed_at >= _MEMORY_SECONDS or trouble.answers_in_a_row > _LONGEST_RUN:
        _troubles.pop(place, None)
