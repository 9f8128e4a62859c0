"""The objects of the everyday jobs, with the names and layouts that their tools give them."""

import hashlib
import io
import json
import os
import struct
import uuid
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator, default_rng

from harness import MiB
from harness.data import Dataset

if TYPE_CHECKING:
    import pyarrow as pa

TOKEN_FILES = [f"tokens/part-{number:03}-00000.npy" for number in range(6)]
SLIDE = "slides/case.ome.tif"
WIND = ["10m_u_component_of_wind", "10m_v_component_of_wind"]


def _sizes(rng: Generator, count: int, median: int, spread: float = 0.5) -> list[int]:
    """Log-normal, as the sizes of real files are."""
    return [int(median * each) for each in rng.lognormal(0, spread, count)]


def _uuid(rng: Generator) -> uuid.UUID:
    return uuid.UUID(bytes=rng.bytes(16), version=4)


def _orders(rng: Generator, rows: int) -> "pa.Table":
    """Twelve columns of mixed types, about 65 bytes a row in Parquet."""
    import pyarrow as pa

    def skewed(*words: str) -> "pa.Array":
        return pa.array(words).take(rng.geometric(0.4, rows).clip(max=len(words)) - 1)

    return pa.table(
        {
            "order_id": np.arange(rows) + rng.integers(1 << 30),
            "ordered_at": np.sort(rng.integers(0, 86_400_000_000, rows)).astype("M8[us]"),
            "customer_id": rng.integers(0, 150_000, rows),
            "product_id": rng.zipf(1.3, rows) % 20_000,
            "session": np.frombuffer(rng.bytes(12 * rows).hex().encode(), "S24").astype(str),
            "country": skewed("US", "DE", "GB", "FR", "JP", "BR", "IN", "CA"),
            "channel": skewed("web", "ios", "android", "store"),
            "status": skewed("delivered", "shipped", "returned", "cancelled"),
            "quantity": rng.geometric(0.5, rows),
            "cents": rng.lognormal(8, 1, rows).astype("i8"),
            "discount": rng.integers(0, 30, rows) / 100,
            "risk": rng.random(rows),
        }
    )


def delta_table(data: Dataset) -> None:
    """47 MB: 28 commits of two files each, and a checkpoint at the twentieth."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, added = default_rng(0), []
    for version in range(28):
        for part, rows in enumerate(_sizes(rng, 2, data.scaled(13_000), 0.3)):
            name = f"date=2026-03-{version + 1:02}/part-{part:05}-{_uuid(rng)}.c000.snappy.parquet"
            pq.write_table(_orders(rng, rows), data.file(f"delta/{name}"))
            added.append({"add": {"path": name}})
        log = f"delta/_delta_log/{version:020}"
        data.add(f"{log}.json", "\n".join(map(json.dumps, added[-2:])).encode())
        if version == 20:
            pq.write_table(pa.Table.from_pylist(added), data.file(f"{log}.checkpoint.parquet"))
    data.add("delta/_delta_log/_last_checkpoint", b'{"version": 20}')


def warehouse(data: Dataset) -> None:
    """125 MB as Spark writes it: 12 parts of 4 row groups, and two dimension tables."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    rng, rows = default_rng(1), data.scaled(40_000)
    job = _uuid(rng)
    for part in range(12):
        file = data.file(f"dw/orders/part-{part:05}-{job}-c000.snappy.parquet")
        pq.write_table(_orders(rng, 4 * rows), file, row_group_size=rows)
    data.add("dw/orders/_SUCCESS", b"")
    for table, count, kind in [("customer", 150_000, "segment"), ("product", 20_000, "category")]:
        columns = {
            f"{table}_id": np.arange(count),
            "name": [rng.bytes(10).hex() for _ in range(count)],
            kind: rng.integers(0, 10, count),
            "group": rng.integers(0, 900, count),
        }
        pq.write_table(pa.table(columns), data.file(f"dw/{table}s.parquet"))


