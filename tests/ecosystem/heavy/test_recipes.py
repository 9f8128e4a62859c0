"""The recipes for the libraries of the `ml` extra. pytest enters this folder only if it is named.

Each runs as the manual prints it, followed by checks, in a process of its own, since `register()`
changes a whole process.
"""

import gzip
import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from helpers import operations

MANUAL = (Path(__file__).parents[3] / "docs" / "recipes.md").read_text()


def recipe(title):
    return re.search(rf"^### {title}\n.*?^```python ml\n(.*?)^```", MANUAL, re.S | re.M)[1]


@pytest.fixture
def run(server, tmp_path):
    server.create_bucket("my-bucket")
    environment = {
        **os.environ,
        "STORAGE_EMULATOR_HOST": server.url,
        "HOME": str(tmp_path),
        "EPATH_USE_TF": "0",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "HF_HOME": str(tmp_path / "huggingface"),
        "HF_DATASETS_OFFLINE": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }

    def run(*parts):
        (tmp_path / "program.py").write_text("\n".join(map(textwrap.dedent, parts)))
        command = [sys.executable, "program.py"]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        assert b"gcsblockfs" not in done.stderr, "a warning of ours"
        # Another client that reached the server would pass in our place.
        agents = {request.headers.get("user-agent", "") for request in server.requests}
        assert {agent.startswith(("gcsblockfs", "gcloud-python")) for agent in agents} == {True}

    return run


def test_torch_load(run, server):
    checks = """
        assert torch.equal(state["weight"], model.weight)
        layers = {f"layer{i}": torch.full((4096,), i) for i in range(200)}
        fs = fsspec.filesystem("gcsblock")
        with fs.open("my-bucket/layers.pt", "wb") as file:
            torch.save(layers, file)
        fs.flush_caches()
        before = fs.stats()
        with fs.open("my-bucket/layers.pt") as file:
            found = torch.load(file)
        assert all(torch.equal(found[name], layers[name]) for name in layers)
        assert (fs.stats() - before).requests < len(layers) / 5
    """
    run(recipe("PyTorch checkpoints"), checks)


def test_distributed_checkpoints_on_two_ranks(run, server):
    checks = """
        import os
        import torch
        import torch.distributed as distributed

        def train(rank):
            meeting = f"file://{os.getcwd()}/meeting"
            distributed.init_process_group("gloo", meeting, rank=rank, world_size=2)
            for value in (1, 2):  # the second replaces the first
                save_and_load({f"rank{rank}": torch.full((1000,), rank + 10 * value)}, step=0)
                other = {f"rank{1 - rank}": torch.zeros(1000, dtype=torch.int64)}
                dcp.load(other, checkpoint_id="gcsblock://my-bucket/run/step-0")
                assert set(other[f"rank{1 - rank}"].tolist()) == {1 - rank + 10 * value}
                distributed.barrier()
            distributed.destroy_process_group()

        if __name__ == "__main__":
            torch.multiprocessing.spawn(train, nprocs=2)
    """
    run(recipe("Distributed checkpoints"), checks)
    names = [name.removeprefix("run/step-0/") for name in server.names("my-bucket")]
    assert names == [".metadata", "__0_0.distcp", "__1_0.distcp"]


def test_a_loader_fetches_each_batch_with_one_call(run, server):
    for index in range(48):
        server.put(f"my-bucket/samples/{index:02}", b"%02d" % index, age=3600)
    checks = """
        if __name__ == "__main__":
            batches = list(loader)
            assert [len(batch) for batch in batches] == [16] * 3
            assert sorted(int(data) for batch in batches for data in batch) == list(range(48))
    """
    run(recipe("DataLoader"), checks)
    assert operations(server).count("read") >= 48


def test_a_second_epoch_makes_no_request(run, server):
    for index in range(48):
        server.put(f"my-bucket/samples/{index:02}", b"%02d" % index, age=3600)
    checks = """
        if __name__ == "__main__":
            for epoch in range(2):
                assert sorted(int(data) for batch in loader for data in batch) == list(range(48))
                loader.dataset.fs.touch(f"my-bucket/epoch-{epoch}")
    """
    run(recipe("A second epoch with no request"), checks)
    assert operations(server)[-2:] == ["upload", "upload"]


