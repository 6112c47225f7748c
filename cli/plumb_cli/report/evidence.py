"""What is known of usage and need: from the cluster as it is now, or from its past."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from plumb_cli.report.subjects import Subject, autoscaler_for
from plumb_common.cluster import Cluster
from plumb_common.model import Autoscaler
from plumb_common.objects.pod import Pod
from plumb_recommender.model.publish.conditions import LOW_CONFIDENCE

# Millicores and bytes by resource, for each namespace, pod and container.
Readings: TypeAlias = Mapping[tuple[str, str, str], Mapping[str, float]]


class Use(NamedTuple):
    mean: float
    high: float
    plot: tuple[int | None, ...] = ()  # the highest value in each equal part of the history


class Evidence(Protocol):
    def advice(self, subject: Subject, pod: Pod) -> Autoscaler | None:
        """Return an autoscaler whose `recommendation` is the one for this pod."""

    def use(self, subject: Subject, pod: Pod, container: str) -> Mapping[str, Use]:
        """Return usage by resource, as far as it is known."""

    def is_tentative(self, subject: Subject, pod: Pod, container: str) -> bool:
        """Tell whether the recommendation rests on little history."""


@dataclass(frozen=True)
class Present:
    """The autoscalers' statuses, and one reading of the metrics API."""

    cluster: Cluster
    readings: Readings

    def advice(self, subject: Subject, pod: Pod) -> Autoscaler | None:
        found = autoscaler_for(self.cluster, pod)
        return found.recommending(found.recommendation_for(pod)) if found else None

    def use(self, subject: Subject, pod: Pod, container: str) -> Mapping[str, Use]:
        reading = self.readings.get((pod.namespace, pod.name, container), {})
        return {resource: Use(amount, amount) for resource, amount in reading.items()}

    def is_tentative(self, subject: Subject, pod: Pod, container: str) -> bool:
        found = autoscaler_for(self.cluster, pod)
        condition = found.condition(LOW_CONFIDENCE) if found else None
        return condition is not None and condition.holds
