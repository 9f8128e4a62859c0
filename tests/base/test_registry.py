"""The objects that a process shares, under the garbage collector and racing creators."""

import gc

from gcsblockfs._base.registry import Registry


class Member:
    def __init__(self):
        self.cycle = self


def test_a_creator_that_is_overtaken_gets_the_first_member():
    registry, first = Registry(), []

    def create():
        first.append(registry.get("key", Member))
        return Member()

    assert registry.get("key", create) is first[0]
    assert registry.members() == first


def test_members_may_be_collected_in_the_middle_of_a_lookup():
    registry, thresholds, hoard = Registry(), gc.get_threshold(), []
    kept = registry.get("kept", Member)
    try:
        for threshold in range(1, 60):
            gc.set_threshold(threshold, 10**6)
            for key in range(50):
                registry.get((threshold, key), Member)
                hoard.append(
                    [{}] + [{} for _ in range(key % 3)]
                )  # a reused dict starts no collection
                assert kept in registry.members()
    finally:
        gc.set_threshold(*thresholds)
