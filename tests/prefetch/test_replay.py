"""A second run is prefetched along the recording of the first, and is served nothing of it."""

import gzip
import logging
import os
import random
import signal
from pathlib import Path

import pytest
from helpers import KiB, MiB, operations, raises_code, random_bytes
from reading_tools import eventually

from gcsblockfs import Code, RamCacheFileSystem
from gcsblockfs._prefetch.replay import recording

DATA = random_bytes(4 * MiB)
NAMES = [random_bytes(6, seed).hex() + "x" for seed in range(60)]
PATHS = [f"bucket/{name[:2]}/{name}" for name in NAMES]
SAMPLE = Path(__file__).with_name("recording_of_0.2.0.replay")


def idle(fs):
    eventually(lambda: fs._scheduler.is_idle)


def rows(seed=0, count=60):
    generator = random.Random(seed)
    return [(generator.choice(PATHS), generator.randrange(3 * MiB)) for _ in range(count)]


def read_rows(fs, wanted):
    """Returns how many reads missed."""
    before = fs.stats().misses
    for path, start in wanted:
        assert fs.cat_file(path, start, start + 8 * KiB) == DATA[start : start + 8 * KiB]
        idle(fs)
    return fs.stats().misses - before


@pytest.fixture
def run(server, fs, tmp_path):
    """Run a job cold, with the test's recording."""
    server.put_many("bucket", [path.partition("/")[2] for path in PATHS], DATA)

    def run(job, *arguments, fs=fs, path=tmp_path / "job.replay"):
        idle(fs), fs.flush_caches(), server.reset_counters()
        with fs.replay(path):
            return job(fs, *arguments)

    return run


def test_a_second_run_misses_once_and_fetches_only_what_it_reads(server, fs, run):
    assert run(read_rows, rows()) >= 50
    before = fs.stats()
    assert run(read_rows, rows()) <= 2
    used = fs.stats() - before
    assert server.bytes_sent <= 60 * 8 * KiB + MiB
    assert 55 * 8 * KiB <= used.bytes_replayed_read <= used.bytes_replayed
    assert "replay" in str(used)
    assert run(read_rows, rows()) <= 2  # a replayed run is recorded as well


@pytest.mark.parametrize(
    "change",
    [
        lambda wanted: wanted[100:],
        lambda wanted: [row for at, row in enumerate(wanted) if at % 3],
        lambda wanted: wanted[:20] + wanted[700:],
        lambda wanted: [row for at in range(0, 800, 8) for row in wanted[at : at + 8][::-1]],
    ],
    ids=["from the middle", "skipping some", "with a jump", "reordered"],
)
def test_it_keeps_its_place(run, change):
    wanted = rows(count=800)
    run(lambda fs: [fs.cat_file(path, start, start + 8 * KiB) for path, start in wanted])
    assert run(read_rows, change(wanted)[:120]) <= 15


def test_a_recording_far_larger_than_the_cache_works(server, make_fs, run):
    def scan(fs):
        for path in PATHS[:12]:
            with fs.open(path) as file:
                for start in range(0, len(DATA), 64 * KiB):
                    assert file.read(64 * KiB) == DATA[start : start + 64 * KiB]
                    idle(fs)

    run(scan, fs=(fs := make_fs(max_bytes=8 * MiB)))
    before = fs.stats()
    run(scan, fs=fs)
    assert (fs.stats() - before).misses <= 4
    assert server.bytes_sent == 12 * len(DATA)


def test_another_seed_s_recording_costs_little(server, run):
    run(read_rows, rows(1, 200))
    run(read_rows, rows(2, 100))
    assert server.request_count <= 100 + 2 * 64


def test_lookups_and_listings_are_replayed(server, run):
    def look(fs, after_the_first=lambda: None):
        for path in PATHS[:6]:
            assert path in fs.ls(path.rpartition("/")[0]) and fs.size(path) == len(DATA)
            idle(fs), after_the_first()

    run(look)
    run(look, lambda: server.inject("status", status=403, times=None))


def test_a_changed_object_is_asked_for_at_each_use(server, run):
    def read(fs, between=lambda: None):
        fs.cat_file(PATHS[0], 0, 9), idle(fs), between()
        return fs.cat_file(PATHS[1], 0, 5)

    run(read)
    server.put(PATHS[1], b"newer")
    assert run(read, lambda: server.put(PATHS[1], b"final")) == b"final"


def test_an_answer_serves_for_five_seconds_and_guards_a_write(server, run, clock):
    def read(fs, between=lambda: None):
        fs.cat_file(PATHS[0], 0, 9), idle(fs), between()
        return fs.cat_file(PATHS[1], 0, 5)

    def update(fs):
        assert read(fs, lambda: server.put(PATHS[1], b"other")) == DATA[:5]
        with raises_code(Code.FAILED_PRECONDITION):
            fs.pipe_file(PATHS[1], b"ours")

    run(read), run(update), run(read)
    assert run(read, lambda: (server.put(PATHS[1], b"later"), clock.advance(5))) == b"later"


@pytest.mark.parametrize("why", ["another bucket", "cold", "requester pays"])
def test_what_costs_money_or_was_not_used_in_this_run_is_spared(server, make_fs, run, why):
    other = "other/x" if why == "another bucket" else "bucket/x"
    server.put(other, b"x", storageClass="ARCHIVE" if why == "cold" else "STANDARD")
    fs = make_fs(requester_pays="p" if why == "requester pays" else False)
    run(lambda fs: (fs.cat_file(PATHS[0], 0, 9), fs.cat_file(other)), fs=fs)
    run(lambda fs: (fs.cat_file(PATHS[0], 0, 9), idle(fs)), fs=fs)
    assert operations(server).count("read") == 1
    assert server.request_count == 1 + (why == "cold")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_each_forked_worker_follows_its_own_sequence_even_if_it_was_killed(run):
    def work(fs):
        missed = []
        for seed in (1, 2):
            reader, writer = os.pipe()
            if (child := os.fork()) == 0:
                os.write(writer, bytes([read_rows(fs, rows(seed, 30))]))
                os.kill(os.getpid(), signal.SIGKILL)
            os.close(writer), os.waitpid(child, 0), missed.extend(os.read(reader, 1))
            os.close(reader)
        return missed

    assert min(run(work)) >= 25
    assert max(run(work)) <= 2


