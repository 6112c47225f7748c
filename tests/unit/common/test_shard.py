from hypothesis import given
from hypothesis import strategies as st

from plumb_common.shard import MAX_SHARDS, Shard


@given(st.integers(1, MAX_SHARDS), st.text(), st.integers(0, 10**6))
def test_shards_split_namespaces_and_budgets_exactly(count, namespace, budget):
    shards = [Shard(index, count) for index in range(count)]
    assert sum(shard.holds(namespace) for shard in shards) == 1
    assert sum(shard.share_of(budget) for shard in shards) == budget


def test_the_split_is_the_same_in_every_version():
    assert Shard(0xCBF43926 % 16, 16).holds("123456789")  # CRC-32's check value
