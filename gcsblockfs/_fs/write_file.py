"""File objects for writing: Python's `io` interfaces over one `ObjectWriter`."""

from __future__ import annotations

import contextlib
import io
import os
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from gcsblockfs._base.failures import is_failure
from gcsblockfs._base.status import Code, StatusError, closed_file
from gcsblockfs._catalog.loops import unconfirmed_reads
from gcsblockfs._fs.binary_file import BinaryFile
from gcsblockfs._fs.unclosed_files import Unclosed
from gcsblockfs._gcs.upload.resumable import DEFAULT_CONTENT_TYPE
from gcsblockfs._write.writer import ObjectWriter, as_bytes_view
from gcsblockfs._write.writing import Write

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

# Held here so that the collector cannot close a codec before the text above it is flushed.
_open_codecs: dict[int, Any] = {}


class _Writer(Unclosed):
    """What binary, compressed and text writers share. They stack in that order."""

    _file: WriteFile | None = None  # at the bottom of the stack; None in that file itself

    @property
    def _bottom(self) -> WriteFile:
        return self._file or self  # type: ignore[return-value]

    @property
    def _writer(self) -> ObjectWriter:
        return self._bottom._object_writer

    def _stack_on(self, inner: _Writer) -> None:
        self._file = inner._bottom
        self._take_charge(inner)

    @property
    def bucket(self) -> str:
        """The name of the object's bucket."""
        return self._writer.path.partition("/")[0]

    @property
    def key(self) -> str:
        """The object's name within its bucket."""
        return self._writer.path.partition("/")[2]

    @property
    def loc(self) -> int:
        """The position, under fsspec's name."""
        return self.tell()

    def url(self) -> str:
        """The object's download URL, which carries no credentials."""
        return self._bottom._url()

    @property
    def generation(self) -> str | None:
        """The generation that was stored, or None until then."""
        return self._writer.upload.stored.get("generation")

    @property
    def acl(self) -> str | None:
        """The predefined ACL that the file was opened with, if any."""
        return self._writer.upload.destination.acl

    @property
    def kms_key_name(self) -> str | None:
        """The KMS key that the file was opened with, if any."""
        return self._writer.upload.destination.kms_key_name

    @property
    def content_type(self) -> str:
        """The object's content type. It may be set until the object is stored."""
        return str(self._writer.fields().get("contentType", DEFAULT_CONTENT_TYPE))

    @content_type.setter
    def content_type(self, value: str | None) -> None:
        self._writer.describe(content_type=value or DEFAULT_CONTENT_TYPE)

    @property
    def metadata(self) -> dict[str, str]:
        """The custom metadata. May be set, or changed in place, until the object is stored."""
        return self._writer.metadata()

    @metadata.setter
    def metadata(self, value: Mapping[str, str] | None) -> None:
        self._writer.describe(metadata=value or {})

    @property
    def fixed_key_metadata(self) -> Mapping[str, Any]:
        """Fields such as `cache_control`. May be set until the object is stored."""
        return self._writer.fixed_key_metadata()

    @fixed_key_metadata.setter
    def fixed_key_metadata(self, value: Mapping[str, Any] | None) -> None:
        self._writer.describe(fixed_key_metadata=value)

    def commit(self) -> None:
        """Store the object of a file that was opened in a transaction."""
        if self._writer.must_be_closed and not self.closed:  # its task is still at work
            self._writer.autocommit = True
            if not self.closed:
                return
        self.close()
        self._writer.commit()

    def discard(self) -> None:
        """Close the file and leave the old object, if any, as it was."""
        self._writer.discard()
        with contextlib.suppress(ValueError):  # the layers above flush into a closed file
            self.close()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Refuse to move: only the modes with a `+` seek."""
        raise self._writer.refuse_seek(offset != (self.tell() if whence == os.SEEK_SET else 0))

    def __enter__(self) -> Self:
        self._thread, self._is_entered = threading.current_thread(), True
        return super().__enter__()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if error is not None and is_failure(error):
            self._writer.note_failure(error)
        elif isinstance(error, GeneratorExit) and self._writer.watch.has_crashed():
            self._writer.forbid_replacing("the program has crashed")
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError(f"{self._writer.path!r}: a file that is being written cannot be pickled")


class WriteFile(_Writer, BinaryFile):
    """Sends its bytes in the background, to an upload that shows only once it is finished."""

    def __init__(
        self, write: Write, writer: ObjectWriter, mode: str, url: Callable[[], str]
    ) -> None:
        self._object_writer = writer
        unconfirmed_reads.open_writers[write.destination.path] = self._object_writer
        self._write = write
        self._url = url
        self._claims_to_seek = True
        self.path = write.destination.path
        self.mode = mode
        self.blocksize = write.largest_request
        self._take_charge()

    @property
    def closed(self) -> bool:
        """Whether it has been closed or discarded."""
        return self._object_writer.is_closed

    @property
    def autocommit(self) -> bool:
        """Whether `close` stores the object. If not, `commit` does."""
        return self._object_writer.autocommit

    @autocommit.setter
    def autocommit(self, value: bool) -> None:
        self._object_writer.autocommit = value

    def write(self, data: ReadableBuffer) -> int:
        """Take all of `data`, and return its length in bytes."""
        return self._object_writer.write(data)

    def flush(self) -> None:
        """Mark what an append keeps even if its caller then fails. It stores nothing yet."""
        if self.closed:
            raise closed_file(self.path)
        self._object_writer.flush()

    def close(self) -> None:
        """Store the object, or in a transaction leave that to `commit`. Raises if it fails."""
        self._object_writer.close()

    def tell(self) -> int:
        """The position. When appending, it counts the bytes that were there before."""
        return self._object_writer.tell()

    def writable(self) -> bool:
        """True."""
        return True

    def seekable(self) -> bool:
        """True until the first write, although `seek` is refused.

        Libraries ask for the position only of a seekable file. They need it to know whether to
        begin with a byte order mark or a header.
        """
        return self._claims_to_seek and not self._object_writer.content.size

    def _store_so_far(self) -> None:
        self.close()
        if self.autocommit and self.generation is not None:
            self._object_writer = self._write.sequel(self.generation)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.path}>"


class SeekableWriteFile(WriteFile):
    """Reads, seeks and truncates like a local file, and is uploaded at `close`."""

    def read(self, size: int | None = -1) -> bytes:
        """Up to `size` bytes from the position, or all that are left."""
        with self._writer.spool() as spool:
            return spool.read(-1 if size is None else size)

    def read1(self, size: int = -1) -> bytes:
        """The same as `read`."""
        return self.read(size)

    def readline(self, size: int | None = -1) -> bytes:
        """The next line with its newline, or at most `size` bytes of it."""
        with self._writer.spool() as spool:
            return spool.read_line(-1 if size is None else size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Move the position, and return it. It makes no request."""
        with self._writer.spool() as spool:
            return spool.seek(offset, whence)

    def truncate(self, size: int | None = None) -> int:
        """Resize the file to `size`, by default the position. Returns the new size."""
        with self._writer.spool() as spool:
            return spool.truncate(spool.tell() if size is None else size)

    def readable(self) -> bool:
        """True."""
        return True

    def seekable(self) -> bool:
        """True."""
        return True

    def _store_so_far(self) -> None:
        self.close()


