"""Random operations, through caches that never expire, agree with a dict."""

import contextlib
import random

import pytest

DIRECTORIES = ["bucket/a", "bucket/a/b", "bucket/ab", "bucket/c d"]
PATHS = [f"{folder}/{leaf}" for folder in ["bucket", *DIRECTORIES] for leaf in ("x", "x#1")]


def raises_if(condition, kind):
    return pytest.raises(kind) if condition else contextlib.nullcontext()


def under(model, folder):
    return sorted(path for path in model if path.startswith(f"{folder}/"))


def change(fs, model, rng):
    path, other = rng.sample(PATHS, 2)
    folder, data = rng.choice(DIRECTORIES), rng.randbytes(rng.choice([0, 1, 100, 10_000]))
    match action := rng.choice(
        ["wb", "wb", "ab", "xb", "pipe", "abort", "copy", "mv", "rm", "rmtree", "mvtree"]
    ):
        case "wb" | "ab" | "xb":
            with raises_if(action == "xb" and path in model, FileExistsError):
                with fs.open(path, action) as file:
                    file.write(data)
                model[path] = (model.get(path, b"") if action == "ab" else b"") + data
        case "pipe":
            fs.pipe({path: data, other: data[::-1]})
            model.update({path: data, other: data[::-1]})
        case "abort":
            with pytest.raises(KeyError), fs.open(path, "wb") as file:
                file.write(data)
                raise KeyError
        case "copy" | "mv":
            with raises_if(path not in model, FileNotFoundError):
                getattr(fs, action)(path, other)
                model[other] = model.pop(path) if action == "mv" else model[path]
        case "rm":
            with raises_if(model.pop(path, None) is None, FileNotFoundError):
                fs.rm(path)
        case "rmtree" | "mvtree":
            inside = {name: model.pop(name) for name in under(model, folder)}
            with raises_if(not inside, FileNotFoundError):
                if action == "rmtree":
                    fs.rm(folder, recursive=True)
                else:
                    target = "bucket/ab" if folder == "bucket/c d" else "bucket/c d"
                    fs.mv(f"{folder}/", f"{target}/", recursive=True)
                    model.update({target + name[len(folder) :]: inside[name] for name in inside})


def check(fs, model, rng):
    for path in rng.sample(PATHS, 3):
        assert fs.exists(path) == (path in model)
        with raises_if(path not in model, FileNotFoundError), fs.open(path) as file:
            assert (file.read(), fs.size(path)) == (model[path], len(model[path]))
    folder = rng.choice(DIRECTORIES)
    inside = under(model, folder)
    assert fs.isdir(folder) == bool(inside)
    assert fs.du(folder, total=False) == {path: len(model[path]) for path in inside}
    with raises_if(not inside, FileNotFoundError):
        children = {path[len(folder) + 1 :].partition("/")[0] for path in inside}
        assert fs.ls(folder) == sorted(f"{folder}/{child}" for child in children)


@pytest.mark.parametrize("seed", range(4))
def test_random_operations(make_fs, server, seed):
    rng, model, server.page_size = random.Random(seed), {}, 3
    forever = {"metadata_ttl": float("inf")}
    filesystems = [make_fs(**forever), make_fs(**forever, max_bytes="5MiB")]
    for _ in range(80):
        change(rng.choice(filesystems), model, rng)
        check(rng.choice(filesystems), model, rng)
    assert {
        f"bucket/{name}": server.get(f"bucket/{name}") for name in server.names("bucket")
    } == model
