"""Takes a running pod as near to its replacement's size as `pods/resize` allows."""

import math
from collections.abc import Collection, Iterable, Iterator
from enum import StrEnum
from fractions import Fraction

from plumb_common.capacity.pod_totals import defaulted
from plumb_common.kubelet.memory_limits import limit_to_keep
from plumb_common.objects.pod import Pod, Resources, Role
from plumb_common.quantity import CPU, MEMORY, RESOURCES
from plumb_common.sizing.constraints import UNBOUNDED, Constraints
from plumb_common.sizing.container import keeps_limit, release
from plumb_common.sizing.frame import Frame
from plumb_common.sizing.katalyst import is_literal
from plumb_common.sizing.outcome import NEAR_CAP
from plumb_common.sizing.result import Reason
from plumb_common.sizing.slot import Size, Slot
from plumb_common.sizing.steady import Problem
from plumb_common.sizing.totals import fit_totals

_MEMORY = RESOURCES.index(MEMORY)


class QosClass(StrEnum):
    GUARANTEED = "Guaranteed"
    BURSTABLE = "Burstable"
    BEST_EFFORT = "BestEffort"


def reachable_starts(problem: Problem) -> dict[str, Resources]:
    """Return the declared resources, but with the present limit wherever Plumb may not move it."""
    starts = dict(problem.declared)
    for container in problem.pod.long_running_containers:
        name, declared = container.name, problem.declared[container.name]
        actual = defaulted(container.resources, problem.constraints.limit_rules.defaults)
        if problem.autoscaler.katalyst and is_literal(
            problem.autoscaler, problem.autoscaler.policy_for(name)
        ):
            starts[name] = actual
            continue
        present = actual.limits
        if declared.limits == present:
            continue
        policy, settings = problem.autoscaler.policy_for(name), problem.settings.of(name)
        limits = dict(present)
        for resource in RESOURCES:
            movable = present.get(resource) and not keeps_limit(policy, settings, resource)
            if movable and declared.limits.get(resource):
                limits[resource] = declared.limits[resource]
        requests = {k: min(v, limits.get(k, v)) for k, v in declared.requests.items()}
        starts[name] = Resources(requests, limits)
    return starts


def start_from_present(
    problem: Problem, frames: list[Frame], unboost: Collection[str] | None
) -> None:
    """Put back all that this resize leaves alone, and fit the rest in beside it."""
    for frame in frames:
        if unboost is not None:
            frame.sizable = [slot for slot in frame.sizable if slot.container.name in unboost]
        wanted = {
            slot.container.name for slot in frame.sizable if _moves(slot, unboost is not None)
        }
        for slot in frame.slots:
            name = slot.container.name
            present = defaulted(slot.container.resources, problem.constraints.limit_rules.defaults)
            if name not in wanted:
                slot.size, slot.policy, slot.target = Size.of(present, frame.resource), None, None
                slot.adjustments = tuple(s for s in slot.adjustments if s.reason is Reason.HPA)
            elif slot.policy is None:
                release(slot, problem.autoscaler.policy_for(name), problem.settings.of(name), frame)
            slot.start = Size.of(present, frame.resource)
        fit_totals(frame, may_shrink=False)


def _moves(slot: Slot, unboosting: bool) -> bool:
    if unboosting and slot.resource == CPU:
        return slot.size.request is not None  # A resize cannot remove a request.
    if unboosting and slot.resource in slot.container.restarts_on_resize:
        return False
    return slot.target is not None


def keep_memory_limits(pod: Pod, frames: list[Frame], cause: str) -> None:
    """Lower no memory limit. A request still falls, unless it has to stay with its limit."""
    frame, guaranteed = frames[_MEMORY], _present_class(pod) is QosClass.GUARANTEED
    ratio, kept = frame.container_range.ratio, []
    for slot in frame.sizable:
        limit = limit_to_keep(pod, slot.container)
        if slot.policy and slot.size.limit and slot.size.limit < limit:
            least = math.ceil(Fraction(limit) / ratio.amount) if ratio else 0
            request = limit if guaranteed else min(max(slot.request, least), limit)
            slot.move(Size(request, limit), Reason.LIMIT_STAYS, cause)
            slot.target = slot.target and request
            kept.append((slot, slot.policy))
            slot.policy = None
    if kept:  # The other containers may have counted on these shrinking.
        fit_totals(frame, may_shrink=False)
    for slot, policy in kept:
        slot.policy = policy


def starved_of_memory(problem: Problem, frames: list[Frame]) -> Iterator[Slot]:
    """Yield the slots whose memory limit a cap would lower below the recent peak."""
    for slot in frames[_MEMORY].sizable:
        entry = problem.entries.get(slot.container.name) if problem.entries else None
        present, curve = slot.container.resources.limits.get(MEMORY), slot.curve
        if entry and present and curve and slot.size.limit and not problem.pod.unschedulable:
            # The curve has the floor as far as `maxAllowed` and the limit's ceiling permit.
            needed = min(entry.memory_limit_floor, present, curve.least, curve.most)
            if any(step.reason is Reason.CAPACITY for step in slot.adjustments):
                # No floor is published where the target itself covers the peak.
                least = math.floor(present * NEAR_CAP)
                needed = max(needed, min(entry.target.get(MEMORY, 0), least))
            if slot.size.limit < needed:
                yield slot


