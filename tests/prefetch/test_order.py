"""Which object comes next, and which part of it, as a pure policy."""

import random

import pytest
from helpers import KiB, MiB

from gcsblockfs._prefetch.predictors.events import Scale
from gcsblockfs._prefetch.predictors.order import Order, Template
from gcsblockfs._prefetch.predictors.siblings import Series

SCALE = Scale(bdp=16 * MiB, unit=4 * KiB, room=64 * MiB)


def next_names(names, count=2):
    template, order = Template(*Template.split(names[0])), Order()
    for name in names:
        run = order.run_of(template.note(Template.split(name)[1]))
    return [template.name(place) for place in run.ahead(run.front, count)]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["b1/t-00098.tar", "b1/t-00099.tar"], ["b1/t-00100.tar", "b1/t-00101.tar"]),
        (["b/p8.mp4", "b/p9.mp4"], ["b/p10.mp4", "b/p11.mp4"]),
        (["b/1-of-8", "b/2-of-8"], ["b/3-of-8", "b/4-of-8"]),
        (["b/c/3/7", "b/c/4/7"], ["b/c/5/7", "b/c/6/7"]),
        (["b/c/0/4", "b/c/0/5", "b/c/0/6", "b/c/1/4", "b/c/1/5"], ["b/c/1/6", "b/c/2/4"]),
        (["b/03", "b/19", "b/35"], ["b/51", "b/67"]),
        (["b/0", "b/2", "b/4"], ["b/6", "b/8"]),
        (["b/0", "b/1", "b/3", "b/2", "b/4"], ["b/5", "b/6"]),
        (["b/0", "b/500", "b/1", "b/501", "b/2"], ["b/3", "b/4"]),
        (["b/7"], []),
        (["b/7", "b/400"], []),
        (["b/7", "b/6"], []),
    ],
)
def test_counter_is_followed(names, expected):
    assert next_names(names) == expected


def test_digits_of_the_bucket_are_no_counter():
    assert Template.split("bucket-2024/file") is None


def shape_after(visits):
    """Each visit is an object's size and the spans read. The last has only been opened."""
    series = Series()
    for index, (size, spans) in enumerate([*visits, (MiB, [])]):
        visit = series.visit((index,))
        for span in spans:
            visit.add(*span, size, SCALE.unit)
    return series.in_order(visit, SCALE, 2).shape


@pytest.mark.parametrize(
    ("spans", "expected"),
    [
        (lambda size: [(0, size)], [(0, 7 * MiB)]),
        (lambda size: [(0, MiB // 2), (MiB // 2, MiB)], [(0, MiB)]),
        (lambda size: [(0, 9), (size - 100, size)], [(0, 9), (7 * MiB - SCALE.unit, 7 * MiB)]),
        (lambda size: [(0, 9), (size // 3, size // 3 + 9)], [(0, 9)]),
    ],
    ids=["whole", "first megabyte", "both ends", "no two alike"],
)
def test_parts_that_siblings_needed_are_wanted(spans, expected):
    shape = shape_after([(size, spans(size)) for size in (4 * MiB, 5 * MiB, 6 * MiB)])
    assert shape.within(7 * MiB, 64 * MiB) == expected


def first_epoch_proposal(members, length=1000, bdp=SCALE.bdp):
    """After how many reads of objects of 1,000 bytes, and whether it names only unread ones."""
    series, shuffled = Series(), random.Random(0).sample(range(members), members)
    for count, index in enumerate(shuffled, 1):
        (visit := series.visit((index,))).add(0, length, 1000, SCALE.unit)
        if proposal := series.shuffled(visit, members, 64 * MiB, bdp):
            return count, {index for (index,) in proposal.places} <= set(shuffled[count:])
    return None


@pytest.mark.parametrize(("members", "reads"), [(32, 8), (100, 16), (2000, 100)])
def test_an_epoch_is_proposed_only_for_enough_whole_reads(members, reads):
    assert first_epoch_proposal(members) == (reads, True)
    assert first_epoch_proposal(members, length=10) is None


def test_an_epoch_begins_once_the_reader_has_waited_as_long_as_the_rest_will_take():
    # A read takes as long as three objects do on the link, so 100 take as long as the other 300.
    assert first_epoch_proposal(400, bdp=2000) == (100, True)


def test_a_run_that_repeats_a_batch_stops_where_that_did_and_goes_on_at_the_next():
    order = Order()
    for index in [*range(10), *range(100, 108)]:
        run = order.run_of((index,))
    assert [index for (index,) in run.upcoming(run.front, 4)] == [108, 109, 200, 201]
