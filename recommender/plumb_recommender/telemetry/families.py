"""Two kinds of metric that prometheus_client lacks."""

from collections.abc import Iterator, Sequence

import numpy as np
from prometheus_client import REGISTRY, Metric
from prometheus_client.core import UnknownMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from plumb_recommender.model.table import Floats

Labels = tuple[str, ...]


class BareCounter(Collector):
    """A counter that keeps its name: the client would add `_total`, which upstream's lack."""

    def __init__(self, name: str, help: str, labels: Sequence[str]) -> None:
        self._name, self._help, self._labels = name, help, labels
        self._counts: dict[Labels, int] = {}
        REGISTRY.register(self)

    def add(self, labels: Labels, count: int = 1) -> None:
        if count:
            self._counts[labels] = self._counts.get(labels, 0) + count

    def collect(self) -> Iterator[Metric]:
        family = UnknownMetricFamily(self._name, self._help, labels=self._labels)
        for labels, count in self._counts.items():
            family.add_metric(labels, count)
        yield family


class ArrayHistogram(Collector):
    """A histogram that observes a whole array at once."""

    def __init__(self, name: str, help: str, labels: Sequence[str], buckets: Sequence[float]):
        self._name, self._help, self._labels = name, help, labels
        self._bounds = np.array([*buckets, np.inf])
        self._counts: dict[Labels, Floats] = {}
        self._sums: dict[Labels, float] = {}
        REGISTRY.register(self)

    def observe(self, labels: Labels, values: Floats) -> None:
        if len(values):
            counts = self._counts.setdefault(labels, np.zeros(len(self._bounds)))
            counts += np.bincount(np.searchsorted(self._bounds, values), minlength=len(counts))
            self._sums[labels] = self._sums.get(labels, 0) + float(values.sum())

    def collect(self) -> Iterator[Metric]:
        # HistogramMetricFamily would leave out the sum and count where a bound is negative.
        family = Metric(self._name, self._help, "histogram")
        bounds = [floatToGoString(bound) for bound in self._bounds.tolist()]  # type: ignore[no-untyped-call]
        for values, counts in self._counts.items():
            labels = dict(zip(self._labels, values, strict=True))
            for bound, count in zip(bounds, counts.cumsum().tolist(), strict=True):
                family.add_sample(f"{self._name}_bucket", labels | {"le": bound}, count)
            family.add_sample(f"{self._name}_sum", labels, self._sums[values])
            family.add_sample(f"{self._name}_count", labels, counts.sum())
        yield family
