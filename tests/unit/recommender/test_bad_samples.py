"""Wrong clocks and impossible values, from live readings and from checkpoints."""

import json
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from plumb_common.quantity import GI
from plumb_common.times import DAY, HOUR, MINUTE, format_time
from plumb_recommender.model.checkpoint.format import STATE_ANNOTATION, decode_checkpoint
from plumb_recommender.model.parameters import Parameters
from plumb_recommender.model.state.samples import PodUsage, add_usage
from tests.support.recommending import START, Shop, usage_item

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FIRST, LAST = (datetime(year, 1, 2, tzinfo=UTC).timestamp() for year in (1, 9999))
INSTANTS = st.one_of(
    st.floats(FIRST, LAST), st.floats(-DAY, DAY), st.floats(START - 2 * HOUR, START + 2 * HOUR)
)
ALGORITHMS = st.sampled_from(["classic", "adaptive"])
FOR_2GI = 2539377048


def read(shop, stamp, size="100m/256Mi"):
    shop.now += MINUTE
    samples = add_usage(shop.cluster_state, [usage_item("app-0", stamp, app=size)], shop.now)
    shop.cluster_state.histories.adaptive.end_pass()
    return samples


def read_skewed(shop, skew, count):
    return sum(len(read(shop, shop.now + MINUTE + skew).rows) for _ in range(count))


@given(st.lists(INSTANTS, max_size=8), ALGORITHMS)
@example([300.0], "classic")
@example([START + 30 * MINUTE, START + 31 * MINUTE], "classic")
def test_after_any_timestamps_the_next_sample_counts_and_is_saved(stamps, algorithm):
    shop = Shop(annotations={"plumb.autoscaling/algorithm": algorithm}).deploy()
    for stamp in stamps:
        read(shop, stamp)
    assert len(read(shop, shop.now + MINUTE - 0.123, "100m/2Gi").rows) == 1
    assert shop.recommendation().target == {"cpu": 126, "memory": FOR_2GI}
    shop.restart()
    assert shop.recommendation().target == {"cpu": 126, "memory": FOR_2GI}


@pytest.mark.parametrize(
    ("skew", "reason"),
    [
        (30 * MINUTE, "SamplesAhead"),
        (400 * DAY, "SamplesAhead"),
        (-30 * MINUTE, "SamplesBehind"),
        (-START, "SamplesBehind"),
    ],
)
def test_a_wrong_clock_loses_no_usage_and_shows_while_it_lasts(skew, reason):
    shop = Shop().deploy().use()
    assert read_skewed(shop, skew, 4) >= 3  # A step back looks like a stale copy, once.
    assert "ClockSkew" not in shop.conditions()
    assert read_skewed(shop, skew, 7) == 7
    assert shop.conditions()["ClockSkew"].reason == reason
    assert read_skewed(shop, -20, 1) == 1
    assert "ClockSkew" not in shop.conditions()


@pytest.mark.parametrize("skew", [-DAY, -20, 20, DAY])
def test_a_reading_that_is_served_again_and_again_counts_once(skew):
    shop = Shop().deploy()
    assert sum(len(read(shop, START + skew).rows) for _ in range(20)) == 1
    assert "ClockSkew" not in shop.conditions()


def test_samples_count_after_the_recommenders_own_clock_is_set_back():
    shop = Shop().deploy().use()
    shop.now -= HOUR
    assert read_skewed(shop, -20, 3) == 3


@pytest.mark.parametrize("stamp", ["0001-01-01T00:00:00", "10000-01-01T00:00:00Z", None, 300])
def test_a_timestamp_that_is_no_instant_makes_its_reading_unreadable(stamp):
    item = {"metadata": {"namespace": "shop", "name": "app-0"}, "timestamp": stamp}
    with pytest.raises(ValueError, match="timestamp"):
        msgspec.json.decode(json.dumps(item), type=PodUsage)


@given(
    st.integers(8193 * 10**9, 10**400) | st.integers(max_value=-1),
    st.integers(10 * GI + 1, 10**400) | st.integers(max_value=-1),
)
@example(2**64, 2**64)
def test_an_impossible_sample_is_counted_and_changes_nothing(nanocores, memory):
    shop = Shop().deploy(limits="/1Gi").use()
    before = shop.checkpoint()["status"]
    assert read(shop, shop.now + MINUTE, f"{nanocores * 10**6}n/{memory}").impossible == 2
    assert shop.checkpoint()["status"] | {"lastUpdateTime": before["lastUpdateTime"]} == before


@pytest.mark.parametrize(
    ("limits", "size", "impossible"),
    [("100m/1Gi", "64/2Gi", 0), (None, "900/20Ti", 0), (None, f"1/{2**64}", 1)],
)
def test_usage_may_be_large_or_somewhat_over_a_limit(limits, size, impossible):
    samples = read(Shop().deploy(limits=limits), START + MINUTE, size)
    assert (len(samples.rows), samples.impossible) == (1, impossible)


@pytest.mark.parametrize("half_life", [1e-9, 1, DAY, 100 * 365 * DAY])
def test_a_history_may_begin_at_the_epoch_with_any_half_life(half_life):
    shop = Shop(Parameters(cpu_histogram_decay_half_life=half_life)).deploy()
    shop.now = 0
    assert shop.use(steps=2).use(step=START).recommendation().target["memory"] > 0


TIMES_IN_A_CHECKPOINT = (
    *("lastUpdateTime", "firstSampleStart", "lastSampleStart", "cpuHistogram", "memoryHistogram"),
    *("oomTime", "openPeaks", "kills", "mean"),
)


@settings(max_examples=60)
@given(st.dictionaries(st.sampled_from(TIMES_IN_A_CHECKPOINT), INSTANTS, min_size=1, max_size=2))
@example({"openPeaks": LAST})
@example({"kills": LAST})
@example({"oomTime": LAST})
@example({"lastUpdateTime": LAST})
@example({"cpuHistogram": START + 300 * DAY})
@example({"lastSampleStart": START + 30 * MINUTE})
def test_no_time_in_a_checkpoint_keeps_a_history_from_learning(times):
    shop = Shop().deploy(limits="/1Gi").use()
    shop.oom()
    checkpoint = shop.checkpoint()
    status, annotations = checkpoint["status"], checkpoint["metadata"]["annotations"]
    state = json.loads(annotations[STATE_ANNOTATION])
    for field, time in times.items():
        if field.endswith("Histogram"):
            status[field]["referenceTimestamp"] = format_time(time)
        elif field in status:
            status[field] = format_time(time)
        else:
            peaks = {pod: [peak, time] for pod, (peak, _) in state["openPeaks"].items()}
            shapes = {"openPeaks": peaks, "kills": {"until": time}, "mean": [100, 1, time]}
            state[field] = shapes.get(field, time)
    annotations[STATE_ANNOTATION] = json.dumps(state)
    try:
        decode_checkpoint(msgspec.json.encode(checkpoint), shop.now)
    except ValueError:
        return  # It is reported as unreadable, and the history starts again.

    shop.restart(checkpoint)
    assert read_skewed(shop, 0, 1) == 1
    assert shop.oom() == 1
    shop.use("2/256Mi", steps=20, step=DAY)
    assert shop.recommendation().target == {"cpu": 2406, "memory": 323522422}
    decode_checkpoint(msgspec.json.encode(shop.checkpoint()), shop.now)
