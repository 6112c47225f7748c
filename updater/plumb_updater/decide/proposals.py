"""Asks the sizing function, once for each distinct shape among an autoscaler's pods."""

from collections.abc import Hashable
from dataclasses import dataclass

from plumb_common.capacity.occupancy import resident_key
from plumb_common.model import Autoscaler
from plumb_common.objects.pod import Pod
from plumb_common.sizing.context import SizingContext
from plumb_common.sizing.result import Purpose, Reason, Sizing
from plumb_updater.decide.eligibility import Gap
from plumb_updater.decide.sizes import Size, amount_in_force, same_size, size_in_force


@dataclass(frozen=True)
class Proposal:
    sizing: Sizing
    size: Size
    gaps: tuple[Gap, ...]  # from the requests in force

    @property
    def capped(self) -> bool:
        return any(step.reason is Reason.CAPACITY for step in self.sizing.adjustments)


class Proposals:
    def __init__(self, context: SizingContext, autoscaler: Autoscaler) -> None:
        # What sizing has had to hold back so far, in words without moving figures.
        self.caps: set[str] = set()
        self.hpa_conflicts: set[str] = set()
        self.kept_limits: set[str] = set()
        self.node_of = context.node_of
        self._context = context
        self._autoscaler = autoscaler
        self._by_shape: dict[Hashable, Proposal] = {}

    def replacement(self, pod: Pod) -> Proposal:
        return self._propose(pod, Purpose.REPLACEMENT)

    def boosted_replacement(self, pod: Pod) -> Proposal:
        return self._propose(pod, Purpose.ADMISSION)

    def resize(self, pod: Pod) -> Proposal:
        return self._propose(pod, Purpose.RESIZE)

    def unboost(self, pod: Pod, containers: tuple[str, ...]) -> Proposal:
        return self._propose(pod, Purpose.UNBOOST, containers)

    def would_change(self, pod: Pod) -> bool:
        return not same_size(self.replacement(pod).size, size_in_force(pod))

    def _propose(self, pod: Pod, purpose: Purpose, unboost: tuple[str, ...] = ()) -> Proposal:
        key = (purpose, unboost, self._shape(pod))
        if (proposal := self._by_shape.get(key)) is None:
            sizing = self._context.size(pod, self._autoscaler, purpose, unboost)
            proposal = self._by_shape[key] = Proposal(sizing, sizing.proposed, _gaps(pod, sizing))
            self._note_limits(sizing, purpose)
        return proposal

    def _shape(self, pod: Pod) -> Hashable:
        # Decoding shares equal values between pods, so identity stands in for equality.
        return (
            pod.owner,
            pod.node if resident_key(pod) else bool(pod.node),
            pod.unschedulable,
            bool(pod.resize_pending or pod.resize_in_progress),
            self._context.why_memory_limits_stay(pod),
            () if pod.node else pod.claims,
            id(self._autoscaler.recommendation_for(pod)),
            id(pod.annotations),
            id(pod.placement),
            id(pod.pod_resources),
            id(pod.overhead),
            *[(container.name, id(container.resources)) for container in pod.containers],
            *[id(status.resources) for status in pod.statuses],
        )

    def _note_limits(self, sizing: Sizing, purpose: Purpose) -> None:
        for step in sizing.adjustments:
            if step.reason is Reason.CAPACITY:
                despite = f", despite {step.overrides}" if step.overrides else ""
                self.caps.add(f"{step.resource} is capped by {step.cause}{despite}")
            elif step.reason is Reason.LIMIT_STAYS and purpose is Purpose.RESIZE:
                self.kept_limits.add(f"memory limits of running pods are kept by {step.cause}")
            elif step.reason is Reason.HPA:
                self.hpa_conflicts.add(
                    f"{step.resource} is not applied, since {step.cause} scales on its utilization"
                )


def _gaps(pod: Pod, sizing: Sizing) -> tuple[Gap, ...]:
    requests = tuple(
        Gap(
            sized.name,
            resource,
            amount_in_force(pod, sized.container, "requests", resource),
            target,
            sized.lower_bound.get(resource),
            sized.upper_bound.get(resource),
        )
        for sized in sizing.containers
        for resource, target in sized.target.items()
    )
    return requests + tuple(
        Gap(
            sized.name,
            resource,
            amount_in_force(pod, sized.container, "limits", resource),
            target,
            lower,
            upper,
            "limits",
        )
        for sized in sizing.containers
        for resource, (lower, target, upper) in sized.limit_bounds.items()
    )
