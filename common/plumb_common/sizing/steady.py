"""The size that a pod keeps once started, worked out from its declared resources."""

from collections.abc import Mapping
from dataclasses import dataclass

from plumb_common.model import ANY_CONTAINER, Autoscaler, ContainerRecommendation
from plumb_common.objects.pod import Container, Pod, Resources
from plumb_common.quantity import MAX_INT64, MEMORY, RESOURCES, Amount
from plumb_common.settings import ResolvedSettings
from plumb_common.sizing.constraints import UNBOUNDED, Constraints
from plumb_common.sizing.container import aim, release
from plumb_common.sizing.frame import Frame
from plumb_common.sizing.katalyst import aim_literally, is_literal
from plumb_common.sizing.result import Reason
from plumb_common.sizing.slot import REQUEST, Size, Slot
from plumb_common.sizing.totals import fit_totals, scale_into_pod_range


@dataclass(slots=True)
class Problem:
    pod: Pod
    autoscaler: Autoscaler
    settings: ResolvedSettings
    constraints: Constraints
    entries: Mapping[str, ContainerRecommendation] | None  # None in update mode Off
    sizable: list[Container]
    declared: Mapping[str, Resources]
    pod_level: Resources


def steady_frames(problem: Problem) -> list[Frame]:
    """Return one frame for each of RESOURCES, sized."""
    frames = [_frame(problem, resource) for resource in RESOURCES]
    # As upstream does, Plumb makes a pod fit a Pod LimitRange that would refuse it as declared.
    # Only then are containers without a recommendation moved.
    refused = bool(problem.entries and problem.constraints.limit_rules.pod) and any(
        frame.outside_pod_range() for frame in frames
    )
    for frame in frames:
        if problem.entries is not None:
            for slot in frame.sizable:
                _aim(problem, slot, frame, problem.entries.get(slot.container.name), refused)
        if refused:
            scale_into_pod_range(frame)
        fit_totals(frame)
    return frames


def _frame(problem: Problem, resource: str) -> Frame:
    constraints, rules = problem.constraints, problem.constraints.limit_rules
    slots = {}
    for container in (*problem.pod.containers, *constraints.injected):
        size = Size.of(problem.declared.get(container.name, container.resources), resource)
        slots[container.name] = Slot(container, resource, size, size)
    caps = constraints.caps if problem.settings.general.fit_to_cluster else ()
    return Frame(
        resource,
        list(slots.values()),
        [slots[container.name] for container in problem.sizable],
        rules.container.get(resource, UNBOUNDED),
        rules.pod.get(resource, UNBOUNDED),
        Size.of(problem.pod_level, resource),
        problem.pod.overhead.get(resource, 0),
        [cap for cap in caps if cap.resource == resource],
    )


def _aim(
    problem: Problem, slot: Slot, frame: Frame, entry: ContainerRecommendation | None, refused: bool
) -> None:
    name, resource = slot.container.name, slot.resource
    policy, settings = problem.autoscaler.policy_for(name), problem.settings.of(name)
    target = entry.target.get(resource) if entry else None
    if not (policy.enabled and resource in policy.controlled_resources):
        return
    if problem.constraints.withheld and _withheld(problem, slot, target):
        return
    if problem.autoscaler.katalyst and is_literal(problem.autoscaler, policy):
        if entry:
            aim_literally(slot, entry, policy, settings, frame)
        return
    least = policy.min_allowed.get(resource, 0)
    if entry and target is not None and (target > 0 or least):
        release(slot, policy, settings, frame)
        slot.lower_bound = entry.lower_bound.get(resource)
        slot.upper_bound = entry.upper_bound.get(resource)
        aim(slot, target, frame, entry.memory_limit_floor if resource == MEMORY else 0)
        slot.target = slot.request
        return
    outside = not least <= slot.request <= policy.max_allowed.get(resource, MAX_INT64)
    if (outside and settings.clamp_unrecommended) or (refused and slot.request):
        release(slot, policy, settings, frame)
        aim(slot, slot.request, frame)


def _withheld(problem: Problem, slot: Slot, target: Amount | None) -> bool:
    hpas = problem.constraints.withheld.get(slot.resource, {})
    cause = hpas.get(slot.container.name) or hpas.get(ANY_CONTAINER)
    if cause is None or problem.settings.general.override_hpa:
        return False
    if target is not None:
        slot.record(REQUEST, target, slot.request, Reason.HPA, cause)
    return True
