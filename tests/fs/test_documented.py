"""`help()` and an editor have a docstring and real types for all that a user can call."""

import inspect
import typing
from functools import cached_property

import pytest

import gcsblockfs
from gcsblockfs._fs.account import Account
from gcsblockfs._fs.async_files import AsyncReadFile, AsyncWriteFile
from gcsblockfs._fs.read_file import ReadFile
from gcsblockfs._fs.write_file import CompressedWriter, SeekableWriteFile, TextWriter, WriteFile

CLASSES = [
    gcsblockfs.GCSBlockFileSystem,
    gcsblockfs.RamCacheFileSystem,
    gcsblockfs.StatusFileSystem,
    gcsblockfs.RandomAccessFile,
    gcsblockfs.WritableFile,
    *(Account, AsyncReadFile, AsyncWriteFile, ReadFile),
    *(CompressedWriter, SeekableWriteFile, TextWriter, WriteFile),
]


def public_functions(cls):
    """Methods and properties, without those that fsspec and `io` define."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property | cached_property):
            member = getattr(member, "fget", None) or member.func
        is_ours = inspect.isfunction(member) and member.__module__.startswith("gcsblockfs")
        if is_ours and not name.startswith("_"):
            yield name, member


def is_vague(function):
    """Only `*args` and `**kwargs`, which take other filesystems' options, may be `Any`."""
    signature = inspect.signature(function)
    named = [p for p in signature.parameters.values() if not str(p).startswith("*")][1:]
    annotations = {signature.return_annotation, *(each.annotation for each in named)}
    return bool(annotations & {"Any", typing.Any, signature.empty})


@pytest.mark.parametrize("cls", CLASSES)
def test_every_public_method_has_a_docstring_and_types(cls):
    functions = dict(public_functions(cls))
    assert functions
    assert cls.__doc__
    assert [name for name, function in functions.items() if not function.__doc__] == []
    assert [name for name, function in functions.items() if is_vague(function)] == []


@pytest.mark.parametrize("name", ["ls", "find", "walk", "du", "glob", "open"])
def test_overloads_take_the_arguments_of_their_method(name):
    method = getattr(gcsblockfs.GCSBlockFileSystem, name)
    overloads = typing.get_overloads(method)
    assert len(overloads) > 1
    for each in overloads:
        assert [*inspect.signature(each).parameters] == [*inspect.signature(method).parameters]
        assert not is_vague(each)
