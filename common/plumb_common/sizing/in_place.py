"""What `pods/resize` allows beyond what a new pod must meet."""

import math
from collections.abc import Iterable, Mapping
from enum import StrEnum

from plumb_common.model import ContainerRecommendation
from plumb_common.objects.pod import Pod, Role
from plumb_common.quantity import MEMORY, RESOURCES
from plumb_common.sizing.constraints import LimitRules
from plumb_common.sizing.declared import with_defaults
from plumb_common.sizing.frame import Frame
from plumb_common.sizing.result import Reason
from plumb_common.sizing.slot import Size, Slot


class QosClass(StrEnum):
    GUARANTEED = "Guaranteed"
    BURSTABLE = "Burstable"
    BEST_EFFORT = "BestEffort"


def _class_of(sizes: Iterable[Size]) -> QosClass:
    distinct = set(sizes)
    if not any(request or limit for request, limit in distinct):
        return QosClass.BEST_EFFORT
    if all(limit and request == limit for request, limit in distinct):
        return QosClass.GUARANTEED
    return QosClass.BURSTABLE


def _present_class(pod: Pod) -> QosClass:
    return _class_of(Size.of(c.resources, name) for c in pod.containers for name in RESOURCES)


def why_not_resizable(pod: Pod, rules: LimitRules) -> str:
    """Say why no resize of this pod can be legal, or return ""."""
    if pod.pod_resources.requests or pod.pod_resources.limits:
        return "a pod with pod-level resources cannot be resized"
    if _present_class(pod) is QosClass.BEST_EFFORT:
        return "a resize cannot give requests to a BestEffort pod"
    for container in pod.containers:
        # The LimitRanger adds its defaults to a resize too, wherever a value is missing.
        old = container.resources
        new = with_defaults(old, rules)
        added = (new.requests.keys() - old.requests.keys()) | (
            new.limits.keys() - old.limits.keys()
        )
        if added and (container.role is Role.INIT or not added.issubset(RESOURCES)):
            return f"a resize cannot add a LimitRange's defaults to container {container.name}"
    return ""


def keep_memory_limits_safe(frame: Frame, entries: Mapping[str, ContainerRecommendation]) -> None:
    """Whatever a cap says, leave a running container the memory that it has recently needed."""
    if frame.resource != MEMORY:
        return
    for slot in frame.slots:
        entry, present = entries.get(slot.container.name), _present(slot)
        if entry and slot.curve and slot.size.limit and present.limit:
            needed = min(entry.memory_limit_floor, present.limit, slot.curve.least, slot.curve.most)
            if slot.size.limit < needed:
                slot.move(present, Reason.MEMORY_PEAK, "the recent memory peak")
                slot.target = slot.target and slot.request


def keep_qos_class(pod: Pod, frames: list[Frame]) -> str:
    """Hold back what would change the pod's class. Return why, if only recreation gets there."""
    slots = [slot for frame in frames for slot in frame.slots]
    present, proposed = _present_class(pod), _class_of(slot.size for slot in slots)
    if present is proposed:
        return ""
    cause = f"the {present} QoS class"
    if present is QosClass.GUARANTEED:
        for slot in slots:
            if slot.size.request != slot.size.limit:
                slot.move(_present(slot), Reason.QOS_CLASS, cause)
    else:
        uneven = [s for s in slots if s.policy and _present(s).request != _present(s).limit]
        slot = next((slot for slot in uneven if slot.request > slot.low), None)
        if slot:
            slot.move(Size(math.ceil(slot.request) - 1, slot.size.limit), Reason.QOS_CLASS, cause)
            slot.target = slot.target and slot.request
            return ""
        for slot in slots:
            slot.move(_present(slot), Reason.QOS_CLASS, cause)
    return f"a resize cannot turn a {present} pod into a {proposed} one"


def _present(slot: Slot) -> Size:
    return Size.of(slot.container.resources, slot.resource)
