"""`fs.replay`: loading a recording before a run, and saving the new one after it."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator

import fsspec

from gcsblockfs._base.signals import raised_by_signal_handler
from gcsblockfs._base.status import Code, StatusError
from gcsblockfs._fs.local_files import staged
from gcsblockfs._prefetch.prefetcher import Prefetcher
from gcsblockfs._prefetch.replay import recording
from gcsblockfs._prefetch.replay.recording import MAGIC, Recorder, Recording
from gcsblockfs._prefetch.replay.replay import Replay

logger = logging.getLogger("gcsblockfs")

# The filesystem of a URL.
FileSystemOf = Callable[[str], fsspec.AbstractFileSystem]


class RecordingFile:
    """A recording at a local path or a URL. Whatever is wrong with it costs a warning."""

    def __init__(self, path: str, filesystem_of: FileSystemOf) -> None:
        self._is_local = "://" not in path or path.startswith("file://")
        # A relative path keeps its meaning if the job changes its working folder.
        local = os.path.abspath(os.path.expanduser(path.removeprefix("file://")))
        self._path = local if self._is_local else path
        self._filesystem_of = filesystem_of
        self._may_replace = True
        self.recording, self.data = Recording(), b""
        was_read = False
        try:
            data, was_read = self._read(recording.LARGEST_RECORDING), True
            self._may_replace = data.startswith(MAGIC) or MAGIC.startswith(data)
            if data:
                self.recording, self.data = recording.parse(data), data
        except FileNotFoundError:
            pass
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
            self._may_replace &= was_read
            fate = "is recorded anew" if self._may_replace else "leaves it as it is"
            logger.warning("cannot replay %r: %s; this run %s", self._path, error, fate)

    def _read(self, most: int) -> bytes:
        if not self._is_local:
            return bytes(self._filesystem_of(self._path).cat_file(self._path, 0, most))
        with open(self._path, "rb") as file:
            return file.read(min(most, os.fstat(file.fileno()).st_size))

    def save(self, folder: str, has_failed: bool) -> None:
        """Replace it by what was recorded in `folder`, unless that run failed early."""
        try:
            data, count = recording.collect(folder)
            if not self._may_replace or not count or (has_failed and count < len(self.recording)):
                return
            if self._is_local:
                with staged(self._path, self._path, None) as file:
                    file.write(data)
            else:
                self._filesystem_of(self._path).pipe_file(self._path, data)
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
            logger.warning("cannot save the recording %r: %s", self._path, error)


@contextlib.contextmanager
def replaying(prefetcher: Prefetcher, path: str, filesystem_of: FileSystemOf) -> Iterator[None]:
    state, process, has_failed = prefetcher.state, os.getpid(), True
    if (outer := state.replay) is not None and not outer.is_of_job:
        raise StatusError(Code.FAILED_PRECONDITION, f"{path!r}: another replay is under way")
    file = RecordingFile(path, filesystem_of)
    try:
        folder = tempfile.mkdtemp(prefix="gcsblockfs-replay-")
    except OSError as error:
        logger.warning("cannot replay or record %r: %s", path, error)
        yield
        return
    recorder = Recorder(folder, is_buffered=True)
    try:
        state.replay = Replay(file.recording, recorder, prefetcher.versions.now())
        yield
        has_failed = False
    except SystemExit as end:
        has_failed = bool(end.code)
        raise
    finally:
        state.replay = outer
        recorder.flush()
        recorder.close()
        if os.getpid() == process:  # a forked child may leave the block too
            file.save(folder, has_failed)
            shutil.rmtree(folder, ignore_errors=True)
