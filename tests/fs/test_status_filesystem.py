"""The operation table of the C filesystem API."""

import gc
import inspect

import pytest
from helpers import KiB, in_threads, raises_code, random_bytes

from gcsblockfs import Code, GCSBlockFileSystem, RandomAccessFile, StatusFileSystem, WritableFile

FILE, DIR, EMPTY_DIR, NONE = "bucket/dir/file", "bucket/dir", "bucket/hollow", "bucket/none"
MISSING, WRONG_KIND = Code.NOT_FOUND, Code.FAILED_PRECONDITION


@pytest.fixture
def api(fs, server):
    objects = {FILE: b"0123456789", f"{DIR}/sub/deep": b"", f"{EMPTY_DIR}/": b"", f"{DIR}2": b""}
    for path, data in objects.items():
        server.put(path, data)
    return StatusFileSystem(fs)


@pytest.mark.parametrize(
    ("operation", "failures"),
    {
        "new_random_access_file": {
            NONE: MISSING,
            DIR: WRONG_KIND,
            f"{EMPTY_DIR}/": WRONG_KIND,
            "bucket": WRONG_KIND,
        },
        "new_writable_file": {DIR: WRONG_KIND, EMPTY_DIR: WRONG_KIND, "bucket": WRONG_KIND},
        "new_appendable_file": {DIR: WRONG_KIND},
        "new_read_only_memory_region_from_file": {
            NONE: MISSING,
            DIR: WRONG_KIND,
            f"{DIR}2": Code.INVALID_ARGUMENT,
        },
        "create_dir": {
            DIR: Code.ALREADY_EXISTS,
            FILE: Code.ALREADY_EXISTS,
            "bucket": Code.ALREADY_EXISTS,
            f"{NONE}/x": MISSING,
            "absent/x": MISSING,
            f"{FILE}/x": WRONG_KIND,
        },
        "recursively_create_dir": {
            FILE: WRONG_KIND,
            f"{FILE}/x/y": WRONG_KIND,
            "absent/x": MISSING,
        },
        "delete_file": {NONE: MISSING, DIR: WRONG_KIND, f"{EMPTY_DIR}/": WRONG_KIND},
        "delete_dir": {NONE: MISSING, FILE: WRONG_KIND, DIR: WRONG_KIND, "bucket": WRONG_KIND},
        "delete_recursively": {NONE: MISSING, "absent": MISSING},
        "stat": {NONE: MISSING, "absent": MISSING},
        "is_directory": {NONE: MISSING},
        "get_file_size": {NONE: MISSING, DIR: WRONG_KIND},
        "get_children": {NONE: MISSING, FILE: WRONG_KIND},
        "get_matching_paths": {"absent/*": MISSING},
    }.items(),
)
def test_a_failure_has_its_code_and_changes_nothing(api, server, operation, failures):
    before = server.names("bucket")
    for path, code in failures.items():
        with raises_code(code):
            getattr(api, operation)(f"gs://{path}")
    assert server.names("bucket") == before


@pytest.mark.parametrize(
    ("offset", "n", "data"),
    [
        (0, 10, b"0123456789"),
        (3, 2, b"34"),
        (4, 0, b""),
        (99, 0, b""),
        (8, 3, b"89"),
        (10, 1, b""),
        (99, 1, b""),
    ],
)
def test_a_read_is_ok_only_for_exactly_n_bytes(api, offset, n, data):
    file, buffer = api.new_random_access_file(FILE), bytearray(b"." * n)
    count, status = file.read_into(offset, buffer)
    assert (count, buffer) == (len(data), data.ljust(n, b"."))
    if len(data) == n:
        assert (status.code, file.read(offset, n)) == (Code.OK, data)
    else:
        with raises_code(Code.OUT_OF_RANGE) as caught:
            file.read(offset, n)
        assert (status.code, caught.value.partial) == (Code.OUT_OF_RANGE, data)


def test_a_failed_read_leaves_the_buffer_alone(api, server):
    server.put("bucket/large", bytes(2048 * KiB))
    file, buffer = api.new_random_access_file("bucket/large"), bytearray(b"kept")
    server.put("bucket/large", b"replaced")
    results = [file.read_into(-1, buffer), file.read_into(1500 * KiB, buffer)]
    file.close()
    results.append(file.read_into(0, buffer))
    codes = [Code.INVALID_ARGUMENT, Code.FAILED_PRECONDITION, Code.FAILED_PRECONDITION]
    assert [(count, status.code) for count, status in results] == [(-1, code) for code in codes]
    assert buffer == b"kept"


def test_threads_share_a_random_access_file(api, server):
    server.put("bucket/large", data := random_bytes(1600 * KiB))
    with api.new_random_access_file("bucket/large") as file:
        pieces = in_threads(lambda at: file.read(at, 200 * KiB), range(0, len(data), 200 * KiB))
    assert b"".join(pieces) == data


@pytest.mark.parametrize(
    ("opener", "start"), [("new_writable_file", b""), ("new_appendable_file", b"0123456789")]
)
def test_what_sync_covered_is_readable_by_others(api, server, opener, start):
    file = getattr(api, opener)(FILE)
    assert file.tell() == len(start)
    file.append(b"a")
    file.sync()
    assert server.get(FILE) == start + b"a"
    file.append(b"b")
    file.flush()
    file.append(b"c")
    assert file.tell() == len(start) + 3
    file.close()
    assert (server.get(FILE), api.get_children(DIR)) == (start + b"abc", ["file", "sub"])
    for call in (lambda: file.append(b"d"), file.tell, file.flush, file.sync):
        with raises_code(Code.FAILED_PRECONDITION):
            call()


