"""The status codes of TensorFlow's C filesystem API, and the errors that carry them."""

from __future__ import annotations

import enum
import errno
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from gcsblockfs._base.signals import raised_by_signal_handler


class Code(enum.IntEnum):
    """The canonical status codes."""

    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


@dataclass(frozen=True)
class Status:
    """The outcome of an operation."""

    code: Code
    message: str = ""

    @property
    def ok(self) -> bool:
        return self.code == Code.OK


OK = Status(Code.OK)


class ReadResult(NamedTuple):
    """What `read_into` returns: a count with `OK` or `OUT_OF_RANGE`, otherwise -1."""

    bytes_read: int
    status: Status


class StatusError(OSError):
    """A failure with a status code.

    Like `OSError` itself, the constructor picks a subclass by the code, so that
    `StatusError(Code.NOT_FOUND, ...)` is also a `FileNotFoundError`.
    """

    def __new__(cls, code: Code, message: str = "") -> StatusError:
        return super().__new__(_CLASS_BY_CODE.get(code, cls) if cls is StatusError else cls)

    def __init__(self, code: Code, message: str = "") -> None:
        # `OSError.__init__` does nothing for a class with a `__new__` of its own.
        self.args = (message,)
        self.strerror = message
        self.code = Code(code)
        self.message = message
        self.errno = _ERRNO_BY_CODE.get(self.code)

    @property
    def status(self) -> Status:
        return Status(self.code, self.message)

    def __str__(self) -> str:
        return f"{self.code.name}: {self.message}"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.message), self.__dict__


class OutOfRangeError(StatusError):
    """A read met the end of the file. `partial` holds the bytes before it."""

    partial: bytes = b""


class NotFoundError(StatusError, FileNotFoundError):
    """A missing object or bucket, and nothing else: Zarr turns this one into fill values."""


class AlreadyExistsError(StatusError, FileExistsError):
    pass


class RefusedError(StatusError, PermissionError):
    pass


class DeadlineError(StatusError, TimeoutError):
    pass


class UsageError(StatusError, ValueError):
    """The caller's mistake, for which Python's own files raise `ValueError`."""


class UnimplementedError(StatusError, NotImplementedError):
    pass


_CLASS_BY_CODE: dict[Code, type[StatusError]] = {
    Code.NOT_FOUND: NotFoundError,
    Code.ALREADY_EXISTS: AlreadyExistsError,
    Code.PERMISSION_DENIED: RefusedError,
    Code.UNAUTHENTICATED: RefusedError,
    Code.DEADLINE_EXCEEDED: DeadlineError,
    Code.INVALID_ARGUMENT: UsageError,
    Code.OUT_OF_RANGE: OutOfRangeError,
    Code.UNIMPLEMENTED: UnimplementedError,
}

_ERRNO_BY_CODE = {
    Code.NOT_FOUND: errno.ENOENT,
    Code.ALREADY_EXISTS: errno.EEXIST,
    Code.PERMISSION_DENIED: errno.EACCES,
    Code.UNAUTHENTICATED: errno.EACCES,
    Code.DEADLINE_EXCEEDED: errno.ETIMEDOUT,
    Code.INVALID_ARGUMENT: errno.EINVAL,
}

_CODE_BY_BUILTIN: dict[type[Exception], Code] = {
    FileNotFoundError: Code.NOT_FOUND,
    FileExistsError: Code.ALREADY_EXISTS,
    PermissionError: Code.PERMISSION_DENIED,
    TimeoutError: Code.DEADLINE_EXCEEDED,
    ConnectionError: Code.UNAVAILABLE,
    IsADirectoryError: Code.FAILED_PRECONDITION,
    NotADirectoryError: Code.FAILED_PRECONDITION,
    MemoryError: Code.RESOURCE_EXHAUSTED,
    NotImplementedError: Code.UNIMPLEMENTED,
    ValueError: Code.INVALID_ARGUMENT,
}


def as_status_error(error: Exception, subject: str) -> StatusError:
    """Give `error` the nearest status code, keeping it as the cause.

    What the caller's signal handler raised is not ours to retype, and is raised again.
    """
    if isinstance(error, StatusError):
        return error
    if raised_by_signal_handler(error):
        raise error
    nearest = (code for kind, code in _CODE_BY_BUILTIN.items() if isinstance(error, kind))
    converted = StatusError(
        next(nearest, Code.UNKNOWN), f"{subject}: {type(error).__name__}: {error}"
    )
    converted.__cause__ = error
    return converted


def own_copy(error: StatusError) -> StatusError:
    """Copy an error that several threads share, since raising one rewrites its traceback."""
    copy = OSError.__new__(type(error))
    copy.__dict__.update(error.__dict__)
    copy.args, copy.errno, copy.__cause__ = error.args, error.errno, error.__cause__
    copy.strerror = error.strerror
    return copy


def invalid(message: str) -> StatusError:
    return StatusError(Code.INVALID_ARGUMENT, message)


def not_found(path: str) -> StatusError:
    return StatusError(Code.NOT_FOUND, f"{path!r}: no such object")


def closed_file(path: str) -> StatusError:
    return UsageError(Code.FAILED_PRECONDITION, f"{path!r}: I/O operation on closed file")


def interrupted(path: str) -> StatusError:
    return StatusError(Code.CANCELLED, f"{path!r}: the upload was interrupted")


def out_of_range(message: str, partial: bytes) -> OutOfRangeError:
    error = OutOfRangeError(Code.OUT_OF_RANGE, message)
    error.partial = partial
    return error


def read_result(read: Callable[[int], bytes], buffer: Any, subject: str) -> ReadResult:
    """Fill `buffer` from the raising form of a read. A failure leaves the buffer unchanged."""
    try:
        view = memoryview(buffer).cast("B")
    except TypeError as error:
        return ReadResult(-1, invalid(f"{subject}: unusable buffer: {error}").status)
    if view.readonly:
        return ReadResult(-1, invalid(f"{subject}: the buffer is read-only").status)
    try:
        data, status = read(len(view)), OK
    except OutOfRangeError as error:
        data, status = error.partial, error.status
    except StatusError as error:
        return ReadResult(-1, error.status)
    view[: len(data)] = data
    return ReadResult(len(data), status)
