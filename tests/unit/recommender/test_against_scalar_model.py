"""The columnar model against a plain, one-sample-at-a-time reading of upstream's rules."""

import math

import msgspec
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from plumb_common.model import ContainerPolicy
from plumb_common.quantity import GI
from plumb_common.settings import RecommendingSettings
from plumb_common.times import DAY
from plumb_recommender.model.checkpoint.format import State, decode_checkpoint, encode_checkpoint
from plumb_recommender.model.estimator import MAX_UPPER_FACTOR, estimate
from plumb_recommender.model.history.histories import Histories
from plumb_recommender.model.parameters import Parameters
from plumb_recommender.model.table import indices
from plumb_recommender.model.tuning import tune
from tests.support.recommending import START

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


class ScalarHistogram:
    def __init__(self, first_width):
        self.width, self.weights, self.reference = first_width, [0.0] * 176, None

    def change(self, value, weight, time):
        if self.reference is None or time > self.reference + 100 * DAY:
            midnight = math.floor(time / DAY + 0.5) * DAY
            shrink = 2.0 ** round(((self.reference or midnight) - midnight) / DAY)
            self.weights, self.reference = [w * shrink for w in self.weights], midnight
        bucket = 0
        if value >= self.width:
            bucket = min(175, int(math.log(value * (1.05 - 1) / self.width + 1) / math.log(1.05)))
        decayed = weight * 2 ** ((time - self.reference) / DAY)
        self.weights[bucket] += decayed
        if weight < 0 and self.weights[bucket] < max(1e-4, -decayed * 1e-12):
            self.weights[bucket] = 0

    def percentile(self, fraction):
        live = [bucket for bucket, weight in enumerate(self.weights) if weight >= 1e-4]
        reached = 0
        for bucket in range(live[0], live[-1] + 1):
            reached += self.weights[bucket]
            if reached >= fraction * sum(self.weights):
                break
        return self.width * (1.05 ** min(bucket + 1, 175) - 1) / (1.05 - 1)


class ScalarHistory:
    def __init__(self):
        self.cpu, self.memory = ScalarHistogram(0.01), ScalarHistogram(1e7)
        self.times, self.containers = [], {}

    def add(self, container, time, millicores, memory):
        last, end, peak = self.containers.get(container, (0, time, None))
        if time <= last:
            return
        self.times.append(time)
        self.cpu.change(millicores / 1000, 0.1, time)
        while time >= end:
            end, peak = end + DAY, None
        if peak is None or memory > peak:
            if peak is not None:
                self.memory.change(peak, -1, end)
            self.memory.change(peak := memory, 1, end)
        self.containers[container] = time, end, peak

    def bounds(self):
        confidence = min((max(self.times) - min(self.times)) / DAY, len(self.times) / 1440)
        lower = (1 + 0.001 / confidence) ** -2 if confidence else 0
        upper = min(1 + 1 / confidence if confidence else math.inf, MAX_UPPER_FACTOR)

        def bound(histogram, unit, fraction, factor):
            amount = int(histogram.percentile(fraction) * unit)
            return min(int((amount + int(amount * 0.15)) * factor), 10**14)

        return [
            [bound(histogram, unit, *rule) for rule in ((0.5, lower), (0.9, 1), (0.95, upper))]
            for histogram, unit in ((self.cpu, 1000), (self.memory, 1))
        ]


# Five containers feed two histories. A step may be empty, late, or months after the last.
reading = st.tuples(st.integers(0, 2_000_000), st.integers(0, 2048 * GI) | st.integers(0, GI))
gaps = st.sampled_from([-90, 0, 61, 3607, 50_021, 3 * DAY, 70 * DAY])
passes = st.lists(
    st.tuples(gaps, st.lists(reading, min_size=5, max_size=5)), min_size=1, max_size=25
)


def replay(steps):
    parameters = Parameters()
    histories = Histories(parameters)
    tuning = tune(parameters, RecommendingSettings(), ContainerPolicy())
    rows = indices([histories.new_row(tuning) for _ in range(2)])
    slots = indices([histories.new_slot(rows[container % 2]) for container in range(5)])
    scalars, now = [ScalarHistory(), ScalarHistory()], START
    for gap, readings in steps:
        now += gap
        times = now + 7.0 * np.arange(5)
        histories.add_samples(slots, times, *np.array(readings, float).T)
        for container, usage in enumerate(readings):
            scalars[container % 2].add(container, times[container], *usage)
    return histories, rows, scalars, max(scalars[0].times)


@quick
@given(passes)
@example([(0, [(10, 10**7)] * 5), (61, [(10, 20_500_000)] * 5)])  # on the edges of buckets
def test_columns_agree_with_the_scalar_model(steps):
    histories, rows, scalars, now = replay(steps)
    for row, scalar, bounds in zip(
        rows, scalars, estimate(histories, rows, now).with_confidence, strict=True
    ):
        snapshot = histories.snapshot(row)
        for own, plain in ((snapshot.cpu, scalar.cpu), (snapshot.memory, scalar.memory)):
            assert own.reference == plain.reference
            assert own.weights == pytest.approx(plain.weights, rel=1e-6, abs=1e-9)
        # The two powers differ in the last bit, which truncation can turn into one unit.
        assert bounds == pytest.approx(np.array(scalar.bounds()), rel=2e-7)


@quick
@given(passes)
def test_a_checkpoint_round_trips(steps):
    histories, rows, _, now = replay(steps)
    before = histories.snapshot(rows[0])
    written = encode_checkpoint("a-b", "a", "b", before, State(), now)
    after = decode_checkpoint(msgspec.json.encode(written), now).history

    assert (after.first_sample, after.last_sample) == (before.first_sample, before.last_sample)
    assert after.sample_count == before.sample_count
    for old, new in ((before.cpu, after.cpu), (before.memory, after.memory)):
        assert new.reference == old.reference
        assert new.weights.sum() == pytest.approx(old.weights.sum())
        assert new.weights == pytest.approx(old.weights, abs=old.weights.max() / 1000)
    again = encode_checkpoint("a-b", "a", "b", after, State(), now)
    for name in ("cpuHistogram", "memoryHistogram"):
        assert again["status"][name]["bucketWeights"] == written["status"][name]["bucketWeights"]