def _jpeg(rng: Generator) -> bytes:
    """About 48 kB, in ImageNet's shapes."""
    from PIL import Image

    coarse = Image.fromarray(rng.integers(0, 256, (*rng.integers(25, 90, 2), 3), "u1"))
    image = coarse.resize((500, int(rng.integers(280, 500))), Image.BILINEAR)
    image.save(file := io.BytesIO(), "JPEG", quality=85)
    return file.getvalue()


def hashed_images(data: Dataset) -> None:
    """1,000 JPEGs named by their hash, and a manifest of 80."""
    rng, names = default_rng(2), []
    for _ in range(data.scaled(1000)):
        digest = hashlib.sha1(image := _jpeg(rng)).hexdigest()
        names.append(f"blobs/{digest[:2]}/{digest}.jpg")
        data.add(names[-1], image)
    data.add("manifest.txt", "\n".join(names[: data.scaled(80)]).encode())


def class_folders(data: Dataset) -> None:
    """72 MB: 50 folders of 30 JPEGs."""
    rng = default_rng(3)
    for kind in rng.integers(1_400_000, 15_000_000, data.scaled(50)):
        for number in rng.choice(40_000, 30, replace=False):
            data.add(f"train/n{kind:08}/n{kind:08}_{number}.JPEG", _jpeg(rng))


def voice_clips(data: Dataset) -> None:
    """800 MB, more than the default cache: 2,000 clips, which are links to 40."""
    rng = default_rng(4)
    numbers = rng.choice(20_000_000, data.scaled(2000), replace=False) + 17_000_000
    files = [data.file(f"clips/voice_en_{number}.mp3") for number in numbers]
    for file, size in zip(files, _sizes(rng, 40, 370_000, 0.4), strict=False):
        file.write_bytes(rng.bytes(size))
    for index, file in enumerate(files[40:]):
        os.link(files[index % 40], file)


def tfrecords(data: Dataset) -> None:
    """130 MB: 16 shards of 500 records."""
    rng = default_rng(5)
    for shard in range(16):
        sizes = _sizes(rng, data.scaled(500), 14_500)
        records = (struct.pack("<QI", size, 0) + rng.bytes(size + 4) for size in sizes)
        data.add(f"tfds/train.tfrecord-{shard:05}-of-00016", b"".join(records))


def token_files(data: Dataset) -> None:
    """Six of 128 MiB, which are links to one."""
    data.add(TOKEN_FILES[0], default_rng(6).bytes(data.scaled(128) * MiB))
    for name in TOKEN_FILES[1:]:
        os.link(data.file(TOKEN_FILES[0]), data.file(name))


def model_folder(data: Dataset) -> None:
    """146 MB as `save_pretrained` leaves it: four shards and nine small files."""
    sizes = {f"model-{n:05}-of-00004.safetensors": data.scaled(36_000_000) for n in range(1, 5)}
    sizes |= {"model.safetensors.index.json": 12_000, "tokenizer.json": 1_800_000}
    sizes |= {"config.json": 700, "generation_config.json": 180, "tokenizer_config.json": 50_000}
    sizes |= {"special_tokens_map.json": 300, "README.md": 30_000, "LICENSE": 7000}
    for name, size in (sizes | {"original/params.json": 200}).items():
        data.add(f"model/{name}", default_rng(size).bytes(size))


def mds_shards(data: Dataset) -> None:
    """128 MB: 32 shards and their index."""
    rng, names = default_rng(7), [f"shard.{number:05}.mds" for number in range(32)]
    for name in names:
        data.add(f"mds/{name}", rng.bytes(data.scaled(4_000_000) - int(rng.integers(8000))))
    data.add("mds/index.json", json.dumps(names).encode())


