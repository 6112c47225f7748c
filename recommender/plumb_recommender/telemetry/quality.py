"""Upstream's `vpa_quality_` metrics: how usage compares with what was recommended."""

from collections.abc import Mapping

import numpy as np

from plumb_common.model import Autoscaler, ContainerRecommendation
from plumb_common.quantity import CPU, MEMORY, RESOURCES
from plumb_recommender.model.estimator import TARGET
from plumb_recommender.model.publish.recommendations import MODES, Recommendations
from plumb_recommender.model.state.samples import Samples
from plumb_recommender.model.table import Floats
from plumb_recommender.telemetry.families import ArrayHistogram, BareCounter
from plumb_recommender.telemetry.service import label

_STEPS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 1)
_RELATIVE = (*(-step for step in reversed(_STEPS)), 0, *_STEPS, 2.5, 5, 10, 25, 50, 100)
_LARGEST_SIZE_LOG = 20

_MISSING = BareCounter(
    "vpa_quality_usage_sample_missing_recommendation_count",
    "Samples taken while there was no recommendation",
    ["update_mode", "resource", "is_oom"],
)
_RELATIVE_DIFFS = ArrayHistogram(
    "vpa_quality_usage_recommendation_relative_diffs",
    "Usage less the target, as a fraction of the target",
    ["update_mode", "resource", "is_oom"],
    _RELATIVE,
)
_CHANGES = ArrayHistogram(
    "vpa_quality_relative_recommendation_changes",
    "Change of a target at each status write, as a fraction of the old target",
    ["update_mode", "resource", "vpa_size_log2"],
    _RELATIVE,
)


class _Comparison:
    """The metrics that each resource has under a name of its own."""

    def __init__(self, resource: str, prefix: str, unit: str, first_bucket: float) -> None:
        self._resource = resource
        buckets = [first_bucket * 2**doubling for doubling in range(17)]
        oom = ["is_oom"] if resource == MEMORY else []
        self._targets = ArrayHistogram(
            f"vpa_quality_{prefix}_recommendations_{unit}",
            "The target in force at each sample",
            ["update_mode", *oom],
            buckets,
        )
        self._over, self._under = (
            ArrayHistogram(
                f"vpa_quality_{prefix}_recommendation_{side}_usage_diffs_{unit}",
                f"Distance from usage of a target that is {meaning} it",
                ["update_mode", "recommendation_missing", *oom],
                buckets,
            )
            for side, meaning in (("over", "above"), ("lower_equal", "at or below"))
        )

    def observe(self, mode: str, usage: Floats, targets: Floats, is_oom: bool) -> None:
        oom = (label(is_oom),) if self._resource == MEMORY else ()
        has, excess = targets > 0, usage - targets
        labels = (mode, self._resource, label(is_oom))
        _MISSING.add(labels, int((~has).sum()))
        _RELATIVE_DIFFS.observe(labels, excess[has] / targets[has])
        self._targets.observe((mode, *oom), targets[has])
        self._over.observe((mode, "false", *oom), -excess[has & (excess < 0)])
        self._under.observe((mode, "false", *oom), excess[has & (excess >= 0)])
        self._under.observe((mode, "true", *oom), excess[~has])


_COMPARISONS = (_Comparison(CPU, "cpu", "cores", 0.01), _Comparison(MEMORY, "mem", "bytes", 1e6))
BASE_UNITS = np.array([1000, 1])  # millicores in a core; bytes in a byte


def observe_samples(
    recommendations: Recommendations, samples: Samples, *, is_oom: bool = False
) -> None:
    modes = recommendations.table["mode"][samples.rows]
    targets = recommendations.table["published"][samples.rows, :, TARGET] / BASE_UNITS
    usage = samples.usage / BASE_UNITS
    for mode in np.unique(modes):
        for axis, comparison in enumerate(_COMPARISONS):
            taken = (modes == mode) & (usage[:, axis] >= 0)
            comparison.observe(MODES[int(mode)], usage[taken, axis], targets[taken, axis], is_oom)


def observe_change(
    autoscaler: Autoscaler, recommendation: Mapping[str, ContainerRecommendation], pods: int
) -> None:
    size = str(min(max(pods.bit_length() - 1, 0), _LARGEST_SIZE_LOG))
    for resource in RESOURCES:
        changes = [
            new.target[resource] / old.target[resource] - 1
            for container, new in recommendation.items()
            if (old := autoscaler.recommendation.get(container))
            and old.target.get(resource)
            and resource in new.target
        ]
        _CHANGES.observe((autoscaler.mode, resource, size), np.array(changes))
