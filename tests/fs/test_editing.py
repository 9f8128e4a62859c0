"""Mode `r+b`."""

import gzip
import io
import zipfile

import fsspec
import h5py
import pytest
from helpers import MiB, raises_code, random_bytes
from scripts import run_script

from gcsblockfs import Code

PATH = "bucket/file"


@pytest.mark.parametrize("size", [0, 10, 3 * MiB])
@pytest.mark.parametrize("mode", ["r+b", "rb+"])
def test_it_acts_as_a_local_file_and_keeps_the_metadata(server, fs, tmp_path, size, mode):
    (local := tmp_path / "file").write_bytes(data := random_bytes(size))
    server.put(PATH, data, contentType="a/b", metadata={"k": "v"}, storageClass="NEARLINE")
    seen = []
    for opened in (local.open(mode), fs.open(PATH, mode)):
        with opened as file:
            steps = [file.read(4), file.write(b"new"), file.seek(0, 2), file.write(b"end")]
            seen.append([*steps, file.seek(2), file.read(9), file.tell()])
    assert (seen[0], server.get(PATH)) == (seen[1], local.read_bytes())
    info = fs.info(PATH)
    assert (info["contentType"], info["metadata"]) == ("a/b", {"k": "v"})
    assert info["storageClass"] == "NEARLINE"


def test_zip_and_hdf5_files_grow(server, fs):
    with fs.open(PATH, "wb") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a", b"1")
    with fsspec.open(f"gcsblock://{PATH}", "r+b", **server.storage_options) as file:
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr("b", b"2")
        assert not file.closed
    assert zipfile.ZipFile(io.BytesIO(server.get(PATH))).namelist() == ["a", "b"]
    for mode, its_mode, key in [("w+b", "w", "a"), ("r+b", "r+", "b")]:
        with fs.open(PATH, mode) as file, h5py.File(file, its_mode) as store:
            store[key] = [1]
    assert list(h5py.File(io.BytesIO(server.get(PATH)))) == ["a", "b"]


@pytest.mark.parametrize("rival", [b"rival", None])
@pytest.mark.options(parallel_upload=True, immutable="bucket")
def test_a_lost_race_is_an_error_and_keeps_the_rival_s_change(server, fs, rival):
    server.put(PATH, b"first"), fs.cat_file(PATH), server.put(PATH, b"second")
    with raises_code(Code.FAILED_PRECONDITION, PATH), fs.open(PATH, "r+b") as file:
        assert file.read() == b"second"
        file.write(b"ours"), server.put(PATH, rival) if rival else server.delete(PATH)
    assert [server.get(f"bucket/{name}") for name in server.names("bucket")] == [rival] * bool(
        rival
    )


def test_only_a_change_that_ends_well_is_stored(server, fs):
    generation = str(server.put(PATH, b"old", metadata={"k": "v"}))
    with fs.open(PATH, "r+b") as file:
        assert file.read() == b"old"
    with pytest.raises(KeyError), fs.open(PATH, "r+b") as file:
        file.truncate(0)
        raise KeyError
    assert fs.info(PATH)["generation"] == generation
    with fs.open(PATH, "r+b") as file:
        file.metadata["k"] = "w"
    assert (server.get(PATH), fs.info(PATH)["metadata"]) == (b"old", {"k": "w"})


def test_what_cannot_be_edited_is_refused_at_the_open(server, fs):
    with pytest.raises(FileNotFoundError, match=PATH):
        fs.open(PATH, "r+b")
    server.put(PATH, gzip.compress(b"text"), contentEncoding="gzip")
    with raises_code(Code.FAILED_PRECONDITION, "gzip"):
        fs.open(PATH, "r+b")
    server.put(PATH, b"plain")
    with raises_code(Code.FAILED_PRECONDITION, "generation"):
        fs.open(PATH, "r+b", if_generation_match=1)


def test_a_rival_s_change_of_metadata_is_not_undone(server, fs):
    server.put(PATH, b"old")
    with raises_code(Code.FAILED_PRECONDITION), fs.open(PATH, "r+b") as file:
        file.write(b"new"), fs.setxattrs(PATH, key="rival")
    assert fs.getxattr(PATH, "key") == "rival"


def test_an_edit_that_is_unfinished_at_exit_leaves_the_object(server):
    zipfile.ZipFile(archive := io.BytesIO(), "w").close()
    server.put(PATH, archive.getvalue())
    code = f"""
        import zipfile
        archive = zipfile.ZipFile(make_fs().open("{PATH}", "r+b"), "a")
        archive.writestr("a", "1")
    """
    run_script(server, code)
    assert server.get(PATH) == archive.getvalue()
