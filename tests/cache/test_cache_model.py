"""The cache against plain bytes."""

from cache_tools import Files
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from gcsblockfs import Code, RamFileBlockCache

names = st.sampled_from("ab")
contents = st.binary(min_size=20, max_size=60) | st.binary(max_size=9)


class CacheMachine(RuleBasedStateMachine):
    @initialize(block_size=st.integers(0, 9), max_bytes=st.integers(0, 80), a=contents, b=contents)
    def create(self, block_size, max_bytes, a, b):
        self.files, self.max_bytes = Files(a=a, b=b), max_bytes
        self.cache = RamFileBlockCache(block_size, max_bytes, 0, self.files)
        for name, data in self.files.contents.items():
            self.cache.validate_and_update_file_signature(name, data)

    @rule(name=names, offset=st.integers(0, 70), n=st.integers(0, 50))
    def read(self, name, offset, n):
        expected, buffer = self.files.contents[name][offset : offset + n], bytearray(n)
        count, status = self.cache.read_into(name, offset, buffer)
        assert status.code is (Code.OK if expected or not n else Code.OUT_OF_RANGE)
        assert (count, buffer) == (len(expected), expected.ljust(n, b"\0"))

    @rule(name=names, data=contents)
    def rewrite(self, name, data):
        is_same = data == self.files.contents[name]
        self.files.contents[name] = data
        assert self.cache.validate_and_update_file_signature(name, data) == is_same

    @rule(name=names)
    def remove_file(self, name):
        self.cache.remove_file(name)

    @rule()
    def flush(self):
        self.cache.flush()
        assert self.cache.cache_size == 0

    @invariant()
    def stays_within_the_budget(self):
        stats = self.cache.stats()
        assert stats.bytes_in_flight == 0
        assert stats.bytes_cached <= min(
            self.max_bytes, sum(map(len, self.files.contents.values()))
        )


TestCacheMachine = CacheMachine.TestCase
TestCacheMachine.settings = settings(max_examples=50, stateful_step_count=25)
