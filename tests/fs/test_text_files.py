"""Text files as people save them behave as they do on a local disk."""

import fsspec
import pytest

TEXT = "name,caf\u00e9\r\n1,\u20ac\n2,old mac\r3,no last newline"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]


def read_in_every_way(file):
    first, position = file.readline(), file.tell()
    rest = file.read()
    file.seek(position)
    again = file.read(3)
    file.seek(0)
    return first, rest, again, list(file)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_reading(fs, server, tmp_path, encoding):
    server.put("bucket/x", TEXT.encode(encoding))
    (local := tmp_path / "x").write_bytes(TEXT.encode(encoding))
    for newline in (None, "", "\r\n"):
        options = {"encoding": encoding, "newline": newline}
        with open(local, **options) as file:
            expected = read_in_every_way(file)
        for opened in (
            fs.open("bucket/x", "r", **options),
            fsspec.core.OpenFile(fs, "bucket/x", "r", **options),
        ):
            with opened as file:
                assert read_in_every_way(file) == expected
    with open(local, "rb") as expected, fs.open("bucket/x") as file:
        assert list(file) == list(expected)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("modes", "newline"), [("wa", None), ("xa", ""), ("aa", "\r\n")])
def test_writing_then_appending(fs, server, tmp_path, encoding, modes, newline):
    for mode in modes:
        options = {"encoding": encoding, "newline": newline}
        with (
            open(tmp_path / "x", mode, **options) as local,
            fs.open("bucket/x", mode, **options) as file,
        ):
            assert file.write(TEXT) == local.write(TEXT)
        assert server.get("bucket/x") == (tmp_path / "x").read_bytes()


def test_errors_are_handled_as_asked(fs, server):
    server.put("bucket/x", b"caf\xe9")
    with pytest.raises(UnicodeDecodeError):
        fs.read_text("bucket/x", encoding="utf-8")
    assert fs.read_text("bucket/x", encoding="utf-8", errors="replace") == "caf\ufffd"
    with pytest.raises(UnicodeEncodeError):
        fs.write_text("bucket/x", TEXT, encoding="ascii")
    assert server.get("bucket/x") == b"caf\xe9"
