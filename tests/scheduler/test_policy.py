"""The scheduler's policy and the link's estimate, on a simulated clock with no sockets."""

import pytest
from helpers import Clock, KiB, MiB

from gcsblockfs._base.link import Link, Meter
from gcsblockfs._scheduler.jobs import Job
from gcsblockfs._scheduler.policy import WIDTH, Policy

LAPTOP = {"latency": 0.06, "link_rate": 12.5e6}
REGION = {"latency": 0.037, "stream_rate": 225e6}
VM = {"latency": 0.085, "stream_rate": 65e6, "link_rate": 250e6}
TICK = 0.0005


class Network:
    """Runs a policy's jobs over streams that share a link fairly."""

    def __init__(self, latency, link_rate=1e12, stream_rate=1e12):
        self.latency, self.link_rate, self.stream_rate = latency, link_rate, stream_rate
        self.clock, self.policy = Clock(), Policy()
        self.link = Link(self.clock)
        self.streams, self.finished = {}, {}
        self.most_on_the_way = 0

    def add(self, count, size, is_demand):
        jobs = [Job(size, is_demand) for _ in range(count)]
        for job in jobs:
            self.policy.add(job)
        return jobs

    def tick(self):
        self.policy.admit(self.link.bdp)
        while job := self.policy.take():
            self.streams[job] = [Meter(self.link), self.clock() + self.latency]
        self.most_on_the_way = max(self.most_on_the_way, sum(j.remaining for j in self.streams))
        flowing = [job for job, (_, due) in self.streams.items() if due <= self.clock()]
        for job in flowing:
            if self.streams[job][1]:
                self.streams[job][0].replied(job.remaining)
                self.streams[job][1] = 0
        self.clock.advance(TICK)
        for job in flowing:
            rate = min(self.stream_rate, self.link_rate / len(flowing))
            job.remaining -= (count := min(job.remaining, int(rate * TICK)))
            self.streams[job][0].received(count)
            if not job.remaining:
                self.streams.pop(job)[0].close()
                self.policy.running.discard(job)
                self.finished[job] = self.clock()

    def run(self, jobs):
        """The seconds until all of them have finished."""
        began = self.clock()
        while not all(job in self.finished for job in jobs):
            self.tick()
        return self.clock() - began


@pytest.mark.parametrize(("network", "rate"), [(LAPTOP, 12.5e6), (VM, 65e6), (REGION, 225e6)])
def test_the_first_reply_gives_latency_and_rate(network, rate):
    network = Network(**network)
    assert network.link.bdp < MiB
    network.run(network.add(1, 256 * KiB, True))
    assert network.link.latency == pytest.approx(network.latency, rel=0.05)
    assert network.link.bandwidth == pytest.approx(rate, rel=0.45)


def test_small_replies_widen_a_fat_link_and_leave_a_thin_one_thin():
    fat, thin = Network(**REGION), Network(**LAPTOP)
    for network in (fat, thin):
        network.run(network.add(400, 60 * KiB, False))
    assert fat.link.bdp > 4 * MiB
    assert thin.link.bdp < MiB


def test_the_estimate_follows_a_link_that_gets_thinner():
    network = Network(**VM)
    network.run(network.add(20, 4 * MiB, False))
    assert network.link.bandwidth == pytest.approx(250e6, rel=0.2)
    network.link_rate = 5e6
    network.run(network.add(40, 256 * KiB, False))
    assert network.link.bandwidth == pytest.approx(5e6, rel=0.2)


def test_queueing_behind_our_own_requests_is_not_taken_for_latency():
    network = Network(**LAPTOP)
    network.run(network.add(1, KiB, True))
    download = network.add(1, 20 * MiB, True)
    network.tick()
    network.latency = 0.3
    for _ in range(4):
        network.run(network.add(1, KiB, True))
    assert download[0] not in network.finished
    assert network.link.latency < 0.07


@pytest.mark.parametrize(
    ("network", "size", "count"), [(LAPTOP, 256 * KiB, 80), (VM, 2 * MiB, 200)]
)
def test_guesses_fill_the_link_with_little_more_than_two_trips_on_the_way(network, size, count):
    network = Network(**network)
    seconds = network.run(network.add(count, size, False))
    assert count * size / seconds > 0.8 * network.link_rate
    assert network.most_on_the_way < 3 * network.latency * network.link_rate


def test_a_read_overtakes_every_queued_guess():
    network = Network(**LAPTOP)
    guesses = network.add(400, 256 * KiB, False)
    network.run(guesses[:10])
    assert network.run(network.add(1, 32 * KiB, True)) < 1.5 * network.latency


def test_guesses_wait_while_reads_fill_the_link():
    network = Network(**LAPTOP)
    (read,), guesses = network.add(1, 8 * MiB, True), network.add(20, 256 * KiB, False)
    while read.remaining > 2 * MiB:
        network.tick()
    assert {guess.remaining for guess in guesses} == {256 * KiB}


def test_reads_find_a_place_however_many_guesses_are_stuck():
    network = Network(**REGION)
    network.add(1000, 10, False)
    network.policy.admit(MiB)
    reads = network.add(1000, 10, True)
    network.policy.admit(MiB)
    assert len(network.policy.running) == WIDTH
    assert set(reads[:16]) <= network.policy.running


def test_large_reads_are_bounded_by_the_link_and_hold_up_no_small_one():
    network = Network(**LAPTOP)
    network.add(100, 8 * MiB, True)
    assert network.run(network.add(1, KiB, True)) < 1.5 * network.latency
    assert len(network.streams) <= 5


def test_huge_reads_still_get_a_few_streams():
    network = Network(**REGION)
    network.add(10, 64 * MiB, True)
    assert network.policy.admit(MiB) == 4


def test_large_reads_on_a_fat_link_are_bounded_by_the_width():
    network = Network(**REGION)
    network.add(1000, MiB, True)
    assert network.policy.admit(100 * MiB) == WIDTH


def test_guesses_take_no_place_that_a_queued_read_is_waiting_for():
    network = Network(**LAPTOP)
    reads = network.add(5, 8 * MiB, True)
    network.add(5, KiB, False)
    network.policy.admit(MiB)
    assert network.policy.running == set(reads[:4])


def measured_bandwidth(piece, rate):
    """Of a body that is taken from its socket in pieces of this size."""
    link = Link(clock := Clock())
    meter = Meter(link)
    meter.replied(8 * MiB)
    for _ in range(8 * MiB // piece):
        clock.advance(piece / rate)
        meter.received(piece)
    meter.close()
    return link.bandwidth


def test_a_reader_that_always_finds_a_backlog_is_late_and_its_link_is_not_thin():
    assert measured_bandwidth(16 * KiB, 10e6) == pytest.approx(10e6, rel=0.1)
    assert measured_bandwidth(256 * KiB, 10e6) > 50e6
    assert measured_bandwidth(256 * KiB, 300e6) < 500e6
