"""A change made by this process shows at once in all its filesystems."""

import pytest

PATH = "bucket/d/x"


def append(fs):
    with fs.open(PATH, "ab") as file:
        file.write(b"+")


def view(fs):
    content = fs.cat_file(PATH) if fs.exists(PATH) else None
    sizes = {info["name"]: info["size"] for info in fs.ls("bucket", detail=True)}
    return (
        content,
        fs.isdir("bucket/d"),
        "bucket/d" in sizes,
        fs.du("bucket", total=False).get(PATH),
    )


@pytest.mark.parametrize("options", [{}, {"max_bytes": "3MiB"}], ids=["same cache", "other cache"])
@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        (None, lambda fs: fs.pipe(PATH, b"new"), b"new"),
        (None, lambda fs: fs.mv("bucket/other", PATH), b"other"),
        (b"old", lambda fs: fs.write_text(PATH, "new"), b"new"),
        (b"old", append, b"old+"),
        (b"old", lambda fs: fs.touch(PATH), b""),
        (b"old", lambda fs: fs.copy("bucket/other", PATH), b"other"),
        (b"old", lambda fs: fs.merge(PATH, [PATH, "bucket/other"]), b"oldother"),
        (b"old", lambda fs: fs.mv(PATH, "bucket/away"), None),
        (b"old", lambda fs: fs.rm([PATH, "bucket/other"]), None),
        (b"old", lambda fs: fs.rm("bucket/d", recursive=True), None),
    ],
)
def test_a_change_shows_through_a_warm_cache(make_fs, server, options, before, change, after):
    def expected(data):
        return data, data is not None, data is not None, None if data is None else len(data)

    server.put("bucket/other", b"other")
    if before is not None:
        server.put(PATH, before)
    watcher = make_fs(metadata_ttl=float("inf"), **options)
    assert view(watcher) == expected(before)
    change(make_fs())
    assert view(watcher) == expected(after)


def test_a_listing_overtaken_by_a_write_is_not_kept(fs, server):
    server.page_size = 1
    fs.pipe({"bucket/m": b"", "bucket/n": b""})
    server.inject("call", operation="list", skip=1, hook=lambda _: fs.pipe("bucket/a", b""))
    assert fs.ls("bucket") == ["bucket/m", "bucket/n"]
    assert fs.ls("bucket") == ["bucket/a", "bucket/m", "bucket/n"]
