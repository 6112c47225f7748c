"""Series per autoscaler and container, written straight from the columns at each scrape."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice

import numpy as np

from plumb_common.quantity import RESOURCES
from plumb_recommender.model.estimator import LOWER, TARGET, UPPER
from plumb_recommender.model.publish.per_pod import MOST_ENTRIES
from plumb_recommender.model.publish.recommendations import Recommendations
from plumb_recommender.model.state.vpa_state import VpaState
from plumb_recommender.model.table import Floats, Indices, indices
from plumb_recommender.telemetry.quality import BASE_UNITS

_BATCH = 500
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

# Given some autoscalers, yields each of their series as `{labels} value`.
_Series = Callable[[Sequence[VpaState]], Iterator[str]]


def exposition(recommendations: Recommendations) -> Iterator[str]:
    """Yield the text in pieces, between which the autoscalers may change."""

    def published(bound: int) -> _Series:
        def read(rows: Indices) -> Floats:
            values = recommendations.table["published"][rows]
            return np.where(values[:, :, TARGET] > 0, values[:, :, bound], np.nan)

        return partial(_by_resource, read)

    def column(name: str) -> _Series:
        return partial(_by_resource, lambda rows: recommendations.table[name][rows])

    def replicas(batch: Sequence[VpaState]) -> Iterator[str]:
        labels, rows = _containers(batch)
        for series, count in zip(
            labels, recommendations.table["replicas"][rows].tolist(), strict=True
        ):
            yield f"{{{series}}} {count}"

    families: dict[str, tuple[str, _Series]] = {
        "recommendation_target": ("The target in the status", published(TARGET)),
        "recommendation_lower_bound": ("The lower bound in the status", published(LOWER)),
        "recommendation_upper_bound": ("The upper bound in the status", published(UPPER)),
        "pod_recommendation_target": ("The target of a pod or node with its own", _own_targets),
        "container_request": ("Mean request per pod", column("request")),
        "container_usage": ("Mean usage per pod", column("usage")),
        "container_usage_max": ("Usage of the busiest pod", column("usage_max")),
        "container_replicas": ("Pods that have the container", replicas),
        "oom_kills_total": ("OOM kills and evictions for memory", _kills),
        "autoscaler_condition": ("1 for each condition that is True", _conditions),
    }
    everyone = list(recommendations.cluster_state.vpas.values())
    for suffix, (help, series) in families.items():
        name, type = f"plumb_{suffix}", "counter" if suffix.endswith("_total") else "gauge"
        yield f"# HELP {name} {help}\n# TYPE {name} {type}\n"
        for start in range(0, len(everyone), _BATCH):
            if lines := list(series(everyone[start : start + _BATCH])):
                yield name + f"\n{name}".join(lines) + "\n"


@lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    return text.translate(_ESCAPES)


def _owner(vpa: VpaState) -> str:
    return f'namespace="{vpa.key.namespace}",autoscaler="{vpa.autoscaler.label}"'


def _containers(batch: Sequence[VpaState]) -> tuple[list[str], Indices]:
    labels = [
        f'{_owner(vpa)},container="{_escaped(container)}"'
        for vpa in batch
        for container in vpa.containers
    ]
    return labels, indices([h.row for vpa in batch for h in vpa.containers.values()])


def _by_resource(read: Callable[[Indices], Floats], batch: Sequence[VpaState]) -> Iterator[str]:
    labels, rows = _containers(batch)
    for resource, values in zip(RESOURCES, (read(rows) / BASE_UNITS).T.tolist(), strict=True):
        for series, value in zip(labels, values, strict=True):
            if value >= 0:  # not NaN
                yield f'{{{series},resource="{resource}"}} {value}'


def _own_targets(batch: Sequence[VpaState]) -> Iterator[str]:
    units = dict(zip(RESOURCES, BASE_UNITS.tolist(), strict=True))
    for vpa in batch:
        # An outside recommender may list any number.
        for name, part in islice(vpa.autoscaler.parts.items(), MOST_ENTRIES):
            for container, entry in part.own.items():
                series = f'{_owner(vpa)},container="{_escaped(container)}",part="{_escaped(name)}"'
                for resource in filter(entry.target.__contains__, RESOURCES):
                    value = entry.target[resource] / units[resource]
                    yield f'{{{series},resource="{resource}"}} {value}'


def _kills(batch: Sequence[VpaState]) -> Iterator[str]:
    counts = (history.kills for vpa in batch for history in vpa.containers.values())
    for series, count in zip(_containers(batch)[0], counts, strict=True):
        yield f"{{{series}}} {count}"


def _conditions(batch: Sequence[VpaState]) -> Iterator[str]:
    for vpa in batch:
        holding = {c.type: c.reason for c in vpa.autoscaler.conditions if c.holds}
        for type, reason in holding.items():
            labels = f'condition="{_escaped(type)}",reason="{_escaped(reason)}"'
            yield f"{{{_owner(vpa)},{labels}}} 1"