class CompressedWriter(_Writer, io.BufferedIOBase):
    """Compresses into a binary writer, and unlike the codecs' own files closes it too."""

    closed = True

    def __init__(self, file: WriteFile, compress: Callable[..., Any]) -> None:
        self._codec = _open_codecs[id(self)] = compress(file, mode="w")
        self._position = 0
        self._is_compressing = False
        self.path = file.path
        self.mode = file.mode
        self.closed = False
        self._stack_on(file)

    def write(self, data: ReadableBuffer) -> int:
        """Compress all of `data`, and return its length in bytes."""
        writer, view = self._writer, as_bytes_view(self.path, data)
        with writer.lock:
            writer.check_usable()
            self._refuse_reentry()
            try:
                self._is_compressing = True
                self._codec.write(view)
            finally:
                self._is_compressing = False
            self._position += len(view)
        return len(view)

    def flush(self) -> None:
        """Mark what an append keeps even if its caller then fails. It stores nothing yet."""
        self._bottom.flush()

    def _is_empty(self) -> bool:
        return not self._position

    def tell(self) -> int:
        """How many bytes this file has been given, before compression."""
        return self._position

    def writable(self) -> bool:
        """True."""
        return True

    def seekable(self) -> bool:
        """True until the first write, as for the file under it."""
        return not self._position

    def close(self) -> None:
        """Store the object, or in a transaction leave that to `commit`. Raises if it fails."""
        self._writer.close_after(self._close_codec)

    def _refuse_reentry(self) -> None:
        """A codec that a signal handler has interrupted would put out a damaged stream."""
        if self._is_compressing and not self._writer.is_inherited:
            cause = "a compressed file cannot be used from inside its own write"
            raise StatusError(Code.FAILED_PRECONDITION, f"{self.path!r}: {cause}")

    def _close_codec(self) -> None:
        if not self.closed:
            self._refuse_reentry()
            self.closed = True
            _open_codecs.pop(id(self), None)
            self._codec.close()