def test_an_exception_drops_only_what_was_not_synced(api, server):
    with pytest.raises(KeyError), api.new_writable_file(NONE) as file:
        file.append(b"synced")
        file.sync()
        file.append(b"dropped")
        raise KeyError
    assert server.get(NONE) == b"synced"


def test_nothing_is_appended_after_a_failed_sync(api, server):
    file = api.new_appendable_file(FILE)
    file.append(b"lost")
    server.inject("status", operation="upload", status=403)
    for call in (file.sync, lambda: file.append(b"more"), file.close):
        with raises_code(Code.PERMISSION_DENIED):
            call()
    assert server.get(FILE) == b"0123456789"


def test_a_memory_region_is_read_only(api):
    region = api.new_read_only_memory_region_from_file(FILE)
    assert (bytes(region), region.readonly) == (b"0123456789", True)


def test_created_directories_last_until_deleted(api):
    api.create_dir(NONE)
    for _ in range(2):
        api.recursively_create_dir(f"{NONE}/a/b/")
    api.delete_dir(f"{NONE}/a/b")
    assert (api.get_children(NONE), api.get_children(f"{NONE}/a")) == (["a"], [])


@pytest.mark.parametrize(
    ("operation", "path", "left"),
    [
        ("delete_file", FILE, ["dir/sub/deep", "dir2", "hollow/"]),
        ("delete_recursively", FILE, ["dir/sub/deep", "dir2", "hollow/"]),
        ("delete_recursively", DIR, ["dir2", "hollow/"]),
        ("delete_recursively", EMPTY_DIR, ["dir/file", "dir/sub/deep", "dir2"]),
        ("delete_recursively", "bucket", []),
    ],
)
def test_deleting(api, server, operation, path, left):
    getattr(api, operation)(path)
    assert server.names("bucket") == left


def test_a_failed_recursive_delete_counts_what_is_left(api, server):
    server.inject("status", operation="delete", name="dir/sub/deep", status=403)
    with raises_code(Code.PERMISSION_DENIED) as caught:
        api.delete_recursively(DIR)
    assert (caught.value.undeleted_files, caught.value.undeleted_dirs) == (1, 2)


@pytest.mark.parametrize("operation", ["rename_file", "copy_file"])
def test_rename_and_copy_take_only_files(api, server, operation):
    call = getattr(api, operation)
    for source, target, code in [
        (NONE, FILE, MISSING),
        (DIR, NONE, WRONG_KIND),
        (FILE, DIR, WRONG_KIND),
    ]:
        with raises_code(code):
            call(source, target)
    call(FILE, f"gs://{FILE}")
    call(FILE, f"{DIR}2")
    assert (server.get(f"{DIR}2"), api.path_exists(FILE)) == (
        b"0123456789",
        operation == "copy_file",
    )


def test_questions(api, fs):
    length, mtime_nsec, is_directory = api.stat(FILE)
    assert (length, api.get_file_size(FILE), is_directory) == (10, 10, False)
    assert mtime_nsec / 1e9 == pytest.approx(fs.modified(FILE).timestamp(), abs=1e-3)
    assert [api.is_directory(path) for path in (FILE, DIR, EMPTY_DIR, "bucket")] == [
        False,
        True,
        True,
        True,
    ]
    assert api.get_children("bucket") == ["dir", "dir2", "hollow"]
    assert api.get_matching_paths(f"gs://{DIR}/*") == [f"gs://{FILE}", f"gs://{DIR}/sub"]
    assert api.get_matching_paths(f"{NONE}/*") == []
    assert api.translate_name("gs://bucket/a//b") == "bucket/a//b"


def test_paths_exist_gives_a_status_each(api, server):
    server.inject("status", name="secret", status=403, times=None)
    codes = [status.code for status in api.paths_exist([FILE, DIR, NONE, "bucket/secret"])]
    assert codes == [Code.OK, Code.OK, Code.NOT_FOUND, Code.PERMISSION_DENIED]
    with raises_code(Code.PERMISSION_DENIED):
        api.path_exists("bucket/secret")


@pytest.mark.options(metadata_ttl=5)
def test_flush_caches_shows_the_changes_of_others(api, server):
    server.put(NONE, b"", age=3600)
    assert api.path_exists(NONE)
    server.delete(NONE)
    assert api.path_exists(NONE)
    api.flush_caches()
    assert not api.path_exists(NONE)


@pytest.mark.parametrize("kind", [StatusFileSystem, RandomAccessFile, WritableFile])
def test_an_editor_shows_a_docstring_and_types_for_every_method(kind):
    methods = [each for name, each in inspect.getmembers(kind, callable) if name[0] != "_"]
    assert len(methods) >= 3
    for method in methods:
        assert inspect.getdoc(method), method
        assert "Any" not in str(inspect.signature(method)), method


def test_a_directory_that_only_makedirs_made_still_gets_its_marker(fs, server):
    fs.makedirs("bucket/made/deep")
    StatusFileSystem(fs).recursively_create_dir("bucket/made/deep")
    assert {"made/", "made/deep/"} <= set(server.names("bucket"))


def test_files_that_outlive_their_filesystems_share_one_cache(server):
    server.put(FILE, data := random_bytes(64 * KiB))
    options = {**server.storage_options, "max_bytes": 7777 * KiB, "skip_instance_cache": True}
    files = []
    for _ in range(3):
        files.append(StatusFileSystem(GCSBlockFileSystem(**options)).new_random_access_file(FILE))
        assert files[-1].read(0, len(data)) == data
        gc.collect()
    assert server.bytes_sent == len(data)
