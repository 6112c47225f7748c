import msgspec
import pytest

from plumb_common.quantity import GI
from plumb_common.times import DAY, HOUR, format_time
from plumb_recommender.model.checkpoint.format import (
    STATE_ANNOTATION,
    checkpoint_names,
    decode_checkpoint,
)
from tests.support.recommending import START, Shop


def upstream_checkpoint(**status):
    histogram = {"referenceTimestamp": format_time(START), "totalWeight": 0.9}
    memory = histogram | {"bucketWeights": {"1": 1, "38": 10000}}
    return {"status": {"version": "v3", "memoryHistogram": memory, **status}}


def test_the_format_is_upstreams():
    assert Shop().deploy().use("100m/256Mi", steps=2).checkpoint()["status"] == {
        "version": "v3",
        "lastUpdateTime": "2026-03-02T09:02:00Z",
        "firstSampleStart": "2026-03-02T09:01:00Z",
        "lastSampleStart": "2026-03-02T09:02:00Z",
        "totalSamplesCount": 2,
        "cpuHistogram": {
            "referenceTimestamp": "2026-03-02T00:00:00Z",
            "totalWeight": pytest.approx(0.1 * (2 ** (541 / 1440) + 2 ** (542 / 1440))),
            "bucketWeights": {"8": 10000},
        },
        "memoryHistogram": {
            "referenceTimestamp": "2026-03-03T00:00:00Z",
            "totalWeight": pytest.approx(2 ** (541 / 1440)),
            "bucketWeights": {"17": 10000},
        },
    }


def test_a_restart_loses_no_confidence():
    shop = Shop().deploy().use("500m/1Gi", steps=200)
    before = shop.recommendation()
    shop.restart()
    assert shop.recommendation() == before


def test_N34_the_open_peak_survives_any_number_of_restarts():
    shop = Shop().deploy().use("0/500Mi").use("0/2Gi", step=HOUR).use("0/500Mi", step=2 * HOUR)
    before = shop.recommendation().target
    for _ in range(30):
        shop.restart()
        assert shop.use("0/500Mi").recommendation().target == before


def test_a_sample_from_before_the_restart_is_not_counted_twice():
    shop = Shop().deploy().use()
    shop.restart()
    assert shop.use(step=0).checkpoint()["status"]["totalSamplesCount"] == 1


def test_N35_a_bucket_under_epsilon_does_not_empty_the_histogram():
    shop = Shop().deploy()
    shop.restart(upstream_checkpoint())
    end_of_bucket_38 = 1e7 * (1.05**39 - 1) / 0.05
    assert shop.recommendation().target["memory"] == pytest.approx(1.15 * end_of_bucket_38)


def test_open_peaks_are_void_once_upstream_has_rewritten_the_histograms():
    written = Shop().deploy().use().checkpoint()
    assert decode_checkpoint(msgspec.json.encode(written), START).state.open_peaks
    written["status"]["lastUpdateTime"] = format_time(START + HOUR)
    assert not decode_checkpoint(msgspec.json.encode(written), START).state.open_peaks


@pytest.mark.parametrize("annotation", ["{", "[]", '{"oomFloor": -1}'])
def test_a_damaged_annotation_leaves_the_histograms(annotation):
    shop = Shop().deploy()
    shop.restart(
        upstream_checkpoint() | {"metadata": {"annotations": {STATE_ANNOTATION: annotation}}}
    )
    assert shop.recommendation().target["memory"] > GI


@pytest.mark.parametrize(
    ("status", "cause"),
    [
        ({"version": "v2"}, "version"),
        ({"totalSamplesCount": -1}, "totalSamplesCount"),
        ({"cpuHistogram": {"totalWeight": -1}}, "totalWeight"),
        ({"cpuHistogram": {"bucketWeights": {"176": 1}}}, "bucketWeights"),
        ({"cpuHistogram": {"bucketWeights": {"x": 1}}}, "bucketWeights"),
        ({"cpuHistogram": {"bucketWeights": {"1": "heavy"}}}, "bucketWeights"),
        ({"lastSampleStart": format_time(START + 9 * DAY)}, "future"),
        ({"cpuHistogram": {"referenceTimestamp": "2999-01-01T00:00:00Z"}}, "future"),
    ],
)
def test_a_corrupt_checkpoint_is_refused_with_its_cause(status, cause):
    with pytest.raises(ValueError, match=cause):
        decode_checkpoint(msgspec.json.encode(upstream_checkpoint(**status)), START)


def test_B15_colliding_and_overlong_names_have_a_way_out():
    one, other = checkpoint_names("a-b", "c"), checkpoint_names("a", "b-c")
    assert one[0] == other[0] == "a-b-c"
    assert one[1] != other[1]
    assert [len(name) for name in checkpoint_names("a" * 253, "app")] == [253]