class TextWriter(_Writer, io.TextIOWrapper):
    """Encodes text into a binary writer, and is stored or discarded as that is."""

    def __init__(self, file: WriteFile | CompressedWriter, **options: Any) -> None:
        # Python asks a seekable file for its position, which may cost an appender a request. Only
        # an encoding with a byte order mark needs it.
        encoding = options.get("encoding")
        file._bottom._claims_to_seek = encoding not in (None, "locale") and bool(
            "".encode(encoding)
        )
        io.TextIOWrapper.__init__(self, file, **options)  # type: ignore[type-var]
        self.path = file.path
        self._inner = file
        self._stack_on(file)

    def write(self, text: str) -> int:
        """Take all of `text`, and return its length in characters."""
        writer = self._file._object_writer  # type: ignore[union-attr]
        with writer.lock:  # Python's text files are not safe for threads
            writer.check_usable()
            return io.TextIOWrapper.write(self, text)

    def flush(self) -> None:
        """Hand pending text to the binary file. It stores nothing."""
        with self._writer.lock:
            if not self._writer.is_inherited:
                io.TextIOWrapper.flush(self)

    def tell(self) -> int:
        """The position of the binary file, in bytes."""
        self.flush()
        return self._inner.tell()

    def _is_empty(self) -> bool:
        self.flush()
        return self._inner._is_empty()

    def close(self) -> None:
        """Store the object, or in a transaction leave that to `commit`. Raises if it fails."""
        self._writer.close_after(self._close_layers)

    def _close_layers(self) -> None:
        try:
            if not self.closed and (self._inner is not self._file or not self._writer.is_failing()):
                self.flush()
        finally:
            if isinstance(self._inner, CompressedWriter):
                self._inner._close_codec()

    def detach(self) -> WriteFile | CompressedWriter:  # type: ignore[override]
        """Give up the binary file, which stays open, and return it."""
        self._inner._take_charge(self)
        io.TextIOWrapper.detach(self)
        return self._inner

    def seekable(self) -> bool:
        """False: text is written in order."""
        return False

    def _store_so_far(self) -> None:
        if self._inner is self._file:
            self.flush()
            self._bottom._store_so_far()
        else:
            self.close()


def stacked(
    file: WriteFile, compress: Callable[..., Any] | None, text: Mapping[str, Any] | None
) -> WriteFile | CompressedWriter | TextWriter:
    """`file` under a codec and under text with these options, each if given."""
    binary: WriteFile | CompressedWriter = file
    try:
        binary = CompressedWriter(file, compress) if compress else file
        return binary if text is None else TextWriter(binary, **text)
    except BaseException:
        binary.discard()
        raise