def test_a_run_that_fails_early_leaves_the_recording(run, tmp_path):
    def fail(fs, count):
        read_rows(fs, rows()[:count])
        raise KeyError

    for count, is_replaced in [(20, True), (5, False), (30, True)]:
        before = [each.read_bytes() for each in tmp_path.iterdir()]
        with pytest.raises(KeyError):
            run(fail, count)
        assert ([each.read_bytes() for each in tmp_path.iterdir()] != before) == is_replaced


def test_a_recording_can_be_an_object_and_holds_no_data(server, run):
    for _ in range(2):
        missed = run(read_rows, rows(), path="gs://bucket/job.replay")
    text = gzip.decompress(server.get("bucket/job.replay").partition(b"\n")[2])
    assert (missed <= 2, len(text) < 10 * KiB, b"job.replay" in text) == (True, True, False)


@pytest.mark.parametrize(
    ("content", "cause", "is_replaced"),
    [
        (SAMPLE.read_bytes()[:-9], "damaged", True),
        (b"gcsblockfs-replay 2\n...", "later version", True),
        (b"gcsblockfs-replay 1\n" + gzip.compress(b"[]\n" * MiB), "over 1.0 MiB", True),
        (b"name,price\n", "no recording", False),
    ],
    ids=["cut short", "later", "too large", "another file"],
)
def test_an_unusable_recording_costs_one_warning(
    run, tmp_path, caplog, monkeypatch, content, cause, is_replaced
):
    monkeypatch.setattr(recording, "LARGEST_RECORDING", MiB)
    (path := tmp_path / "job.replay").write_bytes(content)
    run(read_rows, rows(count=3))
    (warning,) = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
    assert cause in warning and str(path) in warning
    assert (path.read_bytes() != content) == is_replaced


def test_a_recording_that_cannot_be_saved_does_not_fail_the_job(run, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert run(read_rows, rows(count=3), path=tmp_path / "file" / "job.replay") == 3
    assert "job.replay" in caplog.text


def test_nor_does_a_missing_temporary_folder_or_library(run, tmp_path, caplog, monkeypatch):
    assert run(read_rows, rows(count=3), path="lakefs://repository/job.replay") == 3
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    assert run(read_rows, rows(count=3)) == 3
    assert "lakefs" in caplog.text and "absent" in caplog.text


@pytest.mark.parametrize("how", ["ramcache", "metadata_ttl=0"])
def test_what_asks_at_every_call_still_does(server, fs, make_fs, run, how):
    fs = RamCacheFileSystem(fs=fs) if how == "ramcache" else make_fs(metadata_ttl=0)

    def read(fs, between=lambda: None):
        fs.cat_file(PATHS[0], 0, 5), between()
        return fs.cat_file(PATHS[0], 0, 5)

    run(read, fs=fs)
    assert run(read, lambda: server.put(PATHS[0], b"newer"), fs=fs) == b"newer"


def test_a_call_that_names_many_objects_lists_afresh(server, run):
    def twice(fs, between=lambda: None):
        fs.glob("bucket/t/*"), between()
        return len(fs.cat("bucket/t/*"))

    server.put("bucket/t/a", b"a"), run(twice)
    assert run(twice, lambda: server.put("bucket/t/b", b"b")) == 2


def test_the_other_predictors_go_on_where_the_recording_falls_short(server, run):
    def read(fs, end):
        before = fs.stats()
        for path in fs.ls("bucket/small"):
            fs.cat_file(path, 0, end), idle(fs)
        return (fs.stats() - before).misses

    server.put_many("bucket", [f"small/{name}" for name in NAMES], DATA[:20_000])
    run(read, 16)
    assert run(read, None) <= 20


def test_a_file_that_was_opened_before_the_block_is_recorded(server, fs, tmp_path):
    server.put(PATHS[0], DATA)
    with fs.open(PATHS[0]) as file, fs.replay(tmp_path / "job.replay"):
        file.seek(MiB), file.read(10)
    assert list(recording.parse((tmp_path / "job.replay").read_bytes()).starts) == [MiB]


def test_one_replay_at_a_time(fs, tmp_path):
    with (
        fs.replay(tmp_path / "a"),
        raises_code(Code.FAILED_PRECONDITION),
        fs.replay(tmp_path / "b"),
    ):
        pass


def test_the_stored_sample_is_replayed(run, tmp_path):
    (tmp_path / "job.replay").write_bytes(SAMPLE.read_bytes())
    assert run(read_rows, rows(count=10)) <= 2


def test_no_damage_makes_the_reader_or_the_job_fail(run, tmp_path):
    header, _, packed = SAMPLE.read_bytes().partition(b"\n")
    generator, text = random.Random(0), gzip.decompress(packed)
    for _ in range(60):
        damaged = bytearray(text)
        for _ in range(generator.randrange(1, 4)):
            at = generator.randrange(len(damaged))
            inserted = generator.choice([b"", b"-", b"9" * 15, b"\\ud800", b"/", b"[", b"\n[]\n"])
            damaged[at : at + generator.randrange(3)] = inserted
        (tmp_path / "job.replay").write_bytes(header + b"\n" + gzip.compress(damaged))
        run(read_rows, rows(count=3))
