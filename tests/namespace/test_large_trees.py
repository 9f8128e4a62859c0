"""What searches cost where a tree fills many pages, and that they find the same all the same."""

import random
import re

import pytest
from fsspec.utils import glob_translate
from helpers import operations, raises_code

from gcsblockfs import Code


def lists(server):
    return operations(server).count("list")


@pytest.fixture
def runs(server):
    """Four runs, each with five pages of checkpoints."""
    server.page_size = 20
    for run in range(4):
        server.put(f"bucket/runs/{run}/meta.json", b"{}")
        for step in range(100):
            server.put(f"bucket/runs/{run}/ckpt/{step:03}", b"x")


def test_a_glob_lets_the_server_filter(fs, server, runs):
    assert fs.glob("bucket/runs/*/meta.json") == [f"bucket/runs/{n}/meta.json" for n in range(4)]
    assert lists(server) == 1


@pytest.mark.parametrize(
    "search",
    [
        lambda fs: fs.glob("bucket/runs/*/ckpt"),
        lambda fs: fs.glob("bucket/runs/*/*"),
        lambda fs: fs.find("bucket/runs", maxdepth=2, withdirs=True),
    ],
)
def test_a_shallow_search_does_not_page_through_what_lies_deeper(fs, server, runs, search):
    assert [name for name in search(fs) if "ckpt" in name] == [
        f"bucket/runs/{run}/ckpt" for run in range(4)
    ]
    assert lists(server) == 1 + 1 + 4


def test_a_glob_works_where_the_server_has_none(fs, server, runs):
    server.inject("status", operation="list", status=400)
    assert len(fs.glob("bucket/runs/*/meta.json")) == 4
    assert lists(server) == 1 + 1 + 1 + 4


@pytest.mark.parametrize("seed", range(4))
def test_globs_and_walks_agree_with_the_names(make_fs, server, seed):
    rng, server.page_size = random.Random(seed), [2, 5, 20, 1000][seed]
    parts = ["a", "b", "ab", "a.b", "{a,b}", "\\", "é"]
    names = {"/".join(["bucket", *rng.choices(parts, k=rng.randint(1, 4))]) for _ in range(60)}
    for name in names:
        server.put(name, b"x")
    every = names | {name[: m.start()] for name in names for m in re.finditer("/", name)}
    fs = make_fs(metadata_ttl=0)
    for _ in range(40):
        middle = rng.choices([*parts, "*", "*", "**", "?", "[ab]*", "[!a]"], k=rng.randint(1, 2))
        pattern = "/".join(["bucket", *middle, rng.choice([*parts, "*", "*b"])])
        assert fs.glob(pattern) == sorted(filter(re.compile(glob_translate(pattern)).match, every))
    assert list(make_fs().walk("bucket")) == list(fs.walk("bucket"))


@pytest.fixture
def bushy(server):
    """41 directories in two pages."""
    server.page_size = 50
    for number in range(96):
        server.put(f"bucket/t/{number // 12}/{number % 4}/{number}", b"x")


def test_walk_costs_pages_not_directories(fs, server, bushy):
    server.put("bucket/t/0/empty/", b"")
    walked = {root: files for root, _, files in fs.walk("bucket/t")}
    assert (len(walked), sum(map(len, walked.values())), walked["bucket/t/0/empty"]) == (42, 96, [])
    assert lists(server) == 1 + 2


def test_a_flat_walk_needs_only_the_right_to_list(make_fs, server, bushy):
    server.grant("lister", ["list"])
    assert (len(list(make_fs(token="lister").walk("bucket/t"))), lists(server)) == (41, 1 + 2)


def test_a_walk_that_stops_early_is_cheap(fs, server, bushy):
    next(fs.walk("bucket/t"))
    assert operations(server) == ["list"]


def test_a_walk_lists_nothing_pruned_or_too_deep(fs, server, bushy):
    for _, directories, _ in fs.walk("bucket/t"):
        del directories[1:]
    assert {each.query["prefix"] for each in server.requests} == {"t/", "t/0/", "t/0/0/"}
    assert len(list(fs.walk("bucket/t", maxdepth=2))) == 9
    assert not [each for each in server.requests if "delimiter" not in each.query]


def test_a_walk_gives_up_a_flat_listing_that_saves_nothing(fs, server, runs):
    for _, directories, _ in fs.walk("bucket/runs"):
        directories[:] = [name for name in directories if name != "ckpt"]
    assert lists(server) == 1 + 1 + 4


def test_a_walk_sees_what_this_process_writes_meanwhile(fs, bushy):
    for root, _, files in fs.walk("bucket/t"):
        if root == "bucket/t/0":
            fs.pipe("bucket/t/7/new", b"")
        if root == "bucket/t/7":
            late = files
    assert late == ["new"]


@pytest.mark.parametrize(("count", "pages"), [(1, 1), (19, 1), (30, 2), (500, 6)])
def test_ls_stops_after_max_results(fs, server, runs, count, pages):
    server.put("bucket/runs/0/ckpt/", b"")
    names = [f"bucket/runs/0/ckpt/{step:03}" for step in range(100)]
    assert fs.ls("bucket/runs/0/ckpt", max_results=count) == names[:count]
    assert lists(server) == pages
    assert fs.ls("bucket/runs/0/ckpt") == names


@pytest.mark.parametrize(
    ("call", "options"),
    [
        ("ls", {"max_results": 0}),
        ("ls", {"delimiter": "-"}),
        ("ls", {"generation": 5}),
        ("find", {"max_results": 5}),
        ("glob", {"versions": True}),
        ("glob", {"prefix": "a"}),
        ("walk", {"on_error": "rise"}),
        ("rm", {"if_generation_match": 5}),
    ],
)
def test_an_argument_that_cannot_work_is_refused(fs, call, options):
    with raises_code(Code.INVALID_ARGUMENT, next(iter(options))):
        getattr(fs, call)("bucket/d", **options)


@pytest.mark.parametrize("call", ["info", "find", "du", "glob", "walk"])
@pytest.mark.options(metadata_ttl=5)
def test_refresh_asks_again(fs, server, call):
    server.put("bucket/d/x", b"x")
    path = {"info": "bucket/d/x", "glob": "bucket/d/*"}.get(call, "bucket/d")

    def ask(**options):
        answer = getattr(fs, call)(path, **options)
        return list(answer) if call == "walk" else answer

    before = ask()
    server.put("bucket/d/x", b"longer")
    server.put("bucket/d/y", b"y")
    assert ask() == before != ask(refresh=True)
