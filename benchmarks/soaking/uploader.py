"""The soak's thread of parallel uploads: each must appear whole, or leave the last one alone."""

import sys
import time
from contextlib import suppress
from dataclasses import dataclass

from harness import MiB
from harness.server import BUCKET
from soaking.worker import Operations, Worker

PATH = f"{BUCKET}/soak/checkpoint.bin"
# Large enough to go up in several parts.
SIZES = range(20 * MiB, 40 * MiB)


class WriterFailedError(Exception):
    """Stands for the caller's own failure in the middle of a checkpoint."""


@dataclass
class Uploader(Worker):
    """Its `fs` has `parallel_upload=True`."""

    stored: bytes | None = None

    def operations(self) -> Operations:
        return {
            self.parallel_write: 3,
            self.parallel_pipe: 1,
            self.parallel_put: 1,
            self.parallel_abandon: 2 if self.stored else 0,
        }

    def run_until(self, deadline: float) -> None:
        self.attempt(self.parallel_write)  # So that the shortest soak has one.
        super().run_until(deadline)

    def parallel_write(self, _: int) -> None:
        content, step = self._new_content(), self.rng.choice([100_001, MiB, 7 * MiB])
        with self.fs.open(PATH, "wb") as file:
            for start in range(0, len(content), step):
                file.write(content[start : start + step])
        self._expect(content)

    def parallel_pipe(self, _: int) -> None:
        self.fs.pipe_file(PATH, content := self._new_content())
        self._expect(content)

    def parallel_put(self, _: int) -> None:
        source = self._scratch_file()
        source.write_bytes(content := self._new_content())
        self.fs.put_file(str(source), PATH)
        source.unlink()
        self._expect(content)

    def parallel_abandon(self, _: int) -> None:
        with suppress(WriterFailedError), self.fs.open(PATH, "wb") as file:
            file.write(self._new_content())
            time.sleep(self.rng.uniform(0, 0.2))  # With any number of parts on their way.
            raise WriterFailedError
        self._expect(self.stored)

    def _new_content(self) -> bytes:
        # The period is odd, so that no two parts are alike.
        size, period = self.rng.choice(SIZES), self.rng.randbytes(MiB + 1)
        return (period * (size // MiB + 1))[:size]

    def _expect(self, content: bytes) -> None:
        self.stored = content
        self.fs.invalidate_cache(PATH)
        got = self.fs.cat_file(PATH)
        self.tally.counts.update(reads=1, bytes_checked=len(got))
        if got != content:
            self.tally.counts["wrong_bytes"] += max(1, len(got))
            print(f"wrong: {PATH}, {len(got)} B for {len(content)}", file=sys.stderr)