def test_transformers_weights_are_saved_and_downloaded_once(run, server):
    checks = """
        import torch
        from transformers import BertConfig

        sizes = dict(hidden_size=8, num_attention_heads=1, intermediate_size=8, vocab_size=9)
        model = AutoModel.from_config(BertConfig(num_hidden_layers=1, **sizes))
        save(model, "gs://my-bucket/bert")
        for _ in range(2):
            fs.flush_caches()
            loaded = load("gs://my-bucket/bert").state_dict()
            assert all(torch.equal(value, loaded[key]) for key, value in model.state_dict().items())
    """
    run(recipe("transformers and safetensors"), checks)
    assert operations(server).count("read") == len(server.names("my-bucket")) == 2


def test_lightning_logs_saves_and_resumes(run, server):
    checks = """
        import torch

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer = torch.nn.Linear(2, 1)

            def training_step(self, batch):
                self.log("loss", loss := self.layer(batch).square().mean())
                return loss

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), lr=0.1)

        data = torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2)
        make_trainer(max_epochs=2, log_every_n_steps=1).fit(Model(), data)
        trainer = make_trainer(max_epochs=3, log_every_n_steps=1)
        trainer.fit(Model(), data, ckpt_path="gs://my-bucket/checkpoints/last.ckpt")
        assert trainer.global_step == 6
    """
    run(recipe("Lightning"), checks)
    names = server.names("my-bucket")
    assert [name for name in names if name.startswith("checkpoints/")] == [
        "checkpoints/epoch=2-step=6.ckpt",
        "checkpoints/last.ckpt",
    ]
    for version, steps in enumerate([[0, 1, 2, 3], [4, 5]]):
        log = server.get(f"my-bucket/csv/lightning_logs/version_{version}/metrics.csv")
        assert [int(line.split(b",")[-1]) for line in log.splitlines()[1:]] == steps
        (events,) = [name for name in names if f"version_{version}/events" in name]
        assert server.get(f"my-bucket/{events}").count(b"loss") == len(steps)


def test_datasets_streams_loads_and_saves_with_one_dict(run, server):
    for part in range(2):
        lines = "".join(json.dumps({"id": 100 * part + row}) + "\n" for row in range(100))
        server.put(f"my-bucket/corpus/{part}.jsonl.gz", gzip.compress(lines.encode()))
    checks = """
        for each in (stream, saved):
            assert [row["id"] for row in each] == list(range(200))
    """
    run(recipe("Hugging Face datasets"), checks)
    assert "saved/state.json" in server.names("my-bucket")


# With the library imported before `register()`, as in the recipe, and after it.
ORDERS = pytest.mark.parametrize("start", ["", "import gcsblockfs; gcsblockfs.register()"])


@ORDERS
def test_webdataset(run, server, start):
    guard = 'assert "gcsblockfs" in webdataset.gopen_schemes["gs"].__module__\nwith '
    checks = 'assert [(each["__key__"], each["txt"]) for each in samples] == [("first", "hello")]'
    run(start, recipe("WebDataset").replace("with ", guard, 1), checks)
    assert server.names("my-bucket") == ["shards/0.tar"]


@ORDERS
def test_pyiceberg(run, server, start):
    checks = """
        import pickle
        import pyarrow as pa
        from pyiceberg.io import load_file_io
        from pyiceberg.io.fsspec import FsspecFileIO

        properties = {"gcs.project-id": "mine", "gcs.requester-pays": "no"}
        io = pickle.loads(pickle.dumps(load_file_io(properties, "gs://my-bucket/iceberg")))
        assert isinstance(io, FsspecFileIO)
        options = {"project": "mine", "requester_pays": False}
        assert io.get_fs("gs").storage_options == options

        catalog.create_namespace("shop")
        rows = pa.table({"id": [1, 2, 3]})
        table = catalog.create_table("shop.orders", rows.schema)
        table.append(rows)
        table.delete("id = 2")
        assert catalog.load_table("shop.orders").scan().to_arrow()["id"].to_pylist() == [1, 3]
    """
    run(start, recipe("PyIceberg"), checks)
    assert any(name.endswith(".parquet") for name in server.names("my-bucket"))


def test_etils(run, server):
    checks = """
        assert folder.is_dir() and not (folder / "absent").exists()
        assert (folder / "config.json").stat().length == 2
        (folder / "config.json").copy(folder / "deep" / "copy.json")
        (folder / "deep" / "copy.json").rename(folder / "deep" / "moved.json")
        assert sorted(path.name for path in folder.iterdir()) == ["config.json", "deep"]
        assert [path.read_text() for path in folder.glob("*/*.json")] == ["{}"]
        (folder / "deep").rmtree()
    """
    run(recipe("etils"), checks)
    assert server.names("my-bucket") == ["experiment/config.json"]
