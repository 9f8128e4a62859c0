import pickle
import signal

import pytest

from gcsblockfs import Code, OutOfRangeError, ReadResult, Status, StatusError
from gcsblockfs._base.status import as_status_error

BUILTINS = {
    FileNotFoundError: {Code.NOT_FOUND},
    FileExistsError: {Code.ALREADY_EXISTS},
    PermissionError: {Code.PERMISSION_DENIED, Code.UNAUTHENTICATED},
    TimeoutError: {Code.DEADLINE_EXCEEDED},
    OutOfRangeError: {Code.OUT_OF_RANGE},
}


def test_codes_have_their_canonical_numbers():
    names = (
        "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS "
        "PERMISSION_DENIED RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE "
        "UNIMPLEMENTED INTERNAL UNAVAILABLE DATA_LOSS UNAUTHENTICATED"
    )
    assert [(code, code.name) for code in Code] == list(enumerate(names.split()))


def test_only_ok_is_ok():
    assert [code for code in Code if Status(code, "").ok] == [Code.OK]
    assert ReadResult._fields == ("bytes_read", "status")


@pytest.mark.parametrize("code", list(Code)[1:], ids=lambda code: code.name)
def test_error_is_the_matching_builtin_before_and_after_pickling(code):
    original = StatusError(code, "the cause")
    for error in (original, pickle.loads(pickle.dumps(original))):
        assert isinstance(error, OSError)
        assert error.code is code
        assert error.status == Status(code, "the cause")
        assert (str(error), error.errno) == (f"{code.name}: the cause", original.errno)
        for builtin, codes in BUILTINS.items():
            assert isinstance(error, builtin) == (code in codes)


def test_partial_bytes_survive_pickling():
    error = OutOfRangeError(Code.OUT_OF_RANGE, "the end")
    error.partial = b"abc"
    assert pickle.loads(pickle.dumps(error)).partial == b"abc"


@pytest.mark.parametrize("code", [each for each in Code if each is not Code.OK])
def test_an_error_shows_its_message_wherever_it_is_read(code):
    made = StatusError(code, "the cause")
    for error in (made, pickle.loads(pickle.dumps(made))):
        assert (type(error), error.code) == (type(made), code)
        assert (error.args, error.strerror) == (("the cause",), "the cause")
        assert repr(error) == f"{type(made).__name__}('the cause')"


def test_what_a_signal_handler_raises_keeps_its_type():
    def handler(*_):
        raise KeyError("the caller's")

    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(KeyError, match="the caller's"):
            try:
                signal.raise_signal(signal.SIGUSR1)
            except KeyError as error:
                raise as_status_error(error, "bucket/x") from error
    finally:
        signal.signal(signal.SIGUSR1, previous)
