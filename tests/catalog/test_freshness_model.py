"""Filesystems with caches of their own make random calls, and each answer must obey the rule.

The model knows nothing of predictors. It takes every run of calls that could be a loop for one.
A deleted name drops out of a listing, and so may be in no loop, or in another. From then on the
model cannot tell where a round begins, and checks only what holds in any round.
"""

import random

import pytest
from helpers import MiB

from gcsblockfs import Code, StatusError

PATHS = [f"bucket/set/part-{number:02}" for number in range(12)]
STEPS = 400


class History:
    """Each name's contents, with the step and the time from which each was live."""

    def __init__(self, clock):
        self.clock, self.step, self.has_deleted = clock, 0, False
        self.contents = {path: [(0, 0.0, None)] for path in PATHS}

    def change(self, path, content):
        self.contents[path].append((self.step, self.clock(), content))
        self.has_deleted |= content is None

    def live(self, path):
        return self.contents[path][-1][2]

    def recent(self, path, since_step):
        """What the name has held since that step, and at most 5 s ago."""
        contents = self.contents[path]
        replaced = zip(contents, contents[1:], strict=False)  # noqa: RUF007
        return [self.live(path)] + [
            old[2]
            for old, (step, time, _) in replaced
            if step > since_step and self.clock() - time <= 5 and old[2] is not None
        ]


class Process:
    def __init__(self, fs, history):
        self.fs, self.history = fs, history
        self.visited, self.began, self.last_call, self.has_written = [], 0, -99, False
        self.stale_reads, self.last_visits = 0, {}

    def allowed(self, path):
        """Note a visit to `path`, and return the contents that it may see."""
        history = self.history
        is_next_round = path in self.visited and not history.has_deleted
        if history.clock() - self.last_call >= 1 or is_next_round:
            self.visited, self.began, self.has_written = [], history.step, False
        self.visited.append(path)
        self.last_call = history.clock()
        since = max(self.began, self.last_visits.get(path, 0))
        self.last_visits[path] = history.step
        if len(self.visited) <= 3 or (self.has_written and not history.has_deleted):
            return [history.live(path)]
        return history.recent(path, since)

    def read(self, path):
        allowed = self.allowed(path)
        try:
            content = self.fs.cat_file(path)
        except FileNotFoundError:
            content = None
        assert content in allowed
        self.stale_reads += content != self.history.live(path)
        return content

    def update(self, path):
        old = self.read(path)
        new = (old or b"") + b"+"
        try:
            self.fs.pipe_file(path, new)
        except StatusError as error:
            assert (error.code, old != self.history.live(path)) == (Code.FAILED_PRECONDITION, True)
        else:
            assert old == self.history.live(path), "an update was lost"
            self.history.change(path, new)
        self.has_written = True


@pytest.mark.parametrize("seed", range(6))
def test_every_answer_is_one_that_the_rule_allows(server, make_fs, clock, tmp_path, seed):
    generator, history = random.Random(seed), History(clock)
    server.create_bucket("bucket", versioning=seed % 2 == 1, public=seed % 3 == 1)
    folder = tmp_path if seed % 3 == 2 else None
    processes = [
        Process(make_fs(max_bytes=(80 + 3 * seed + index) * MiB, cache_dir=folder), history)
        for index in range(3)
    ]
    for path in PATHS:
        server.put(path, b"first"), history.change(path, b"first")
    places = dict.fromkeys(processes, 0)
    for history.step in range(1, STEPS):
        process, path = generator.choice(processes), generator.choice(PATHS)
        action = generator.choices(
            ["next", "any", "update", "replace", "delete", "batch", "wait"], [70, 2, 3, 16, 2, 3, 5]
        )[0]
        if action in ("next", "update"):
            path = PATHS[places[process] % len(PATHS)]
            places[process] += 1
        if action in ("next", "any"):
            process.read(path)
        elif action == "update":
            process.update(path), server.advance(60)
        elif action == "replace":
            server.put(path, content := b"%d" % history.step), history.change(path, content)
        elif action == "delete" and history.step > STEPS / 2 and history.live(path) is not None:
            server.delete(path), history.change(path, None)
        elif action == "batch":
            live = {each: history.live(each) for each in PATHS if history.live(each) is not None}
            assert process.fs.cat("bucket/set/*") == live
        elif action == "wait":
            clock.advance(generator.choice([0.3, 0.9, 2]))
    assert sum(process.stale_reads for process in processes), "no loop was ever trusted"
