"""How replicas that have sizes of their own divide a quota."""

from collections.abc import Mapping
from fractions import Fraction

from plumb_common.model import Autoscaler, Part, Recommendation
from plumb_common.objects.meta import EMPTY
from plumb_common.objects.pod import Pod
from plumb_common.quantity import RESOURCES


class Weights:
    def __init__(self) -> None:
        # An autoscaler's pods are sized one after another, so its sums are worth keeping.
        self._summed: Mapping[str, Part] = EMPTY
        self._sums: Mapping[str, int] = EMPTY

    def of(self, pod: Pod, autoscaler: Autoscaler, resource: str, replicas: int) -> Fraction:
        """Return the pod's target over the mean target of its workload's replicas."""
        parts = autoscaler.parts
        if parts is not self._summed:
            self._summed = parts
            self._sums = {r: sum(_total(p.whole, r) for p in parts.values()) for r in RESOURCES}
        others = max(replicas - len(parts), 0)
        total = self._sums[resource] + others * _total(autoscaler.recommendation, resource)
        own = _total(autoscaler.recommendation_for(pod), resource)
        return Fraction(own * (len(parts) + others), total) if own and total else Fraction(1)


def _total(recommendation: Recommendation, resource: str) -> int:
    return sum(max(entry.target.get(resource, 0), 0) for entry in recommendation.values())