def hold_to_resize_rules(problem: Problem, frames: list[Frame]) -> str:
    """Hold back what a resize must not do. Return why, if only recreation gets there."""
    starved = list(starved_of_memory(problem, frames))
    _hold(frames[_MEMORY], starved, Reason.MEMORY_PEAK, "the recent memory peak")
    for slot in starved:
        slot.target = slot.target and slot.request
    slots = [slot for frame in frames for slot in frame.slots]
    if all(slot.size == slot.start for slot in slots):
        change_nothing(frames)
        return ""
    if obstacle := _why_not_resizable(problem.pod, problem.constraints):
        change_nothing(frames)
        return obstacle
    return _keep_qos_class(problem.pod, frames, slots)


def _hold(frame: Frame, slots: list[Slot], reason: Reason, cause: str) -> None:
    """Leave these slots as they are. The others may have counted on them shrinking."""
    if slots:
        for slot in frame.sizable if frame.pod_range is not UNBOUNDED else slots:
            slot.move(slot.start, reason, cause)
            slot.policy = None
        fit_totals(frame, may_shrink=False)


def change_nothing(frames: list[Frame]) -> None:
    for frame in frames:
        for slot in frame.sizable:
            slot.size, slot.policy = slot.start, None


def _class_of(sizes: Iterable[Size]) -> QosClass:
    distinct = set(sizes)
    if not any(request or limit for request, limit in distinct):
        return QosClass.BEST_EFFORT
    if all(limit and request == limit for request, limit in distinct):
        return QosClass.GUARANTEED
    return QosClass.BURSTABLE


def change_of_class(frames: list[Frame]) -> str:
    """Say how the slots' sizes would move the pod's QoS class, or return ""."""
    if any(any(frame.pod_level) for frame in frames):  # Then these alone decide it.
        return ""
    slots = [slot for frame in frames for slot in frame.slots]
    old, new = _class_of(slot.start for slot in slots), _class_of(slot.size for slot in slots)
    return "" if old is new else f"the pod's QoS class would move from {old} to {new}"


def _present_class(pod: Pod) -> QosClass:
    return _class_of(Size.of(c.resources, name) for c in pod.containers for name in RESOURCES)


def _why_not_resizable(pod: Pod, constraints: Constraints) -> str:
    if pod.windows:
        return "a Windows pod cannot be resized"
    if pod.pod_resources.requests or pod.pod_resources.limits:
        return "a pod with pod-level resources cannot be resized"
    if _present_class(pod) is QosClass.BEST_EFFORT:
        return "a resize cannot give requests to a BestEffort pod"
    for container in pod.containers:
        # The LimitRanger adds its defaults to a resize too, wherever a value is missing.
        old = container.resources
        new = defaulted(old, constraints.limit_rules.defaults)
        added = {*(new.requests.keys() - old.requests), *(new.limits.keys() - old.limits)}
        # A first memory limit counts as a lower one.
        lowers = MEMORY in new.limits.keys() - old.limits.keys() - {*container.restarts_on_resize}
        refused = container.role is Role.INIT or (lowers and constraints.memory_limits_stay)
        if added and (refused or not added.issubset(RESOURCES)):
            return f"a resize cannot add a LimitRange's defaults to container {container.name}"
    return ""


def _keep_qos_class(pod: Pod, frames: list[Frame], slots: list[Slot]) -> str:
    present, proposed = _present_class(pod), _class_of(slot.size for slot in slots)
    if present is proposed:
        return ""
    cause = f"the {present} QoS class"
    if present is QosClass.GUARANTEED:
        for frame in frames:
            uneven = [slot for slot in frame.sizable if slot.size.request != slot.size.limit]
            _hold(frame, uneven, Reason.QOS_CLASS, cause)
    elif proposed is QosClass.GUARANTEED and _stay_burstable(frames, cause):
        return ""
    if _class_of(slot.size for slot in slots) is not present:
        change_nothing(frames)
    return f"a resize cannot turn a {present} pod into a {proposed} one"


def _stay_burstable(frames: list[Frame], cause: str) -> bool:
    """Leave one request just under its limit, if the LimitRanges allow that of any."""
    for frame in frames:
        for slot in frame.sizable:
            if slot.policy and slot.request > 1 and slot.start.request != slot.start.limit:
                equal, just_under = slot.size, math.ceil(slot.request) - 1
                slot.size = Size(just_under, equal.limit)
                allowed, slot.size = frame.violation() is None, equal
                if allowed:
                    slot.move(Size(just_under, equal.limit), Reason.QOS_CLASS, cause)
                    slot.target = slot.target and just_under
                    return True
    return False