def slide(data: Dataset) -> None:
    """121 MB: a pyramidal OME-TIFF of 12,288 pixels square, in deflated tiles of 256."""
    import tifffile

    rng, squares = default_rng(8), max(16, round(192 * data.scale**0.5))
    image = rng.integers(0, 240, (squares, squares), "u1").repeat(64, 0).repeat(64, 1)
    image += rng.integers(0, 16, image.shape, "u1")
    layout = {"tile": (256, 256), "compression": "zlib", "compressionargs": {"level": 1}}
    with tifffile.TiffWriter(data.file(SLIDE), bigtiff=True, ome=True) as tiff:
        tiff.write(image, subifds=2, **layout)
        for step in (4, 16):
            tiff.write(image[::step, ::step], subfiletype=1, **layout)


def reanalysis(data: Dataset) -> None:
    """156 MB of Zarr: three variables of 360 steps, with a chunk of 145 kB for each step."""
    import xarray as xr

    rng, shape = default_rng(9), (data.scaled(360, at_least=12), 145, 288)
    fields = {
        name: (("time", "y", "x"), rng.normal(0, 5, shape).astype("f4"))
        for name in ["2m_temperature", *WIND]
    }
    times = np.datetime64("2025-01-01", "ns") + np.arange(shape[0]) * np.timedelta64(6, "h")
    dataset = xr.Dataset(fields, {"time": times, "y": np.arange(145.0), "x": np.arange(288.0)})
    encoding = {name: {"chunks": (1, *shape[1:])} for name in fields}
    dataset.to_zarr(data.folder / "era5.zarr", zarr_format=2, consolidated=True, encoding=encoding)


def sparse_zarr(data: Dataset) -> None:
    """1,000 chunks of 4 kB, of which one in ten is stored."""
    import zarr

    rng, rows = default_rng(10), data.scaled(40)
    shape, chunks = (32 * rows, 32 * 25), (32, 32)
    array = zarr.create_array(data.folder / "mask.zarr", shape=shape, chunks=chunks, dtype="f4")
    for index in rng.choice(rows * 25, rows * 25 // 10, replace=False):
        array.blocks[divmod(int(index), 25)] = rng.random(chunks)


def samples(data: Dataset) -> list[str]:
    numbers = default_rng(11).choice(9_000_000, data.scaled(60, at_least=3), replace=False)
    return [f"SRR{number + 10_000_000}" for number in numbers]


def pipeline_results(data: Dataset) -> None:
    """A folder for each of 60 samples. A third lack their last output."""
    for index, sample in enumerate(samples(data)):
        for suffix in ["bam", "bam.bai", "log", "vcf.gz"][: 4 if index % 3 else 3]:
            data.add(f"results/{sample}/{sample}.{suffix}", bytes(500 + index))


def experiments(data: Dataset) -> None:
    """Three of eight runs, each with two small JSON files, a log and two checkpoints of 2 MB."""
    rng = default_rng(12)
    for experiment, _ in product(["baseline", "lr-sweep", "wide"], range(data.scaled(8))):
        run = f"experiments/{experiment}/{rng.bytes(16).hex()}"
        for name in ("config.json", "metrics.json"):
            data.add(f"{run}/{name}", json.dumps(rng.random()).encode())
        data.add(f"{run}/logs/stdout.txt", bytes(40_000))
        for name in ("best.pt", "last.pt"):
            data.add(f"{run}/checkpoints/{name}", bytes(2_000_000))


def web_site(data: Dataset) -> None:
    """400 small files in 40 folders."""
    rng = default_rng(13)
    for part, number in product(["api", "guide", "assets", "blog"], range(data.scaled(10))):
        for size in _sizes(rng, 10, 15_000, 1.2):
            data.add(f"site/{part}/{number}/{rng.bytes(4).hex()}.html", rng.bytes(size))


def settings_file(data: Dataset) -> None:
    data.add("settings.json", json.dumps({"model": "v7", "flags": [*range(400)]}).encode())
