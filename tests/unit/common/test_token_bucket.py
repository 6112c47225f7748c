from plumb_common.token_bucket import TokenBucket


def test_a_burst_is_free_and_the_rest_queue_at_the_rate():
    bucket = TokenBucket(rate=2, burst=2)
    assert [bucket.reserve(100) for _ in range(4)] == [0, 0, 0.5, 1]
    assert [bucket.reserve(1000) for _ in range(3)] == [0, 0, 0.5]


def test_a_rate_of_zero_or_less_is_unlimited():
    bucket = TokenBucket(rate=-1, burst=1)
    assert {bucket.reserve(0) for _ in range(100)} == {0}
